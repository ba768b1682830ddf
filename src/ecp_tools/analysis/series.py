"""Measures a metric on an agent's days: as a daily series, over several days, and at present."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from ecp_tools.model import metrics
from ecp_tools.model.days import Component, Day
from ecp_tools.model.metrics import DELIVERY, METRICS, Metric, metric_of
from ecp_tools.model.times import DAY_MS
from ecp_tools.model.totals import Mean, Totals

USUAL_DAYS = 28
"""So many days stand for the level that an agent usually has."""
PRESENT_DAYS = range(3, 8)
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


def series_by_metric(days: Sequence[Day]) -> dict[str, list[Observation]]:
    """Return the daily series of every metric that the days state."""
    series: dict[str, list[Observation]] = defaultdict(list)
    above_zero: set[str] = set()
    for day in in_one_unit(days):
        for name, metric, measured in _measurements(day):
            if measured.total > 0 or not day.is_split:
                above_zero.add(name)
            if not metric.scale.is_amount:
                value = min(1, measured.value)
            # An amount that has always been 0 is free. Any other 0 means "not known".
            elif measured.total > 0 or (metric.unit.can_be_zero and name not in above_zero):
                value = metrics.to_logarithm(measured.value)
            else:
                continue
            series[name].append(Observation(day.number, int(measured.size), value))
    return dict(series)


def in_one_unit(days: Sequence[Day]) -> Sequence[Day]:
    """Keep the units of days that begin without a breakdown, or an upgrade would be a step."""
    if not days or days[0].is_split:
        return days
    return [day._replace(totals=day.totals.per_call()) for day in days]


def measure(name: str, day: Day) -> Mean:
    """Measure a metric such as `latency` or `model:small` on one day."""
    metric, component, totals = metric_of(name), metrics.component_of(name), day.totals
    if metric.for_each and component is not None:
        totals = day.components.get(Component(metric.for_each, component), Totals())
    return metric.measure(totals, day.sessions)


def level_over(name: str, days: Sequence[Day]) -> float:
    """Return a metric's level in all records of some days, which must state it."""
    return metric_of(name).level(Mean.pooled(measure(name, day) for day in days).value)


def latest_days(name: str, days: Sequence[Day]) -> Sequence[Day]:
    """Return the days that stand for the present: the last three, or up to seven small ones."""
    for count in PRESENT_DAYS:
        if sum(measure(name, day).size for day in days[-count:]) >= _PRESENT_RECORDS:
            break
    return days[-count:]


def present_delivery(days: Sequence[Day]) -> tuple[float, DateRange] | tuple[None, None]:
    """Return the delivery that every report calls "now", and its days."""
    if not (latest := latest_days(DELIVERY.name, days)):
        return None, None
    if not (failures := Mean.pooled(measure(DELIVERY.name, day) for day in latest)).size:
        return None, None
    # On a day when the provider served hardly anything, its errors cannot pass for delivered.
    unserved = sum(day.unserved_calls for day in latest if day.is_mostly_unserved)
    return DELIVERY.level(failures.plus(Mean(unserved)).value), DateRange.of(latest)


def mean(days: Sequence[Observation]) -> float:
    """Return the level of some days, in which each record counts the same."""
    return math.fsum([day.records * day.value for day in days]) / records_in(days)


def records_in(days: Sequence[Observation]) -> int:
    """Count the records of some days."""
    return sum([day.records for day in days])


def typical_records(days: Sequence[Observation]) -> int:
    """Return the median number of records in a day."""
    return sorted([day.records for day in days])[len(days) // 2]


def _measurements(day: Day) -> Iterator[tuple[str, Metric, Mean]]:
    for metric in METRICS.values():
        if day.is_mostly_unserved and not metric.is_about_provider:
            continue
        own = (f"{metric.name}:{name}" for kind, name in day.components if kind == metric.for_each)
        for name in own if metric.for_each else [metric.name]:
            if (measured := measure(name, day)).size:
                yield name, metric, measured
