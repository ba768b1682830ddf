"""Turns the rises and the silences of one agent into alarms."""

from collections.abc import Sequence

from ecp_tools.metrics import Metric, MetricKind
from ecp_tools.monitoring.causes import find_causes
from ecp_tools.monitoring.days import Component, Day
from ecp_tools.monitoring.levels import describe
from ecp_tools.monitoring.measures import MEASURES, as_level
from ecp_tools.monitoring.outages import USUAL_DAYS
from ecp_tools.monitoring.replay import Rise
from ecp_tools.monitoring.results import Alarm
from ecp_tools.monitoring.silence import Silence
from ecp_tools.times import DAY_MS


def alarm_of_rise(metric: Metric, rise: Rise, days: Sequence[Day]) -> Alarm:
    """Describe and explain a rise. Only days up to its alarm count as causes, and no later fix."""
    description = describe(rise, MEASURES[metric.kind].scale)
    usual = {day.day for day in rise.baseline.days[-USUAL_DAYS:]}
    before = [day for day in days if day.number in usual]
    after = [day for day in days if rise.risen[0].day <= day.number <= rise.raised]
    return Alarm(
        metric=str(metric),
        since=rise.risen[0].day * DAY_MS,
        raised=rise.raised * DAY_MS,
        cleared=None if rise.cleared is None else rise.cleared * DAY_MS,
        before=as_level(metric.kind, rise.baseline.level),
        after=as_level(metric.kind, description.level),
        shape="slide" if description.is_slide else "step",
        causes=tuple(find_causes(metric, before, after)),
    )


def alarm_of_silence(silence: Silence) -> Alarm:
    """Describe a silence by the longest usual pause and its own length, both in days."""
    return Alarm(
        metric=MetricKind.SILENCE.value,
        since=silence.since * DAY_MS,
        raised=silence.raised * DAY_MS,
        cleared=None if silence.cleared is None else silence.cleared * DAY_MS,
        before=silence.longest_pause,
        after=silence.length,
    )


def made_every_record(metric: Metric, days: Sequence[Day]) -> bool:
    """Say whether a metric is that of a lone model, and so only repeats delivery."""
    model = Component("model", metric.name or "")
    return metric.kind is MetricKind.MODEL and all(
        model in day.components and day.components[model].records == day.totals.records
        for day in days
    )
