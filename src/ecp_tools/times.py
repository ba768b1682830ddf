"""Converts durations and moments, as people write them, to and from Unix milliseconds."""

import re
from datetime import UTC, datetime, timedelta

from ecp_tools.errors import InvalidValueError

DAY_MS = 86_400_000
MILLISECOND = timedelta(milliseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST_MS = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // MILLISECOND
_UNIT_MS = {"w": 7 * DAY_MS, "d": DAY_MS, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_DURATION = r"([0-9]{1,8}(?:\.[0-9]+)?) ?(ms|[wdhms])"


def parse_duration(text: str) -> timedelta:
    """Read a duration such as "30m" or "1.5h"."""
    if match := re.fullmatch(_DURATION, text.strip()):
        return round(float(match[1]) * _UNIT_MS[match[2]]) * MILLISECOND
    raise InvalidValueError(f"{text!r} is not a duration such as 90s, 30m, 12h or 7d")


def format_duration(milliseconds: int) -> str:
    """Write a duration as `parse_duration` reads it."""
    unit = next(unit for unit, size in _UNIT_MS.items() if unit != "w" and not milliseconds % size)
    return f"{milliseconds // _UNIT_MS[unit]}{unit}"


def parse_moment(text: str, *, end_of_day: bool = False) -> datetime | timedelta:
    """Read an ISO date or time, or an age. A bare date stands for its first or last moment."""
    if re.fullmatch(_DURATION, text.strip()):
        return parse_duration(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidValueError(
            f"{text!r} is neither a date such as 2026-03-12 nor an age such as 30d"
        ) from None
    is_bare_date = len(text) <= len("2026-03-12")
    return moment + (timedelta(days=1) - MILLISECOND) if end_of_day and is_bare_date else moment


def to_milliseconds(moment: datetime | timedelta) -> int:
    """Return the Unix time of a moment (UTC unless it has a zone), or of an age before now."""
    if isinstance(moment, timedelta):
        return to_milliseconds(datetime.now(UTC)) - moment // MILLISECOND
    if not isinstance(moment, datetime):
        raise InvalidValueError(f"a time must be a datetime or a timedelta; got {moment!r}")
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // MILLISECOND


def to_datetime(milliseconds: int) -> datetime:
    """Return the UTC time to show for a timestamp, however far in the future it is."""
    return _EPOCH + min(milliseconds, _LATEST_MS) * MILLISECOND
