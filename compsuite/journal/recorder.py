"""Every event passes through here: it is classified, put to the gate, and added to the journal."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from compsuite.classifier.classifier import Classifier
from compsuite.daemon.console import Console
from compsuite.escalation import marked, should_escalate
from compsuite.journal.commit import Journal
from compsuite.records.events import Equivalent, Event, system_event
from compsuite.records.lines import escalated, event_line
from compsuite.records.record import Commit, Record, new_record
from compsuite.records.severity import Severity
from compsuite.records.text import get_name
from compsuite.records.times import now


class Recorder:
    def __init__(self, classifier: Classifier, journal: Journal, console: Console) -> None:
        self.counts: Counter[str] = Counter()
        """This run's committed events, by severity."""
        self.announcers: list[Callable[[Record], None]] = []
        """They are given each Error that passes the gate before its commit."""
        self.record = journal.add
        self._classifier = classifier
        self._journal = journal
        self._console = console
        self._announced: str | None = None
        journal.listeners.append(self._committed)

    def file_event(
        self, event: Event, path: str, facts: tuple[str, ...], age: int, equivalent: Equivalent | None = None
    ) -> None:
        self._add(self._classifier.file_record(event, path, facts, age, equivalent), self.record)

    def is_error(self, event: Event, path: str, facts: tuple[str, ...]) -> bool:
        return self._classifier.is_error(event, path, facts)

    def system_event(self, rule: str, path: str, reason: str, source: str, **fields: Any) -> None:
        self._add(self.draft(rule, path, reason, source, **fields), self._journal.add)

    def draft(self, rule: str, path: str, reason: str, source: str, **fields: Any) -> Record:
        """The CLASSIFY record of a system event. Give `state` as the last of the fields."""
        return self._classifier.system_record(system_event(rule, path, source, reason) | fields, path)

    def add_ahead(self, draft: Record) -> None:
        """For events about the log folder, which the very next commit must hold."""
        self._add(draft, self._journal.add_ahead)

    def announce(self, draft: Record) -> None:
        """Put an event to the gate before its commit. Only for when no commit can be made."""
        if should_escalate(draft["severity"]):
            self._announced = draft["action_id"]
            self._console.alert(marked(event_line(draft, now())))
            for announcer in self.announcers:
                announcer(draft)

    def _add(self, record: Record, add: Callable[[Record], None]) -> None:
        add(record)
        if should_escalate(record["severity"]):
            path = get_name(record, "target")
            add(
                new_record("ESCALATE", path, record["detail"], record["severity"])
                | {"cause": record["action_id"]}
            )

    def _committed(self, commit: Commit) -> None:
        self.counts.update([record["severity"] for record in commit.records if record["verb"] == "CLASSIFY"])
        notable = list(commit.notable.values())
        events = [record for record in notable if record["verb"] == "CLASSIFY"]
        self._console.show([record for record in events if record["severity"] == Severity.WARNING], commit.ts)
        errors = (record for record in escalated(notable) if record["action_id"] != self._announced)
        if lines := "".join(event_line(record, commit.ts) for record in errors):
            self._console.alert(marked(lines))
