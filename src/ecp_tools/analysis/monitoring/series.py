"""Defines a metric's daily series as bare numbers, in which higher is always worse."""

import math
from collections.abc import Sequence
from typing import NamedTuple

BAD_DAYS_FOR_ALARM = 3
"""Fewer bad days in a row are an outage."""
FULL_BASELINE_DAYS = 7
"""A shorter baseline lacks some weekdays, so it is good only for finding a collapse."""
DAYS_TO_LEARN = FULL_BASELINE_DAYS + BAD_DAYS_FOR_ALARM


class Observation(NamedTuple):
    """One day's mean of a metric, and the number of records behind it."""

    day: int
    records: int
    value: float


class Scale(NamedTuple):
    """How a metric scatters, and what it takes to raise an alarm on it."""

    min_rise: float
    """The smallest rise that matters."""
    alpha: float
    """The p-value that raises an alarm on an agent with a long history."""
    record_deviation: float | None = None
    """The standard deviation of one record, or None for a rate, whose level gives it."""
    is_guess: bool = False
    """Whether that is only a first guess. Otherwise no days are taken to scatter less."""

    @property
    def is_rate(self) -> bool:
        """Say whether the values are shares of records."""
        return self.record_deviation is None

    @property
    def trust_in_variance(self) -> int:
        """Return how many days of evidence `record_variance` is worth."""
        return 2 if self.is_guess else 6

    def record_variance(self, level: float) -> float:
        """Return the variance of one record at a level."""
        if self.record_deviation is not None:
            return self.record_deviation**2
        # A rate that has always been 0 or 1 need not stay so.
        rate = min(max(level, self.min_rise / 3), 1 - self.min_rise / 3)
        return rate * (1 - rate)


def mean(days: Sequence[Observation]) -> float:
    """Return the level of some days, in which each record counts the same."""
    return math.fsum([day.records * day.value for day in days]) / records_in(days)


def records_in(days: Sequence[Observation]) -> int:
    """Count the records of some days."""
    return sum([day.records for day in days])


def typical_records(days: Sequence[Observation]) -> int:
    """Return the median number of records in a day."""
    return sorted([day.records for day in days])[len(days) // 2]
