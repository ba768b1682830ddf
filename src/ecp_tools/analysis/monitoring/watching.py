"""Replays one metric of one agent, starting anew from each day on which its level was accepted."""

from collections.abc import Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

from ecp_tools.analysis.monitoring.disuse import cut_at_disuse
from ecp_tools.analysis.monitoring.history import MIN_BASELINE_DAYS
from ecp_tools.analysis.monitoring.kinds import NAMED_KINDS, MetricKind
from ecp_tools.analysis.monitoring.measures import MEASURES
from ecp_tools.analysis.monitoring.replay import Rise, replay
from ecp_tools.analysis.monitoring.series import (
    BAD_DAYS_FOR_ALARM,
    DAYS_TO_LEARN,
    FULL_BASELINE_DAYS,
    Observation,
)

_MOST_CALLS = 0.5


class Watch(NamedTuple):
    """What the replays of one metric found."""

    rises: list[Rise]
    outage_days: list[Observation]
    is_learning: bool


def watch(
    kind: MetricKind, series: Sequence[Observation], accepted: Sequence[int], active: Sequence[int]
) -> Watch:
    """Replay a series. `active` holds the days on which the agent had any records."""
    rises: list[Rise] = []
    outage_days: list[Observation] = []
    for first, end in pairwise([None, *accepted, None]):
        span = -inf if first is None else first, inf if end is None else end
        days = [day for day in series if span[0] <= day.day < span[1]]
        is_learning = len(days) < DAYS_TO_LEARN
        is_start_accepted = first is not None and bool(days) and days[0].value > _MOST_CALLS
        if kind is MetricKind.PROVIDER_ERRORS and not is_start_accepted:
            days = _with_assumed_baseline(days)
        found = replay(days, MEASURES[kind].scale)
        outage_days += found.outage_days
        for rise in found.rises:
            spells = [rise]
            if kind in NAMED_KINDS:
                spells = list(cut_at_disuse(rise, days, [day for day in active if day < span[1]]))
            rises += [each if each.cleared else each._replace(cleared=end) for each in spells]
    return Watch(rises, outage_days, is_learning)


def _with_assumed_baseline(days: list[Observation]) -> list[Observation]:
    """Assume good days before a start at which most calls fail, lest that become the normal."""
    for first in range(min(MIN_BASELINE_DAYS, len(days) - BAD_DAYS_FOR_ALARM + 1)):
        if all(day.value > _MOST_CALLS for day in days[first : first + BAD_DAYS_FOR_ALARM]):
            start, records, _ = days[first]
            ages = range(FULL_BASELINE_DAYS, 0, -1)
            return [Observation(start - age, records, 0.0) for age in ages] + days[first:]
    return days
