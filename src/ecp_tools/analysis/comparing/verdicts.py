"""Gives a verdict on each metric of a candidate, and on the whole."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

from ecp_tools.analysis.comparing.arms import Session
from ecp_tools.analysis.comparing.estimates import Arm, Count, Estimates, estimate
from ecp_tools.analysis.comparing.intervals import Interval, amount_difference, rate_difference
from ecp_tools.analysis.comparing.measures import as_level, count_of, has_unsplit_parts
from ecp_tools.analysis.comparing.strata import Matching
from ecp_tools.model.metrics import MetricKind


class ComparisonVerdict(StrEnum):
    """How the candidate does. The whole gets the first of these that any of its metrics has."""

    WORSE = "worse"
    UNDECIDED = "undecided"
    BETTER = "better"
    SAME = "same"
    """A loss that matters is ruled out."""


class Tolerance(NamedTuple):
    """The smallest losses that matter: a fall in delivery, and a relative rise of an amount."""

    min_drop: float
    min_rise: float

    def margin(self, metric: MetricKind, control: float) -> float:
        """Return the smallest loss that matters, given the control's mean."""
        return self.min_drop if metric is MetricKind.DELIVERY else self.min_rise * control


@dataclass(frozen=True, slots=True, kw_only=True)
class ComparedMetric:
    """One metric of both arms, as a score, or in milliseconds, tokens or dollars per call."""

    metric: str
    control: float | None
    candidate: float | None
    difference: float | None = None
    """The candidate's level less the control's."""
    interval: tuple[float, float] | None = None
    verdict: ComparisonVerdict = ComparisonVerdict.UNDECIDED
    lacking: Literal["values", "sessions", "calls", "overlap"] | None = None
    """What keeps it undecided: any values, enough sessions, the values of many calls, or a
    control beside those of the candidate's records that do worse."""
    unstated_calls: tuple[int, int] = (0, 0)
    """How many of the control's and of the candidate's compared calls do not state it."""
    unmatched_level: float | None = None
    """The level of the candidate's records that had nothing to be compared with."""


def compare_metric(
    metric: MetricKind,
    arms: tuple[Sequence[Session], Sequence[Session]],
    matching: Matching,
    tolerance: Tolerance,
) -> ComparedMetric:
    """Compare the candidate, which is the second arm, with the control."""
    per_call = has_unsplit_parts(arms)
    control, candidate = (_counts(metric, arm, matching, per_call=per_call) for arm in arms)
    if (estimates := estimate(control, candidate)) is None:
        levels = [_plain_level(metric, arm) for arm in (control, candidate)]
        return ComparedMetric(
            metric=metric.value, control=levels[0], candidate=levels[1], lacking="values"
        )
    before, after = estimates.control.level, estimates.candidate.level
    is_delivery = metric is MetricKind.DELIVERY
    loss, verdict = None, ComparisonVerdict.UNDECIDED
    if (freedom := _freedom(estimates, matching)) >= 1:
        loss = (rate_difference if is_delivery else amount_difference)(estimates, freedom)
        verdict = _verdict(after - before, loss, tolerance.margin(metric, before))
    return ComparedMetric(
        metric=metric.value,
        control=as_level(metric, before),
        candidate=as_level(metric, after),
        difference=as_level(metric, after) - as_level(metric, before),
        interval=loss and ((-loss.high, -loss.low) if is_delivery else (loss.low, loss.high)),
        verdict=verdict,
        lacking=None if loss else "sessions",
    )


def overall(metrics: Collection[ComparedMetric]) -> ComparisonVerdict:
    """Return the verdict that one or more metrics add up to."""
    return min((each.verdict for each in metrics), key=list(ComparisonVerdict).index)


def _counts(
    metric: MetricKind, sessions: Sequence[Session], matching: Matching, *, per_call: bool
) -> Arm:
    arm: dict[Hashable, dict[Hashable, Count]] = defaultdict(lambda: defaultdict(Count))
    for session in sessions:
        stratum, cluster = matching.stratum_of(session), matching.cluster_of(session)
        for part in session.parts:
            if (count := count_of(metric, part, per_call=per_call)).records:
                arm[stratum][cluster] = arm[stratum][cluster].plus(count)
    return arm


def _freedom(estimates: Estimates, matching: Matching) -> float:
    """Return the degrees of freedom of the scatter."""
    arms = estimates.control, estimates.candidate
    if not matching.same_day:  # one arm's days show the scatter of the other's too
        shown = sum(arm.clusters for arm in arms) - 2
    elif any(arm.clusters <= 1 for arm in arms):
        shown = 0
    else:  # Welch and Satterthwaite
        variance = sum(1 / arm.records for arm in arms)
        shown = variance**2 / sum(1 / (arm.records**2 * (arm.clusters - 1)) for arm in arms)
    return round(min(shown, estimates.spare_clusters), 2)


def _verdict(loss: float, interval: Interval, margin: float) -> ComparisonVerdict:
    if interval.low > 0 and loss >= margin:
        return ComparisonVerdict.WORSE
    if interval.high < 0 and -loss >= margin:
        return ComparisonVerdict.BETTER
    return ComparisonVerdict.SAME if interval.high <= margin else ComparisonVerdict.UNDECIDED


def _plain_level(metric: MetricKind, arm: Arm) -> float | None:
    counts = (count for clusters in arm.values() for count in clusters.values())
    return as_level(metric, Count.sum(counts).mean) if arm else None
