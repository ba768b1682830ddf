"""Judges one agent for `ecp monitor`: it replays every metric, and holds the present to limits."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from math import inf
from typing import NamedTuple, Self, TypeAlias

from ecp_tools.analysis.alarms import (
    DAYS_TO_LEARN,
    AgentContext,
    Alarm,
    MetricAlarms,
    day_to_accept,
    find_alarms,
)
from ecp_tools.analysis.gates import Limits
from ecp_tools.analysis.notices import Notice, find_notices
from ecp_tools.analysis.series import (
    PRESENT_DAYS,
    DateRange,
    level_over,
    metrics_of,
    present,
    series_of,
    without_outages,
)
from ecp_tools.analysis.silence import PauseEvents, find_silences
from ecp_tools.analysis.stories import (
    PROVIDER_ERRORS,
    AgentIncident,
    Outage,
    SharedStory,
    Story,
    rank,
    shared_stories,
    stories_of,
)
from ecp_tools.model.days import Activity, Day, LastReport
from ecp_tools.model.events import Event, Timeline
from ecp_tools.model.metrics import (
    DELIVERY,
    FAIL_ON_BY_DEFAULT,
    SILENCE,
    SUCCESS,
    Metric,
    is_among,
    metric_of,
)
from ecp_tools.model.times import DAY_MS, WEEK_MS

RECENT_MS = WEEK_MS
"""For so long an outage or a cleared alarm is worth a word."""
_Replays: TypeAlias = Mapping[str, MetricAlarms]


class AgentStatus(StrEnum):
    """How an agent stands, worst first."""

    ALARM = "alarm"
    """It has an open alarm, or fails a gate."""
    LEARNING = "learning"
    """It has too few days to be judged. That is no pass."""
    OK = "ok"
    RETIRED = "retired"


class Unjudged(StrEnum):
    """Why a metric cannot raise an alarm at present."""

    LEARNING = "learning"
    NOT_STATED = "not_stated"
    UNSERVED = "unserved"
    NO_RHYTHM = "no_rhythm"
    EXCLUDED = "excluded"


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitoredAgent:
    """How an agent stands, and all that its replay raised. A day is its first Unix millisecond."""

    agent: str
    status: AgentStatus
    days: int
    """How many days with records were judged."""
    last_seen: int
    success: float | None
    """The share of its runs that completed on its latest days, which are `success_days`."""
    success_days: DateRange | None
    delivery: float | None
    """The score of its latest days, which are `delivery_days`."""
    delivery_days: DateRange | None
    limits: Limits
    """The general ones, with its own in their place."""
    failed_gates: tuple[str, ...]
    alarms: tuple[Alarm, ...]
    stories: tuple[Story, ...]
    outages: tuple[Outage, ...]
    notices: tuple[Notice, ...]
    cleared: tuple[str, ...]
    """The metrics whose alarm was open on the last night, and no longer is."""
    failed_gates_before: tuple[str, ...]
    """Those of the last night."""
    metrics: tuple[str, ...]
    """Those that its history states."""
    unjudged: Mapping[str, Unjudged]
    """Those that cannot raise an alarm at present, with the reason."""
    events: tuple[Event, ...]
    """Those that concern it."""
    daily_headline: tuple[float, ...] = field(repr=False)
    """The `headline` metric on each day on which it was judged."""
    activity: Activity = field(repr=False)

    @property
    def headline(self) -> tuple[str, float | None]:
        """Return the name and the present level of its success, or without runs of its delivery."""
        return (
            (DELIVERY.name, self.delivery) if self.success is None else (SUCCESS.name, self.success)
        )

    @property
    def fails(self) -> bool:
        """Say whether the agent fails the run."""
        return bool(self.failed_gates) or any(alarm.fails for alarm in self.alarms)

    @property
    def open_alarms(self) -> list[Alarm]:
        """Return the alarms of its stories. A retired agent has none."""
        return [alarm for story in self.stories for alarm in story.alarms]


class MonitorOptions(NamedTuple):
    """What one run asks of every agent. Days are counted from 1 January 1970."""

    last_day: int
    """The latest day that is judged: the ledger's newest, or an earlier one on request."""
    now: int
    """The time as of which it is judged."""
    timeline: Timeline
    limits: Limits = Limits(fail_on=FAIL_ON_BY_DEFAULT)
    own_limits: Mapping[str, Limits] = {}
    higher_is_better: Mapping[str, bool] = {}
    shown_before: Mapping[str, LastReport] | None = None
    """What the last night's report said of each agent, if that is known."""
    new_since: float = inf
    """If it is not, the first day whose alarms count as new."""
    hides_provider_errors: bool = False


def assess_agent(agent: str, activity: Activity, options: MonitorOptions) -> MonitoredAgent:
    """Replay an agent's days, and say how it now stands."""
    timeline, is_retired = options.timeline, options.timeline.is_retired(agent)
    limits = Limits() if is_retired else options.limits.overridden_by(options.own_limits.get(agent))
    days = without_outages(activity.days, timeline.outages(agent))
    context = _context_of(agent, days, options)
    replays = _replay_all(days, context, limits)
    accepted = partial(timeline.accepted_days, agent, SILENCE)
    pause_events = PauseEvents(timeline.outages(agent), accepted(), accepted(by_name=True))
    rhythm = find_silences(activity.alive, options.last_day, pause_events)
    news = _News.of(agent, options)
    alarms = [
        replace(
            alarm,
            is_new=news.is_new(alarm),
            fails=alarm.cleared is None and is_among(alarm.metric, limits.fail_on or ()),
        )
        for alarm in (*_alarms_of(replays, days, limits), *rhythm.silences)
    ]

    def first_to_accept(name: str, day: int) -> int:
        return day_to_accept(metric_of(name), days, context, day)

    stories = [] if is_retired else stories_of(agent, alarms, first_to_accept)
    open_metrics = {alarm.metric for story in stories for alarm in story.alarms}
    whole_days = [day for day in days if day.number <= max(context.calendar, default=0)]
    notices = () if is_retired else find_notices(days, whole_days)
    (success, success_days), (delivery, delivery_days) = (
        present(metric, days) for metric in (SUCCESS, DELIVERY)
    )
    # Runs that have stopped, or are all cancelled, reach no minimum.
    known_success = success or (0.0 if any(day.totals.runs for day in days) else None)
    failed_gates = limits.failed_gates(known_success, delivery, activity.last_seen, options.now)
    headline = DELIVERY if success is None else SUCCESS
    return MonitoredAgent(
        agent=agent,
        status=_status(replays, is_retired=is_retired, has_alarm=bool(stories or failed_gates)),
        days=len(days),
        last_seen=activity.last_seen,
        success=success,
        success_days=success_days,
        delivery=delivery,
        delivery_days=delivery_days,
        limits=limits,
        failed_gates=failed_gates,
        alarms=tuple(sorted(alarms, key=lambda alarm: (alarm.raised, alarm.metric))),
        stories=tuple(stories),
        outages=tuple(_outages(replays, days)),
        notices=tuple(news.marked(each) for each in notices if each.kind not in open_metrics),
        cleared=tuple(sorted(news.open_before(alarms) - open_metrics)),
        failed_gates_before=tuple(news.shown.failed_gates if news.shown else ()),
        metrics=(SILENCE, *replays),
        unjudged=_unjudged(replays, days, options, has_rhythm=rhythm.is_regular),
        events=timeline.events_of(agent),
        daily_headline=tuple(headline.level(day.value) for day in series_of(headline, days)),
        activity=activity,
    )


def shown_of(agent: MonitoredAgent, last_day: int) -> LastReport:
    """Return what the next night must know of this one's report."""
    alarms = {alarm.metric: alarm.worsened or alarm.since for alarm in agent.open_alarms}
    return LastReport(
        last_day, alarms, list(map(_topic_of, agent.notices)), list(agent.failed_gates)
    )


def find_shared_stories(agents: Iterable[MonitoredAgent], last_seen: int) -> list[SharedStory]:
    """Find what is open for several agents, or was in the last week, and has one cause."""
    incidents, recently = list[AgentIncident](), last_seen - RECENT_MS
    for agent in (each for each in agents if each.status is not AgentStatus.RETIRED):
        incident = partial(AgentIncident, agent.agent, days=agent.activity.days)
        stories = (story.alarms for story in agent.stories)
        incidents += (incident(each[0].since, [a.metric for a in each], each) for each in stories)
        cleared = (each for each in agent.alarms if each.cleared and each.cleared >= recently)
        incidents += (incident(each.since, [each.metric], ()) for each in cleared)
        outages = (each for each in agent.outages if each.last_day >= recently)
        incidents += (incident(each.first_day, list(each.levels), ()) for each in outages)
    return list(shared_stories(incidents))


def worst_first(agents: Iterable[MonitoredAgent]) -> list[MonitoredAgent]:
    """Sort agents by their status, then by their worst alarm, and then by their headline."""

    def place(agent: MonitoredAgent) -> tuple[object, ...]:
        worst = rank(agent.stories[0].alarms[0])[:2] if agent.stories else (False, 0.0)
        status, (_, level) = list(AgentStatus).index(agent.status), agent.headline
        return not agent.fails, status, worst, 1 if level is None else level, agent.agent

    return sorted(agents, key=place)


class _News(NamedTuple):
    """Tells what the reader has not seen yet: by the last night's report, or else by its date."""

    shown: LastReport | None
    new_since: float

    @classmethod
    def of(cls, agent: str, options: MonitorOptions) -> Self:
        if options.shown_before is None:
            return cls(None, options.new_since * DAY_MS)
        shown = options.shown_before.get(agent, LastReport(options.last_day, {}, [], []))
        return cls(shown, (shown.last_day + 1) * DAY_MS)

    def is_new(self, alarm: Alarm) -> bool:
        if self.shown is None or alarm.cleared:
            return alarm.is_new or alarm.raised >= self.new_since
        step = self.shown.alarms.get(alarm.metric)
        has_worsened = step is not None and (alarm.worsened or 0) > step + RECENT_MS
        return step is None or has_worsened or alarm.since >= self.new_since

    def marked(self, notice: Notice) -> Notice:
        if self.shown is None:
            return replace(notice, is_new=notice.since >= self.new_since)
        return replace(notice, is_new=_topic_of(notice) not in self.shown.notices)

    def open_before(self, alarms: Iterable[Alarm]) -> set[str]:
        if self.shown is None:
            return {each.metric for each in alarms if (each.cleared or 0) >= self.new_since}
        return set(self.shown.alarms)


def _topic_of(notice: Notice) -> str:
    subject = notice.metric if notice.model is None else notice.after
    return f"{notice.kind} {subject}" if subject else notice.kind


def _context_of(agent: str, days: Sequence[Day], options: MonitorOptions) -> AgentContext:
    active, outages = [day.number for day in days], options.timeline.outages(agent)
    # Today's traffic is still to come.
    over = range(min(active, default=0), min(options.last_day + 1, (options.now + 1) // DAY_MS))
    unserved = {day.number for day in days if day.is_mostly_unserved}
    return AgentContext(
        accepted=partial(options.timeline.accepted_days, agent),
        active=active,
        calendar=[day for day in over if not any(day in each for each in (unserved, *outages))],
        higher_is_better=options.higher_is_better,
        new_since=options.new_since,
    )


def _replay_all(
    days: Sequence[Day], context: AgentContext, limits: Limits
) -> dict[str, MetricAlarms]:
    replays = {}
    for metric in metrics_of(days):
        if _only_repeats_delivery(metric, days, limits):
            replays[metric.name] = MetricAlarms([], [], len(days) < DAYS_TO_LEARN, days[-1].number)
        elif replayed := find_alarms(metric, days, context):
            replays[metric.name] = replayed
    return replays


def _status(replays: _Replays, *, is_retired: bool, has_alarm: bool) -> AgentStatus:
    if is_retired:
        return AgentStatus.RETIRED
    if has_alarm:
        return AgentStatus.ALARM
    judged = (replays[each.name] for each in (SUCCESS, DELIVERY) if each.name in replays)
    return AgentStatus.LEARNING if all(each.is_learning for each in judged) else AgentStatus.OK


def _only_repeats_delivery(metric: Metric, days: Sequence[Day], limits: Limits) -> bool:
    """Say whether a metric is that of a model which made every record, and no gate needs it."""
    if metric.kind != "model":
        return False
    fail_on = limits.fail_on or ()
    is_needed = is_among(metric.name, fail_on) and DELIVERY.name not in fail_on
    return not is_needed and all(metric.on(day).size == day.totals.records for day in days)


def _alarms_of(replays: _Replays, days: Sequence[Day], limits: Limits) -> Iterator[Alarm]:
    for name, replayed in replays.items():
        for alarm in replayed.alarms:
            first = alarm.before_days.first_day if alarm.before_days else alarm.since
            compared = [day for day in days if first <= day.number * DAY_MS <= alarm.raised]
            if not _only_repeats_delivery(metric_of(name), compared, limits):
                yield alarm


def _outages(replays: _Replays, days: Sequence[Day]) -> Iterator[Outage]:
    """Join the days that any metric set aside into outages."""
    hit: dict[int, list[str]] = defaultdict(list)
    for name, replayed in replays.items():
        for number in replayed.outage_days:
            hit[number].append(name)
    by_number = {day.number: day for day in days}
    for first in sorted(number for number in hit if number - 1 not in hit):
        levels: dict[str, float] = {}
        last = first - 1
        while last + 1 in hit:
            last += 1
            for name in hit[last]:
                level = level_over(metric_of(name), [by_number[last]])
                if name not in levels or metric_of(name).worsening(levels[name], level) > 0:
                    levels[name] = level
        levels = {name: levels[name] for name in replays if name in levels}
        yield Outage(first_day=first * DAY_MS, last_day=last * DAY_MS, levels=levels)


def _unjudged(
    replays: _Replays, days: Sequence[Day], options: MonitorOptions, *, has_rhythm: bool
) -> dict[str, Unjudged]:
    """Give the reasons. Of what was never stated, only the amounts that any call has are missed."""
    recent = days[-PRESENT_DAYS[-1] :]
    is_unserved = bool(recent) and all(day.is_mostly_unserved for day in recent)
    has_calls = any(day.totals.records for day in recent)
    reasons = {} if has_rhythm else {SILENCE: Unjudged.NO_RHYTHM}
    for metric in metrics_of(days):
        replayed, is_of_component = replays.get(metric.name), metric.for_each in ("model", "tool")
        if metric.name == PROVIDER_ERRORS and options.hides_provider_errors:
            reasons[metric.name] = Unjudged.EXCLUDED
        elif replayed and replayed.last_day >= recent[0].number:
            if replayed.is_learning:
                reasons[metric.name] = Unjudged.LEARNING
        elif not is_of_component and (
            replayed or (has_calls and _is_expected(metric, is_unserved=is_unserved))
        ):
            reasons[metric.name] = Unjudged.UNSERVED if is_unserved else Unjudged.NOT_STATED
    return reasons


def _is_expected(metric: Metric, *, is_unserved: bool) -> bool:
    return metric.per == "call" and (metric.scale.is_amount or (is_unserved and metric is DELIVERY))
