"""Life under a service manager: the unit, the account, notifications and metrics."""
