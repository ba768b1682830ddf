"""Fits a step or a slide to the days on which a level rose."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

from ecp_tools.analysis.monitoring.noise import Noise
from ecp_tools.analysis.monitoring.series import Observation, typical_records
from ecp_tools.analysis.trends.slides import Shape

_SLIDE_DAYS = (10, 14, 20, 28, 40, 56, 80, 120, 170, 240)
_SHARES_BEFORE_STEP = (0.1, 0.3, 0.5)
_SLIDE_MARGIN = 3
"""By how many times the variance of a day a slide must fit better than a step."""
_DAYS_AROUND_STEP = 2


def likeliest_shape(days: Sequence[Observation], starts: range, noise: Noise) -> Shape:
    """Return the best step with one of these starts, or a clearly better slide through it."""
    rough = likeliest_step(days, starts, direction=1)
    steps = [Shape(start) for start in starts if abs(start - rough) <= _DAYS_AROUND_STEP]
    slides = [
        Shape(max(1, rough - round(length * share)), length)
        for length in _SLIDE_DAYS
        if length <= 2 * len(days)
        for share in _SHARES_BEFORE_STEP
    ]
    misfits = {shape: noise.misfit(days, shape.over(len(days))) for shape in (*steps, *slides)}
    step = min(steps, key=misfits.__getitem__)
    slide = min(slides, key=misfits.__getitem__, default=step)
    day_variance = max(misfits[slide] / len(days), noise.unit_variance)
    return slide if misfits[step] - misfits[slide] > _SLIDE_MARGIN * day_variance else step


def likeliest_step(days: Sequence[Observation], starts: range, direction: Literal[1, -1]) -> int:
    """Return the start of the step up (1) or down (-1) that fits best by least squares."""
    typical = typical_records(days)
    weights = list(accumulate((min(day.records, typical) for day in days), initial=0))
    totals = list(accumulate((min(day.records, typical) * day.value for day in days), initial=0.0))

    def strength(start: int) -> float:
        before, after = weights[start], weights[-1] - weights[start]
        rise = (totals[-1] - totals[start]) / after - totals[start] / before
        return direction * rise * abs(rise) * before * after

    return max(starts, key=strength)
