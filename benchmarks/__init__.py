"""Speed beside the peers. `make bench` runs it all; docs/benchmarks.md has the method and the figures."""
