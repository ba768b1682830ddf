"""Converts durations and moments, as people write them, to and from Unix milliseconds."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from ecp_tools.model.errors import InvalidValueError

MINUTE_MS = 60_000
HOUR_MS = 3_600_000
DAY_MS = 86_400_000
WEEK_DAYS = 7
WEEK_MS = WEEK_DAYS * DAY_MS
MILLISECOND = timedelta(milliseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST_MS = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // MILLISECOND
_BEYOND_ANY_DAY = 2**62
_UNIT_MS = {"w": WEEK_MS, "d": DAY_MS, "h": HOUR_MS, "m": MINUTE_MS, "s": 1000, "ms": 1}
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


def parse_moment(text: str, *, whole_day: bool = False) -> datetime | timedelta:
    """Read an ISO date or time, or an age. A bare date is its first moment, or its last."""
    if re.fullmatch(_DURATION, text.strip()):
        return parse_duration(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidValueError(
            f"{text!r} is neither a date such as 2026-03-12 nor an age such as 30d"
        ) from None
    is_bare_date = len(text) <= len("2026-03-12")
    return moment + (timedelta(days=1) - MILLISECOND) if whole_day and is_bare_date else moment


def to_milliseconds(moment: datetime | timedelta) -> int:
    """Return the Unix time of a moment (UTC unless it has a zone), or of an age before now."""
    if isinstance(moment, timedelta):
        return to_milliseconds(datetime.now(UTC)) - moment // MILLISECOND
    if not isinstance(moment, datetime):
        raise InvalidValueError(f"a time must be a datetime or a timedelta; got {moment!r}")
    return since_epoch(moment) // MILLISECOND


def since_epoch(moment: datetime) -> timedelta:
    """Return how long after the start of 1970 a moment is. It is in UTC unless it has a zone."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH


def to_datetime(milliseconds: int) -> datetime:
    """Return the UTC time to show for a timestamp, however far in the future it is."""
    return _EPOCH + min(milliseconds, _LATEST_MS) * MILLISECOND


def to_date(name: str, value: object) -> date:
    """Return the UTC day of a date, a time, or either in ISO spelling."""
    if isinstance(value, str):
        with suppress(ValueError):  # the error below says what is expected
            value = datetime.fromisoformat(value.strip())
    if isinstance(value, datetime):
        return to_datetime(to_milliseconds(value)).date()
    if not isinstance(value, date):
        raise InvalidValueError(f"{name} must be a date such as 2026-11-14; got {value!r}")
    return value


def day_of_date(day: date) -> int:
    """Count the days from 1 January 1970 to a date."""
    return (day - _EPOCH.date()).days


def date_of_day(day: int) -> date:
    """Return the date that lies so many days after 1 January 1970."""
    return _EPOCH.date() + timedelta(days=day)


def end_of_day(moment: date | timedelta) -> int:
    """Return the last millisecond of the UTC day of a date, a time or an age."""
    if isinstance(moment, date) and not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day, tzinfo=UTC)
    day = to_milliseconds(moment) // DAY_MS
    return (day + 1) * DAY_MS - 1


def days_between(since: date | timedelta | None, until: date | timedelta | None) -> range:
    """Return the UTC days from that of one date, time or age to that of another, both included."""
    first = 0 if since is None else end_of_day(since) // DAY_MS
    last = _BEYOND_ANY_DAY if until is None else end_of_day(until) // DAY_MS
    if first > last and since is not None:
        raise InvalidValueError("--since is later than --until, so no day can be selected")
    return range(first, last + 1)


def span_ms(days: range) -> tuple[int, int]:
    """Return the first and the last millisecond of some days."""
    return days.start * DAY_MS, days.stop * DAY_MS - 1


def overlap(days: range, other: range) -> range:
    """Return the days that two spans of days share."""
    return range(max(days.start, other.start), min(days.stop, other.stop))


def duration_ms(name: str, duration: object) -> int:
    """Return the milliseconds of an argument that must be a duration."""
    if not isinstance(duration, timedelta) or duration < timedelta(0):
        raise InvalidValueError(f"{name} must be a duration of 0 or more; got {duration!r}")
    return duration // MILLISECOND


def earliest_within(age: datetime | timedelta, now: int) -> int:
    """Return the earliest time that an age allows at `now`. A moment stands for itself."""
    return now - age // MILLISECOND if isinstance(age, timedelta) else to_milliseconds(age)
