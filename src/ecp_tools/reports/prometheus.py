"""Renders results as Prometheus text, without timestamps, which a textfile collector refuses."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from ecp_tools.analysis.monitoring.results import AgentStatus, Alarm, MonitoredAgent
from ecp_tools.analysis.trends.assessment import AgentDrift
from ecp_tools.analysis.trends.verdicts import Verdict
from ecp_tools.api.drift import DriftResult
from ecp_tools.api.monitor_result import MonitorResult
from ecp_tools.model.text import printable
from ecp_tools.reports import gates
from ecp_tools.reports.names import unique_names

_LABEL_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"'})
_GAUGES: dict[str, tuple[str, Callable[[AgentDrift], float | None]]] = {
    "is_degrading": (
        "1 if the verdict of ecp drift is degrading.",
        lambda agent: int(agent.verdict is Verdict.DEGRADING),
    ),
    "failed_gates": ("How many gates the agent fails.", lambda agent: len(agent.failed_gates)),
    "delivery_score": ("Mean delivery over the window.", lambda agent: agent.avg_delivery_score),
    "delivery_slope": ("Change in delivery per session.", lambda agent: agent.slope),
    "provider_error_ratio": (
        "The share of the window's calls that failed at the provider.",
        lambda agent: agent.provider_error_rate,
    ),
    "window_sessions": ("Sessions that were judged.", lambda agent: agent.window),
    "last_seen_timestamp_seconds": (
        "When the agent's newest session ended.",
        lambda agent: agent.last_seen / 1000,
    ),
}
_MONITOR_GAUGES: dict[str, tuple[str, Callable[[MonitoredAgent], float | None]]] = {
    "agent_fails": ("1 if the agent fails the run.", lambda agent: int(agent.fails)),
    "agent_delivery_score": ("Delivery on its latest days.", lambda agent: agent.delivery),
    "agent_last_seen_timestamp_seconds": (
        "The time of its newest record.",
        lambda agent: agent.last_seen / 1000,
    ),
}


def drift(result: DriftResult) -> Iterator[str]:
    """Yield the gauges for each agent. A figure that is unknown has no sample."""
    labels = _labels("agent", (agent.agent for agent in result.agents))
    yield _header("ecp_drift_ok", "1 if the run passes.") + f"ecp_drift_ok {int(result.ok)}\n"
    for suffix, (meaning, figure) in _GAUGES.items():
        yield _header(f"ecp_agent_{suffix}", meaning)
        for label, agent in zip(labels, result.agents, strict=True):
            if (value := figure(agent)) is not None:
                yield f"ecp_agent_{suffix}{{{label}}} {value}\n"
    yield _header("ecp_agent_verdict", "1 for the agent's verdict, and 0 for the others.")
    for label, agent in zip(labels, result.agents, strict=True):
        for verdict in Verdict:
            value = int(agent.verdict is verdict)
            yield f'ecp_agent_verdict{{{label},verdict="{verdict}"}} {value}\n'
    yield f"# {gates.of_drift(result)}\n"


def monitor(result: MonitorResult) -> Iterator[str]:
    """Yield the gauges of the run, of each agent, and of each metric that an agent has."""
    update = result.update
    yield from _gauge("ok", "1 if the run does not fail.", {"": int(result.ok)})
    yield from _gauge("stopped", "1 if the whole ledger is stale.", {"": int(result.has_stopped)})
    yield from _gauge("lost_sessions", "Gone from the ledger.", {"": result.lost_sessions})
    hidden = {"": len(result.not_counted.hidden_flags)}
    yield from _gauge("hidden_flags", "Flags of provider errors that are excluded.", hidden)
    if update and result.validation:
        yield from _gauge("log_errors", "Errors in the logs.", {"": result.validation.errors})
        yield from _gauge("skipped_records", "Invalid records left out.", {"": update.skipped})
        yield from _gauge("conflicts", "Contradicted summaries.", {"": len(update.conflicts)})
    agents = dict(
        zip(_labels("agent", (a.agent for a in result.agents)), result.agents, strict=True)
    )
    for suffix, (meaning, figure) in _MONITOR_GAUGES.items():
        yield from _gauge(suffix, meaning, {label: figure(each) for label, each in agents.items()})
    statuses = {
        f'{label},status="{status}"': int(agent.status is status)
        for label, agent in agents.items()
        for status in AgentStatus
    }
    yield from _gauge("agent_status", "1 for the agent's status, and 0 for the others.", statuses)
    alarms = {
        f"{label},{metric}": alarm
        for label, agent in agents.items()
        for metric, alarm in _open_alarms(agent)
    }
    is_open = {labels: int(alarm is not None) for labels, alarm in alarms.items()}
    is_new = {labels: int(bool(alarm and alarm.is_new)) for labels, alarm in alarms.items()}
    yield from _gauge(
        "alarm_open", "1 if open. A metric that is not judged has no sample.", is_open
    )
    yield from _gauge("alarm_new", "1 if open, and raised in the last three days.", is_new)
    yield f"# {gates.of_monitor(result)}\n"


def failure(command: str, message: str) -> str:
    """Render a run that could not be done: its one gauge is 0."""
    name = f"ecp_{command}_ok"
    return _header(name, "1 if the run does not fail.") + f"{name} 0\n# {printable(message)}\n"


def _open_alarms(agent: MonitoredAgent) -> Iterator[tuple[str, Alarm | None]]:
    """Pair the label of each metric that is judged with its open alarm, if it has one."""
    alarms = {alarm.metric: alarm for story in agent.stories for alarm in story.alarms}
    judged = [
        metric for metric in agent.metrics if metric in alarms or metric not in agent.unjudged
    ]
    return zip(_labels("metric", judged), map(alarms.get, judged), strict=True)


def _gauge(suffix: str, meaning: str, samples: Mapping[str, float | None]) -> Iterator[str]:
    name = f"ecp_monitor_{suffix}"
    yield _header(name, meaning)
    for labels, value in samples.items():
        if value is not None:
            yield f"{name}{{{labels}}} {value}\n" if labels else f"{name} {value}\n"


def _labels(key: str, values: Iterable[str]) -> list[str]:
    return [f'{key}="{value.translate(_LABEL_ESCAPES)}"' for value in unique_names(values)]


def _header(metric: str, meaning: str) -> str:
    return f"# HELP {metric} {meaning}\n# TYPE {metric} gauge\n"
