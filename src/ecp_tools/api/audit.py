"""Offers `ecp audit` as a function."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from typing import Unpack

from ecp_tools.api.inputs import COLLECT_ACTIONS, InputOptions, InputRun, read_ledger
from ecp_tools.api.run import Result, name_of_input
from ecp_tools.api.seal import open_seal
from ecp_tools.checks.scan import Scan
from ecp_tools.ledger.audit import (
    PROVEN,
    AgentAudit,
    AuditedSession,
    AuditStatus,
    audit_all,
    better_of,
)
from ecp_tools.ledger.seals import AuditedSeal, Seal, audit_seal
from ecp_tools.model import rules
from ecp_tools.model.errors import InvalidValueError
from ecp_tools.model.not_counted import NotCounted
from ecp_tools.model.times import to_milliseconds
from ecp_tools.protocol.summaries import Histories
from ecp_tools.reading.discovery import Paths, discover, each_of
from ecp_tools.reading.files import Source, StrPath, each_path, excluding
from ecp_tools.reading.inputs import find_inputs
from ecp_tools.reading.keys import load_key


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditResult(Result):
    """What the records show of each summary, by agent and time, and what the seals show."""

    ok: bool
    sessions: tuple[AuditedSession, ...]
    failed: tuple[AuditedSession, ...]
    """Those of `sessions` whose status fails the audit."""
    uncovered: int
    """Records that no summary covers."""
    uncovered_early: int
    """Those of them that precede the start of their agent's newest summary, and so fail."""
    seals: tuple[AuditedSeal, ...] = ()
    logs_audited: bool = True
    ledger_sessions: int = 0
    unchecked: int = 0
    """The ledger's sessions that were compared neither with records nor with a seal."""
    is_ledger_damaged: bool = False
    """Only an audit with seals goes on to compare what is left, and it leaves the logs unread."""
    failing_warnings: int = 0
    """How many warnings fail the audit. Only a strict one has any."""


def audit(
    ledger: StrPath,
    paths: Paths = (),
    *,
    since: datetime | timedelta | None = None,
    seals: Iterable[StrPath] = (),
    seal_keys: Iterable[StrPath] = (),
    skip_invalid: bool = False,
    **options: Unpack[InputOptions],
) -> AuditResult:
    """Prove a ledger's summaries against raw records, against seals, or both.

    An audit of records that proves no summary is never `ok`. With `since`, a time or an age, only
    sessions from then on are held against the records, and the logs must reach back that far.
    """
    run = InputRun(options)
    opened, given = _open_seals(each_path(seals), each_path(seal_keys)), list(each_of(paths))
    stored = discover(ledger)
    known = read_ledger(stored, run, may_be_damaged=bool(opened))
    summaries = list(chain.from_iterable(known.histories.values()))
    run.require_some(summaries or opened, f"no summaries in {name_of_input(stored)}")
    by_seal = [audit_seal(path, seal, summaries) for path, seal in opened.items()]
    audited_seals = tuple(audited for audited, _ in by_seal)
    logs_audited = bool(given or not opened) and not known.is_damaged
    audits: list[AgentAudit] = []
    not_counted = run.not_counted()
    if logs_audited:
        logs = excluding(run.take(find_inputs(given)), [*stored, *discover(list(opened))])
        audits, not_counted = _audit_logs(logs, known.histories, since, run, skip_invalid)
    passing = {AuditStatus.VERIFIED} if run.strict else set(PROVEN)
    if not run.strict and since is None:
        passing.add(AuditStatus.ROTATED)
    sessions = tuple(session for each in audits for session in each.sessions)
    failed = tuple(session for session in sessions if session.status not in passing)
    uncovered_early = sum(each.uncovered_early for each in audits)
    lacks_proof = logs_audited and not any(session.status in PROVEN for session in sessions)
    holds = not (lacks_proof or failed or uncovered_early or known.is_damaged)
    checked = {session.id for session in sessions if session.status is not AuditStatus.ROTATED}
    checked.update(*(compared for _, compared in by_seal))
    return AuditResult(
        ok=holds and all(seal.ok for seal in audited_seals) and not run.failing_warnings,
        sessions=sessions,
        failed=failed,
        uncovered=sum(each.uncovered for each in audits),
        uncovered_early=uncovered_early,
        not_counted=not_counted,
        findings=run.log.findings(),
        seals=audited_seals,
        logs_audited=logs_audited,
        ledger_sessions=len(summaries),
        unchecked=sum(summary.id not in checked for summary in summaries),
        is_ledger_damaged=known.is_damaged,
        failing_warnings=run.failing_warnings,
    )


def _open_seals(paths: list[StrPath], keys: list[StrPath]) -> dict[str, Seal | None]:
    if paths and not keys:
        raise InvalidValueError("anyone can make a seal, so --seal needs --seal-key PUBLIC.pem")
    if keys and not paths:
        raise InvalidValueError("--seal-key is given, but no --seal to verify with it")
    trusted = list(map(load_key, keys))
    return {os.fspath(path): open_seal(path, trusted) for path in paths}


def _audit_logs(
    logs: list[Source],
    known: Histories,
    since: datetime | timedelta | None,
    run: InputRun,
    skip_invalid: bool,
) -> tuple[list[AgentAudit], NotCounted]:
    with run.scan_input(logs, COLLECT_ACTIONS._replace(invalid_details="count and warn")) as scan:
        if not skip_invalid:
            run.require_no_errors()
        run.require_some(scan.records, f"no action records in {name_of_input(logs)}")
        scan.tie_scores()
        since_ms = 0 if since is None else to_milliseconds(since)
        by_agent = audit_all(scan, known, since_ms)
        if scan.partly_counted and (skip_invalid or run.log.is_ignored(rules.SCHEMA_VIOLATION)):
            _allow_for_skipped_records(by_agent, scan, known, since_ms)
    return [by_agent[agent] for agent in sorted(by_agent)], run.not_counted(scan)


def _allow_for_skipped_records(
    audits: dict[str, AgentAudit], scan: Scan, known: Histories, since: int
) -> None:
    """Accept sessions that lack the records with an invalid detail, as --skip-invalid made them."""
    without = audit_all(scan, known, since, dropping=scan.partly_counted)
    best = {agent: better_of(audits[agent], each) for agent, each in without.items()}
    helped = {agent for agent, each in audits.items() if best.get(agent) != each}
    audits.update(best)
    partly_counted = scan.actions_with(scan.partly_counted)
    scan.leave_out({action.fingerprint for agent, action in partly_counted if agent in helped})
