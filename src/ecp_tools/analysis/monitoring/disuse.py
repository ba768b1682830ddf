"""Clears the alarm of a model or a tool that is no longer used, for as long as it is not."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ecp_tools.analysis.monitoring.outages import USUAL_DAYS
from ecp_tools.analysis.monitoring.replay import Rise
from ecp_tools.analysis.monitoring.series import BAD_DAYS_FOR_ALARM, Observation, mean

_MIN_UNUSED_DAYS = 4
_TIMES_LONGEST_PAUSE = 3


def cut_at_disuse(
    rise: Rise, series: Sequence[Observation], active: Sequence[int]
) -> Iterator[Rise]:
    """Yield a rise for each spell of use. `active` holds the days on which the agent ran."""
    when_raised = mean([day for day in series if rise.risen[0].day <= day.day <= rise.raised])
    still_bad = (rise.baseline.level + when_raised) / 2
    for spell, unused_from in _spells(rise, series, active):
        is_first = spell[0].day <= rise.raised
        raised = rise.raised if is_first else _day_when_bad_again(spell, still_bad)
        if raised is not None and raised != rise.cleared:
            risen = [day for day in spell if day.day <= rise.risen[-1].day] or spell
            yield Rise(rise.baseline, risen, raised, unused_from or rise.cleared)


def _spells(
    rise: Rise, series: Sequence[Observation], active: Sequence[int]
) -> Iterator[tuple[list[Observation], int | None]]:
    """Yield a rise's spells of use, each with the day on which it proved to be over, if it did."""
    patience = _patience([day for day in series if day.day <= rise.raised], active)
    last_day = active[-1] if rise.cleared is None else rise.cleared
    days = [day for day in series if rise.risen[0].day <= day.day <= last_day]
    next_uses = [*(day.day for day in days[1:]), last_day + 1]
    spell = []
    for day, next_use in zip(days, next_uses, strict=True):
        spell.append(day)
        deadline = bisect_left(active, day.day) + patience
        if day.day >= rise.raised and deadline < len(active) and active[deadline] < next_use:
            yield spell, active[deadline]
            spell = []
    if spell:
        yield spell, None


def _patience(uses: Sequence[Observation], active: Sequence[int]) -> int:
    """Return how many of the agent's days without a use show that it has stopped."""
    positions = [bisect_left(active, day.day) for day in uses[-USUAL_DAYS:]]
    longest_pause = max(later - earlier - 1 for earlier, later in pairwise(positions))
    return max(_MIN_UNUSED_DAYS, _TIMES_LONGEST_PAUSE * longest_pause)


def _day_when_bad_again(spell: Sequence[Observation], still_bad: float) -> int | None:
    records, total = 0, 0.0
    for count, day in enumerate(spell, start=1):
        records, total = records + day.records, total + day.records * day.value
        if count >= BAD_DAYS_FOR_ALARM and total / records >= still_bad:
            return day.day
    return None
