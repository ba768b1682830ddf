"""Looks at a series after each of its days, as a nightly job would have.

No decision uses a later day, so a replay that stops early raises the same alarms up to then.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ecp_tools.analysis.monitoring.history import MIN_BASELINE_DAYS, History
from ecp_tools.analysis.monitoring.onsets import (
    Baseline,
    Onset,
    find_better_level,
    find_onset,
    onset_of_outages,
)
from ecp_tools.analysis.monitoring.outages import RECENT_DAYS, USUAL_DAYS, OutageFilter
from ecp_tools.analysis.monitoring.recovery import recovered_days
from ecp_tools.analysis.monitoring.series import Observation, Scale


class Rise(NamedTuple):
    """A lasting rise, with the days on which its alarm was raised and cleared."""

    baseline: Baseline
    risen: Sequence[Observation]
    """The days from its start until its end, or until the end of the series."""
    raised: int
    cleared: int | None


class Replay(NamedTuple):
    """All that the nightly looks at a series found."""

    rises: list[Rise]
    outage_days: list[Observation]


def replay(days: Sequence[Observation], scale: Scale) -> Replay:
    """Return every rise and every outage of a series."""
    history, outages, rises = History(scale), OutageFilter(scale), []
    first_days, upcoming = days[:MIN_BASELINE_DAYS], iter(days)
    recent: deque[Observation] = deque(maxlen=RECENT_DAYS)
    for day in upcoming:
        recent.append(day)
        usual = history.days[-USUAL_DAYS:] if len(history.days) >= len(first_days) else first_days
        history.extend(outages.admit(day, usual))
        splits = history.splits()
        if frequent := outages.take_back_frequent(recent[0].day):
            onset = onset_of_outages(history, frequent, scale)
            if onset is None:  # it has been like this from the start, so this is its normal
                history = History(scale, sorted([*history.days, *frequent]))
                continue
        else:
            onset = find_onset(history, splits, scale) if splits else None
        if onset:
            rise, recovered = _follow(onset, day.day, upcoming, scale)
            rises.append(rise)
            history = History(scale, [*onset.baseline.days, *recovered])
            outages.forget_streak()
        elif splits and (better := find_better_level(history, splits, scale)):
            history = History(scale, better)
    return Replay(rises, outages.outage_days)


def _follow(
    onset: Onset, raised: int, upcoming: Iterator[Observation], scale: Scale
) -> tuple[Rise, Sequence[Observation]]:
    """Take days until the level is back, and return the rise and the good days after it."""
    risen = list(onset.risen)
    for day in upcoming:
        risen.append(day)
        if good := recovered_days(risen, onset.baseline, scale):
            return Rise(onset.baseline, risen[:-good], raised, day.day), risen[-good:]
    return Rise(onset.baseline, risen, raised, None), ()
