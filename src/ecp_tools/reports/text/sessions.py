"""Shows summaries, and says what an update did to a ledger."""

from collections.abc import Iterable, Iterator

from ecp_tools.api.drifting import DriftResult
from ecp_tools.api.ranking import AgentsResult
from ecp_tools.api.summarizing import SummaryResult
from ecp_tools.ledger.conflicts import Conflict
from ecp_tools.ledger.tally import MemoryState, RecordTally
from ecp_tools.reports import phrases, prose
from ecp_tools.reports.terminal import Line, Styled, paragraph, table
from ecp_tools.reports.text.findings import SEVERITY_STYLES
from ecp_tools.rules import Severity
from ecp_tools.summaries.summary import POOLED_NAME
from ecp_tools.text import counted

_MEMORY_FAULTS = {
    MemoryState.MISSING: "is missing",
    MemoryState.STALE: "does not match the ledger",
    MemoryState.DAMAGED: "is damaged",
}


def summaries(result: SummaryResult) -> Iterator[Line]:
    """Show a row for each session."""
    rows: Iterable[Line] = (
        [
            summary.agent or "-",
            phrases.minute(summary.session_start),
            f"{summary.record_count:,}",
            f"{summary.delivery_score:.2f}",
            f"{summary.calibration_flag_rate:.2f}",
        ]
        for summary in result.summaries
    )
    figures = ("RECORDS", "DELIVERY", "HEDGED")
    yield from table(("AGENT", "START (UTC)", *figures), rows, right=figures)


def ledger_update(ledger: str, result: SummaryResult) -> Line:
    """Say what an update did with the sessions, and with the records that it did not count."""
    rebuilt = f", {result.rebuilt:,} rebuilt" if result.rebuilt else ""
    sessions = (
        f"{counted(result.added, 'session')} added, {result.extended:,} extended{rebuilt}, "
        f"{result.unchanged:,} left alone"
    )
    return ["; ".join([f"{ledger}: {sessions}", *_replaced(result.tally), *caveats(result)])]


def caveats(result: SummaryResult) -> list[str]:
    """Describe what the summaries leave out or have lost, a clause for each reason."""
    clauses = prose.tally_caveats(result.tally)
    if result.summaries_in_input:
        given = counted(result.summaries_in_input, "summary")
        clauses.append(f"{given} in the input not counted, since only records are")
    if result.pooled:
        pooled = counted(result.pooled, "session")
        clauses.append(f'the rarest names of {pooled} pooled as "{POOLED_NAME}"')
    if result.backup:
        clauses.append(f"{_dropped(result.tally)}; the old ledger is in {result.backup}")
    return clauses


def memory_fault(state: MemoryState | None, ledger: str | None = None) -> Iterator[Line]:
    """Say in one line that a ledger's memory could not be used, if it could not."""
    if state in _MEMORY_FAULTS:
        name = f"{ledger}.memory" if ledger else "the .memory file beside the ledger"
        yield [
            Styled("note", SEVERITY_STYLES[Severity.NOTE]),
            f": the memory of recent records, {name}, {_MEMORY_FAULTS[state]}. No "
            "history is lost, but late records cannot join the sessions that it no longer covers.",
        ]


def records_beside_ledger(result: DriftResult | AgentsResult) -> Iterator[Line]:
    """Say what became of the records that a command folded onto summaries without storing them."""
    # Summaries need not come from a ledger, so a missing memory matters only if it had a cost.
    had_a_cost = result.tally.unchecked or result.tally.possible_repeats or result.conflicts
    if result.memory is not MemoryState.MISSING or had_a_cost:
        yield from memory_fault(result.memory)
    yield from conflicts(result.conflicts, fatal=False)
    if clauses := [*_replaced(result.tally), *prose.tally_caveats(result.tally)]:
        yield [f"{'; '.join(clauses)}."]


def conflicts(found: Iterable[Conflict], *, fatal: bool) -> Iterator[Line]:
    """Name the summaries that the records contradict, and say what to do about each."""
    label = Styled("conflict", SEVERITY_STYLES[Severity.ERROR if fatal else Severity.WARNING])
    for conflict in found:
        yield [label, f": session {conflict.id} of {conflict.agent}: {conflict.reason}"]
        hint = (
            "If these records are right, `ecp summarize --ledger FILE --rebuild` counts them in "
            "place of what the session holds. Give it the logs of every host."
            if conflict.can_rebuild
            else "These records were not counted, so keep their logs. To add them to a session of "
            "ours, `--rebuild` needs all of its records, and those of any that follow at once."
        )
        yield from paragraph(f"hint: {hint}", "dim", indent="  ")


def _replaced(tally: RecordTally) -> list[str]:
    replaced = f"{counted(tally.replaced, 'record')} replaced by a later version"
    return [replaced] if tally.replaced else []


def _dropped(tally: RecordTally) -> str:
    if not tally.dropped:
        return "no record is known to have been dropped"
    at_least = "at least " if tally.may_have_dropped_more else ""
    return f"{at_least}{counted(tally.dropped, 'record')} dropped"
