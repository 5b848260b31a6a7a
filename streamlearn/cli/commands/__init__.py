"""The commands. Each imports the service only when it runs, so that --help is quick."""
