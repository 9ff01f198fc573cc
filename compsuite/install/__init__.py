"""Setting CompSuite up: `init`, the service's user and unit, and warnings about the set-up."""
