"""Assembles an agent's charts, the marks on them, and the table that holds every point."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from statistics import median
from typing import NamedTuple

from ecp_tools.analysis.alarms import Alarm
from ecp_tools.analysis.changes import Change
from ecp_tools.analysis.drift import AgentDrift
from ecp_tools.analysis.monitor import AgentStatus, MonitoredAgent
from ecp_tools.analysis.series import is_higher_better
from ecp_tools.analysis.stories import PROVIDER_ERRORS, Outage
from ecp_tools.api.monitor import MonitorResult
from ecp_tools.model.events import Event
from ecp_tools.model.examples import Example
from ecp_tools.model.metrics import DELIVERY, DOWN, SILENCE, SUCCESS, label_of, metric_of
from ecp_tools.model.text import counted, printable
from ecp_tools.model.times import DAY_MS, HOUR_MS, day_of_date, format_duration
from ecp_tools.reports import changes, examples, phrases
from ecp_tools.reports.html import charts
from ecp_tools.reports.html.charts import Chart, Point, Points, Series
from ecp_tools.reports.html.plots import Frame, Guide, Mark, Plot, Tick, TimeAxis, plot
from ecp_tools.reports.report import unmarked

_SHOWN_BEFORE_ALARM_MS = 28 * DAY_MS
_HEADLINES = (SUCCESS.name, DELIVERY.name)
_GAPS_IN_A_PAUSE = 4
_SHARE_OF_LONG_PAUSE = 0.1


class PointRow(NamedTuple):
    """One point, in words."""

    place: float
    when: str
    records: int
    levels: Sequence[str]
    """One for each series of each chart."""


class History(NamedTuple):
    """All that the template shows of an agent's history."""

    caption: str
    plots: Sequence[Plot]
    time_ticks: Sequence[Tick]
    marks: Sequence[Mark]
    rows: Sequence[PointRow]
    examples: Mapping[str, Sequence[object]]
    """For the script, as `_examples` describes."""


def monitor_history(agent: MonitoredAgent, result: MonitorResult, most_examples: int) -> History:
    """Chart an agent's days, up to the fleet's newest record."""
    open_alarms = agent.open_alarms
    first = min([agent.last_seen, *(each.since - _SHOWN_BEFORE_ALARM_MS for each in open_alarms)])
    pooled = charts.points_by_day(agent.activity.days, first)
    is_retired = agent.status is AgentStatus.RETIRED
    today = pooled.points[-1].time if is_retired else (result.last_seen or 0) // DAY_MS * DAY_MS
    marks = [
        *(_alarm_mark(alarm, agent, today) for alarm in agent.alarms),
        *map(_outage_mark, agent.outages),
        *_event_marks(agent.events),
    ]
    guides: list[Guide] = []
    for alarm in open_alarms:
        if alarm.metric != SILENCE:
            guides += _levels(alarm, alarm.since, pooled)
    suspects = {*(alarm.metric for alarm in agent.alarms), *_causes_of(open_alarms)}
    shown = charts.charts_of(pooled, suspects, open_alarms, _rising_for_worse(agent, result))
    return _history(pooled, shown, marks, guides, today, most_examples)


def drift_history(agent: AgentDrift, until: int, most_examples: int) -> History:
    """Chart the sessions that were tested. The axis runs on to `until`, so that a silence shows."""
    pooled = charts.points_by_session(agent.history)
    marks, guides = list(_event_marks(agent.events)), []
    if agent.avg_delivery_score is not None and agent.slope is not None:
        # The least-squares line passes through the mean at the middle session.
        mean, middle = agent.avg_delivery_score, (agent.window - 1) / 2
        line = [(p.time, mean + agent.slope * (p.middle_session - middle)) for p in pooled.points]
        guides.append(Guide(DELIVERY, line, "fit"))
    if change := agent.change:
        session = f", with session {change.session}" if change.session else ""
        label = phrases.capitalized(label_of(change.metric))
        text = f"{label} changes in {changes.beginning_of(change)}{session}."
        time = max(change.time, pooled.points[0].time)  # an alarm may have left the window
        marks.append(Mark(time, time, text, "alarm" if agent.fall else "past"))
        guides += _levels(change, time, pooled)
    shown = charts.charts_of(pooled, _causes_of([change] if change else []), (), ())
    return _history(pooled, shown, marks, guides, until, most_examples)


def _rising_for_worse(agent: MonitoredAgent, result: MonitorResult) -> Collection[str]:
    """Name the scores whose highest are the worst: by an open alarm, or by their direction."""
    totals = [day.totals for day in agent.activity.days]
    has_risen = {alarm.metric: alarm.after > alarm.before for alarm in agent.open_alarms}
    return [
        name
        for name in agent.metrics
        if name.startswith("score:")
        if has_risen.get(
            name, is_higher_better(metric_of(name), totals, result.higher_is_better) is False
        )
    ]


def _history(
    pooled: Points,
    shown: Sequence[Chart],
    marks: Sequence[Mark],
    guides: Sequence[Guide],
    until: int,
    most_examples: int,
) -> History:
    points, length_ms = pooled
    times = [point.time for point in points]
    axis = TimeAxis(times[0], max(times[-1], until))
    gaps = [later - earlier for earlier, later in pairwise(times) if later > earlier]
    longest_gap = _GAPS_IN_A_PAUSE * median(gaps or [0])
    absent = "records" if length_ms else "new session"
    pauses = _pause_marks([*times, axis.last], longest_gap, absent)
    in_view = _in_view([*marks, *pauses, *_unserved_marks(points)], axis)
    frame = Frame(axis, times, longest_gap, in_view, guides)
    unit = {0: "session", DAY_MS: "day"}.get(length_ms) or f"span of {format_duration(length_ms)}"
    has_times = length_ms < DAY_MS
    return History(
        f"A point for each {unit}, {phrases.days(times[0], times[-1])}, UTC.",
        [plot(chart, frame) for chart in shown],
        axis.ticks(has_times=has_times),
        frame.marks,
        [_row(point, axis, shown, has_times=has_times) for point in points],
        _examples(points, shown, most_examples),
    )


def _causes_of(found: Iterable[Change]) -> set[str]:
    return {f"{cause.kind}:{cause.name}" for change in found for cause in change.causes}


def _levels(change: Change, start: int, pooled: Points) -> Iterator[Guide]:
    """Draw the levels before and after a change, each over the points of its own days."""
    sides = (
        (change.before, change.before_days, [p.time for p in pooled.points if p.time < start]),
        (change.after, change.after_days, [p.time for p in pooled.points if p.time >= start]),
    )
    for level, days, times in sides:
        if days and (own := [t for t in times if days.first_day <= t < days.last_day + DAY_MS]):
            corners = [(own[0], level), (own[-1], level)]
            yield Guide(metric_of(change.metric), corners, "level", change.component)


def _alarm_mark(alarm: Alarm, agent: MonitoredAgent, today: int) -> Mark:
    is_open = alarm in agent.open_alarms
    end = "is still open" if is_open else "was closed by retirement"
    text = (
        f"The alarm on {changes.alarm_label(alarm)} since {phrases.day(alarm.since)}, raised on "
        f"{phrases.day(alarm.raised)}, {changes.ending_of(alarm, agent) if alarm.cleared else end}."
    )
    metrics = _HEADLINES if alarm.metric in (SILENCE, DOWN.name) else [alarm.metric]
    return Mark(alarm.since, alarm.cleared or today, text, "alarm" if is_open else "past", metrics)


def _unserved_marks(points: Sequence[Point]) -> Iterator[Mark]:
    for is_unserved, stretch in groupby(points, lambda point: point.day.is_mostly_unserved):
        if is_unserved:
            times = [point.time for point in stretch]
            text = (
                f"Most calls failed at the provider {phrases.days(times[0], times[-1])}, and count "
                "as not delivered."
            )
            yield Mark(times[0], times[-1], text, "past", (*_HEADLINES, PROVIDER_ERRORS))


def _outage_mark(outage: Outage) -> Mark:
    days = outage.first_day, outage.last_day
    levels = changes.outage_levels(outage)
    text = f"Unusually bad {phrases.days(*days)}, too briefly for an alarm: {levels}."
    return Mark(*days, text, "past", outage.levels)


def _event_marks(events: Iterable[Event]) -> Iterator[Mark]:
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


def _pause_marks(times: Sequence[int], longest_gap: float, what: str) -> Iterator[Mark]:
    """Yield a mark for each pause that takes up a good part of the time axis."""
    least = max(longest_gap, _SHARE_OF_LONG_PAUSE * (times[-1] - times[0]), 2 * HOUR_MS)
    for start, end in pairwise(times):
        if (gap := end - start) > least:
            unit, noun = (DAY_MS, "day") if gap >= 2 * DAY_MS else (HOUR_MS, "hour")
            length = counted(round(gap / unit), noun)
            yield Mark(start, end, f"No {what} for {length} after {phrases.day(start)}.", "pause")


def _in_view(marks: Iterable[Mark], axis: TimeAxis) -> list[Mark]:
    """Keep the marks that touch the days of the axis, in order of time."""
    first_day, last_day = axis.first // DAY_MS, axis.last // DAY_MS
    shown = (m for m in marks if m.end // DAY_MS >= first_day and m.start // DAY_MS <= last_day)
    return sorted(shown, key=lambda mark: mark.start)


def _row(point: Point, axis: TimeAxis, shown: Sequence[Chart], *, has_times: bool) -> PointRow:
    when, day = phrases.minute(point.time), point.day
    return PointRow(
        axis.place(point.time),
        when if has_times else when.partition(" ")[0],
        day.totals.records,
        [_level(chart, series, day.number) for chart in shown for series in chart.series],
    )


def _level(chart: Chart, series: Series, position: int) -> str:
    if position not in series.levels:
        return "-"
    level = chart.format(series.levels[position])
    return f"{level} of {series.calls[position]:,}" if series.calls else level


def _examples(
    points: Sequence[Point], shown: Sequence[Chart], most: int
) -> dict[str, Sequence[object]]:
    """List each heading and task once, and refer to them by position for each point and chart."""
    if not any(point.day.examples for point in points):
        return {}
    headings: dict[str, int] = {}
    tasks: dict[tuple[str, str, bool], int] = {}

    def listed(found: Sequence[Example]) -> list[object]:
        entries: list[object] = []
        for example in found:
            trace_id = example.trace_id or ""
            name, *others = map(printable, examples.ids_of(example))
            ids = f"{name} ({others[0]})" if others else name
            task = ids, printable(examples.shortened(trace_id)), examples.can_link(trace_id)
            value = unmarked(examples.value_of(example))
            entries.append([tasks.setdefault(task, len(tasks)), value])
        return entries and [
            headings.setdefault(examples.heading_of(found), len(headings)),
            *entries,
        ]

    lists = [[listed(chart.examples_on(point.day)[:most]) for chart in shown] for point in points]
    return {"headings": list(headings), "tasks": list(tasks), "points": lists}
