"""Judges agents for `ecp drift`: by a test of their latest sessions, and by their open alarm."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import fsum, inf
from typing import NamedTuple

from ecp_tools.analysis import changes, series, verdicts
from ecp_tools.analysis.alarms import AgentContext, Alarm, find_alarms
from ecp_tools.analysis.causes import Cause
from ecp_tools.analysis.changes import Change
from ecp_tools.analysis.gates import Limits
from ecp_tools.analysis.periods import Period, sessions_in, since_accepted
from ecp_tools.analysis.replay import BAD_DAYS_FOR_ALARM
from ecp_tools.analysis.series import DateRange
from ecp_tools.analysis.stats import slope, slope_interval
from ecp_tools.analysis.trend import Step
from ecp_tools.analysis.verdicts import DEFAULT_SESSIONS, Criteria, Judgement, Verdict
from ecp_tools.model.days import Activity, Day
from ecp_tools.model.events import Event, Timeline
from ecp_tools.model.metrics import DELIVERY, DOWN, SUCCESS, Metric
from ecp_tools.model.times import DAY_MS
from ecp_tools.model.totals import Totals
from ecp_tools.protocol.summaries import Histories, SessionSummary
from ecp_tools.protocol.summary_days import (
    TOLERABLE_PROVIDER_ERRORS,
    days_of,
    parts_by_day,
    pool_day,
    provider_error_rate,
)


class DriftOptions(NamedTuple):
    """What one run asks of every agent."""

    period: Period
    window: int | None
    """How many of the period's last sessions are tested; None for the default."""
    timeline: Timeline
    criteria: Criteria
    limits: Limits
    own_limits: Mapping[str, Limits]
    now: int
    needs_data: bool
    latest_ts: int
    """A later time comes from a wrong clock."""

    @property
    def has_default_test(self) -> bool:
        """Say whether the user left both the window and the rule to the method."""
        return self.window is None and self.criteria.max_decline is None

    @property
    def pools_sessions(self) -> bool:
        """Say whether a busy agent's window reaches back two weeks."""
        return self.has_default_test and self.period.since == -inf


@dataclass(frozen=True, slots=True, kw_only=True)
class AgentDrift:
    """One agent's trend. `sessions` counts those in the period; `history` holds those tested."""

    agent: str
    sessions: int
    last_seen: int
    slope: float | None
    slope_interval: tuple[float, float] | None
    calibration_flag_rate_slope: float | None
    avg_delivery_score: float | None
    verdict: Verdict
    p_value: float | None
    success: float | None
    """The share of its runs that completed on its latest days, which are `success_days`."""
    success_days: DateRange | None
    success_slope: float | None
    """Over `success_window` sessions: its latest with runs, or those since before an alarm."""
    success_window: int
    limits: Limits
    failed_gates: tuple[str, ...]
    change: Change | None
    """In success if that is degrading, and else in delivery. It may be the monitor's `Alarm`."""
    history: tuple[SessionSummary, ...] = field(repr=False)
    provider_error_rate: float
    """The share of the window's calls that failed at the provider."""
    lowest_avg_delivery_score: float | None
    """What `min_delivery` is held against: the mean of the window, or of a busy one's last 60."""
    delivery: float | None
    """The score of its latest days, which are `delivery_days`."""
    delivery_days: DateRange | None
    latest_provider_error_rate: float
    """The share of their calls that failed at the provider."""
    events: tuple[Event, ...]
    """Those that concern it."""

    @property
    def window(self) -> int:
        """Return how many sessions were tested."""
        return len(self.history)

    @property
    def causes(self) -> tuple[Cause, ...]:
        """Return what explains its change."""
        return self.change.causes if self.change else ()

    @property
    def open_alarm(self) -> Alarm | None:
        """Return its change, if that is an alarm which is still open."""
        change = self.change
        return change if isinstance(change, Alarm) and change.cleared is None else None

    @property
    def fall(self) -> float:
        """Return how far its success or delivery has fallen, if that lasts, or else 0."""
        has_fallen = self.verdict in (Verdict.DEGRADING, Verdict.WATCH)
        change = self.change
        return max(0.0, change.before - change.after) if has_fallen and change else 0.0


def assess(
    histories: Histories, activities: Mapping[str, Activity], options: DriftOptions
) -> list[AgentDrift]:
    """Return every agent's trend, worst first."""
    agents = [_Agent(name, each, activities[name], options) for name, each in histories.items()]
    active = [agent for agent in agents if not options.timeline.is_retired(agent.name)]
    trends = [
        trend for agent in active for trend in (agent.delivery, agent.success) if trend.window
    ]
    windows = [trend.window for trend in trends]
    tested = verdicts.judge_windows(windows, options.criteria, pool=options.pools_sessions)
    judgements = dict(zip(trends, tested, strict=True))
    return sorted((agent.describe(judgements) for agent in agents), key=_worst_first)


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
    fall = round(agent.fall, 6)
    delivery = inf if agent.delivery is None else round(agent.delivery, 6)
    rank = not agent.failed_gates, agent.verdict is Verdict.RETIRED, -fall, delivery
    return *rank, list(Verdict).index(agent.verdict), agent.agent


class _Trend:
    """An agent's sessions as one metric sees them: their size and score are that metric's."""

    def __init__(
        self, metric: Metric, sessions: Sequence[SessionSummary], options: DriftOptions
    ) -> None:
        self.metric, self.sessions = metric, sessions
        if options.pools_sessions:
            self.window = verdicts.default_window(sessions, options.latest_ts)
        else:
            default_size = DEFAULT_SESSIONS if options.period.since == -inf else len(sessions)
            self.window = sessions[-(options.window or default_size) :]
        self.scores = [summary.delivery_score for summary in self.window]


class _Agent:
    """What is judged of one agent: its windows of sessions, and its days in the period."""

    def __init__(
        self,
        name: str,
        history: Sequence[SessionSummary],
        activity: Activity,
        options: DriftOptions,
    ) -> None:
        period, outages = options.period, options.timeline.outages(name)
        with_calls, with_runs = (
            sessions_in(history, since_accepted(period, name, options.timeline, metric), outages)
            for metric in (DELIVERY, SUCCESS)
        )
        self.delivery = _Trend(
            DELIVERY, [each for each in with_calls if each.record_count], options
        )
        self.success = _Trend(SUCCESS, list(_by_their_runs(with_runs)), options)
        if period.until < options.latest_ts:  # it may end within a day
            history = sessions_in(history, Period(until=period.until), ())
            pieces = (day for line in history for day in days_of(line, options.latest_ts))
            activity = Activity.of(pieces, int(period.until))
        days = series.without_outages(activity.days, outages)
        self.days = [day for day in days if period.touches(day.number)]
        self.name, self.history, self.last_seen = name, history, activity.last_seen
        self.options, self.is_retired = options, options.timeline.is_retired(name)
        self.limits = options.limits.overridden_by(options.own_limits.get(name))

    def describe(self, judgements: Mapping[_Trend, Judgement]) -> AgentDrift:
        """Give the agent's trend, from the judgements of its windows."""
        window, scores = self.delivery.window, self.delivery.scores
        # Two weeks of a busy agent's sessions would dilute a collapse in the last few.
        latest = window[-DEFAULT_SESSIONS:] if self.options.pools_sessions else window
        average = lowest = None
        if window:
            average = fsum(scores) / len(scores)
            lowest = min(average, fsum(scores[-len(latest) :]) / len(latest))
        unserved = provider_error_rate(window)
        untested = Judgement(Verdict.RETIRED if self.is_retired else Verdict.INSUFFICIENT_DATA)
        of_calls, of_runs = (judgements.get(t, untested) for t in (self.delivery, self.success))
        is_good_news = of_calls.verdict in (Verdict.IMPROVING, Verdict.RECOVERED)
        if is_good_news and max(unserved, provider_error_rate(latest)) > TOLERABLE_PROVIDER_ERRORS:
            of_calls = of_calls._replace(verdict=Verdict.WATCH, shift=None)
        verdict, change = self._verdict_and_change(self.success, of_runs)
        p_value = of_runs.p_value
        if window and verdict is not Verdict.DEGRADING:
            verdict, change = self._verdict_and_change(self.delivery, of_calls)
            p_value = of_calls.p_value
        of_success = self.success.scores
        if isinstance(change, Alarm) and change.metric == SUCCESS.name and change.before_days:
            since = change.before_days.first_day  # or a fall that has left the window has no slope
            of_success = [s.delivery_score for s in self.success.sessions if s.session_end >= since]
        success, success_days = series.present(SUCCESS, self.days)
        delivery, delivery_days = series.present(DELIVERY, self.days)
        present = Totals.sum([day.totals for day in series.latest_days(DELIVERY, self.days)])
        return AgentDrift(
            agent=self.name,
            sessions=len(self.delivery.sessions or self.success.sessions),
            last_seen=self.last_seen,
            slope=slope(scores),
            slope_interval=slope_interval(scores),
            calibration_flag_rate_slope=slope([each.calibration_flag_rate for each in window]),
            avg_delivery_score=average,
            verdict=verdict,
            p_value=p_value,
            success=success,
            success_days=success_days,
            success_slope=slope(of_success),
            success_window=len(of_success),
            limits=self.limits,
            failed_gates=() if self.is_retired else self._failed_gates(verdict, success, lowest),
            change=change,
            history=tuple(window or self.success.window),
            provider_error_rate=unserved,
            lowest_avg_delivery_score=lowest,
            delivery=delivery,
            delivery_days=delivery_days,
            latest_provider_error_rate=present.provider_errors / (present.calls or 1),
            events=self.options.timeline.events_of(self.name),
        )

    def _verdict_and_change(
        self, trend: _Trend, tested: Judgement
    ) -> tuple[Verdict, Change | None]:
        """Tell a fall as `ecp monitor` does wherever that has an alarm on it."""
        heeds_alarms = self.options.has_default_test and not self.is_retired
        alarm, verdict = self._latest_fall(trend.metric) if heeds_alarms else None, tested.verdict
        if alarm and alarm.cleared is None:
            return Verdict.DEGRADING, _with_session(alarm, self.history)
        if tested.shift is None:
            return verdict, None
        change = _change_at(tested.shift, trend)
        if alarm and verdict is Verdict.RECOVERED and alarm.after_days.overlaps(change.after_days):
            return verdict, _with_session(alarm, self.history)
        return verdict, change

    def _alarms(self, metric: Metric, days: Sequence[Day]) -> list[Alarm]:
        accepted = partial(self.options.timeline.accepted_days, self.name)
        replayed = find_alarms(metric, days, AgentContext(accepted, [day.number for day in days]))
        return replayed.alarms if replayed else []

    def _latest_fall(self, metric: Metric) -> Alarm | None:
        if not (alarms := self._alarms(metric, self.days)):
            return None
        # Every alarm has shown a fall of the monitor's own least change.
        fall = max(metric.scale.min_rise, alarms[-1].before - alarms[-1].after)
        return alarms[-1] if fall >= self.options.criteria.min_drop else None

    def _is_down(self, *, is_degrading: bool) -> bool:
        """Say whether most runs fail, or most calls for longer than an outage, with no slope."""
        for alarm in (each for each in self._alarms(DOWN, self.days) if not each.cleared):
            days = sum(day.number * DAY_MS >= alarm.since for day in self.days)
            failed, runs = self.days[-1].totals.run_failures
            do_runs_fail = alarm.counts == "runs" or failed > runs / 2
            return do_runs_fail or (days >= BAD_DAYS_FOR_ALARM and not is_degrading)
        return False

    def _failed_gates(
        self, verdict: Verdict, success: float | None, average: float | None
    ) -> tuple[str, ...]:
        options, limits = self.options, self.limits
        if not self.last_seen and options.period.until < options.latest_ts:  # it began later
            limits = replace(limits, max_age=None)
        failed = ["drift"] if verdict is Verdict.DEGRADING else []
        if self._is_down(is_degrading=bool(failed)):
            failed.append("down")
        failed += limits.failed_gates(success, average, self.last_seen, options.now)
        if options.needs_data and verdict is Verdict.INSUFFICIENT_DATA:
            failed.append("data")
        return tuple(failed)


def _by_their_runs(sessions: Sequence[SessionSummary]) -> Iterator[SessionSummary]:
    for each in sessions:
        if (failures := each.run_failures).size:
            yield replace(each, record_count=int(failures.size), delivery_score=1 - failures.value)


def _with_session(alarm: Alarm, history: Sequence[SessionSummary]) -> Alarm:
    """Name the session with which a fall began, or else the long one within which it came."""
    if (
        alarm.metric == DELIVERY.name
        and (dated := changes.dated_by_sessions(alarm, history)).session
    ):
        return dated
    ongoing = (each.id for each in history if each.session_end >= alarm.since)
    return replace(alarm, session=next(ongoing, None))


def _change_at(shift: Step, trend: _Trend) -> Change:
    """Describe the change that the test found."""
    window = trend.window
    is_over = shift.until < len(window)
    is_lasting_fall = shift.after < shift.before and not is_over
    slide = verdicts.start_of_slide(window, shift.at) if is_lasting_fall else None
    start = slide or shift.at
    before, after = _days_of(window[:start]), _days_of(window[start : shift.until])
    change = changes.describe(trend.metric, before, after, first=after, is_over=is_over)
    if (change.after - change.before) * (shift.after - shift.before) <= 0:
        # The test saw what these days' counts do not show, such as another writer's lower scores.
        change = replace(change, before=shift.before, after=shift.after, causes=())
        change = replace(change, before_days=DateRange.of(before), after_days=DateRange.of(after))
    # It has a time of day if it came about within one day.
    ends = window[start - 1], window[-1 if slide else start]
    is_within_day = len({each.session_start // DAY_MS for each in ends}) == 1
    change = replace(change, shape="slide" if slide else "step")
    return changes.starting_with(change, window[start], is_timed=is_within_day)


def _days_of(sessions: Sequence[SessionSummary]) -> list[Day]:
    return [pool_day(number, parts) for number, parts in parts_by_day(sessions).items()]
