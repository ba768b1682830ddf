"""Words the closing line of an audit, for all formats."""

from collections import Counter
from collections.abc import Iterator

from ecp_tools.api.audit import AuditResult
from ecp_tools.ledger.audit import AuditStatus
from ecp_tools.model.text import counted
from ecp_tools.reports.omissions import omission_clauses
from ecp_tools.reports.phrases import ignored_rules


def outcome(result: AuditResult) -> str:
    """Return "failed" or "passed", or "partly checked" if that is all that most sessions were."""
    if not result.ok:
        return "failed"
    return "partly checked" if 2 * result.unchecked > result.ledger_sessions else "passed"


def tally(result: AuditResult) -> str:
    """Say what the logs and the seals show, and how many sessions neither could check."""
    parts = list(_of_logs(result)) if result.logs_audited else []
    if result.seals:
        broken = sum(not seal.ok for seal in result.seals)
        seals = counted(len(result.seals), "seal")
        parts.append(f"{broken:,} of {seals} broken" if broken else f"{seals} intact")
    if result.is_ledger_damaged:
        parts.append("the ledger is damaged")
    if not result.logs_audited:
        parts.append("no logs were read")
    if result.unchecked:
        sessions = counted(result.ledger_sessions, "session")
        parts.append(f"{result.unchecked:,} of the ledger's {sessions} not checked")
    if result.failing_warnings:
        parts.append("--strict fails on the input's warnings")
    return "; ".join([*parts, *ignored_rules(result.not_counted.ignored)])


def _of_logs(result: AuditResult) -> Iterator[str]:
    statuses = Counter(session.status for session in result.sessions)
    counts = (f"{statuses[s]:,} {s}" for s in AuditStatus if statuses[s] or s == "verified")
    yield f"{counted(len(result.sessions), 'session')}: {', '.join(counts)}"
    yield from omission_clauses(result)
    if result.uncovered:
        yield f"{counted(result.uncovered, 'record')} in no summary"
    if result.uncovered_early:
        yield f"{result.uncovered_early:,} of them older than their agent's newest summary"
    if not (statuses[AuditStatus.VERIFIED] or statuses[AuditStatus.COUNTS_ONLY]):
        yield "nothing was proved by the records"
