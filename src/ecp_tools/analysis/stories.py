"""Groups alarms that belong together: those of one agent, and those that many agents share."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ecp_tools.analysis.alarms import Alarm
from ecp_tools.analysis.thresholds import NEARLY_ALL
from ecp_tools.model.days import Day
from ecp_tools.model.events import Event
from ecp_tools.model.metrics import DOWN, SILENCE, metric_of
from ecp_tools.model.times import DAY_MS, date_of_day
from ecp_tools.model.totals import Mean, sum_by_key

PROVIDER_ERRORS = "provider_errors"
_TOGETHER_MS, _RELATED_MS = 3 * DAY_MS, 28 * DAY_MS
_WEIGHT_OF_SILENCE = 0.5
_MOST_DOUBLINGS = math.log2(10)
"""What a rise from an amount of 0 counts as."""
_AGENTS_TO_SHARE = 3
_SHARE_OF_AN_OUTAGE = 0.1
"""With so many of its calls failing at the provider, that is an agent's trouble of the day."""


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
    """One or two very bad days, too few for the test to raise an alarm."""

    first_day: int
    last_day: int
    levels: Mapping[str, float]
    """The worst level of each metric that it hit."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SharedStory:
    """Failures that began on one day in several agents, at the provider or in one model or tool."""

    metric: str
    agents: tuple[str, ...]
    first_day: int
    last_day: int
    level: float
    """The metric's, over all of these agents and days."""
    alarms: tuple[Alarm, ...]
    """Their open ones that belong to it. It has none once it is over."""
    event: Event
    """Declares those days an outage."""

    def tells_of(self, agent: str, since: int) -> bool:
        """Say whether what began for an agent at some time is part of it."""
        return agent in self.agents and self.first_day - DAY_MS <= since <= self.last_day + DAY_MS


class AgentIncident(NamedTuple):
    """Some alarms or bad days of one agent."""

    agent: str
    since: int
    metrics: Sequence[str]
    open_alarms: Sequence[Alarm]
    days: Sequence[Day]
    """All of the agent's."""


def rank(alarm: Alarm) -> tuple[bool, float, str]:
    """Sort alarms that fail the run before the others, and then by their size."""
    if alarm.metric == SILENCE:
        return not alarm.fails, -_WEIGHT_OF_SILENCE, alarm.metric
    metric = metric_of(alarm.metric)
    size = abs(metric.worsening(alarm.before, alarm.after))
    if metric.scale.is_amount:
        size = min(size / math.log(2), _MOST_DOUBLINGS)
    elif metric.for_each == "score":
        size /= max(abs(alarm.before), abs(alarm.after)) or 1
    return not alarm.fails, -metric.weight * size, alarm.metric


def stories_of(
    agent: str, alarms: Iterable[Alarm], day_to_accept: Callable[[str, int], int]
) -> list[Story]:
    """Group an agent's open alarms, worst first."""
    groups: list[list[Alarm]] = []
    for alarm in sorted((each for each in alarms if each.cleared is None), key=rank):
        group = next((group for group in groups if _are_related(group[0], alarm)), None)
        if group is None:
            groups.append(group := [])
        group.append(alarm)
    return [Story(alarms=tuple(g), event=_closing_event(agent, g, day_to_accept)) for g in groups]


def _are_related(one: Alarm, other: Alarm) -> bool:
    """Say whether two alarms began together, or near each other on metrics of one family."""
    if SILENCE in (one.metric, other.metric):
        return False
    family = metric_of(one.metric).family
    is_family = family is not None and family == metric_of(other.metric).family
    return abs(one.since - other.since) <= (_RELATED_MS if is_family else _TOGETHER_MS)


def _closing_event(
    agent: str, alarms: Sequence[Alarm], day_to_accept: Callable[[str, int], int]
) -> Event:
    day = max(alarm.worsened or alarm.since for alarm in alarms) // DAY_MS
    if alarms[0].metric == SILENCE:
        return Event(kind="retired", agent=agent, date=date_of_day(day))
    for down in (each for each in alarms if each.metric == DOWN.name and each.after > NEARLY_ALL):
        first, last = (date_of_day(ts // DAY_MS) for ts in (down.since, down.after_days.last_day))
        return Event(kind="outage", agent=agent, date=first, until=last)
    names = tuple(alarm.metric for alarm in alarms)
    while (later := max(day_to_accept(name, day) for name in names)) > day:
        day = later
    return Event(kind="accepted", agent=agent, date=date_of_day(day), metrics=names)


def shared_stories(incidents: Iterable[AgentIncident]) -> Iterator[SharedStory]:
    """Yield a story for each failing thing that troubled several agents from about the same day."""
    by_cause = defaultdict(list)
    for incident in sorted(incidents, key=lambda each: each.since):
        if cause := _what_failed(incident):
            by_cause[cause].append(incident)
    for cause, remaining in sorted(by_cause.items()):
        while remaining:
            together = [each for each in remaining if each.since <= remaining[0].since + DAY_MS]
            is_shared = len({each.agent for each in together}) >= _AGENTS_TO_SHARE
            if is_shared:
                yield _shared_story(cause, together)
            del remaining[: len(together) if is_shared else 1]


def _what_failed(incident: AgentIncident) -> str | None:
    """Return the metric that names the provider, the tool or the model at fault, if one does."""
    metrics = [metric_of(name) for name in incident.metrics if name != SILENCE]
    if not any(metric.family == "failures" for metric in metrics):
        return None
    first = (day for day in incident.days if day.number == incident.since // DAY_MS)
    errors, calls = Mean.pooled(map(metric_of(PROVIDER_ERRORS).on, first))
    if PROVIDER_ERRORS in incident.metrics or errors > _SHARE_OF_AN_OUTAGE * calls:
        return PROVIDER_ERRORS
    return max((each.name for each in metrics if each.kind in ("model", "tool")), default=None)


def _shared_story(name: str, incidents: Sequence[AgentIncident]) -> SharedStory:
    metric, first = metric_of(name), incidents[0].since // DAY_MS
    days_of_agents = {each.agent: each.days for each in incidents}
    days = (day for each in days_of_agents.values() for day in each if day.number >= first)
    means = sum_by_key(({day.number: metric.on(day)} for day in days), Mean.pooled)
    levels = {number: mean.value for number, mean in sorted(means.items()) if mean.size}
    # It lasts for as long as the agents together stay at half of their first days' level.
    worst = max(levels.get(number, 0) for number in (first, first + 1))
    after = (number for number in levels if number > first and levels[number] < worst / 2)
    end = next(after, math.inf)
    last = max((number for number in levels if number < end), default=first)
    return SharedStory(
        metric=name,
        agents=tuple(sorted(days_of_agents)),
        first_day=first * DAY_MS,
        last_day=last * DAY_MS,
        level=Mean.pooled(mean for number, mean in means.items() if number <= last).value,
        alarms=tuple(alarm for each in incidents for alarm in each.open_alarms),
        event=Event(kind="outage", date=date_of_day(first), until=date_of_day(last)),
    )
