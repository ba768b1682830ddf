"""Shows summaries, and says what an update did to a ledger."""

import shlex
from collections.abc import Iterable, Iterator

from ecp_tools.api.agents import AgentsResult
from ecp_tools.api.drift import DriftResult
from ecp_tools.api.run import Result
from ecp_tools.api.summarize import SummaryResult
from ecp_tools.model.not_counted import Conflict, MemoryState
from ecp_tools.model.rules import Severity
from ecp_tools.reports import caveats, phrases
from ecp_tools.reports.terminal import Line, Styled, paragraph, table
from ecp_tools.reports.text.findings import SEVERITY_STYLES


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
    clauses = [caveats.sessions_tally(result), *caveats.update_caveats(result)]
    clauses += ["started a new ledger"] * result.is_new_ledger
    return [f"{ledger}: {'; '.join(clauses)}"]


def memory_fault(
    state: MemoryState | None, ledger: str | None = None, *, is_new_ledger: bool = False
) -> Iterator[Line]:
    """Say in one line that a ledger's memory could not be used, if it could not."""
    if fault := caveats.memory_fault(
        state, f"{ledger}.memory" if ledger else caveats.UNNAMED_MEMORY, is_new_ledger=is_new_ledger
    ):
        yield [Styled("note", SEVERITY_STYLES[Severity.NOTE]), f": {fault}"]


def records_beside_ledger(result: DriftResult | AgentsResult | Result) -> Iterator[Line]:
    """Say what became of the records that a command folded onto summaries without storing them."""
    # Summaries need not come from a ledger, so a missing memory matters only if it had a cost.
    had_a_cost = result.tally.unchecked or result.tally.possible_repeats or result.conflicts
    if result.memory is not MemoryState.MISSING or had_a_cost:
        yield from memory_fault(result.memory)
    yield from conflicts(result.conflicts, fatal=False)
    if clauses := [*caveats.replaced_records(result.tally), *caveats.tally_caveats(result.tally)]:
        yield [f"{'; '.join(clauses)}."]


def conflicts(found: Iterable[Conflict], ledger: str = "FILE", *, fatal: bool) -> Iterator[Line]:
    """Name the summaries that the records contradict, and say what to do about each."""
    label = Styled("conflict", SEVERITY_STYLES[Severity.ERROR if fatal else Severity.WARNING])
    for conflict in found:
        yield [
            label,
            f": session {conflict.id} of {conflict.agent}: {phrases.conflict_reason(conflict)}",
        ]
        hint = (
            "The ledger keeps what it had. If the logs are wrong, restore them. If they are right, "
            f"run `ecp summarize LOGS --ledger {shlex.quote(ledger)} --rebuild` with the logs of "
            "every host: it drops the records that it is not given."
            if conflict.can_rebuild
            else "These records are not counted, so keep their logs. If you still have all logs of "
            "this session and the next, give them to `ecp summarize` with --rebuild. If not, move "
            "these records out of the input, and the run will pass without them."
        )
        yield from paragraph(f"hint: {hint}", "dim", indent="  ")
