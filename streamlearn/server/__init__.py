"""The daemon's HTTP door: parse, call the service, present. `run.serve` starts it."""
