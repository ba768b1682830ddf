"""Describes how a level rose, as a step or a slide, and fits those shapes to days."""

from collections.abc import Sequence
from typing import NamedTuple

from ecp_tools.monitoring.series import Observation, typical_records
from ecp_tools.trends.weighting import weighted_mean

_SLIDE_DAYS = (7, 10, 14, 20, 28, 40, 56, 80, 120, 170, 240)
_SLIDE_MARGIN = 5
"""By how many times the variance of a day a slide must fit better than a step."""


class Shape(NamedTuple):
    """A rise that begins at the position `start`, and takes `length` days. A step takes one."""

    start: int
    length: int = 1

    @property
    def is_slide(self) -> bool:
        """Say whether the rise is gradual."""
        return self.length > 1

    def over(self, days: int) -> list[float]:
        """Return how much of the rise each of so many days has, from 0 to 1."""
        return [min(1.0, max(0.0, (day - self.start + 1) / self.length)) for day in range(days)]


def likeliest_shape(days: Sequence[Observation], step: Shape) -> Shape:
    """Return a slide through the step, if one fits clearly better, or else the step."""
    slides = {
        Shape(max(1, step.start - round(length * share_before)), length)
        for length in _SLIDE_DAYS
        if length <= 2 * len(days)
        for share_before in (0.0, 0.15, 0.3, 0.45, 0.6)
    }
    misfits = {slide: _misfit(days, slide) for slide in sorted(slides)}
    slide = min(misfits, key=misfits.__getitem__, default=None)
    if slide is None:
        return step
    gain = _misfit(days, step) - misfits[slide]
    return slide if gain > _SLIDE_MARGIN * misfits[slide] / len(days) + 1e-12 else step


def _misfit(days: Sequence[Observation], shape: Shape) -> float:
    """Return the weighted mean of the squared residuals of the best rise of this shape."""
    typical = typical_records(days)
    weights = [min(day.records, typical) for day in days]
    xs = _centred(shape.over(len(days)), weights)
    ys = _centred([day.value for day in days], weights)
    pairs = list(zip(xs, ys, strict=True))
    covariance = weighted_mean(weights, [x * y for x, y in pairs])
    rise = covariance / weighted_mean(weights, [x * x for x in xs])
    return weighted_mean(weights, [(y - rise * x) ** 2 for x, y in pairs])


def _centred(values: Sequence[float], weights: Sequence[float]) -> list[float]:
    middle = weighted_mean(weights, values)
    return [value - middle for value in values]
