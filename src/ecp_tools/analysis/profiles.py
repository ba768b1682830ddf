"""Defines behavioural profiles, with the names and meanings of the OpenAgents proposal."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from math import fsum
from statistics import linear_regression
from typing import Self

from ecp_tools.analysis.gates import FLOAT_NOISE, reaches
from ecp_tools.analysis.periods import Period, sessions_in, since_accepted
from ecp_tools.analysis.stats import slope
from ecp_tools.analysis.verdicts import STEEP_DECLINE
from ecp_tools.model.errors import InvalidValueError, require_count, require_number
from ecp_tools.model.events import Timeline
from ecp_tools.model.metrics import DELIVERY, METRICS
from ecp_tools.model.times import DAY_MS, duration_ms, to_milliseconds
from ecp_tools.protocol.summaries import POOLED_NAME, Histories, OwnSummary, SessionSummary
from ecp_tools.protocol.summary_days import TOLERABLE_PROVIDER_ERRORS, pool_day, read_summary

_MIN_MODEL_RECORDS = 30


@dataclass(frozen=True, slots=True)
class SessionBehavioralSnapshot:
    """How one session went. `timestamp` is in Unix seconds.

    `calibration_delta` is |predicted confidence - actual success rate|, or None where no
    confidence was stated.
    """

    session_id: str
    timestamp: float
    delivery_score: float
    calibration_delta: float | None
    avg_latency_ms: float | None = None
    tool_call_count: int | None = None
    error_count: int = 0
    # Not compared, so that a snapshot still equals one that was made without them.
    call_count: int = field(default=0, compare=False)
    """The calls that could have failed at a provider, if they are known."""
    provider_error_count: int = field(default=0, compare=False)
    models: Mapping[str, tuple[int, int]] = field(default_factory=dict, compare=False)
    """For each model, how many records name it and how many of those failed."""
    run_count: int = field(default=0, compare=False)
    """The runs that completed or failed."""
    failed_run_count: int = field(default=0, compare=False)

    def __post_init__(self) -> None:
        # The bound is the year 5138 in seconds, and so catches a time in milliseconds.
        require_number("timestamp (in seconds)", self.timestamp, 0, 1e11)
        require_number("delivery_score", self.delivery_score, 0, 1)
        for name in ("error_count", "call_count", "provider_error_count", "run_count"):
            require_count(name, getattr(self, name))
        require_number("failed_run_count", self.failed_run_count, 0, self.run_count)
        if self.calibration_delta is not None:
            require_number("calibration_delta", self.calibration_delta, 0, 1)
        if self.avg_latency_ms is not None:
            require_number("avg_latency_ms", self.avg_latency_ms, 0)
        if self.tool_call_count is not None:
            require_count("tool_call_count", self.tool_call_count)
        _require_model_counts(self.models)

    @classmethod
    def from_summary(cls, summary: SessionSummary) -> Self:
        """Return the snapshot of a summary, timed at the session's end."""
        session = read_summary(summary)
        totals, models = session.totals(), session.overall().models
        calibration_delta = avg_latency_ms = None
        if (latency := METRICS["latency"].on(pool_day(0, [session]))).size:
            avg_latency_ms = latency.value
        if totals.confidence_records:  # ruling 18
            excess = totals.confidence_ppm - totals.confidence_delivered * 10**6
            calibration_delta = abs(excess) / (totals.confidence_records * 10**6)
        return cls(
            summary.id,
            summary.session_end / 1000,
            summary.delivery_score,
            calibration_delta,
            avg_latency_ms,
            totals.tool_calls if isinstance(summary, OwnSummary) else None,
            totals.flags.get("error", 0),
            totals.calls,
            totals.provider_errors,
            {name: (own.records, min(own.failures, own.records)) for name, own in models.items()},
            int(totals.run_failures.size),
            totals.failed_runs,
        )

    @property
    def success_rate(self) -> float | None:
        """Return the share of its runs that completed, or None if it has none."""
        return 1 - self.failed_run_count / self.run_count if self.run_count else None


@dataclass(slots=True)
class AgentBehavioralProfile:
    """An agent's newest `window_sessions` snapshots, oldest first, and their trends."""

    agent_id: str
    snapshots: list[SessionBehavioralSnapshot] = field(default_factory=list)
    window_sessions: int = 10
    is_retired: bool = False

    def __post_init__(self) -> None:
        require_count("window_sessions", self.window_sessions, 1)
        given, self.snapshots = self.snapshots, []
        for snapshot in given:
            self.record_session(snapshot)

    def record_session(self, snapshot: SessionBehavioralSnapshot) -> None:
        """Append the newest session, and forget those that leave the window."""
        if not isinstance(snapshot, SessionBehavioralSnapshot):
            found = type(snapshot).__name__
            raise InvalidValueError(f"expected a SessionBehavioralSnapshot; got a {found}")
        self.snapshots.append(snapshot)
        del self.snapshots[: -self.window_sessions]

    @property
    def delivery_trend(self) -> float | None:
        """Return the least-squares slope of delivery per session; None under two sessions."""
        return slope([snapshot.delivery_score for snapshot in self.snapshots])

    @property
    def calibration_trend(self) -> float | None:
        """Return the slope of `calibration_delta` per session; None unless two have one."""
        known = {
            index: snapshot.calibration_delta
            for index, snapshot in enumerate(self.snapshots)
            if snapshot.calibration_delta is not None
        }
        if len(known) < 2:
            return None
        # A session without a value keeps its index, so that the slope stays one per session.
        return linear_regression(list(known), list(known.values())).slope

    @property
    def avg_delivery_score(self) -> float | None:
        """Return the mean of the sessions' scores, or None without sessions."""
        scores = [snapshot.delivery_score for snapshot in self.snapshots]
        return fsum(scores) / len(scores) if scores else None

    @property
    def success_rate(self) -> float | None:
        """Return the share of the sessions' runs that completed, or None if they have none."""
        runs = sum(snapshot.run_count for snapshot in self.snapshots)
        return 1 - sum(each.failed_run_count for each in self.snapshots) / runs if runs else None

    @property
    def success_trend(self) -> float | None:
        """Return the slope of success per session that has runs; None under two of those."""
        return slope(
            [each.success_rate for each in self.snapshots if each.success_rate is not None]
        )

    @property
    def provider_error_rate(self) -> float:
        """Return the share of the sessions' calls that failed at the provider."""
        errors = sum(snapshot.provider_error_count for snapshot in self.snapshots)
        return errors / max(1, errors, sum(snapshot.call_count for snapshot in self.snapshots))

    @property
    def adaptation_score(self) -> float | None:
        """Return 1 less the gap between its models' highest and lowest failure rates.

        Only models with 30 records in the window count; with fewer than two, it is None. The
        proposal names this axis and gives no formula, so this one is the project's own.
        """
        records, failures = Counter[str](), Counter[str]()
        for snapshot in self.snapshots:
            for model, (its_records, its_failures) in snapshot.models.items():
                records[model] += its_records
                failures[model] += its_failures
        del records[POOLED_NAME]  # it stands for several models
        rates = [failures[m] / count for m, count in records.items() if count >= _MIN_MODEL_RECORDS]
        return 1 - (max(rates) - min(rates)) if len(rates) > 1 else None

    @property
    def is_degrading(self) -> bool:
        """Say whether delivery or success falls by more than 0.05 a session."""
        return (
            min(self.delivery_trend or 0.0, self.success_trend or 0.0)
            < -STEEP_DECLINE - FLOAT_NOISE
        )


def profiles_of(
    histories: Histories, window: int, timeline: Timeline
) -> dict[str, AgentBehavioralProfile]:
    """Return the profile of each agent's newest sessions."""
    profiles = {}
    for agent, history in histories.items():
        outages = timeline.outages(agent)
        # Until an accepted level has a session of its own, the earlier ones are the best guess.
        sessions = sessions_in(
            history, since_accepted(Period(), agent, timeline, DELIVERY), outages
        )
        sessions = sessions or sessions_in(history, Period(), outages)
        snapshots = list(map(SessionBehavioralSnapshot.from_summary, sessions[-window:]))
        is_retired = timeline.is_retired(agent)
        profiles[agent] = AgentBehavioralProfile(agent, snapshots, window, is_retired)
    return profiles


def get_reliable_agents(
    profiles: Iterable[AgentBehavioralProfile] | Mapping[str, AgentBehavioralProfile],
    min_delivery: float = 0.8,
    max_age: timedelta | None = None,
) -> list[AgentBehavioralProfile]:
    """Return the profiles whose success and average delivery reach the minimum, best first.

    An agent is not reliable if it has no history, is retired, has not been seen within `max_age`,
    or had over a tenth of its calls fail at the provider.
    """
    require_number("min_delivery", min_delivery, 0, 1)
    candidates = profiles.values() if isinstance(profiles, Mapping) else profiles
    if max_age is not None:
        now = to_milliseconds(datetime.now(UTC))
        span = now - duration_ms("max_age", max_age), now + DAY_MS
        candidates = [each for each in candidates if _was_seen_between(each, *span)]
    return best_first(each for each in candidates if delivers(each, min_delivery))


def delivers(profile: AgentBehavioralProfile, min_delivery: float) -> bool:
    """Say whether an agent is reliable, but for its age."""
    is_in_service = (
        not profile.is_retired and profile.provider_error_rate <= TOLERABLE_PROVIDER_ERRORS
    )
    return is_in_service and reaches(_lowest_score(profile), min_delivery)


def _lowest_score(profile: AgentBehavioralProfile) -> float | None:
    scores = profile.avg_delivery_score, profile.success_rate
    return min((each for each in scores if each is not None), default=None)


def _require_model_counts(models: object) -> None:
    if not isinstance(models, Mapping):
        raise InvalidValueError(f"models must map names to (records, failures); got {models!r}")
    for name, counts in models.items():
        match counts:
            case (int(records), int(failures)) if 0 <= failures <= records:
                continue
        raise InvalidValueError(f"models[{name!r}] must be (records, failures); got {counts!r}")


def _was_seen_between(profile: AgentBehavioralProfile, first_ts: int, last_ts: int) -> bool:
    return any(first_ts <= 1000 * snapshot.timestamp <= last_ts for snapshot in profile.snapshots)


def best_first(profiles: Iterable[AgentBehavioralProfile]) -> list[AgentBehavioralProfile]:
    """Sort profiles by the lower of success and average delivery, highest first, then by name."""
    return sorted(profiles, key=lambda each: (-(_lowest_score(each) or 0.0), each.agent_id))
