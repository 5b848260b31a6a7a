"""The daemon's HTTP interface: parse, call the service, present. `run.serve` starts it."""
