"""Chooses each agent's latest sessions, and judges those of a busy agent on two scales of time.

Sixty sessions of a busy agent are a few hours, which never hold both sides of a lasting fall. So
its window reaches back two weeks and is pooled. Its latest sessions are judged by themselves too,
since pooling would blur a fall that has only just begun.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import islice, pairwise
from math import ceil
from typing import NamedTuple

from ecp_tools.analysis.trends.slides import find_slide
from ecp_tools.analysis.trends.steps import plain_step
from ecp_tools.analysis.trends.verdicts import (
    Criteria,
    Judgement,
    Series,
    Shift,
    Verdict,
    judge_fleet,
)
from ecp_tools.analysis.trends.weighting import weigh, weighted_mean
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.summaries import SessionSummary

DEFAULT_SESSIONS = 60
_BUSY_REACH_MS = 14 * DAY_MS


class _View(NamedTuple):
    """A series whose point i pools the sessions `edges[i]:edges[i + 1]` of a window."""

    series: Series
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


def slide_in(window: Sequence[SessionSummary], fall_at: int) -> Shift | None:
    """Return the slide of which a fall at this session is only the middle, if it is."""
    series, edges = _pooled(_series_of(window))
    sample = weigh(series.sizes, [1 - score for score in series.scores])
    firsts = [edges[index] for index in sample.indexes]
    if (fit := find_slide(sample, bisect_right(firsts, fall_at) - 1)) is None:
        return None
    until = [*firsts, len(window)][fit.shape.start + fit.shape.length]
    return Shift(firsts[fit.shape.start], 1 - fit.before, 1 - fit.after, until)


def _views(window: Sequence[SessionSummary], *, pool: bool) -> list[_View]:
    series, total = _series_of(window), len(window)
    if not pool or total <= DEFAULT_SESSIONS:
        return [_View(series, range(total + 1))]
    first = total - DEFAULT_SESSIONS
    return [_pooled(series), _View(_series_of(window[first:]), range(first, total + 1))]


def _series_of(sessions: Sequence[SessionSummary]) -> Series:
    return Series([s.record_count for s in sessions], [s.delivery_score for s in sessions])


def _pooled(series: Series) -> _View:
    """Pool neighbours into at most 60 points."""
    (sizes, scores), total = series, len(series.sizes)
    points = ceil(total / ceil(total / DEFAULT_SESSIONS))
    edges = [point * total // points for point in range(points + 1)]
    pooled = Series(
        [sum(sizes[start:end]) for start, end in pairwise(edges)],
        [weighted_mean(sizes[start:end], scores[start:end]) for start, end in pairwise(edges)],
    )
    return _View(pooled, edges)


def _decisive(
    window: Sequence[SessionSummary], views: Sequence[_View], judgements: Sequence[Judgement]
) -> Judgement:
    """Return the first judgement that is degrading, or else that of the whole window."""
    view, judgement = max(
        zip(views, judgements, strict=True), key=lambda pair: pair[1].verdict is Verdict.DEGRADING
    )
    if (shift := judgement.shift) is None:
        return judgement
    at = view.edges[shift.at]
    if len(view.series.scores) < view.edges[-1] - view.edges[0]:
        # The change lies within one of the two pools beside the split, which date it more closely.
        first, end = view.edges[shift.at - 1], view.edges[shift.at + 1]
        sign = 1 if shift.after > shift.before else -1
        at = first + plain_step([sign * each.delivery_score for each in window[first:end]]).at
    return judgement._replace(shift=shift._replace(at=at, until=view.edges[shift.until]))
