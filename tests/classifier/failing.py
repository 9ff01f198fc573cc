"""Making the classifier of a running daemon fail, by giving it an event that it cannot examine."""

from compsuite.records.events import transient_event


class _BrokenFacts:
    def _fail(self, *_):
        raise RuntimeError("these facts cannot be examined")

    __hash__ = __iter__ = __contains__ = _fail


def record_unclassifiable_event(daemon, path):
    """Have a `Stepped` daemon record a `created` event whose facts raise when any rule looks at them."""
    event = transient_event("created", str(path), "scan", is_dir=False)
    daemon.daemon.writer.recorder.file_event(event, str(path), _BrokenFacts(), 0)
    daemon.idle()
