"""Decides whether the latest days have left their baseline, and where they began to."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from ecp_tools.analysis.monitoring.history import (
    MAX_BASELINE_DAYS,
    MIN_BASELINE_DAYS,
    History,
    Split,
    possible_starts,
)
from ecp_tools.analysis.monitoring.noise import Noise, Significance, significance
from ecp_tools.analysis.monitoring.outages import USUAL_DAYS, without_worst_days
from ecp_tools.analysis.monitoring.series import (
    BAD_DAYS_FOR_ALARM,
    FULL_BASELINE_DAYS,
    Observation,
    Scale,
    mean,
)
from ecp_tools.analysis.monitoring.shapes import likeliest_shape, likeliest_step
from ecp_tools.analysis.trends.significance import t_quantile
from ecp_tools.analysis.trends.slides import Shape

_SCREENING_MARGIN = 0.8
"""A split that falls short by more deviations is spared the full test, which is far slower."""
_WORTH_TESTING_AS_SLIDE = 0.05
_SHARE_WITHOUT_WORST_DAYS = 0.5
# A large rise in the first weeks needs less evidence, or a new agent could fail unseen.
_YOUNG_DAYS, _LARGE_IN_MIN_RISES, _YOUNG_LENIENCY = 35, 5.5, 80
# A lucky spell that became the baseline would make its own end an alarm.
_BETTER_LEVEL_STRICTNESS = 100
# Leaving a day out is a second try, which must not add false alarms.
_SECOND_TRY_STRICTNESS = 100
_strength = attrgetter("strength")


class Baseline(NamedTuple):
    """The days before a rise. They stay frozen while its alarm is open, so that none ages away."""

    days: Sequence[Observation]
    level: float
    noise: Noise


class Onset(NamedTuple):
    """A rise: its baseline, and the days since."""

    baseline: Baseline
    risen: Sequence[Observation]


def find_onset(history: History, splits: Sequence[Split], scale: Scale) -> Onset | None:
    """Return the rise that the latest days show beyond doubt, if there is one."""
    least = _strength_worth_testing(scale)
    rises = (s for s in splits if s.strength >= least and _lasts(history, s, scale))
    if (split := max(rises, key=_strength, default=None)) is None:
        return None
    evidence = _test(history, split, scale) or _test_without_day_of_step(history, split, scale)
    if evidence is None:
        return None
    days = history.days[split.start :]
    start = likeliest_shape(days, possible_starts(len(days)), evidence.noise).start
    return Onset(Baseline(days[:start], mean(days[:start]), evidence.noise), days[start:])


def onset_of_outages(
    history: History, outage_days: Sequence[Observation], scale: Scale
) -> Onset | None:
    """Return the rise that frequent outages amount to, unless there is no baseline before them."""
    before = [day for day in history.days[-MAX_BASELINE_DAYS:] if day < outage_days[0]]
    if len(before) < MIN_BASELINE_DAYS:
        return None
    risen = sorted([*outage_days, *(day for day in history.days if day > outage_days[0])])
    # Fitting needs some shape, and a step on the last day leaves the baseline's noise as it is.
    noise = significance(before, Shape(len(before) - 1).over(len(before)), scale).noise
    return Onset(Baseline(before, mean(before), noise), risen)


def find_better_level(
    history: History, splits: Sequence[Split], scale: Scale
) -> Sequence[Observation]:
    """Return the days of a clearly better level that has held for four weeks, or none."""
    split = min(splits, key=_strength)
    if (
        -split.strength < _strength_worth_testing(scale)
        or len(history.days) - split.at < USUAL_DAYS
    ):
        return ()
    days = history.days[split.start :]
    start = likeliest_step(days, possible_starts(len(days)), direction=-1)
    if len(days) - start < USUAL_DAYS:
        return ()
    fall = [1 - share for share in Shape(start).over(len(days))]
    is_better = significance(days, fall, scale).p_value < scale.alpha / _BETTER_LEVEL_STRICTNESS
    return days[-USUAL_DAYS:] if is_better else ()


def _strength_worth_testing(scale: Scale) -> float:
    return t_quantile(scale.alpha, freedom=1000) - _SCREENING_MARGIN


def _test(history: History, split: Split, scale: Scale) -> Significance | None:
    """Test a split as a step and then as a slide, and return the result if it is significant."""
    days, window = history.days[split.start :], len(history.days) - split.at
    # The best step through a slide lies about halfway along it.
    for shape in (Shape(len(days) - window), Shape(len(days) - 2 * window, 2 * window)):
        result = significance(days, shape.over(len(days)), scale)
        is_urgent = len(days) <= _YOUNG_DAYS and result.rise >= _LARGE_IN_MIN_RISES * scale.min_rise
        if result.p_value < scale.alpha * (_YOUNG_LENIENCY if is_urgent else 1):
            return result
        if result.p_value > _WORTH_TESTING_AS_SLIDE:
            break
    return None


def _test_without_day_of_step(history: History, split: Split, scale: Scale) -> Significance | None:
    """Test a step that came within a day. That day fits neither level, and would pass for noise."""
    days = history.days[split.start :]
    start = likeliest_step(days, possible_starts(len(days)), direction=1)
    halfway = (mean(days[:start]) + mean(days[start:])) / 2
    between = min(start - 1, start, key=lambda at: abs(days[at].value - halfway))
    if between < FULL_BASELINE_DAYS or len(days) - between <= BAD_DAYS_FOR_ALARM:
        return None
    others = [*days[:between], *days[between + 1 :]]
    result = significance(others, Shape(between).over(len(others)), scale)
    return result if result.p_value < scale.alpha / _SECOND_TRY_STRICTNESS else None


def _lasts(history: History, split: Split, scale: Scale) -> bool:
    """Say whether much of a rise is left without the days that an outage could explain."""
    rise_of_others = mean(without_worst_days(history.days[split.at :])) - split.before
    return rise_of_others >= max(scale.min_rise, _SHARE_WITHOUT_WORST_DAYS * split.rise)
