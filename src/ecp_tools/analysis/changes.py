"""Dates and describes a change of level, in the same way for every command."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul
from typing import Literal, NamedTuple, Self, TypeVar

from ecp_tools.analysis import series
from ecp_tools.analysis.causes import Cause, find_causes
from ecp_tools.analysis.noise import Noise
from ecp_tools.analysis.series import USUAL_DAYS, DateRange, Observation, level_over
from ecp_tools.analysis.stats import weighted_mean
from ecp_tools.model.days import Component, Day
from ecp_tools.model.metrics import Metric
from ecp_tools.model.times import DAY_MS, HOUR_MS
from ecp_tools.protocol.summaries import SessionSummary, start_of

_SLIDE_LENGTHS = (10, 14, 20, 28, 40, 56, 80, 120, 170, 240)
_SHARES_BEFORE_STEP = (0.1, 0.3, 0.5)
_CLEAR_MARGIN = 3
"""By how many times the variance of a point one shape must fit better to displace another."""
_POINTS_AROUND_STEP = 2
_PLAUSIBLE_MARGIN = 6
"""By how many times the variance of a record a step may fit worse than the best, and be true."""
_WIDEST_TIME_OF_DAY_MS = 6 * HOUR_MS


@dataclass(frozen=True, kw_only=True)
class Change:
    """A metric's move from one level to another. Times are Unix milliseconds."""

    metric: str
    component: Component | None = None
    """The model or the tool whose latency, tokens or cost it is, if not the whole agent's."""
    since: int
    """The start of the UTC day on which it began."""
    time: int
    """The start of `session`, or else `since`."""
    session: str | None = None
    """The id of the first summary after it, for a change in delivery."""
    has_time_of_day: bool = False
    """Whether the sessions date it to within hours of `time`."""
    shape: Literal["step", "slide"] = "step"
    worsened: int | None = None
    """The day of the latest further step for the worse, if there was one."""
    before: float
    before_days: DateRange | None
    """None if no days were measured, and `before` is assumed."""
    after: float
    """The present level, unless the change is over or the latest days happen to hide it."""
    after_days: DateRange
    causes: tuple[Cause, ...] = ()

    @property
    def slide(self) -> Self | None:
        """Return the change if it was gradual."""
        return self if self.shape == "slide" else None


_AnyChange = TypeVar("_AnyChange", bound=Change)


class Shape(NamedTuple):
    """A rise that begins at the position `start`, and takes `length` points. A step takes one."""

    start: int
    length: int = 1

    @property
    def is_slide(self) -> bool:
        """Say whether the rise is gradual."""
        return self.length > 1

    def over(self, points: int) -> list[float]:
        """Return how much of the rise each of so many points has, from 0 to 1."""
        return [min(1.0, max(0.0, (at - self.start + 1) / self.length)) for at in range(points)]


def describe(
    metric: Metric,
    before: Sequence[Day],
    after: Sequence[Day],
    *,
    first: Sequence[Day],
    is_over: bool,
    component: Component | None = None,
) -> Change:
    """Give the levels on either side of a change, and its causes, which are sought in `first`."""
    usual = before[-USUAL_DAYS:]
    days = series.in_one_unit([*usual, *after])
    level_before = level_over(metric, days[: len(usual)]) if usual else 0.0

    def worsening(count: int) -> float:
        return metric.worsening(level_before, level_over(metric, days[-count:]))

    shown = series.latest_days(metric, after)
    direction = math.copysign(1, worsening(len(after)))
    if is_over or direction * worsening(len(shown)) < metric.scale.min_rise:
        shown = after
    return Change(
        metric=metric.name,
        component=component,
        since=after[0].number * DAY_MS,
        time=after[0].number * DAY_MS,
        before=level_before,
        before_days=DateRange.of(usual) if usual else None,
        after=level_over(metric, days[-len(shown) :]),
        after_days=DateRange.of(shown),
        causes=tuple(find_causes(metric, usual, first, shown, component)) if direction > 0 else (),
    )


def days_around_start(change: Change) -> range:
    """Return the days whose sessions date a change. Its first may have counted on either side."""
    return range(change.since // DAY_MS - 2, change.since // DAY_MS + 2)


def dated_by_sessions(fall: _AnyChange, sessions: Sequence[SessionSummary]) -> _AnyChange:
    """Name the first session of a fall in delivery, and its time of day if that is clear."""
    days = days_around_start(fall)
    near = [each for each in sessions if each.record_count and each.session_start // DAY_MS in days]
    near.sort(key=lambda each: (start_of(each), each.id))
    timed = _first_session_of_step(near) if fall.shape == "step" else None
    first = timed or next((each for each in near if each.session_start >= fall.since), None)
    return starting_with(fall, first, is_timed=timed is not None) if first else fall


def starting_with(change: _AnyChange, first: SessionSummary, *, is_timed: bool) -> _AnyChange:
    """Date a change by its first session, which tells the time of day if `is_timed`."""
    time = first.session_start
    since = time // DAY_MS * DAY_MS
    return replace(change, since=since, time=time, session=first.id, has_time_of_day=is_timed)


def step_fits(weights: Sequence[float], values: Sequence[float], starts: range) -> dict[int, float]:
    """Return the squares that a step at each start explains, negated if it is a step down."""
    weight = list(accumulate(weights, initial=0.0))
    total = list(accumulate(map(mul, weights, values), initial=0.0))
    fits = {}
    for start in starts:
        before, after = weight[start], weight[-1] - weight[start]
        rise = (total[-1] - total[start]) / after - total[start] / before
        fits[start] = rise * abs(rise) * before * after / weight[-1]
    return fits


def likeliest_step(
    points: Sequence[Observation], starts: range, direction: Literal[1, -1] = 1
) -> int:
    """Return the start of the step up (1) or down (-1) that fits best by least squares."""
    typical = series.typical_records(points)
    weights = [min(point.records, typical) for point in points]
    fits = step_fits(weights, [direction * point.value for point in points], starts)
    return max(fits, key=fits.__getitem__)


def likeliest_shape(points: Sequence[Observation], starts: range, noise: Noise) -> Shape:
    """Return the best step up with one of these starts, or a clearly better slide through it."""
    rough = likeliest_step(points, starts)
    steps = [Shape(start) for start in starts if abs(start - rough) <= _POINTS_AROUND_STEP]
    slides = [
        Shape(max(1, rough - round(length * share)), length)
        for length in _SLIDE_LENGTHS
        if length <= 2 * len(points)
        for share in _SHARES_BEFORE_STEP
    ]
    return _best_fit(points, noise, steps, rivals=slides)


def slide_start_in_hindsight(
    points: Sequence[Observation], slide: Shape, known: int, noise: Noise
) -> int:
    """Return the `known` start of a rise, unless a slide that began earlier fits clearly better."""
    from_known = [Shape(known, length) for length in (1, *_SLIDE_LENGTHS)]
    return min(known, _best_fit(points, noise, from_known, rivals=[slide]).start)


def _best_fit(
    points: Sequence[Observation], noise: Noise, shapes: Sequence[Shape], *, rivals: Sequence[Shape]
) -> Shape:
    """Return the best of the shapes, unless one of the rivals fits clearly better."""
    candidates = (*shapes, *rivals)
    misfits = {shape: noise.misfit(points, shape.over(len(points))) for shape in candidates}
    best = min(shapes, key=misfits.__getitem__)
    rival = min(rivals, key=misfits.__getitem__, default=best)
    variance = max(misfits[rival] / len(points), noise.unit_variance)
    return rival if misfits[best] - misfits[rival] > _CLEAR_MARGIN * variance else best


def _first_session_of_step(sessions: Sequence[SessionSummary]) -> SessionSummary | None:
    """Return the session at which delivery fell, if all plausible ones lie within hours."""
    if len(sessions) < 2:
        return None
    sizes = [each.record_count for each in sessions]
    rates = [1 - each.delivery_score for each in sessions]
    fits, rate = step_fits(sizes, rates, range(1, len(sessions))), weighted_mean(sizes, rates)
    best = max(fits, key=fits.__getitem__)
    least = fits[best] - _PLAUSIBLE_MARGIN * rate * (1 - rate)
    if least <= 0:  # It is as plausible that nothing happened on these days.
        return None
    plausible = [start for start, fit in fits.items() if fit >= least]
    width = sessions[plausible[-1]].session_start - sessions[plausible[0] - 1].session_start
    return sessions[best] if width <= _WIDEST_TIME_OF_DAY_MS else None
