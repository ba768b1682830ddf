"""Validate, summarize and watch Evidence Chain Protocol records.

What this module exports is the whole public API. Names load on first use, so that no command
pays for importing the others.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ecp_tools.version import __version__

if TYPE_CHECKING:
    from ecp_tools.analysis.alarms import Alarm
    from ecp_tools.analysis.causes import AlarmCause, Cause
    from ecp_tools.analysis.changes import Change
    from ecp_tools.analysis.compare import ComparedMetric, ComparisonVerdict
    from ecp_tools.analysis.drift import AgentDrift
    from ecp_tools.analysis.monitor import (
        AgentStatus,
        MonitoredAgent,
        Outage,
        Story,
        Unjudged,
    )
    from ecp_tools.analysis.profiles import (
        AgentBehavioralProfile,
        SessionBehavioralSnapshot,
        get_reliable_agents,
    )
    from ecp_tools.analysis.totals import ReportRow
    from ecp_tools.analysis.verdicts import Verdict
    from ecp_tools.api.agents import AgentsResult, RankedAgent, agents, load_profiles
    from ecp_tools.api.audit import AuditResult, audit
    from ecp_tools.api.compare import ComparedArm, ComparisonResult, compare
    from ecp_tools.api.drift import DriftResult, drift
    from ecp_tools.api.importing import ImportResult, import_records
    from ecp_tools.api.monitor import MonitorResult, monitor
    from ecp_tools.api.reference import explain, schema
    from ecp_tools.api.report import ReportResult, report
    from ecp_tools.api.seal import SealResult, seal
    from ecp_tools.api.summarize import SummaryResult, summarize
    from ecp_tools.api.validate import ValidationResult, validate
    from ecp_tools.ledger.audit import AuditedSession, AuditStatus
    from ecp_tools.ledger.seals import AuditedSeal, SealChange
    from ecp_tools.model.errors import EcpError, InvalidInputError, InvalidValueError
    from ecp_tools.model.events import Event
    from ecp_tools.model.findings import Finding
    from ecp_tools.model.not_counted import (
        Conflict,
        MemoryState,
        NotCounted,
        Omissions,
        RecordTally,
    )
    from ecp_tools.model.rules import Rule, Severity
    from ecp_tools.protocol.summaries import SessionSummary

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
    "NotCounted",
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
    "api.audit": ("AuditResult", "audit"),
    "api.compare": ("ComparedArm", "ComparisonResult", "compare"),
    "api.drift": ("DriftResult", "drift"),
    "api.importing": ("ImportResult", "import_records"),
    "api.monitor": ("MonitorResult", "monitor"),
    "api.agents": ("AgentsResult", "RankedAgent", "agents", "load_profiles"),
    "api.reference": ("explain", "schema"),
    "api.report": ("ReportResult", "report"),
    "api.seal": ("SealResult", "seal"),
    "api.summarize": ("SummaryResult", "summarize"),
    "api.validate": ("ValidationResult", "validate"),
    "analysis.compare": ("ComparedMetric", "ComparisonVerdict"),
    "model.errors": ("EcpError", "InvalidInputError", "InvalidValueError"),
    "model.events": ("Event",),
    "model.findings": ("Finding",),
    "ledger.audit": ("AuditedSession", "AuditStatus"),
    "ledger.seals": ("AuditedSeal", "SealChange"),
    "model.not_counted": ("Conflict", "MemoryState", "NotCounted", "Omissions", "RecordTally"),
    "analysis.monitor": (
        "AgentStatus",
        "MonitoredAgent",
        "Outage",
        "Story",
        "Unjudged",
    ),
    "model.rules": ("Rule", "Severity"),
    "protocol.summaries": ("SessionSummary",),
    "analysis.totals": ("ReportRow",),
    "analysis.drift": ("AgentDrift",),
    "analysis.alarms": ("Alarm",),
    "analysis.causes": ("AlarmCause", "Cause"),
    "analysis.changes": ("Change",),
    "analysis.profiles": (
        "AgentBehavioralProfile",
        "SessionBehavioralSnapshot",
        "get_reliable_agents",
    ),
    "analysis.verdicts": ("Verdict",),
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
