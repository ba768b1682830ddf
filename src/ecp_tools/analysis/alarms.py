"""Finds the alarms on one metric of an agent, for `ecp monitor` and `ecp drift` alike."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import inf
from typing import NamedTuple

from ecp_tools.analysis import changes, thresholds
from ecp_tools.analysis.causes import find_causes
from ecp_tools.analysis.changes import Change
from ecp_tools.analysis.mix import is_negligible, is_shift_of_mix, models_and_tools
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
from ecp_tools.analysis.series import (
    USUAL_DAYS,
    Observation,
    is_higher_better,
    latest_days,
    level_over,
    mean,
    on_own_scale,
    series_of,
)
from ecp_tools.analysis.thresholds import Breach
from ecp_tools.model.days import Component, Day
from ecp_tools.model.examples import Example
from ecp_tools.model.metrics import DOWN, WAYS_TO_BE_DOWN, Metric
from ecp_tools.model.times import DAY_MS, WEEK_DAYS
from ecp_tools.model.totals import Mean

DAYS_TO_LEARN = FULL_BASELINE_DAYS + BAD_DAYS_FOR_ALARM
"""A level must have held this long for a further step to be news of its own."""
_DAYS_FOR_SHAPE = 90
_TIMES_LONGEST_PAUSE = 3
_BY_RUNS = ("usage", "traffic", "steps")


@dataclass(frozen=True, kw_only=True)
class Alarm(Change):
    """A lasting change for the worse. `cleared` is None while it is open."""

    raised: int
    cleared: int | None
    counts: str | None = None
    """What `down` or `traffic` counts: "runs", "calls" or "model calls"."""
    is_direction_known: bool = True
    """False for a score of which neither the settings nor its labels tell which way is better."""
    examples: tuple[Example, ...] = ()
    """The worst few runs or sessions of its `after_days`, while it is open."""
    failed_records: tuple[str, ...] = ()
    """The ids of a few records that failed, if the ledger has their rows."""
    is_new: bool = False
    """Whether this is the first night to show it, or to show that it has worsened."""
    fails: bool = False
    """Whether it fails the run."""


class AgentContext(NamedTuple):
    """What is known of one agent, beside its days. Those are counted from 1 January 1970."""

    accepted: Callable[[str], Sequence[int]]
    """Gives the days from which a metric's level is a new normal."""
    active: Sequence[int]
    """The days on which it has records."""
    calendar: Sequence[int] = ()
    """The days that are over, with or without records, less declared and providers' outages."""
    higher_is_better: Mapping[str, bool] = {}
    """What the settings say of scores."""
    new_since: float = inf
    """An alarm is marked new if a further step first showed from this day on."""


class MetricAlarms(NamedTuple):
    """What the replay of one metric found. No two of its alarms are open at once."""

    alarms: list[Alarm]
    outage_days: list[int]
    is_learning: bool
    last_day: int
    """The latest that states the metric."""


def find_alarms(metric: Metric, days: Sequence[Day], context: AgentContext) -> MetricAlarms | None:
    """Replay a metric if the days state it, starting anew wherever its level was accepted."""
    if metric.name == DOWN.name:
        return _find_down(days, context)
    first_with_runs = next((day.number for day in days if day.totals.runs), inf)
    if metric.kind in _BY_RUNS:  # it counts sessions or calls before the first run, and never after
        days = [day for day in days if day.totals.runs or day.number < first_with_runs]
    if not (series := series_of(metric, days)):
        return None
    stated = {each.day for each in series}
    days, alarms, outage_days = [day for day in days if day.number in stated], list[Alarm](), []
    starts, active = set(_accepted_days(metric, context)), set(context.active)
    if metric.kind in _BY_RUNS and days[0].number < first_with_runs < inf:
        starts.add(int(first_with_runs))
    found: Iterable[Alarm]
    for first, end in pairwise([None, *sorted(starts), None]):
        start, stop = -inf if first is None else first, inf if end is None else end
        part = [day for day in days if start <= day.number < stop]
        if find := thresholds.RULES.get(metric.kind):
            calendar = {n: n in active for n in context.calendar if start <= n < stop}
            found = (_describe_breach(metric, breach) for breach in find(metric, part, calendar))
        else:
            own = [each for each in series if start <= each.day < stop]
            so_far = context._replace(active=[number for number in context.active if number < stop])
            found, set_aside = _by_test(metric, part, own, so_far, is_accepted=first is not None)
            outage_days += set_aside
        alarms += (_closed_by(end, alarm) for alarm in found)
    is_learning = len(part) < DAYS_TO_LEARN
    return MetricAlarms(_one_at_a_time(alarms), outage_days, is_learning, series[-1].day)


def day_to_accept(metric: Metric, days: Sequence[Day], context: AgentContext, day: int) -> int:
    """Return a day, from `day` on, whose acceptance would leave no alarm open on a metric."""
    while True:
        replayed = find_alarms(metric, days, context._replace(accepted=lambda _: [day]))  # noqa: B023
        if not (replayed and replayed.alarms) or (alarm := replayed.alarms[-1]).cleared:
            return day
        # A level that went on rising would raise the alarm again.
        is_sliding = alarm.shape == "slide" and not alarm.worsened
        later = (
            days[-WEEK_DAYS:][0].number if is_sliding else (alarm.worsened or alarm.since) // DAY_MS
        )
        day = max(day + 1, later)


def _accepted_days(metric: Metric, context: AgentContext) -> list[int]:
    names = metric.name, *metric.accepted_with
    return sorted({day for name in names for day in context.accepted(name)})


def _closed_by(day: int | None, alarm: Alarm) -> Alarm:
    return alarm if alarm.cleared or day is None else replace(alarm, cleared=day * DAY_MS)


def _one_at_a_time(alarms: Iterable[Alarm]) -> list[Alarm]:
    """Hold each alarm back while an earlier one is open. Of two, the more exact comes first."""
    shown: list[Alarm] = []
    for alarm in sorted(alarms, key=lambda each: (each.raised, each.component is None)):
        if shown and (shown[-1].cleared or inf) >= (alarm.cleared or inf):
            continue
        free_from = (shown[-1].cleared or 0) if shown else 0
        shown.append(replace(alarm, raised=max(alarm.raised, free_from)))
    return shown


# Alarms by a rule


def _find_down(days: Sequence[Day], context: AgentContext) -> MetricAlarms | None:
    """Look for mostly failed runs, and mostly failed calls. Accepting their level excuses them."""
    alarms: list[Alarm] = []
    for counts, metric in WAYS_TO_BE_DOWN.items():
        for first, end in pairwise([None, *_accepted_days(metric, context), None]):
            part = (day for day in days if (first or -inf) <= day.number < (end or inf))
            for breach in thresholds.breaches_of_down(metric, part, is_accepted=first is not None):
                alarm = _describe_breach(metric, breach._replace(counts=counts))
                alarms.append(_closed_by(end, alarm))
    return MetricAlarms(_one_at_a_time(alarms), [], False, days[-1].number) if days else None


def _describe_breach(metric: Metric, breach: Breach) -> Alarm:
    before, during = ([point.day for point in each] for each in (breach.before, breach.during))
    first, is_over = [day for day in during if day.number <= breach.raised], bool(breach.cleared)
    change = changes.describe(
        metric, before, during, first=first, is_over=is_over, component=breach.component
    )
    cleared = breach.cleared and breach.cleared * DAY_MS
    return Alarm(
        **vars(change), raised=breach.raised * DAY_MS, cleared=cleared, counts=breach.counts
    )


# Alarms by the test


def _by_test(
    metric: Metric,
    days: Sequence[Day],
    series: list[Observation],
    context: AgentContext,
    *,
    is_accepted: bool,
) -> tuple[list[Alarm], list[int]]:
    """Return the alarms of some days, and the days that were set aside as outages."""
    if metric.for_each == "score":
        return _of_score(metric, days, context)
    if metric.is_about_provider and not (
        is_accepted and series and series[0].value > thresholds.MOST
    ):
        series = _with_assumed_baseline(series)
    by_number = {day.number: day for day in days}
    is_mixed = metric.per == "call" and not metric.for_each and len(models_and_tools(days)) > 1

    def is_shift(rise: Rise) -> bool:
        before, first = _compared_days(rise, by_number)
        return is_mixed and bool(before) and is_shift_of_mix(metric, before, first)

    found = replay(series, metric.scale, is_shift)
    rises = found.rises
    if metric.for_each:
        rises = [each for rise in rises for each in _while_in_use(rise, series, context.active)]
    alarms = [_describe(metric, rise, by_number, context.new_since) for rise in rises]
    if is_mixed and metric.scale.is_amount:
        alarms += _of_each_component(metric, by_number, context)
    return alarms, [each.day for each in found.outage_days]


def _of_score(
    score: Metric, days: Sequence[Day], context: AgentContext
) -> tuple[list[Alarm], list[int]]:
    """Look for a fall, a rise or both. Its first days set its scale, so that no later one does."""
    alarms, outage_days = list[Alarm](), list[int]()
    if not days:
        return alarms, outage_days
    is_better = is_higher_better(score, (day.totals for day in days), context.higher_is_better)
    scaled, by_number = on_own_scale(score, days[:DAYS_TO_LEARN]), {d.number: d for d in days}
    for is_higher_worse in (False, True) if is_better is None else (not is_better,):
        metric = replace(scaled, is_higher_worse=is_higher_worse)
        found = replay(series_of(metric, days), metric.scale)
        outage_days += (each.day for each in found.outage_days if is_better is not None)
        for rise in found.rises:
            alarm = _describe(metric, rise, by_number, context.new_since)
            alarms.append(replace(alarm, is_direction_known=is_better is not None))
    return alarms, outage_days


def _of_each_component(
    metric: Metric, whole: Mapping[int, Day], context: AgentContext
) -> Iterator[Alarm]:
    """Judge an amount like with like, since other calls can hide a rise in the common mean."""
    split = [day for day in whole.values() if day.is_split]
    owns = (
        (component, {day.number: day.only(component) for day in split})
        for component in models_and_tools(split)
    )
    stated = [
        (*each, series) for each in owns if (series := series_of(metric, [*each[1].values()]))
    ]
    for component, own, series in stated if len(stated) > 1 else ():
        matters_little = partial(_is_negligible, metric, own, whole)
        for rise in replay(series, metric.scale, matters_little).rises:
            for each in _while_in_use(rise, series, context.active):
                yield _describe(metric, each, own, context.new_since, component)


def _is_negligible(
    metric: Metric, own: Mapping[int, Day], whole: Mapping[int, Day], rise: Rise
) -> bool:
    before, first = _compared_days(rise, own)
    risen, whole_days = Mean.pooled(map(metric.on, first)), [whole[day.number] for day in first]
    return is_negligible(metric, risen, level_over(metric, before), whole_days)


def _compared_days(rise: Rise, measured: Mapping[int, Day]) -> tuple[list[Day], list[Day]]:
    return _days_of(rise.baseline.days, measured), _days_of(rise.risen, measured)


def _days_of(observations: Sequence[Observation], measured: Mapping[int, Day]) -> list[Day]:
    """Return the days that were measured, of which an assumed baseline has none."""
    return [measured[each.day] for each in observations if each.day in measured]


def _describe(
    metric: Metric,
    rise: Rise,
    measured: Mapping[int, Day],
    new_since: float,
    component: Component | None = None,
) -> Alarm:
    days_of = partial(_days_of, measured=measured)
    baseline, risen, is_over = rise.baseline, rise.risen, rise.cleared is not None
    worsened_at = _latest_worsening(baseline, risen)
    slide_start = _start_of_slide(baseline, risen[:worsened_at])
    start = slide_start or len(baseline.days)
    before, after = days_of(baseline.days[:start]), days_of([*baseline.days[start:], *risen])
    first = [day for day in after if day.number <= rise.raised]
    change = changes.describe(
        metric, before, after, first=first, is_over=is_over, component=component
    )
    change = replace(change, shape="step" if slide_start is None else "slide")
    cleared = None if rise.cleared is None else rise.cleared * DAY_MS
    alarm = Alarm(**vars(change), raised=rise.raised * DAY_MS, cleared=cleared)
    if not worsened_at:
        return alarm
    held, worse = days_of(risen[:worsened_at]), days_of(risen[worsened_at:])
    now = latest_days(metric, worse)
    latest = find_causes(metric, held[-USUAL_DAYS:], worse[:WEEK_DAYS], now, component)
    named = {(cause.kind, cause.name) for cause in latest}
    known_at = _latest_worsening(baseline, [each for each in risen if each.day < new_since])
    has_just_worsened = not is_over and worsened_at > (known_at or 0) + WEEK_DAYS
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
    while starts := possible_starts(len(days := risen[found:]))[WEEK_DAYS:]:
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
        if all(day.value > thresholds.MOST for day in days[first : first + BAD_DAYS_FOR_ALARM]):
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
    unused_days = max(thresholds.UNUSED_DAYS, _TIMES_LONGEST_PAUSE * longest_pause)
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
