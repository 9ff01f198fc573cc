"""Parsing the times that people type."""

import datetime
import re

from compsuite.errors import UsageError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DATE = r"\d{4}-?\d\d-?\d\d"


def parse_time(text: str, *, end_of_day: bool = False) -> str:
    """Turn a date, a date with a time (UTC unless it has an offset) or an age into a timestamp like the
    logs'.

    A bare date means its first moment, or with `end_of_day` its last, so that a period includes both days.
    """
    typed = text.strip().lower()
    try:
        if typed == "now":
            typed = "0s"
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", typed):
            length = datetime.timedelta(seconds=float(age[1]) * _UNIT_SECONDS[age[2]])
            moment = datetime.datetime.now(datetime.UTC) - length
        else:
            if end_of_day and re.fullmatch(_DATE, typed):
                typed = f"{datetime.date.fromisoformat(typed)}T23:59:59.999999"
            moment = datetime.datetime.fromisoformat(re.sub(r" ?UTC$", "Z", typed.upper()))
        moment = moment.astimezone(datetime.UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise UsageError(
            f"{text!r} is not a time. Give a date (2026-12-25), a time in UTC or with an offset"
            " (2026-12-25T16:00, 2026-12-25T17:00+01:00), or an age (90s, 15m, 2h, 7d, 4w)."
        ) from None
    return moment.replace(tzinfo=None).isoformat(timespec="microseconds") + "Z"
