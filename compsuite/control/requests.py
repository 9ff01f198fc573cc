"""The requests that a run answers, and the check of their arguments.

To add one: a model, its line in `REQUESTS`, and a `Handler` in a service's `handlers`.
"""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from compsuite.config.values import Amount, Section
from compsuite.control.callers import Caller
from compsuite.errors import UsageError

MAX_PATH_CHARACTERS = 4096
MAX_ERROR_CHARACTERS = 200
MAX_REASON_CHARACTERS = 1000
MAX_CLAIMED_READS = 1000
MAX_WINDOW_ITEMS = 8000
MAX_ANCHOR_FILES = 100
MAX_DECIDED_FINDINGS = 1000

Reply = dict[str, Any]
Handler = Callable[[Caller, Any], Coroutine[Any, None, Reply]]
"""An `async` method that takes the checked request, adds its records and returns the reply. The reply is sent
once they are committed. A CompSuiteError that it raises goes to the caller."""

Number = Annotated[int, Field(ge=0, le=2**53)]


class Request(Section):
    """The arguments of a request: exact types, no NaN and no extra key.

    Limits that a person can hit are left to the handler, whose message names the option at fault.
    """


class RequestLine(Request):
    """The line that a command sends."""

    name: str
    arguments: dict[str, Any]
    sudo_user: str | None


class ClaimedRead(Request):
    """The READ record of a config, a public key or a checkpoint that the command says it has read."""

    action_id: str
    verb: Literal["READ"]
    target: Annotated[str, Field(max_length=MAX_PATH_CHARACTERS, pattern=r"^[^\x00]+$")]
    severity: None
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")] | None
    bytes: Number | None
    detail: Literal["config", "key", "checkpoint"]
    error: Annotated[str, Field(max_length=MAX_ERROR_CHARACTERS)] | None = None
    keyed: bool = False


ClaimedReads = Annotated[list[ClaimedRead], Field(max_length=MAX_CLAIMED_READS)]


class Decision(Request):
    """`approve` or `reject`. `seen` is the count of Errors that the person has looked at."""

    ids: Annotated[list[str], Field(min_length=1, max_length=MAX_DECIDED_FINDINGS)]
    reason: str
    seen: Number | None


class DrainSwitch(Request):
    """`drain --pause` or `drain --resume`."""

    act: Literal["pause", "resume"]


class DrainHand(Request):
    """A drain is about to hand a finding to its worker program."""

    id: str
    program: str
    reads: ClaimedReads


class DrainCheck(Request):
    """A drain asks for a test of these findings' criteria. `remark` says how its worker ended."""

    ids: list[str]
    seconds: Amount
    remark: str
    reads: ClaimedReads


class RunAudit(Request):
    max_groups: Number | None = None
    max_queries: Number | None = None


class OpenWindow(Request):
    paths: Annotated[list[str], Field(max_length=MAX_WINDOW_ITEMS)]
    rules: Annotated[list[str], Field(max_length=MAX_WINDOW_ITEMS)]
    minutes: float
    reason: str


class CloseWindow(Request):
    id: str


class AcceptRoot(Request):
    path: str
    reason: str


class Forget(Request):
    """`forget`. The path is spelled as in an event."""

    path: Annotated[str, Field(max_length=4 * MAX_PATH_CHARACTERS)]
    path_b64: Annotated[str, Field(max_length=4 * MAX_PATH_CHARACTERS)] = ""
    reason: str


class Repair(Request):
    """`repair`. `anchors` are the absolute paths of files with SEAL lines."""

    reason: str
    anchors: Annotated[list[str], Field(max_length=MAX_ANCHOR_FILES)]


class SkipDelivery(Request):
    sink: str
    reason: str


REQUESTS: dict[str, type[Request]] = {
    "approve": Decision,
    "reject": Decision,
    "drain switch": DrainSwitch,
    "drain hand": DrainHand,
    "drain check": DrainCheck,
    "audit": RunAudit,
    "window open": OpenWindow,
    "window close": CloseWindow,
    "test-alert": Request,
    "skip-delivery": SkipDelivery,
    "accept-root": AcceptRoot,
    "repair": Repair,
    "forget": Forget,
}


def parse_message(line: bytes) -> RequestLine:
    try:
        return RequestLine.model_validate_json(line)
    except ValidationError as error:
        raise _refusal(_first_problem(error)) from None


def parse_request(name: str, arguments: dict[str, Any]) -> Request:
    if name not in REQUESTS:
        raise _refusal(f"there is no request {name!r:.80}")
    try:
        return REQUESTS[name].model_validate(arguments)
    except ValidationError as error:
        raise _refusal(_first_problem(error)) from None


def _first_problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc'])) or 'the line':.100}: {first['msg']}"


def _refusal(problem: str) -> UsageError:
    return UsageError(f"the request is not valid ({problem}). After an upgrade, restart the daemon.")


def checked_reason(text: str, max_characters: int = MAX_REASON_CHARACTERS) -> str:
    """Return the text of a `--reason` option, without white space around it."""
    if not 0 < len(reason := text.strip()) <= max_characters:
        raise UsageError(f"--reason must say why, in at most {max_characters} characters.")
    return reason
