"""Shows verdicts, statuses and gates as a sign and a word, so that none relies on its colour."""

from ecp_tools.monitoring.results import AgentStatus, MonitoredAgent
from ecp_tools.reports.html.markup import Markup, element
from ecp_tools.trends.assessment import AgentDrift
from ecp_tools.trends.verdicts import Verdict

_SIGNS_AND_WORDS = {
    Verdict.DEGRADING: ("▼", "Degrading"),
    Verdict.WATCH: ("◆", "Watch"),
    Verdict.RECOVERED: ("↺", "Recovered"),
    Verdict.IMPROVING: ("▲", "Improving"),
    Verdict.STABLE: ("●", "Stable"),
    Verdict.INSUFFICIENT_DATA: ("○", "Too little data"),
    Verdict.RETIRED: ("□", "Retired"),
}
_STATUS_BADGES = {
    AgentStatus.ALARM: ("◆", "Alarm, not failing", "watch"),
    AgentStatus.LEARNING: ("○", "Learning, not judged", "learning"),
    AgentStatus.OK: ("●", "OK", "passed"),
    AgentStatus.RETIRED: ("□", "Retired", "retired"),
}


def verdict_badge(verdict: Verdict) -> Markup:
    """Return a badge such as "▼ Degrading"."""
    return _badge(*_SIGNS_AND_WORDS[verdict], style=verdict)


def status_badge(agent: MonitoredAgent) -> Markup:
    """Return a badge such as "✕ Alarm"."""
    return _badge("✕", "Alarm", "failed") if agent.fails else _badge(*_STATUS_BADGES[agent.status])


def gates_badge(agent: AgentDrift) -> Markup | None:
    """Return a badge such as "✕ Failed: drift, age", or None where the verdict says it all."""
    if set(agent.failed_gates) <= {"drift"}:
        return None
    return _badge("✕", f"Failed: {', '.join(agent.failed_gates)}", style="failed")


def _badge(sign: str, words: str, style: str) -> Markup:
    decoration = element("span", sign, aria_hidden="true")
    return element("span", decoration, f" {words}", class_=f"badge {style}")
