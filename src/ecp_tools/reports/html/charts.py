"""Pools an agent's history into points, and chooses the series to chart from them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import NamedTuple, TypeAlias

from ecp_tools.analysis.changes import Change
from ecp_tools.analysis.examples import examples_on, worst
from ecp_tools.analysis.series import in_one_unit, level_over, metrics_of, present, series_of
from ecp_tools.api.monitor import DAYS_WITH_EXAMPLES
from ecp_tools.model.actions import FAILURE_FLAGS, PROVIDER_FAILURE_FLAGS
from ecp_tools.model.days import Component, Day
from ecp_tools.model.examples import Example, worst_of_each
from ecp_tools.model.metrics import DELIVERY, DOWN, METRICS, SUCCESS, Metric, label_of, metric_of
from ecp_tools.model.times import DAY_MS, MINUTE_MS
from ecp_tools.model.totals import Totals
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.protocol.summaries import SessionSummary
from ecp_tools.protocol.summary_days import pool_day, read_summary
from ecp_tools.reports.changes import alarm_label
from ecp_tools.reports.phrases import capitalized

_MOST_POINTS, _MOST_SERIES = DAYS_WITH_EXAMPLES, 5
_FIRST = ("success", "score", "delivery", "provider_errors", "traffic", "spend", "latency_p95")
_BY_THE_DAY = ("traffic", "spend")
_LENGTHS_MS = (
    *(minutes * MINUTE_MS for minutes in (1, 5, 15, 60, 180, 360, 720)),
    *(days * DAY_MS for days in (1, 2, 7, 28, 364)),
)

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
    component: Component | None = None
    """The model or the tool whose amount it shows, if not the whole agent's."""
    is_higher_worse: bool = False
    """Of a score."""

    @property
    def metric_names(self) -> list[str]:
        """Name what its series measure, as alarms do."""
        if self.metric is None:
            return []
        return [":".join(filter(None, (self.metric.name, each.name))) for each in self.series]

    def examples_on(self, day: Day) -> Sequence[Example]:
        """Return a point's worst runs or sessions by the chart's metric, or else its only one."""
        own = partial(examples_on, day, component=self.component, has_risen=self.is_higher_worse)
        found = worst(example for name in self.metric_names for example in own(name))
        is_one_session = day.sessions == 1
        return worst(examples_on(day, "traffic")) if is_one_session and not found else found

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


def charts_of(
    pooled: Points, suspects: Suspects, changes: Sequence[Change], lower_is_better: Collection[str]
) -> list[Chart]:
    """Return what has an open alarm, then success and delivery, and all else that is stated."""
    days = [point.day for point in pooled.points]
    charts = [
        chart._replace(is_higher_worse=not set(chart.metric_names).isdisjoint(lower_is_better))
        for chart in _whole_agent(days, suspects, is_by_day=pooled.length_ms == DAY_MS)
    ]
    for change in changes:
        if component := change.component:
            metric, own = metric_of(change.metric), [day.only(component) for day in days]
            series = [Series(None, _levels(metric, own))]
            charts.append(Chart(capitalized(alarm_label(change)), metric, series, 0, component))
    for kind in ("model", "tool", "version"):
        charts += _components(days, kind, suspects)
    charts.append(_flags([day for day in days if day.totals.records], suspects))
    # The first chart is the largest, and on a phone the only one in sight.
    alarmed = {(change.metric, change.component) for change in changes}
    charts.sort(key=lambda c: alarmed.isdisjoint((name, c.component) for name in c.metric_names))
    return [chart for chart in charts if any(series.levels for series in chart.series)]


def headline_levels(metric: Metric, days: Sequence[Day]) -> dict[int, float]:
    """Return each day's success or delivery, reckoned as the figure for "now" is."""
    levels = ((day.number, present(metric, [day])[0]) for day in days)
    return {number: level for number, level in levels if level is not None}


def _pool(position: int, lines: Sequence[SessionSummary]) -> Day:
    parts, examples = [read_summary(line) for line in lines], list[Example]()
    for line, part in zip(lines, parts, strict=True):
        session = pool_day(position, [part])._replace(last_seen=part.end)
        examples += session.as_examples(line.id, part.key.session_id)
    return pool_day(position, parts)._replace(examples=worst_of_each(examples))


def _whole_agent(days: Sequence[Day], suspects: Suspects, *, is_by_day: bool) -> Iterator[Chart]:
    metrics = [each for each in metrics_of(days) if not each.for_each and each is not DOWN]
    scores = [each for each in metrics_of(days) if each.for_each == "score"]
    scores.sort(key=lambda score: score.name not in suspects)
    metrics += scores[:_MOST_SERIES]
    for metric in sorted(metrics, key=lambda each: [*_FIRST, each.kind].index(each.kind)):
        levels = _levels(metric, days) if is_by_day or metric.name not in _BY_THE_DAY else {}
        is_wanted = {"always": True, "above zero": any(levels.values()), "with an alarm": False}
        if is_wanted[metric.charted] or metric.name in suspects:
            left_out = len(scores[_MOST_SERIES:]) if metric in scores[:_MOST_SERIES][-1:] else 0
            yield Chart(
                capitalized(label_of(metric.name)), metric, [Series(None, levels)], left_out
            )


def _levels(metric: Metric, days: Sequence[Day]) -> dict[int, float]:
    if metric in (SUCCESS, DELIVERY):
        return headline_levels(metric, days)
    days = in_one_unit(days)
    return {each.day: level_over(metric, [days[each.day]]) for each in series_of(metric, days)}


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
        is_suspect = not {f"{kind}:{component.name}", f"usage:{component.name}"}.isdisjoint(
            suspects
        )
        return not is_suspect, -weight, -totals.records, component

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
        key=lambda f: (f"flag:{f}" not in suspects, f not in FAILURE_FLAGS, -counts[f], f),
    )
    series = [
        Series(flag, {d.number: d.totals.flags.get(flag, 0) / d.totals.records for d in days})
        for flag in flags[:_MOST_SERIES]
    ]
    return Chart("Calls with each flag", None, series, len(flags) - len(series))
