"""Judges one agent: it replays every metric, and applies the gates to the present."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ecp_tools.analysis.monitoring.alarms import alarm_of_rise, alarm_of_silence, made_every_record
from ecp_tools.analysis.monitoring.kinds import NAMED_KINDS, Metric, MetricKind
from ecp_tools.analysis.monitoring.measures import MEASURES, as_level, series_by_metric
from ecp_tools.analysis.monitoring.results import (
    AgentStatus,
    Alarm,
    MonitoredAgent,
    Outage,
    Unjudged,
)
from ecp_tools.analysis.monitoring.series import Observation
from ecp_tools.analysis.monitoring.silence import Excuses, find_silences
from ecp_tools.analysis.monitoring.stories import tell_stories, worst_first
from ecp_tools.analysis.monitoring.watching import Watch, watch
from ecp_tools.analysis.trends.profiles import reaches
from ecp_tools.model.days import Activity, Day
from ecp_tools.model.events import Timeline
from ecp_tools.model.metrics import is_among
from ecp_tools.model.times import DAY_MS
from ecp_tools.model.totals import Totals

_PRESENT_DAYS = range(3, 8)
_PRESENT_RECORDS = 50
_CHARTED_DAYS = 120
_DELIVERY, _SILENCE = Metric(MetricKind.DELIVERY), Metric(MetricKind.SILENCE)
_PROVIDER_ERRORS = Metric(MetricKind.PROVIDER_ERRORS)
_WORST_FIRST = {status: rank for rank, status in enumerate(AgentStatus)}


class Look(NamedTuple):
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


def assess_agent(agent: str, activity: Activity, look: Look) -> MonitoredAgent:
    """Replay an agent's days, and say how it now stands."""
    timeline, is_retired = look.timeline, look.timeline.is_retired(agent)
    left_out = timeline.outages(agent)
    days = [day for day in activity.days if not any(day.number in each for each in left_out)]
    series, active = series_by_metric(days), [day.number for day in days]
    watches = {
        metric: watch(metric.kind, its_days, timeline.accepted_days(agent, str(metric)), active)
        for metric, its_days in series.items()
        if not _only_repeats_delivery(metric, days, look)
    }
    excuses = Excuses(
        left_out,
        timeline.accepted_days(agent, str(_SILENCE)),
        timeline.accepted_days(agent, str(_SILENCE), by_name=True),
    )
    rhythm = find_silences(activity.alive, look.last_day, excuses)
    raised = [*_alarms_of_rises(watches, days, look), *map(alarm_of_silence, rhythm.silences)]
    alarms = [_marked(alarm, look, is_retired=is_retired) for alarm in raised]
    stories = [] if is_retired else tell_stories(agent, alarms, series)
    delivery = _present_delivery(days)
    gates = () if is_retired else tuple(_failed_gates(delivery, activity.last_seen, look))
    charted = {_DELIVERY, *(Metric.parse(a.metric) for story in stories for a in story.alarms)}
    return MonitoredAgent(
        agent=agent,
        status=AgentStatus.RETIRED if is_retired else _status(watches, bool(stories or gates)),
        days=len(days),
        last_seen=activity.last_seen,
        delivery=delivery,
        failed_gates=gates,
        alarms=tuple(sorted(alarms, key=lambda alarm: (alarm.raised, alarm.metric))),
        stories=tuple(stories),
        outages=tuple(_outages(watches)),
        metrics=(str(_SILENCE), *map(str, series)),
        unjudged=dict(_unjudged(watches, series, days, look, has_rhythm=rhythm.is_regular)),
        daily_levels={str(m): _daily_levels(m, series[m]) for m in series if m in charted},
        events=timeline.events_of(agent),
    )


def worst_agents_first(agents: Iterable[MonitoredAgent]) -> list[MonitoredAgent]:
    """Sort agents by their status, then by their worst alarm, and then by their delivery."""

    def rank(agent: MonitoredAgent) -> tuple[object, ...]:
        worst = worst_first(agent.stories[0].alarms[0])[:2] if agent.stories else (False, 0.0)
        delivery = 1 if agent.delivery is None else agent.delivery
        return not agent.fails, _WORST_FIRST[agent.status], worst, delivery, agent.agent

    return sorted(agents, key=rank)


def _status(watches: Mapping[Metric, Watch], needs_attention: bool) -> AgentStatus:
    if needs_attention:
        return AgentStatus.ALARM
    is_judged = _DELIVERY in watches and not watches[_DELIVERY].is_learning
    return AgentStatus.OK if is_judged else AgentStatus.LEARNING


def _only_repeats_delivery(metric: Metric, days: Sequence[Day], look: Look) -> bool:
    is_needed = is_among(str(metric), look.fail_on) and "delivery" not in look.fail_on
    return not is_needed and made_every_record(metric, days)


def _alarms_of_rises(
    watches: Mapping[Metric, Watch], days: Sequence[Day], look: Look
) -> Iterator[Alarm]:
    for metric, found in watches.items():
        for rise in found.rises:
            compared = [
                day for day in days if rise.baseline.days[0].day <= day.number <= rise.raised
            ]
            if not _only_repeats_delivery(metric, compared, look):
                yield alarm_of_rise(metric, rise, days, look.new_since)


def _marked(alarm: Alarm, look: Look, *, is_retired: bool) -> Alarm:
    is_open = alarm.cleared is None and not is_retired
    return replace(
        alarm,
        is_new=alarm.is_new or alarm.raised >= look.new_since * DAY_MS,
        fails=is_open and is_among(alarm.metric, look.fail_on),
    )


def _present_delivery(days: Sequence[Day]) -> float | None:
    """Return the score of the last three days, or of up to seven if they have few records."""
    for count in _PRESENT_DAYS:
        totals = Totals.sum([day.totals for day in days[-count:]])
        if totals.records >= _PRESENT_RECORDS:
            break
    # On a day when the provider served hardly anything, its errors cannot pass for delivered.
    unserved = sum(day.unserved_calls for day in days[-count:] if day.is_mostly_unserved)
    return max(0.0, totals.delivery_score - unserved / totals.records) if days else None


def _failed_gates(delivery: float | None, seen: int, look: Look) -> Iterator[str]:
    if delivery is not None and not reaches(delivery, look.min_delivery or 0):
        yield "delivery"
    if look.seen_since is not None and seen < look.seen_since:
        yield "age"


def _outages(watches: Mapping[Metric, Watch]) -> Iterator[Outage]:
    """Join the days that any metric set aside into outages."""
    values_by_day: dict[int, dict[Metric, float]] = defaultdict(dict)
    for metric, found in watches.items():
        for day in found.outage_days:
            values_by_day[day.day][metric] = day.value
    for first in sorted(day for day in values_by_day if day - 1 not in values_by_day):
        last, worst = first, dict(values_by_day[first])
        while last + 1 in values_by_day:
            last += 1
            worst |= {m: max(v, worst.get(m, v)) for m, v in values_by_day[last].items()}
        in_order = sorted(worst, key=lambda metric: list(MetricKind).index(metric.kind))
        levels = {str(metric): as_level(metric.kind, worst[metric]) for metric in in_order}
        yield Outage(first_day=first * DAY_MS, last_day=last * DAY_MS, levels=levels)


def _unjudged(
    watches: Mapping[Metric, Watch],
    series: Mapping[Metric, Sequence[Observation]],
    days: Sequence[Day],
    look: Look,
    *,
    has_rhythm: bool,
) -> Iterator[tuple[str, Unjudged]]:
    recent = days[-_PRESENT_DAYS[-1] :]
    stated = [metric for metric, each in series.items() if each[-1].day >= recent[0].number]
    is_unserved = bool(recent) and all(day.is_mostly_unserved for day in recent)
    if not has_rhythm:
        yield str(_SILENCE), Unjudged.NO_RHYTHM
    for metric in stated:
        if metric in watches and watches[metric].is_learning:
            yield str(metric), Unjudged.LEARNING
    for kind in MEASURES:
        if kind not in NAMED_KINDS and Metric(kind) not in stated:
            yield kind.value, Unjudged.UNSERVED if is_unserved else Unjudged.NOT_STATED
    if look.hides_provider_errors:
        yield str(_PROVIDER_ERRORS), Unjudged.EXCLUDED


def _daily_levels(metric: Metric, series: Sequence[Observation]) -> dict[int, float]:
    return {day.day * DAY_MS: as_level(metric.kind, day.value) for day in series[-_CHARTED_DAYS:]}
