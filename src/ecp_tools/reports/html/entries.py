"""Gives each agent its entry on the page. What happened to it is worded by the report."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

from ecp_tools.analysis.changes import Change
from ecp_tools.analysis.drift import AgentDrift
from ecp_tools.analysis.monitor import AgentStatus, MonitoredAgent
from ecp_tools.analysis.verdicts import Verdict
from ecp_tools.api.drift import DriftResult
from ecp_tools.api.monitor import MonitorResult
from ecp_tools.model.metrics import DELIVERY, label_of, metric_of
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.summary_days import TOLERABLE_RATE
from ecp_tools.reports import changes, phrases
from ecp_tools.reports.html.history import History, drift_history, monitor_history
from ecp_tools.reports.report import Item, Note, Report

Tone: TypeAlias = Literal["bad", "caution", "calm", "good", "plain"]

_LOW_DELIVERY = 0.8
"""The level under which `ecp agents` calls an agent unreliable."""
_SMALLEST_P_VALUE = 0.0001
_SPARKLINE_DAYS = 120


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
    "delivery": Badge("✕", "Delivery too low", "bad"),
    "age": Badge("✕", "Not seen lately", "bad"),
    "data": Badge("✕", "Cannot be judged", "bad"),
    "conflict": Badge("✕", "Failures not counted", "bad"),
}
_FAILING = Badge("✕", "Alarm", "bad")
_OUTAGE = Badge("◆", "Outage, no alarm yet", "caution")
_STATUSES = {
    AgentStatus.ALARM: Badge("◆", "Alarm, not failing", "caution"),
    AgentStatus.LEARNING: Badge("○", "Learning, not judged", "caution"),
    AgentStatus.OK: Badge("●", "OK", "good"),
    AgentStatus.RETIRED: Badge("□", "Retired", "plain"),
}


class Entry(NamedTuple):
    """One agent's row in the list, and what opens under it."""

    agent: AgentDrift | MonitoredAgent
    item: Item
    badges: Sequence[Badge]
    tone: Tone
    needs_attention: bool
    fall: Change | None
    scores: Sequence[float]
    """Its recent delivery, oldest first."""
    facts: dict[str, str]
    history: Callable[[], History] | None
    """It takes time and room, so it is made only for the agents that get it."""
    remark: str = ""

    @property
    def sentences(self) -> list[Note]:
        """Return its alarms, and then whatever else there is to say."""
        alarms = (alarm for incident in self.item.incidents for alarm in incident.alarms)
        return [*alarms, *(Note(text) for text in (self.item.text, self.remark) if text)]

    @property
    def before(self) -> float | None:
        """Return its delivery before a fall that led to now. A sentence gives the days of both."""
        fall = self.fall
        return fall.before if fall and changes.ends_at_present(fall, self.agent) else None


def entries_of(report: Report) -> list[Entry]:
    """Return an entry for each agent of a report, worst first."""
    if isinstance(result := report.result, MonitorResult):
        entries = map(partial(_of_monitor, result), result.agents, report.items)
    elif isinstance(result, DriftResult):
        entries = map(partial(_of_drift, result), result.agents, report.items)
    else:
        return []
    return [_marked_if_low(entry, result.min_delivery) for entry in entries]


def _marked_if_low(entry: Entry, min_delivery: float | None) -> Entry:
    """Draw the eye to an agent that does badly without having fallen or failed a gate."""
    delivery = entry.agent.delivery
    is_low = delivery is not None and delivery < (min_delivery or _LOW_DELIVERY)
    is_retired = entry.item.status in (AgentStatus.RETIRED, Verdict.RETIRED)
    if not is_low or entry.fall or is_retired or entry.tone == "bad":
        return entry
    advice = " That fails no gate; --min-delivery sets one." if min_delivery is None else ""
    remark = f"Delivery is only {delivery:.2f}.{advice}"
    badges = [*entry.badges, Badge("◆", "Low delivery", "caution")]
    return entry._replace(badges=badges, tone="caution", needs_attention=True, remark=remark)


def _of_monitor(result: MonitorResult, agent: MonitoredAgent, item: Item) -> Entry:
    badges = [_FAILING if agent.fails else _STATUSES[agent.status]]
    is_in_outage = agent.status in (AgentStatus.OK, AgentStatus.LEARNING) and _is_in_outage(agent)
    if is_in_outage:
        badges = [_OUTAGE] if agent.status is AgentStatus.OK else [*badges, _OUTAGE]
    facts = {"Days judged": f"{agent.days:,}"}
    if agent.unjudged:
        facts["Not judged"] = ", ".join(map(label_of, agent.unjudged))
    return Entry(
        agent,
        item,
        badges,
        tone="plain" if badges[-1].tone == "good" else badges[-1].tone,
        needs_attention=agent.status is AgentStatus.ALARM or is_in_outage,
        fall=next((each for each in agent.open_alarms if each.metric == DELIVERY.name), None),
        scores=agent.daily_headline[-_SPARKLINE_DAYS:],
        facts=facts,
        history=partial(monitor_history, agent, result.last_seen or 0) if agent.days else None,
    )


def _is_in_outage(agent: MonitoredAgent) -> bool:
    """Say whether much of the agent's work failed on its last day, which is no alarm yet."""
    latest = (each for each in agent.outages if each.last_day + DAY_MS > agent.last_seen)
    hit = (metric_of(name) for outage in latest for name in outage.levels)
    return any(metric.failure_flags and not metric.for_each for metric in hit)


def _of_drift(result: DriftResult, agent: AgentDrift, item: Item) -> Entry:
    badges = [_VERDICTS[agent.verdict], *(_GATES[g] for g in agent.failed_gates if g in _GATES)]
    error_rate = max(agent.provider_error_rate, agent.latest_provider_error_rate)
    if is_unserved := agent.verdict is not Verdict.RETIRED and error_rate > TOLERABLE_RATE:
        badges.append(Badge("◆", "Provider errors", "caution"))
    until = result.period[1] if result.period and "age" in agent.failed_gates else 0
    return Entry(
        agent,
        item,
        badges,
        tone="bad" if agent.failed_gates else badges[-1].tone,
        needs_attention=bool(agent.failed_gates) or agent.verdict is Verdict.WATCH or is_unserved,
        fall=agent.change if agent.fall else None,
        scores=[summary.delivery_score for summary in agent.history],
        facts=dict(_drift_facts(agent)),
        history=partial(drift_history, agent, until) if agent.history else None,
    )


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
    yield "Records", f"{sum(summary.record_count for summary in agent.history):,}"
