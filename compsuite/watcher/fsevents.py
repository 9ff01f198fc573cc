"""Our macOS emitter for watchdog: the stock one, which also says when the system has dropped events."""

from typing import Any

from watchdog.events import EventsLostEvent
from watchdog.observers.fsevents import FSEventsEmitter


class MacEmitter(FSEventsEmitter):
    def queue_events(self, timeout: float, events: list[Any]) -> None:  # type: ignore[override]
        if any(it.must_scan_subdirs or it.is_kernel_dropped or it.is_user_dropped for it in events):
            self.queue_event(EventsLostEvent(self.watch.path))
        super().queue_events(timeout, events)
