"""Takes back a good verdict that rests on too small a part of the candidate's calls."""

from collections.abc import Sequence
from dataclasses import replace

from ecp_tools.analysis.comparing.arms import Session
from ecp_tools.analysis.comparing.estimates import Count
from ecp_tools.analysis.comparing.measures import (
    as_level,
    count_of,
    has_unsplit_parts,
    unstated_calls,
)
from ecp_tools.analysis.comparing.verdicts import ComparedMetric, ComparisonVerdict, Tolerance
from ecp_tools.model.metrics import MetricKind

_TOLERABLE_GAP = 0.1
"""By how much the shares of the arms' calls that state an amount may differ."""


def with_doubts(
    compared: ComparedMetric,
    arms: tuple[Sequence[Session], Sequence[Session]],
    unmatched: Sequence[Session],
    tolerance: Tolerance,
) -> ComparedMetric:
    """Account for calls without the amount, and for the candidate's unmatched sessions."""
    metric, per_call = MetricKind(compared.metric), has_unsplit_parts([*arms, unmatched])
    control, candidate, rest = (_total(metric, each, per_call) for each in (*arms, unmatched))
    unstated = _unstated(metric, arms[0]), _unstated(metric, arms[1])
    rest_level = as_level(metric, rest.mean) if rest.records else None
    compared = replace(compared, unstated_calls=unstated, unmatched_level=rest_level)
    if compared.verdict not in (ComparisonVerdict.SAME, ComparisonVerdict.BETTER):
        return compared
    undecided = replace(compared, verdict=ComparisonVerdict.UNDECIDED)
    gap = _stated_share(control, unstated[0]) - _stated_share(candidate, unstated[1])
    if abs(gap) > _TOLERABLE_GAP:
        return replace(undecided, lacking="calls")
    loss = candidate.plus(rest).mean - max(control.mean, candidate.mean)
    if loss > tolerance.margin(metric, control.mean):
        return replace(undecided, lacking="overlap")
    return compared


def _total(metric: MetricKind, sessions: Sequence[Session], per_call: bool) -> Count:
    parts = (part for session in sessions for part in session.parts)
    return Count.sum(count_of(metric, part, per_call=per_call) for part in parts)


def _unstated(metric: MetricKind, sessions: Sequence[Session]) -> int:
    return sum(unstated_calls(metric, part) for session in sessions for part in session.parts)


def _stated_share(stated: Count, unstated: int) -> float:
    return stated.records / (stated.records + unstated)
