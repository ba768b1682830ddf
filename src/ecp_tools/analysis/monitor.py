"""Judges one agent for `ecp monitor`: it replays every metric, and holds the present to limits."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial
from heapq import nlargest
from typing import NamedTuple, TypeAlias

from ecp_tools.analysis.alarms import Alarm, Replayed, day_to_accept, find_alarms
from ecp_tools.analysis.changes import dated_by_sessions, days_around_start
from ecp_tools.analysis.gates import Limits
from ecp_tools.analysis.series import (
    PRESENT_DAYS,
    DateRange,
    Observation,
    level_over,
    measure,
    present_delivery,
    series_by_metric,
    without_outages,
)
from ecp_tools.analysis.silence import Excuses, find_silences
from ecp_tools.model.actions import Action
from ecp_tools.model.days import Activity, Day
from ecp_tools.model.events import Event, Timeline
from ecp_tools.model.metrics import DELIVERY, METRICS, SILENCE, component_of, is_among, metric_of
from ecp_tools.model.times import DAY_MS, date_of_day
from ecp_tools.protocol.summaries import SessionSummary

_Series: TypeAlias = Mapping[str, Sequence[Observation]]
_Replays: TypeAlias = Mapping[str, Replayed]

_TOGETHER_MS, _RELATED_MS = 3 * DAY_MS, 28 * DAY_MS
_WEIGHT_OF_SILENCE = 0.5
_MOST_DOUBLINGS = math.log2(10)
"""What a rise from an amount of 0 counts as."""
_MOST_EXAMPLES = 3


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
class Story:
    """Open alarms that belong together, worst first, and the event that would close them all."""

    alarms: tuple[Alarm, ...]
    event: Event

    @property
    def is_new(self) -> bool:
        """Say whether any of its alarms is new."""
        return any(alarm.is_new for alarm in self.alarms)


@dataclass(frozen=True, slots=True, kw_only=True)
class Outage:
    """One or two very bad days, which raise no alarm."""

    first_day: int
    last_day: int
    levels: Mapping[str, float]
    """The worst level of each metric that it hit."""


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitoredAgent:
    """How an agent stands, and all that its replay raised. A day is its first Unix millisecond."""

    agent: str
    status: AgentStatus
    days: int
    """How many days with records were judged."""
    last_seen: int
    delivery: float | None
    """The score of its latest days, which are `delivery_days`."""
    delivery_days: DateRange | None
    failed_gates: tuple[str, ...]
    alarms: tuple[Alarm, ...]
    stories: tuple[Story, ...]
    outages: tuple[Outage, ...]
    metrics: tuple[str, ...]
    """Those that its history states."""
    unjudged: Mapping[str, Unjudged]
    """Those that cannot raise an alarm at present, with the reason."""
    events: tuple[Event, ...]
    """Those that concern it."""
    daily_delivery: tuple[float, ...] = field(repr=False)
    """The score of each day on which delivery was judged."""
    activity: Activity = field(repr=False)

    @property
    def fails(self) -> bool:
        """Say whether the agent fails the run."""
        return bool(self.failed_gates) or any(alarm.fails for alarm in self.alarms)

    @property
    def open_alarms(self) -> list[Alarm]:
        """Return the alarms of its stories. A retired agent has none."""
        return [alarm for story in self.stories for alarm in story.alarms]


class Options(NamedTuple):
    """What one run asks of every agent. Days are counted from 1 January 1970."""

    last_day: int
    """The latest day that is judged: the ledger's newest, or an earlier one on request."""
    new_since: int
    """The first day whose alarms count as new."""
    timeline: Timeline
    fail_on: Sequence[str]
    min_delivery: float | None = None
    seen_since: int | None = None
    hides_provider_errors: bool = False


def assess_agent(agent: str, activity: Activity, options: Options) -> MonitoredAgent:
    """Replay an agent's days, and say how it now stands."""
    timeline, is_retired = options.timeline, options.timeline.is_retired(agent)
    days = without_outages(activity.days, timeline.outages(agent))
    series = series_by_metric(days)
    replays = {
        name: find_alarms(name, each, days, timeline.accepted_days(agent, name), options.new_since)
        for name, each in series.items()
        if not _only_repeats_delivery(name, days, options)
    }
    accepted = partial(timeline.accepted_days, agent, SILENCE)
    excuses = Excuses(timeline.outages(agent), accepted(), accepted(by_name=True))
    rhythm = find_silences(activity.alive, options.last_day, excuses)
    fail_on = () if is_retired else options.fail_on
    alarms = [
        replace(
            alarm,
            is_new=alarm.is_new or alarm.raised >= options.new_since * DAY_MS,
            fails=alarm.cleared is None and is_among(alarm.metric, fail_on),
        )
        for alarm in (*_alarms_of(replays, days, options), *rhythm.silences)
    ]
    stories = [] if is_retired else _stories(agent, alarms, series)
    delivery, delivery_days = present_delivery(days)
    limits = Limits() if is_retired else Limits(options.min_delivery, options.seen_since)
    failed_gates = limits.failed_gates(delivery, activity.last_seen)
    status = AgentStatus.LEARNING
    if is_retired:
        status = AgentStatus.RETIRED
    elif stories or failed_gates:
        status = AgentStatus.ALARM
    elif DELIVERY.name in replays and not replays[DELIVERY.name].is_learning:
        status = AgentStatus.OK
    return MonitoredAgent(
        agent=agent,
        status=status,
        days=len(days),
        last_seen=activity.last_seen,
        delivery=delivery,
        delivery_days=delivery_days,
        failed_gates=failed_gates,
        alarms=tuple(sorted(alarms, key=lambda alarm: (alarm.raised, alarm.metric))),
        stories=tuple(stories),
        outages=tuple(_outages(replays, days)),
        metrics=(SILENCE, *series),
        unjudged=_unjudged(replays, series, days, options, has_rhythm=rhythm.is_regular),
        events=timeline.events_of(agent),
        daily_delivery=tuple(DELIVERY.level(day.value) for day in series.get(DELIVERY.name, ())),
        activity=activity,
    )


def days_to_date(agent: MonitoredAgent) -> range:
    """Return the days of which `with_details` needs the sessions that start on them."""
    falls = (alarm for alarm in agent.open_alarms if alarm.metric == DELIVERY.name)
    return next(map(days_around_start, falls), range(0))


def with_details(
    agent: MonitoredAgent, actions: Iterable[Action], sessions: Iterable[SessionSummary]
) -> MonitoredAgent:
    """Add what days cannot tell to the open alarms: failed records, and the hour of a fall."""
    flagged = [action for action in actions if action.flags]
    detailed = {}
    for alarm in agent.open_alarms:
        detailed[alarm] = replace(alarm, failed_records=_failed_records(alarm, flagged))
        if alarm.metric == DELIVERY.name:
            so_far = [each for each in sessions if each.session_start <= agent.last_seen]
            detailed[alarm] = dated_by_sessions(detailed[alarm], so_far)

    def detail(alarms: Iterable[Alarm]) -> tuple[Alarm, ...]:
        return tuple(detailed.get(alarm, alarm) for alarm in alarms)

    stories = tuple(replace(story, alarms=detail(story.alarms)) for story in agent.stories)
    return replace(agent, alarms=detail(agent.alarms), stories=stories)


def worst_first(agents: Iterable[MonitoredAgent]) -> list[MonitoredAgent]:
    """Sort agents by their status, then by their worst alarm, and then by their delivery."""

    def rank(agent: MonitoredAgent) -> tuple[object, ...]:
        worst = _rank(agent.stories[0].alarms[0])[:2] if agent.stories else (False, 0.0)
        delivery = 1 if agent.delivery is None else agent.delivery
        return not agent.fails, list(AgentStatus).index(agent.status), worst, delivery, agent.agent

    return sorted(agents, key=rank)


def _only_repeats_delivery(name: str, days: Sequence[Day], options: Options) -> bool:
    """Say whether a metric is that of a model which made every record, and no gate needs it."""
    if metric_of(name).for_each != "model":
        return False
    is_needed = is_among(name, options.fail_on) and DELIVERY.name not in options.fail_on
    return not is_needed and all(measure(name, day).size == day.totals.records for day in days)


def _alarms_of(replays: _Replays, days: Sequence[Day], options: Options) -> Iterator[Alarm]:
    for name, replayed in replays.items():
        for alarm in replayed.alarms:
            first = alarm.before_days.first_day if alarm.before_days else alarm.since
            compared = [day for day in days if first <= day.number * DAY_MS <= alarm.raised]
            if not _only_repeats_delivery(name, compared, options):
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
                level = level_over(name, [by_number[last]])
                if name not in levels or metric_of(name).worsening(levels[name], level) > 0:
                    levels[name] = level
        in_order = sorted(levels, key=lambda name: list(METRICS.values()).index(metric_of(name)))
        levels = {name: levels[name] for name in in_order}
        yield Outage(first_day=first * DAY_MS, last_day=last * DAY_MS, levels=levels)


def _unjudged(
    replays: _Replays, series: _Series, days: Sequence[Day], options: Options, *, has_rhythm: bool
) -> dict[str, Unjudged]:
    recent = days[-PRESENT_DAYS[-1] :]
    stated = [name for name, each in series.items() if each[-1].day >= recent[0].number]
    is_unserved = bool(recent) and all(day.is_mostly_unserved for day in recent)
    reasons = {} if has_rhythm else {SILENCE: Unjudged.NO_RHYTHM}
    for name in stated:
        if name in replays and replays[name].is_learning:
            reasons[name] = Unjudged.LEARNING
    for name, metric in METRICS.items():
        if metric.is_about_provider and options.hides_provider_errors:
            reasons[name] = Unjudged.EXCLUDED
        elif not metric.for_each and name not in stated:
            reasons[name] = Unjudged.UNSERVED if is_unserved else Unjudged.NOT_STATED
    return reasons


def _stories(agent: str, alarms: Iterable[Alarm], series: _Series) -> list[Story]:
    """Group the open alarms, worst first."""
    groups: list[list[Alarm]] = []
    for alarm in sorted((each for each in alarms if each.cleared is None), key=_rank):
        group = next((group for group in groups if _are_related(group[0], alarm)), None)
        if group is None:
            groups.append(group := [])
        group.append(alarm)
    return [Story(alarms=tuple(g), event=_closing_event(agent, g, series)) for g in groups]


def _rank(alarm: Alarm) -> tuple[bool, float, str]:
    """Sort alarms that fail the run before the others, and then by their size."""
    if alarm.metric == SILENCE:
        return not alarm.fails, -_WEIGHT_OF_SILENCE, alarm.metric
    metric = metric_of(alarm.metric)
    size = metric.worsening(alarm.before, alarm.after)
    if metric.scale.is_amount:
        size = size / math.log(2) if alarm.before else _MOST_DOUBLINGS
    return not alarm.fails, -metric.weight * size, alarm.metric


def _are_related(one: Alarm, other: Alarm) -> bool:
    """Say whether two alarms began together, or near each other on metrics of one family."""
    if SILENCE in (one.metric, other.metric):
        return False
    family = metric_of(one.metric).family
    is_family = family is not None and family == metric_of(other.metric).family
    return abs(one.since - other.since) <= (_RELATED_MS if is_family else _TOGETHER_MS)


def _closing_event(agent: str, alarms: Sequence[Alarm], series: _Series) -> Event:
    day = max(alarm.worsened or alarm.since for alarm in alarms) // DAY_MS
    if alarms[0].metric == SILENCE:
        return Event(kind="retired", agent=agent, date=date_of_day(day))
    names = tuple(alarm.metric for alarm in alarms)
    while (later := max(day_to_accept(name, series[name], day) for name in names)) > day:
        day = later
    return Event(kind="accepted", agent=agent, date=date_of_day(day), metrics=names)


def _failed_records(alarm: Alarm, actions: Iterable[Action]) -> tuple[str, ...]:
    """Return the ids of the newest records that show an alarm, those of its causes first."""
    if alarm.metric == SILENCE:
        return ()
    metric, own = metric_of(alarm.metric), component_of(alarm.metric)
    blamed = {(cause.kind, cause.name) for cause in alarm.causes}
    failed = (
        action
        for action in actions
        if action.ts >= alarm.since and any(flag in metric.failure_flags for flag in action.flags)
        if own is None or (metric.for_each, own) in _components_of(action)
    )
    best = nlargest(_MOST_EXAMPLES, failed, key=lambda a: (len(blamed & _components_of(a)), a.ts))
    return tuple(action.record_id for action in best)


def _components_of(action: Action) -> set[tuple[str, str | None]]:
    model = None if action.is_tool_call else action.model
    return {("model", model), ("tool", action.tool), ("version", action.version)}
