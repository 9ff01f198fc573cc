"""Whether a daemon is at work, judged by the time of its last commit."""

from compsuite.records.record import WATCHING_COMMANDS
from compsuite.state.state import State

# A heartbeat may be late by its own length, within these limits.
MIN_GRACE_SECONDS = 2
MAX_GRACE_SECONDS = 60


def longest_silence(heartbeat_seconds: float) -> float:
    """The age at which the last commit of a running daemon is overdue."""
    return heartbeat_seconds + min(max(heartbeat_seconds, MIN_GRACE_SECONDS), MAX_GRACE_SECONDS)


def remote_state(state: State, age: float) -> str:
    """`alive`, `stopped` or `silent`, from a copy of a host's ledger whose last commit has this age."""
    activity, config = state.activity, state.config
    if activity.watching_run_stopped and activity.command:
        return "stopped"
    # Another command can have had the lock only because the daemon had died.
    if config is None or activity.command not in WATCHING_COMMANDS:
        return "silent"
    shipping = config["replica"]["every_seconds"] if state.replica.configured.url else 0
    return "silent" if age > longest_silence(config["seal"]["heartbeat_seconds"]) + shipping else "alive"
