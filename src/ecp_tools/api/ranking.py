"""Offers `ecp agents` as a function, and loads behavioural profiles from files."""

from dataclasses import dataclass, field
from datetime import timedelta
from typing import Unpack

from ecp_tools.api.histories import SessionOptions, SessionRun, load_histories
from ecp_tools.errors import require_count, require_number
from ecp_tools.findings import Finding
from ecp_tools.ledger.conflicts import Conflict, with_uncounted_failures
from ecp_tools.ledger.tally import MemoryState, RecordTally
from ecp_tools.reading.discovery import Paths
from ecp_tools.summaries.lines import Histories, last_seen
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
    tally: RecordTally = field(default_factory=RecordTally)
    memory: MemoryState | None = None
    """How a ledger's memory was found, if records were given beside a ledger."""


def load_profiles(
    paths: Paths, *, window_sessions: int = 10, **options: Unpack[SessionOptions]
) -> dict[str, AgentBehavioralProfile]:
    """Return each agent's profile, from a ledger, raw records or both.

    A profile cannot report a conflict, so its scores include the failures that one left uncounted.
    """
    run = SessionRun(options)
    require_count("window_sessions", window_sessions, 1)
    loaded = load_histories(paths, run)
    run.require_no_failing_warnings()
    return _profiles(with_uncounted_failures(loaded.histories, loaded.conflicts), window_sessions)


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
    at_worst = profiles = _profiles(loaded.histories, window)
    if loaded.conflicts:
        at_worst = _profiles(with_uncounted_failures(loaded.histories, loaded.conflicts), window)
    ranked = []
    for profile in best_first(profiles.values()):
        seen = last_seen(loaded.histories[profile.agent_id], run.latest_ts)
        delivers = reaches(at_worst[profile.agent_id].avg_delivery_score, min_delivery)
        ranked.append(
            RankedAgent(
                agent=profile.agent_id,
                sessions=len(profile.snapshots),
                avg_delivery_score=profile.avg_delivery_score or 0.0,
                delivery_trend=profile.delivery_trend,
                calibration_trend=profile.calibration_trend,
                is_degrading=profile.is_degrading,
                last_seen=seen,
                reliable=delivers and seen >= seen_since,
            )
        )
    ranked.sort(key=lambda agent: not agent.reliable)
    return AgentsResult(
        agents=tuple(agent for agent in ranked if agent.reliable or not reliable),
        conflicts=loaded.conflicts,
        skipped=loaded.skipped,
        findings=run.log.findings(),
        tally=loaded.tally,
        memory=loaded.memory,
    )


def _profiles(histories: Histories, window: int) -> dict[str, AgentBehavioralProfile]:
    return {
        agent: AgentBehavioralProfile(
            agent, [SessionBehavioralSnapshot.from_summary(s) for s in history[-window:]], window
        )
        for agent, history in histories.items()
    }
