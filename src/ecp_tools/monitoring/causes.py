"""Finds the models, tools, versions and flags that explain a rise."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

from ecp_tools.metrics import NAMED_KINDS, Metric, MetricKind
from ecp_tools.model import NEGATIVE_FLAGS
from ecp_tools.monitoring.days import Component, Day
from ecp_tools.monitoring.measures import MEASURES, Count, Measure
from ecp_tools.monitoring.results import AlarmCause
from ecp_tools.protocol.dialects import PROVIDER_FAILURE_FLAGS
from ecp_tools.summaries.totals import Totals

_SUSPECT_FLAGS = {
    MetricKind.PROVIDER_ERRORS: PROVIDER_FAILURE_FLAGS,
    MetricKind.DELIVERY: (*NEGATIVE_FLAGS, *PROVIDER_FAILURE_FLAGS),
    MetricKind.MODEL: (*NEGATIVE_FLAGS, *PROVIDER_FAILURE_FLAGS),
    MetricKind.TOOL: NEGATIVE_FLAGS,
    MetricKind.COST: ("retried",),
    MetricKind.TOKENS: ("retried",),
    MetricKind.LATENCY: ("retried", *PROVIDER_FAILURE_FLAGS),
    MetricKind.STEPS: ("retried",),
}
_DEVIATIONS = 3.0
_LEAST_FLAG_RISE = 0.01
_LEAST_PART_OF_RISE = 0.3
_RECORDS_FOR_LEVEL = 30
_SWITCH = 0.25
"""The gain in share that makes a component a suspect even if no others are left to compare."""


class _Level(NamedTuple):
    """A mean over some records."""

    records: int
    total: float

    @property
    def mean(self) -> float:
        return self.total / self.records

    def without(self, part: Self) -> Self:
        return self._replace(records=self.records - part.records, total=self.total - part.total)


class _Period(NamedTuple):
    """The totals of some days."""

    totals: Totals
    components: dict[Component, Totals]
    records_by_kind: dict[str, int]

    @classmethod
    def of(cls, days: Sequence[Day]) -> Self:
        rows: dict[Component, list[Totals]] = {}
        for day in days:
            for component, totals in day.components.items():
                rows.setdefault(component, []).append(totals)
        components = {component: Totals.sum(each) for component, each in rows.items()}
        whole = Totals.sum([day.totals for day in days])
        records = {"model": 0, "tool": 0}
        for component, totals in components.items():
            if component.kind in records:
                records[component.kind] += _calls_of(component, totals)
        # Calls that name no model or tool count too.
        records["model"] = max(records["model"], whole.model_calls)
        records["tool"] = max(records["tool"], whole.tool_calls)
        return cls(whole, components, records | {"version": whole.records})

    def of_component(self, component: Component) -> Totals:
        return self.components.get(component, Totals())

    def share(self, component: Component) -> float:
        records = _calls_of(component, self.of_component(component))
        return records / self.records_by_kind[component.kind] if records else 0.0


def find_causes(metric: Metric, before: Sequence[Day], after: Sequence[Day]) -> list[AlarmCause]:
    """Return what explains the difference between two periods: components first, then flags."""
    old, new = _Period.of(before), _Period.of(after)
    if metric.kind in NAMED_KINDS:
        own = Component("model" if metric.kind is MetricKind.MODEL else "tool", metric.name or "")
        flags = _flag_causes(metric.kind, old.of_component(own), new.of_component(own))
        return [*_new_versions(old, new), *flags]
    components = [*_component_causes(metric.kind, old, new)] or [*_dwindled(metric.kind, old, new)]
    return [*components, *_flag_causes(metric.kind, old.totals, new.totals)]


def _calls_of(component: Component, totals: Totals) -> int:
    if component.kind == "model":
        return totals.model_calls or totals.records - totals.tool_calls
    return totals.records


def _new_versions(old: _Period, new: _Period) -> Iterator[AlarmCause]:
    for component in sorted(new.components):
        shares = old.share(component), new.share(component)
        if component.kind == "version" and shares[1] - shares[0] >= 2 * _SWITCH:
            yield _cause(component, shares)


def _component_causes(kind: MetricKind, old: _Period, new: _Period) -> Iterator[AlarmCause]:
    measure = _measure_of_components(kind)
    for component in sorted(new.components):
        shares = old.share(component), new.share(component)
        own_before, own_after = (
            _Level(*measure.read(p.of_component(component))) for p in (old, new)
        )
        has_taken_over = shares[1] - shares[0] >= _SWITCH and old.totals.records > 0
        if not (own_after.records and measure.read(old.totals)[0]):
            # A summary without a breakdown gives a model's share, but none of its amounts.
            yield from [_cause(component, shares)] if has_taken_over else []
        elif _explains(measure.read, measure.is_amount, old, new, component, has_taken_over):
            level_before = own_before.mean if own_before.records >= _RECORDS_FOR_LEVEL else None
            yield _cause(component, shares, level_before, own_after.mean)


def _dwindled(kind: MetricKind, old: _Period, new: _Period) -> Iterator[AlarmCause]:
    """Yield the components that used to hold the mean down, and have become rare."""
    read = _measure_of_components(kind).read
    before, after = _Level(*read(old.totals)), _Level(*read(new.totals))
    for component, totals in (
        sorted(old.components.items()) if before.records and after.records else ()
    ):
        own, now = _Level(*read(totals)), _Level(*read(new.of_component(component)))
        lost_share = own.records / before.records - now.records / after.records
        if lost_share >= _SWITCH and own.records < before.records:
            effect = lost_share * (before.without(own).mean - own.mean)
            if effect >= (after.mean - before.mean) / 2 > 0:
                yield _cause(component, (old.share(component), new.share(component)), own.mean)


def _measure_of_components(kind: MetricKind) -> Measure:
    """A record can have several negative flags, but a component is known only by its failures."""
    return MEASURES[MetricKind.MODEL if kind is MetricKind.DELIVERY else kind]


def _explains(
    count: Callable[[Totals], Count],
    is_amount: bool,
    old: _Period,
    new: _Period,
    component: Component,
    has_taken_over: bool,
) -> bool:
    """Say whether much of the rise lies in a component's records, and clearly less in the rest."""
    before, after = _Level(*count(old.totals)), _Level(*count(new.totals))
    own_before, own_after = (_Level(*count(p.of_component(component))) for p in (old, new))
    excess_after = (own_after.total - own_after.records * before.mean) / after.records
    excess_before = (own_before.total - own_before.records * before.mean) / before.records
    rise = after.mean - before.mean
    if rise <= 0 or excess_after - excess_before < _LEAST_PART_OF_RISE * rise:
        return False
    rest_before, rest_after = before.without(own_before), after.without(own_after)
    if rest_after.records <= 0:
        return has_taken_over
    if rest_before.records <= 0:
        rest_before = before
    rest_rise = rest_after.mean - rest_before.mean
    deviation = after.mean if is_amount else math.sqrt(abs(after.mean * (1 - after.mean)))
    error = deviation * math.sqrt(1 / rest_before.records + 1 / rest_after.records)
    if has_taken_over:  # It is cleared only if the rest got clearly worse too.
        return rest_rise < max(rise / 2, 2 * error)
    own_rise = own_after.mean - (own_before if own_before.records else before).mean
    error = math.hypot(error, deviation / math.sqrt(own_after.records))
    return rest_rise < own_rise / 2 and own_rise - rest_rise > _DEVIATIONS * error


def _flag_causes(kind: MetricKind, old: Totals, new: Totals) -> Iterator[AlarmCause]:
    if not new.records:
        return
    rises = []
    for flag in _SUSPECT_FLAGS.get(kind, ()):
        hits_before, hits_after = old.flags.get(flag, 0), new.flags.get(flag, 0)
        before, after = hits_before / max(1, old.records), hits_after / new.records
        pooled = min(1.0, (hits_before + hits_after) / (old.records + new.records))
        error = math.sqrt(pooled * (1 - pooled) * (1 / (old.records or math.inf) + 1 / new.records))
        if after - before >= max(_LEAST_FLAG_RISE, _DEVIATIONS * error):
            rises.append(AlarmCause(kind="flag", name=flag, share_before=before, share_after=after))
    yield from sorted(rises, key=lambda cause: cause.share_before - cause.share_after)


def _cause(
    component: Component,
    shares: tuple[float, float],
    level_before: float | None = None,
    level_after: float | None = None,
) -> AlarmCause:
    return AlarmCause(
        kind=component.kind,
        name=component.name,
        share_before=shares[0],
        share_after=shares[1],
        level_before=level_before,
        level_after=level_after,
    )
