"""Assembles an agent's charts, and the table that holds every point of them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ecp_tools.model.times import DAY_MS, format_duration
from ecp_tools.protocol.summaries import OwnSummary, SessionSummary
from ecp_tools.reports import phrases
from ecp_tools.reports.html.axes import Tick, TimeAxis
from ecp_tools.reports.html.marks import Guide, Mark, longest_gap_in_line, pause_marks
from ecp_tools.reports.html.plots import Frame, Plot, plot
from ecp_tools.reports.html.points import Point, Points
from ecp_tools.reports.html.series import Chart, Series, Suspects, charts_of

_MOST_SESSIONS = 3
_LONGEST_SESSION_ID = 100


class Row(NamedTuple):
    """One point, in words."""

    place: float
    when: str
    records: int
    levels: Sequence[str]
    """One for each series of each chart."""
    sessions: str


class Evidence(NamedTuple):
    """All that the template shows of an agent's history."""

    caption: str
    plots: Sequence[Plot]
    time_ticks: Sequence[Tick]
    marks: Sequence[Mark]
    rows: Sequence[Row]


class Annotations(NamedTuple):
    """What a judgement adds to the bare history."""

    marks: Sequence[Mark]
    guides: Sequence[Guide]
    suspects: Suspects
    until: int = 0
    """A time to which the axis runs on, so that an agent's silence shows."""


def evidence_of(pooled: Points, annotations: Annotations) -> Evidence:
    """Chart one or more points."""
    points, span_ms = pooled
    times = [point.time for point in points]
    axis = TimeAxis(times[0], max(times[-1], annotations.until))
    longest_gap = longest_gap_in_line(times)
    pauses = pause_marks([*times, axis.last], longest_gap, "records" if span_ms else "new session")
    marks = _in_view([*annotations.marks, *pauses], axis)
    frame = Frame(axis, times, longest_gap, marks, annotations.guides)
    charts = charts_of([point.totals for point in points], annotations.suspects)
    unit = {0: "session", DAY_MS: "day"}.get(span_ms) or f"span of {format_duration(span_ms)}"
    has_times = span_ms < DAY_MS
    return Evidence(
        f"A point for each {unit}, {phrases.days(times[0], times[-1])}, UTC.",
        [plot(chart, frame) for chart in charts],
        axis.ticks(has_times=has_times),
        marks,
        [_row(point, axis, charts, has_times=has_times) for point in points],
    )


def _in_view(marks: Iterable[Mark], axis: TimeAxis) -> list[Mark]:
    """Keep the marks that touch the days of the axis, in order of time."""
    first_day, last_day = axis.first // DAY_MS, axis.last // DAY_MS
    shown = (m for m in marks if m.end // DAY_MS >= first_day and m.start // DAY_MS <= last_day)
    return sorted(shown, key=lambda mark: mark.start)


def _row(point: Point, axis: TimeAxis, charts: Sequence[Chart], *, has_times: bool) -> Row:
    when, position = phrases.minute(point.time), point.totals.number
    named = ", ".join(map(session_ids, point.sessions[:_MOST_SESSIONS]))
    more = len(point.sessions) - _MOST_SESSIONS
    return Row(
        axis.place(point.time),
        when if has_times else when.partition(" ")[0],
        point.totals.totals.records,
        [_level(chart, series, position) for chart in charts for series in chart.series],
        f"{named} and {more:,} more" if more > 0 else named,
    )


def _level(chart: Chart, series: Series, position: int) -> str:
    if position not in series.levels:
        return "-"
    level = chart.format(series.levels[position])
    return f"{level} of {series.calls[position]:,}" if series.calls else level


def session_ids(line: SessionSummary) -> str:
    """Give the id in the records, which finds the logs, and the summary's, which finds its line."""
    if not (isinstance(line, OwnSummary) and line.session_id):
        return line.id
    cut = "…" * (len(line.session_id) > _LONGEST_SESSION_ID)
    return f"{line.session_id[:_LONGEST_SESSION_ID]}{cut} ({line.id})"
