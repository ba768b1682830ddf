"""Lays a chart out: its axes, its lines as SVG paths, and its labels and marks as places.

A place is a share of the chart's width or height.
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Literal, NamedTuple, Self

from ecp_tools.model.days import Component
from ecp_tools.model.metrics import DELIVERY, Metric
from ecp_tools.model.times import DAY_MS, MINUTE_MS, to_datetime, to_milliseconds
from ecp_tools.reports.html.charts import Chart, Series
from ecp_tools.reports.phrases import averaged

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
_SCORE_FLOORS = (0.6, 0.4, 0.2, 0.0)
_ROUND_CEILINGS = (1, 2, 3, 4, 6, 8, 10)
_LOWEST_RATE_CEILING = 0.2
_FLAT_SHARE = 0.15
_GRID = 1000
"""Paths lie on a square of this size, which is stretched to the chart's."""
_SPARKLINE_GRID, _SPARKLINE_POINTS = 99, 24
_MOST_DOTS = 70
_ROOM_FOR_NUMBER = 0.06


class Mark(NamedTuple):
    """Something that happened at `start`, or from then to `end`."""

    start: int
    end: int
    text: str
    kind: Literal["alarm", "past", "event", "pause"]
    metrics: Collection[str] = ()
    """Their charts show it. With none named, all do."""


class Guide(NamedTuple):
    """A line over a metric's chart that shows what was fitted, as times and levels."""

    metric: Metric
    corners: Sequence[tuple[int, float]]
    kind: Literal["level", "fit"] = "level"
    component: Component | None = None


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
    def showing(cls, metric: Metric | None, levels: Sequence[float]) -> Self:
        """Return a round scale that holds one or more levels."""
        if metric and metric.unit.is_score:
            return cls(next((floor for floor in _SCORE_FLOORS if floor <= min(levels)), 0), 1)
        least = 0 if metric and metric.scale.is_amount else _LOWEST_RATE_CEILING
        highest = max(*map(abs, levels), least) or 1
        unit = 10 ** math.floor(math.log10(highest))
        top = next((n * unit for n in _ROUND_CEILINGS if n * unit >= highest), highest)
        return cls(-top if min(levels) < 0 else 0, top)

    def close_to(self, levels: Sequence[float]) -> "LevelAxis":
        """Narrow the scale if the levels would lie on it as one flat line."""
        low, high = min(levels), max(levels)
        if not 0 < (span := high - low) < _FLAT_SHARE * (self.top - self.bottom):
            return self
        return LevelAxis(low - span / 2, high + span / 2)

    def place(self, level: float) -> float:
        """Return how far up a level lies."""
        return (level - self.bottom) / (self.top - self.bottom)

    def marked_levels(self) -> list[float]:
        """Return the levels that get a line and a label."""
        return [self.bottom, (self.bottom + self.top) / 2, self.top]


class Frame(NamedTuple):
    """What all charts of one agent share."""

    axis: TimeAxis
    times: Sequence[int]
    longest_gap: float
    marks: Sequence[Mark]
    guides: Sequence[Guide]


class SeriesPaths(NamedTuple):
    """The paths of one series."""

    name: str | None
    path: str
    dots: str


class Band(NamedTuple):
    """The places between which a mark lies."""

    start: float
    end: float
    kind: str


class Plot(NamedTuple):
    """All that the template draws of one chart."""

    chart: Chart
    level_ticks: Sequence[Tick]
    lines: Sequence[SeriesPaths]
    guides: dict[str, str]
    """The path of each kind of guide."""
    bands: Sequence[Band]
    mark_numbers: Sequence[Tick]


def plot(chart: Chart, frame: Frame) -> Plot:
    """Lay a chart out."""
    guides = [
        guide
        for guide in frame.guides
        if [guide.metric.name] == chart.metric_names and guide.component == chart.component
    ]
    levels = [level for series in chart.series for level in series.levels.values()]
    levels += [level for guide in guides if guide.kind == "level" for _, level in guide.corners]
    axis = LevelAxis.showing(chart.metric, levels)
    if guides and chart.metric and chart.metric.for_each == "score":
        axis = axis.close_to(levels)
    paths: dict[str, str] = {}
    for guide in guides:
        corners = ((frame.axis.place(time), axis.place(level)) for time, level in guide.corners)
        paths[guide.kind] = paths.get(guide.kind, "") + _path(corners)
    marks = {
        number: Band(frame.axis.place(mark.start), frame.axis.place(mark.end), mark.kind)
        for number, mark in enumerate(frame.marks, start=1)
        if not mark.metrics or any(name in mark.metrics for name in chart.metric_names)
    }
    ticks = [Tick(axis.place(level), _label(chart, level)) for level in axis.marked_levels()]
    lines = [_line(series, axis, frame) for series in chart.series]
    return Plot(chart, ticks, lines, paths, list(marks.values()), _numbers(marks))


def sparkline(scores: Sequence[float]) -> str:
    """Return the path of some scores' shape, with neighbours averaged to fit."""
    if len(means := averaged(scores, _SPARKLINE_POINTS)) < 2:
        return ""
    axis = LevelAxis.showing(DELIVERY, means)
    corners = ((at / (len(means) - 1), axis.place(mean)) for at, mean in enumerate(means))
    return _path(corners, _SPARKLINE_GRID)


def _label(chart: Chart, level: float) -> str:
    """Shorten a round amount such as "$0.00600", which would not fit beside a chart."""
    return re.sub(r"(?<=\.\d\d)(\d*?)0+\b", r"\1", chart.format(level))


def _line(series: Series, axis: LevelAxis, frame: Frame) -> SeriesPaths:
    """Break the line where the series has no level, or the agent paused."""
    stretches: list[list[tuple[float, float]]] = []
    for at, level in series.levels.items():
        time = frame.times[at]
        if at - 1 not in series.levels or time - frame.times[at - 1] > frame.longest_gap:
            stretches.append([])
        stretches[-1].append((frame.axis.place(time), axis.place(level)))
    has_all_dots = series.name is None and len(series.levels) <= _MOST_DOTS
    dots = (corner for each in stretches if has_all_dots or len(each) == 1 for corner in each)
    # A stroke of almost no length with round ends stays round however the grid is stretched.
    strokes = "".join(_path([dot]) + "h.1" for dot in dots)
    return SeriesPaths(series.name, "".join(map(_path, stretches)), strokes)


def _numbers(marks: dict[int, Band]) -> list[Tick]:
    """Number the marks. Those too close to be told apart share one label."""
    groups: list[tuple[float, list[int]]] = []
    for number, band in marks.items():
        if not groups or band.start - groups[-1][0] > _ROOM_FOR_NUMBER * min(2, len(groups[-1][1])):
            groups.append((band.start, []))
        groups[-1][1].append(number)
    return [Tick(place, _listed(numbers)) for place, numbers in groups]


def _listed(numbers: Sequence[int]) -> str:
    return f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 2 else ",".join(map(str, numbers))


def _path(corners: Iterable[tuple[float, float]], grid: int = _GRID) -> str:
    return "M" + " ".join(f"{round(x * grid)},{round((1 - y) * grid)}" for x, y in corners)


def _day_or_time(time: int) -> str:
    moment = to_datetime(time)
    return f"{moment:%H:%M}" if time % DAY_MS else f"{moment.day} {moment:%b}"
