"""Gives a verdict on each agent of a fleet. docs/methods/drift.md describes the method."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from ecp_tools.analysis.trends.evidence import (
    Evidence,
    find_lasting_rise,
    rises_steeply,
    shared_dispersion,
    trend_p_value,
)
from ecp_tools.analysis.trends.regression import slope
from ecp_tools.analysis.trends.significance import holm
from ecp_tools.analysis.trends.steps import Step, plain_step
from ecp_tools.analysis.trends.weighting import weigh

STEEP_DECLINE = 0.05
"""The loss of delivery per session that behavioural profiles call degrading."""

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
    testable = {n: series for n, series in enumerate(fleet) if len(series.scores) >= _MIN_SESSIONS}
    is_corrected = criteria.fleet_correction and len(testable) > 1
    short = [series for series in testable.values() if _is_short(series)]
    dispersion = shared_dispersion(short) if is_corrected else 1.0
    cases = [
        _test_short_chain(series, criteria, dispersion)
        if _is_short(series)
        else _test_long_chain(series, criteria)
        for series in testable.values()
    ]
    falls = _confirmed([decline for decline, _ in cases], criteria.alpha, is_corrected)
    rises = _confirmed([gain for _, gain in cases], criteria.alpha, is_corrected)
    judgements = {
        number: _judge_evidence(series.scores, decline, fall, rise)
        for (number, series), (decline, _), fall, rise in zip(
            testable.items(), cases, falls, rises, strict=True
        )
    }
    return [judgements.get(number, _TOO_LITTLE_DATA) for number in range(len(fleet))]


def _is_short(series: Series) -> bool:
    return len(series.scores) < _MIN_SESSIONS_TO_TEST


def _test_long_chain(series: Series, criteria: Criteria) -> tuple[Evidence, Evidence]:
    """Return the evidence of a decline, and that of a gain."""
    sample = weigh(series.sizes, _failure_rates(series.scores))
    return (
        find_lasting_rise(sample, criteria.alpha, criteria.min_drop),
        find_lasting_rise(sample.mirrored(), criteria.alpha, criteria.min_drop),
    )


def _test_short_chain(
    series: Series, criteria: Criteria, dispersion: float
) -> tuple[Evidence, Evidence]:
    """Return the evidence of a steep decline, and that of a steep gain."""

    def test(rates: Sequence[float]) -> Evidence:
        p_value = trend_p_value(series.sizes, rates, dispersion)
        is_steep = rises_steeply(rates, STEEP_DECLINE, criteria.min_drop)
        has_risen = is_steep and p_value < criteria.alpha * _SHORT_CHAIN_LENIENCY
        return Evidence(p_value, plain_step(rates) if has_risen else None, None)

    return test(_failure_rates(series.scores)), test(series.scores)


def _confirmed(fleet: Sequence[Evidence], alpha: float, is_corrected: bool) -> list[Step | None]:
    """Return each agent's step, if it is still significant after any fleet correction."""
    if not is_corrected:
        return [evidence.step for evidence in fleet]
    passed = holm([evidence.p_value for evidence in fleet], alpha)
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
