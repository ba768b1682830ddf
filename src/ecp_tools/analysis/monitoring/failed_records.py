"""Picks, for an open alarm, the ids of a few records that show it."""

from collections.abc import Iterable
from dataclasses import replace
from heapq import nlargest

from ecp_tools.analysis.monitoring.kinds import Metric, MetricKind
from ecp_tools.analysis.monitoring.results import Alarm, MonitoredAgent
from ecp_tools.model.actions import NEGATIVE_FLAGS, PROVIDER_FAILURE_FLAGS, Action

_MOST_IDS = 3
_FAILURE_FLAGS = {
    MetricKind.PROVIDER_ERRORS: frozenset(PROVIDER_FAILURE_FLAGS),
    **dict.fromkeys(
        (MetricKind.DELIVERY, MetricKind.MODEL, MetricKind.TOOL), frozenset(NEGATIVE_FLAGS)
    ),
}


def with_failed_records(agent: MonitoredAgent, recent: Iterable[Action]) -> MonitoredAgent:
    """Give each open alarm about failures its newest failed records, those of its causes first."""
    flagged = [action for action in recent if action.flags]
    illustrated = {
        alarm: replace(alarm, failed_records=_failed_records(alarm, flagged))
        for story in agent.stories
        for alarm in story.alarms
    }
    return replace(
        agent,
        alarms=tuple(illustrated.get(alarm, alarm) for alarm in agent.alarms),
        stories=tuple(
            replace(story, alarms=tuple(map(illustrated.__getitem__, story.alarms)))
            for story in agent.stories
        ),
    )


def _failed_records(alarm: Alarm, actions: Iterable[Action]) -> tuple[str, ...]:
    kind, name = Metric.parse(alarm.metric)
    flags = _FAILURE_FLAGS.get(kind, frozenset())
    blamed = {(cause.kind, cause.name) for cause in alarm.causes}
    failed = (
        action
        for action in actions
        if action.ts >= alarm.since and not flags.isdisjoint(action.flags)
        if name is None or (kind.value, name) in _components_of(action)
    )
    best = nlargest(_MOST_IDS, failed, key=lambda a: (len(blamed & _components_of(a)), a.ts))
    return tuple(action.record_id for action in best)


def _components_of(action: Action) -> set[tuple[str, str | None]]:
    model = None if action.is_tool_call else action.model
    return {("model", model), ("tool", action.tool), ("version", action.version)}
