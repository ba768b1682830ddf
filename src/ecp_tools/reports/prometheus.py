"""Renders drift as Prometheus text, without timestamps, which a textfile collector refuses."""

from collections.abc import Callable, Iterator

from ecp_tools.api.drifting import DriftResult
from ecp_tools.reports.names import unique_names
from ecp_tools.trends.assessment import AgentDrift
from ecp_tools.trends.verdicts import Verdict

_LABEL_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"'})
_GAUGES: dict[str, tuple[str, Callable[[AgentDrift], float | None]]] = {
    "is_degrading": (
        "1 if the verdict of ecp drift is degrading.",
        lambda agent: int(agent.verdict is Verdict.DEGRADING),
    ),
    "failed_gates": ("How many gates the agent fails.", lambda agent: len(agent.failed_gates)),
    "delivery_score": ("Mean delivery over the window.", lambda agent: agent.avg_delivery_score),
    "delivery_slope": ("Change in delivery per session.", lambda agent: agent.slope),
    "window_sessions": ("Sessions that were judged.", lambda agent: agent.window),
    "last_seen_timestamp_seconds": (
        "When the agent's newest session ended.",
        lambda agent: agent.last_seen / 1000,
    ),
}


def drift(result: DriftResult) -> Iterator[str]:
    """Yield the gauges for each agent. A figure that is unknown has no sample."""
    names = unique_names(agent.agent for agent in result.agents)
    labels = [f'agent="{name.translate(_LABEL_ESCAPES)}"' for name in names]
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


def _header(metric: str, meaning: str) -> str:
    return f"# HELP {metric} {meaning}\n# TYPE {metric} gauge\n"
