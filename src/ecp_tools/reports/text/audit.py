"""Renders the result of an audit."""

from collections.abc import Iterator

from ecp_tools.api.audit import AuditResult
from ecp_tools.ledger.audit import AuditedSession, AuditStatus
from ecp_tools.ledger.seal_audit import SealChange
from ecp_tools.reports import audit_tally, phrases, seals
from ecp_tools.reports.terminal import Line, Styled, paragraph
from ecp_tools.reports.text.findings import outcome


def audit(result: AuditResult) -> Iterator[Line]:
    """Yield each session that fails or was only counted, what each seal shows, and the tally."""
    failed = set(result.failed)
    for session in result.sessions:
        if session in failed or session.status is AuditStatus.COUNTS_ONLY:
            style = "bold red" if session in failed else "yellow"
            yield from _session(Styled(session.status, style), session)
    for seal in result.seals:
        for change in seal.changes:
            yield from _session(Styled(change.change, "bold red"), change)
        yield [f"The seal {seal.path} {seals.standing(seal)}"]
    if any(seal.changes for seal in result.seals):
        yield from paragraph(f"hint: {seals.HINT}", "dim", indent="  ")
    yield outcome(audit_tally.outcome(result), audit_tally.tally(result))


def _session(label: Styled, session: AuditedSession | SealChange) -> Iterator[Line]:
    when = phrases.minute(session.session_start)
    yield [label, f": session {session.id} of {session.agent}, started {when} UTC"]
    yield [f"  {session.reason}"]
