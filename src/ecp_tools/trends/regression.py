"""The least-squares line through equally spaced values."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ecp_tools.trends.student import t_quantile

_CONFIDENCE = 0.95


class Line(NamedTuple):
    """A line over the indexes 0, 1, 2 and so on."""

    slope: float
    intercept: float
    interval: tuple[float, float] | None
    """The 95% confidence interval of the slope. Two values leave no scatter to take it from."""


def slope(values: Sequence[float]) -> float | None:
    """Return the least-squares change per index, or None for fewer than two values."""
    return _slope(values) if len(values) >= 2 else None


def fit_line(values: Sequence[float]) -> Line | None:
    """Return the least-squares line, or None for fewer than two values."""
    count = len(values)
    if count < 2:
        return None
    rise = _slope(values)
    intercept = math.fsum(values) / count - rise * (count - 1) / 2
    if count == 2:
        return Line(rise, intercept, None)
    scatter = math.dist(values, [intercept + rise * index for index in range(count)])
    error = scatter / math.sqrt((count - 2) * _index_spread(count))
    margin = error * t_quantile((1 - _CONFIDENCE) / 2, count - 2)
    return Line(rise, intercept, (rise - margin, rise + margin))


def _slope(values: Sequence[float]) -> float:
    # With centred indexes and an exact sum, constant values give a slope of exactly zero.
    middle = (len(values) - 1) / 2
    moment = math.fsum([(index - middle) * value for index, value in enumerate(values)])
    return moment / _index_spread(len(values))


def _index_spread(count: int) -> float:
    """Return the sum of the squared distances of the indexes from their mean."""
    return count * (count * count - 1) / 12
