"""Finds the pauses that break an agent's own rhythm, or are far too long for one without any."""

from collections.abc import Sequence
from itertools import islice, pairwise
from statistics import median_high
from typing import NamedTuple

from ecp_tools.analysis.alarms import Alarm
from ecp_tools.analysis.series import DateRange
from ecp_tools.model.metrics import SILENCE
from ecp_tools.model.times import DAY_MS, WEEK_DAYS, overlap

_MIN_SILENT_DAYS = 3
"""Hosts upload late, so a shorter silence proves nothing."""
_RHYTHM_GAPS, _MANY_GAPS = 60, 30
_MIN_GAPS, _MIN_SPAN_DAYS = 3, 9
_GAPS_PER_EXCEPTION, _GAP_TOLERANCE = 14, 0.15
_GAPS_WITHOUT_RHYTHM, _DAYS_WITHOUT_RHYTHM, _TIMES_WITHOUT_RHYTHM = 10, 60, 4
_MIN_WEEKS, _REPEATED_DAYS = 3, 0.8


class PauseEvents(NamedTuple):
    """What events say of an agent's pauses."""

    outages: Sequence[range] = ()
    accepted: Sequence[int] = ()
    """The days on which all metrics were accepted. That closes a silence, but foresees none."""
    accepted_by_name: Sequence[int] = ()


class _Pause(NamedTuple):
    """The days without records that follow an active day."""

    after_day: int
    length: int
    is_usual: bool
    """False if it raised an alarm, or an outage explains it. It then says nothing of the rhythm."""


class Rhythm(NamedTuple):
    """The silences of an agent, and whether it now has a rhythm that a pause could break."""

    silences: list[Alarm]
    """Each has the longest usual pause as `before`, and its own length as `after`, in days."""
    is_regular: bool


def find_silences(active: Sequence[int], last_day: int, events: PauseEvents) -> Rhythm:
    """Judge each pause between the active days, and the one from the latest to `last_day`."""
    silences: list[Alarm] = []
    pauses: list[_Pause] = []
    for day, next_day in pairwise([*active, last_day + 1]):
        pause = range(day + 1, next_day)
        has_outage = any(overlap(pause, outage) for outage in events.outages)
        silence = _judge(pause, pauses[-_RHYTHM_GAPS:], events, last_day)
        if silence:
            silences.append(silence)
        is_accepted = any(each in pause for each in events.accepted)
        pauses.append(_Pause(day, len(pause), is_accepted or not (silence or has_outage)))
    return Rhythm(silences, _has_rhythm(pauses[-_RHYTHM_GAPS - 1 : -1]))


def _judge(
    pause: range, earlier: Sequence[_Pause], events: PauseEvents, last_day: int
) -> Alarm | None:
    if len(pause) < _MIN_SILENT_DAYS:
        return None
    longest = max((each.length for each in earlier if each.is_usual), default=0)
    if _has_rhythm(earlier):
        allowed = max(_MIN_SILENT_DAYS - 1, 2 * longest + 1)
    elif len(earlier) >= _GAPS_WITHOUT_RHYTHM:
        allowed = max(_DAYS_WITHOUT_RHYTHM, _TIMES_WITHOUT_RHYTHM * longest)
    else:
        return None
    unexcused = (day for day in pause if not any(day in outage for outage in events.outages))
    raised = next(islice(unexcused, allowed, None), None)
    if raised is None or any(pause.start <= day <= raised for day in events.accepted_by_name):
        return None
    resumed = [pause.stop] if pause.stop <= last_day else []
    cleared = min([*resumed, *(day for day in events.accepted if day >= raised)], default=None)
    length = min(pause.stop, cleared or pause.stop) - pause.start
    return Alarm(
        metric=SILENCE,
        since=pause.start * DAY_MS,
        time=pause.start * DAY_MS,
        raised=raised * DAY_MS,
        cleared=None if cleared is None else cleared * DAY_MS,
        before=longest,
        before_days=DateRange(earlier[0].after_day * DAY_MS, (pause.start - 1) * DAY_MS),
        after=length,
        after_days=DateRange(pause.start * DAY_MS, (pause.start + length - 1) * DAY_MS),
    )


def _has_rhythm(pauses: Sequence[_Pause]) -> bool:
    """Say whether an agent runs at about even intervals, or on the same days of each week."""
    gaps = sorted(pause.length + 1 for pause in pauses if pause.is_usual)
    if len(gaps) < _MIN_GAPS or sum(gaps) < _MIN_SPAN_DAYS:
        return False
    typical = median_high(gaps)
    exceptions = sum(abs(gap - typical) > _GAP_TOLERANCE * typical for gap in gaps)
    is_even = exceptions <= len(gaps) // _GAPS_PER_EXCEPTION
    never_misses_two = len(gaps) >= _MANY_GAPS and gaps[-1] <= 2 * gaps[0]
    return is_even or never_misses_two or _repeats_weekly(pauses)


def _repeats_weekly(pauses: Sequence[_Pause]) -> bool:
    first, last = pauses[0].after_day, pauses[-1].after_day + pauses[-1].length + 1
    if last - first < _MIN_WEEKS * WEEK_DAYS:
        return False
    active = {last, *(pause.after_day for pause in pauses)}
    unusual = [range(p.after_day + 1, p.after_day + 1 + p.length) for p in pauses if not p.is_usual]
    # Each pair of days that lie a week apart, by its earlier day, if either day is active.
    starts = {day - back for day in active for back in (0, WEEK_DAYS)}
    pairs = [
        (day in active, day + WEEK_DAYS in active)
        for day in starts
        if first <= day <= last - WEEK_DAYS
        and not any(day in gap or day + WEEK_DAYS in gap for gap in unusual)
    ]
    return len(pairs) >= _MIN_GAPS and sum(map(all, pairs)) >= _REPEATED_DAYS * len(pairs)
