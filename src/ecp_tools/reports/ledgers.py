"""Builds the reports of `ecp summarize`, `ecp seal` and `ecp audit`."""

from collections import Counter
from collections.abc import Iterator

from ecp_tools.api.audit import AuditResult
from ecp_tools.api.seal import SealResult
from ecp_tools.api.summarize import SummaryResult
from ecp_tools.ledger.audit import AuditedSession, AuditStatus
from ecp_tools.ledger.seals import AuditedSeal, SealChange
from ecp_tools.model.text import counted
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.summaries import POOLED_NAME
from ecp_tools.reports import phrases
from ecp_tools.reports.not_counted import describe_conflicts, describe_not_counted
from ecp_tools.reports.report import Item, Note, Report, State, Table, marked

_BROKEN_SEAL = (
    "The ledger is not as it was sealed, so do not rely on these sessions. An edit causes this, "
    "and so do a late record and archiving. The ledger's keeper should audit the sessions against "
    "their logs, and seal the period again only if they are right."
)


def summarize_report(result: SummaryResult, ledger: str | None, *, with_table: bool) -> Report:
    """Describe the summaries. The table is left out unless it is shown: a ledger may be huge."""
    return Report(
        command="summarize",
        title="Sessions",
        result=result,
        table=_sessions_table(result) if with_table else None,
        notes=list(update_notes(result, ledger)),
        not_counted=describe_not_counted(result, do_conflicts_fail=True),
        state=State.PASSED if result.ok else State.FAILED,
    )


def ledger_line(ledger: str, result: SummaryResult, report: Report) -> str:
    """Return the line that closes a run of `ecp summarize` with a ledger."""
    clauses = [ledger_update(result), report.closing]
    if result.is_new_ledger:
        clauses.append("started a new ledger")
    return f"{marked(ledger)}: {'; '.join(filter(None, clauses))}"


def ledger_update(result: SummaryResult) -> str:
    """Say what an update did with a ledger's sessions."""
    rebuilt = f", {result.rebuilt:,} rebuilt" if result.rebuilt else ""
    return (
        f"{counted(result.added, 'session')} added, {result.extended:,} extended{rebuilt}, "
        f"{result.unchanged:,} left alone"
    )


def update_notes(result: SummaryResult, ledger: str | None) -> Iterator[Note]:
    """Yield what the summaries could not take in, and what the ledger has lost."""
    yield from describe_conflicts(result.conflicts, ledger, do_fail=True)
    if result.pooled:
        pooled = counted(result.pooled, "session")
        yield Note(f'The rarest names of {pooled} are pooled as "{POOLED_NAME}".')
    if result.backup:
        yield Note(f"The old ledger is in {marked(str(result.backup))}.")


def _sessions_table(result: SummaryResult) -> Table:
    figures = ("Success", "Calls", "Delivery", "Hedged")
    rows = [
        [
            marked(summary.agent or "-"),
            phrases.minute(summary.session_start),
            phrases.success(summary.run_failures),
            f"{summary.record_count:,}",
            f"{summary.delivery_score:.2f}" if summary.record_count else "-",
            f"{summary.calibration_flag_rate:.2f}" if summary.record_count else "-",
        ]
        for summary in result.summaries
    ]
    return Table(("Agent", "Start (UTC)", *figures), rows, figures).without_blank("Success")


def seal_report(result: SealResult) -> Report:
    """Say how many sessions a new seal holds, and how many it leaves out."""
    sessions = counted(result.unsettled, "session")
    recent = f"Left out {sessions} that ended within --settle, as late records may still come."
    return Report(
        command="seal",
        title="Seal",
        result=result,
        notes=[Note(recent)] if result.unsettled else [],
        not_counted=describe_not_counted(result),
        summary=f"Sealed {counted(result.sessions, 'session')}, {_period(result.period)}",
    )


def audit_report(result: AuditResult) -> Report:
    """Describe each session that fails or was only counted, and what each seal shows."""
    changes = [change for seal in result.seals for change in seal.changes]
    failed = set(result.failed)
    only_counted = (each for each in result.sessions if each.status is AuditStatus.COUNTS_ONLY)
    outcome = "passed" if result.ok else "failed"
    # Records that were removed from the front look like rotation.
    has_rotated = any(each.status is AuditStatus.ROTATED for each in result.sessions)
    tolerated = 0 if has_rotated else result.ledger_sessions / 2
    if result.ok and result.unchecked > tolerated:
        outcome = "partly checked"
    return Report(
        command="audit",
        title="Audit",
        result=result,
        items=[
            *(_session(each, each.change, State.FAILED) for each in changes),
            *(_session(each, each.status, State.FAILED) for each in result.failed),
            *(_session(e, e.status, State.WARNING) for e in only_counted if e not in failed),
        ],
        notes=[Note(_BROKEN_SEAL, State.FAILED)] if changes else [],
        not_counted=describe_not_counted(result),
        coverage=[
            Note(f"The seal {marked(seal.path)} {_standing(seal)}", State.INFO)
            for seal in result.seals
        ],
        outcome=outcome,
        state=State.of(outcome),
        summary=_audit_tally(result),
    )


def _session(session: AuditedSession | SealChange, status: str, state: State) -> Item:
    name = (
        f"{status}: session {marked(session.id)} of {marked(session.agent)}, "
        f"started {phrases.minute(session.session_start)} UTC"
    )
    return Item(name, status, state, marked(session.reason or status))


def _audit_tally(result: AuditResult) -> str:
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
    return "; ".join(parts)


def _of_logs(result: AuditResult) -> Iterator[str]:
    statuses = Counter(session.status for session in result.sessions)
    counts = (f"{statuses[s]:,} {s}" for s in AuditStatus if statuses[s] or s == "verified")
    yield f"{counted(len(result.sessions), 'session')}: {', '.join(counts)}"
    if result.uncovered:
        yield f"{counted(result.uncovered, 'record')} in no summary"
    if result.uncovered_early:
        yield f"{result.uncovered_early:,} of them older than their agent's newest summary"
    if not (statuses[AuditStatus.VERIFIED] or statuses[AuditStatus.COUNTS_ONLY]):
        yield "nothing was proved by the records"


def _standing(seal: AuditedSeal) -> str:
    """Say what one seal shows of the ledger."""
    if seal.period is None:
        return "was not signed by the given key, or was changed since. It proves nothing."
    parts = [f"{counted(seal.intact, 'session')} as sealed"]
    if seal.went_on:
        parts.append(f"{seal.went_on:,} grown outside the period, and checked by daily totals only")
    if seal.changes:
        parts.append(f"{len(seal.changes):,} changed")
    if seal.is_last_day_open:
        parts.append(
            "sealed before the period's last day was over, so that day's totals may have grown"
        )
    return f"covers {_period(seal.period)}: {'; '.join(parts)}."


def _period(period: tuple[int, int]) -> str:
    start, end = period
    until = phrases.day_and_time(end) if (end + 1) % DAY_MS else phrases.day(end)
    return f"{phrases.day(start)} to {until}" if start else f"everything up to {until}"
