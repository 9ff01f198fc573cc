"""`skip-delivery`: finding the one Error for which a sink refuses a message, and giving it up."""

from collections.abc import Callable, Mapping

from compsuite.control.callers import Caller
from compsuite.control.requests import Reply, SkipDelivery, checked_reason
from compsuite.errors import CannotWork, UsageError
from compsuite.records.fields import Event, Record
from compsuite.records.record import new_record
from compsuite.services import ServiceContext
from compsuite.sinks.sender import SinkSender
from compsuite.sinks.transport import MAX_EVENTS
from compsuite.state.sinks import SINK_PREFIX, SKIP
from compsuite.tasks import wait_until

SKIP_SECONDS = 240
"""How long the command waits for the sink. It is less than the client waits for the daemon."""


async def skip_delivery(
    context: ServiceContext, senders: Mapping[str, SinkSender], caller: Caller, request: SkipDelivery
) -> Reply:
    """Send the Errors of the oldest message one at a time, and give up the first that is refused.

    Then try the next message too, so that the caller learns whether the sink is free.
    """
    name, reason = request.sink, checked_reason(request.reason)
    if (sender := senders.get(name)) is None:
        others = f"There are: {', '.join(senders)}" if senders else "No sink is configured"
        raise UsageError(f"no sink in force is named {name!r:.80}. {others}.")
    if not sender.backlog:
        raise UsageError(f"the sink {name} has no undelivered Error, so there is nothing to skip.")
    if sender.max_events == 1:
        raise CannotWork(f"another skip-delivery is at work on the sink {name}. Wait for it to end.")
    deadline, delivered = context.clock() + SKIP_SECONDS, sender.delivered

    def is_late() -> bool:
        # A reload may remove the sink meanwhile.
        return context.clock() >= deadline or senders.get(name) is not sender

    try:
        failure = await _find_refused(sender, is_late)
    finally:
        sender.max_events = MAX_EVENTS
    skipped = None
    if failure is not None:
        skipped = _give_up(context, sender, caller.fields() | {"reason": reason, "answer": failure["error"]})
    if sender.backlog:
        await _try_next(sender, is_late)
    return {
        "sink": name,
        "skipped": skipped,
        "delivered": sender.delivered - delivered,
        "backlog": len(sender.backlog),
        "failure": sender.last_failure and sender.last_failure["error"],
    }


async def _find_refused(sender: SinkSender, is_late: Callable[[], bool]) -> Record | None:
    """Return the record of the first Error that fails on its own, or None if the sink takes them all."""
    sender.max_events, end = 1, sender.delivered + min(len(sender.backlog), MAX_EVENTS)
    while sender.backlog and sender.delivered < end:
        await _try_next(sender, is_late)
        if is_late():
            raise CannotWork(
                f"the sink {sender.sink.name} did not get to a refusal in time, and nothing was given up. Run"
                " the command again; if the sink does not answer at all, lower its timeout_seconds first."
            )
        if failure := sender.last_failure:
            if failure["detail"] != "message":
                raise CannotWork(f"nothing was given up: {failure['error']}. Run `compsuite verify`.")
            # An attempt with the whole batch may have been under way.
            if len(failure["ids"]) == 1 and not sender.is_working:
                return failure
    return None


async def _try_next(sender: SinkSender, is_late: Callable[[], bool]) -> None:
    """Wait until the attempt that is under way has ended, or else one that begins at once."""
    delivered, sender.last_failure = sender.delivered, None
    sender.allow_at_once()
    await wait_until(
        lambda: sender.last_failure or sender.delivered > delivered or not sender.backlog or is_late()
    )


def _give_up(context: ServiceContext, sender: SinkSender, fields: Record) -> Event:
    """Remove the oldest Error from the sink's backlog, on the record, and return it."""
    name, event = sender.sink.name, sender.backlog.in_memory[0].event
    sender.remove_oldest(new_record("REVIEW", SINK_PREFIX + name, SKIP) | fields | {"ids": [event["id"]]})
    reason = (
        f"the sink {name} misses out: {fields['who']} gave up the Error {event['id']}: {fields['reason']}"
    )
    context.system_event("sink-failing", reason, sink=name)
    return event
