"""Adds to the open alarms what days cannot tell: examples, and the hour of a fall."""

from collections.abc import Iterable
from dataclasses import replace
from heapq import nlargest

from ecp_tools.analysis.alarms import Alarm
from ecp_tools.analysis.changes import dated_by_sessions, days_around_start
from ecp_tools.analysis.monitor import MonitoredAgent
from ecp_tools.model.actions import Action
from ecp_tools.model.metrics import DELIVERY, SILENCE, component_of, metric_of
from ecp_tools.protocol.summaries import SessionSummary

_MOST_EXAMPLES = 3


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
