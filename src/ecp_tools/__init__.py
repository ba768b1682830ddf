"""Validate, summarize and watch Evidence Chain Protocol records.

What this module exports is the whole public API.
"""

from ecp_tools.api.auditing import AuditResult, audit
from ecp_tools.api.drifting import DriftResult, drift
from ecp_tools.api.ranking import AgentsResult, RankedAgent, agents, load_profiles
from ecp_tools.api.reference import explain, schema
from ecp_tools.api.summarizing import SummaryResult, summarize
from ecp_tools.api.validating import ValidationResult, validate
from ecp_tools.errors import EcpError, InvalidInputError, InvalidValueError
from ecp_tools.findings import Finding
from ecp_tools.model import SessionSummary
from ecp_tools.rules import Rule, Severity
from ecp_tools.sessions.audit import AuditedSession, AuditStatus
from ecp_tools.sessions.ledger import Conflict
from ecp_tools.trends.assessment import AgentDrift, Change
from ecp_tools.trends.causes import Cause
from ecp_tools.trends.profiles import (
    AgentBehavioralProfile,
    SessionBehavioralSnapshot,
    get_reliable_agents,
)
from ecp_tools.trends.verdicts import Verdict
from ecp_tools.version import __version__

__all__ = [
    "AgentBehavioralProfile",
    "AgentDrift",
    "AgentsResult",
    "AuditResult",
    "AuditStatus",
    "AuditedSession",
    "Cause",
    "Change",
    "Conflict",
    "DriftResult",
    "EcpError",
    "Finding",
    "InvalidInputError",
    "InvalidValueError",
    "RankedAgent",
    "Rule",
    "SessionBehavioralSnapshot",
    "SessionSummary",
    "Severity",
    "SummaryResult",
    "ValidationResult",
    "Verdict",
    "__version__",
    "agents",
    "audit",
    "drift",
    "explain",
    "get_reliable_agents",
    "load_profiles",
    "schema",
    "summarize",
    "validate",
]
