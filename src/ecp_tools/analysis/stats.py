"""Fits lines, and computes tail probabilities. scipy can too, but takes a second to import."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from operator import mul

_PRECISION = 1e-14
_SMALLEST_P_VALUE = 1e-300
_CONFIDENCE = 0.95


def weighted_mean(weights: Sequence[float], values: Sequence[float]) -> float:
    """Return the mean of values that count by their weights."""
    total: float = sum(map(mul, weights, values))
    return total / sum(weights)


def overdispersion(sizes: Sequence[int], rates: Sequence[float]) -> float:
    """Estimate the correlation between the records of one session, from 0 to 1.

    It shows as sessions that differ by more than independent records would make them. Only
    neighbours are compared, so that a real change is not mistaken for noise.
    """
    pooled = weighted_mean(sizes, rates)
    variance = pooled * (1 - pooled)
    if variance <= 0:
        return 0.0
    excess = most_excess = 0.0
    for (size, rate), (next_size, next_rate) in pairwise(zip(sizes, rates, strict=True)):
        sampling = 1 / size + 1 / next_size
        excess += (next_rate - rate) ** 2 / (variance * sampling) - 1
        most_excess += 2 / sampling - 1
    return min(1.0, excess / most_excess) if excess > 0 and most_excess > 0 else 0.0


def rate_deviations(rate: float, expected: float, records: float) -> float:
    """Say how unlikely a rate is, in standard deviations. This holds for few records too.

    It is the root of the binomial likelihood ratio's statistic.
    """
    pairs = (rate, expected), (1 - rate, 1 - expected)
    divergence = sum(p * math.log(p / q) if q > 0 else math.inf for p, q in pairs if p > 0)
    return math.sqrt(2 * records * max(0.0, divergence))


def holm(p_values: Sequence[float], alpha: float) -> list[bool]:
    """Say which p-values are significant, with at most `alpha` chance that any is so by luck."""
    significant = [False] * len(p_values)
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] >= alpha / (len(p_values) - rank):
            break
        significant[index] = True
    return significant


def harmonic_mean(p_values: Sequence[float], weights: Sequence[float]) -> float:
    """Combine tests of one hypothesis into a single p-value.

    Tests that agree reinforce each other, while a test that stands alone is divided by its share
    of the weight, as Bonferroni would have it.
    """
    pairs = zip(p_values, weights, strict=True)
    return sum(weights) / sum(weight / (p + _SMALLEST_P_VALUE) for p, weight in pairs)


def normal_tail(z: float) -> float:
    """Return P(Z > z) for the standard normal distribution."""
    return math.erfc(z / math.sqrt(2)) / 2


def quick_t_tail(t: float, freedom: float) -> float:
    """Return a close upper bound on `t_tail` for t >= 0, cheap enough to call at every split."""
    return normal_tail(math.sqrt((freedom - 0.5) * math.log1p(t * t / freedom)))


def t_tail(t: float, freedom: float) -> float:
    """Return P(T > t) with the given degrees of freedom, accurately even far out in the tail."""
    if t < 0:
        return 1 - t_tail(-t, freedom)
    if math.isinf(t):
        return 0.0
    total = freedom + t * t
    if t < 3:  # Near the centre it is the series for P(|T| < t) that converges quickly.
        return (1 - _incomplete_beta(t * t / total, 0.5, freedom / 2)) / 2
    return _incomplete_beta(freedom / total, freedom / 2, 0.5) / 2


@lru_cache
def t_quantile(tail: float, freedom: float) -> float:
    """Return the t for which P(T > t) is `tail`, which must be under one half."""
    low, high = 0.0, 1.0
    while t_tail(high, freedom) > tail:
        low, high = high, 2 * high
    while high - low > _PRECISION * high:
        middle = (low + high) / 2
        low, high = (middle, high) if t_tail(middle, freedom) > tail else (low, middle)
    return high


def _incomplete_beta(x: float, a: float, b: float) -> float:
    """Sum the hypergeometric series of the regularized incomplete beta function, for x under 1."""
    if x == 0:
        return 0.0
    total = term = 1.0
    k = 0
    while term > _PRECISION * total:
        term *= x * (a + b + k) / (a + 1 + k)
        total += term
        k += 1
    # The factor comes last: terms scaled by it could be too small to shrink any further.
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return total * math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / a


def slope(values: Sequence[float]) -> float | None:
    """Return the least-squares change per index, or None for fewer than two values."""
    return _slope(values) if len(values) >= 2 else None


def slope_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """Return the slope's 95% confidence interval. Two values leave no scatter to take it from."""
    if len(values) <= 2:
        return None
    rise = _slope(values)
    margin = _slope_error(values, rise) * t_quantile((1 - _CONFIDENCE) / 2, len(values) - 2)
    return rise - margin, rise + margin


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
