"""Words what every format says of a whole run of `ecp monitor`, and of what it did not check."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ecp_tools.analysis.monitoring.results import AgentStatus, Unjudged
from ecp_tools.api.monitor_result import STOPPED_AFTER, MonitorResult
from ecp_tools.model.findings import Finding
from ecp_tools.model.text import Name, counted, printable, some_names
from ecp_tools.reports import caveats, gates, phrases
from ecp_tools.reports.coverage import not_checked
from ecp_tools.reports.omissions import left_out_records, partly_counted

_MOST_NAMES, _MOST_METRICS = 5, 8
_FAILED_GATES = {"delivery": "under --min-delivery", "age": "not seen within --max-age"}
_REASONS = {
    Unjudged.LEARNING: "Too few days to judge",
    Unjudged.NOT_STATED: "Not in the records, so not judged",
    Unjudged.UNSERVED: "Most calls failed at the provider, so not judged",
    Unjudged.NO_RHYTHM: "No regular schedule is known, so not judged",
}


class Note(NamedTuple):
    """A sentence about the run as a whole."""

    text: str
    fails: bool = False


def outcome(result: MonitorResult) -> str:
    """Return "failed" or "passed", or "learning" if no agent could be judged yet."""
    if not result.ok:
        return "failed"
    judged = (AgentStatus.OK, AgentStatus.ALARM)
    if any(agent.status in judged for agent in result.agents):
        return "passed"
    is_learning = any(agent.status is AgentStatus.LEARNING for agent in result.agents)
    return "learning" if is_learning else "nothing judged"


def tally(result: MonitorResult) -> str:
    """Say how the agents stand, and what else fails the run."""
    statuses = Counter(agent.status for agent in result.agents)
    failing = sum(agent.fails for agent in result.agents)
    counts = {
        "failing": failing,
        "with an alarm that does not fail": statuses[AgentStatus.ALARM] - failing,
        "still learning": statuses[AgentStatus.LEARNING],
        "ok": statuses[AgentStatus.OK],
        "retired": statuses[AgentStatus.RETIRED],
    }
    listed = ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)
    parts = [counted(len(result.agents), "agent") + (f" ({listed})" if listed else "")]
    stories = [story for agent in result.agents for story in agent.stories]
    if alarms := [alarm for story in stories for alarm in story.alarms]:
        new = sum(alarm.is_new for alarm in alarms)
        parts.append(f"{counted(len(alarms), 'open alarm')}, {new:,} new")
    for gate, words in _FAILED_GATES.items():
        if agents := sum(gate in agent.failed_gates for agent in result.agents):
            parts.append(f"{agents:,} {words}")
    if result.validation and result.validation.errors:
        parts.append(f"{counted(result.validation.errors, 'error')} in the logs")
    if result.update and result.update.conflicts:
        parts.append(counted(len(result.update.conflicts), "conflict"))
    if result.failing_warnings:
        parts.append(f"--strict fails on {counted(result.failing_warnings, 'warning')}")
    if result.lost_sessions:
        parts.append(f"{counted(result.lost_sessions, 'session')} lost")
    if result.has_stopped:
        parts.append(f"no record in the last {STOPPED_AFTER.days} days")
    if result.last_seen:
        parts.append(f"newest record {phrases.day(result.last_seen)}")
    return "; ".join(parts)


def notes(result: MonitorResult, name: Name = printable) -> Iterator[Note]:
    """Yield what a reader must know before trusting the agents' statuses."""
    if result.has_stopped:
        yield Note(
            f"The ledger has no record from the last {STOPPED_AFTER.days} days: the agents, or the "
            "upload of their logs, have stopped. --max-age sets another limit, and --until judges "
            "an earlier day.",
            fails=True,
        )
    if result.lost_sessions:
        yield Note(
            f"The ledger has lost {counted(result.lost_sessions, 'recent session')} that its "
            "memory knew: it was cut, edited, or put back from an older copy. Restore it, or give "
            "the logs of those days again.",
            fails=True,
        )
    if result.failing_warnings:
        yield Note(f"--strict fails on {counted(result.failing_warnings, 'warning')}.", fails=True)
    yield from _input_notes(result, name)
    for remark in caveats.settings_remarks(result, name):
        yield Note(remark)
    for metric in result.unknown_metrics:
        yield Note(f"--fail-on or an event names {name(metric)}, which no agent has.")


def coverage(result: MonitorResult, name: Name = printable) -> Iterator[str]:
    """Yield sentences on what was read, which gates held, and which metrics were not judged."""
    if result.validation and result.update:
        yield f"Logs: {phrases.validation_tally(result.validation)}."
        yield from (gap.sentence for gap in not_checked(result.validation, name))
        yield f"Ledger: {caveats.sessions_tally(result.update)}."
    else:
        yield "No logs were given, so the ledger was judged as it is."
        yield from (
            f"{phrases.capitalized(each)}."
            for each in phrases.ignored_rules(result.not_counted.ignored)
        )
    yield gates.of_monitor(result, name)
    yield from _unjudged(result, name)


def notable_findings(result: MonitorResult) -> list[Finding]:
    """Return the findings that a report of the run lists."""
    return phrases.notable(result.findings, do_warnings_fail=bool(result.failing_warnings))


def _input_notes(result: MonitorResult, name: Name) -> Iterator[Note]:
    if not (result.validation and result.update):
        return
    errors, update = result.validation.errors, result.update
    if errors or update.skipped:
        left_out = left_out_records(update)
        yield Note(f"The logs have {counted(errors, 'error')}; {left_out}.", fails=errors > 0)
    if update.omissions.partly_counted:
        yield Note(f"{partly_counted(update.omissions)}.")
    for conflict in update.conflicts[:_MOST_NAMES]:
        session = f"session {name(conflict.id)} of {name(conflict.agent)}"
        yield Note(f"Conflict in {session}: {phrases.conflict_reason(conflict)}.", fails=True)
    if (more := len(update.conflicts) - _MOST_NAMES) > 0:
        yield Note(f"Not listed: {counted(more, 'more conflict')}.", fails=True)
    if clauses := caveats.update_caveats(update):
        yield Note(f"{'; '.join(clauses)}.")
    fault = caveats.memory_fault(
        update.memory, caveats.UNNAMED_MEMORY, is_new_ledger=update.is_new_ledger
    )
    if fault and not result.lost_sessions:
        yield Note(phrases.capitalized(fault))


def _unjudged(result: MonitorResult, name: Name) -> Iterator[str]:
    """Name, for each reason, the metrics of which some agents' statuses say nothing."""
    agents: dict[Unjudged, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for agent in result.agents:
        if agent.status in (AgentStatus.OK, AgentStatus.ALARM):
            for metric, reason in agent.unjudged.items():
                agents[reason][metric].append(agent.agent)
    for reason, words in _REASONS.items():
        metrics_by_agents: dict[str, list[str]] = defaultdict(list)
        for metric, names in agents[reason].items():
            is_all = len(names) == len(result.agents) > 1
            metrics_by_agents["every agent" if is_all else some_names(names, name)].append(metric)
        listed = [
            f"{some_names(metrics, name, _MOST_METRICS)} of {whose}"
            for whose, metrics in metrics_by_agents.items()
        ]
        if len(listed) > _MOST_NAMES:
            listed[_MOST_NAMES:] = ["and more, which --format json lists"]
        if listed:
            yield f"{words}: {'; '.join(listed)}."
