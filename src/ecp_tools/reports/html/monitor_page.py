"""Assembles the page of `ecp monitor`."""

from collections.abc import Iterator
from functools import partial

from ecp_tools.analysis.monitoring.kinds import Metric, MetricKind
from ecp_tools.analysis.monitoring.moments import earlier_slide, moment_of_fall
from ecp_tools.analysis.monitoring.results import AgentStatus, Alarm, MonitoredAgent
from ecp_tools.api.monitor_result import MonitorResult
from ecp_tools.model.times import DAY_MS
from ecp_tools.reports import levels, phrases, stories
from ecp_tools.reports.html import points
from ecp_tools.reports.html.entries import Badge, Entry, Remedy, Sentence, with_low_delivery_shown
from ecp_tools.reports.html.evidence import Annotations, Evidence, evidence_of
from ecp_tools.reports.html.marks import Guide, Mark, event_marks
from ecp_tools.reports.html.page import render
from ecp_tools.reports.phrases import settings_lines
from ecp_tools.reports.report import Report

_SHOWN_BEFORE_ALARM_MS = 28 * DAY_MS
_OUTAGES_TO_HEED = (MetricKind.DELIVERY, MetricKind.PROVIDER_ERRORS)
_HOW_TO_READ = (
    "Delivery is 1 minus the retried, incomplete and error flags per record. “Now” is that of the "
    "latest three days or more; there, on a day when most calls failed at the provider, those "
    "count as not delivered. An alarm stays open until the level returns or the change is "
    "accepted. A cause is a lead to follow, not proof."
)
_FAILING = Badge("✕", "Alarm", "bad")
_OUTAGE = Badge("◆", "Outage, no alarm yet", "caution")
_STATUSES = {
    AgentStatus.ALARM: Badge("◆", "Alarm, not failing", "caution"),
    AgentStatus.LEARNING: Badge("○", "Learning, not judged", "caution"),
    AgentStatus.OK: Badge("●", "OK", "good"),
    AgentStatus.RETIRED: Badge("□", "Retired", "plain"),
}


def monitor(report: Report, result: MonitorResult) -> str:
    """Return the HTML page."""
    return render(report, [_entry(agent, result) for agent in result.agents], _HOW_TO_READ)


def _entry(agent: MonitoredAgent, result: MonitorResult) -> Entry:
    badges = [_FAILING if agent.fails else _STATUSES[agent.status]]
    if is_in_outage := agent.status is not AgentStatus.ALARM and _is_in_outage(agent):
        badges = [_OUTAGE] if agent.status is AgentStatus.OK else [*badges, _OUTAGE]
    sentences = list(_sentences(agent, result))
    falls = [alarm.before for alarm in _open_alarms(agent) if alarm.metric == MetricKind.DELIVERY]
    facts = {"Days judged": f"{agent.days:,}"}
    if agent.unjudged:
        facts["Not judged"] = ", ".join(levels.subject(metric, str) for metric in agent.unjudged)
    entry = Entry(
        name=agent.agent,
        tone="plain" if badges[-1].tone == "good" else badges[-1].tone,
        needs_attention=agent.status is AgentStatus.ALARM or is_in_outage,
        badges=badges,
        sentences=sentences,
        scores=list(agent.daily_levels.get(MetricKind.DELIVERY, {}).values()),
        before=max(falls, default=None),
        now=agent.delivery,
        last_seen=agent.last_seen,
        facts=facts,
        evidence=partial(_evidence, agent, result.last_seen or 0) if agent.days else None,
        remedies=[
            Remedy(stories.invitation(s, result, str), settings_lines(s.event))
            for s in agent.stories
        ],
    )
    is_retired = agent.status is AgentStatus.RETIRED
    return entry if is_retired else with_low_delivery_shown(entry, result.min_delivery)


def _is_in_outage(agent: MonitoredAgent) -> bool:
    """Say whether the agent's last day was very bad for delivery, which is no alarm yet."""
    return agent.status is not AgentStatus.RETIRED and any(
        outage.last_day + DAY_MS > agent.last_seen and outage.levels.keys() & _OUTAGES_TO_HEED
        for outage in agent.outages
    )


def _open_alarms(agent: MonitoredAgent) -> list[Alarm]:
    return [alarm for story in agent.stories for alarm in story.alarms]


def _sentences(agent: MonitoredAgent, result: MonitorResult) -> Iterator[Sentence]:
    if agent.failed_gates:
        yield from map(Sentence, stories.standing(agent, result))
    for story in agent.stories:
        for alarm, text in stories.tell(story, str):
            yield Sentence(text + _closer_date(alarm, agent), alarm.is_new)
    yield from map(Sentence, stories.recent_history(agent, result, str))


def _closer_date(alarm: Alarm, agent: MonitoredAgent) -> str:
    if slide := earlier_slide(alarm, agent.history, agent.last_seen):
        return f" In hindsight, it is a slide that began about {phrases.day(slide.time)}."
    if moment := moment_of_fall(alarm, agent.history):
        return f" The fall came at about {phrases.day_and_time(moment)}."
    return ""


def _evidence(agent: MonitoredAgent, newest: int) -> Evidence:
    open_alarms = _open_alarms(agent)
    reach = min([agent.last_seen, *(each.since - _SHOWN_BEFORE_ALARM_MS for each in open_alarms)])
    pooled = points.by_day(agent.history, agent.last_seen, reach)
    last_day = pooled.points[-1].time
    today = last_day if agent.status is AgentStatus.RETIRED else newest // DAY_MS * DAY_MS
    marks = [
        *(_alarm_mark(alarm, today, is_open=alarm in open_alarms) for alarm in agent.alarms),
        *_outage_marks(agent),
        *event_marks(agent.events),
    ]
    guides = [guide for alarm in open_alarms for guide in _levels(alarm, agent, last_day)]
    suspects = {
        *(Metric.parse(alarm.metric) for alarm in agent.alarms),
        *((cause.kind, cause.name) for alarm in open_alarms for cause in alarm.causes),
    }
    return evidence_of(pooled, Annotations(marks, guides, suspects, today))


def _alarm_mark(alarm: Alarm, today: int, *, is_open: bool) -> Mark:
    kind = Metric.parse(alarm.metric).kind
    end = "still open" if is_open else "closed by retirement"
    if alarm.cleared is not None:
        end = f"cleared on {phrases.day(alarm.cleared)}"
    text = (
        f"Alarm on {levels.subject(alarm.metric, str)} since {phrases.day(alarm.since)}, raised on "
        f"{phrases.day(alarm.raised)} and {end}."
    )
    chart = MetricKind.DELIVERY if kind is MetricKind.SILENCE else kind
    return Mark(alarm.since, alarm.cleared or today, text, "alarm" if is_open else "past", [chart])


def _outage_marks(agent: MonitoredAgent) -> Iterator[Mark]:
    for outage in agent.outages:
        days = outage.first_day, outage.last_day
        hit = ", ".join(
            f"{levels.subject(metric, str)} {levels.level(metric, worst)}"
            for metric, worst in outage.levels.items()
        )
        text = f"Unusually bad {phrases.days(*days)}, too briefly for an alarm: {hit}."
        yield Mark(*days, text, "past", [Metric.parse(metric).kind for metric in outage.levels])


def _levels(alarm: Alarm, agent: MonitoredAgent, last_day: int) -> Iterator[Guide]:
    """Yield the levels before and now, where the chart has a single line to hold them against."""
    kind, name = Metric.parse(alarm.metric)
    if name is not None or kind is MetricKind.SILENCE:
        return
    slide = earlier_slide(alarm, agent.history, agent.last_seen)
    since, before = (slide.time, slide.before) if slide else (alarm.since, alarm.before)
    step = [] if slide or alarm.shape == "slide" else [(since, alarm.after)]
    corners = [(since - _SHOWN_BEFORE_ALARM_MS, before), (since, before), *step]
    yield Guide(kind, [*corners, (last_day, alarm.after)])
