"""Decides how much each session counts."""

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import mul
from typing import NamedTuple, Self

_OUTLIER_RATIO = 2.25


class Sample(NamedTuple):
    """The sessions that a test sees, oldest first."""

    indexes: list[int]
    """Where each session stands in the whole series."""
    weights: list[float]
    rates: list[float]

    def without(self, start: int, stop: int) -> Self:
        """Return the sample with the sessions `start:stop` left out."""
        return self._replace(
            indexes=self.indexes[:start] + self.indexes[stop:],
            weights=self.weights[:start] + self.weights[stop:],
            rates=self.rates[:start] + self.rates[stop:],
        )

    def mirrored(self) -> Self:
        """Return the sample with failure and success swapped, so that a fall becomes a rise."""
        return self._replace(rates=[1 - rate for rate in self.rates])


def weigh(sizes: Sequence[int], rates: Sequence[float]) -> Sample:
    """Leave out a lone outlier, so that one outage is no trend, and weigh the other sessions."""
    indexes, sizes, rates = list(range(len(sizes))), list(sizes), list(rates)
    if (outlier := _lone_outlier(sizes, rates)) is not None:
        del indexes[outlier], sizes[outlier], rates[outlier]
    return Sample(indexes, effective_sizes(sizes, overdispersion(sizes, rates)), rates)


def weighted_mean(weights: Sequence[float], rates: Sequence[float]) -> float:
    """Return the rate of the sessions taken together."""
    total: float = sum(map(mul, weights, rates))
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


def effective_sizes(sizes: Sequence[int], correlation: float) -> list[float]:
    """Return how many independent records each session is worth."""
    return [size / (1 + (size - 1) * correlation) for size in sizes]


def _lone_outlier(sizes: list[int], rates: list[float]) -> int | None:
    """Find the session, if any, that is far more surprising than every other."""
    total, pooled = sum(sizes), weighted_mean(sizes, rates)
    # The divisor allows for a large session having pulled the pooled rate towards itself.
    surprises = [
        (rate - pooled) ** 2 * size / (total - size)
        for size, rate in zip(sizes, rates, strict=True)
    ]
    suspect = surprises.index(max(surprises))
    usual = (pooled * total - sizes[suspect] * rates[suspect]) / (total - sizes[suspect])
    distances = [
        abs(rate - usual) * math.sqrt(size) for size, rate in zip(sizes, rates, strict=True)
    ]
    distance = distances.pop(suspect)
    return suspect if distance > _OUTLIER_RATIO * max(distances) else None
