"""The command line: parse, call the service, present."""
