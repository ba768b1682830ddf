"""Chooses what to chart of an agent, and takes each series from its points."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from ecp_tools.analysis.monitoring.kinds import MetricKind
from ecp_tools.analysis.monitoring.measures import as_level, series_by_metric
from ecp_tools.model.actions import NEGATIVE_FLAGS, PROVIDER_FAILURE_FLAGS
from ecp_tools.model.days import Day
from ecp_tools.model.totals import Totals
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.reports import levels, phrases

_MOST_SERIES = 5
_ALWAYS_CHARTED = (MetricKind.LATENCY, MetricKind.TOKENS, MetricKind.COST)
_FAILURE_FLAGS = (*NEGATIVE_FLAGS, *PROVIDER_FAILURE_FLAGS)

Suspects = Collection[tuple[str, str | None]]
"""The kind and the name of each metric with an alarm, and of each cause. They are all charted."""


class Series(NamedTuple):
    """Levels by the position of their point. A failure rate comes with its number of calls."""

    name: str | None
    levels: Mapping[int, float]
    calls: Mapping[int, int] = {}


class Chart(NamedTuple):
    """Series on one scale. `metric` is None for shares, on which no alarm is raised."""

    title: str
    metric: MetricKind | None
    series: Sequence[Series]
    left_out: int = 0

    def format(self, level: float) -> str:
        """Give a level with its unit."""
        return f"{level:.0%}" if self.metric is None else levels.level(self.metric, level)


def charts_of(days: Sequence[Day], suspects: Suspects) -> list[Chart]:
    """Return delivery, and whatever else these totals state."""
    scores = Series(None, {day.number: day.totals.delivery_score for day in days})
    charts = [
        Chart("Delivery", MetricKind.DELIVERY, [scores]),
        *_whole_agent(days, suspects),
        *_components(days, "model", suspects),
        *_components(days, "tool", suspects),
        *_components(days, "version", suspects),
        _flags(days, suspects),
    ]
    return [chart for chart in charts if chart.series]


def _whole_agent(days: Sequence[Day], suspects: Suspects) -> Iterator[Chart]:
    for (kind, name), observed in series_by_metric(days).items():
        values = {each.day: as_level(kind, each.value) for each in observed}
        has_errors = kind is MetricKind.PROVIDER_ERRORS and any(values.values())
        is_wanted = kind in _ALWAYS_CHARTED or has_errors or (kind, None) in suspects
        if is_wanted and name is None and kind is not MetricKind.DELIVERY:
            yield Chart(phrases.capitalized(levels.subject(kind)), kind, [Series(None, values)])


def _components(days: Sequence[Day], kind: str, suspects: Suspects) -> Iterator[Chart]:
    """Yield the shares of the models or versions, and the failures of the models or tools."""
    by_name: dict[str, dict[int, Totals]] = {}
    calls: Counter[int] = Counter()
    for day in days:
        for component, totals in day.components.items():
            if component.kind == kind and totals.records:
                by_name.setdefault(component.name, {})[day.number] = totals
                calls[day.number] += totals.records

    def rank(name: str) -> tuple[object, ...]:
        totals = Totals.sum(by_name[name].values())
        weight = max(by_name[name]) if kind == "version" else totals.failures
        return (kind, name) not in suspects, -weight, -totals.records, name

    names = sorted(by_name, key=rank)[:_MOST_SERIES]
    left_out = len(by_name) - len(names)
    if kind != "tool" and len(names) > 1:
        shares = [_share(name, by_name[name], calls) for name in names]
        yield Chart(f"Share of each {kind}", None, shares, left_out)
    if kind != "version":
        failures = [_failures(name, by_name[name]) for name in names]
        yield Chart(f"Failures by {kind}", MetricKind(kind), failures, left_out)


def _share(name: str, own: Mapping[int, Totals], calls: Mapping[int, int]) -> Series:
    return Series(name, {at: own.get(at, Totals()).records / total for at, total in calls.items()})


def _failures(name: str, own: Mapping[int, Totals]) -> Series:
    rates = {at: min(1, totals.failures / totals.records) for at, totals in own.items()}
    return Series(name, rates, {at: totals.records for at, totals in own.items()})


def _flags(days: Sequence[Day], suspects: Suspects) -> Chart:
    # The SDK's other flags, such as "streaming", are on most records and would dwarf the rest.
    counts = Totals.sum([day.totals for day in days]).flags
    flags = sorted(
        counts.keys() & {*standard_flags(), *PROVIDER_FAILURE_FLAGS},
        key=lambda f: (("flag", f) not in suspects, f not in _FAILURE_FLAGS, -counts[f], f),
    )
    series = [
        Series(
            flag, {day.number: day.totals.flags.get(flag, 0) / day.totals.records for day in days}
        )
        for flag in flags[:_MOST_SERIES]
    ]
    return Chart("Records with each flag", None, series, len(flags) - len(series))
