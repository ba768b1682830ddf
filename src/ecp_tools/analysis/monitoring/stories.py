"""Groups an agent's open alarms, worst first, and finds the events that would close them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ecp_tools.analysis.monitoring.kinds import Metric, MetricKind
from ecp_tools.analysis.monitoring.levels import describe
from ecp_tools.analysis.monitoring.measures import MEASURES
from ecp_tools.analysis.monitoring.replay import replay
from ecp_tools.analysis.monitoring.results import Alarm, Story
from ecp_tools.analysis.monitoring.series import Observation
from ecp_tools.model.events import Event
from ecp_tools.model.times import DAY_MS, date_of_day

_FAILURES = {
    *(MetricKind.PROVIDER_ERRORS, MetricKind.DELIVERY, MetricKind.MODEL, MetricKind.TOOL),
    MetricKind.OVERCONFIDENCE,
}
_SPENDING = {MetricKind.COST, MetricKind.TOKENS}
_TOGETHER_MS, _RELATED_MS = 3 * DAY_MS, 28 * DAY_MS
# Rough rates of exchange with a loss of delivery. They decide only the order of a report.
_SILENCE_AS_LOSS, _DOUBLING_AS_LOSS, _OTHER_RATE_AS_LOSS = 0.5, 0.07, 0.25
_RATIO_TO_FREE = 10


def tell_stories(
    agent: str, alarms: Iterable[Alarm], series: Mapping[Metric, Sequence[Observation]]
) -> list[Story]:
    """Return the stories of the open alarms, worst first."""
    groups: list[list[Alarm]] = []
    for alarm in sorted((each for each in alarms if each.cleared is None), key=worst_first):
        group = next((group for group in groups if _are_related(group[0], alarm)), None)
        if group is None:
            groups.append(group := [])
        group.append(alarm)
    return [Story(alarms=tuple(g), event=_closing_event(agent, g, series)) for g in groups]


def worst_first(alarm: Alarm) -> tuple[bool, float, str]:
    """Sort alarms that fail the run before the others, and then by their size."""
    kind = Metric.parse(alarm.metric).kind
    if kind is MetricKind.SILENCE:
        loss = _SILENCE_AS_LOSS
    elif MEASURES[kind].is_amount:
        ratio = alarm.after / alarm.before if alarm.before and alarm.after else _RATIO_TO_FREE
        loss = _DOUBLING_AS_LOSS * math.log2(ratio)
    elif kind in (MetricKind.DELIVERY, MetricKind.PROVIDER_ERRORS):
        loss = abs(alarm.after - alarm.before)
    else:
        loss = _OTHER_RATE_AS_LOSS * (alarm.after - alarm.before)
    return not alarm.fails, -loss, alarm.metric


def _are_related(one: Alarm, other: Alarm) -> bool:
    """Say whether two alarms began together, or near each other on metrics that overlap."""
    kinds = {Metric.parse(one.metric).kind, Metric.parse(other.metric).kind}
    apart_ms = _RELATED_MS if kinds <= _FAILURES or kinds <= _SPENDING else _TOGETHER_MS
    return MetricKind.SILENCE not in kinds and abs(one.since - other.since) <= apart_ms


def _closing_event(
    agent: str, alarms: Sequence[Alarm], series: Mapping[Metric, Sequence[Observation]]
) -> Event:
    day = max(alarm.worsened or alarm.since for alarm in alarms) // DAY_MS
    if alarms[0].metric == MetricKind.SILENCE:
        return Event(kind="retired", agent=agent, date=date_of_day(day))
    metrics = [Metric.parse(alarm.metric) for alarm in alarms]
    # A level that went on sliding would raise the alarm again, so try the date before advising it.
    while later_days := [later for m in metrics for later in _still_rising(m, series[m], day)]:
        day = max(later_days)
    names = tuple(alarm.metric for alarm in alarms)
    return Event(kind="accepted", agent=agent, date=date_of_day(day), metrics=names)


def _still_rising(metric: Metric, series: Sequence[Observation], first_day: int) -> Iterator[int]:
    """Yield the start of the present level, if a history from `first_day` on ends in an alarm."""
    scale = MEASURES[metric.kind].scale
    for rise in replay([day for day in series if day.day >= first_day], scale).rises:
        if rise.cleared is None:
            yield describe(rise.baseline, rise.risen, scale).present[0].day
