"""Assembles the page of `ecp drift`."""

from collections.abc import Iterator
from functools import partial

from ecp_tools.analysis.monitoring.kinds import MetricKind
from ecp_tools.analysis.trends.assessment import AgentDrift
from ecp_tools.analysis.trends.changes import Change
from ecp_tools.analysis.trends.verdicts import Verdict
from ecp_tools.api.drift import DriftResult
from ecp_tools.protocol.summary_days import TOLERABLE_RATE
from ecp_tools.reports import phrases, prose
from ecp_tools.reports.html import points
from ecp_tools.reports.html.entries import Badge, Entry, Sentence, with_low_delivery_shown
from ecp_tools.reports.html.evidence import Annotations, Evidence, evidence_of, session_ids
from ecp_tools.reports.html.marks import Guide, Mark, event_marks
from ecp_tools.reports.html.page import render
from ecp_tools.reports.report import Report

_SMALLEST_P_VALUE = 0.0001
_HOW_TO_READ = (
    "Delivery is 1 minus the retried, incomplete and error flags per record. “Now” is that of the "
    "latest sessions. A verdict comes from a statistical test, or from --max-decline; a cause is a "
    "lead to follow, not proof. The fitted line goes by sessions, so it bends where they are "
    "uneven in time."
)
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


def drift(report: Report, result: DriftResult) -> str:
    """Return the HTML page."""
    return render(report, [_entry(agent, result) for agent in result.agents], _HOW_TO_READ)


def _entry(agent: AgentDrift, result: DriftResult) -> Entry:
    badges = [_VERDICTS[agent.verdict], *(_GATES[g] for g in agent.failed_gates if g in _GATES)]
    error_rate = max(agent.provider_error_rate, agent.latest_provider_error_rate)
    is_unserved = agent.verdict is not Verdict.RETIRED and error_rate > TOLERABLE_RATE
    if is_unserved:
        badges.append(Badge("◆", "Provider errors", "caution"))
    explanation = prose.explanation(agent, result, str)
    newest = result.period[1] if result.period and "age" in agent.failed_gates else 0
    entry = Entry(
        name=agent.agent,
        tone="bad" if agent.failed_gates else badges[-1].tone,
        needs_attention=bool(agent.failed_gates) or agent.verdict is Verdict.WATCH or is_unserved,
        badges=badges,
        sentences=[Sentence(explanation)] if explanation else [],
        scores=[summary.delivery_score for summary in agent.history],
        before=agent.delivery + agent.fall if agent.fall and agent.delivery is not None else None,
        now=agent.delivery,
        last_seen=agent.last_seen,
        facts=dict(_facts(agent)),
        evidence=partial(_evidence, agent, newest) if agent.history else None,
        causes=agent.causes,
    )
    is_retired = agent.verdict is Verdict.RETIRED
    return entry if is_retired else with_low_delivery_shown(entry, result.min_delivery)


def _facts(agent: AgentDrift) -> Iterator[tuple[str, str]]:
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


def _evidence(agent: AgentDrift, until: int) -> Evidence:
    pooled = points.by_session(agent.history)
    marks, guides = list(event_marks(agent.events)), list(_fitted_line(agent, pooled))
    if agent.change:
        marks.append(_change_mark(agent, agent.change))
        guides.append(_levels(agent, agent.change))
    suspects = [(cause.kind, cause.name) for cause in agent.causes]
    return evidence_of(pooled, Annotations(marks, guides, suspects, until))


def _fitted_line(agent: AgentDrift, pooled: points.Points) -> Iterator[Guide]:
    """Yield the least-squares line, which passes through the mean at the middle session."""
    mean, slope, middle = agent.avg_delivery_score, agent.slope, (agent.window - 1) / 2
    if mean is not None and slope is not None:
        corners = [(p.time, mean + slope * (p.middle_session - middle)) for p in pooled.points]
        yield Guide(MetricKind.DELIVERY, corners, "fit")


def _change_mark(agent: AgentDrift, change: Change) -> Mark:
    told = change.slide or change
    what = "A slide begins about" if change.slide else "Delivery changes around"
    session = session_ids(agent.history[told.span.start])
    text = f"{what} {prose.when_changed(agent, change)}, with session {session}."
    return Mark(told.time, told.time, text, "alarm" if agent.fall else "past")


def _levels(agent: AgentDrift, change: Change) -> Guide:
    told = change.slide or change
    first, last = (agent.history[at].session_start for at in (0, change.span[-1]))
    reached = agent.history[told.span[-1]].session_start if change.slide else told.time
    corners = [(first, told.before), (told.time, told.before), (reached, told.after)]
    return Guide(MetricKind.DELIVERY, [*corners, (last, told.after)])
