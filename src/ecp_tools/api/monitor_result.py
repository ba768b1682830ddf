"""Defines the result of `ecp monitor`, so that a report can name it without loading the method."""

from dataclasses import dataclass, field
from datetime import timedelta

from ecp_tools.analysis.monitor import MonitoredAgent
from ecp_tools.api.run import Result
from ecp_tools.api.summarize import SummaryResult
from ecp_tools.api.validate import ValidationResult

STOPPED_AFTER = timedelta(days=7)


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitorResult(Result):
    """Every agent's standing, worst first, and what became of the logs."""

    ok: bool
    agents: tuple[MonitoredAgent, ...]
    last_seen: int | None
    """The time of the newest record that was judged."""
    has_stopped: bool
    """Whether the run fails because the ledger has no record in the last 7 days."""
    lost_sessions: int
    """How many recent sessions have gone from the ledger, as its memory shows. Any fail the run."""
    validation: ValidationResult | None
    """What the checks found in the logs. None if none were given."""
    update: SummaryResult | None = field(repr=False)
    """What the logs did to the ledger, and which records were not counted."""
    failing_warnings: int
    """How many warnings fail the run. Only a strict run has any."""
    fail_on: tuple[str, ...]
    min_delivery: float | None
    max_age: timedelta | None
    unknown_metrics: tuple[str, ...]
    """The models and tools in `fail_on` and in events that no agent has."""
    strict: bool = False
    settings_file: str | None = None
    """The file from which the command line took its settings."""
