"""Gives each agent its entry on the page. What happened to it is worded by the report."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from ecp_tools.analysis.changes import Change
from ecp_tools.analysis.drift import AgentDrift
from ecp_tools.analysis.monitor import AgentStatus, MonitoredAgent
from ecp_tools.analysis.series import DateRange
from ecp_tools.analysis.verdicts import Verdict
from ecp_tools.api.drift import DriftResult
from ecp_tools.api.monitor import MonitorResult
from ecp_tools.model.metrics import DELIVERY, DOWN, SUCCESS, Metric, label_of, metric_of
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.summary_days import TOLERABLE_PROVIDER_ERRORS, read_summary
from ecp_tools.reports import changes, phrases
from ecp_tools.reports.html.charts import headline_levels
from ecp_tools.reports.html.history import History, drift_history, monitor_history
from ecp_tools.reports.html.weeks import Figure, Weeks
from ecp_tools.reports.monitor import Standing, standing_of
from ecp_tools.reports.report import Item, Note, Report, State

Tone: TypeAlias = Literal["bad", "caution", "calm", "good", "plain"]

_LOW = 0.8
"""The level under which `ecp agents` calls an agent unreliable."""
_SMALLEST_P_VALUE = 0.0001
_SPARKLINE_DAYS = 120
_MOST_ACCEPTANCES = 3


class Badge(NamedTuple):
    """A status as a sign and words, so that none relies on its colour."""

    sign: str
    words: str
    tone: Tone


_VERDICTS = {
    Verdict.DEGRADING: Badge("▼", "Degrading", "bad"),
    Verdict.WATCH: Badge("◆", "Watch", "caution"),
    Verdict.RECOVERED: Badge("↺", "Recovered", "calm"),
    Verdict.IMPROVING: Badge("▲", "Improving", "good"),
    Verdict.STABLE: Badge("●", "Stable", "plain"),
    Verdict.INSUFFICIENT_DATA: Badge("○", "Too little data", "caution"),
    Verdict.RETIRED: Badge("□", "Retired", "plain"),
}
_GATES = {
    "down": Badge("✕", "Down", "bad"),
    "success": Badge("✕", "Success too low", "bad"),
    "delivery": Badge("✕", "Delivery too low", "bad"),
    "age": Badge("✕", "Not seen lately", "bad"),
    "data": Badge("✕", "Cannot be judged", "bad"),
    "conflict": Badge("✕", "Failures not counted", "bad"),
}
_OUTAGE = Badge("◆", "Outage, no alarm yet", "caution")


class Section(NamedTuple):
    """A section of the list. Each agent is in one, as the report's closing line counts it."""

    title: str
    explanation: str = ""


_SECTIONS = _FAILING, _ALARM, _LEARNING, _OK, _PASSING, _TOO_LITTLE, _RETIRED = (
    Section("Failing"),
    Section("Alarm, not failing"),
    Section("Still learning", changes.LEARNING),
    Section("OK"),
    Section("Not failing"),
    Section("Too little data"),
    Section("Retired"),
)
_STANDINGS = {
    Standing.FAILING: (_FAILING, Badge("✕", "Failing", "bad")),
    Standing.ALARM: (_ALARM, Badge("◆", "Alarm, not failing", "caution")),
    Standing.LEARNING: (_LEARNING, Badge("○", "Learning, not judged", "caution")),
    Standing.OK: (_OK, Badge("●", "OK", "good")),
    Standing.RETIRED: (_RETIRED, Badge("□", "Retired", "plain")),
}
_UNJUDGED = {Verdict.INSUFFICIENT_DATA: _TOO_LITTLE, Verdict.RETIRED: _RETIRED}


class Headline(NamedTuple):
    """An agent's present success, or without runs its delivery."""

    metric: Metric
    level: float | None
    days: DateRange | None
    minimum: float | None
    before: float | None
    """Its level before a fall that led to this one. A sentence gives the days of both."""
    tone: Tone
    """Plain unless something is wrong with this very figure."""

    @classmethod
    def of(
        cls, agent: AgentDrift | MonitoredAgent, falls: Sequence[Change], tone: Tone
    ) -> "Headline":
        """Take the tone of the agent only if a fall or a gate concerns the figure."""
        own = DELIVERY, agent.delivery, agent.delivery_days, agent.limits.min_delivery
        if agent.success is not None:
            own = SUCCESS, agent.success, agent.success_days, agent.limits.min_success
        metric, level, days, _ = own
        own_falls = (each for each in falls if each.metric == metric.name)
        before = next(
            (e.before for e in own_falls if (e.after, e.after_days) == (level, days)), None
        )
        troubles = {*(each.metric for each in falls), *agent.failed_gates}
        return cls(*own, before, tone if troubles & {metric.name, DOWN.name} else "plain")


class AgentEntry(NamedTuple):
    """One agent's row in the list, and what opens under it."""

    agent: AgentDrift | MonitoredAgent
    item: Item
    section: Section
    badges: Sequence[Badge]
    tone: Tone
    needs_attention: bool
    headline: Headline
    scores: Sequence[float]
    """For its sparkline, oldest first."""
    facts: dict[str, str]
    history: Callable[[int], History] | None
    """Takes the number of examples for a point. It is made only for the agents that get it."""
    week: Sequence[Figure] = ()
    remarks: Sequence[Note] = ()

    @property
    def sentences(self) -> list[Note]:
        """Return its alarms, and then whatever else there is to say."""
        alarms = (alarm for incident in self.item.incidents for alarm in incident.alarms)
        accepted = changes.acceptances(self.agent)[-_MOST_ACCEPTANCES:]
        is_aside = self.item.incidents and not self.agent.failed_gates
        text = Note(self.item.text, State.INFO if is_aside else State.WARNING)
        return [
            *alarms,
            *([text] if text.text else ()),
            *self.remarks,
            *(Note(changes.acceptance_sentence(each), State.INFO) for each in accepted),
        ]


def entries_of(report: Report, weeks: Weeks | None) -> list[AgentEntry]:
    """Return an entry for each agent of a report, by section and then worst first."""
    if isinstance(result := report.result, MonitorResult) and weeks:
        entries = map(partial(_of_monitor, result, weeks), result.agents, report.items)
    elif isinstance(result, DriftResult):
        entries = map(partial(_of_drift, result), result.agents, report.items)
    else:
        return []
    return sorted(
        map(_marked_if_low, entries),
        key=lambda entry: (_SECTIONS.index(entry.section), not entry.needs_attention),
    )


def _marked_if_low(entry: AgentEntry) -> AgentEntry:
    """Draw the eye to a low level that has neither fallen, nor failed a gate, nor been accepted."""
    metric, level, _, minimum, _, tone = entry.headline
    is_low = level is not None and level < _LOW and minimum is None
    is_retired = entry.item.status in (AgentStatus.RETIRED, Verdict.RETIRED)
    if not is_low or tone != "plain" or is_retired or changes.acceptances(entry.agent, metric.name):
        return entry
    remark = (
        f"{phrases.capitalized(metric.label)} is only {level:.2f}. That fails no gate; "
        f"--min-{metric.name} sets one."
    )
    return entry._replace(
        badges=[*entry.badges, Badge("◆", f"Low {metric.label}", "caution")],
        tone="bad" if entry.tone == "bad" else "caution",
        needs_attention=True,
        headline=entry.headline._replace(tone="caution"),
        remarks=[*entry.remarks, Note(remark)],
    )


def _of_monitor(
    result: MonitorResult, weeks: Weeks, agent: MonitoredAgent, item: Item
) -> AgentEntry:
    section, badge = _STANDINGS[standing_of(agent)]
    is_in_outage = agent.status in (AgentStatus.OK, AgentStatus.LEARNING) and _is_in_outage(agent)
    badges = [badge, _OUTAGE] if is_in_outage else [badge]
    tone: Tone = "plain" if badges[-1].tone == "good" else badges[-1].tone
    headline = Headline.of(agent, agent.open_alarms, tone)
    facts = {"Days judged": f"{agent.days:,}"}
    if agent.unjudged:
        facts["Not judged"] = ", ".join(map(label_of, agent.unjudged))
    if len(agent.stories) > len(item.incidents):
        badges.append(Badge("↑", "Shared cause, above", tone))
    return AgentEntry(
        agent,
        item,
        section,
        badges,
        tone,
        needs_attention=agent.status is AgentStatus.ALARM or is_in_outage,
        headline=headline,
        scores=[*headline_levels(headline.metric, agent.activity.days[-_SPARKLINE_DAYS:]).values()],
        facts=facts,
        history=partial(monitor_history, agent, result) if agent.days else None,
        week=weeks.figures(agent.activity.days),
    )


def _is_in_outage(agent: MonitoredAgent) -> bool:
    """Say whether much of the agent's work failed on its last day, which is no alarm yet."""
    latest = (each for each in agent.outages if each.last_day + DAY_MS > agent.last_seen)
    hit = (metric_of(name) for outage in latest for name in outage.levels)
    return any(metric.failure_flags and not metric.for_each for metric in hit)


def _of_drift(result: DriftResult, agent: AgentDrift, item: Item) -> AgentEntry:
    badges = [] if "down" in agent.failed_gates else [_VERDICTS[agent.verdict]]
    badges += (_GATES[gate] for gate in agent.failed_gates if gate in _GATES)
    error_rate = max(agent.provider_error_rate, agent.latest_provider_error_rate)
    is_unserved = agent.verdict is not Verdict.RETIRED and error_rate > TOLERABLE_PROVIDER_ERRORS
    if is_unserved:
        badges.append(Badge("◆", "Provider errors", "caution"))
    until = result.period[1] if result.period and "age" in agent.failed_gates else 0
    tone: Tone = "bad" if agent.failed_gates else badges[-1].tone
    headline = Headline.of(agent, [agent.change] if agent.change and agent.fall else [], tone)
    return AgentEntry(
        agent,
        item,
        _FAILING if agent.failed_gates else _UNJUDGED.get(agent.verdict, _PASSING),
        badges,
        tone,
        needs_attention=bool(agent.failed_gates) or agent.verdict is Verdict.WATCH or is_unserved,
        headline=headline,
        scores=_drift_scores(agent),
        facts=dict(_drift_facts(agent)),
        history=partial(drift_history, agent, until) if agent.history else None,
    )


def _drift_scores(agent: AgentDrift) -> list[float]:
    if agent.success is None:
        return [line.delivery_score for line in agent.history]
    failures = (read_summary(line).totals().run_failures for line in agent.history)
    return [SUCCESS.level(each.value) for each in failures if each.size]


def _drift_facts(agent: AgentDrift) -> Iterator[tuple[str, str]]:
    if agent.avg_delivery_score is not None:
        yield "Mean delivery", f"{agent.avg_delivery_score:.3f}"
    if agent.slope is not None:
        yield "Slope per session", phrases.slope(agent.slope, agent.window)
    if agent.slope_interval is not None:
        ends = (phrases.slope(end, agent.window) for end in agent.slope_interval)
        yield "95% interval", " to ".join(ends)
    if (p_value := agent.p_value) is not None:
        is_tiny = p_value < _SMALLEST_P_VALUE
        yield "p-value of a decline", f"< {_SMALLEST_P_VALUE}" if is_tiny else f"{p_value:.2g}"
    out_of = f" of {agent.sessions:,}" if agent.sessions > agent.window else ""
    yield "Sessions judged", f"{agent.window:,}{out_of}"
    yield "Calls", f"{sum(summary.record_count for summary in agent.history):,}"
