"""Joins the steps of a comparison: matching, verdicts and doubts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ecp_tools.analysis.comparing.arms import Session
from ecp_tools.analysis.comparing.doubts import with_doubts
from ecp_tools.analysis.comparing.strata import Matching, closest_matching, matched
from ecp_tools.analysis.comparing.verdicts import ComparedMetric, Tolerance, compare_metric
from ecp_tools.model.metrics import MetricKind


class Comparison(NamedTuple):
    """How the arms were matched, which of their sessions that left, and what those show."""

    matching: Matching
    arms: tuple[Sequence[Session], Sequence[Session]]
    metrics: Mapping[MetricKind, ComparedMetric]


def compare_sessions(
    control: Sequence[Session],
    candidate: Sequence[Session],
    metrics: Iterable[MetricKind],
    tolerance: Tolerance,
) -> Comparison:
    """Give a verdict on each metric of the candidate."""
    matching = closest_matching(control, candidate)
    arms = matched(control, candidate, matching), matched(candidate, control, matching)
    compared = {(session.number, session.day) for session in arms[1]}
    unmatched = [each for each in candidate if (each.number, each.day) not in compared]
    verdicts = {}
    for metric in metrics:
        verdict = compare_metric(metric, arms, matching, tolerance)
        verdicts[metric] = with_doubts(verdict, arms, unmatched, tolerance)
    return Comparison(matching, arms, verdicts)
