"""Applies the statistics and the gates to agents' summaries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import fsum, inf
from typing import NamedTuple

from ecp_tools.model import NEGATIVE_FLAGS
from ecp_tools.protocol.dialects import PROVIDER_FAILURE_FLAGS
from ecp_tools.summaries.formats import read_overall
from ecp_tools.summaries.lines import SessionSummary, last_seen
from ecp_tools.trends.causes import Cause, SessionCounts, find_causes
from ecp_tools.trends.profiles import reaches
from ecp_tools.trends.regression import fit_line, slope
from ecp_tools.trends.verdicts import Criteria, Judgement, Series, Verdict, judge_fleet

_WORST_FIRST = {verdict: rank for rank, verdict in enumerate(Verdict)}


class Period(NamedTuple):
    """Which sessions are judged: the last `window` of those that start from `since` to `until`."""

    since: float
    until: float
    window: int | None


class Gates(NamedTuple):
    """The optional gates."""

    min_delivery: float | None
    seen_since: int | None
    needs_data: bool
    latest_ts: float = inf
    """A later time is no sign of life."""


@dataclass(frozen=True, slots=True)
class Change:
    """The first session after delivery changed, with the score before and after."""

    session: str
    time: int
    before: float
    after: float
    span: range
    """The positions in the agent's `history` that `after` describes; a dip ends early."""


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentDrift:
    """One agent's trend. `sessions` counts those in the period; `history` holds those judged."""

    agent: str
    sessions: int
    last_seen: int
    slope: float | None
    slope_interval: tuple[float, float] | None
    calibration_flag_rate_slope: float | None
    avg_delivery_score: float | None
    verdict: Verdict
    p_value: float | None
    failed_gates: tuple[str, ...]
    change: Change | None
    causes: tuple[Cause, ...]
    history: tuple[SessionSummary, ...] = field(repr=False)

    @property
    def window(self) -> int:
        """Return how many sessions were judged."""
        return len(self.history)


def assess(
    histories: Mapping[str, Sequence[SessionSummary]],
    period: Period,
    criteria: Criteria,
    gates: Gates,
) -> list[AgentDrift]:
    """Return every agent's trend, worst first."""
    selected = [
        [summary for summary in history if period.since <= summary.session_start <= period.until]
        for history in histories.values()
    ]
    windows = [sessions[-period.window :] if period.window else sessions for sessions in selected]
    fleet = [Series([s.record_count for s in w], [s.delivery_score for s in w]) for w in windows]
    agents = [
        _describe(agent, history, len(sessions), window, judgement, gates)
        for (agent, history), sessions, window, judgement in zip(
            histories.items(), selected, windows, judge_fleet(fleet, criteria), strict=True
        )
    ]
    return sorted(agents, key=_worst_first)


def with_conflict_gate(agents: list[AgentDrift], at_worst: list[AgentDrift]) -> list[AgentDrift]:
    """Fail each agent that would fail another gate if its uncounted failures were counted."""
    would_fail = {agent.agent: set(agent.failed_gates) for agent in at_worst}
    gated = (
        agent
        if would_fail[agent.agent].issubset(agent.failed_gates)
        else replace(agent, failed_gates=(*agent.failed_gates, "conflict"))
        for agent in agents
    )
    return sorted(gated, key=_worst_first)


def _worst_first(agent: AgentDrift) -> tuple[bool, int, float, str]:
    return not agent.failed_gates, _WORST_FIRST[agent.verdict], agent.slope or 0, agent.agent


def _describe(
    agent: str,
    history: Sequence[SessionSummary],
    sessions: int,
    window: Sequence[SessionSummary],
    judgement: Judgement,
    gates: Gates,
) -> AgentDrift:
    scores = [summary.delivery_score for summary in window]
    line = fit_line(scores)
    average = fsum(scores) / len(scores) if scores else None
    seen = last_seen(history, gates.latest_ts)
    failures = {
        "drift": judgement.verdict is Verdict.DEGRADING,
        "delivery": bool(scores) and not reaches(average, gates.min_delivery or 0),
        "age": gates.seen_since is not None and seen < gates.seen_since,
        "data": gates.needs_data and judgement.verdict is Verdict.INSUFFICIENT_DATA,
    }
    change, causes = None, []
    if shift := judgement.shift:
        first = window[shift.at]
        span = range(shift.at, shift.until)
        change = Change(first.id, first.session_start, shift.before, shift.after, span)
        if shift.after < shift.before:
            counts = [_counts_of(summary) for summary in window[: shift.until]]
            causes = find_causes(counts[: shift.at], counts[shift.at :])
    return AgentDrift(
        agent=agent,
        sessions=sessions,
        last_seen=seen,
        slope=line.slope if line else None,
        slope_interval=line.interval if line else None,
        calibration_flag_rate_slope=slope([summary.calibration_flag_rate for summary in window]),
        avg_delivery_score=average,
        verdict=judgement.verdict,
        p_value=judgement.p_value,
        failed_gates=tuple(gate for gate, failed in failures.items() if failed),
        change=change,
        causes=tuple(causes),
        history=tuple(window),
    )


def _counts_of(summary: SessionSummary) -> SessionCounts:
    overall = read_overall(summary.to_dict())
    flags, suspects = overall.totals.flags, (*NEGATIVE_FLAGS, *PROVIDER_FAILURE_FLAGS)
    suspect_flags = {flag: flags[flag] for flag in suspects if flag in flags}
    return SessionCounts(summary.record_count, suspect_flags, overall.models)
