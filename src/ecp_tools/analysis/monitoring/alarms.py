"""Turns the rises and the silences of one agent into alarms."""

from collections.abc import Sequence

from ecp_tools.analysis.monitoring.causes import find_causes
from ecp_tools.analysis.monitoring.kinds import Metric, MetricKind
from ecp_tools.analysis.monitoring.levels import describe, find_worsening
from ecp_tools.analysis.monitoring.measures import MEASURES, as_level
from ecp_tools.analysis.monitoring.outages import USUAL_DAYS
from ecp_tools.analysis.monitoring.replay import Rise
from ecp_tools.analysis.monitoring.results import Alarm, AlarmCause
from ecp_tools.analysis.monitoring.series import Observation
from ecp_tools.analysis.monitoring.silence import Silence
from ecp_tools.model.days import Component, Day
from ecp_tools.model.times import DAY_MS

_DAYS_FOR_CAUSES = 7


def alarm_of_rise(metric: Metric, rise: Rise, days: Sequence[Day], new_since: int) -> Alarm:
    """Describe and explain a rise. It is marked new only for a further step that has just shown."""
    baseline, risen, scale = rise.baseline, rise.risen, MEASURES[metric.kind].scale
    description = describe(baseline, risen, scale)
    # Only the days up to the alarm are searched, or an attempt to mend it would get the blame.
    causes = _causes(metric, baseline.days, range(risen[0].day, rise.raised + 1), days)
    worsened, is_new = None, False
    if at := description.worsened_at:
        worsened = risen[at].day
        first_days = range(worsened, risen[at:][:_DAYS_FOR_CAUSES][-1].day + 1)
        latest = _causes(metric, risen[:at], first_days, days)
        named = {(cause.kind, cause.name) for cause in latest}
        causes = latest + [cause for cause in causes if (cause.kind, cause.name) not in named]
        known = find_worsening(baseline, [day for day in risen if day.day < new_since], scale)
        is_new = at > (known or 0) + _DAYS_FOR_CAUSES and rise.cleared is None
    return Alarm(
        metric=str(metric),
        since=risen[0].day * DAY_MS,
        raised=rise.raised * DAY_MS,
        cleared=None if rise.cleared is None else rise.cleared * DAY_MS,
        before=as_level(metric.kind, baseline.level),
        after=as_level(metric.kind, description.level),
        shape="slide" if description.is_slide else "step",
        worsened=None if worsened is None else worsened * DAY_MS,
        causes=tuple(causes),
        is_new=is_new,
    )


def _causes(
    metric: Metric, before: Sequence[Observation], after: range, days: Sequence[Day]
) -> list[AlarmCause]:
    usual = {day.day for day in before[-USUAL_DAYS:]}
    old, new = ([day for day in days if day.number in period] for period in (usual, after))
    return find_causes(metric, old, new)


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
