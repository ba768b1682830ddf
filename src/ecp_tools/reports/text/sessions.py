"""Summaries, and what an update did to a ledger."""

from collections.abc import Iterable, Iterator

from ecp_tools.api.summarizing import SummaryResult
from ecp_tools.reports import phrases
from ecp_tools.reports.terminal import Line, Styled, paragraph, table
from ecp_tools.reports.text.findings import SEVERITY_STYLES
from ecp_tools.rules import Severity
from ecp_tools.sessions.ledger import Conflict
from ecp_tools.text import counted


def summaries(result: SummaryResult) -> Iterator[Line]:
    """A row for each session."""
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
    """What an update did."""
    rebuilt = f", {result.rebuilt:,} rebuilt" if result.rebuilt else ""
    added = counted(result.added, "session")
    return [
        f"{ledger}: {added} added, {result.extended:,} extended{rebuilt}, "
        f"{result.unchanged:,} left alone"
    ]


def conflicts(found: Iterable[Conflict], *, fatal: bool) -> Iterator[Line]:
    """The summaries that the records contradict, and what to do about each."""
    label = Styled("conflict", SEVERITY_STYLES[Severity.ERROR if fatal else Severity.WARNING])
    for conflict in found:
        yield [label, f": session {conflict.id} of {conflict.agent}: {conflict.reason}"]
        hint = (
            "If the records are right, `ecp summarize --ledger FILE --rebuild` recomputes it "
            "from them alone."
            if conflict.can_rebuild
            else "Restore the session's own records to rebuild it, or remove the late ones."
        )
        if conflict.held_back:
            hint += f" Keep these logs: {counted(conflict.held_back, 'newer record')} had to wait."
        yield from paragraph(f"hint: {hint}", "dim", indent="  ")
