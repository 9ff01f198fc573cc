"""Raising the event of a `silent_seconds` rule."""

import time

from compsuite.classifier.rates import silences
from compsuite.services import Service


class SilenceService(Service):
    def step(self, ready: bool) -> None:
        """Only once the first pass, and all since, is committed: it may hold the file that is waited for."""
        writer = self.writer
        if not ready or not any(silences(writer.config, writer.state.rule_counters, time.time())):
            return
        if writer.flush():
            for rule, root, reason in silences(writer.config, writer.state.rule_counters, time.time()):
                writer.recorder.system_event(rule, root, reason, "scan")
