"""Places times along a chart and levels up it, as shares of its width and its height."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, Self

from ecp_tools.analysis.monitoring.kinds import MetricKind
from ecp_tools.model.times import DAY_MS, MINUTE_MS, to_datetime, to_milliseconds

_MOST_INTERVALS = 4
"""More labels would not fit a phone."""
_STEPS_MS = (
    *(minutes * MINUTE_MS for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)),
    *(days * DAY_MS for days in (1, 2, 4, 7, 14, 21)),
)
_STEPS_IN_MONTHS = (1, 2, 3, 6, 12, 24, 60, 120, 1200, 12_000, 120_000)
_MONTH_MS = 31 * DAY_MS
_MARGIN = 0.015
# Few scales, so that agents compare; none narrow, so that noise does not look like a cliff.
_DELIVERY_FLOORS = (0.6, 0.4, 0.2, 0.0)
_ROUND_CEILINGS = (1, 2, 3, 4, 6, 8, 10)
_LOWEST_RATE_CEILING = 0.2
_AMOUNTS = (MetricKind.LATENCY, MetricKind.TOKENS, MetricKind.COST, MetricKind.STEPS)


class Tick(NamedTuple):
    """A label, and its place along an axis."""

    place: float
    text: str


class TimeAxis(NamedTuple):
    """The times from `first` to `last`, with a margin at either end."""

    first: int
    last: int

    def place(self, time: int) -> float:
        """Return how far along a time lies. One outside the axis lies at its edge."""
        if self.first == self.last:
            return 0.5 + ((time > self.last) - (time < self.first)) / 2
        share = (time - self.first) / (self.last - self.first)
        return min(1, max(0, _MARGIN + share * (1 - 2 * _MARGIN)))

    def ticks(self, *, has_times: bool) -> list[Tick]:
        """Label a few round times, or only days."""
        least = max((self.last - self.first) / _MOST_INTERVALS, 0 if has_times else DAY_MS)
        if (step := next((step for step in _STEPS_MS if step >= least), None)) is None:
            labels = {ts: f"{to_datetime(ts):%b %Y}" for ts in self._month_starts(least)}
        else:
            times = range(-(-self.first // step) * step, self.last + 1, step)
            labels = {ts: _day_or_time(ts) for ts in times or [self.first]}
        return [Tick(self.place(time), text) for time, text in labels.items()]

    def _month_starts(self, least_ms: float) -> Iterator[int]:
        first, last = (12 * to_datetime(ts).year + to_datetime(ts).month - 1 for ts in self)
        least = min(least_ms / _MONTH_MS, (last - first + 1) / _MOST_INTERVALS)
        step = next(step for step in _STEPS_IN_MONTHS if step >= least)
        for month in range(first + 1, last + 1):
            if month % step == 0:
                yield to_milliseconds(datetime(month // 12, month % 12 + 1, 1, tzinfo=UTC))


class LevelAxis(NamedTuple):
    """The levels from `bottom` to `top`."""

    bottom: float
    top: float

    @classmethod
    def showing(cls, metric: MetricKind | None, levels: Sequence[float]) -> Self:
        """Return a round scale that holds one or more levels."""
        if metric is MetricKind.DELIVERY:
            return cls(next((floor for floor in _DELIVERY_FLOORS if floor <= min(levels)), 0), 1)
        highest = max(*map(abs, levels), 0 if metric in _AMOUNTS else _LOWEST_RATE_CEILING) or 1
        unit = 10 ** math.floor(math.log10(highest))
        top = next((n * unit for n in _ROUND_CEILINGS if n * unit >= highest), highest)
        return cls(-top if min(levels) < 0 else 0, top)

    def place(self, level: float) -> float:
        """Return how far up a level lies."""
        return (level - self.bottom) / (self.top - self.bottom)

    def marked_levels(self) -> list[float]:
        """Return the levels that get a line and a label."""
        return [self.bottom, (self.bottom + self.top) / 2, self.top]


def _day_or_time(time: int) -> str:
    moment = to_datetime(time)
    return f"{moment:%H:%M}" if time % DAY_MS else f"{moment.day} {moment:%b}"
