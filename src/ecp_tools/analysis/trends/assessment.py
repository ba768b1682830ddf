"""Applies the statistics and the gates to agents' summaries."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import fsum, inf
from typing import NamedTuple

from ecp_tools.analysis.trends.causes import Cause, SessionCounts, find_causes
from ecp_tools.analysis.trends.changes import (
    Change,
    describe_change,
    pooled_delivery,
    present_sessions,
)
from ecp_tools.analysis.trends.profiles import reaches
from ecp_tools.analysis.trends.regression import fit_line, slope
from ecp_tools.analysis.trends.selection import Period, last_seen_by, select, since_accepted
from ecp_tools.analysis.trends.verdicts import Criteria, Judgement, Verdict
from ecp_tools.analysis.trends.windows import DEFAULT_SESSIONS, default_window, judge_windows
from ecp_tools.model.actions import NEGATIVE_FLAGS, PROVIDER_FAILURE_FLAGS
from ecp_tools.model.events import Event, Timeline
from ecp_tools.protocol.summaries import SessionSummary
from ecp_tools.protocol.summary_days import TOLERABLE_RATE, provider_error_rate
from ecp_tools.protocol.summary_json import read_overall

_WORST_FIRST = {verdict: rank for rank, verdict in enumerate(Verdict)}


class Scope(NamedTuple):
    """Which sessions are judged: the last `window` in the period, less what events drop."""

    period: Period
    window: int | None
    """None for the default, which depends on the period and on how busy an agent is."""
    timeline: Timeline


class Gates(NamedTuple):
    """The optional gates."""

    min_delivery: float | None
    seen_since: int | None
    needs_data: bool
    latest_ts: float = inf
    """A later time is no sign of life."""


class _Selection(NamedTuple):
    """What is judged of one agent."""

    agent: str
    sessions: int
    window: Sequence[SessionSummary]
    latest: Sequence[SessionSummary]
    """The end of a busy agent's window, whose collapse two weeks of sessions would dilute."""
    last_seen: int
    events: tuple[Event, ...]


_NO_GATES = Gates(None, None, needs_data=False)
_RETIRED = Judgement(Verdict.RETIRED, None, None)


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
    provider_error_rate: float = 0.0
    """The share of the window's calls that failed at the provider."""
    lowest_avg_delivery_score: float | None = None
    """What `min_delivery` is held against: the mean of the window, or of a busy one's last 60."""
    delivery: float | None = None
    """The score of its latest sessions."""
    latest_provider_error_rate: float = 0.0
    """The share of their calls that failed at the provider."""
    events: tuple[Event, ...] = ()
    """Those that concern it."""

    @property
    def window(self) -> int:
        """Return how many sessions were judged."""
        return len(self.history)

    @property
    def fall(self) -> float:
        """Return how far its delivery now lies below that before a lasting fall, or else 0."""
        has_fallen = self.verdict in (Verdict.DEGRADING, Verdict.WATCH)
        if not (has_fallen and self.change and self.delivery is not None):
            return 0.0
        return max(0.0, (self.change.slide or self.change).before - self.delivery)


def assess(
    histories: Mapping[str, Sequence[SessionSummary]],
    scope: Scope,
    criteria: Criteria,
    gates: Gates,
) -> list[AgentDrift]:
    """Return every agent's trend, worst first."""
    period, timeline = scope.period, scope.timeline
    is_default = scope.window is None and period.since == -inf
    # A limit on the slope per session would mean something else over thousands of sessions.
    may_pool = is_default and criteria.max_decline is None
    size = DEFAULT_SESSIONS if is_default else scope.window
    selections = []
    for agent, history in histories.items():
        sessions = select(history, since_accepted(period, agent, timeline), timeline.outages(agent))
        window = default_window(sessions, gates.latest_ts) if may_pool else sessions[-(size or 0) :]
        latest = window[-DEFAULT_SESSIONS:] if may_pool else window
        seen = last_seen_by(history, period.until, gates.latest_ts)
        events = timeline.events_of(agent)
        selections.append(_Selection(agent, len(sessions), window, latest, seen, events))
    active = [each for each in selections if not timeline.is_retired(each.agent)]
    judgements = judge_windows([each.window for each in active], criteria, pool=may_pool)
    agents = [
        _describe(each, judgement, _gates_for(each, period, gates))
        for each, judgement in zip(active, judgements, strict=True)
    ]
    retired = (each for each in selections if timeline.is_retired(each.agent))
    agents += [_describe(each, _RETIRED, _NO_GATES) for each in retired]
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


def _worst_first(agent: AgentDrift) -> tuple[object, ...]:
    """Sort agents that fail first, by the size of their fall, and then by their present level."""
    # Rounded, so that the noise of floats does not decide between equals.
    fall, delivery = (
        round(agent.fall, 6),
        inf if agent.delivery is None else round(agent.delivery, 6),
    )
    rank = not agent.failed_gates, agent.verdict is Verdict.RETIRED, -fall, delivery
    return *rank, _WORST_FIRST[agent.verdict], agent.agent


def _gates_for(selection: _Selection, period: Period, gates: Gates) -> Gates:
    """Spare the age gate an agent that began only after the period."""
    is_later = not selection.last_seen and period.until < gates.latest_ts
    return gates._replace(seen_since=None) if is_later else gates


def _describe(selection: _Selection, judgement: Judgement, gates: Gates) -> AgentDrift:
    agent, sessions, window, latest, seen, events = selection
    line = fit_line([summary.delivery_score for summary in window])
    average = _average(window) if window else None
    lowest = None if average is None else min(average, _average(latest))
    unserved = provider_error_rate(window)
    is_good_news = judgement.verdict in (Verdict.IMPROVING, Verdict.RECOVERED)
    if is_good_news and max(unserved, provider_error_rate(latest)) > TOLERABLE_RATE:
        judgement = judgement._replace(verdict=Verdict.WATCH, shift=None)
    failures = {
        "drift": judgement.verdict is Verdict.DEGRADING,
        "delivery": bool(window) and not reaches(lowest, gates.min_delivery or 0),
        "age": gates.seen_since is not None and seen < gates.seen_since,
        "data": gates.needs_data and judgement.verdict is Verdict.INSUFFICIENT_DATA,
    }
    change, causes = None, []
    if shift := judgement.shift:
        change = describe_change(window, shift)
        if shift.after < shift.before:
            counts = [_counts_of(summary) for summary in window[: shift.until]]
            causes = find_causes(counts[: shift.at], counts[shift.at :])
    present = present_sessions(window, change)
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
        provider_error_rate=unserved,
        lowest_avg_delivery_score=lowest,
        delivery=pooled_delivery(present) if present else None,
        latest_provider_error_rate=provider_error_rate(present),
        events=events,
    )


def _average(sessions: Sequence[SessionSummary]) -> float:
    return fsum([summary.delivery_score for summary in sessions]) / len(sessions)


def _counts_of(summary: SessionSummary) -> SessionCounts:
    overall = read_overall(summary.to_dict())
    flags, suspects = overall.totals.flags, (*NEGATIVE_FLAGS, *PROVIDER_FAILURE_FLAGS)
    suspect_flags = {flag: flags[flag] for flag in suspects if flag in flags}
    return SessionCounts(summary.record_count, suspect_flags, overall.models)
