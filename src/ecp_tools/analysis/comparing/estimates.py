"""Estimates the levels of two arms over the same strata, and how far luck moves each.

It takes bare numbers. Both arms weigh a stratum alike, as Mantel and Haenszel do, so what a
stratum does to both cancels in their difference.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, Self, TypeAlias


class Count(NamedTuple):
    """A number of records, and what they add up to."""

    records: float = 0
    total: float = 0

    @classmethod
    def sum(cls, counts: Iterable[Self]) -> Self:
        """Add up counts."""
        return cls(*map(math.fsum, zip(*counts, strict=True)))

    @property
    def mean(self) -> float:
        """Return the total per record."""
        return self.total / self.records

    def plus(self, other: "Count") -> "Count":
        """Add another count."""
        return Count(self.records + other.records, self.total + other.total)


Arm: TypeAlias = Mapping[Hashable, Mapping[Hashable, Count]]
"""For each stratum, the counts of its clusters. The records of a cluster share their luck."""


class Scatter(NamedTuple):
    """How far an arm's clusters lie from the fit, and how far independent records would."""

    squares: float
    own: float
    """The squares to expect for each unit of variance of the arm's own records."""
    other: float
    """The same for the other arm's, whose luck enters through the means of the strata."""

    def dispersion(self, own_variance: float, other_variance: float) -> float:
        """Return how many times more the clusters scatter than independent records would."""
        expected = self.own * own_variance + self.other * other_variance
        return self.squares / expected if expected > 0 else 0.0


class Estimate(NamedTuple):
    """One arm's level, and what its certainty rests on."""

    level: float
    scatter: Scatter
    records: float
    """As many records of equal weight would give the level as exactly."""
    clusters: float
    """The same for clusters."""


class Estimates(NamedTuple):
    """Both arms' estimates. `spare_clusters` are those left to show scatter after the fit."""

    control: Estimate
    candidate: Estimate
    spare_clusters: int


class _Stratum(NamedTuple):
    """A stratum's sums, as one of the arms sees it."""

    own: Count
    other: Count

    @property
    def weight(self) -> float:
        return self.own.records * self.other.records / (self.own.records + self.other.records)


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
        name: _Stratum(Count.sum(arm[name].values()), Count.sum(other[name].values()))
        for name in arm
    }
    all_weight = math.fsum(each.weight for each in strata.values())
    level = math.fsum(each.weight * each.own.mean for each in strata.values()) / all_weight
    other_level = math.fsum(each.weight * each.other.mean for each in strata.values()) / all_weight
    errors: dict[Hashable, float] = defaultdict(float)
    shares: dict[Hashable, float] = defaultdict(float)
    squared_weights = of_own = of_other = 0.0
    for name, stratum in strata.items():
        both = stratum.own.plus(stratum.other)
        fitted = both.mean + (level - other_level) * stratum.other.records / both.records
        weight = stratum.weight / all_weight / stratum.own.records  # of one record
        squared_weights += stratum.own.records * weight**2
        for cluster, (records, total) in arm[name].items():
            errors[cluster] += weight * (total - records * fitted)
            shares[cluster] += weight * records
            # A cluster pulls its stratum's mean towards itself, which hides some of its luck.
            pull = records / both.records
            of_own += weight**2 * (records * (1 - 2 * pull) + pull**2 * stratum.own.records)
            of_other += weight**2 * pull**2 * stratum.other.records
    return Estimate(
        level=level,
        scatter=Scatter(math.fsum(error**2 for error in errors.values()), of_own, of_other),
        records=1 / squared_weights,
        clusters=1 / math.fsum(share**2 for share in shares.values()),
    )
