"""Tells a change in the calls themselves from a shift in the mix of models and tools."""

from collections.abc import Sequence
from typing import NamedTuple

from ecp_tools.model.days import Component, Day
from ecp_tools.model.metrics import Metric
from ecp_tools.model.times import WEEK_DAYS
from ecp_tools.model.totals import Mean

_CLEAR_GAIN = 1.5
"""By how many times a model's calls must grow, to have taken over those that others lost."""
_MOST_OF_THE_RISE = 2 / 3
_LEAST_SHARE_OF_WHOLE = 0.01


class _Calls(NamedTuple):
    """What the calls of one model or tool measured, before and after a change."""

    before: Mean
    after: Mean
    gain: float
    """How many more there are than the same weekdays had before. Fewer is negative."""


def models_and_tools(days: Sequence[Day]) -> list[Component]:
    """Return the models and tools of some days, with an unnamed one for calls that have none."""
    return sorted({each for day in days for each in day.components if each.kind != "version"})


def is_shift_of_mix(metric: Metric, before: Sequence[Day], after: Sequence[Day]) -> bool:
    """Say whether a rise comes from calls that were added or have stopped, and from no other."""
    if not all(day.is_split for day in (*before, *after)):
        return False
    old, new = (Mean.pooled(map(metric.on, days)) for days in (before, after))
    expected = Mean()
    for kind in ("model", "tool"):
        components = (each for each in models_and_tools([*before, *after]) if each.kind == kind)
        calls = [_calls_of(each, metric, before, after) for each in components]
        expected = expected.plus(_expected(metric, calls, old.value))
    if not expected.size:
        return False
    rise, own_rise = (metric.badness(new.value) - metric.badness(e.value) for e in (old, expected))
    return own_rise < min(_MOST_OF_THE_RISE * rise, 2 * metric.scale.min_rise)


def is_negligible(metric: Metric, own: Mean, usual: float, whole_days: Sequence[Day]) -> bool:
    """Say whether the rise of one model or tool adds next to nothing to the agent's total."""
    whole = Mean.pooled(map(metric.on, whole_days))
    return own.total - own.size * usual < _LEAST_SHARE_OF_WHOLE * whole.total


def _calls_of(
    component: Component, metric: Metric, before: Sequence[Day], after: Sequence[Day]
) -> _Calls:
    old = {day.number: metric.on(day.only(component)) for day in before}
    new = Mean.pooled(metric.on(day.only(component)) for day in after)
    usual = 0.0
    for day in after:
        weekday = day.number % WEEK_DAYS
        alike = [each for number, each in old.items() if number % WEEK_DAYS == weekday][-4:]
        usual += Mean.pooled(alike or old.values()).size / len(alike or old)
    return _Calls(Mean.pooled(old.values()), new, new.size - usual)


def _expected(metric: Metric, all_calls: Sequence[_Calls], usual: float) -> Mean:
    """Return what the later calls would measure if each were as it used to be.

    Calls that one model has gained and another has lost are taken to have moved between them.
    """
    losers = [each for each in all_calls if each.gain < 0]
    lost = Mean.pooled(Mean(-each.gain * each.before.value, -each.gain) for each in losers)
    gainers = [e for e in all_calls if e.after.size > _CLEAR_GAIN * (e.after.size - e.gain)]
    moved_share = min(1.0, lost.size / (sum(each.gain for each in gainers) or 1))
    expected = Mean()
    for calls in (each for each in all_calls if each.after.size):
        moved = moved_share * calls.gain if calls in gainers else 0
        if metric.scale.is_amount:  # calls for a new purpose may cost what they cost
            level = (calls.before if calls.before.size else calls.after).value
        else:  # but failures that an agent takes on are its own
            level = usual if calls in gainers else calls.before.value
        total = (calls.after.size - moved) * level + (moved * lost.value if moved else 0)
        expected = expected.plus(Mean(total, calls.after.size))
    return expected
