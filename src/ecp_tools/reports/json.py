"""Renders results as JSON. The keys are a contract, and `schemas/` describes them."""

import json
from dataclasses import asdict
from typing import Any

from ecp_tools.api.auditing import AuditResult
from ecp_tools.api.drifting import DriftResult
from ecp_tools.api.ranking import AgentsResult
from ecp_tools.api.validating import ValidationResult
from ecp_tools.model import JsonObject
from ecp_tools.text import printable_json
from ecp_tools.trends.assessment import AgentDrift


def dumps(document: Any) -> str:
    """Return indented JSON that is safe to show in a terminal."""
    return printable_json(json.dumps(document, indent=2, ensure_ascii=False)) + "\n"


def validation(result: ValidationResult) -> str:
    """Render the tally and the findings."""
    fields = ("ok", "files", "records", "summaries", "hashes", "keys", "rules")
    findings = [asdict(finding) | {"hint": finding.hint} for finding in result.findings]
    return dumps(_pick(result, *fields) | {"findings": findings})


def drift(result: DriftResult) -> str:
    """Render each agent's trend."""
    period = result.period and {"start": result.period[0], "end": result.period[1]}
    agents = [_agent_drift(agent) for agent in result.agents]
    return dumps({"ok": result.ok, "period": period, **_caveats(result), "agents": agents})


def audit(result: AuditResult) -> str:
    """Render each session's status."""
    sessions = [asdict(session) for session in result.sessions]
    counts = _pick(result, "uncovered", "uncovered_early", "skipped")
    return dumps({"ok": result.ok, "sessions": sessions} | counts)


def agents(result: AgentsResult) -> str:
    """Render the ranking of agents."""
    return dumps({"agents": [asdict(agent) for agent in result.agents], **_caveats(result)})


def _caveats(result: DriftResult | AgentsResult) -> JsonObject:
    conflicts = [conflict.id for conflict in result.conflicts]
    tally = _pick(result.tally, "unchecked", "future", "possible_repeats")
    return {"skipped": result.skipped, "conflicts": conflicts, **tally}


def _agent_drift(agent: AgentDrift) -> JsonObject:
    figures = _pick(
        agent,
        *("agent", "sessions", "window", "last_seen", "slope", "slope_interval"),
        *("calibration_flag_rate_slope", "avg_delivery_score", "verdict", "p_value"),
        "failed_gates",
    )
    change = agent.change and _pick(agent.change, "session", "time", "before", "after")
    return figures | {"change": change, "causes": [asdict(cause) for cause in agent.causes]}


def _pick(source: object, *names: str) -> JsonObject:
    return {name: getattr(source, name) for name in names}
