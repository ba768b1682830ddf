"""Offers `ecp drift` as a function."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Unpack

from ecp_tools.analysis.drift import AgentDrift, DriftOptions, assess, with_conflict_gate
from ecp_tools.analysis.gates import GivenLimits, Limits, read_limits
from ecp_tools.analysis.periods import Period, sessions_in
from ecp_tools.analysis.verdicts import Criteria
from ecp_tools.api.inputs import SessionOptions, SessionRun
from ecp_tools.api.ledgers import load_histories
from ecp_tools.api.run import Result
from ecp_tools.model.errors import InvalidValueError, require_count, require_number
from ecp_tools.model.events import GivenEvents
from ecp_tools.model.times import to_milliseconds
from ecp_tools.reading.discovery import Paths


@dataclass(frozen=True, slots=True, kw_only=True)
class DriftResult(Result):
    """Every agent's trend, worst first."""

    ok: bool
    agents: tuple[AgentDrift, ...]
    min_success: float | None = None
    min_delivery: float | None = None
    max_age: timedelta | None = None
    min_drop: float = 0.03
    alpha: float = 0.01
    max_decline: float | None = None
    fails_on_alarms: bool = True
    """Whether an open alarm of `ecp monitor` on success or delivery makes an agent degrading."""
    strict: bool = False
    settings_file: str | None = None
    """The file from which the command line took its settings."""

    @property
    def period(self) -> tuple[int, int] | None:
        """Return the start of the first session that was tested, and the end of the last."""
        if not (tested := [summary for agent in self.agents for summary in agent.history]):
            return None
        return min(each.session_start for each in tested), max(each.session_end for each in tested)


def drift(
    paths: Paths,
    *,
    window: int | None = None,
    since: datetime | timedelta | None = None,
    until: datetime | timedelta | None = None,
    alpha: float = 0.01,
    min_drop: float = 0.03,
    fleet_correction: bool = True,
    max_decline: float | None = None,
    min_success: float | None = None,
    min_delivery: float | None = None,
    max_age: timedelta | None = None,
    agent_limits: GivenLimits | None = None,
    events: GivenEvents = (),
    **options: Unpack[SessionOptions],
) -> DriftResult:
    """Judge whether each agent's success or delivery is falling, from summaries, records or both.

    `window` defaults to 60 sessions or two weeks, whichever is more, or to all sessions if `since`
    is given. `since` and `until` are times (UTC unless they have a zone) or ages.
    """
    run = SessionRun(options)
    criteria = Criteria(alpha, min_drop, fleet_correction, max_decline)
    _require_valid(criteria, window)
    period = _period(since, until)
    timeline = run.timeline_of(events, period.until)
    now = int(min(run.now, period.until))
    limits = Limits(min_success=min_success, min_delivery=min_delivery, max_age=max_age)
    own = read_limits(agent_limits or {}, timeline.name_of)
    how = DriftOptions(
        period, window, timeline, criteria, limits, own, now, run.strict, run.latest_ts
    )

    loaded = load_histories(paths, run, timeline, own)
    has_any = any(sessions_in(history, period, ()) for history in loaded.histories.values())
    run.require_some(has_any, "no session lies in the period that --since and --until select")
    agents = assess(loaded.histories, loaded.activities, how)
    if any(conflict.negative_flags for conflict in loaded.not_counted.conflicts):
        agents = with_conflict_gate(agents, assess(loaded.at_worst, loaded.activities, how))
    is_input_refused = run.failing_warnings or (run.strict and loaded.not_counted.conflicts)
    muted = timeline.muted_agents({each.agent: each.last_seen for each in agents})
    return DriftResult(
        ok=not (is_input_refused or any(agent.failed_gates for agent in agents)),
        agents=tuple(agents),
        findings=run.log.findings(),
        not_counted=replace(loaded.not_counted, muted_agents=muted),
        min_success=min_success,
        min_delivery=min_delivery,
        max_age=max_age,
        min_drop=min_drop,
        alpha=alpha,
        max_decline=max_decline,
        fails_on_alarms=how.has_default_test,
        strict=run.strict,
    )


def _require_valid(criteria: Criteria, window: int | None) -> None:
    if window is not None:
        require_count("window", window, 2)
    require_number("alpha", criteria.alpha, 1e-12, 0.5)
    require_number("min_drop", criteria.min_drop, 0, 1)
    require_number("max_decline", criteria.max_decline or 0, 0, 1)


def _period(since: datetime | timedelta | None, until: datetime | timedelta | None) -> Period:
    first = -math.inf if since is None else to_milliseconds(since)
    last = math.inf if until is None else to_milliseconds(until)
    if first > last:
        raise InvalidValueError("--since is later than --until, so no session can be selected")
    return Period(first, last)
