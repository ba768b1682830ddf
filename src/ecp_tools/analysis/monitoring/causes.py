"""Finds the models, tools, versions and flags that explain a rise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from ecp_tools.analysis.monitoring.kinds import NAMED_KINDS, Metric, MetricKind
from ecp_tools.analysis.monitoring.measures import MEASURES, Measure
from ecp_tools.analysis.monitoring.results import AlarmCause
from ecp_tools.analysis.monitoring.spans import Span
from ecp_tools.model.actions import NEGATIVE_FLAGS, PROVIDER_FAILURE_FLAGS
from ecp_tools.model.days import Component, Day
from ecp_tools.model.totals import Totals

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
"""The change in share at which a component has taken over, or has gone."""


class _Level(NamedTuple):
    """A mean over some records."""

    records: int
    total: float

    @property
    def mean(self) -> float:
        return self.total / self.records

    def without(self, part: Self) -> Self:
        return self._replace(records=self.records - part.records, total=self.total - part.total)


class _Suspect(NamedTuple):
    """A component's shares and levels before and after a rise, beside the agent's levels."""

    component: Component
    share_before: float
    share_after: float
    own_before: _Level
    own_after: _Level
    before: _Level
    after: _Level

    @property
    def has_taken_over(self) -> bool:
        return self.share_after - self.share_before >= _SWITCH

    def as_cause(self) -> AlarmCause:
        is_known_before = self.own_before.records >= _RECORDS_FOR_LEVEL
        return AlarmCause(
            kind=self.component.kind,
            name=self.component.name,
            share_before=self.share_before,
            share_after=self.share_after,
            level_before=self.own_before.mean if is_known_before else None,
            level_after=self.own_after.mean if self.own_after.records else None,
        )


def find_causes(metric: Metric, before: Sequence[Day], after: Sequence[Day]) -> list[AlarmCause]:
    """Return what explains the difference between two spans of days: components, then flags."""
    old, new = Span.of(before), Span.of(after)
    # A record can have several negative flags, but a component is known only by its failures.
    measure = MEASURES[MetricKind.MODEL if metric.kind is MetricKind.DELIVERY else metric.kind]
    suspects = list(_suspects(measure, old, new)) if before else []
    if metric.kind in NAMED_KINDS:
        own = Component("model" if metric.kind is MetricKind.MODEL else "tool", metric.name or "")
        versions = (each for each in suspects if each.component.kind == "version")
        causes = [
            replace(each.as_cause(), level_before=None, level_after=None)
            for each in versions
            if each.has_taken_over
        ]
        return [*causes, *_flag_causes(metric.kind, old.totals_of(own), new.totals_of(own))]
    blamed = [each for each in suspects if _holds_the_rise(each, measure)]
    blamed = blamed or [each for each in suspects if _held_the_mean_down(each)]
    flags = _flag_causes(metric.kind, old.totals, new.totals)
    return [*(each.as_cause() for each in blamed), *flags]


def _suspects(measure: Measure, old: Span, new: Span) -> Iterator[_Suspect]:
    def level(totals: Totals) -> _Level:
        return _Level(*measure.read(totals))

    for each in sorted({*old.components, *new.components}):
        shares = old.share_of(each), new.share_of(each)
        own = level(old.totals_of(each)), level(new.totals_of(each))
        yield _Suspect(each, *shares, *own, level(old.totals), level(new.totals))


def _holds_the_rise(suspect: _Suspect, measure: Measure) -> bool:
    """Say whether much of the rise lies in a component's records, and clearly less in the rest."""
    *_, own_before, own_after, before, after = suspect
    if not (own_after.records and before.records and after.records):
        # A summary without a breakdown gives a model's share, but none of its amounts.
        return suspect.has_taken_over
    excess_after = (own_after.total - own_after.records * before.mean) / after.records
    excess_before = (own_before.total - own_before.records * before.mean) / before.records
    rise = after.mean - before.mean
    if rise <= 0 or excess_after - excess_before < _LEAST_PART_OF_RISE * rise:
        return False
    rest_before, rest_after = before.without(own_before), after.without(own_after)
    if rest_after.records <= 0:
        return suspect.has_taken_over
    if rest_before.records <= 0:
        rest_before = before
    rest_rise = rest_after.mean - rest_before.mean
    deviation = after.mean if measure.is_amount else math.sqrt(abs(after.mean * (1 - after.mean)))
    error = deviation * math.sqrt(1 / rest_before.records + 1 / rest_after.records)
    if suspect.has_taken_over:  # It is cleared only if the rest got clearly worse too.
        return rest_rise < max(rise / 2, 2 * error)
    own_rise = own_after.mean - (own_before if own_before.records else before).mean
    error = math.hypot(error, deviation / math.sqrt(own_after.records))
    return rest_rise < own_rise / 2 and own_rise - rest_rise > _DEVIATIONS * error


def _held_the_mean_down(suspect: _Suspect) -> bool:
    """Say whether half of the rise comes from a good component having become rare."""
    *_, own_before, own_after, before, after = suspect
    if not (after.records and 0 < own_before.records < before.records):
        return False
    lost_share = own_before.records / before.records - own_after.records / after.records
    effect = lost_share * (before.without(own_before).mean - own_before.mean)
    return lost_share >= _SWITCH and effect >= (after.mean - before.mean) / 2 > 0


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
