"""Validate, summarize and watch Evidence Chain Protocol records.

What this module exports is the whole public API. Names load on first use, so that no command
pays for importing the others.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ecp_tools.version import __version__

if TYPE_CHECKING:
    from ecp_tools.api.auditing import AuditedSeal, AuditResult, audit
    from ecp_tools.api.comparing import ComparedArm, ComparisonResult, compare
    from ecp_tools.api.drifting import DriftResult, drift
    from ecp_tools.api.importing import ImportResult, import_records
    from ecp_tools.api.monitor_result import MonitorResult
    from ecp_tools.api.monitoring import monitor
    from ecp_tools.api.omissions import Omissions
    from ecp_tools.api.ranking import AgentsResult, RankedAgent, agents, load_profiles
    from ecp_tools.api.reference import explain, schema
    from ecp_tools.api.reporting import ReportResult, report
    from ecp_tools.api.sealing import SealResult, seal
    from ecp_tools.api.summarizing import SummaryResult, summarize
    from ecp_tools.api.validating import ValidationResult, validate
    from ecp_tools.comparing.verdicts import ComparedMetric, ComparisonVerdict
    from ecp_tools.errors import EcpError, InvalidInputError, InvalidValueError
    from ecp_tools.events import Event
    from ecp_tools.findings import Finding
    from ecp_tools.ledger.audit import AuditedSession, AuditStatus
    from ecp_tools.ledger.conflicts import Conflict
    from ecp_tools.ledger.seal_audit import SealChange
    from ecp_tools.ledger.tally import MemoryState, RecordTally
    from ecp_tools.monitoring.results import (
        AgentStatus,
        Alarm,
        AlarmCause,
        MonitoredAgent,
        Outage,
        Story,
        Unjudged,
    )
    from ecp_tools.rules import Rule, Severity
    from ecp_tools.summaries.lines import SessionSummary
    from ecp_tools.tables.rows import ReportRow
    from ecp_tools.trends.assessment import AgentDrift
    from ecp_tools.trends.causes import Cause
    from ecp_tools.trends.changes import Change
    from ecp_tools.trends.profiles import (
        AgentBehavioralProfile,
        SessionBehavioralSnapshot,
        get_reliable_agents,
    )
    from ecp_tools.trends.verdicts import Verdict

__all__ = [
    "AgentBehavioralProfile",
    "AgentDrift",
    "AgentStatus",
    "AgentsResult",
    "Alarm",
    "AlarmCause",
    "AuditResult",
    "AuditStatus",
    "AuditedSeal",
    "AuditedSession",
    "Cause",
    "Change",
    "ComparedArm",
    "ComparedMetric",
    "ComparisonResult",
    "ComparisonVerdict",
    "Conflict",
    "DriftResult",
    "EcpError",
    "Event",
    "Finding",
    "ImportResult",
    "InvalidInputError",
    "InvalidValueError",
    "MemoryState",
    "MonitorResult",
    "MonitoredAgent",
    "Omissions",
    "Outage",
    "RankedAgent",
    "RecordTally",
    "ReportResult",
    "ReportRow",
    "Rule",
    "SealChange",
    "SealResult",
    "SessionBehavioralSnapshot",
    "SessionSummary",
    "Severity",
    "Story",
    "SummaryResult",
    "Unjudged",
    "ValidationResult",
    "Verdict",
    "__version__",
    "agents",
    "audit",
    "compare",
    "drift",
    "explain",
    "get_reliable_agents",
    "import_records",
    "load_profiles",
    "monitor",
    "report",
    "schema",
    "seal",
    "summarize",
    "validate",
]

_NAMES_BY_MODULE = {
    "api.auditing": ("AuditedSeal", "AuditResult", "audit"),
    "api.comparing": ("ComparedArm", "ComparisonResult", "compare"),
    "api.drifting": ("DriftResult", "drift"),
    "api.importing": ("ImportResult", "import_records"),
    "api.monitor_result": ("MonitorResult",),
    "api.monitoring": ("monitor",),
    "api.omissions": ("Omissions",),
    "api.ranking": ("AgentsResult", "RankedAgent", "agents", "load_profiles"),
    "api.reference": ("explain", "schema"),
    "api.reporting": ("ReportResult", "report"),
    "api.sealing": ("SealResult", "seal"),
    "api.summarizing": ("SummaryResult", "summarize"),
    "api.validating": ("ValidationResult", "validate"),
    "comparing.verdicts": ("ComparedMetric", "ComparisonVerdict"),
    "errors": ("EcpError", "InvalidInputError", "InvalidValueError"),
    "events": ("Event",),
    "findings": ("Finding",),
    "ledger.audit": ("AuditedSession", "AuditStatus"),
    "ledger.conflicts": ("Conflict",),
    "ledger.seal_audit": ("SealChange",),
    "ledger.tally": ("MemoryState", "RecordTally"),
    "monitoring.results": (
        "AgentStatus",
        "Alarm",
        "AlarmCause",
        "MonitoredAgent",
        "Outage",
        "Story",
        "Unjudged",
    ),
    "rules": ("Rule", "Severity"),
    "summaries.lines": ("SessionSummary",),
    "tables.rows": ("ReportRow",),
    "trends.assessment": ("AgentDrift",),
    "trends.causes": ("Cause",),
    "trends.changes": ("Change",),
    "trends.profiles": (
        "AgentBehavioralProfile",
        "SessionBehavioralSnapshot",
        "get_reliable_agents",
    ),
    "trends.verdicts": ("Verdict",),
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
