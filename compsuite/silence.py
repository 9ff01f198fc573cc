"""Raising the event of a `silent_seconds` rule, when no expected file has arrived for too long."""

import time

from compsuite.classifier.rates import silences
from compsuite.services import Service


class SilenceService(Service):
    """Raises the event of each `silent_seconds` rule whose silence has lasted too long."""

    def step(self, ready: bool) -> None:
        # Wait until the first scan has ended, since that may yet find the expected file.
        if ready:
            context = self.context
            for rule, root, reason in silences(context.config, context.state.rule_counters, time.time()):
                context.recorder.system_event(rule, root, reason, "scan")
