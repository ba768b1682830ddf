"""Proves summaries against the records that they claim to total.

Only the summaries that overlap the current time slice are held open, so time and memory grow in
step with the input.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from itertools import chain
from typing import NamedTuple

from ecp_tools.checks.scan import Scan
from ecp_tools.checks.spilling import SpilledActions, partition_of, time_slices
from ecp_tools.ledger.comparison import SummaryCheck
from ecp_tools.model.actions import ActionsBySession
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import (
    Histories,
    OwnSummary,
    SessionSummary,
    inherited_until,
    start_of,
)

_ALL_RECORDS = Grouping(by="gap")


class AuditStatus(StrEnum):
    """What the records show of one summary."""

    VERIFIED = "verified"
    COUNTS_ONLY = "counts-only"
    ROTATED = "rotated"
    MISSING = "missing"
    MISMATCH = "mismatch"


PROVEN = frozenset({AuditStatus.VERIFIED, AuditStatus.COUNTS_ONLY})


@dataclass(frozen=True, slots=True)
class AuditedSession:
    """One summary's status, and for anything but `verified` the reason."""

    id: str
    agent: str
    session_start: int
    status: AuditStatus
    reason: str | None


class AuditedHistory(NamedTuple):
    """One agent's summaries in order of their starts, and what must be known of them up front."""

    summaries: Iterable[SessionSummary] = ()
    groupings: frozenset[Grouping] = frozenset()
    newest_start: int = -1
    inherited_until: int = 0


class AgentAudit(NamedTuple):
    """The outcome for one agent."""

    sessions: list[AuditedSession]
    uncovered: int
    uncovered_early: int
    """Uncovered records that precede the start of the agent's newest summary."""


def _grouping_of(summary: SessionSummary) -> Grouping:
    """Return how to group records for a summary. An external one covers all in its span."""
    return summary.grouping if isinstance(summary, OwnSummary) else _ALL_RECORDS


def audit_all(
    scan: Scan, histories: Histories, since: int, dropping: Iterable[bytes] = ()
) -> dict[str, AgentAudit]:
    """Return the audit of each agent, without the actions whose fingerprints are in `dropping`."""
    shares: dict[int, dict[str, AuditedHistory]] = defaultdict(dict)
    for agent, history in histories.items():
        by_start = sorted(history, key=start_of)
        # This spares a worker from holding a long history all at once.
        put_aside = scan.workers.scratch.put_sequence(by_start)
        groupings, newest_start = frozenset(map(_grouping_of, history)), start_of(by_start[-1])
        shares[partition_of(agent)][agent] = AuditedHistory(
            put_aside, groupings, newest_start, inherited_until(history)
        )
    numbers = sorted({*scan.spilled, *shares})
    partitions = [(scan.spilled.get(number, []), shares[number]) for number in numbers]
    oldest = min((each.first_ts for spilled, _ in partitions for each in spilled), default=None)
    work = partial(_audit_partition, frozenset(scan.dropped.union(dropping)), oldest, since)
    return dict(item for result in scan.workers.map(work, partitions) for item in result.items())


def _audit_partition(
    dropped: frozenset[bytes],
    oldest_in_input: int | None,
    since: int,
    partition: tuple[list[SpilledActions], dict[str, AuditedHistory]],
) -> dict[str, AgentAudit]:
    """Audit every agent that has summaries or records, from `since` on."""
    spilled, histories = partition
    auditors = {agent: _Auditor(agent, history, since) for agent, history in histories.items()}
    for by_agent in time_slices(spilled, dropped):
        for agent, by_session in by_agent.items():
            if agent not in auditors:
                auditors[agent] = _Auditor(agent, AuditedHistory(), since)
            auditors[agent].feed(by_session)
    return {agent: auditor.finish(oldest_in_input) for agent, auditor in auditors.items()}


def better_of(first: AgentAudit, second: AgentAudit) -> AgentAudit:
    """Combine two audits of one agent, taking from the second what only it proves."""
    proven = {each.id: each for each in second.sessions if each.status in PROVEN}
    return AgentAudit(
        [each if each.status in PROVEN else proven.get(each.id, each) for each in first.sessions],
        min(first.uncovered, second.uncovered),
        min(first.uncovered_early, second.uncovered_early),
    )


class _Auditor:
    """Audits one agent, whose actions arrive in order of time."""

    def __init__(self, agent: str, history: AuditedHistory, since: int) -> None:
        self._agent, self._history, self._since = agent, history, since
        self._upcoming = iter(history.summaries)
        self._next = next(self._upcoming, None)
        self._open: list[SummaryCheck] = []
        self._audited: list[AuditedSession] = []
        self._oldest: int | None = None
        self._uncovered = self._uncovered_early = 0

    def feed(self, by_session: ActionsBySession) -> None:
        """Hold the next time slice against the summaries that overlap it."""
        until = self._history.inherited_until
        by_session = {
            key: [a for a in actions if not (a.kind and a.revision and a.ts <= until)]
            for key, actions in by_session.items()
        }
        if not (everything := _ALL_RECORDS.regroup(by_session)[""]):
            return
        if self._oldest is None:
            self._oldest = everything[0].ts
        selections = {}
        owed = everything  # what was excluded on purpose needs no summary
        for grouping in self._history.groupings:
            regrouped = grouping.regroup(by_session)
            selections[grouping] = {key: grouping.counted(each) for key, each in regrouped.items()}
            owed = grouping.counted(owed)
        uncovered = {action.fingerprint: action.ts for action in owed}

        was_open, self._open, newest = self._open, [], everything[-1].ts
        for check in chain(was_open, self._begin_checks(until=newest)):
            line = check.line
            session_id = line.session_id if isinstance(line, OwnSummary) else ""
            for action in check.take(selections[_grouping_of(line)].get(session_id, [])):
                uncovered.pop(action.fingerprint, None)
            if line.session_end > newest:
                self._open.append(check)
            else:
                self._close(check)

        times = [ts for ts in uncovered.values() if ts >= self._since]
        self._uncovered += len(times)
        self._uncovered_early += sum(ts < self._history.newest_start for ts in times)

    def finish(self, oldest_in_input: int | None) -> AgentAudit:
        """Judge the remaining summaries, and return the outcome."""
        if self._oldest is None:
            self._oldest = oldest_in_input
        for check in chain(self._open, self._begin_checks(until=math.inf)):
            self._close(check)
        sessions = sorted(self._audited, key=lambda session: session.session_start)
        return AgentAudit(sessions, self._uncovered, self._uncovered_early)

    def _begin_checks(self, until: float) -> Iterable[SummaryCheck]:
        while self._next and self._next.session_start <= until:
            yield SummaryCheck(self._next)
            self._next = next(self._upcoming, None)

    def _close(self, check: SummaryCheck) -> None:
        line = check.line
        if line.session_start >= self._since:
            session = line.id, self._agent, line.session_start
            self._audited.append(AuditedSession(*session, *_judge(check, self._oldest)))


def _judge(check: SummaryCheck, oldest: int | None) -> tuple[AuditStatus, str | None]:
    if oldest is not None and _began_before(check, oldest):
        if check.has_found_any and (excess := check.excess()).records:
            return AuditStatus.MISMATCH, excess.describe()
        return AuditStatus.ROTATED, "it began before the oldest record that was given"
    if check.line.agent is None:
        return AuditStatus.MISSING, "it names no agent, so no record can be tied to it"
    if not check.has_found_any:
        return AuditStatus.MISSING, f"none of its {check.line.record_count} records is here"
    if difference := check.difference():
        return AuditStatus.MISMATCH, difference
    if check.stated_digest is None:
        return AuditStatus.COUNTS_ONLY, "it has no digest to prove the records' content"
    if check.is_imported_anew:
        return AuditStatus.COUNTS_ONLY, "an earlier release imported its records, with other hashes"
    return AuditStatus.VERIFIED, None


def _began_before(check: SummaryCheck, oldest: int) -> bool:
    """Say whether the session's first record is older than the logs, even within a millisecond."""
    start = check.line.session_start
    if start == oldest and check.stated:
        return check.found_at_start < check.stated.records_at_start
    return start < oldest
