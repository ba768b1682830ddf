"""Tells a rate that rose gradually from one that rose in a step."""

from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

from ecp_tools.analysis.trends.steps import MIN_STRETCH
from ecp_tools.analysis.trends.weighting import Sample, weighted_mean

_SHORTEST_SLIDE = 5
_LENGTHS_TRIED = 6
_SLIDE_MARGIN = 3
"""By how many times the variance of a point a slide must fit better than any step."""


class Shape(NamedTuple):
    """A rise that begins at the position `start`, and takes `length` points. A step takes one."""

    start: int
    length: int = 1

    @property
    def is_slide(self) -> bool:
        """Say whether the rise is gradual."""
        return self.length > 1

    def over(self, points: int) -> list[float]:
        """Return how much of the rise each of so many points has, from 0 to 1."""
        return [min(1.0, max(0.0, (at - self.start + 1) / self.length)) for at in range(points)]


class Fit(NamedTuple):
    """A shape that leads from one rate to another, and the weighted squares that it leaves."""

    misfit: float
    shape: Shape
    before: float
    after: float


def find_slide(sample: Sample, through: int) -> Fit | None:
    """Return the best slide through a position, if it fits clearly better than any step."""
    count = len(sample.rates)
    if count < _SHORTEST_SLIDE + MIN_STRETCH:
        return None
    stride = max(1, (count - through) // _LENGTHS_TRIED)
    slides = [
        _fit(sample, Shape(start, end - start))
        for start in range(1, through + 1)
        for end in range(count, through, -stride)
        if end - start >= _SHORTEST_SLIDE
    ]
    # A point that pools sessions, or a session that lasts, can lie on both sides of a step.
    steps = (Shape(start, length) for start in range(1, count) for length in (1, 2))
    step = min(_fit(sample, shape) for shape in steps)
    slide = min(slides, default=step)
    variance = max(slide.misfit / (count - 2), _counting_variance(sample.weights, sample.rates))
    is_clear = step.misfit - slide.misfit > _SLIDE_MARGIN * variance
    return slide if is_clear and slide.after > slide.before else None


def _fit(sample: Sample, shape: Shape) -> Fit:
    weights, rates, shares = sample.weights, sample.rates, shape.over(len(sample.rates))
    mean_share, mean_rate = weighted_mean(weights, shares), weighted_mean(weights, rates)
    spread = weighted_mean(weights, [*map(mul, shares, shares)]) - mean_share**2
    moment = weighted_mean(weights, [*map(mul, shares, rates)]) - mean_share * mean_rate
    scatter = weighted_mean(weights, [*map(mul, rates, rates)]) - mean_rate**2
    rise = moment / spread if spread > 0 else 0.0
    before = mean_rate - rise * mean_share
    misfit = sum(weights) * (scatter - rise * moment)
    return Fit(misfit, shape, max(0.0, before), min(1.0, before + rise))


def _counting_variance(weights: Sequence[float], rates: Sequence[float]) -> float:
    """Return half the variance that chance gives one record: a fit that leaves less is lucky."""
    rate = weighted_mean(weights, rates)
    return rate * (1 - rate) / 2
