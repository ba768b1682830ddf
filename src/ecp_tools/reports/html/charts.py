"""Pools an agent's history into points, and chooses the series to chart from them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple, TypeAlias

from ecp_tools.analysis.series import in_one_unit, level_over, series_of
from ecp_tools.model.actions import NEGATIVE_FLAGS, PROVIDER_FAILURE_FLAGS
from ecp_tools.model.days import Component, Day, FlaggedSession
from ecp_tools.model.metrics import DELIVERY, METRICS, Metric
from ecp_tools.model.times import DAY_MS, MINUTE_MS
from ecp_tools.model.totals import Totals
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.protocol.summaries import SessionSummary
from ecp_tools.protocol.summary_days import pool_day, read_summary
from ecp_tools.reports.phrases import capitalized

_MOST_POINTS, _MOST_SERIES, _MOST_SESSIONS = 120, 5, 3
_LENGTHS_MS = (
    *(minutes * MINUTE_MS for minutes in (1, 5, 15, 60, 180, 360, 720)),
    *(days * DAY_MS for days in (1, 2, 7, 28, 364)),
)
_FAILURE_FLAGS = (*NEGATIVE_FLAGS, *PROVIDER_FAILURE_FLAGS)

Suspects: TypeAlias = Collection[str]
"""Metrics with an alarm, and causes, such as `latency` and `flag:error`. All are charted."""


class Point(NamedTuple):
    """A session, or all that happened in a length of time."""

    time: int
    day: Day
    """Its totals. The day's number is the point's position."""
    middle_session: float = 0
    """The mean position of its sessions in the history."""


class Points(NamedTuple):
    """Points in order of time, and the time that each covers. That is 0 for single sessions."""

    points: Sequence[Point]
    length_ms: int


class Series(NamedTuple):
    """Levels by the position of their point. A failure rate comes with its number of calls."""

    name: str | None
    levels: Mapping[int, float]
    calls: Mapping[int, int] = {}


class Chart(NamedTuple):
    """Series on one scale. `metric` is None for shares, on which no alarm is raised."""

    title: str
    metric: Metric | None
    series: Sequence[Series]
    left_out: int = 0

    def format(self, level: float) -> str:
        """Give a level with its unit."""
        return f"{level:.0%}" if self.metric is None else self.metric.unit.format(level)


def points_by_day(days: Sequence[Day], first_time: int) -> Points:
    """Return a point for each of the latest days, and for all from `first_time` on."""
    count = max(_MOST_POINTS, sum(day.number >= first_time // DAY_MS for day in days))
    latest = enumerate(days[-count:])
    points = [Point(day.number * DAY_MS, day._replace(number=at)) for at, day in latest]
    return Points(points, DAY_MS)


def points_by_session(history: Sequence[SessionSummary]) -> Points:
    """Return a point for each session, or for the shortest lengths of time that make few enough."""
    starts = [line.session_start for line in history]
    if len(history) <= _MOST_POINTS:
        length, groups = 0, sorted((start, [at]) for at, start in enumerate(starts))
    else:
        few_enough = (ms for ms in _LENGTHS_MS if len({ts // ms for ts in starts}) <= _MOST_POINTS)
        length, by_time = next(few_enough, _LENGTHS_MS[-1]), defaultdict(list)
        for at, start in enumerate(starts):
            by_time[start // length * length].append(at)
        groups = sorted(by_time.items())
    points = [
        Point(time, _pool(position, [history[at] for at in members]), fmean(members))
        for position, (time, members) in enumerate(groups)
    ]
    return Points(points, length)


def charts_of(days: Sequence[Day], suspects: Suspects) -> list[Chart]:
    """Return delivery, and whatever else these totals state."""
    charts = list(_whole_agent(days, suspects))
    for kind in ("model", "tool", "version"):
        charts += _components(days, kind, suspects)
    return [chart for chart in (*charts, _flags(days, suspects)) if chart.series]


def _pool(position: int, lines: Sequence[SessionSummary]) -> Day:
    parts = [read_summary(line) for line in lines]
    flagged = [
        FlaggedSession(part.totals().negative_flags, line.id, part.key.session_id)
        for line, part in zip(lines, parts, strict=True)
    ]
    flagged.sort(key=lambda session: -session.negative_flags)
    return pool_day(position, parts)._replace(worst_sessions=tuple(flagged[:_MOST_SESSIONS]))


def _whole_agent(days: Sequence[Day], suspects: Suspects) -> Iterator[Chart]:
    scores = {day.number: level_over(DELIVERY, [day]) for day in days if day.totals.records}
    yield Chart(capitalized(DELIVERY.label), DELIVERY, [Series(None, scores)])
    days = in_one_unit(days)
    for name, metric in METRICS.items():
        if metric.for_each or metric is DELIVERY or not (stated := series_of(metric, days)):
            continue
        levels = {each.day: level_over(metric, [days[each.day]]) for each in stated}
        is_wanted = {"always": True, "above zero": any(levels.values()), "with an alarm": False}
        if is_wanted[metric.charted] or name in suspects:
            yield Chart(capitalized(metric.label), metric, [Series(None, levels)])


def _components(days: Sequence[Day], kind: str, suspects: Suspects) -> Iterator[Chart]:
    """Yield the shares of the models or versions, and the metrics of each model or tool."""
    own: dict[Component, dict[int, Totals]] = defaultdict(dict)
    calls: Counter[int] = Counter()
    for day in days:
        for component, totals in day.components.items():
            if component.kind == kind and component.name and totals.records:
                own[component][day.number] = totals
                calls[day.number] += totals.records

    def rank(component: Component) -> tuple[object, ...]:
        totals = Totals.sum(own[component].values())
        weight = max(own[component]) if kind == "version" else totals.failures
        return f"{kind}:{component.name}" not in suspects, -weight, -totals.records, component

    def shares(component: Component) -> dict[int, float]:
        return {at: own[component].get(at, Totals()).records / n for at, n in calls.items()}

    shown = sorted(own, key=rank)[:_MOST_SERIES]
    left_out = len(own) - len(shown)
    if kind != "tool" and len(shown) > 1:
        series = [Series(each.name, shares(each)) for each in shown]
        yield Chart(f"Share of each {kind}", None, series, left_out)
    for metric in METRICS.values():
        is_suspect = any(f"{metric.name}:{each.name}" in suspects for each in shown)
        if metric.for_each == kind and (metric.charted == "always" or is_suspect):
            series = [_of_component(metric, each.name, days) for each in shown]
            yield Chart(f"{capitalized(metric.label)} by {kind}", metric, series, left_out)


def _of_component(metric: Metric, name: str, days: Sequence[Day]) -> Series:
    means = {day.number: metric.measure(day, name) for day in days}
    return Series(
        name,
        {at: metric.level(mean.value) for at, mean in means.items() if mean.size},
        {at: int(mean.size) for at, mean in means.items()},
    )


def _flags(days: Sequence[Day], suspects: Suspects) -> Chart:
    # The SDK's other flags, such as "streaming", are on most records and would dwarf the rest.
    counts = Totals.sum([day.totals for day in days]).flags
    flags = sorted(
        counts.keys() & {*standard_flags(), *PROVIDER_FAILURE_FLAGS},
        key=lambda f: (f"flag:{f}" not in suspects, f not in _FAILURE_FLAGS, -counts[f], f),
    )
    series = [
        Series(flag, {d.number: d.totals.flags.get(flag, 0) / d.totals.records for d in days})
        for flag in flags[:_MOST_SERIES]
    ]
    return Chart("Records with each flag", None, series, len(flags) - len(series))
