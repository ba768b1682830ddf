"""Lays a chart out: its lines as SVG paths, and its labels and marks as places."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ecp_tools.analysis.monitoring.kinds import MetricKind
from ecp_tools.reports.html.axes import LevelAxis, Tick, TimeAxis
from ecp_tools.reports.html.marks import Guide, Mark
from ecp_tools.reports.html.series import Chart, Series

_GRID = 1000
"""Paths lie on a square of this size, which is stretched to the chart's."""
_SPARKLINE_GRID, _SPARKLINE_POINTS = 99, 24
_MOST_DOTS = 70
_ROOM_FOR_NUMBER = 0.06


class Frame(NamedTuple):
    """What all charts of one agent share."""

    axis: TimeAxis
    times: Sequence[int]
    longest_gap: float
    marks: Sequence[Mark]
    guides: Sequence[Guide]


class Line(NamedTuple):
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
    lines: Sequence[Line]
    guides: dict[str, str]
    """The path of each kind of guide."""
    bands: Sequence[Band]
    mark_numbers: Sequence[Tick]


def plot(chart: Chart, frame: Frame) -> Plot:
    """Lay a chart out."""
    guides = [guide for guide in frame.guides if guide.metric is chart.metric]
    levels = [level for series in chart.series for level in series.levels.values()]
    levels += [level for guide in guides if guide.kind == "level" for _, level in guide.corners]
    axis = LevelAxis.showing(chart.metric, levels)
    paths: dict[str, str] = {}
    for guide in guides:
        corners = ((frame.axis.place(time), axis.place(level)) for time, level in guide.corners)
        paths[guide.kind] = paths.get(guide.kind, "") + _path(corners)
    marks = {
        number: Band(frame.axis.place(mark.start), frame.axis.place(mark.end), mark.kind)
        for number, mark in enumerate(frame.marks, start=1)
        if not mark.metrics or chart.metric in mark.metrics
    }
    return Plot(
        chart,
        [
            Tick(axis.place(level), _without_last_zeros(chart.format(level)))
            for level in axis.marked_levels()
        ],
        [_line(series, axis, frame) for series in chart.series],
        paths,
        list(marks.values()),
        _numbers(marks),
    )


def sparkline(scores: Sequence[float]) -> str:
    """Return the path of some scores' shape, with neighbours averaged to fit."""
    count, total = min(_SPARKLINE_POINTS, len(scores)), len(scores)
    if count < 2:
        return ""
    groups = [scores[at * total // count : (at + 1) * total // count] for at in range(count)]
    means = [sum(group) / len(group) for group in groups]
    axis = LevelAxis.showing(MetricKind.DELIVERY, means)
    corners = ((at / (count - 1), axis.place(mean)) for at, mean in enumerate(means))
    return _path(corners, _SPARKLINE_GRID)


def _without_last_zeros(label: str) -> str:
    """Shorten a round amount such as "$0.00600", which would not fit beside a chart."""
    return re.sub(r"(?<=\.\d\d)(\d*?)0+\b", r"\1", label)


def _line(series: Series, axis: LevelAxis, frame: Frame) -> Line:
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
    return Line(
        series.name, "".join(map(_path, stretches)), "".join(_path([dot]) + "h.1" for dot in dots)
    )


def _numbers(marks: dict[int, Band]) -> list[Tick]:
    """Number the marks. Those too close to be told apart share one label."""
    groups: list[tuple[float, list[int]]] = []
    for number, band in marks.items():
        if not groups or band.start - groups[-1][0] > _ROOM_FOR_NUMBER * min(2, len(groups[-1][1])):
            groups.append((band.start, []))
        groups[-1][1].append(number)
    return [
        Tick(
            place,
            f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 2 else ",".join(map(str, numbers)),
        )
        for place, numbers in groups
    ]


def _path(corners: Iterable[tuple[float, float]], grid: int = _GRID) -> str:
    return "M" + " ".join(f"{round(x * grid)},{round((1 - y) * grid)}" for x, y in corners)
