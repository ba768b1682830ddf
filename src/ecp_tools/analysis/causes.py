"""Finds what explains a change for the worse: a model, a tool, a version, a flag and so on."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ecp_tools.analysis.series import DateRange
from ecp_tools.analysis.stats import normal_tail, overdispersion, t_quantile
from ecp_tools.model.days import Component, Day, Details
from ecp_tools.model.metrics import METRICS, SUCCESS, Metric, component_of
from ecp_tools.model.totals import Mean, Totals, sum_by_key

NOTABLE_CHANGE_OF_SHARE = 0.1
_SWITCH = 0.25
"""The change in share at which a component has taken over, or has gone."""
_DEVIATIONS = 3.0
_LEAST_FLAG_RISE = 0.01
_LEAST_PART_OF_RISE = 0.3
_RECORDS_FOR_LEVEL = 30
_MOST_REASONS = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class Cause:
    """Something that explains much of a change. It is a lead, not proof."""

    kind: Literal["model", "tool", "version", "flag", "reason", "cache", "response_model", "median"]
    """`median` says that the median task has hardly changed, so that a few large ones are why."""
    name: str
    share_before: float
    """Of model calls for a model, of tool calls for a tool, of runs for the reason of a failure,
    of input tokens for the cache, and otherwise of all records."""
    share_after: float
    level_before: float | None = None
    """The failure rate or the amount in its own records, or that of the median task."""
    level_after: float | None = None
    before_days: DateRange
    after_days: DateRange

    @property
    def before(self) -> float:
        """Return its share before the change."""
        return self.share_before

    @property
    def after(self) -> float:
        """Return its share after the change."""
        return self.share_after


AlarmCause = Cause
"""The name under which the causes of an alarm are exported."""


class _Days:
    """Some days added up, as a whole and by model, tool and version."""

    def __init__(self, days: Sequence[Day]) -> None:
        self.days, self.dates = days, DateRange.of(days)
        self.totals = Totals.sum([day.totals for day in days])
        self.components = sum_by_key((day.components for day in days), Totals.sum)
        self.details = sum_by_key((day.details for day in days), Details.sum)

    def totals_of(self, component: Component | None) -> Totals:
        """Return the totals of a component, which may have no records here, or of everything."""
        return self.totals if component is None else self.components.get(component, Totals())

    def mean(self, metric: Metric, component: Component | None = None) -> Mean:
        """Measure a metric in a component's records, or in all."""
        return metric.on(Day.of_totals(self.totals_of(component)))

    def daily(self, component: Component | None) -> list[Totals]:
        """Return each day's totals of a component, or of everything."""
        if component is None:
            return [day.totals for day in self.days]
        return [day.components.get(component, Totals()) for day in self.days]

    def share_of(self, component: Component) -> float:
        """Return a model's share of model calls, a tool's of tool calls, or a version's of all."""
        if not (records := self._records_of(component)):
            return 0.0
        totals = self.totals
        stated = {"model": totals.model_calls, "tool": totals.tool_calls, "version": totals.records}
        # Only the models' own records tell how many model calls an unsplit summary had.
        of_its_kind = [
            each for each in self.components if each.kind == component.kind and each.name
        ]
        return records / max(stated[component.kind], sum(map(self._records_of, of_its_kind)))

    def _records_of(self, component: Component) -> int:
        totals = self.totals_of(component)
        if component.kind == "model":
            return totals.model_calls or totals.records - totals.tool_calls
        return totals.records


def find_causes(
    metric: Metric,
    before: Sequence[Day],
    first: Sequence[Day],
    latest: Sequence[Day],
    own: Component | None = None,
) -> list[Cause]:
    """Return what explains a change of a metric, or of that of its `own` model or tool.

    Components are sought only in the `first` days of the change, or an attempt to mend it would
    get the blame. A cause has its figures of the `latest` days, unless it has faded by then.
    """
    if not before:
        return []
    old, new, now = _Days(before), _Days(first), _Days(latest)
    if metric.for_each in ("model", "tool") and metric.per == "call":
        own = Component(metric.for_each, component_of(metric.name) or "")
    explaining = METRICS[metric.explained_by] if metric.explained_by and not own else None
    if explaining:
        components = _blamed_components(explaining, old, new)
    else:  # no component's totals tell how this went in it, so only one that took over is blamed
        kinds = ("version",) if own else ("model", "version")
        suspects = (each for each in _suspects(old, new) if each.kind in kinds)
        components = [each for each in suspects if _has_taken_over(each, old, new)]
    blamed = []
    for component in components:
        figures = (_component_cause(component, explaining, old, days) for days in (new, now))
        blamed.append(_latest_unless_faded(*figures))
    flags = {flag: _flag_cause(flag, own, old, now) for flag in _risen_flags(metric, own, old, now)}
    for flag in _risen_flags(metric, own, old, new):
        figures = (_flag_cause(flag, own, old, days) for days in (new, now))
        flags.setdefault(flag, _latest_unless_faded(*figures))
    depends_on_cache = metric.median == "cost" or metric.family == "speed"
    return [
        *(_reasons(old, now) if metric.measure is SUCCESS.measure else ()),
        *blamed,
        *_other_response_models(own, old, now),
        *(_lost_cache(own, old, now) if depends_on_cache else ()),
        *_unchanged_median(metric, old, now),
        *sorted(flags.values(), key=lambda cause: cause.share_before - cause.share_after),
    ]


def _cause(kind: Any, name: str, shares: Iterable[float], old: _Days, new: _Days) -> Cause:
    before, after = shares
    return Cause(
        kind=kind,
        name=name,
        share_before=before,
        share_after=after,
        before_days=old.dates,
        after_days=new.dates,
    )


def _reasons(old: _Days, new: _Days) -> Iterator[Cause]:
    """Yield the commonest reasons for which runs fail."""
    for reason, _ in Counter(dict(sorted(new.totals.reasons.items()))).most_common(_MOST_REASONS):
        totals = old.totals, new.totals
        shares = (each.reasons.get(reason, 0) / (each.run_failures.size or 1) for each in totals)
        yield _cause("reason", reason, shares, old, new)


def _other_response_models(own: Component | None, old: _Days, new: _Days) -> Iterator[Cause]:
    """Yield each model that has taken over the answers to another's requests."""
    for model in sorted(old.details.keys() & new.details.keys()):
        periods = old.details[model].answered_by, new.details[model].answered_by
        for name in sorted(periods[1]) if all(periods) and own in (None, model) else ():
            shares = [each.get(name, 0) / sum(each.values()) for each in periods]
            if shares[1] - shares[0] >= _SWITCH:
                yield _cause("response_model", name, shares, old, new)


def _lost_cache(own: Component | None, old: _Days, new: _Days) -> Iterator[Cause]:
    """Yield each model of whose input tokens clearly fewer are read from the cache."""
    for model in sorted(old.details.keys() & new.details.keys()):
        periods = old.details[model], new.details[model]
        if own in (None, model) and all(each.tokens_in for each in periods):
            shares = [each.tokens_cached / each.tokens_in for each in periods]
            if shares[0] - shares[1] >= NOTABLE_CHANGE_OF_SHARE:
                yield _cause("cache", model.name, shares, old, new)


def _unchanged_median(metric: Metric, old: _Days, new: _Days) -> Iterator[Cause]:
    """Yield the median task, if it has moved far less than the mean."""
    if metric.median is None or metric.per == "day":
        return
    before, after = (
        Mean.pooled(day.medians.get(metric.median, Mean()) for day in each.days)
        for each in (old, new)
    )
    if before.total and after.total:
        means = (Mean.pooled(map(metric.on, each.days)).value for each in (new, old))
        rise = metric.badness(next(means)) - metric.badness(next(means))
        if abs(math.log(after.value / before.value)) < min(metric.scale.min_rise, rise / 2):
            cause = _cause("median", metric.median, (0, 0), old, new)
            yield replace(cause, level_before=before.value, level_after=after.value)


def _suspects(old: _Days, new: _Days) -> list[Component]:
    suspects = sorted(each for each in {*old.components, *new.components} if each.name)
    # Models that the records have only begun to name are not new.
    names_models = any(each.kind == "model" and each.name for each in old.components)
    return [each for each in suspects if names_models or each.kind != "model"]


def _blamed_components(metric: Metric, old: _Days, new: _Days) -> list[Component]:
    suspects = _suspects(old, new)
    holding = [each for each in suspects if _holds_the_rise(each, metric, old, new)]
    return holding or [each for each in suspects if _held_the_mean_down(each, metric, old, new)]


def _has_taken_over(component: Component, old: _Days, new: _Days) -> bool:
    return new.share_of(component) - old.share_of(component) >= _SWITCH


def _holds_the_rise(suspect: Component, metric: Metric, old: _Days, new: _Days) -> bool:
    """Say whether much of the rise lies in a component's records, and clearly less in the rest."""
    before, own_before = old.mean(metric), old.mean(metric, suspect)
    after, own_after = new.mean(metric), new.mean(metric, suspect)
    has_taken_over = _has_taken_over(suspect, old, new)
    if not (own_after.size and before.size and after.size):
        # A summary without a breakdown gives a model's share, but none of its amounts.
        return has_taken_over
    excess_after = (own_after.total - own_after.size * before.value) / after.size
    excess_before = (own_before.total - own_before.size * before.value) / before.size
    rise = after.value - before.value
    if rise <= 0 or excess_after - excess_before < _LEAST_PART_OF_RISE * rise:
        return False
    rest_before, rest_after = before.minus(own_before), after.minus(own_after)
    if rest_after.size <= 0:
        return has_taken_over
    if rest_before.size <= 0:
        rest_before = before
    rest_rise = rest_after.value - rest_before.value
    level = after.value
    deviation = level if metric.scale.is_amount else math.sqrt(abs(level * (1 - level)))
    error = deviation * math.sqrt(1 / rest_before.size + 1 / rest_after.size)
    if has_taken_over:  # It is cleared only if the rest got clearly worse too.
        return rest_rise < max(rise / 2, 2 * error)
    own_rise = own_after.value - (own_before if own_before.size else before).value
    error = math.hypot(error, deviation / math.sqrt(own_after.size))
    return rest_rise < own_rise / 2 and own_rise - rest_rise > _DEVIATIONS * error


def _held_the_mean_down(suspect: Component, metric: Metric, old: _Days, new: _Days) -> bool:
    """Say whether half of the rise comes from a good component having become rare."""
    before, own_before = old.mean(metric), old.mean(metric, suspect)
    after, own_after = new.mean(metric), new.mean(metric, suspect)
    if not (after.size and 0 < own_before.size < before.size):
        return False
    lost_share = own_before.size / before.size - own_after.size / after.size
    effect = lost_share * (before.minus(own_before).value - own_before.value)
    return lost_share >= _SWITCH and effect >= (after.value - before.value) / 2 > 0


def _risen_flags(metric: Metric, own: Component | None, old: _Days, new: _Days) -> Iterator[str]:
    """Yield the suspect flags whose share rose by more than the scatter of the days explains."""
    periods = [[each for each in days.daily(own) if each.records] for days in (old, new)]
    if not all(periods):
        return
    for flag in metric.suspect_flags:
        before, after = _flagged(flag, old.totals_of(own)), _flagged(flag, new.totals_of(own))
        if after.value - before.value < _LEAST_FLAG_RISE:
            continue
        correlation = max(_correlation(flag, days) for days in periods)
        pooled = min(1.0, before.plus(after).value)
        sampling = sum(1 / _effective_size(days, correlation) for days in periods)
        deviations = _DEVIATIONS
        if correlation:  # It is only as certain as the days that it was taken from are many.
            deviations = t_quantile(normal_tail(_DEVIATIONS), max(1, sum(map(len, periods)) - 2))
        if after.value - before.value >= deviations * math.sqrt(pooled * (1 - pooled) * sampling):
            yield flag


def _correlation(flag: str, days: Sequence[Totals]) -> float:
    shares = [min(1.0, _flagged(flag, day).value) for day in days]
    return overdispersion([day.records for day in days], shares)


def _effective_size(days: Sequence[Totals], correlation: float) -> float:
    """Return how many independent records some days are worth, if a day's share their luck."""
    sizes = [day.records for day in days]
    return sum(sizes) ** 2 / sum(size * (1 + (size - 1) * correlation) for size in sizes)


def _flagged(flag: str, totals: Totals) -> Mean:
    return Mean(totals.flags.get(flag, 0), totals.records)


def _component_cause(component: Component, metric: Metric | None, old: _Days, new: _Days) -> Cause:
    before, after = (days.mean(metric, component) if metric else Mean() for days in (old, new))
    shares = (days.share_of(component) for days in (old, new))
    return replace(
        _cause(component.kind, component.name, shares, old, new),
        level_before=before.value if before.size >= _RECORDS_FOR_LEVEL else None,
        level_after=after.value if after.size else None,
    )


def _flag_cause(flag: str, own: Component | None, old: _Days, new: _Days) -> Cause:
    shares = (_flagged(flag, days.totals_of(own)).value for days in (old, new))
    return _cause("flag", flag, shares, old, new)


def _latest_unless_faded(first: Cause, latest: Cause) -> Cause:
    """Return the latest figures, unless the share has gone more than half of the way back."""
    moved = first.share_after - first.share_before
    if first.kind != "flag" and abs(moved) < NOTABLE_CHANGE_OF_SHARE:  # it broke where it stood
        return latest if latest.share_after else first
    return latest if (latest.share_after - first.share_before) / moved >= 0.5 else first
