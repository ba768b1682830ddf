"""Writes a result as Prometheus text, without timestamps, which a textfile collector refuses."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar

from ecp_tools.analysis.alarms import Alarm
from ecp_tools.analysis.drift import AgentDrift
from ecp_tools.analysis.monitor import AgentStatus, MonitoredAgent
from ecp_tools.analysis.verdicts import Verdict
from ecp_tools.api.drift import DriftResult
from ecp_tools.api.monitor import MonitorResult
from ecp_tools.reports.phrases import unique_names
from ecp_tools.reports.report import Report, State, unmarked

_Agent = TypeVar("_Agent", AgentDrift, MonitoredAgent)
_Gauges: TypeAlias = dict[str, tuple[str, Callable[[_Agent], float | None]]]
"""Each gauge's meaning, and how to read it off an agent."""

_LABEL_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"'})
_DRIFT_GAUGES: _Gauges[AgentDrift] = {
    "is_degrading": (
        "1 if the verdict of ecp drift is degrading.",
        lambda agent: int(agent.verdict is Verdict.DEGRADING),
    ),
    "failed_gates": ("How many gates the agent fails.", lambda agent: len(agent.failed_gates)),
    "delivery_score": ("Mean delivery over the window.", lambda agent: agent.avg_delivery_score),
    "success_ratio": ("Completed runs on its latest days.", lambda agent: agent.success),
    "success_slope": ("Change in success per session.", lambda agent: agent.success_slope),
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
_MONITOR_GAUGES: _Gauges[MonitoredAgent] = {
    "fails": ("1 if the agent fails the run.", lambda agent: int(agent.fails)),
    "success_ratio": ("Completed runs on its latest days.", lambda agent: agent.success),
    "delivery_score": ("Delivery on its latest days.", lambda agent: agent.delivery),
    "last_seen_timestamp_seconds": (
        "The time of its newest record.",
        lambda agent: agent.last_seen / 1000,
    ),
}


def write_prometheus(report: Report) -> Iterator[str]:
    """Yield the gauges of the run and of its agents. A figure that is unknown has no sample."""
    prefix, is_ok = f"ecp_{report.command}", report.state is not State.FAILED
    yield from _gauge(f"{prefix}_ok", "1 if the run does not fail.", {"": int(is_ok)})
    omissions = {f'kind="{each.kind}"': each.number for each in report.not_counted}
    meaning = "How much of each kind the run's figures leave out."
    yield from _gauge(f"{prefix}_not_counted", meaning, omissions)
    if isinstance(report.result, DriftResult):
        yield from _drift(report.result)
    elif isinstance(report.result, MonitorResult):
        yield from _monitor(report.result)
    comments = [*report.details, *(note.text for note in report.warnings), report.closing]
    yield from (f"# {unmarked(comment)}\n" for comment in comments)


def _drift(result: DriftResult) -> Iterator[str]:
    agents = _by_label(result.agents)
    yield from _agent_gauges("ecp_agent", _DRIFT_GAUGES, agents)
    verdicts = {label: agent.verdict for label, agent in agents.items()}
    yield from _one_of("ecp_agent", "verdict", Verdict, verdicts)


def _monitor(result: MonitorResult) -> Iterator[str]:
    hidden_flags = result.not_counted.hidden_flags
    of_run = {
        "stopped": ("1 if the whole ledger is stale.", int(result.has_stopped)),
        "lost_sessions": ("Gone from the ledger.", result.lost_sessions),
        "hidden_flags": ("Excluded flags of provider errors.", len(hidden_flags)),
    }
    if result.validation:
        of_run["log_errors"] = "Errors in the logs.", result.validation.errors
        of_run["skipped_records"] = "Invalid records left out.", result.skipped
        of_run["conflicts"] = "Contradicted summaries.", len(result.conflicts)
    for name, (meaning, value) in of_run.items():
        yield from _gauge(f"ecp_monitor_{name}", meaning, {"": value})
    agents = _by_label(result.agents)
    yield from _agent_gauges("ecp_monitor_agent", _MONITOR_GAUGES, agents)
    statuses = {label: agent.status for label, agent in agents.items()}
    yield from _one_of("ecp_monitor_agent", "status", AgentStatus, statuses)
    alarms = {
        f"{label},{metric}": alarm
        for label, agent in agents.items()
        for metric, alarm in _open_alarms(agent)
    }
    is_open = {labels: int(alarm is not None) for labels, alarm in alarms.items()}
    is_new = {labels: int(bool(alarm and alarm.is_new)) for labels, alarm in alarms.items()}
    meaning = "1 if open. A metric that is not judged has no sample."
    yield from _gauge("ecp_monitor_alarm_open", meaning, is_open)
    meaning = "1 if open, and first shown by this run."
    yield from _gauge("ecp_monitor_alarm_new", meaning, is_new)


def _open_alarms(agent: MonitoredAgent) -> Iterator[tuple[str, Alarm | None]]:
    """Pair the label of each metric that is judged with its open alarm, if it has one."""
    alarms = {alarm.metric: alarm for alarm in agent.open_alarms}
    judged = [name for name in agent.metrics if name in alarms or name not in agent.unjudged]
    return zip(_labels("metric", judged), map(alarms.get, judged), strict=True)


def _agent_gauges(prefix: str, gauges: _Gauges[_Agent], agents: dict[str, _Agent]) -> Iterator[str]:
    for name, (meaning, figure) in gauges.items():
        samples = {label: figure(agent) for label, agent in agents.items()}
        yield from _gauge(f"{prefix}_{name}", meaning, samples)


def _one_of(prefix: str, key: str, choices: Iterable[str], own: Mapping[str, str]) -> Iterator[str]:
    samples = {f'{label},{key}="{c}"': int(own[label] == c) for label in own for c in choices}
    return _gauge(f"{prefix}_{key}", f"1 for the agent's {key}, and 0 for the others.", samples)


def _gauge(name: str, meaning: str, samples: Mapping[str, float | None]) -> Iterator[str]:
    yield f"# HELP {name} {meaning}\n# TYPE {name} gauge\n"
    for labels, value in samples.items():
        if value is not None:
            yield f"{name}{{{labels}}} {value}\n" if labels else f"{name} {value}\n"


def _by_label(agents: Sequence[_Agent]) -> dict[str, _Agent]:
    return dict(zip(_labels("agent", (each.agent for each in agents)), agents, strict=True))


def _labels(key: str, values: Iterable[str]) -> list[str]:
    return [f'{key}="{value.translate(_LABEL_ESCAPES)}"' for value in unique_names(values)]
