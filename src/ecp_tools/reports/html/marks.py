"""Defines what is marked on an agent's charts, and makes marks of events and pauses."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import Literal, NamedTuple

from ecp_tools.analysis.monitoring.kinds import MetricKind
from ecp_tools.model.events import Event
from ecp_tools.model.text import counted
from ecp_tools.model.times import DAY_MS, MINUTE_MS, day_of_date
from ecp_tools.reports import phrases

_GAPS_IN_A_PAUSE = 4
_SHARE_OF_LONG_PAUSE = 0.1
_HOUR_MS = 60 * MINUTE_MS


class Mark(NamedTuple):
    """Something that happened at `start`, or from then to `end`."""

    start: int
    end: int
    text: str
    kind: Literal["alarm", "past", "event", "pause"]
    metrics: Collection[MetricKind] = ()
    """The charts that show it. With none named, all do."""


class Guide(NamedTuple):
    """A line over a metric's chart that shows what was fitted, as times and levels."""

    metric: MetricKind
    corners: Sequence[tuple[int, float]]
    kind: Literal["level", "fit"] = "level"


def event_marks(events: Iterable[Event]) -> Iterator[Mark]:
    """Yield a mark for each event that has a date."""
    for event in events:
        if event.date is None:
            continue
        start, last = (day_of_date(day) * DAY_MS for day in (event.date, event.until or event.date))
        what = {
            "accepted": f"the level of {', '.join(event.metrics or ['every metric'])} is accepted",
            "outage": "an outage is declared, and not judged",
            "renamed": f"{event.agent} is renamed to {event.to}",
            "retired": "the agent is retired",
        }[event.kind]
        reason = f" ({event.reason})" if event.reason else ""
        yield Mark(start, last, f"Event {phrases.days(start, last)}: {what}{reason}.", "event")


def longest_gap_in_line(times: Sequence[int]) -> float:
    """Return the longest time between two points across which a line is still drawn."""
    gaps = [later - earlier for earlier, later in pairwise(times) if later > earlier]
    return _GAPS_IN_A_PAUSE * median(gaps or [0])


def pause_marks(times: Sequence[int], longest_gap: float, what: str) -> Iterator[Mark]:
    """Yield a mark for each pause that takes up a good part of the time axis."""
    least = max(longest_gap, _SHARE_OF_LONG_PAUSE * (times[-1] - times[0]), 2 * _HOUR_MS)
    for start, end in pairwise(times):
        if (gap := end - start) > least:
            unit, noun = (DAY_MS, "day") if gap >= 2 * DAY_MS else (_HOUR_MS, "hour")
            length = counted(round(gap / unit), noun)
            yield Mark(start, end, f"No {what} for {length} after {phrases.day(start)}.", "pause")
