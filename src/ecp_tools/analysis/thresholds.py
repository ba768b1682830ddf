"""Finds the changes that are too plain to need a test, or that no daily mean would show.

Each rule compares the latest days with what the agent's own past makes plausible, and never looks
ahead. docs/methods/alarms.md describes them.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import filterfalse, islice, takewhile
from statistics import median, median_high
from typing import NamedTuple, TypeAlias

from ecp_tools.analysis.mix import models_and_tools
from ecp_tools.analysis.replay import BAD_DAYS_FOR_ALARM, FULL_BASELINE_DAYS
from ecp_tools.analysis.series import PRESENT_DAYS, USUAL_DAYS
from ecp_tools.analysis.stats import rate_deviations
from ecp_tools.model.days import BINS_PER_DOUBLING, Component, Day, Details
from ecp_tools.model.metrics import DOWN, RUNS_DOWN, Metric
from ecp_tools.model.times import WEEK_DAYS
from ecp_tools.model.totals import Mean

UNUSED_DAYS = 4
"""After so many of an agent's days without a model or a tool, its alarm clears."""


class DailyValue(NamedTuple):
    """A day, and what a metric measures on it."""

    day: Day
    total: float
    size: float

    @property
    def value(self) -> float:
        """Return the day's mean."""
        return self.total / self.size


DailyValues: TypeAlias = Sequence[DailyValue]
Calendar: TypeAlias = Mapping[int, bool]
"""The days that are over, each with whether the agent has any record on it."""


class Trigger(NamedTuple):
    """The latest days, if they break a rule."""

    days: int
    is_over: Callable[[DailyValues], bool]
    """Says of the days from its start on whether the last of them ends it."""


class Breach(NamedTuple):
    """The usual days before a breach, its own, and those on which it was found and was over."""

    before: DailyValues
    during: DailyValues
    raised: int
    cleared: int | None
    component: Component | None = None
    counts: str | None = None


def _breaches(
    rule: Callable[[DailyValues], Trigger | None], metric: Metric, days: Iterable[Day]
) -> Iterator[Breach]:
    """Apply a rule after each day. The days of a breach never become part of what is usual."""
    known: list[DailyValue] = []
    points = (DailyValue(day, *metric.on(day)) for day in days)
    upcoming = (point for point in points if point.size)
    for point in upcoming:
        known.append(point)
        if trigger := rule(known):
            during, cleared = known[-trigger.days :], None
            del known[-trigger.days :]
            before = known[-USUAL_DAYS:]
            for later in upcoming:
                if trigger.is_over([*during, later]):
                    cleared = later.day.number
                    known.append(later)
                    break
                during.append(later)
            yield Breach(before, during, point.day.number, cleared)


def _pooled(points: DailyValues) -> Mean:
    return Mean(sum([each.total for each in points]), sum([each.size for each in points]))


def _enough_of(points: DailyValues, size: int) -> DailyValues:
    """Return the last day, or up to a week's days if it takes them to reach a size."""
    windows = (points[-count:] for count in range(1, WEEK_DAYS))
    return next((each for each in windows if _pooled(each).size >= size), points[-WEEK_DAYS:])


# Down: most of the latest calls or runs failed.

MOST = 0.5
_RECENT_RECORDS = 10
_LEAST_FAILURES = 4
_DEVIATIONS_ABOVE_HALF = 1.25  # seven of ten are, and fourteen of twenty-four are not
NEARLY_ALL = 0.9
_DEVIATIONS_ABOVE_USUAL, _DEVIATIONS_OF_A_STREAK, _LEAST_USUAL = 3.5, 4.5, 0.03
_CLEARLY_FEWER = 0.7


def breaches_of_down(metric: Metric, days: Iterable[Day], *, is_accepted: bool) -> Iterator[Breach]:
    """Find when most runs, or most calls, failed. `is_accepted` says that the first days were."""
    return _breaches(_down_after_acceptance if is_accepted else _down, metric, days)


def _down(points: DailyValues, limit: float = MOST) -> Trigger | None:
    """Find that more than a share of the latest calls or runs failed. This needs no past."""
    streak = len(list(takewhile(lambda point: point.value > limit, reversed(points[-WEEK_DAYS:]))))
    if not streak:
        return None
    window = _enough_of(points, _RECENT_RECORDS)
    # With a run or two a day, the window has good days from before the failures began.
    if streak < len(window) and _is_unheard_of(points[-streak:], _usual(points[:-streak])):
        return Trigger(streak, partial(_is_up_again, limit))
    failures, size = _pooled(window)
    # An agent that always fails often has unlucky days, and is no more down on them.
    usual = _usual(points[: -len(window)])
    unlucky = usual + _DEVIATIONS_ABOVE_USUAL * math.sqrt(usual * (1 - usual) / size)
    clearly_most = MOST + _DEVIATIONS_ABOVE_HALF * MOST / math.sqrt(size)
    least_share = max(limit, clearly_most, min(NEARLY_ALL, unlucky))
    if failures < max(_LEAST_FAILURES, least_share * size):
        return None
    first = next(at for at, point in enumerate(window) if point.value > limit)
    return Trigger(len(window) - first, partial(_is_up_again, limit))


def _usual(earlier: DailyValues) -> float:
    """Return the share that usually fails. It is never usual that most do."""
    share = _pooled(earlier[-USUAL_DAYS:]).value if earlier else 0
    return 0 if share > MOST else share


def _is_unheard_of(streak: DailyValues, usual: float) -> bool:
    failed = _pooled(streak)
    deviations = rate_deviations(failed.value, max(usual, _LEAST_USUAL), failed.size)
    return failed.total >= _LEAST_FAILURES and deviations >= _DEVIATIONS_OF_A_STREAK


def _is_up_again(limit: float, days: DailyValues) -> bool:
    """Ask for clearly fewer failures, or for several days of fewer, so that no alarm flaps."""
    share = _pooled(_enough_of(days, _RECENT_RECORDS)).value
    has_lasted = all(each.value <= limit for each in days[-BAD_DAYS_FOR_ALARM:])
    return share <= (limit if has_lasted else _CLEARLY_FEWER * limit)


def _down_after_acceptance(points: DailyValues) -> Trigger | None:
    """Allow for the share of failures that was accepted, until the agent has done far better.

    No acceptance excuses an agent that fails nearly always.
    """
    if not _down(points):
        return None
    first = _pooled(_enough_of(points[:WEEK_DAYS][::-1], _RECENT_RECORDS)).value
    has_recovered = any(each.value < first / 2 for each in points if each.size >= _RECENT_RECORDS)
    is_excused = first >= MOST / 2 and not has_recovered
    return _down(points, min((1 + first) / 2, NEARLY_ALL) if is_excused else MOST)


# Usage: a tool in steady use is dropped.

_DROPPED, _USED_AGAIN = 0.1, 0.5
_LEAST_MISSED_USES, _TIMES_LONGEST_DISUSE = 20, 4


def _breaches_unused(metric: Metric, days: Sequence[Day], _: Calendar) -> Iterator[Breach]:
    def has_mostly_failed(day: Day) -> bool:
        return any(total > MOST * size for total, size in (DOWN.on(day), RUNS_DOWN.on(day)))

    # A task that fails early uses no tool.
    return _breaches(_dropped_tool, metric, filterfalse(has_mostly_failed, days))


def _dropped_tool(points: DailyValues) -> Trigger | None:
    """Find that far more tasks went without a tool than ever did in a row before."""
    if points[-1].value > _DROPPED:
        return None
    for count in range(BAD_DAYS_FOR_ALARM, USUAL_DAYS):
        usual, latest = points[:-count][-USUAL_DAYS:], points[-count:]
        if sum(each.total > 0 for each in usual) < FULL_BASELINE_DAYS:
            return None
        share = _pooled(usual).value
        if any(each.total > max(1, _DROPPED * share * each.size) for each in latest):
            return None
        uses, tasks = _pooled(latest)
        is_far_more = tasks >= _TIMES_LONGEST_DISUSE * _longest_disuse(usual, share)
        if is_far_more and share * tasks >= max(_LEAST_MISSED_USES, uses / _DROPPED):
            least = _USED_AGAIN * share
            return Trigger(count, lambda days: _pooled(_enough_of(days, 5)).value >= least)  # noqa: B023
    return None


def _longest_disuse(usual: DailyValues, share: float) -> float:
    """Count the tasks of the longest stretch of days that hardly used a tool."""
    longest = tasks = 0.0
    for point in usual:
        tasks = tasks + point.size if point.value <= 2 * _DROPPED * share else 0
        longest = max(longest, tasks)
    return longest


# Traffic: nearly all of it is gone.

_NEARLY_GONE, _STEADY, _LEAST_TRAFFIC = 0.15, 0.35, 10
_DAYS_BEYOND_A_HOLIDAY = 6
_DAYS_OFF_A_MONTH = 2


def _breaches_idle(metric: Metric, days: Sequence[Day], calendar: Calendar) -> Iterator[Breach]:
    by_number = {day.number: day for day in days}
    first = min(by_number, default=math.inf)
    every_day = (by_number.get(n) or Day.of(n, {}) for n in calendar if n >= first)
    for breach in _breaches(partial(_lost_traffic, calendar), metric, every_day):
        has_runs = any(each.day.totals.runs for each in breach.before)
        yield breach._replace(counts="runs" if has_runs else "calls")


def _lost_traffic(calendar: Calendar, points: DailyValues) -> Trigger | None:
    """Find that a steady agent has a trickle of its usual work. There is a point for every day."""
    recent = points[-USUAL_DAYS:]
    if points[-1].total >= _NEARLY_GONE * max(each.total for each in recent):
        return None
    for count in range(BAD_DAYS_FOR_ALARM, 2 * WEEK_DAYS):
        usual, latest = points[:-count][-USUAL_DAYS:], points[-count:]
        if len(usual) < 2 * WEEK_DAYS:
            return None
        by_weekday = [
            median_high([e.total for e in usual if e.day.number % WEEK_DAYS == weekday] or [0])
            for weekday in range(WEEK_DAYS)
        ]
        shares = _shares_of_usual(latest, by_weekday)
        if any(share >= _NEARLY_GONE for share in shares):
            return None
        # A holiday is like a weekend, so traffic that is no lower must stay down for longer.
        is_below_weekends = max(each.total for each in latest) < min(by_weekday) / 2
        needed = BAD_DAYS_FOR_ALARM if is_below_weekends else _DAYS_BEYOND_A_HOLIDAY
        are_steady = [
            _STEADY <= each <= 1 / _STEADY for each in _shares_of_usual(usual, by_weekday)
        ]
        days_off = _DAYS_OFF_A_MONTH * len(usual) // USUAL_DAYS
        is_steady = sum(are_steady) >= max(WEEK_DAYS + 1, len(are_steady) - days_off)
        # Silence is an alarm of its own.
        is_silent = not any(calendar[each.day.number] for each in latest[1:])
        if len(shares) >= needed and is_steady and not is_silent:
            return Trigger(count, partial(_is_traffic_back, by_weekday))
    return None


def _shares_of_usual(points: DailyValues, by_weekday: Sequence[float]) -> list[float]:
    """Return each day's traffic as a share of its weekday's, if that has enough to tell."""
    pairs = ((each.total, by_weekday[each.day.number % WEEK_DAYS]) for each in points)
    return [traffic / usual for traffic, usual in pairs if usual >= _LEAST_TRAFFIC]


def _is_traffic_back(by_weekday: Sequence[float], days: DailyValues) -> bool:
    return any(share >= _STEADY for share in _shares_of_usual(days[-1:], by_weekday))


# Spend: several times what the past makes plausible.

_SEVERAL_TIMES, _AT_ONCE, _BACK_TO = 3, 11, 2
_RECENT_DAYS, _DAYS_OF_THE_PAST, _WILD_SPREAD = 5, 90, 1.5


def _overspending(points: DailyValues) -> Trigger | None:
    """Find one day that cost many times a busy one, or three of five that cost several times."""
    recent, past = points[-_RECENT_DAYS:], points[-_DAYS_OF_THE_PAST:-_RECENT_DAYS]
    if len(past) < _RECENT_DAYS:
        return None
    costs, today = sorted([each.total for each in past]), points[-1].total
    quiet, typical, busy = (costs[round(share * (len(costs) - 1))] for share in (0.1, 0.5, 0.9))
    # The more its days differ, the further beyond a busy one the next may lie.
    spread = max(math.log(busy / typical), math.log(busy / quiet) / 2)
    spread *= 1 + _RECENT_DAYS / len(past)  # a short past may have been calm by luck
    plausible = busy * math.exp(spread * max(1 / 2, spread / _WILD_SPREAD))
    high = [at for at, each in enumerate(recent) if each.total >= _SEVERAL_TIMES * plausible]
    has_lasted = len(high) >= BAD_DAYS_FOR_ALARM and today >= _SEVERAL_TIMES * plausible
    if not (has_lasted or today >= _AT_ONCE * max(plausible, costs[-1])):
        return None
    return Trigger(
        len(recent) - high[0] if has_lasted else 1,
        lambda days: all(each.total < _BACK_TO * plausible for each in days[-BAD_DAYS_FOR_ALARM:]),
    )


# The slow tail: the 95th percentile of one model's or tool's latency has doubled.

_TAIL, _LEAST_SLOW_CALLS, _TIMES_USUAL_TAIL = 0.05, 10, 3
_NEARLY_THE_TAIL = 0.04
"""A tail of just over a twentieth shows as less on some days, by luck."""
_LEAST_RISE_MS = 500


def _breaches_slow(metric: Metric, days: Sequence[Day], _: Calendar) -> Iterator[Breach]:
    for component in models_and_tools(days):
        for breach in _breaches(_slow_tail, metric, (day.only(component) for day in days)):
            later = (day.number for day in days if day.number > breach.during[-1].day.number)
            unused_from = next(islice(later, UNUSED_DAYS - 1, None), None)
            yield breach._replace(component=component, cleared=breach.cleared or unused_from)


def _slow_tail(points: DailyValues) -> Trigger | None:
    """Find that a twentieth of the calls take twice as long as the usual 95th percentile."""
    if len(usual := points[:-WEEK_DAYS][-USUAL_DAYS:]) < FULL_BASELINE_DAYS:
        return None
    p95 = median([each.value for each in usual])
    limit = BINS_PER_DOUBLING * math.log2(max(2 * p95, p95 + _LEAST_RISE_MS))

    def slow(days: DailyValues) -> Mean:
        calls = Details.sum(details for each in days for details in each.day.details.values())
        return Mean(sum(n for at, n in calls.latencies.items() if at >= limit), _pooled(days).size)

    if not slow(points[-1:]).total:
        return None
    for count in PRESENT_DAYS:
        latest = slow(points[-count:])
        if latest.value < _NEARLY_THE_TAIL or latest.total < _LEAST_SLOW_CALLS:
            continue
        # One or two bad days are no change, among the latest days or among the usual ones.
        shares = sorted(slow([each]).value for each in points[-count:])
        usual_shares = sorted(slow([each]).value for each in usual)
        least = max(_TAIL / 2, _TIMES_USUAL_TAIL * slow(usual).value, usual_shares[-2])
        has_begun = slow([points[-count]]).value > _TAIL / 2
        if has_begun and shares[-BAD_DAYS_FOR_ALARM] > least and shares[-1] > _TAIL:
            return Trigger(count, lambda days: slow(days[-BAD_DAYS_FOR_ALARM:]).value < _TAIL / 3)
    return None


RULES: dict[str, Callable[[Metric, Sequence[Day], Calendar], Iterator[Breach]]] = {
    "usage": _breaches_unused,
    "traffic": _breaches_idle,
    "spend": lambda metric, days, _: _breaches(_overspending, metric, days),
    "latency_p95": _breaches_slow,
}
"""By metric. Each takes the days that state it."""
