"""Adds to the open alarms what days cannot tell: examples, and the hour of a fall."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from heapq import nlargest

from ecp_tools.analysis.alarms import Alarm
from ecp_tools.analysis.changes import dated_by_sessions, days_around_start
from ecp_tools.analysis.monitor import MonitoredAgent
from ecp_tools.model.actions import Action
from ecp_tools.model.days import Component, Day
from ecp_tools.model.examples import MOST_EXAMPLES, Example, Ranking
from ecp_tools.model.metrics import DELIVERY, DOWN, SILENCE, SUCCESS, component_of, metric_of
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.summaries import SessionSummary


def examples_on(
    day: Day, metric: str, component: Component | None = None, *, has_risen: bool = False
) -> list[Example]:
    """Return a day's examples of a metric, within a model or a tool if one is given."""
    kind, _, name = metric.partition(":")
    figure = "latest" if metric == SILENCE else metric_of(metric).ranked_by
    figure = "highest" if figure == "lowest" and has_risen else figure
    models = [each for each in day.components if each.kind == "model"]
    if kind == "usage" and Component("tool", name) not in day.components:
        rankings = [Ranking("latest")]
    elif name:
        rankings = [Ranking(figure, metric_of(metric).for_each or "", name)]
    elif component:
        rankings = [Ranking(figure, *component)]
    elif kind == "latency_p95" and models:
        rankings = [Ranking(figure, *each) for each in models]
    else:
        rankings = [Ranking(figure)]
    found = [each for each in day.examples if each.ranking in rankings]
    unused = Ranking("unused", "tool", name)
    return [each._replace(ranking=unused) for each in found] if kind == "usage" else found


def worst(examples: Iterable[Example], reasons: Sequence[str] = ()) -> tuple[Example, ...]:
    """Return the worst few, each run or session once. Those that failed for `reasons` go first."""
    distinct: dict[object, Example] = {}
    for each in sorted(examples, key=lambda e: (e.reason in reasons, e.badness), reverse=True):
        distinct.setdefault(each.run_id or (each.summary_id, each.session_id), each)
    return tuple(distinct.values())[:MOST_EXAMPLES]


def days_of_examples(agent: MonitoredAgent) -> set[int]:
    """Return the days of which `with_details` needs the examples."""
    return {day.number for alarm in agent.open_alarms for day in _days_to_show(alarm, agent)}


def days_to_date(agent: MonitoredAgent) -> range:
    """Return the days of which `with_details` needs the sessions that start on them."""
    falls = (alarm for alarm in agent.open_alarms if alarm.metric == DELIVERY.name)
    return next(map(days_around_start, falls), range(0))


def with_examples(
    agent: MonitoredAgent, examples: Mapping[int, Sequence[Example]]
) -> MonitoredAgent:
    """Give an agent's days their examples."""
    days = [day._replace(examples=examples.get(day.number, ())) for day in agent.activity.days]
    return replace(agent, activity=agent.activity._replace(days=days))


def with_details(
    agent: MonitoredAgent, actions: Iterable[Action], sessions: Iterable[SessionSummary]
) -> MonitoredAgent:
    """Give the open alarms their examples and failed records, and a fall its hour."""
    flagged = [action for action in actions if action.flags]
    detailed = {}
    for alarm in agent.open_alarms:
        detailed[alarm] = replace(
            alarm, examples=_examples(alarm, agent), failed_records=_failed_records(alarm, flagged)
        )
        if alarm.metric == DELIVERY.name:
            so_far = [each for each in sessions if each.session_start <= agent.last_seen]
            detailed[alarm] = dated_by_sessions(detailed[alarm], so_far)

    def detail(alarms: Iterable[Alarm]) -> tuple[Alarm, ...]:
        return tuple(detailed.get(alarm, alarm) for alarm in alarms)

    stories = tuple(replace(story, alarms=detail(story.alarms)) for story in agent.stories)
    return replace(agent, alarms=detail(agent.alarms), stories=stories)


def _days_to_show(alarm: Alarm, agent: MonitoredAgent) -> Sequence[Day]:
    """Return the days of an alarm's present level, or the one before them if all are silent."""
    first, last = alarm.after_days.first_day // DAY_MS, alarm.after_days.last_day // DAY_MS
    days = [day for day in agent.activity.days if day.number <= last]
    return [day for day in days if day.number >= first] or days[-1:]


def _examples(alarm: Alarm, agent: MonitoredAgent) -> tuple[Example, ...]:
    metric = SUCCESS.name if (alarm.metric, alarm.counts) == (DOWN.name, "runs") else alarm.metric
    found = (
        example
        for day in _days_to_show(alarm, agent)
        for example in examples_on(
            day, metric, alarm.component, has_risen=alarm.after > alarm.before
        )
    )
    return worst(found, [cause.name for cause in alarm.causes if cause.kind == "reason"])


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
    best = nlargest(MOST_EXAMPLES, failed, key=lambda a: (len(blamed & _components_of(a)), a.ts))
    return tuple(action.record_id for action in best)


def _components_of(action: Action) -> set[tuple[str, str | None]]:
    model = None if action.is_tool_call else action.model
    return {("model", model), ("tool", action.tool), ("version", action.version)}
