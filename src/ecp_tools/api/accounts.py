"""Defines what a result that adds up histories says of the input that it did not count."""

from dataclasses import dataclass, field
from typing import TypedDict

from ecp_tools.api.histories import Loaded, SessionRun
from ecp_tools.api.ledgers import groupings_of
from ecp_tools.api.omissions import Omissions
from ecp_tools.findings import Finding
from ecp_tools.ledger.conflicts import Conflict
from ecp_tools.ledger.tally import MemoryState, RecordTally
from ecp_tools.text import counted


@dataclass(frozen=True, slots=True, kw_only=True)
class InputAccount:
    """The fields that the results of `report` and `compare` share."""

    conflicts: tuple[Conflict, ...]
    """Summaries that the records contradict. Those records were not counted."""
    skipped: int
    findings: tuple[Finding, ...]
    tally: RecordTally
    memory: MemoryState | None
    """How a ledger's memory was found, if records were given beside a ledger."""
    excluded_flags: tuple[str, ...]
    """The flags whose records were left out, in this run or when the summaries were made."""
    unknown_agents: tuple[str, ...]
    """The names in events that match no agent."""
    ignored: tuple[str, ...] = ()
    """The rules that were dropped."""
    omissions: Omissions = field(default_factory=Omissions)


class _Fields(TypedDict):
    conflicts: tuple[Conflict, ...]
    skipped: int
    findings: tuple[Finding, ...]
    tally: RecordTally
    memory: MemoryState | None
    excluded_flags: tuple[str, ...]
    unknown_agents: tuple[str, ...]
    ignored: tuple[str, ...]
    omissions: Omissions


def account_for(loaded: Loaded, run: SessionRun) -> _Fields:
    """Return the fields of an `InputAccount`. A strict run refuses warnings and conflicts."""
    run.require_no_failing_warnings()
    if run.strict and loaded.conflicts:
        contradicted = counted(len(loaded.conflicts), "summary")
        raise run.refusal(f"the records contradict {contradicted}, and --strict was given")
    groupings = groupings_of(loaded.histories)
    return _Fields(
        conflicts=loaded.conflicts,
        skipped=loaded.skipped,
        omissions=loaded.omissions,
        findings=run.log.findings(),
        tally=loaded.tally,
        memory=loaded.memory,
        excluded_flags=tuple(sorted({flag for each in groupings for flag in each.exclude_flags})),
        unknown_agents=loaded.unknown_agents,
        ignored=run.ignored,
    )
