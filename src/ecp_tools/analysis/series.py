"""Measures a metric on an agent's days: as a daily series, over several days, and at present."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean, median_high
from typing import NamedTuple, Self

from ecp_tools.model.days import Day
from ecp_tools.model.metrics import (
    DELIVERY,
    METRICS,
    SUCCESS,
    Metric,
    Scale,
    component_of,
    metric_of,
)
from ecp_tools.model.times import DAY_MS
from ecp_tools.model.totals import NANO, Mean, ScoreTotals, Totals

USUAL_DAYS = 28
"""So many days stand for the level that an agent usually has."""
PRESENT_DAYS = range(3, 8)
_INDEPENDENT_SCORES = 100
"""Days with more scores differ by the luck that those share, more than by their own."""
_LEAST_SCATTER = 0.05
"""Of a score, as a share of its mean, so that a constant one can move a little."""
_LEAST_SCATTER_OF_WHOLE_NUMBERS = 0.75
"""A rating's first days may lack the few low values that make most of its scatter."""
_DOUBT_OF_FEW_DAYS = 1.25
_PRESENT_RECORDS = 50


class Observation(NamedTuple):
    """One day's mean of a metric, or an amount's logarithm. Higher is always worse."""

    day: int
    records: int
    value: float


@dataclass(frozen=True, slots=True)
class DateRange:
    """The UTC days that a figure covers, each given as its first Unix millisecond."""

    first_day: int
    last_day: int

    @classmethod
    def of(cls, days: Sequence[Day]) -> Self:
        """Return the range from the first of some days to the last."""
        return cls(days[0].number * DAY_MS, days[-1].number * DAY_MS)

    def overlaps(self, other: "DateRange") -> bool:
        """Say whether two ranges have a day in common."""
        return self.first_day <= other.last_day and other.first_day <= self.last_day


def without_outages(days: Iterable[Day], outages: Sequence[range]) -> list[Day]:
    """Leave out the days that events declare outages."""
    return [day for day in days if not any(day.number in outage for outage in outages)]


def metrics_of(days: Sequence[Day]) -> list[Metric]:
    """Return every metric, with one for each model, tool and score that some days have."""
    named: set[tuple[str, str]] = {each for day in days for each in day.components if each.name}
    named.update(("score", name) for day in days for name in day.totals.scores)
    metrics: list[Metric] = []
    for entry in METRICS.values():
        own = (f"{entry.name}:{name}" for kind, name in sorted(named) if kind == entry.for_each)
        metrics += map(metric_of, own if entry.for_each else [entry.name])
    return metrics


def series_of(metric: Metric, days: Sequence[Day]) -> list[Observation]:
    """Return a metric's value on each day that states it."""
    series, was_above_zero = [], False
    for day in in_one_unit(days):
        total, size = metric.on(day)
        if not size or (not metric.is_about_provider and day.is_mostly_unserved):
            continue
        was_above_zero |= total > 0 or not day.is_split
        # An amount that has always been 0 is free. Any other 0 means "not known".
        is_free = metric.unit.can_be_zero and not was_above_zero
        if total > 0 or is_free or not metric.scale.is_amount:
            series.append(Observation(day.number, int(size), metric.badness(total / size)))
    return series


def in_one_unit(days: Sequence[Day]) -> Sequence[Day]:
    """Keep the units of days that begin without a breakdown, or an upgrade would be a step."""
    if not days or days[0].is_split:
        return days
    return [day._replace(totals=day.totals.per_call()) for day in days]


def is_higher_better(
    metric: Metric, totals: Iterable[Totals], settings: Mapping[str, bool]
) -> bool | None:
    """Say which way a score is better, if the settings or its labels tell."""
    name = component_of(metric.name) or ""
    own = ScoreTotals.sum(each.scores[name] for each in totals if name in each.scores)
    return settings.get(name, own.is_higher_better)


def on_own_scale(score: Metric, days: Sequence[Day]) -> Metric:
    """Give a score the scale that some days show. The entry's is in standard deviations."""
    own = [day.totals.scores[component_of(score.name) or ""] for day in days]
    if all(each.binary == each.scores for each in own):
        return replace(score, scale=SUCCESS.scale)
    means = [each.mean for each in own]
    steps = [
        (a.value - b.value) ** 2 / sum(1 / min(each.size, _INDEPENDENT_SCORES) for each in (a, b))
        for a, b in pairwise(means)
    ]
    seen, least = math.sqrt(fmean(steps or [0])), _LEAST_SCATTER * abs(Mean.pooled(means).value)
    are_whole = all(each.total_nano % NANO == 0 for each in own)
    noise = max(_DOUBT_OF_FEW_DAYS * seen, least, _LEAST_SCATTER_OF_WHOLE_NUMBERS * are_whole)
    kind, min_rise, large_rise, alpha, _ = score.scale
    unit = max(seen, least)
    return replace(score, scale=Scale(kind, unit * min_rise, unit * large_rise, alpha, noise))


def level_over(metric: Metric, days: Sequence[Day]) -> float:
    """Return a metric's level in all records of some days, which must state it."""
    return metric.level(Mean.pooled(map(metric.on, days)).value)


def latest_days(metric: Metric, days: Sequence[Day]) -> Sequence[Day]:
    """Return the days that stand for the present: the last three, or up to seven small ones."""
    for count in PRESENT_DAYS:
        if sum(metric.on(day).size for day in days[-count:]) >= _PRESENT_RECORDS:
            break
    return days[-count:]


def present(metric: Metric, days: Sequence[Day]) -> tuple[float, DateRange] | tuple[None, None]:
    """Return the success or the delivery that every report calls "now", and its days."""
    latest = latest_days(metric, days)
    if not (failures := Mean.pooled(map(metric.on, latest))).size:
        return None, None
    if metric is DELIVERY:
        # On a day when the provider served hardly anything, its errors cannot pass for delivered.
        failures = failures.plus(
            Mean(sum(d.unserved_calls for d in latest if d.is_mostly_unserved))
        )
    return metric.level(failures.value), DateRange.of(latest)


def mean(days: Sequence[Observation]) -> float:
    """Return the level of some days, in which each record counts the same."""
    return math.fsum([day.records * day.value for day in days]) / records_in(days)


def records_in(days: Sequence[Observation]) -> int:
    """Count the records of some days."""
    return sum([day.records for day in days])


def typical_records(days: Sequence[Observation]) -> int:
    """Return the median number of records in a day."""
    return median_high([day.records for day in days])
