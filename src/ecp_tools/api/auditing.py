"""Offers `ecp audit` as a function."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Unpack

from ecp_tools.api.common import Options, Run, describe
from ecp_tools.api.histories import COLLECT_ACTIONS
from ecp_tools.api.ledgers import read_ledger
from ecp_tools.findings import Finding
from ecp_tools.ledger.audit import AuditedSession, AuditStatus
from ecp_tools.pipeline.auditing import audit_all
from ecp_tools.reading.discovery import Paths, StrPath, discover, excluding
from ecp_tools.times import to_milliseconds

_PROVEN = {AuditStatus.VERIFIED, AuditStatus.COUNTS_ONLY}


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditResult:
    """What the records show of each summary, by agent and time."""

    ok: bool
    sessions: tuple[AuditedSession, ...]
    failed: tuple[AuditedSession, ...]
    """Those of `sessions` whose status fails the audit."""
    uncovered: int
    """Records that no summary covers."""
    uncovered_early: int
    """Those of them that precede the start of their agent's newest summary, and so fail."""
    skipped: int
    findings: tuple[Finding, ...]


def audit(
    ledger: StrPath,
    paths: Paths,
    *,
    since: datetime | timedelta | None = None,
    skip_invalid: bool = False,
    **options: Unpack[Options],
) -> AuditResult:
    """Prove a ledger's summaries against raw records. An audit that proves none is never `ok`.

    With `since`, a time or an age, only sessions from then on are audited, and the logs must
    reach back that far.
    """
    run = Run(options)
    stored = discover(ledger)
    known = read_ledger(stored, run).histories
    run.require_some(known, f"no summaries in {describe(stored)}")
    logs = excluding(discover(paths), stored)
    with run.scan(logs, COLLECT_ACTIONS) as scan:
        if not skip_invalid:
            run.require_no_errors()
        run.require_some(scan.records, f"no action records in {describe(logs)}")
        audits = audit_all(scan, known, 0 if since is None else to_milliseconds(since))

    passing = {AuditStatus.VERIFIED} if run.strict else set(_PROVEN)
    if not run.strict and since is None:
        passing.add(AuditStatus.ROTATED)
    sessions = tuple(session for each in audits for session in each.sessions)
    failed = tuple(session for session in sessions if session.status not in passing)
    uncovered_early = sum(each.uncovered_early for each in audits)
    proved_some = any(session.status in _PROVEN for session in sessions)
    return AuditResult(
        ok=proved_some and not (failed or uncovered_early or run.failing_warnings),
        sessions=sessions,
        failed=failed,
        uncovered=sum(each.uncovered for each in audits),
        uncovered_early=uncovered_early,
        skipped=scan.left_out,
        findings=run.log.findings(),
    )
