"""Words what became of the records that a run was given, and what its settings hide."""

from collections.abc import Iterable, Iterator

from ecp_tools.api.drift import DriftResult
from ecp_tools.api.run import Result
from ecp_tools.api.summarize import SummaryResult
from ecp_tools.model.not_counted import MemoryState, RecordTally
from ecp_tools.model.text import Name, counted, printable, some_names
from ecp_tools.protocol.summaries import POOLED_NAME
from ecp_tools.reports.omissions import failures_among, omission_clauses
from ecp_tools.reports.phrases import ignored_rules

UNNAMED_MEMORY = "the .memory file beside the ledger"
_MEMORY_FAULTS = {
    MemoryState.MISSING: "is missing",
    MemoryState.STALE: "does not match the ledger",
    MemoryState.DAMAGED: "is damaged",
}


def settings_remarks(result: Result, name: Name = printable) -> Iterator[str]:
    """Yield a sentence for each setting that hides failures, or has no effect."""
    if flags := result.not_counted.hidden_flags:
        yield (
            f"exclude-flag leaves out the records with {' or '.join(flags)}, so "
            "those calls that failed at the provider are hidden from every figure here."
        )
    yield from _unknown_agents(result.not_counted.unknown_agents, name)
    if muted := result.not_counted.muted_agents:
        yield (
            f"The newest records of {some_names(muted, name)} are not judged: an "
            "event declares an outage, or a retirement before them."
        )


def left_out_by_settings(result: Result, name: Name) -> Iterator[str]:
    """Yield a sentence for each setting that leaves records out of a sum, or has no effect."""
    if result.not_counted.excluded_flags:
        flags = " or ".join(map(name, result.not_counted.excluded_flags))
        yield f"exclude-flag leaves the records with {flags} out of every figure here."
    yield from _unknown_agents(result.not_counted.unknown_agents, name)


def uncounted_input(result: Result | DriftResult) -> list[str]:
    """Describe the input that a run may not have counted once, a clause for each reason."""
    clauses = []
    if result.conflicts:
        clauses.append(f"the records contradict {counted(len(result.conflicts), 'summary')}")
    clauses += omission_clauses(result)
    return clauses + tally_caveats(result.tally) + ignored_rules(result.not_counted.ignored)


def tally_caveats(tally: RecordTally) -> list[str]:
    """Describe the valid records that a run may not have counted once, a clause for each reason."""
    clauses = []
    if tally.unchecked:
        unchecked = counted(tally.unchecked, "record")
        clauses.append(f"{unchecked} in settled sessions could not be checked")
    if tally.future:
        future, failures = counted(tally.future, "record"), failures_among(tally.future_failures)
        clauses.append(f"{future} dated in the future left out, {failures}")
    if tally.possible_repeats:
        repeats = counted(tally.possible_repeats, "scanner record")
        clauses.append(f"{repeats} may repeat the last turn of a settled session, and count twice")
    return clauses


def sessions_tally(result: SummaryResult) -> str:
    """Say what an update did with a ledger's sessions."""
    rebuilt = f", {result.rebuilt:,} rebuilt" if result.rebuilt else ""
    sessions = (
        f"{counted(result.added, 'session')} added, {result.extended:,} extended{rebuilt}, "
        f"{result.unchanged:,} left alone"
    )
    return "; ".join([sessions, *replaced_records(result.tally)])


def replaced_records(tally: RecordTally) -> list[str]:
    """Return a clause on the records that gave way to a later version, if any did."""
    replaced = f"{counted(tally.replaced, 'record')} came in two versions, and the later one counts"
    return [replaced] if tally.replaced else []


def update_caveats(result: SummaryResult) -> list[str]:
    """Describe what the summaries leave out or have lost, a clause for each reason."""
    clauses = tally_caveats(result.tally)
    if result.not_counted.summaries_in_input:
        given = counted(result.not_counted.summaries_in_input, "summary")
        clauses.append(f"{given} in the input not counted, since only records are")
    if result.pooled:
        pooled = counted(result.pooled, "session")
        clauses.append(f'the rarest names of {pooled} pooled as "{POOLED_NAME}"')
    if result.backup:
        clauses.append(f"{_dropped(result.tally)}; the old ledger is in {result.backup}")
    return clauses


def memory_fault(
    state: MemoryState | None, name: str, *, is_new_ledger: bool = False
) -> str | None:
    """Say that a ledger's memory, which has this name, could not be used, if it could not."""
    if state not in _MEMORY_FAULTS:
        return None
    if is_new_ledger:
        return (
            f"{name} was left by an earlier ledger. This run started a new history without it, so "
            "if that ledger was lost, restore it from a backup."
        )
    return (
        f"the memory of recent records, {name}, {_MEMORY_FAULTS[state]}. No history is lost, but "
        "late records cannot join the sessions that it no longer covers."
    )


def _unknown_agents(agents: Iterable[str], name: Name) -> Iterator[str]:
    return (f"An event names the unknown agent {name(agent)}. Is it mistyped?" for agent in agents)


def _dropped(tally: RecordTally) -> str:
    if not tally.dropped:
        return "no record is known to have been dropped"
    at_least = "at least " if tally.may_have_dropped_more else ""
    return f"{at_least}{counted(tally.dropped, 'record')} dropped"
