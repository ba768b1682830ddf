"""Gives a verdict on each agent of a fleet. docs/drift.md describes the method."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from ecp_tools.trends.evidence import Evidence, find_lasting_rise, rises_steeply, trend_p_value
from ecp_tools.trends.regression import slope
from ecp_tools.trends.significance import holm
from ecp_tools.trends.steps import Step, plain_step
from ecp_tools.trends.weighting import weigh

STEEP_DECLINE = 0.05
"""The loss of delivery per session that behavioural profiles call degrading."""

_RECENT_SESSIONS = 10
_MIN_SESSIONS = 3
_MIN_SESSIONS_TO_TEST = 8
# A short chain must also be steep to be flagged, so its test can afford a looser level.
_SHORT_CHAIN_LENIENCY = 5


class Verdict(StrEnum):
    """What an agent's delivery is doing, worst first."""

    DEGRADING = "degrading"
    WATCH = "watch"
    RECOVERED = "recovered"
    IMPROVING = "improving"
    STABLE = "stable"
    INSUFFICIENT_DATA = "insufficient_data"


class Series(NamedTuple):
    """One agent's sessions, oldest first: record counts of 1 or more, and scores from 0 to 1."""

    sizes: Sequence[int]
    scores: Sequence[float]


class Criteria(NamedTuple):
    """What counts as degrading. `max_decline` replaces the others with a limit on the slope."""

    alpha: float = 0.01
    min_drop: float = 0.03
    fleet_correction: bool = True
    max_decline: float | None = None


class Shift(NamedTuple):
    """A change of delivery score, from `before` to `after` in the sessions `at:until`."""

    at: int
    before: float
    after: float
    until: int


class Judgement(NamedTuple):
    """The verdict on one agent. `p_value` is for a decline, before the fleet correction."""

    verdict: Verdict
    p_value: float | None
    shift: Shift | None


_TOO_LITTLE_DATA = Judgement(Verdict.INSUFFICIENT_DATA, None, None)


def judge_fleet(fleet: Sequence[Series], criteria: Criteria) -> list[Judgement]:
    """Return a judgement for each series, in the same order."""
    if criteria.max_decline is not None:
        return [_judge_slope(series.scores, criteria.max_decline) for series in fleet]
    testable = {
        agent: series
        for agent, series in enumerate(fleet)
        if len(series.scores) >= _MIN_SESSIONS_TO_TEST
    }
    tested = dict(zip(testable, _judge_together(list(testable.values()), criteria), strict=True))
    return [
        tested[agent] if agent in tested else _judge_short_chain(series, criteria)
        for agent, series in enumerate(fleet)
    ]


def _judge_together(fleet: Sequence[Series], criteria: Criteria) -> list[Judgement]:
    alpha, min_drop = criteria.alpha, criteria.min_drop
    samples = [weigh(series.sizes, _failure_rates(series.scores)) for series in fleet]
    declines = [find_lasting_rise(sample, alpha, min_drop) for sample in samples]
    gains = [find_lasting_rise(sample.mirrored(), alpha, min_drop) for sample in samples]
    falls, rises = _confirmed(declines, criteria), _confirmed(gains, criteria)
    return [
        _judge_evidence(series.scores, decline, fall, rise)
        for series, decline, fall, rise in zip(fleet, declines, falls, rises, strict=True)
    ]


def _confirmed(fleet: Sequence[Evidence], criteria: Criteria) -> list[Step | None]:
    """Return each agent's step, if it is still significant after the fleet correction."""
    if not criteria.fleet_correction:
        return [evidence.step for evidence in fleet]
    passed = holm([evidence.p_value for evidence in fleet], criteria.alpha)
    return [evidence.step if kept else None for evidence, kept in zip(fleet, passed, strict=True)]


def _judge_evidence(
    scores: Sequence[float], decline: Evidence, fall: Step | None, rise: Step | None
) -> Judgement:
    p_value, count = decline.p_value, len(scores)
    if fall:
        return Judgement(Verdict.DEGRADING, p_value, _fall(fall, count))
    if suspicion := decline.step or _steep_recent_fall(scores):
        return Judgement(Verdict.WATCH, p_value, _fall(suspicion, count))
    if decline.dip:
        return Judgement(Verdict.RECOVERED, p_value, _fall(decline.dip.start, decline.dip.until))
    if rise:
        return Judgement(Verdict.IMPROVING, p_value, Shift(*rise, until=count))
    return Judgement(Verdict.STABLE, p_value, None)


def _judge_short_chain(series: Series, criteria: Criteria) -> Judgement:
    sizes, scores = series
    count = len(scores)
    if count < _MIN_SESSIONS:
        return _TOO_LITTLE_DATA
    failures, level = _failure_rates(scores), criteria.alpha * _SHORT_CHAIN_LENIENCY
    p_value, p_gain = trend_p_value(sizes, failures), trend_p_value(sizes, scores)
    if p_value < level and rises_steeply(failures, STEEP_DECLINE, criteria.min_drop):
        return Judgement(Verdict.DEGRADING, p_value, _fall(plain_step(failures), count))
    if suspicion := _steep_recent_fall(scores):
        return Judgement(Verdict.WATCH, p_value, _fall(suspicion, count))
    if p_gain < level and rises_steeply(scores, STEEP_DECLINE, criteria.min_drop):
        return Judgement(Verdict.IMPROVING, p_value, Shift(*plain_step(scores), until=count))
    return Judgement(Verdict.STABLE, p_value, None)


def _judge_slope(scores: Sequence[float], limit: float) -> Judgement:
    trend, count = slope(scores), len(scores)
    if trend is None:
        return _TOO_LITTLE_DATA
    if trend < -limit:
        return Judgement(Verdict.DEGRADING, None, _fall(plain_step(_failure_rates(scores)), count))
    if trend > limit:
        return Judgement(Verdict.IMPROVING, None, Shift(*plain_step(scores), until=count))
    return Judgement(Verdict.STABLE, None, None)


def _steep_recent_fall(scores: Sequence[float]) -> Step | None:
    """Return the step in failures among the latest sessions, if their slope is steep."""
    recent = scores[-_RECENT_SESSIONS:]
    if (slope(recent) or 0.0) >= -STEEP_DECLINE:
        return None
    step = plain_step(_failure_rates(recent))
    return step._replace(at=len(scores) - len(recent) + step.at)


def _failure_rates(scores: Sequence[float]) -> list[float]:
    return [1 - score for score in scores]


def _fall(failures: Step, until: int) -> Shift:
    """Restate a rise in failures as a fall in delivery."""
    return Shift(failures.at, 1 - failures.before, 1 - failures.after, until)
