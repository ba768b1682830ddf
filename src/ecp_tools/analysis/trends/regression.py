"""Fits the least-squares line through equally spaced values."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ecp_tools.analysis.trends.significance import t_quantile, t_tail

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
    margin = _slope_error(values, rise) * t_quantile((1 - _CONFIDENCE) / 2, count - 2)
    return Line(rise, intercept, (rise - margin, rise + margin))


def slope_p_value(values: Sequence[float], min_rise: float) -> float:
    """Test three or more values for a rising line. A total rise under `min_rise` gets 1."""
    rise = _slope(values)
    if rise <= 0 or rise * (len(values) - 1) < min_rise:
        return 1.0
    error = _slope_error(values, rise)
    return t_tail(rise / error, len(values) - 2) if error else 0.0


def _slope(values: Sequence[float]) -> float:
    # With centred indexes and an exact sum, constant values give a slope of exactly zero.
    middle = (len(values) - 1) / 2
    moment = math.fsum([(index - middle) * value for index, value in enumerate(values)])
    return moment / _index_spread(len(values))


def _slope_error(values: Sequence[float], rise: float) -> float:
    count = len(values)
    mean, middle = math.fsum(values) / count, (count - 1) / 2
    scatter = math.dist(values, [mean + rise * (index - middle) for index in range(count)])
    return scatter / math.sqrt((count - 2) * _index_spread(count))


def _index_spread(count: int) -> float:
    """Return the sum of the squared distances of the indexes from their mean."""
    return count * (count * count - 1) / 12
