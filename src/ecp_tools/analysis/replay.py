"""Tests a daily series after each of its days, as a nightly job would have.

No decision uses a later day, so a replay that stops early raises the same alarms up to then.
docs/methods/alarms.md describes the method.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from statistics import median_high
from typing import NamedTuple

from ecp_tools.analysis.changes import Shape, likeliest_shape, likeliest_step
from ecp_tools.analysis.noise import Noise, significance, swing_inflation
from ecp_tools.analysis.series import USUAL_DAYS, Observation, mean, records_in, typical_records
from ecp_tools.analysis.stats import rate_deviations, t_quantile
from ecp_tools.model.metrics import Scale
from ecp_tools.model.times import WEEK_DAYS

BAD_DAYS_FOR_ALARM = 3
"""Fewer bad days in a row are an outage."""
FULL_BASELINE_DAYS = 7
"""A shorter baseline lacks some weekdays, so it is good only for finding a collapse."""
MIN_BASELINE_DAYS, _MAX_BASELINE_DAYS = 3, 180
_WINDOWS = (3, 4, 5, 7, 10, 14, 20, 28, 40, 56, 80, 120)
_COLLAPSE_IN_MIN_RISES = 10

_RECENT_DAYS, _TOO_MANY_OUTAGE_DAYS = 14, 7
_BAD_DEVIATIONS, _OUTAGE_DEVIATIONS = 2.0, 4.5
# An outage beside a day of mere bad luck is still an outage.
_LEAST_SHARE_OF_OUTAGE = 0.35
# Five in six normal values lie within 1.38 deviations. The median distance would miss a long tail.
_MOST_VALUES, _THEIR_DEVIATIONS = 5 / 6, 1.38

_SCREENING_MARGIN = 0.8
"""A split that falls short by more deviations is spared the full test, which is far slower."""
_WORTH_TESTING_AS_SLIDE = 0.05
_SHARE_WITHOUT_WORST_DAYS = 0.5
# A large rise in the first weeks needs less evidence, or a new agent could fail unseen.
_YOUNG_DAYS, _LARGE_IN_MIN_RISES, _YOUNG_LENIENCY = 35, 5.5, 80
# Among fewer records, every rise that stands out is large, by luck too.
_RECORDS_FOR_LENIENCY = 50
# A lucky spell that became the baseline would make its own end an alarm.
_BETTER_LEVEL_STRICTNESS = 100
# Leaving a day out is a second try, which must not add false alarms.
_SECOND_TRY_STRICTNESS = 100

_CLEAR_DEVIATIONS = 3.9
_SHARE_OF_CLAIMED_RISE, _LOG_ODDS_TO_REFUTE = 0.85, 3
_LARGE_RISE_WINDOWS, _SWING_IN_A_MEAN, _DOUBT_OF_TWO_WEEKS = (3, 5), 0.15, 1.6
# Days that differ by more come from a person's bursts of work, which last for several.
_WILD_DEVIATION = 0.45
_LARGE_AMOUNT_DEVIATIONS, _LARGE_RATE_DEVIATIONS = 4, 6  # failures come in bursts
_LEAST_SHARE_OF_GUESS = 0.3  # of the variance of one amount
# The smallest nine tenths of normal values have this share of their deviation.
_KEPT_STEPS, _DEVIATION_OF_KEPT_STEPS = 0.9, 0.79
_DAYS_TO_SPARE_THE_WORST = 7
_MOST_EXTRA_NOISE = 1.5
"""A higher rate scatters more than its baseline did, but not all of its noise grows with it."""


class Baseline(NamedTuple):
    """The days before a rise. They stay frozen while its alarm is open, so that none ages away."""

    days: Sequence[Observation]
    level: float
    noise: Noise
    scale: Scale

    def is_clearly_worse(self, days: Sequence[Observation], others: Sequence[Observation]) -> bool:
        """Say whether some days are worse than others by more than this noise explains."""
        if len(days) >= _DAYS_TO_SPARE_THE_WORST:
            days = without_worst_days(days)
        worse, better = mean(days), mean(others)
        variance = self.noise.variance_of_mean(days) + self.noise.variance_of_mean(others)
        if self.scale.kind == "rate":
            halfway = self.scale.record_variance((better + worse) / 2)
            variance *= min(_MOST_EXTRA_NOISE, halfway / self.scale.record_variance(self.level))
            variance = max(variance, halfway * (1 / records_in(days) + 1 / records_in(others)))
        return worse - better >= _CLEAR_DEVIATIONS * math.sqrt(variance)


class Rise(NamedTuple):
    """A lasting rise, with the days on which its alarm was raised and cleared."""

    baseline: Baseline
    risen: Sequence[Observation]
    """The days from its start until its end, or until the end of the series."""
    raised: int
    cleared: int | None = None


class Replay(NamedTuple):
    """All that a replay found."""

    rises: list[Rise]
    outage_days: list[Observation]


class _Split(NamedTuple):
    """A baseline of the days `start:at`, and a window of all those after it."""

    start: int
    at: int
    before: float
    rise: float
    strength: float
    """The rise in standard deviations, if days were independent. That overstates it."""


def replay(
    days: Sequence[Observation], scale: Scale, is_harmless: Callable[[Rise], bool] = lambda _: False
) -> Replay:
    """Return every rise and every outage of a series. A harmless rise is a new normal instead."""
    history, outages, rises = _History(scale), _OutageFilter(scale), []
    first_days, upcoming = days[:MIN_BASELINE_DAYS], iter(days)
    recent: deque[Observation] = deque(maxlen=_RECENT_DAYS)
    for day in upcoming:
        recent.append(day)
        usual = history.days[-USUAL_DAYS:] if len(history.days) >= len(first_days) else first_days
        history.extend(outages.admit(day, usual))
        splits = history.splits()
        if frequent := outages.take_back_frequent(recent[0].day):
            rise = history.rise_of_outages(frequent, day.day)
            if rise is None:  # it has been like this from the start, so this is its normal
                history = _History(scale, sorted([*history.days, *frequent]))
                continue
        else:
            rise = history.find_rise(splits, day.day) if splits else None
            rise = rise or history.find_large_rise(day.day)
        if rise and is_harmless(rise):
            history = _History(scale, rise.risen)
            outages.forget_streak()
        elif rise:
            rise, recovered = _follow(rise, upcoming)
            rises.append(rise)
            history = _History(scale, [*rise.baseline.days, *recovered])
            outages.forget_streak()
        elif splits and (better := history.find_better_level(splits)):
            history = _History(scale, better)
    return Replay(rises, outages.outage_days)


def possible_starts(days: int) -> range:
    """Return the positions at which a rise can begin among so many days."""
    return range(MIN_BASELINE_DAYS, days - _WINDOWS[0] + 1)


def without_worst_days(days: Sequence[Observation]) -> list[Observation]:
    """Leave out as many of the worst days as an outage can have."""
    return sorted(days, key=attrgetter("value"))[: 1 - BAD_DAYS_FOR_ALARM]


class _History:
    """Days in order, with running sums, so that comparing any two stretches costs the same."""

    def __init__(self, scale: Scale, days: Iterable[Observation] = ()) -> None:
        self.days: list[Observation] = []
        self._scale = scale
        self._weights, self._values, self._squares = [0.0], [0.0], [0.0]
        self._jumps = [0.0]
        self._worth_testing = t_quantile(scale.alpha, freedom=1000) - _SCREENING_MARGIN
        self.extend(days)

    def extend(self, days: Iterable[Observation]) -> None:
        """Append days. None weighs more than a typical one, since its records share their luck."""
        for day in days:
            self.days.append(day)
            weight = min(day.records, typical_records(self.days[-USUAL_DAYS:]))
            self._jumps.append(self._jumps[-1] + self._squared_jump(weight))
            self._weights.append(self._weights[-1] + weight)
            self._values.append(self._values[-1] + weight * day.value)
            self._squares.append(self._squares[-1] + weight * day.value**2)

    def splits(self) -> list[_Split]:
        """Return the splits at which the level moves, either way, by enough to matter."""
        weights, values, end = self._weights, self._values, len(self.days)
        found = []
        for window in _WINDOWS:
            if (at := end - window) < MIN_BASELINE_DAYS:
                break
            start = max(0, at - _MAX_BASELINE_DAYS)
            before = (values[at] - values[start]) / (weights[at] - weights[start])
            rise = (values[end] - values[at]) / (weights[end] - weights[at]) - before
            min_rises = 1 if at >= FULL_BASELINE_DAYS else _COLLAPSE_IN_MIN_RISES
            if abs(rise) >= min_rises * self._scale.min_rise:
                found.append(_Split(start, at, before, rise, rise / self._error(start, at, before)))
        return found

    def find_rise(self, splits: Sequence[_Split], today: int) -> Rise | None:
        """Return the rise that the latest days show beyond doubt, if there is one."""
        rises = (s for s in splits if s.strength >= self._worth_testing and self._lasts(s))
        if (split := max(rises, key=attrgetter("strength"), default=None)) is None:
            return None
        days, scale = self.days[split.start :], self._scale
        noise = _test(days, len(self.days) - split.at, scale) or _test_step_within_day(days, scale)
        if noise is None:
            return None
        start = likeliest_shape(days, possible_starts(len(days)), noise).start
        return Rise(Baseline(days[:start], mean(days[:start]), noise, scale), days[start:], today)

    def find_large_rise(self, today: int) -> Rise | None:
        """Return a large rise over the last weeks, whatever noise the days before those showed."""
        for count in _LARGE_RISE_WINDOWS:
            before, latest = self.days[-USUAL_DAYS - count : -count], self.days[-count:]
            if len(before) >= FULL_BASELINE_DAYS and _is_large_rise(before, latest, self._scale):
                level = _median(before[-_RECENT_DAYS:])
                usual = [day for day in before if day.value - level < self._scale.large_rise]
                return Rise(_baseline_of(usual, self._scale), latest, today)
        return None

    def rise_of_outages(self, outage_days: Sequence[Observation], today: int) -> Rise | None:
        """Return the rise that frequent outages amount to, unless no baseline precedes them."""
        before = [day for day in self.days[-_MAX_BASELINE_DAYS:] if day < outage_days[0]]
        if len(before) < MIN_BASELINE_DAYS:
            return None
        risen = sorted([*outage_days, *(day for day in self.days if day > outage_days[0])])
        return Rise(_baseline_of(before, self._scale), risen, today)

    def find_better_level(self, splits: Sequence[_Split]) -> Sequence[Observation]:
        """Return the days of a clearly better level that has held for four weeks, or none."""
        split = min(splits, key=attrgetter("strength"))
        if -split.strength < self._worth_testing or len(self.days) - split.at < USUAL_DAYS:
            return ()
        days = self.days[split.start :]
        start = likeliest_step(days, possible_starts(len(days)), direction=-1)
        if len(days) - start < USUAL_DAYS:
            return ()
        fall = [1 - share for share in Shape(start).over(len(days))]
        alpha = self._scale.alpha / _BETTER_LEVEL_STRICTNESS
        return days[-USUAL_DAYS:] if significance(days, fall, self._scale).p_value < alpha else ()

    def _lasts(self, split: _Split) -> bool:
        """Say whether much of a rise is left without the days that an outage could explain."""
        rise_of_others = mean(without_worst_days(self.days[split.at :])) - split.before
        return rise_of_others >= max(self._scale.min_rise, _SHARE_WITHOUT_WORST_DAYS * split.rise)

    def _squared_jump(self, weight: float) -> float:
        """Return what the newest day and its neighbour say of the variance of one record."""
        if len(self.days) < 2:
            return 0.0
        weight_before = self._weights[-1] - self._weights[-2]
        return (self.days[-1].value - self.days[-2].value) ** 2 / (1 / weight + 1 / weight_before)

    def _error(self, start: int, at: int, before: float) -> float:
        """Estimate the standard error of a rise, erring on the low side."""
        days, window = at - start, len(self.days) - at
        weight_before = self._weights[at] - self._weights[start]
        weight_after = self._weights[-1] - self._weights[at]
        scatter = (self._squares[at] - self._squares[start] - weight_before * before**2) / days
        least = self._scale.record_variance(before) if self._scale.kind == "rate" else 1e-6
        # A swing shows as neighbours that differ less than days in general do.
        between_neighbours = (self._jumps[at] - self._jumps[start + 1]) / (days - 1)
        swing = max(0.0, scatter * (1 - 1 / math.sqrt(days)) - between_neighbours)
        variance = max(scatter, least) + swing * (swing_inflation(window) - 1)
        return math.sqrt(variance * (1 / weight_before + 1 / weight_after))


class _OutageFilter:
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
        earlier = (self._values.get(day.day - weeks * WEEK_DAYS, -math.inf) for weeks in (1, 2))
        is_weekly = min(earlier) >= halfway
        is_outage = self._held or (deviations >= _OUTAGE_DEVIATIONS and not is_weekly)
        if self._has_lasted() or not is_outage:
            admitted, self._held = [*self._held, day], []
            return admitted
        self._held.append(day)
        return []

    def take_back_frequent(self, first_day: int) -> list[Observation]:
        """Give up the outage days from `first_day` on, if they are too many to be bad luck."""
        recent = [day for day in self.outage_days[-_RECENT_DAYS:] if day.day >= first_day]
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


def _is_large_rise(
    before: Sequence[Observation], latest: Sequence[Observation], scale: Scale
) -> bool:
    recent = before[-_RECENT_DAYS:]
    level = _median(recent)
    if min(day.value for day in latest) - level < scale.large_rise:
        return False
    # A holiday is a longer weekend.
    if _median(latest) - _level_of_worst_weekday(before) < scale.large_rise / 2:
        return False
    # A bad spell may be over by the last two weeks, but so few days can be calm by luck.
    error = min(
        _error_by_neighbours(before, latest, doubt=1),
        _error_by_neighbours(recent, latest, doubt=_DOUBT_OF_TWO_WEEKS),
    )
    if scale.is_amount:
        # A few records can all be large by luck, however calm the days before them were.
        luck = math.sqrt(_LEAST_SHARE_OF_GUESS * scale.record_variance(level) / records_in(latest))
        return _median(latest) - level >= _LARGE_AMOUNT_DEVIATIONS * math.hypot(error, luck)
    variance = scale.record_variance((level + mean(latest)) / 2)
    error = max(error, math.sqrt(variance * (1 / records_in(before) + 1 / records_in(latest))))
    # The median day may be one with a single record.
    return min(_median(latest), mean(latest)) - level >= _LARGE_RATE_DEVIATIONS * error


def _level_of_worst_weekday(days: Sequence[Observation]) -> float:
    """Return the highest value that some weekday has reached week after week."""
    by_weekday = (
        [each.value for each in days if each.day % WEEK_DAYS == weekday]
        for weekday in range(WEEK_DAYS)
    )
    return max((min(values) for values in by_weekday if len(values) > 1), default=-math.inf)


def _baseline_of(days: Sequence[Observation], scale: Scale) -> Baseline:
    # Fitting needs some shape, and a step on the last day leaves the baseline's noise as it is.
    noise = significance(days, Shape(len(days) - 1).over(len(days)), scale).noise
    return Baseline(days, mean(days), noise, scale)


def _error_by_neighbours(
    before: Sequence[Observation], after: Sequence[Observation], doubt: float
) -> float:
    """Estimate a rise's error from the steps between days, which a bad spell hardly touches."""
    steps = sorted(abs(a.value - b.value) for days in (before, after) for a, b in pairwise(days))
    kept = steps[: round(_KEPT_STEPS * len(steps))]
    deviation = math.hypot(*kept) / math.sqrt(2 * len(kept)) / _DEVIATION_OF_KEPT_STEPS
    deviation *= doubt * (1 + 3 / len(kept))  # few days tell little of their scatter
    deviation *= max(1, deviation / _WILD_DEVIATION)
    return deviation * math.sqrt(1 / len(before) + 1 / len(after) + _SWING_IN_A_MEAN)


def _median(days: Sequence[Observation]) -> float:
    return median_high([day.value for day in days])


def _deviations(day: Observation, usual: Sequence[Observation], scale: Scale) -> float:
    """Say by how many standard deviations a day is worse than the usual ones, or 0 if by little."""
    median = _median(usual)
    if day.value - median <= scale.min_rise:
        return 0.0
    distances = sorted([abs(each.value - median) for each in usual])
    deviation = distances[int((len(usual) - 1) * _MOST_VALUES)] / _THEIR_DEVIATIONS
    deviation *= math.sqrt(max(1, typical_records(usual) / day.records))
    level = max(median, scale.min_rise)
    # How much amounts scatter is only a guess, but a better one than a few days give.
    if not scale.is_amount or len(usual) < _RECENT_DAYS:
        deviation = max(deviation, math.sqrt(scale.record_variance(level) / day.records))
    deviations = (day.value - median) / max(deviation, scale.min_rise / 2)
    if scale.kind != "rate":
        return deviations
    # A normal curve would take one failure, on a day with one run, for an outage.
    return min(deviations, rate_deviations(day.value, level, day.records))


def _test(days: Sequence[Observation], window: int, scale: Scale) -> Noise | None:
    """Test the last days as a step and then as a slide, and return the noise if they rose."""
    may_be_urgent = len(days) <= _YOUNG_DAYS and all(
        records_in(side) >= _RECORDS_FOR_LENIENCY for side in (days[:-window], days[-window:])
    )
    # The best step through a slide lies about halfway along it.
    for shape in (Shape(len(days) - window), Shape(len(days) - 2 * window, 2 * window)):
        p_value, rise, noise = significance(days, shape.over(len(days)), scale)
        is_urgent = may_be_urgent and rise >= _LARGE_IN_MIN_RISES * scale.min_rise
        if p_value < scale.alpha * (_YOUNG_LENIENCY if is_urgent else 1):
            return noise
        if p_value > _WORTH_TESTING_AS_SLIDE:
            break
    return None


def _test_step_within_day(days: Sequence[Observation], scale: Scale) -> Noise | None:
    """Test a step without the day on which it came, which fits neither level and looks noisy."""
    start = likeliest_step(days, possible_starts(len(days)))
    halfway = (mean(days[:start]) + mean(days[start:])) / 2
    between = min(start - 1, start, key=lambda at: abs(days[at].value - halfway))
    if between < FULL_BASELINE_DAYS or len(days) - between <= BAD_DAYS_FOR_ALARM:
        return None
    others = [*days[:between], *days[between + 1 :]]
    p_value, _, noise = significance(others, Shape(between).over(len(others)), scale)
    return noise if p_value < scale.alpha / _SECOND_TRY_STRICTNESS else None


def _follow(rise: Rise, upcoming: Iterator[Observation]) -> tuple[Rise, Sequence[Observation]]:
    """Take days until the level is back, and return the rise and the good days after it."""
    risen = list(rise.risen)
    for day in upcoming:
        risen.append(day)
        if good := _recovered_days(risen, rise.baseline) or _refuting_days(risen, rise):
            return rise._replace(risen=risen[:-good], cleared=day.day), risen[-good:]
    return rise._replace(risen=risen), ()


def _refuting_days(risen: Sequence[Observation], rise: Rise) -> int:
    """Count the days since an alarm, if they are far likelier at the baseline than at its level.

    The days that raised it were picked for being bad, so only later ones can show it to be false.
    """
    since, baseline = risen[len(rise.risen) :], rise.baseline
    if not BAD_DAYS_FOR_ALARM <= len(since) <= USUAL_DAYS:
        return 0
    seen, claimed = mean(since) - baseline.level, mean(rise.risen) - baseline.level
    least = _SHARE_OF_CLAIMED_RISE * claimed
    log_odds = least * (least / 2 - seen) / baseline.noise.variance_of_mean(since)
    is_refuted = seen < baseline.scale.min_rise and log_odds >= _LOG_ODDS_TO_REFUTE
    return len(since) if is_refuted else 0


def _recovered_days(risen: Sequence[Observation], baseline: Baseline) -> int:
    """Count the latest days that are back at the baseline, and clearly better than those before."""
    level, min_rise = baseline.level, baseline.scale.min_rise
    for window in _WINDOWS:
        if window > min(USUAL_DAYS, len(risen) - BAD_DAYS_FOR_ALARM):
            break
        latest, earlier = risen[-window:], risen[-window - USUAL_DAYS : -window]
        if mean(latest) - level < min_rise and baseline.is_clearly_worse(earlier, latest):
            return window
    # A false alarm leaves no worse level to be clearly better than.
    has_lasted = len(risen) >= USUAL_DAYS + BAD_DAYS_FOR_ALARM
    return USUAL_DAYS if has_lasted and mean(risen[-USUAL_DAYS:]) - level < min_rise / 3 else 0
