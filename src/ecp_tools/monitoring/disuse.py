"""Clears the alarm of a model or a tool that is no longer used, for as long as it is not."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

from ecp_tools.monitoring.outages import USUAL_DAYS
from ecp_tools.monitoring.replay import Rise
from ecp_tools.monitoring.series import BAD_DAYS_FOR_ALARM, Observation, mean

_MIN_UNUSED_DAYS = 4
_TIMES_LONGEST_PAUSE = 3


def cut_at_disuse(
    rise: Rise, series: Sequence[Observation], active: Sequence[int]
) -> Iterator[Rise]:
    """Yield the spells of a rise. `active` holds the days on which the agent had any records."""
    before = rise.baseline.level
    up_to_alarm = [day for day in series if day.day <= rise.raised]
    still_bad = (before + mean([day for day in up_to_alarm if day.day >= rise.risen[0].day])) / 2
    positions = [bisect_left(active, day.day) for day in up_to_alarm[-USUAL_DAYS:]]
    longest_pause = max(later - earlier - 1 for earlier, later in pairwise(positions))
    unused_days = max(_MIN_UNUSED_DAYS, _TIMES_LONGEST_PAUSE * longest_pause)

    last = active[-1] if rise.cleared is None else rise.cleared
    days = [day for day in series if rise.risen[0].day <= day.day <= last]
    spell: list[Observation] = []
    raised: int | None = rise.raised
    for day, following in zip(days, [*days[1:], None], strict=True):
        spell.append(day)
        is_back = len(spell) >= BAD_DAYS_FOR_ALARM and mean(spell) >= still_bad
        if raised is None and is_back and day.day != rise.cleared:
            raised = day.day
        deadline = bisect_left(active, day.day) + unused_days
        is_unused = deadline < len(active) and active[deadline] < (
            following.day if following else last + 1
        )
        if is_unused and day.day >= rise.raised:
            if raised is not None:
                yield rise._replace(risen=spell, raised=raised, cleared=active[deadline])
            spell, raised = [], None
    if raised is not None:
        risen = [day for day in spell if day.day <= rise.risen[-1].day]
        yield rise._replace(risen=risen or spell, raised=raised)
