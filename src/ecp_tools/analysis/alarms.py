"""Finds the alarms on one metric of an agent, for `ecp monitor` and `ecp drift` alike."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from math import inf
from typing import NamedTuple

from ecp_tools.analysis import changes
from ecp_tools.analysis.causes import find_causes
from ecp_tools.analysis.changes import Change
from ecp_tools.analysis.replay import (
    BAD_DAYS_FOR_ALARM,
    FULL_BASELINE_DAYS,
    MIN_BASELINE_DAYS,
    Baseline,
    Rise,
    possible_starts,
    replay,
    without_worst_days,
)
from ecp_tools.analysis.series import USUAL_DAYS, Observation, latest_days, mean
from ecp_tools.model.days import Day
from ecp_tools.model.metrics import metric_of
from ecp_tools.model.times import DAY_MS

DAYS_TO_LEARN = FULL_BASELINE_DAYS + BAD_DAYS_FOR_ALARM
_WEEK = 7
"""A level must have held this long for a further step to be news of its own."""
_DAYS_FOR_SHAPE = 90
_MOST_CALLS = 0.5
_MIN_UNUSED_DAYS, _TIMES_LONGEST_PAUSE = 4, 3


@dataclass(frozen=True, kw_only=True)
class Alarm(Change):
    """A lasting change for the worse. `cleared` is None while it is open."""

    raised: int
    cleared: int | None
    failed_records: tuple[str, ...] = ()
    """The ids of a few records that failed, if the ledger has their rows."""
    is_new: bool = False
    """Whether it was raised, or was found to have worsened, in the last three days."""
    fails: bool = False
    """Whether it fails the run."""


class Replayed(NamedTuple):
    """What the replay of one metric found."""

    alarms: list[Alarm]
    outage_days: list[int]
    is_learning: bool


def find_alarms(
    name: str,
    series: Sequence[Observation],
    days: Sequence[Day],
    accepted: Sequence[int],
    new_since: float = inf,
) -> Replayed:
    """Replay a metric's series, starting anew from each day on which its level was accepted.

    An alarm is marked new only for a further step that first showed from `new_since` on.
    """
    metric, alarms, outage_days = metric_of(name), [], []
    by_number = {day.number: day for day in days}
    for first, end in pairwise([None, *accepted, None]):
        start, stop = -inf if first is None else first, inf if end is None else end
        part = [each for each in series if start <= each.day < stop]
        is_learning = len(part) < DAYS_TO_LEARN
        measured = {each.day: by_number[each.day] for each in part}
        is_start_accepted = first is not None and bool(part) and part[0].value > _MOST_CALLS
        if metric.is_about_provider and not is_start_accepted:
            part = _with_assumed_baseline(part)
        found = replay(part, metric.scale)
        outage_days += [each.day for each in found.outage_days]
        rises = found.rises
        if metric.for_each:
            active = [day.number for day in days if day.number < stop]
            rises = [each for rise in rises for each in _while_in_use(rise, part, active)]
        for rise in rises:
            closed = rise if rise.cleared else rise._replace(cleared=end)
            alarms.append(_describe(name, closed, measured, new_since))
    return Replayed(alarms, outage_days, is_learning)


def day_to_accept(name: str, series: Sequence[Observation], day: int) -> int:
    """Return a day, from `day` on, whose acceptance would leave no alarm open on a metric."""
    scale = metric_of(name).scale
    while True:
        rises = replay([each for each in series if each.day >= day], scale).rises
        if not rises or (rise := rises[-1]).cleared is not None:
            return day
        # A level that went on rising would raise the alarm again.
        worsened_at = _latest_worsening(rise.baseline, rise.risen)
        is_sliding = not worsened_at and _start_of_slide(rise.baseline, rise.risen) is not None
        day = (rise.risen[-_WEEK:] if is_sliding else rise.risen[worsened_at:])[0].day


def _describe(name: str, rise: Rise, measured: Mapping[int, Day], new_since: float) -> Alarm:
    """Describe a rise by the days that were measured, of which an assumed baseline has none."""

    def days_of(observations: Sequence[Observation]) -> list[Day]:
        return [measured[each.day] for each in observations if each.day in measured]

    baseline, risen = rise.baseline, rise.risen
    worsened_at = _latest_worsening(baseline, risen)
    slide_start = _start_of_slide(baseline, risen[:worsened_at])
    start = slide_start or len(baseline.days)
    before, after = days_of(baseline.days[:start]), days_of([*baseline.days[start:], *risen])
    first = [day for day in after if day.number <= rise.raised]
    change = changes.describe(name, before, after, first=first, is_over=rise.cleared is not None)
    change = replace(change, shape="step" if slide_start is None else "slide")
    cleared = None if rise.cleared is None else rise.cleared * DAY_MS
    alarm = Alarm(**vars(change), raised=rise.raised * DAY_MS, cleared=cleared)
    if not worsened_at:
        return alarm
    held, worse = days_of(risen[:worsened_at]), days_of(risen[worsened_at:])
    latest = find_causes(name, held[-USUAL_DAYS:], worse[:_WEEK], latest_days(name, worse))
    named = {(cause.kind, cause.name) for cause in latest}
    known_at = _latest_worsening(baseline, [each for each in risen if each.day < new_since])
    has_just_worsened = rise.cleared is None and worsened_at > (known_at or 0) + _WEEK
    causes = *latest, *(each for each in alarm.causes if (each.kind, each.name) not in named)
    worsened = worse[0].number * DAY_MS
    return replace(alarm, worsened=worsened, causes=causes, is_new=has_just_worsened)


def _start_of_slide(baseline: Baseline, risen: Sequence[Observation]) -> int | None:
    """Return where a slide began, counted from the baseline's first day, or None for a step."""
    days = [*baseline.days, *risen[:_DAYS_FOR_SHAPE]]
    shape = changes.likeliest_shape(days, possible_starts(len(days)), baseline.noise)
    if not shape.is_slide:
        return None
    # A slide shows only once it is well under way, so its alarm may have dated it late.
    start = changes.slide_start_in_hindsight(days, shape, len(baseline.days), baseline.noise)
    return max(start, MIN_BASELINE_DAYS)


def _latest_worsening(baseline: Baseline, risen: Sequence[Observation]) -> int | None:
    """Return where a level that had risen and held last stepped up again, if it did."""
    found = None
    while starts := possible_starts(len(days := risen[found:]))[_WEEK:]:
        start = changes.likeliest_step(days, starts)
        held, worse = days[:start][-USUAL_DAYS:], days[start:][:USUAL_DAYS]
        lasts = mean(without_worst_days(worse)) - mean(held) >= baseline.scale.min_rise
        if not (lasts and baseline.is_clearly_worse(worse, held)):
            break
        around = [*held, *worse]
        if changes.likeliest_shape(around, possible_starts(len(around)), baseline.noise).is_slide:
            break
        found = (found or 0) + start
    return found


def _with_assumed_baseline(days: list[Observation]) -> list[Observation]:
    """Assume good days before a start at which most calls fail, lest that become the normal."""
    for first in range(min(MIN_BASELINE_DAYS, len(days) - BAD_DAYS_FOR_ALARM + 1)):
        if all(day.value > _MOST_CALLS for day in days[first : first + BAD_DAYS_FOR_ALARM]):
            start, records, _ = days[first]
            ages = range(FULL_BASELINE_DAYS, 0, -1)
            return [Observation(start - age, records, 0.0) for age in ages] + days[first:]
    return days


def _while_in_use(
    rise: Rise, series: Sequence[Observation], active: Sequence[int]
) -> Iterator[Rise]:
    """Cut a model's or a tool's rise where it went unused on the agent's `active` days."""
    when_raised = mean([day for day in series if rise.risen[0].day <= day.day <= rise.raised])
    still_bad = (rise.baseline.level + when_raised) / 2
    for stretch, unused_from in _stretches_of_use(rise, series, active):
        is_first = stretch[0].day <= rise.raised
        raised = rise.raised if is_first else _day_when_bad_again(stretch, still_bad)
        if raised is not None and raised != rise.cleared:
            risen = [day for day in stretch if day.day <= rise.risen[-1].day] or stretch
            yield Rise(rise.baseline, risen, raised, unused_from or rise.cleared)


def _stretches_of_use(
    rise: Rise, series: Sequence[Observation], active: Sequence[int]
) -> Iterator[tuple[list[Observation], int | None]]:
    """Yield a rise's stretches of use, each with the day on which it proved over, if it did."""
    # So many of the agent's days without a use show that it has stopped.
    uses = [bisect_left(active, day.day) for day in series if day.day <= rise.raised]
    longest_pause = max(later - earlier - 1 for earlier, later in pairwise(uses[-USUAL_DAYS:]))
    unused_days = max(_MIN_UNUSED_DAYS, _TIMES_LONGEST_PAUSE * longest_pause)
    last_day = active[-1] if rise.cleared is None else rise.cleared
    days = [day for day in series if rise.risen[0].day <= day.day <= last_day]
    next_uses = [*(day.day for day in days[1:]), last_day + 1]
    stretch = []
    for day, next_use in zip(days, next_uses, strict=True):
        stretch.append(day)
        deadline = bisect_left(active, day.day) + unused_days
        if day.day >= rise.raised and deadline < len(active) and active[deadline] < next_use:
            yield stretch, active[deadline]
            stretch = []
    if stretch:
        yield stretch, None


def _day_when_bad_again(stretch: Sequence[Observation], still_bad: float) -> int | None:
    records, total = 0, 0.0
    for count, day in enumerate(stretch, start=1):
        records, total = records + day.records, total + day.records * day.value
        if count >= BAD_DAYS_FOR_ALARM and total / records >= still_bad:
            return day.day
    return None
