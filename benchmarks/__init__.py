"""CompSuite beside its peers. `make bench` runs all; docs/performance.md has the figures and the method."""
