"""`ecp agents` as a function, and behavioural profiles from files."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Unpack

from ecp_tools.api.histories import SessionOptions, SessionRun, load_histories
from ecp_tools.errors import require_count, require_number
from ecp_tools.findings import Finding
from ecp_tools.reading.discovery import Paths
from ecp_tools.sessions.ledger import Conflict, Histories
from ecp_tools.times import to_milliseconds
from ecp_tools.trends.profiles import (
    AgentBehavioralProfile,
    SessionBehavioralSnapshot,
    best_first,
    reaches,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class RankedAgent:
    """One agent's figures over the `sessions` of its window. `last_seen` is in milliseconds."""

    agent: str
    sessions: int
    avg_delivery_score: float
    delivery_trend: float | None
    calibration_trend: float | None
    is_degrading: bool
    last_seen: int
    reliable: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentsResult:
    """Agents for routing, best first."""

    agents: tuple[RankedAgent, ...]
    conflicts: tuple[Conflict, ...]
    skipped: int
    findings: tuple[Finding, ...]


def load_profiles(
    paths: Paths, *, window_sessions: int = 10, **options: Unpack[SessionOptions]
) -> dict[str, AgentBehavioralProfile]:
    """Each agent's profile, from a ledger, raw records or both."""
    run = SessionRun(options)
    require_count("window_sessions", window_sessions, 1)
    loaded = load_histories(paths, run)
    run.require_no_failing_warnings()
    return _profiles(loaded.histories, window_sessions)


def agents(
    paths: Paths,
    *,
    min_delivery: float = 0.8,
    window: int = 10,
    reliable: bool = False,
    max_age: timedelta | None = None,
    **options: Unpack[SessionOptions],
) -> AgentsResult:
    """Rank agents by average delivery, the reliable ones first, or with `reliable` only those.

    An agent that has not been seen within `max_age` is not reliable.
    """
    run = SessionRun(options)
    require_number("min_delivery", min_delivery, 0, 1)
    require_count("window", window, 1)
    seen_since = 0 if max_age is None else to_milliseconds(max_age)
    loaded = load_histories(paths, run)
    run.require_no_failing_warnings()
    ranked = []
    for profile in best_first(_profiles(loaded.histories, window).values()):
        last_seen = max(summary.session_end for summary in loaded.histories[profile.agent_id])
        average = profile.avg_delivery_score or 0.0
        ranked.append(
            RankedAgent(
                agent=profile.agent_id,
                sessions=len(profile.snapshots),
                avg_delivery_score=average,
                delivery_trend=profile.delivery_trend,
                calibration_trend=profile.calibration_trend,
                is_degrading=profile.is_degrading,
                last_seen=last_seen,
                reliable=reaches(average, min_delivery) and last_seen >= seen_since,
            )
        )
    ranked.sort(key=lambda agent: not agent.reliable)
    return AgentsResult(
        agents=tuple(agent for agent in ranked if agent.reliable or not reliable),
        conflicts=loaded.conflicts,
        skipped=loaded.skipped,
        findings=run.log.findings(),
    )


def _profiles(histories: Histories, window: int) -> dict[str, AgentBehavioralProfile]:
    return {
        agent: AgentBehavioralProfile(
            agent, [SessionBehavioralSnapshot.from_summary(s) for s in history[-window:]], window
        )
        for agent, history in histories.items()
    }
