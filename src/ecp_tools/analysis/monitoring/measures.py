"""Says how each metric is measured on a day, and what it takes to raise an alarm on it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from ecp_tools.analysis.monitoring.kinds import NAMED_KINDS, Metric, MetricKind
from ecp_tools.analysis.monitoring.series import Observation, Scale
from ecp_tools.model.days import Day
from ecp_tools.model.totals import Totals

Count: TypeAlias = tuple[int, float]
"""A number of records, and what they add up to."""

_FREE = math.log(1e-12)
"""Stands for a cost of 0, which has no logarithm."""
_A_QUARTER_MORE = math.log(1.25)
# Each alpha is set by simulation, so that delivery gets most of the false alarms that are allowed.
_DELIVERY = Scale(min_rise=0.03, alpha=1e-5)
_FAILURE_RATE = Scale(min_rise=0.05, alpha=1e-6)
_HEDGING = Scale(min_rise=0.05, alpha=1e-7)
_AMOUNT = Scale(min_rise=_A_QUARTER_MORE, alpha=2e-7, record_deviation=0.8, is_guess=True)
_STEPS = Scale(min_rise=_A_QUARTER_MORE, alpha=1e-7, record_deviation=0.5, is_guess=True)
_OVERCONFIDENCE = Scale(min_rise=0.05, alpha=1e-9, record_deviation=0.35)


class Measure(NamedTuple):
    """How a metric is taken from totals. An amount is judged by its logarithm, as it multiplies."""

    scale: Scale
    read: Callable[[Totals], Count]
    is_amount: bool = False


def _failures(totals: Totals) -> Count:
    return totals.records, totals.failures


def _cost(totals: Totals) -> Count:
    return _served(totals.priced_records, totals), totals.cost_nano_usd / 1e9


def _tokens(totals: Totals) -> Count:
    return _served(totals.token_records, totals), totals.tokens_in + totals.tokens_out


def _latency(totals: Totals) -> Count:
    return _served(totals.timed_records, totals), totals.latency_us / 1e3


def _served(records: int, totals: Totals) -> int:
    """Leave out refused calls. They are quick and free, so their end would look like a rise."""
    return min(records, totals.records - totals.provider_errors)


def _overconfidence(totals: Totals) -> Count:
    return totals.confidence_records, totals.confidence_ppm / 1e6 - totals.confidence_delivered


MEASURES = {
    MetricKind.PROVIDER_ERRORS: Measure(_FAILURE_RATE, lambda t: (t.calls, t.provider_errors)),
    MetricKind.DELIVERY: Measure(_DELIVERY, lambda t: (t.records, t.negative_flags)),
    MetricKind.MODEL: Measure(_FAILURE_RATE, _failures),
    MetricKind.TOOL: Measure(_FAILURE_RATE, _failures),
    MetricKind.COST: Measure(_AMOUNT, _cost, is_amount=True),
    MetricKind.TOKENS: Measure(_AMOUNT, _tokens, is_amount=True),
    MetricKind.LATENCY: Measure(_AMOUNT, _latency, is_amount=True),
    MetricKind.STEPS: Measure(_STEPS, lambda t: (0, t.records), is_amount=True),
    MetricKind.HEDGING: Measure(_HEDGING, lambda t: (t.records, t.flags.get("hedged", 0))),
    MetricKind.OVERCONFIDENCE: Measure(_OVERCONFIDENCE, _overconfidence),
}
_WHOLE_AGENT = [Metric(kind) for kind in MEASURES if kind not in NAMED_KINDS]


def series_by_metric(days: Sequence[Day]) -> dict[Metric, list[Observation]]:
    """Return the daily series of every metric that the days state."""
    series: dict[Metric, list[Observation]] = defaultdict(list)
    is_free = bool(days) and days[0].is_split
    for day in days:
        # A history that began without a breakdown keeps its units, or the upgrade would be a step.
        comparable = day if days[0].is_split else day._replace(totals=day.totals.per_call())
        is_free &= day.is_split and not day.totals.cost_nano_usd
        for metric, (records, total) in _counts(comparable):
            if not records:
                continue
            if not MEASURES[metric.kind].is_amount:
                series[metric].append(Observation(day.number, records, min(1, total / records)))
            elif total > 0:
                series[metric].append(Observation(day.number, records, math.log(total / records)))
            elif is_free and metric.kind is MetricKind.COST:  # any other 0 means "not known"
                series[metric].append(Observation(day.number, records, _FREE))
    return dict(series)


def as_level(kind: MetricKind, value: float) -> float:
    """Turn a series' value into the level that users know, such as a score or milliseconds."""
    if kind is MetricKind.DELIVERY:
        return 1 - value
    if not MEASURES[kind].is_amount:
        return value
    return 0.0 if math.isclose(value, _FREE) else math.exp(value)


def _counts(day: Day) -> Iterator[tuple[Metric, Count]]:
    totals = day.totals
    if day.is_mostly_unserved:
        metric = Metric(MetricKind.PROVIDER_ERRORS)
        yield metric, MEASURES[metric.kind].read(totals)
        return
    for metric in _WHOLE_AGENT:
        records, total = MEASURES[metric.kind].read(totals)
        yield metric, (day.sessions if metric.kind is MetricKind.STEPS else records, total)
    for (kind, name), its_totals in day.components.items():
        if kind != "version":
            yield Metric(MetricKind(kind), name), _failures(its_totals)
