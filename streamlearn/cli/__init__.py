"""The command line, which parses arguments, calls the service and presents its results."""
