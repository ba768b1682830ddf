"""Bounds the difference between two arms, in a way that bears a look every night.

It takes bare numbers. Both arms weigh a stratum alike, as Mantel and Haenszel do, so what a
stratum does to both cancels in their difference.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from itertools import permutations
from typing import NamedTuple, TypeAlias

from ecp_tools.analysis.stats import normal_tail, rate_deviations, t_quantile
from ecp_tools.model.totals import Mean

_ALPHA = 0.1
"""The chance that the interval ever misses the truth, over any number of looks: half each way."""
_CLUSTERS_OF_PRIOR = 3
"""Makes the interval tightest at about eight times as many, where canaries get decided."""
# With fewer failures than this, the records cannot show how failures cluster.
_FEW_FAILURES = 5
_ASSUMED_CORRELATION, _MOST_ASSUMED_DISPERSION = 0.2, 4
_MOST_ASSUMED_DEVIATION = 0.15
"""Of scores that hardly vary, as a share of their mean."""
_BISECTIONS = 50
_LARGEST_EXPONENT = 30

Arm: TypeAlias = Mapping[Hashable, Mapping[Hashable, Mean]]
"""For each stratum, the means of its clusters. The records of a cluster share their luck."""


class Estimate(NamedTuple):
    """One arm's level, and what its certainty rests on."""

    level: float
    records: float
    """As many records of equal weight would give the level as exactly."""
    clusters: float
    """The same for clusters."""
    squares: float
    """How far its clusters lie from the fit."""
    squares_of_own: float
    """The squares to expect for each unit of variance of the arm's own records."""
    squares_of_other: float
    """The same for the other arm's, whose luck enters through the means of the strata."""

    def blended(self, finer: "Estimate", share: float, inflation: float) -> "Estimate":
        """Take a share of the scatter from an estimate with smaller clusters, once inflated."""
        finer = finer._replace(
            level=self.level, records=self.records, squares=finer.squares * inflation
        )
        return Estimate._make(a + share * (b - a) for a, b in zip(self, finer, strict=True))


class Estimates(NamedTuple):
    """Both arms' estimates. `spare_clusters` are those left to show scatter after the fit."""

    control: Estimate
    candidate: Estimate
    spare_clusters: int

    def blended(self, finer: "Estimates", share: float, inflation: float) -> "Estimates":
        """Blend both arms' estimates."""
        return self._replace(
            control=self.control.blended(finer.control, share, inflation),
            candidate=self.candidate.blended(finer.candidate, share, inflation),
        )

    def dispersions(self, variance_at: Callable[[float], float]) -> dict[Estimate, float]:
        """Return how many times more each arm's clusters scatter than independent records would."""
        found = {}
        for arm, other in permutations([self.control, self.candidate]):
            expected = arm.squares_of_own * variance_at(arm.level)
            expected += arm.squares_of_other * variance_at(other.level)
            found[arm] = arm.squares / expected if expected > 0 else 0.0
        return found


class _Stratum(NamedTuple):
    """A stratum's sums, as one of the arms sees it."""

    own: Mean
    other: Mean

    @property
    def weight(self) -> float:
        return self.own.size * self.other.size / (self.own.size + self.other.size)


def estimate(control: Arm, candidate: Arm) -> Estimates | None:
    """Return the estimates over the strata that hold both arms, or None if none does."""
    shared = [name for name in control if name in candidate]
    if not shared:
        return None
    arms = [{name: arm[name] for name in shared} for arm in (control, candidate)]
    cells = sum(len(clusters) for arm in arms for clusters in arm.values())
    return Estimates(_estimate(*arms), _estimate(*reversed(arms)), cells - len(shared) - 1)


def _estimate(arm: Arm, other: Arm) -> Estimate:
    strata = {
        name: _Stratum(Mean.pooled(arm[name].values()), Mean.pooled(other[name].values()))
        for name in arm
    }
    all_weight = math.fsum(each.weight for each in strata.values())
    level = math.fsum(each.weight * each.own.value for each in strata.values()) / all_weight
    other_level = math.fsum(each.weight * each.other.value for each in strata.values()) / all_weight
    errors: dict[Hashable, float] = defaultdict(float)
    shares: dict[Hashable, float] = defaultdict(float)
    squared_weights = of_own = of_other = 0.0
    for name, stratum in strata.items():
        both = stratum.own.plus(stratum.other)
        fitted = both.value + (level - other_level) * stratum.other.size / both.size
        weight = stratum.weight / all_weight / stratum.own.size  # of one record
        squared_weights += stratum.own.size * weight**2
        for cluster, (total, records) in arm[name].items():
            errors[cluster] += weight * (total - records * fitted)
            shares[cluster] += weight * records
            # A cluster pulls its stratum's mean towards itself, which hides some of its luck.
            pull = records / both.size
            of_own += weight**2 * (records * (1 - 2 * pull) + pull**2 * stratum.own.size)
            of_other += weight**2 * pull**2 * stratum.other.size
    clusters = 1 / math.fsum(share**2 for share in shares.values())
    squares = math.fsum(error**2 for error in errors.values())
    return Estimate(level, 1 / squared_weights, clusters, squares, of_own, of_other)


class Interval(NamedTuple):
    """The least and the most that a value can plausibly be."""

    low: float
    high: float

    def times(self, sign: int) -> "Interval":
        """Return the interval of the value, or of its negative."""
        return Interval(*sorted(sign * end for end in self))


def rate_difference(estimates: Estimates, factor: float) -> Interval:
    """Bound by how much the candidate's rate exceeds the control's."""
    arms = estimates.control, estimates.candidate
    dispersions = estimates.dispersions(lambda rate: rate * (1 - rate))
    ones, records = sum(arm.level * arm.records for arm in arms), sum(arm.records for arm in arms)
    has_few_failures = min(ones, records - ones) < _FEW_FAILURES  # a score fails with either

    def bounds(arm: Estimate) -> Interval:
        size = arm.records / arm.clusters
        assumed = min(1 + _ASSUMED_CORRELATION * (size - 1), _MOST_ASSUMED_DISPERSION)
        # At worst, each cluster fails as one. So the other arm's dispersion holds up to its size.
        borrowed = min(max(dispersions.values()), size)
        dispersion = max(1, dispersions[arm], borrowed, assumed if has_few_failures else 1)
        return _likely_rates(arm.level, arm.records / dispersion, factor)

    return _difference(estimates, bounds)


def amount_difference(estimates: Estimates, factor: float) -> Interval:
    """Bound by how much the candidate's mean amount exceeds the control's."""
    # Amounts are skewed, so the arm that has not met a large one yet scatters too little.
    dispersion = max(estimates.dispersions(lambda mean: mean**2).values())

    def bounds(arm: Estimate) -> Interval:
        ratio = math.exp(min(factor * math.sqrt(dispersion / arm.records), _LARGEST_EXPONENT))
        return Interval(arm.level / ratio, arm.level * ratio)

    return _difference(estimates, bounds)


def score_difference(estimates: Estimates, factor: float) -> Interval:
    """Bound by how much the candidate's mean exceeds the control's, for values of any range."""
    variance = max(estimates.dispersions(lambda _: 1).values())
    size = max(abs(estimates.control.level), abs(estimates.candidate.level))

    def bounds(arm: Estimate) -> Interval:
        # Scores that were all alike so far need not stay so: allow for one that is 0.
        least = size**2 * min(1 / arm.records, _MOST_ASSUMED_DEVIATION**2)
        error = factor * math.sqrt(max(variance, least) / arm.records)
        return Interval(arm.level - error, arm.level + error)

    return _difference(estimates, bounds)


def critical_value(estimates: Estimates, freedom: float, tests: int) -> float:
    """Return Robbins's normal mixture boundary in standard errors, widened as Student's t is.

    So many tests share the chance of a miss.
    """
    clusters = min(estimates.control.clusters, estimates.candidate.clusters)
    growth = clusters / _CLUSTERS_OF_PRIOR
    boundary = math.sqrt((1 + 1 / growth) * math.log((1 + growth) / (_ALPHA / tests) ** 2))
    return t_quantile(normal_tail(boundary), freedom)


def _likely_rates(rate: float, records: float, factor: float) -> Interval:
    """Return the binomial likelihood-ratio interval, which stays sound near 0 and 1."""

    def last_likely(unlikely: float) -> float:
        likely = rate
        for _ in range(_BISECTIONS):
            middle = (likely + unlikely) / 2
            is_likely = rate_deviations(rate, middle, records) <= factor
            likely, unlikely = (middle, unlikely) if is_likely else (likely, middle)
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
