"""Compares a candidate with a control. docs/methods/compare.md describes the method."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal, NamedTuple, TypeAlias

from ecp_tools.analysis import intervals
from ecp_tools.analysis.arms import Session
from ecp_tools.analysis.intervals import Arm, Estimates, Interval
from ecp_tools.model.days import Day
from ecp_tools.model.metrics import METRICS, Metric
from ecp_tools.model.times import MINUTE_MS
from ecp_tools.model.totals import Mean, Part

Stratum: TypeAlias = tuple[str | None, int | None]
Sessions: TypeAlias = Sequence[Session]
Arms: TypeAlias = tuple[Sessions, Sessions]
"""The control's sessions, and the candidate's."""

_FEW_RECORDS = 30
_LONG_LEAD_MS = 3 * 60 * MINUTE_MS
_TOLERABLE_GAP = 0.1
"""By how much the shares of the arms' calls that state an amount may differ."""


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

    def margin(self, metric: Metric, control: float) -> float:
        """Return the smallest loss that matters, given the control's mean."""
        return self.min_rise * control if metric.scale.is_amount else self.min_drop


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


class Matching(NamedTuple):
    """What sessions must share to be compared with each other."""

    same_agent: bool
    same_day: bool

    def stratum_of(self, session: Session) -> Stratum:
        """Return what a session shares with those that it is compared with."""
        return session.agent if self.same_agent else None, session.day if self.same_day else None

    def cluster_of(self, session: Session) -> tuple[int, int | None]:
        """Return what shares its luck. Trouble that does not cancel hits a whole day at once."""
        return session.day, session.number if self.same_day else None


class Comparison(NamedTuple):
    """How the arms were matched, which of their sessions that left, and what those show."""

    matching: Matching
    arms: Arms
    metrics: Mapping[str, ComparedMetric]


def compare_sessions(
    control: Sessions, candidate: Sessions, metrics: Iterable[str], tolerance: Tolerance
) -> Comparison:
    """Give a verdict on each metric of the candidate."""
    # They are matched by agent if any ran both arms, and by day if the arms ran side by side.
    agents = {session.agent for session in control} & {session.agent for session in candidate}
    by_day = Matching(same_agent=bool(agents), same_day=True)
    matching = by_day._replace(same_day=_ran_side_by_side(control, candidate, by_day))
    arms = _matched(control, candidate, matching), _matched(candidate, control, matching)
    compared = {(session.number, session.day) for session in arms[1]}
    unmatched = [each for each in candidate if (each.number, each.day) not in compared]
    verdicts = {}
    for name in metrics:
        verdict = _compare_metric(METRICS[name], arms, matching, tolerance)
        verdicts[name] = _allow_for_calls_left_out(verdict, arms, unmatched, tolerance)
    return Comparison(matching, arms, verdicts)


def overall(metrics: Collection[ComparedMetric]) -> ComparisonVerdict:
    """Return the verdict that one or more metrics add up to."""
    return min((each.verdict for each in metrics), key=list(ComparisonVerdict).index)


def unserved_calls(part: Part) -> int:
    """Count the calls, at least, that failed at the provider and carry no negative flag."""
    errors = part.provider_errors
    if errors is None:
        errors = part.amounts.fewest_provider_errors if part.amounts else 0
    failures = part.negative_flags if part.failures is None else part.failures
    return max(0, errors - (failures or 0))


def _matched(sessions: Sessions, others: Sessions, matching: Matching) -> list[Session]:
    """Return the sessions whose stratum holds some of the others, less those well before them."""
    theirs = _by_stratum(others, matching)
    shared = {name: own for name, own in _by_stratum(sessions, matching).items() if name in theirs}
    if matching.same_day:
        first_days = dict(sorted(theirs, reverse=True))  # each agent keeps its earliest
        for first in shared.keys() & first_days.items():
            shared[first] = _since(min(other.start for other in theirs[first]), shared[first])
    return [session for own in shared.values() for session in own]


def _by_stratum(sessions: Sessions, matching: Matching) -> dict[Stratum, list[Session]]:
    strata = defaultdict(list)
    for session in sessions:
        strata[matching.stratum_of(session)].append(session)
    return strata


def _since(began: int, sessions: list[Session]) -> list[Session]:
    """Leave out the hours before a canary began, or trouble later that day would not cancel."""
    later = [session for session in sessions if session.end >= began]
    lead = began - min(session.end for session in sessions)
    return later if later and lead >= _LONG_LEAD_MS else sessions


def _ran_side_by_side(control: Sessions, candidate: Sessions, by_day: Matching) -> bool:
    """Tell a canary from a switch, on whose day both ran, and after which a few calls strayed."""
    arms = control, candidate
    shared = [_records(_matched(arm, other, by_day)) for arm, other in (arms, arms[::-1])]
    if any(2 * records > _records(arm) for records, arm in zip(shared, arms, strict=True)):
        return True
    strata = set(map(by_day.stratum_of, control)) & set(map(by_day.stratum_of, candidate))
    has_lasted = any(days > 1 for days in Counter(agent for agent, _ in strata).values())
    return has_lasted and min(shared) >= _FEW_RECORDS


def _records(sessions: Sessions) -> int:
    return sum(session.records for session in sessions)


def _compare_metric(
    metric: Metric, arms: Arms, matching: Matching, tolerance: Tolerance
) -> ComparedMetric:
    per_call = _has_unsplit_parts(arms)
    control, candidate = (_by_cluster(metric, arm, matching, per_call) for arm in arms)
    if (estimates := intervals.estimate(control, candidate)) is None:
        old, new = (_level(metric, _pooled(metric, arm, per_call)) for arm in arms)
        return ComparedMetric(metric=metric.name, control=old, candidate=new, lacking="values")
    before, after = estimates.control.level, estimates.candidate.level
    old, new = metric.level(before), metric.level(after)
    compared = ComparedMetric(metric=metric.name, control=old, candidate=new, difference=new - old)
    if (freedom := _freedom(estimates, matching)) < 1:
        return replace(compared, lacking="sessions")
    bound = intervals.amount_difference if metric.scale.is_amount else intervals.rate_difference
    loss = bound(estimates, freedom)
    interval = (-loss.high, -loss.low) if metric.unit.is_score else (loss.low, loss.high)
    verdict = _verdict(after - before, loss, tolerance.margin(metric, before))
    return replace(compared, interval=interval, verdict=verdict)


def _by_cluster(metric: Metric, sessions: Sessions, matching: Matching, per_call: bool) -> Arm:
    arm: dict[Hashable, dict[Hashable, Mean]] = defaultdict(lambda: defaultdict(Mean))
    for session in sessions:
        stratum, cluster = matching.stratum_of(session), matching.cluster_of(session)
        for part in session.parts:
            if (mean := _measure(metric, part, per_call)).size:
                arm[stratum][cluster] = arm[stratum][cluster].plus(mean)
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


def _allow_for_calls_left_out(
    compared: ComparedMetric, arms: Arms, unmatched: Sessions, tolerance: Tolerance
) -> ComparedMetric:
    """Take back a good verdict if calls without the amount, or without a match, could undo it."""
    metric, per_call = METRICS[compared.metric], _has_unsplit_parts([*arms, unmatched])
    control, candidate, rest = (_pooled(metric, each, per_call) for each in (*arms, unmatched))
    unstated = _unstated_calls(metric, arms[0]), _unstated_calls(metric, arms[1])
    compared = replace(compared, unstated_calls=unstated, unmatched_level=_level(metric, rest))
    if compared.verdict not in (ComparisonVerdict.SAME, ComparisonVerdict.BETTER):
        return compared
    undecided = replace(compared, verdict=ComparisonVerdict.UNDECIDED)
    stated_by_control = control.size / (control.size + unstated[0])
    stated_by_candidate = candidate.size / (candidate.size + unstated[1])
    if abs(stated_by_control - stated_by_candidate) > _TOLERABLE_GAP:
        return replace(undecided, lacking="calls")
    loss = candidate.plus(rest).value - max(control.value, candidate.value)
    if loss > tolerance.margin(metric, control.value):
        return replace(undecided, lacking="overlap")
    return compared


def _unstated_calls(metric: Metric, sessions: Sessions) -> int:
    """Count the served calls that should state an amount and do not, as far as is known."""
    unstated = 0
    for part in _parts_of(sessions):
        if metric.in_compare and part.amounts and not part.is_unsplit:
            stated = round(_measure(metric, part, per_call=False).size)
            unstated += max(0, metric.in_compare.should_state(part.amounts) - stated)
    return unstated


def _measure(metric: Metric, part: Part, per_call: bool) -> Mean:
    """Return a part's failures or its amount. `per_call` gives amounts the units of format 1."""
    if metric.unit.is_score:
        flags = part.failures if part.negative_flags is None else part.negative_flags
        return Mean(min((flags or 0) + unserved_calls(part), part.records), part.records)
    if (totals := part.amounts) is None:
        return Mean()
    is_zero_stated = metric.unit.can_be_zero and metric.on(Day.of_totals(totals)).size > 0
    mean = metric.on(Day.of_totals(totals.per_call() if per_call else totals))
    return mean if mean.size and (mean.total > 0 or is_zero_stated) else Mean()


def _pooled(metric: Metric, sessions: Sessions, per_call: bool) -> Mean:
    return Mean.pooled(_measure(metric, part, per_call) for part in _parts_of(sessions))


def _level(metric: Metric, mean: Mean) -> float | None:
    return metric.level(mean.value) if mean.size else None


def _has_unsplit_parts(arms: Iterable[Sessions]) -> bool:
    """Say whether any part lacks a breakdown, so that all amounts must be counted per call."""
    return any(part.is_unsplit for arm in arms for part in _parts_of(arm))


def _parts_of(sessions: Sessions) -> list[Part]:
    return [part for session in sessions for part in session.parts]
