"""Validate, summarize and watch Evidence Chain Protocol records.

What this module exports is the whole public API. Names load on first use, so that no command
pays for importing the others.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ecp_tools.version import __version__ as __version__

if TYPE_CHECKING:  # "as" tells a type checker that the name is exported
    from ecp_tools.analysis.alarms import Alarm as Alarm
    from ecp_tools.analysis.causes import AlarmCause as AlarmCause
    from ecp_tools.analysis.causes import Cause as Cause
    from ecp_tools.analysis.changes import Change as Change
    from ecp_tools.analysis.compare import ComparedMetric as ComparedMetric
    from ecp_tools.analysis.compare import ComparisonVerdict as ComparisonVerdict
    from ecp_tools.analysis.drift import AgentDrift as AgentDrift
    from ecp_tools.analysis.gates import Limits as Limits
    from ecp_tools.analysis.monitor import AgentStatus as AgentStatus
    from ecp_tools.analysis.monitor import MonitoredAgent as MonitoredAgent
    from ecp_tools.analysis.monitor import Unjudged as Unjudged
    from ecp_tools.analysis.notices import Notice as Notice
    from ecp_tools.analysis.profiles import AgentBehavioralProfile as AgentBehavioralProfile
    from ecp_tools.analysis.profiles import SessionBehavioralSnapshot as SessionBehavioralSnapshot
    from ecp_tools.analysis.profiles import get_reliable_agents as get_reliable_agents
    from ecp_tools.analysis.stories import Outage as Outage
    from ecp_tools.analysis.stories import SharedStory as SharedStory
    from ecp_tools.analysis.stories import Story as Story
    from ecp_tools.analysis.totals import ReportRow as ReportRow
    from ecp_tools.analysis.verdicts import Verdict as Verdict
    from ecp_tools.api.agents import AgentsResult as AgentsResult
    from ecp_tools.api.agents import RankedAgent as RankedAgent
    from ecp_tools.api.agents import agents as agents
    from ecp_tools.api.agents import load_profiles as load_profiles
    from ecp_tools.api.audit import AuditResult as AuditResult
    from ecp_tools.api.audit import audit as audit
    from ecp_tools.api.compare import ComparedArm as ComparedArm
    from ecp_tools.api.compare import ComparisonResult as ComparisonResult
    from ecp_tools.api.compare import compare as compare
    from ecp_tools.api.drift import DriftResult as DriftResult
    from ecp_tools.api.drift import drift as drift
    from ecp_tools.api.importing import ImportResult as ImportResult
    from ecp_tools.api.importing import import_records as import_records
    from ecp_tools.api.monitor import MonitorResult as MonitorResult
    from ecp_tools.api.monitor import monitor as monitor
    from ecp_tools.api.reference import explain as explain
    from ecp_tools.api.reference import schema as schema
    from ecp_tools.api.report import ReportResult as ReportResult
    from ecp_tools.api.report import report as report
    from ecp_tools.api.seal import SealResult as SealResult
    from ecp_tools.api.seal import seal as seal
    from ecp_tools.api.summarize import SummaryResult as SummaryResult
    from ecp_tools.api.summarize import summarize as summarize
    from ecp_tools.api.validate import ValidationResult as ValidationResult
    from ecp_tools.api.validate import validate as validate
    from ecp_tools.ledger.audit import AuditedSession as AuditedSession
    from ecp_tools.ledger.audit import AuditStatus as AuditStatus
    from ecp_tools.ledger.seals import AuditedSeal as AuditedSeal
    from ecp_tools.ledger.seals import SealChange as SealChange
    from ecp_tools.model.errors import EcpError as EcpError
    from ecp_tools.model.errors import InvalidInputError as InvalidInputError
    from ecp_tools.model.errors import InvalidValueError as InvalidValueError
    from ecp_tools.model.events import Event as Event
    from ecp_tools.model.examples import Example as Example
    from ecp_tools.model.findings import Finding as Finding
    from ecp_tools.model.not_counted import Conflict as Conflict
    from ecp_tools.model.not_counted import MemoryState as MemoryState
    from ecp_tools.model.not_counted import NotCounted as NotCounted
    from ecp_tools.model.not_counted import Omissions as Omissions
    from ecp_tools.model.not_counted import RecordTally as RecordTally
    from ecp_tools.model.rules import Rule as Rule
    from ecp_tools.model.rules import Severity as Severity
    from ecp_tools.protocol.summaries import SessionSummary as SessionSummary
else:
    _NAMES_BY_MODULE = {
        "analysis.alarms": ["Alarm"],
        "analysis.causes": ["AlarmCause", "Cause"],
        "analysis.changes": ["Change"],
        "analysis.compare": ["ComparedMetric", "ComparisonVerdict"],
        "analysis.drift": ["AgentDrift"],
        "analysis.gates": ["Limits"],
        "analysis.monitor": ["AgentStatus", "MonitoredAgent", "Unjudged"],
        "analysis.notices": ["Notice"],
        "analysis.stories": ["Outage", "SharedStory", "Story"],
        "analysis.profiles": [
            "AgentBehavioralProfile",
            "SessionBehavioralSnapshot",
            "get_reliable_agents",
        ],
        "analysis.totals": ["ReportRow"],
        "analysis.verdicts": ["Verdict"],
        "api.agents": ["AgentsResult", "RankedAgent", "agents", "load_profiles"],
        "api.audit": ["AuditResult", "audit"],
        "api.compare": ["ComparedArm", "ComparisonResult", "compare"],
        "api.drift": ["DriftResult", "drift"],
        "api.importing": ["ImportResult", "import_records"],
        "api.monitor": ["MonitorResult", "monitor"],
        "api.reference": ["explain", "schema"],
        "api.report": ["ReportResult", "report"],
        "api.seal": ["SealResult", "seal"],
        "api.summarize": ["SummaryResult", "summarize"],
        "api.validate": ["ValidationResult", "validate"],
        "ledger.audit": ["AuditedSession", "AuditStatus"],
        "ledger.seals": ["AuditedSeal", "SealChange"],
        "model.errors": ["EcpError", "InvalidInputError", "InvalidValueError"],
        "model.events": ["Event"],
        "model.examples": ["Example"],
        "model.findings": ["Finding"],
        "model.not_counted": ["Conflict", "MemoryState", "NotCounted", "Omissions", "RecordTally"],
        "model.rules": ["Rule", "Severity"],
        "protocol.summaries": ["SessionSummary"],
        "version": ["__version__"],
    }
    _MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}
    __all__ = list(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
