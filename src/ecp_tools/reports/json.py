"""Writes results as JSON. The keys are a contract, and `schemas/` describes them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, cast

from ecp_tools.model.actions import JsonObject
from ecp_tools.model.findings import Finding
from ecp_tools.model.text import printable_json
from ecp_tools.model.times import MILLISECOND
from ecp_tools.reports.not_counted import describe_not_counted
from ecp_tools.reports.phrases import settings_lines
from ecp_tools.reports.report import Omission, Report, unmarked
from ecp_tools.reports.validate import not_checked

if TYPE_CHECKING:  # or every command would load the code of all others
    from ecp_tools.analysis.alarms import Alarm
    from ecp_tools.analysis.changes import Change
    from ecp_tools.analysis.drift import AgentDrift
    from ecp_tools.analysis.monitor import MonitoredAgent
    from ecp_tools.api.agents import AgentsResult
    from ecp_tools.api.audit import AuditResult
    from ecp_tools.api.compare import ComparisonResult
    from ecp_tools.api.drift import DriftResult
    from ecp_tools.api.monitor import MonitorResult
    from ecp_tools.api.report import ReportResult
    from ecp_tools.api.run import Result
    from ecp_tools.api.summarize import SummaryResult
    from ecp_tools.api.validate import ValidationResult

_HIDDEN_BY_SETTINGS = ("hidden_flags", "unknown_agents", "muted_agents")


def write_json(report: Report) -> str | Iterator[str]:
    """Write a result with what it did not count, or why there is none."""
    if report.result is None:
        findings = _findings(report.findings)
        return dumps({"ok": False, "error": unmarked(report.summary), "findings": findings})
    if report.command == "summarize":
        return _array_of(write_json_lines(report))
    not_counted = _omissions(report.not_counted)
    return dumps(_DOCUMENTS[report.command](report.result) | {"not_counted": not_counted})


def write_json_lines(report: Report) -> Iterator[str]:
    """Yield the summaries exactly as they are kept, one on each line."""
    return (each.to_json() + "\n" for each in cast("SummaryResult", report.result).summaries)


def dumps(document: Any) -> str:
    """Return indented JSON that is safe to show in a terminal. A dataclass becomes an object."""
    return printable_json(json.dumps(document, indent=2, ensure_ascii=False, default=asdict)) + "\n"


def _array_of(lines: Iterable[str]) -> Iterator[str]:
    yield "["
    for index, line in enumerate(lines):
        yield (",\n" if index else "\n") + line.removesuffix("\n")
    yield "\n]\n"


def _validate(result: ValidationResult) -> JsonObject:
    return {
        **_pick(result, "ok", "files", "records", "summaries", "hashes", "keys", "rules"),
        "ignored": result.not_counted.ignored,
        **_coverage(result),
        "findings": _findings(result.findings),
    }


def _drift(result: DriftResult) -> JsonObject:
    return {
        "ok": result.ok,
        "period": _period(result.period),
        **_gates(result, "min_drop", "alpha", "max_decline"),
        **_left_out(result, *_HIDDEN_BY_SETTINGS),
        "agents": [_agent_drift(agent) for agent in result.agents],
    }


def _monitor(result: MonitorResult) -> JsonObject:
    return {
        **_pick(result, "ok", "last_seen", "has_stopped", "lost_sessions", "fail_on"),
        **_pick(result.not_counted, *_HIDDEN_BY_SETTINGS, "ignored"),
        "unknown_metrics": result.unknown_metrics,
        **_gates(result),
        "logs": result.validation and result.update and _logs(result.validation, result.update),
        "findings": _findings(result.findings),
        "shared_stories": [
            _pick(story, "metric", "agents", "first_day", "last_day", "level")
            | {"is_open": bool(story.alarms), "settings": _as_text(settings_lines(story.event))}
            for story in result.shared_stories
        ],
        "agents": [_monitored_agent(agent) for agent in result.agents],
    }


def _audit(result: AuditResult) -> JsonObject:
    return {
        **_pick(result, "ok", "sessions", "uncovered", "uncovered_early", "skipped"),
        **_pick(result, "ledger_sessions", "unchecked"),
        **asdict(result.omissions),
        **_pick(result, "logs_audited", "is_ledger_damaged"),
        "ignored": result.not_counted.ignored,
        "seals": [
            {"ok": each.ok, **asdict(each), "period": _period(each.period)} for each in result.seals
        ],
    }


def _agents(result: AgentsResult) -> JsonObject:
    return {"agents": result.agents, **_left_out(result, *_HIDDEN_BY_SETTINGS)}


def _report(result: ReportResult) -> JsonObject:
    from ecp_tools.analysis.totals import COLUMNS

    names = [*(column.name for column in COLUMNS), "scores"]
    return {
        "group_by": result.group_by,
        "period": _period(result.period),
        "rows": [{**row.group, **_pick(row, *names)} for row in result.rows],
        "total": {**result.total.group, **_pick(result.total, *names)},
        **_pick(result, "unsplit_records", "overlapping_records"),
        "unpriced_calls": result.total.unpriced_calls,
        **_left_out(result, "excluded_flags", "unknown_agents"),
    }


def _compare(result: ComparisonResult) -> JsonObject:
    return {
        **_pick(result, "ok", "verdict", "metrics", "control", "candidate"),
        "period": _period(result.period),
        **_pick(result, "side_by_side", "same_agents", "fail_on", "min_drop", "min_rise"),
        **_pick(result, "settings_file", "unknown_records", "outage_records"),
        **_left_out(result, "excluded_flags", "unknown_agents"),
    }


_DOCUMENTS: dict[str, Callable[[Any], JsonObject]] = {
    "validate": _validate,
    "drift": _drift,
    "monitor": _monitor,
    "audit": _audit,
    "agents": _agents,
    "report": _report,
    "compare": _compare,
}


def _gates(result: DriftResult | MonitorResult, *own_names: str) -> JsonObject:
    max_age_ms = None if result.max_age is None else result.max_age // MILLISECOND
    gates = _pick(result, *own_names, "min_success", "min_delivery", "strict")
    return {"gates": gates | {"max_age_ms": max_age_ms}, "settings_file": result.settings_file}


def _period(period: tuple[int, int] | None) -> JsonObject | None:
    return period and {"start": period[0], "end": period[1]}


def _left_out(result: Result, *further_names: str) -> JsonObject:
    return {
        "skipped": result.skipped,
        **asdict(result.omissions),
        "conflicts": [conflict.id for conflict in result.conflicts],
        **_pick(result.tally, "unchecked", "future", "future_failures", "possible_repeats"),
        **_pick(result.not_counted, "ignored", *further_names),
    }


def _omissions(omissions: Iterable[Omission]) -> list[JsonObject]:
    return [
        {"kind": each.kind, "count": each.number, "message": unmarked(each.sentence)}
        for each in omissions
        if each.number
    ]


def _coverage(result: ValidationResult) -> JsonObject:
    unread = (each for each in describe_not_counted(result) if each.kind == "other_files")
    gaps = _omissions([*unread, *not_checked(result)])
    return {"checked": result.checked, "not_checked": gaps, "other_files": result.other_files}


def _findings(findings: Iterable[Finding]) -> list[JsonObject]:
    return [asdict(finding) | {"hint": finding.hint} for finding in findings]


def _logs(checked: ValidationResult, update: SummaryResult) -> JsonObject:
    return {
        **_pick(checked, "files", "records", "hashes", "keys", "errors", "warnings", "rules"),
        **_pick(update, "added", "extended", "memory"),
        "summaries_in_input": update.not_counted.summaries_in_input,
        **_left_out(update),
        **_coverage(checked),
    }


def _monitored_agent(agent: MonitoredAgent) -> JsonObject:
    from ecp_tools.reports.changes import closing_lines

    stories = [
        {
            "metrics": [alarm.metric for alarm in story.alarms],
            "settings": _as_text(closing_lines(story)),
        }
        for story in agent.stories
    ]
    return {
        **_pick(agent, "agent", "status", "fails", "failed_gates", "days", "last_seen", "delivery"),
        **_pick(agent, "delivery_days", "success", "success_days", "metrics", "unjudged"),
        "alarms": list(map(_alarm, agent.alarms)),
        **_pick(agent, "outages", "notices", "cleared"),
        "stories": stories,
    }


def _alarm(alarm: Alarm) -> JsonObject:
    ids = "run_id", "session_id", "summary_id", "trace_id"
    return asdict(alarm) | {
        "component": alarm.component and alarm.component._asdict(),
        "examples": [
            {"figure": each.ranking.figure, **_pick(each, "value", "ts", *ids, "reason")}
            for each in alarm.examples
        ],
    }


def _as_text(lines: Iterable[str]) -> str:
    return "".join(line + "\n" for line in lines)


def _agent_drift(agent: AgentDrift) -> JsonObject:
    return {
        **_pick(agent, "agent", "sessions", "window", "last_seen", "slope", "slope_interval"),
        **_pick(agent, "calibration_flag_rate_slope", "avg_delivery_score", "verdict", "p_value"),
        **_pick(agent, "failed_gates", "provider_error_rate", "delivery"),
        **_pick(agent, "latest_provider_error_rate", "delivery_days"),
        **_pick(agent, "success", "success_days", "success_slope", "success_window"),
        "alarm_raised": agent.open_alarm and agent.open_alarm.raised,
        "change": agent.change and _change(agent.change),
        "causes": [asdict(cause) | _pick(cause, "before", "after") for cause in agent.causes],
    }


def _change(change: Change) -> JsonObject:
    start = _pick(change, "session", "time", "before", "after")
    days = _pick(change, "metric", "since", "before_days", "after_days")
    return {**start, **days, "slide": start if change.slide else None}


def _pick(source: object, *names: str) -> JsonObject:
    return {name: getattr(source, name) for name in names}
