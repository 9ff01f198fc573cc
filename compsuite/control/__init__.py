"""The control socket, through which a command asks the daemon to record something.

With no daemon, `daemon/short_run.py` calls the same handlers.
"""
