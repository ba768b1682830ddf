"""Compares a candidate with a control. docs/methods/compare.md describes the method."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import count
from typing import Literal, NamedTuple, TypeAlias

from ecp_tools.analysis import intervals
from ecp_tools.analysis.arms import SessionDay
from ecp_tools.analysis.intervals import Arm, Estimates, Interval
from ecp_tools.analysis.series import is_higher_better
from ecp_tools.model.days import Day
from ecp_tools.model.metrics import COMPARE_FAILS_ON, COMPARED, METRICS, Metric, is_among, metric_of
from ecp_tools.model.times import HOUR_MS
from ecp_tools.model.totals import Mean, Part, Totals

Stratum: TypeAlias = tuple[str | None, int | None]
Sessions: TypeAlias = Sequence[SessionDay]
Arms: TypeAlias = tuple[Sessions, Sessions]
"""The control's sessions, and the candidate's."""

_FEW_RECORDS = 30
_LONG_LEAD_MS = 3 * HOUR_MS
_TOLERABLE_GAP = 0.1
"""By how much the shares of the arms' calls or runs that state a metric may differ."""
_ENOUGH_FREEDOM = 20
"""Where sessions or days give fewer degrees of freedom, single tasks make up the rest."""
_BOUNDS = {
    "rate": intervals.rate_difference,
    "amount": intervals.amount_difference,
    "difference": intervals.score_difference,
}


class ComparisonVerdict(StrEnum):
    """How the candidate does. The whole gets the first of these that any of its metrics has."""

    WORSE = "worse"
    UNDECIDED = "undecided"
    BETTER = "better"
    SAME = "same"
    """A loss that matters is ruled out."""


class Tolerance(NamedTuple):
    """The smallest losses that matter: in a rate or a score, and a relative rise of an amount."""

    min_drop: float
    min_rise: float

    def margin(self, metric: Metric, control: float) -> float:
        """Return the smallest loss that matters, given the control's mean."""
        if metric.scale.kind == "rate":
            return self.min_drop
        return abs(control) * (self.min_rise if metric.scale.is_amount else self.min_drop)


@dataclass(frozen=True, slots=True, kw_only=True)
class ComparedMetric:
    """One metric of both arms, as a score, or in milliseconds, tokens or dollars."""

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
    """How many of the control's and of the candidate's compared calls, or runs, do not state it."""
    unmatched_level: float | None = None
    """The level of the candidate's records that had nothing to be compared with."""
    is_direction_known: bool = True
    """False for a score that may be better either way, so that any change is a loss."""


class Matching(NamedTuple):
    """What sessions must share to be compared with each other."""

    same_agent: bool
    same_day: bool

    def stratum_of(self, session: SessionDay) -> Stratum:
        """Return what a session shares with those that it is compared with."""
        return session.agent if self.same_agent else None, session.day if self.same_day else None

    def cluster_of(self, session: SessionDay) -> tuple[int, int | None]:
        """Return what shares its luck. Trouble that does not cancel hits a whole day at once."""
        return session.day, session.number if self.same_day else None


class Comparison(NamedTuple):
    """How the arms were matched, which of their sessions that left, and what those show."""

    matching: Matching
    arms: Arms
    metrics: Mapping[str, ComparedMetric]
    fail_on: tuple[str, ...]
    """The metrics that decide."""

    @property
    def verdict(self) -> ComparisonVerdict:
        """Return the verdict that they add up to."""
        deciding = (each for name, each in self.metrics.items() if is_among(name, self.fail_on))
        return _worst(each.verdict for each in deciding)


class _Test(NamedTuple):
    """A metric, and what counts as a loss in it."""

    metric: Metric
    worse_signs: tuple[int, ...]
    """1 if a rise in what is measured is a loss, -1 if a fall is, or both."""
    tests: int = 1
    """How many share the chance of a false verdict."""


def compare_sessions(
    control: Sessions,
    candidate: Sessions,
    fail_on: Sequence[str],
    tolerance: Tolerance,
    higher_is_better: Mapping[str, bool],
    shown: Iterable[str] = COMPARED,
) -> Comparison:
    """Give a verdict on each metric that decides, and on those of `shown` that apply."""
    # They are matched by agent if any ran both arms, and by day if the arms ran side by side.
    agents = {session.agent for session in control} & {session.agent for session in candidate}
    by_day = Matching(same_agent=bool(agents), same_day=True)
    matching = by_day._replace(same_day=_ran_side_by_side(control, candidate, by_day))
    arms = _matched(control, candidate, matching), _matched(candidate, control, matching)
    compared = {(session.number, session.day) for session in arms[1]}
    unmatched = [each for each in candidate if (each.number, each.day) not in compared]
    sessions = [*control, *candidate]
    totals = Totals.sum([each.totals for each in sessions if _has_runs(each)])
    stated = {name for name in COMPARED if _is_stated(METRICS[name], sessions, totals)}
    # Agents without runs, scores or calls are common. Any other metric was asked for by name.
    deciding = [name for name in fail_on if name in stated or name not in COMPARE_FAILS_ON]
    deciding = deciding or list(fail_on)
    names = [name for name in shown if name in stated or METRICS[name].per == "call"]
    verdicts = {}
    for test in _tests([*names, *deciding], totals, higher_is_better):
        verdict = _compare_metric(test, arms, matching, tolerance)
        verdicts[verdict.metric] = _allow_for_calls_left_out(
            verdict, test, arms, unmatched, tolerance
        )
    return Comparison(matching, arms, verdicts, tuple(deciding))


def unserved_calls(part: Part) -> int:
    """Count the calls, at least, that failed at the provider and carry no negative flag."""
    errors = part.provider_errors
    if errors is None:
        errors = part.amounts.fewest_provider_errors if part.amounts else 0
    failures = part.negative_flags if part.failures is None else part.failures
    return max(0, errors - (failures or 0))


def stating_metric(metric: Metric) -> Metric:
    """Return the metric whose calls or runs must state a value, for this one to be complete."""
    how = metric.in_compare and metric.in_compare.should_state
    return METRICS[how] if isinstance(how, str) else metric


def _worst(verdicts: Iterable[ComparisonVerdict]) -> ComparisonVerdict:
    return min(verdicts, key=list(ComparisonVerdict).index)


def _is_stated(metric: Metric, sessions: Sessions, of_runs: Totals) -> bool:
    if metric.per == "call":
        return any(part.records for session in sessions for part in session.parts)
    return bool(of_runs.scores if metric.for_each else metric.on(Day.of_totals(of_runs)).size)


def _tests(names: Sequence[str], totals: Totals, settings: Mapping[str, bool]) -> Iterator[_Test]:
    """Yield each metric once. `score` stands for every score that there is."""
    scores = {f"score:{name}": each for name, each in sorted(totals.scores.items())}
    spelled = (each for name in names for each in (name == "score" and scores) or [name])
    for metric in map(metric_of, dict.fromkeys(spelled)):
        if (own := scores.get(metric.name)) is None:
            yield _Test(metric, (1,))
            continue
        kind: Literal["rate", "difference"] = "rate" if own.binary == own.scores else "difference"
        signs = {True: (-1,), False: (1,), None: (1, -1)}[
            is_higher_better(metric, [totals], settings)
        ]
        on_scale = replace(metric, scale=metric.scale._replace(kind=kind))
        yield _Test(on_scale, signs, len(scores) * len(signs))


def _matched(sessions: Sessions, others: Sessions, matching: Matching) -> list[SessionDay]:
    """Return the sessions whose stratum holds some of the others, less those well before them."""
    theirs = _by_stratum(others, matching)
    shared = {name: own for name, own in _by_stratum(sessions, matching).items() if name in theirs}
    if matching.same_day:
        first_days = dict(sorted(theirs, reverse=True))  # each agent keeps its earliest
        for first in shared.keys() & first_days.items():
            shared[first] = _since(min(other.start for other in theirs[first]), shared[first])
    return [session for own in shared.values() for session in own]


def _by_stratum(sessions: Sessions, matching: Matching) -> dict[Stratum, list[SessionDay]]:
    strata = defaultdict(list)
    for session in sessions:
        strata[matching.stratum_of(session)].append(session)
    return strata


def _since(began: int, sessions: list[SessionDay]) -> list[SessionDay]:
    """Leave out the hours before a canary began, or trouble later that day would not cancel."""
    later = [session for session in sessions if session.end >= began]
    lead = began - min(session.end for session in sessions)
    return later if later and lead >= _LONG_LEAD_MS else sessions


def _ran_side_by_side(control: Sessions, candidate: Sessions, by_day: Matching) -> bool:
    """Tell a canary from a switch, on whose day both ran, and after which a few calls strayed."""
    arms = control, candidate
    shared = _matched(control, candidate, by_day), _matched(candidate, control, by_day)
    for own, other in ((0, 1), (1, 0)):
        # The last few tasks of a batch that ran past midnight are no match for a whole one.
        is_matched = 2 * _runs(shared[other]) >= min(_runs(shared[own]), _runs(arms[other]))
        if is_matched and 2 * _records(shared[own]) > _records(arms[own]):
            return True
    strata = set(map(by_day.stratum_of, control)) & set(map(by_day.stratum_of, candidate))
    has_lasted = any(days > 1 for days in Counter(agent for agent, _ in strata).values())
    return has_lasted and min(map(_records, shared)) >= _FEW_RECORDS


def _records(sessions: Sessions) -> int:
    return sum(session.records for session in sessions)


def _runs(sessions: Sessions) -> int:
    return sum(session.totals.runs for session in sessions)


def _has_runs(session: SessionDay) -> bool:
    """Say whether it has runs, or scores, which stand for them."""
    return bool(session.totals.runs or session.totals.scores)


def _compare_metric(
    test: _Test, arms: Arms, matching: Matching, tolerance: Tolerance
) -> ComparedMetric:
    metric, per_call = test.metric, _has_unsplit_parts(arms)
    estimates = _estimate(
        arms, matching, lambda each: [(matching.cluster_of(each), _measure(metric, each, per_call))]
    )
    if estimates is None:
        old, new = (_level(metric, _pooled(metric, arm, per_call)) for arm in arms)
        return ComparedMetric(metric=metric.name, control=old, candidate=new, lacking="values")
    before, after = estimates.control.level, estimates.candidate.level
    old, new = metric.level(before), metric.level(after)
    compared = ComparedMetric(metric=metric.name, control=old, candidate=new, difference=new - old)
    estimates, freedom = _with_scatter_of_tasks(estimates, metric, arms, matching)
    if freedom < 1:
        return replace(compared, lacking="sessions")
    factor = intervals.critical_value(estimates, freedom, test.tests)
    rise, margin = _BOUNDS[metric.scale.kind](estimates, factor), tolerance.margin(metric, before)
    verdicts = (
        _verdict(sign * (after - before), rise.times(sign), margin) for sign in test.worse_signs
    )
    low, high = rise.times(-1 if metric.unit.is_score else 1)
    return replace(compared, interval=(low, high), verdict=_worst(verdicts))


def _estimate(
    arms: Arms,
    matching: Matching,
    clusters: Callable[[SessionDay], Iterable[tuple[Hashable, Mean]]],
) -> Estimates | None:
    def by_cluster(sessions: Sessions) -> Arm:
        arm: dict[Hashable, dict[Hashable, Mean]] = defaultdict(lambda: defaultdict(Mean))
        for session in sessions:
            stratum = matching.stratum_of(session)
            for cluster, mean in clusters(session):
                if mean.size:
                    arm[stratum][cluster] = arm[stratum][cluster].plus(mean)
        return arm

    return intervals.estimate(*map(by_cluster, arms))


def _with_scatter_of_tasks(
    estimates: Estimates, metric: Metric, arms: Arms, matching: Matching
) -> tuple[Estimates, float]:
    """Where sessions or days are few, take scatter from single tasks. Return its freedom too."""
    freedom = max(0.0, _freedom(estimates, of_days=not matching.same_day))
    sessions = [*arms[0], *arms[1]]
    has_runs = any(map(_has_runs, sessions))
    # Without runs, the tasks are the calls of a session that dealt them to both arms. Calls may
    # fail together, so they count for no more than the sessions do.
    named = [{matching.cluster_of(each) for each in arm if each.has_id} for arm in arms]
    dealt = named[0] & named[1] if matching.same_day and not has_runs else set()
    wanted = _ENOUGH_FREEDOM if has_runs else min(_ENOUGH_FREEDOM, 2 * freedom)
    if freedom >= wanted or not (has_runs or dealt):
        return estimates, freedom
    numbers, per_call = count(), _has_unsplit_parts(arms)

    def tasks(session: SessionDay) -> Iterator[tuple[int, Mean]]:
        for run in session.by_run():
            mean = _measure(metric, run, per_call)
            # A summary does not tell its runs apart, but those of a rate are all 0 or 1.
            has_many = (
                run.totals.runs > 1 if metric.per == "run" else matching.cluster_of(run) in dealt
            )
            singles = _singles(mean) if has_many and metric.scale.kind == "rate" else [mean]
            yield from zip(numbers, singles, strict=False)

    finer = _estimate(arms, matching, tasks)
    if not finer or (wanted := min(wanted, _freedom(finer, of_days=False))) <= freedom:
        return estimates, freedom
    # Runs of one conversation share some of their luck, so each counts as half.
    together = [each for each in sessions if each.has_id and each.totals.runs > 1]
    inflation = 1 + _runs(together) / (_runs(sessions) or 1)
    # By Satterthwaite's rule, this share gives the blend the freedom that is wanted.
    return estimates.blended(finer, 1 - math.sqrt(freedom / wanted), inflation), wanted


def _singles(rate: Mean) -> list[Mean]:
    return [Mean(int(index < rate.total), 1) for index in range(round(rate.size))]


def _freedom(estimates: Estimates, *, of_days: bool) -> float:
    """Return the degrees of freedom of the scatter."""
    arms = estimates.control, estimates.candidate
    if of_days:  # one arm's days show the scatter of the other's too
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
    compared: ComparedMetric, test: _Test, arms: Arms, unmatched: Sessions, tolerance: Tolerance
) -> ComparedMetric:
    """Take back a good verdict if calls without the amount, or without a match, could undo it."""
    metric, per_call = test.metric, _has_unsplit_parts([*arms, unmatched])
    stating = stating_metric(metric)
    unstated = _unstated(stating, arms[0]), _unstated(stating, arms[1])
    rest = _pooled(metric, unmatched, per_call)
    compared = replace(
        compared,
        unstated_calls=unstated,
        unmatched_level=_level(metric, rest),
        is_direction_known=len(test.worse_signs) == 1,
    )
    if compared.verdict not in (ComparisonVerdict.SAME, ComparisonVerdict.BETTER):
        return compared
    undecided = replace(compared, verdict=ComparisonVerdict.UNDECIDED)
    stated = [_pooled(stating, arm, per_call).size for arm in arms]
    shares = [own / (own + others or 1) for own, others in zip(stated, unstated, strict=True)]
    if abs(shares[0] - shares[1]) > _TOLERABLE_GAP:
        return replace(undecided, lacking="calls")
    control, candidate = (_pooled(metric, arm, per_call) for arm in arms)
    rises = [candidate.plus(rest).value - each.value for each in (control, candidate)]
    loss = max(min(sign * rise for rise in rises) for sign in test.worse_signs)
    if loss > tolerance.margin(metric, control.value):
        return replace(undecided, lacking="overlap")
    return compared


def _unstated(metric: Metric, sessions: Sessions) -> int:
    """Count the served calls or the runs that should state a metric, and are known not to."""
    should_state = metric.in_compare and metric.in_compare.should_state
    assert callable(should_state)
    if metric.per == "run":
        counts = [(each.totals, _measure(metric, each, per_call=False)) for each in sessions]
    else:
        split = (part for part in _parts_of(sessions) if not part.is_unsplit)
        counts = [(p.amounts, _measure_calls(metric, p, False)) for p in split if p.amounts]
    return sum(max(0, should_state(totals) - round(stated.size)) for totals, stated in counts)


def _measure(metric: Metric, session: SessionDay, per_call: bool) -> Mean:
    if metric.per == "run":  # a run and its cost lie in different parts
        return metric.on(Day.of_totals(session.totals))
    return Mean.pooled([_measure_calls(metric, part, per_call) for part in session.parts])


def _measure_calls(metric: Metric, part: Part, per_call: bool) -> Mean:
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
    return Mean.pooled(_measure(metric, session, per_call) for session in sessions)


def _level(metric: Metric, mean: Mean) -> float | None:
    return metric.level(mean.value) if mean.size else None


def _has_unsplit_parts(arms: Iterable[Sessions]) -> bool:
    """Say whether any part lacks a breakdown, so that all amounts must be counted per call."""
    return any(part.is_unsplit for arm in arms for part in _parts_of(arm))


def _parts_of(sessions: Sessions) -> list[Part]:
    return [part for session in sessions for part in session.parts]
