"""Tests for a sudden rise in a rate."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from ecp_tools.analysis.trends.significance import harmonic_mean, quick_t_tail
from ecp_tools.analysis.trends.weighting import weighted_mean

MIN_STRETCH = 3

# Sessions that scatter less than independent records would are mostly just lucky.
_MIN_DISPERSION = 0.9
# Longer runs in the residuals come from a change of some other shape, and not from noise.
_MAX_AUTOCORRELATION = 0.4
_EDGE = 1e-9


class Step(NamedTuple):
    """A change of rate; `at` is the position of the first session after it."""

    at: int
    before: float
    after: float


def find_step(
    weights: Sequence[float],
    rates: Sequence[float],
    *,
    min_rise: float,
    freedom: int,
    min_before: int = MIN_STRETCH,
) -> tuple[Step | None, float]:
    """Return the likeliest rise of at least `min_rise`, and the p-value for there being one."""
    splits = range(min_before, len(rates) - MIN_STRETCH + 1)
    strengths = _strengths(weights, rates, splits, min_rise)
    if not strengths:
        return None, 1.0
    at = max(strengths, key=strengths.__getitem__)
    step = Step(
        at, weighted_mean(weights[:at], rates[:at]), weighted_mean(weights[at:], rates[at:])
    )
    memory = _autocorrelation(weights, rates, step)
    discount = math.sqrt((1 - memory) / (1 + memory))
    p_values = [
        quick_t_tail(strengths[split] * discount, freedom) if split in strengths else 1.0
        for split in splits
    ]
    # Recent splits get more of the weight: they have the least data, and they are the news.
    recency = [1 / math.sqrt(len(rates) - split) for split in splits]
    return step, harmonic_mean(p_values, recency)


def step_p_value(weights: Sequence[float], rates: Sequence[float], at: int) -> float:
    """Test three or more sessions for a rise at a position that is known beforehand."""
    strengths = _strengths(weights, rates, range(at, at + 1), min_rise=0)
    return quick_t_tail(strengths[at], len(rates) - 2) if strengths else 1.0


def plain_step(rates: Sequence[float], min_stretch: int = 1) -> Step:
    """Return the rise that fits best by least squares, with no weights and no test."""
    count, sums = len(rates), list(accumulate(rates, initial=0.0))

    def strength(at: int) -> float:
        return (at * sums[-1] / count - sums[at]) / math.sqrt(at * (count - at))

    at = max(range(min_stretch, count - min_stretch + 1), key=strength)
    return Step(at, math.fsum(rates[:at]) / at, math.fsum(rates[at:]) / (count - at))


def _strengths(
    weights: Sequence[float], rates: Sequence[float], splits: range, min_rise: float
) -> dict[int, float]:
    """Give a t statistic, from the binomial likelihood ratio, to each split that rises enough."""
    weighted = list(map(mul, weights, rates))
    # Running sums make each split cost the same, however long the chain.
    weight = list(accumulate(weights, initial=0.0))
    first = list(accumulate(weighted, initial=0.0))
    second = list(accumulate(map(mul, weighted, rates), initial=0.0))
    unsplit, _ = _fit(weight[-1], first[-1], second[-1])
    strengths = {}
    for at in splits:
        weight_after, first_after = weight[-1] - weight[at], first[-1] - first[at]
        rise = first_after / weight_after - first[at] / weight[at]
        if rise <= 0 or rise < min_rise:
            continue
        fit_before, scatter_before = _fit(weight[at], first[at], second[at])
        fit_after, scatter_after = _fit(weight_after, first_after, second[-1] - second[at])
        dispersion = max(_MIN_DISPERSION, (scatter_before + scatter_after) / (len(rates) - 2))
        strengths[at] = math.sqrt(2 * max(0.0, fit_before + fit_after - unsplit) / dispersion)
    return strengths


def _fit(weight: float, first: float, second: float) -> tuple[float, float]:
    """Return the log-likelihood and Pearson's chi-square of one rate for a stretch of sessions.

    The arguments are its weighted sums: of 1, of the rates and of their squares.
    """
    rate = first / weight
    if not _EDGE < rate < 1 - _EDGE:
        return 0.0, 0.0
    log_likelihood = first * math.log(rate) + (weight - first) * math.log1p(-rate)
    return log_likelihood, (second - first * rate) / (rate * (1 - rate))


def _autocorrelation(weights: Sequence[float], rates: Sequence[float], step: Step) -> float:
    """Estimate how much of a session's luck carries over to the next, once the step is removed."""
    residuals = [
        *_residuals(weights[: step.at], rates[: step.at], step.before),
        *_residuals(weights[step.at :], rates[step.at :], step.after),
    ]
    scatter = max(_MIN_DISPERSION * len(rates), math.hypot(*residuals) ** 2)
    carried = sum(one * other for one, other in pairwise(residuals))
    return min(max(0.0, carried / scatter), _MAX_AUTOCORRELATION)


def _residuals(weights: Sequence[float], rates: Sequence[float], mean: float) -> list[float]:
    variance = max(_EDGE, mean * (1 - mean))
    return [
        (rate - mean) * math.sqrt(weight / variance)
        for weight, rate in zip(weights, rates, strict=True)
    ]
