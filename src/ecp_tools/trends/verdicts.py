"""The verdict on each agent of a fleet."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from ecp_tools.trends.regression import fit_line

STEEP_DECLINE = 0.05


class Verdict(StrEnum):
    """What an agent's delivery is doing, worst first."""

    DEGRADING = "degrading"
    WATCH = "watch"
    RECOVERED = "recovered"
    IMPROVING = "improving"
    STABLE = "stable"
    INSUFFICIENT_DATA = "insufficient_data"


class Series(NamedTuple):
    """One agent's sessions, oldest first: their record counts and delivery scores."""

    sizes: Sequence[int]
    scores: Sequence[float]


class Criteria(NamedTuple):
    """What counts as degrading."""

    alpha: float = 0.01
    min_drop: float = 0.03
    fleet_correction: bool = True
    max_decline: float | None = None


class Shift(NamedTuple):
    """The stretch of sessions `at:until` in which delivery changed."""

    at: int
    before: float
    after: float
    until: int


class Judgement(NamedTuple):
    """The verdict on one agent, and the evidence for it."""

    verdict: Verdict
    p_value: float | None
    shift: Shift | None


def judge_fleet(fleet: Sequence[Series], criteria: Criteria) -> list[Judgement]:
    """Judge each agent by the confidence interval of its slope."""
    return [_judge(series.scores, criteria) for series in fleet]


def _judge(scores: Sequence[float], criteria: Criteria) -> Judgement:
    line = fit_line(scores)
    if line is None or line.interval is None:
        return Judgement(Verdict.INSUFFICIENT_DATA, None, None)
    count, at = len(scores), len(scores) // 2
    shift = Shift(at, sum(scores[:at]) / at, sum(scores[at:]) / (count - at), count)
    if line.interval[1] < 0 and -line.slope * count >= criteria.min_drop:
        return Judgement(Verdict.DEGRADING, None, shift)
    if line.interval[0] > 0 and line.slope * count >= criteria.min_drop:
        return Judgement(Verdict.IMPROVING, None, shift)
    return Judgement(Verdict.STABLE, None, None)
