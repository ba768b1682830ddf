"""Bounds the difference between two arms, in a way that bears a look every night."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ecp_tools.analysis.comparing.estimates import Estimate, Estimates
from ecp_tools.analysis.trends.significance import normal_tail, t_quantile

_ALPHA = 0.1
"""The chance that the interval ever misses the truth, over any number of looks: half each way."""
_CLUSTERS_OF_PRIOR = 3
"""Makes the interval tightest at about eight times as many, where canaries get decided."""
# With fewer failures than this, the records cannot show how failures cluster.
_FEW_FAILURES = 5
_ASSUMED_CORRELATION, _MOST_ASSUMED_DISPERSION = 0.2, 4
_BISECTIONS = 50
_LARGEST_EXPONENT = 30


class Interval(NamedTuple):
    """The least and the most that a value can plausibly be."""

    low: float
    high: float


def rate_difference(estimates: Estimates, freedom: float) -> Interval:
    """Bound by how much the candidate's rate exceeds the control's."""
    arms = estimates.control, estimates.candidate
    factor = _critical_value(estimates, freedom)
    dispersions = _dispersions(estimates, lambda rate: rate * (1 - rate))
    has_few_failures = sum(arm.level * arm.records for arm in arms) < _FEW_FAILURES

    def bounds(arm: Estimate) -> Interval:
        size = arm.records / arm.clusters
        assumed = min(1 + _ASSUMED_CORRELATION * (size - 1), _MOST_ASSUMED_DISPERSION)
        # At worst, each cluster fails as one. So the other arm's dispersion holds up to its size.
        borrowed = min(max(dispersions.values()), size)
        dispersion = max(1, dispersions[arm], borrowed, assumed if has_few_failures else 1)
        return _likely_rates(arm.level, arm.records / dispersion, factor)

    return _difference(estimates, bounds)


def amount_difference(estimates: Estimates, freedom: float) -> Interval:
    """Bound by how much the candidate's mean amount exceeds the control's."""
    factor = _critical_value(estimates, freedom)
    # Amounts are skewed, so the arm that has not met a large one yet scatters too little.
    dispersion = max(_dispersions(estimates, lambda mean: mean**2).values())

    def bounds(arm: Estimate) -> Interval:
        ratio = math.exp(min(factor * math.sqrt(dispersion / arm.records), _LARGEST_EXPONENT))
        return Interval(arm.level / ratio, arm.level * ratio)

    return _difference(estimates, bounds)


def _dispersions(
    estimates: Estimates, record_variance: Callable[[float], float]
) -> dict[Estimate, float]:
    """Return each arm's dispersion, given the variance of one record at any level."""
    arms = estimates.control, estimates.candidate
    return {
        arm: arm.scatter.dispersion(record_variance(arm.level), record_variance(other.level))
        for arm, other in (arms, arms[::-1])
    }


def _critical_value(estimates: Estimates, freedom: float) -> float:
    """Return Robbins's normal mixture boundary in standard errors, widened as Student's t is."""
    clusters = min(estimates.control.clusters, estimates.candidate.clusters)
    growth = clusters / _CLUSTERS_OF_PRIOR
    boundary = math.sqrt((1 + 1 / growth) * math.log((1 + growth) / _ALPHA**2))
    return t_quantile(normal_tail(boundary), freedom)


def _likely_rates(rate: float, records: float, factor: float) -> Interval:
    """Return the binomial likelihood-ratio interval, which stays sound near 0 and 1."""

    def is_likely(other: float) -> bool:
        pairs = (rate, other), (1 - rate, 1 - other)
        divergence = sum(p * math.log(p / q) if q else math.inf for p, q in pairs if p)
        return 2 * records * divergence <= factor**2

    def last_likely(unlikely: float) -> float:
        likely = rate
        for _ in range(_BISECTIONS):
            middle = (likely + unlikely) / 2
            likely, unlikely = (middle, unlikely) if is_likely(middle) else (likely, middle)
        return likely

    return Interval(last_likely(0), last_likely(1))


def _difference(estimates: Estimates, bounds: Callable[[Estimate], Interval]) -> Interval:
    """Join the arms' own intervals by squaring and adding, as Newcombe does."""
    control, candidate = estimates.control.level, estimates.candidate.level
    of_control, of_candidate = bounds(estimates.control), bounds(estimates.candidate)
    return Interval(
        candidate - control - math.hypot(candidate - of_candidate.low, of_control.high - control),
        candidate - control + math.hypot(of_candidate.high - candidate, control - of_control.low),
    )
