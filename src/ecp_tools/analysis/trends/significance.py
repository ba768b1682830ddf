"""Computes and combines tail probabilities. scipy can too, but takes a second to import."""

import math
from collections.abc import Sequence
from functools import lru_cache

_PRECISION = 1e-14
_SMALLEST_P_VALUE = 1e-300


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
