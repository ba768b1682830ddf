"""Offers `ecp agents` as a function, and loads behavioural profiles from files."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Unpack

from ecp_tools.analysis.profiles import AgentBehavioralProfile, best_first, delivers, profiles_of
from ecp_tools.api.inputs import SessionOptions, SessionRun
from ecp_tools.api.ledgers import load_histories
from ecp_tools.api.run import Result
from ecp_tools.model.errors import require_count, require_number
from ecp_tools.model.events import GivenEvents
from ecp_tools.model.times import to_milliseconds
from ecp_tools.protocol.summaries import SessionSummary, last_seen
from ecp_tools.reading.discovery import Paths


@dataclass(frozen=True, slots=True, kw_only=True)
class RankedAgent:
    """One agent's figures over the `sessions` of its window. `last_seen` is in milliseconds."""

    agent: str
    sessions: int
    avg_delivery_score: float | None
    """None if it has runs, and no calls."""
    delivery_trend: float | None
    calibration_trend: float | None
    is_degrading: bool
    last_seen: int
    reliable: bool
    provider_error_rate: float = 0.0
    retired: bool = False
    adaptation_score: float | None = None
    success_rate: float | None = None
    success_trend: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentsResult(Result):
    """Agents for routing, best first."""

    agents: tuple[RankedAgent, ...]


def load_profiles(
    paths: Paths,
    *,
    window_sessions: int = 10,
    events: GivenEvents = (),
    **options: Unpack[SessionOptions],
) -> dict[str, AgentBehavioralProfile]:
    """Return each agent's profile, from a ledger, raw records or both.

    A profile cannot report a conflict, so its scores include the failures that one left uncounted.
    """
    run = SessionRun(options)
    require_count("window_sessions", window_sessions, 1)
    timeline = run.timeline_of(events)
    loaded = load_histories(paths, run, timeline)
    run.require_no_failing_warnings()
    return profiles_of(loaded.at_worst, window_sessions, timeline)


def agents(
    paths: Paths,
    *,
    min_delivery: float = 0.8,
    window: int = 10,
    reliable: bool = False,
    max_age: timedelta | None = None,
    events: GivenEvents = (),
    **options: Unpack[SessionOptions],
) -> AgentsResult:
    """Rank agents by success and delivery, the reliable ones first, or only those.

    An agent is not reliable if it is retired, has not been seen within `max_age`, or had over a
    tenth of its calls fail at the provider.
    """
    run = SessionRun(options)
    require_number("min_delivery", min_delivery, 0, 1)
    require_count("window", window, 1)
    seen_since = 0 if max_age is None else to_milliseconds(max_age)
    timeline = run.timeline_of(events)
    loaded = load_histories(paths, run, timeline)
    run.require_no_failing_warnings()
    profiles = at_worst = profiles_of(loaded.histories, window, timeline)
    if loaded.not_counted.conflicts:
        at_worst = profiles_of(loaded.at_worst, window, timeline)
    seen = {agent: last_seen(each, run.latest_ts) for agent, each in loaded.histories.items()}
    trusted = {
        name
        for name, profile in at_worst.items()
        if seen[name] >= seen_since and delivers(profile, min_delivery)
    }
    ranked = [
        _ranked(profile, loaded.histories[name], seen[name], is_reliable=name in trusted)
        for profile in best_first(profiles.values())
        if (name := profile.agent_id) in trusted or not reliable
    ]
    return AgentsResult(
        agents=tuple(sorted(ranked, key=lambda agent: not agent.reliable)),
        findings=run.log.findings(),
        not_counted=replace(loaded.not_counted, muted_agents=timeline.muted_agents(seen)),
    )


def _ranked(
    profile: AgentBehavioralProfile,
    history: Iterable[SessionSummary],
    seen: int,
    *,
    is_reliable: bool,
) -> RankedAgent:
    has_calls = any(summary.record_count for summary in history)
    return RankedAgent(
        agent=profile.agent_id,
        sessions=len(profile.snapshots),
        avg_delivery_score=(profile.avg_delivery_score or 0.0) if has_calls else None,
        delivery_trend=profile.delivery_trend if has_calls else None,
        calibration_trend=profile.calibration_trend,
        is_degrading=profile.is_degrading,
        last_seen=seen,
        reliable=is_reliable,
        provider_error_rate=profile.provider_error_rate,
        retired=profile.is_retired,
        adaptation_score=profile.adaptation_score,
        success_rate=profile.success_rate,
        success_trend=profile.success_trend,
    )
