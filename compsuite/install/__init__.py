"""Setting CompSuite up: `init`, the service's user account and unit file, and warnings about unsafe
set-ups."""
