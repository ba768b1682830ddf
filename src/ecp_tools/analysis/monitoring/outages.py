"""Sets aside one or two very bad days in a row, so that they neither raise nor hide an alarm."""

import math
from collections.abc import Sequence
from operator import attrgetter

from ecp_tools.analysis.monitoring.series import (
    BAD_DAYS_FOR_ALARM,
    Observation,
    Scale,
    typical_records,
)

USUAL_DAYS = 28
RECENT_DAYS, _TOO_MANY_OUTAGE_DAYS = 14, 7
_BAD_DEVIATIONS = 2.0
_OUTAGE_DEVIATIONS = 4.5
# An outage beside a day of mere bad luck is still an outage.
_LEAST_SHARE_OF_OUTAGE = 0.35
# Five in six normal values lie within 1.38 deviations. The median distance would miss a long tail.
_MOST_VALUES, _THEIR_DEVIATIONS = 5 / 6, 1.38


class OutageFilter:
    """Takes days in order, and holds back very bad ones until it is known whether they last."""

    def __init__(self, scale: Scale) -> None:
        self._scale = scale
        self._outage_days: list[Observation] = []
        self._held: list[Observation] = []
        self._bad_streak: list[float] = []
        self._values: dict[int, float] = {}

    @property
    def outage_days(self) -> list[Observation]:
        """Return the days that were set aside, with any that are still held."""
        return self._outage_days + self._held

    def admit(self, day: Observation, usual: Sequence[Observation]) -> list[Observation]:
        """Return the days that now count: none, this one, or also those that were held.

        A weekday that is bad for the third week running is part of the routine, and counts.
        """
        self._values[day.day] = day.value
        deviations = _deviations(day, usual, self._scale)
        if deviations < _BAD_DEVIATIONS:
            self._outage_days += self._held
            self._held, self._bad_streak = [], []
            return [day]
        self._bad_streak.append(deviations)
        halfway = (day.value + _median(usual)) / 2
        is_weekly = all(self._values.get(day.day - ago, -math.inf) >= halfway for ago in (7, 14))
        is_outage = self._held or (deviations >= _OUTAGE_DEVIATIONS and not is_weekly)
        if self._has_lasted() or not is_outage:
            admitted, self._held = [*self._held, day], []
            return admitted
        self._held.append(day)
        return []

    def take_back_frequent(self, first_day: int) -> list[Observation]:
        """Give up the outage days from `first_day` on, if they are too many to be bad luck."""
        recent = [day for day in self.outage_days[-RECENT_DAYS:] if day.day >= first_day]
        if len(recent) < _TOO_MANY_OUTAGE_DAYS:
            return []
        self._outage_days, self._held = self.outage_days[: -len(recent)], []
        return recent

    def forget_streak(self) -> None:
        """Start afresh after an alarm, whose days did not pass through here."""
        self._outage_days, self._held, self._bad_streak = self.outage_days, [], []

    def _has_lasted(self) -> bool:
        latest = self._bad_streak[-BAD_DAYS_FOR_ALARM:]
        least_allowed = min(_OUTAGE_DEVIATIONS, _LEAST_SHARE_OF_OUTAGE * max(latest))
        return len(latest) == BAD_DAYS_FOR_ALARM and min(latest) >= least_allowed


def without_worst_days(days: Sequence[Observation]) -> list[Observation]:
    """Leave out as many of the worst days as an outage can have."""
    return sorted(days, key=attrgetter("value"))[: 1 - BAD_DAYS_FOR_ALARM]


def _median(days: Sequence[Observation]) -> float:
    return sorted([day.value for day in days])[len(days) // 2]


def _deviations(day: Observation, usual: Sequence[Observation], scale: Scale) -> float:
    """Say by how many standard deviations a day is worse than the usual ones, or 0 if by little."""
    median = _median(usual)
    if day.value - median <= scale.min_rise:
        return 0.0
    distances = sorted([abs(each.value - median) for each in usual])
    deviation = distances[int((len(usual) - 1) * _MOST_VALUES)] / _THEIR_DEVIATIONS
    deviation *= math.sqrt(max(1, typical_records(usual) / day.records))
    if not scale.is_guess:
        level = max(median, scale.min_rise)
        deviation = max(deviation, math.sqrt(scale.record_variance(level) / day.records))
    return (day.value - median) / max(deviation, scale.min_rise / 2)
