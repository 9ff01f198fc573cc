"""The wiring of a run: the loop, the list of services, the console, systemd and the metrics."""
