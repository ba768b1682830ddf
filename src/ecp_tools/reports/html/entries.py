"""Gives each agent its entry on the page. What happened to it is worded by the report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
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
from ecp_tools.reports.report import Incident, Item, Note, Report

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


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One agent's row in the list, and what opens under it."""

    name: str
    tone: Tone
    needs_attention: bool
    badges: Sequence[Badge]
    sentences: Sequence[Note]
    incidents: Sequence[Incident]
    scores: Sequence[float]
    """Its recent delivery, oldest first."""
    before: float | None
    """Its delivery before a fall that led to `now`. A sentence gives the days of both."""
    now: float | None
    last_seen: int
    facts: dict[str, str]
    history: Callable[[], History] | None
    """It takes time and room, so it is made only for the agents that get it."""


class _ByCommand(NamedTuple):
    """The parts of an entry in which `monitor` and `drift` differ."""

    badges: list[Badge]
    tone: Tone
    needs_attention: bool
    is_retired: bool
    fall: Change | None
    scores: Sequence[float]
    facts: dict[str, str]
    history: Callable[[], History] | None


def entries_of(report: Report) -> list[Entry]:
    """Return an entry for each agent of a report, worst first."""
    if isinstance(result := report.result, MonitorResult):
        return [
            _entry(agent, item, _of_monitor(agent, result), result.min_delivery)
            for agent, item in zip(result.agents, report.items, strict=True)
        ]
    if isinstance(result, DriftResult):
        newest = result.period[1] if result.period else 0
        return [
            _entry(agent, item, _of_drift(agent, newest), result.min_delivery)
            for agent, item in zip(result.agents, report.items, strict=True)
        ]
    return []


def _entry(
    agent: AgentDrift | MonitoredAgent, item: Item, own: _ByCommand, min_delivery: float | None
) -> Entry:
    badges, tone, facts = own.badges, own.tone, own.facts
    sentences = [alarm for incident in item.incidents for alarm in incident.alarms]
    if item.text:
        sentences.append(Note(item.text))
    if agent.delivery_days:
        facts = {"Days of “now”": changes.date_range(agent.delivery_days), **facts}
    # Draw the eye to an agent that does badly without having fallen or failed a gate.
    is_low = agent.delivery is not None and agent.delivery < (min_delivery or _LOW_DELIVERY)
    is_only_low = is_low and not (own.fall or own.is_retired or tone == "bad")
    if is_only_low:
        advice = " That fails no gate; --min-delivery sets one." if min_delivery is None else ""
        sentences.append(Note(f"Delivery is only {agent.delivery:.2f}.{advice}"))
        badges, tone = [*badges, Badge("◆", "Low delivery", "caution")], "caution"
    return Entry(
        name=agent.agent,
        tone=tone,
        needs_attention=own.needs_attention or is_only_low,
        badges=badges,
        sentences=sentences,
        incidents=item.incidents,
        scores=own.scores,
        before=own.fall.before if own.fall and changes.ends_at_present(own.fall, agent) else None,
        now=agent.delivery,
        last_seen=agent.last_seen,
        facts=facts,
        history=own.history,
    )


def _of_monitor(agent: MonitoredAgent, result: MonitorResult) -> _ByCommand:
    badges = [_FAILING if agent.fails else _STATUSES[agent.status]]
    is_in_outage = agent.status in (AgentStatus.OK, AgentStatus.LEARNING) and _is_in_outage(agent)
    if is_in_outage:
        badges = [_OUTAGE] if agent.status is AgentStatus.OK else [*badges, _OUTAGE]
    facts = {"Days judged": f"{agent.days:,}"}
    if agent.unjudged:
        facts["Not judged"] = ", ".join(map(label_of, agent.unjudged))
    return _ByCommand(
        badges=badges,
        tone="plain" if badges[-1].tone == "good" else badges[-1].tone,
        needs_attention=agent.status is AgentStatus.ALARM or is_in_outage,
        is_retired=agent.status is AgentStatus.RETIRED,
        fall=next((each for each in agent.open_alarms if each.metric == DELIVERY.name), None),
        scores=agent.daily_delivery[-_SPARKLINE_DAYS:],
        facts=facts,
        history=partial(monitor_history, agent, result.last_seen or 0) if agent.days else None,
    )


def _is_in_outage(agent: MonitoredAgent) -> bool:
    """Say whether much of the agent's work failed on its last day, which is no alarm yet."""
    latest = (each for each in agent.outages if each.last_day + DAY_MS > agent.last_seen)
    hit = (metric_of(name) for outage in latest for name in outage.levels)
    return any(metric.failure_flags and not metric.for_each for metric in hit)


def _of_drift(agent: AgentDrift, newest: int) -> _ByCommand:
    badges = [_VERDICTS[agent.verdict], *(_GATES[g] for g in agent.failed_gates if g in _GATES)]
    is_retired = agent.verdict is Verdict.RETIRED
    error_rate = max(agent.provider_error_rate, agent.latest_provider_error_rate)
    if is_unserved := not is_retired and error_rate > TOLERABLE_RATE:
        badges.append(Badge("◆", "Provider errors", "caution"))
    until = newest if "age" in agent.failed_gates else 0
    return _ByCommand(
        badges=badges,
        tone="bad" if agent.failed_gates else badges[-1].tone,
        needs_attention=bool(agent.failed_gates) or agent.verdict is Verdict.WATCH or is_unserved,
        is_retired=is_retired,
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
