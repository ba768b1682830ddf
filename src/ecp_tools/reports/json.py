"""Renders results as JSON. The keys are a contract, and `schemas/` describes them."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from ecp_tools.analysis.totals import FIGURES, ReportRow
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.findings import Finding
from ecp_tools.model.text import printable_json
from ecp_tools.model.times import MILLISECOND
from ecp_tools.reports.coverage import not_checked
from ecp_tools.reports.event_settings import settings_lines

if TYPE_CHECKING:  # or every command would load the code of all others
    from ecp_tools.analysis.monitoring.results import MonitoredAgent
    from ecp_tools.analysis.trends.assessment import AgentDrift
    from ecp_tools.api.agents import AgentsResult
    from ecp_tools.api.audit import AuditResult
    from ecp_tools.api.compare import ComparisonResult
    from ecp_tools.api.drift import DriftResult
    from ecp_tools.api.monitor_result import MonitorResult
    from ecp_tools.api.report import ReportResult
    from ecp_tools.api.run import Result
    from ecp_tools.api.summarize import SummaryResult
    from ecp_tools.api.validate import ValidationResult


def dumps(document: Any) -> str:
    """Return indented JSON that is safe to show in a terminal."""
    return printable_json(json.dumps(document, indent=2, ensure_ascii=False)) + "\n"


def validation(result: ValidationResult) -> str:
    """Render the tally and the findings."""
    fields = ("ok", "files", "records", "summaries", "hashes", "keys", "rules", "ignored")
    findings = {"findings": _findings(result.findings)}
    return dumps(_pick(result, *fields) | _coverage(result) | findings)


def drift(result: DriftResult) -> str:
    """Render each agent's trend."""
    period = _period(result.period)
    gates = _gates(result, "min_drop", "alpha", "max_decline")
    agents = [_agent_drift(agent) for agent in result.agents]
    remarks = _caveats(result) | _pick(result, "hidden_flags", "unknown_agents", "muted_agents")
    return dumps({"ok": result.ok, "period": period, **gates, **remarks, "agents": agents})


def monitor(result: MonitorResult) -> str:
    """Render each agent's standing with all of its alarms, and what became of the logs."""
    fields = ("ok", "last_seen", "has_stopped", "lost_sessions", "fail_on", "hidden_flags")
    document = _pick(result, *fields, "unknown_agents", "muted_agents", "unknown_metrics") | {
        "ignored": result.not_counted.ignored,
        **_gates(result),
        "logs": result.validation and result.update and _logs(result.validation, result.update),
        "findings": _findings(result.findings),
        "agents": [_monitored_agent(agent) for agent in result.agents],
    }
    return dumps(document)


def audit(result: AuditResult) -> str:
    """Render each session's status."""
    sessions = [asdict(session) for session in result.sessions]
    counts = _pick(
        result, "uncovered", "uncovered_early", "skipped", "ledger_sessions", "unchecked"
    )
    counts |= asdict(result.omissions)
    scope = _pick(result, "logs_audited", "is_ledger_damaged", "ignored")
    seals = [
        {"ok": each.ok, **asdict(each), "period": _period(each.period)} for each in result.seals
    ]
    return dumps({"ok": result.ok, "sessions": sessions} | counts | scope | {"seals": seals})


def agents(result: AgentsResult) -> str:
    """Render the ranking of agents."""
    remarks = _caveats(result) | _pick(result, "hidden_flags", "unknown_agents", "muted_agents")
    return dumps({"agents": [asdict(agent) for agent in result.agents], **remarks})


def report(result: ReportResult) -> str:
    """Render the rows, their total, and what they do not show."""
    unshown = _pick(result, "unsplit_records", "overlapping_records")
    unshown["unpriced_calls"] = result.total.unpriced_calls
    rows = {"rows": [_report_row(row) for row in result.rows], "total": _report_row(result.total)}
    selection = {"group_by": result.group_by, "period": _period(result.period)}
    return dumps(selection | rows | unshown | _account(result))


def compare(result: ComparisonResult) -> str:
    """Render the verdicts, and what they rest on."""
    document = _pick(result, "ok", "verdict") | {
        "metrics": [asdict(metric) for metric in result.metrics],
        "control": asdict(result.control),
        "candidate": asdict(result.candidate),
        "period": _period(result.period),
    }
    method = _pick(result, "side_by_side", "same_agents", "fail_on", "min_drop", "min_rise")
    method["settings_file"] = result.settings_file
    left_out = _pick(result, "unknown_records", "outage_records")
    return dumps(document | method | left_out | _account(result))


def failure(_command: str, message: str) -> str:
    """Render a run that could not be done."""
    return dumps({"ok": False, "error": message})


def _gates(result: DriftResult | MonitorResult, *own_names: str) -> JsonObject:
    max_age_ms = None if result.max_age is None else result.max_age // MILLISECOND
    gates = _pick(result, *own_names, "min_delivery", "strict") | {"max_age_ms": max_age_ms}
    return {"gates": gates, "settings_file": result.settings_file}


def _report_row(row: ReportRow) -> JsonObject:
    return {**row.group, **_pick(row, *FIGURES)}


def _period(period: tuple[int, int] | None) -> JsonObject | None:
    return period and {"start": period[0], "end": period[1]}


def _account(result: Result) -> JsonObject:
    return _caveats(result) | _pick(result, "excluded_flags", "unknown_agents")


def _caveats(result: DriftResult | AgentsResult | SummaryResult | Result) -> JsonObject:
    conflicts = [conflict.id for conflict in result.conflicts]
    tally = _pick(result.tally, "unchecked", "future", "future_failures", "possible_repeats")
    left_out = {"skipped": result.skipped, **asdict(result.omissions)}
    return {**left_out, "conflicts": conflicts, **tally, "ignored": result.not_counted.ignored}


def _coverage(result: ValidationResult) -> JsonObject:
    gaps = [{"kind": kind, "count": n, "message": text} for kind, n, text in not_checked(result)]
    return {"checked": result.checked, "not_checked": gaps, "other_files": result.other_files}


def _findings(findings: Iterable[Finding]) -> list[JsonObject]:
    return [asdict(finding) | {"hint": finding.hint} for finding in findings]


def _logs(checked: ValidationResult, update: SummaryResult) -> JsonObject:
    return {
        **_pick(checked, "files", "records", "hashes", "keys", "errors", "warnings", "rules"),
        **_pick(update, "added", "extended", "summaries_in_input", "memory"),
        **_caveats(update),
        **_coverage(checked),
    }


def _monitored_agent(agent: MonitoredAgent) -> JsonObject:
    fields = ("agent", "status", "fails", "failed_gates", "days", "last_seen", "delivery")
    return _pick(agent, *fields, "metrics", "unjudged") | {
        "alarms": [asdict(alarm) for alarm in agent.alarms],
        "outages": [asdict(outage) for outage in agent.outages],
        "stories": [
            {
                "metrics": [alarm.metric for alarm in story.alarms],
                "settings": "\n".join(settings_lines(story.event)) + "\n",
            }
            for story in agent.stories
        ],
    }


def _agent_drift(agent: AgentDrift) -> JsonObject:
    figures = _pick(
        agent,
        *("agent", "sessions", "window", "last_seen", "slope", "slope_interval"),
        *("calibration_flag_rate_slope", "avg_delivery_score", "verdict", "p_value"),
        *("failed_gates", "provider_error_rate", "delivery", "latest_provider_error_rate"),
    )
    change = None
    if agent.change:
        keys, slide = ("session", "time", "before", "after"), agent.change.slide
        change = _pick(agent.change, *keys) | {"slide": slide and _pick(slide, *keys)}
    return figures | {"change": change, "causes": [asdict(cause) for cause in agent.causes]}


def _pick(source: Any, *names: str) -> JsonObject:
    return {
        name: getattr(source if hasattr(source, name) else source.not_counted, name)
        for name in names
    }
