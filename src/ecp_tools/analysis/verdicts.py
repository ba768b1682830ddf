"""Gives the verdict of `ecp drift` on each agent. docs/methods/drift.md describes the method.

Sixty sessions of a busy agent are a few hours, which never hold both sides of a lasting fall. So
its window reaches back two weeks and is pooled. Its latest sessions are judged by themselves too,
since pooling would blur a fall that has only just begun.
"""

from collections.abc import Sequence
from enum import StrEnum
from itertools import islice, pairwise
from math import ceil
from typing import NamedTuple

from ecp_tools.analysis import trend
from ecp_tools.analysis.changes import Shape, likeliest_shape
from ecp_tools.analysis.noise import significance
from ecp_tools.analysis.series import Observation
from ecp_tools.analysis.stats import holm, slope, weighted_mean
from ecp_tools.analysis.trend import RiseEvidence, Step, find_lasting_rise, plain_step, weigh
from ecp_tools.model.metrics import DELIVERY
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.summaries import SessionSummary

STEEP_DECLINE = 0.05
"""The loss of delivery per session that behavioural profiles call degrading."""
DEFAULT_SESSIONS = 60
_BUSY_REACH_MS = 14 * DAY_MS
_RECENT_SESSIONS = 10
_MIN_SESSIONS = 3
_MIN_SESSIONS_TO_TEST = 8
# A short chain must also be steep to be flagged, so by itself it can afford a looser level.
_SHORT_CHAIN_LENIENCY = 5


class Verdict(StrEnum):
    """What an agent's delivery is doing, worst first."""

    DEGRADING = "degrading"
    WATCH = "watch"
    RECOVERED = "recovered"
    IMPROVING = "improving"
    STABLE = "stable"
    INSUFFICIENT_DATA = "insufficient_data"
    RETIRED = "retired"


class SessionScores(NamedTuple):
    """One agent's sessions, oldest first: record counts of 1 or more, and scores from 0 to 1."""

    sizes: Sequence[int]
    scores: Sequence[float]


class Criteria(NamedTuple):
    """What counts as degrading. `max_decline` replaces the others with a limit on the slope."""

    alpha: float = 0.01
    min_drop: float = 0.03
    fleet_correction: bool = True
    max_decline: float | None = None


class Judgement(NamedTuple):
    """The verdict on one agent. `p_value` is for a decline, before the fleet correction."""

    verdict: Verdict
    p_value: float | None = None
    shift: Step | None = None
    """The change of delivery score, if there was one."""


def judge_fleet(fleet: Sequence[SessionScores], criteria: Criteria) -> list[Judgement]:
    """Return a judgement for each series, in the same order."""
    if criteria.max_decline is not None:
        return [_judge_slope(series.scores, criteria.max_decline) for series in fleet]
    testable = {n: series for n, series in enumerate(fleet) if len(series.scores) >= _MIN_SESSIONS}
    is_corrected = criteria.fleet_correction and len(testable) > 1
    short = [series for series in testable.values() if _is_short(series)]
    dispersion = trend.shared_dispersion(short) if is_corrected else 1.0
    cases = [_test_both_ways(series, criteria, dispersion) for series in testable.values()]
    declines = [decline for decline, _ in cases]
    falls = _confirmed(declines, criteria.alpha, is_corrected)
    rises = _confirmed([gain for _, gain in cases], criteria.alpha, is_corrected)
    judged = map(_judge_evidence, testable.values(), declines, falls, rises)
    judgements = dict(zip(testable, judged, strict=True))
    return [judgements.get(n, Judgement(Verdict.INSUFFICIENT_DATA)) for n in range(len(fleet))]


def _is_short(series: SessionScores) -> bool:
    return len(series.scores) < _MIN_SESSIONS_TO_TEST


def _test_both_ways(
    series: SessionScores, criteria: Criteria, dispersion: float
) -> list[RiseEvidence]:
    """Return the evidence of a decline, and that of a gain. In a short chain they must be steep."""
    alpha, min_drop, failures = criteria.alpha, criteria.min_drop, _failure_rates(series.scores)
    if not _is_short(series):
        sample = weigh(series.sizes, failures)
        return [find_lasting_rise(each, alpha, min_drop) for each in (sample, sample.mirrored())]

    def test_short_chain(rates: Sequence[float]) -> RiseEvidence:
        p_value = trend.trend_p_value(series.sizes, rates, dispersion)
        is_steep = trend.rises_steeply(rates, STEEP_DECLINE, min_drop)
        has_risen = is_steep and p_value < alpha * _SHORT_CHAIN_LENIENCY
        return RiseEvidence(p_value, plain_step(rates) if has_risen else None)

    return [test_short_chain(failures), test_short_chain(series.scores)]


def _confirmed(
    fleet: Sequence[RiseEvidence], alpha: float, is_corrected: bool
) -> list[Step | None]:
    """Return each agent's step, if it is still significant after any fleet correction."""
    if not is_corrected:
        return [evidence.step for evidence in fleet]
    passed = holm([evidence.p_value for evidence in fleet], alpha)
    return [evidence.step if kept else None for evidence, kept in zip(fleet, passed, strict=True)]


def _judge_evidence(
    series: SessionScores, decline: RiseEvidence, fall: Step | None, rise: Step | None
) -> Judgement:
    if fall:
        return Judgement(Verdict.DEGRADING, decline.p_value, fall.mirrored())
    if suspicion := decline.step or _steep_recent_fall(series.scores):
        return Judgement(Verdict.WATCH, decline.p_value, suspicion.mirrored())
    if decline.dip:
        return Judgement(Verdict.RECOVERED, decline.p_value, decline.dip.mirrored())
    return Judgement(Verdict.IMPROVING if rise else Verdict.STABLE, decline.p_value, rise)


def _judge_slope(scores: Sequence[float], limit: float) -> Judgement:
    if (rise := slope(scores)) is None:
        return Judgement(Verdict.INSUFFICIENT_DATA)
    if rise < -limit:
        return Judgement(Verdict.DEGRADING, shift=plain_step(_failure_rates(scores)).mirrored())
    if rise > limit:
        return Judgement(Verdict.IMPROVING, shift=plain_step(scores))
    return Judgement(Verdict.STABLE)


def _steep_recent_fall(scores: Sequence[float]) -> Step | None:
    """Return the step in failures among the latest sessions, if their slope is steep."""
    recent = scores[-_RECENT_SESSIONS:]
    if (slope(recent) or 0.0) >= -STEEP_DECLINE:
        return None
    step = plain_step(_failure_rates(recent))
    return step._replace(at=len(scores) - len(recent) + step.at, until=len(scores))


def _failure_rates(scores: Sequence[float]) -> list[float]:
    return [1 - score for score in scores]


class _View(NamedTuple):
    """A series whose point i pools the sessions `edges[i]:edges[i + 1]` of a window."""

    series: SessionScores
    edges: Sequence[int]


def default_window(
    sessions: Sequence[SessionSummary], latest_ts: float
) -> Sequence[SessionSummary]:
    """Return the last 60 sessions, or those of the last two weeks if they are more."""
    newest = max((s.session_start for s in sessions if s.session_start <= latest_ts), default=0)
    recent = sum(summary.session_start > newest - _BUSY_REACH_MS for summary in sessions)
    return sessions[-max(DEFAULT_SESSIONS, recent) :]


def judge_windows(
    windows: Sequence[Sequence[SessionSummary]], criteria: Criteria, *, pool: bool
) -> list[Judgement]:
    """Return a judgement of each window. Its shift is placed by session."""
    views = [_views(window, pool=pool) for window in windows]
    if criteria.fleet_correction:
        together = iter(judge_fleet([view.series for each in views for view in each], criteria))
        judgements = [list(islice(together, len(each))) for each in views]
    else:
        # The two views of one agent still share its chance of a false alarm.
        shared = criteria._replace(fleet_correction=True)
        judgements = [judge_fleet([view.series for view in each], shared) for each in views]
    return [_decisive(*each) for each in zip(windows, views, judgements, strict=True)]


def start_of_slide(window: Sequence[SessionSummary], fall_at: int) -> int | None:
    """Return where a slide began, if a fall at this session is only the middle of one."""
    (sizes, scores), edges = _pooled(_series_of(window))
    if len(sizes) < _MIN_SESSIONS_TO_TEST:
        return None
    sample = weigh(sizes, _failure_rates(scores))
    points = [Observation(at, sizes[at], 1 - scores[at]) for at in sample.indexes]
    step = max(1, sum(edges[point.day] <= fall_at for point in points) - 1)
    noise = significance(points, Shape(step).over(len(points)), DELIVERY.scale).noise
    # A point that pools sessions can lie on both sides of a step.
    shape = likeliest_shape(points, range(step, min(step + 2, len(points))), noise)
    return min(fall_at, edges[points[shape.start].day]) if shape.is_slide else None


def _views(window: Sequence[SessionSummary], *, pool: bool) -> list[_View]:
    series, total = _series_of(window), len(window)
    if not pool or total <= DEFAULT_SESSIONS:
        return [_View(series, range(total + 1))]
    first = total - DEFAULT_SESSIONS
    return [_pooled(series), _View(_series_of(window[first:]), range(first, total + 1))]


def _series_of(sessions: Sequence[SessionSummary]) -> SessionScores:
    return SessionScores([s.record_count for s in sessions], [s.delivery_score for s in sessions])


def _pooled(series: SessionScores) -> _View:
    """Pool neighbours into at most 60 points."""
    (sizes, scores), total = series, len(series.sizes)
    points = ceil(total / ceil(total / DEFAULT_SESSIONS))
    edges = [point * total // points for point in range(points + 1)]
    pools = [slice(start, end) for start, end in pairwise(edges)]
    pooled_scores = [weighted_mean(sizes[pool], scores[pool]) for pool in pools]
    return _View(SessionScores([sum(sizes[pool]) for pool in pools], pooled_scores), edges)


def _decisive(
    window: Sequence[SessionSummary], views: Sequence[_View], judgements: Sequence[Judgement]
) -> Judgement:
    """Return the first judgement that is degrading, or else that of the whole window."""
    both = zip(views, judgements, strict=True)
    view, judgement = max(both, key=lambda pair: pair[1].verdict is Verdict.DEGRADING)
    if (shift := judgement.shift) is None:
        return judgement
    at = view.edges[shift.at]
    if len(view.series.scores) < view.edges[-1] - view.edges[0]:
        # The change lies within one of the two pools beside the split, which date it more closely.
        first, end = view.edges[shift.at - 1], view.edges[shift.at + 1]
        sign = 1 if shift.after > shift.before else -1
        at = first + plain_step([sign * each.delivery_score for each in window[first:end]]).at
    return judgement._replace(shift=shift._replace(at=at, until=view.edges[shift.until]))
