"""Keeps the days that count, and finds cheaply where their level may have changed."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from ecp_tools.analysis.monitoring.noise import swing_inflation
from ecp_tools.analysis.monitoring.outages import USUAL_DAYS
from ecp_tools.analysis.monitoring.series import (
    FULL_BASELINE_DAYS,
    Observation,
    Scale,
    typical_records,
)

WINDOWS = (3, 4, 5, 7, 10, 14, 20, 28, 40, 56, 80, 120)
MAX_BASELINE_DAYS = 180
MIN_BASELINE_DAYS = 3
_COLLAPSE_IN_MIN_RISES = 10


def possible_starts(days: int) -> range:
    """Return the positions at which a rise can begin among so many days."""
    return range(MIN_BASELINE_DAYS, days - WINDOWS[0] + 1)


class Split(NamedTuple):
    """A baseline of the days `start:at`, and a window of all those after it."""

    start: int
    at: int
    before: float
    rise: float
    strength: float
    """The rise in standard deviations, if days were independent. That overstates it."""


class History:
    """Days in order, with running sums, so that comparing any two stretches costs the same."""

    def __init__(self, scale: Scale, days: Iterable[Observation] = ()) -> None:
        self.days: list[Observation] = []
        self._scale = scale
        self._weights, self._values, self._squares = [0.0], [0.0], [0.0]
        self._jumps = [0.0]
        self.extend(days)

    def extend(self, days: Iterable[Observation]) -> None:
        """Append days. None weighs more than a typical one, since its records share their luck."""
        for day in days:
            self.days.append(day)
            weight = min(day.records, typical_records(self.days[-USUAL_DAYS:]))
            self._jumps.append(self._jumps[-1] + self._squared_jump(weight))
            self._weights.append(self._weights[-1] + weight)
            self._values.append(self._values[-1] + weight * day.value)
            self._squares.append(self._squares[-1] + weight * day.value**2)

    def splits(self) -> list[Split]:
        """Return the splits at which the level moves, either way, by enough to matter."""
        weights, values, end = self._weights, self._values, len(self.days)
        found = []
        for window in WINDOWS:
            if (at := end - window) < MIN_BASELINE_DAYS:
                break
            start = max(0, at - MAX_BASELINE_DAYS)
            before = (values[at] - values[start]) / (weights[at] - weights[start])
            rise = (values[end] - values[at]) / (weights[end] - weights[at]) - before
            min_rises = 1 if at >= FULL_BASELINE_DAYS else _COLLAPSE_IN_MIN_RISES
            if abs(rise) >= min_rises * self._scale.min_rise:
                found.append(Split(start, at, before, rise, rise / self._error(start, at, before)))
        return found

    def _squared_jump(self, weight: float) -> float:
        """Return what the newest day and its neighbour say of the variance of one record."""
        if len(self.days) < 2:
            return 0.0
        weight_before = self._weights[-1] - self._weights[-2]
        return (self.days[-1].value - self.days[-2].value) ** 2 / (1 / weight + 1 / weight_before)

    def _error(self, start: int, at: int, before: float) -> float:
        """Estimate the standard error of a rise, erring on the low side."""
        days, window = at - start, len(self.days) - at
        weight_before = self._weights[at] - self._weights[start]
        weight_after = self._weights[-1] - self._weights[at]
        scatter = (self._squares[at] - self._squares[start] - weight_before * before**2) / days
        least = self._scale.record_variance(before) if self._scale.is_rate else 1e-6
        # A swing shows as neighbours that differ less than days in general do.
        between_neighbours = (self._jumps[at] - self._jumps[start + 1]) / (days - 1)
        swing = max(0.0, scatter * (1 - 1 / math.sqrt(days)) - between_neighbours)
        variance = max(scatter, least) + swing * (swing_inflation(window) - 1)
        return math.sqrt(variance * (1 / weight_before + 1 / weight_after))
