"""Proves summaries against the records that they claim to total."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from ecp_tools.model import Action, JsonObject, Page, SessionSummary, Streams, own_meta
from ecp_tools.sessions.grouping import Grouping, fingerprint_of, time_of
from ecp_tools.sessions.ledger import Histories
from ecp_tools.sessions.threads import split_covered
from ecp_tools.sessions.totals import empty_summary, extend, first_difference, stated_digest

_EVERYTHING = Grouping(by="gap")


class AuditStatus(StrEnum):
    """What the records show of one summary."""

    VERIFIED = "verified"
    COUNTS_ONLY = "counts-only"
    ROTATED = "rotated"
    MISSING = "missing"
    MISMATCH = "mismatch"


@dataclass(frozen=True, slots=True)
class AuditedSession:
    """One summary's status, and for anything but `verified` the reason."""

    id: str
    agent: str
    session_start: int
    status: AuditStatus
    reason: str | None


class AgentAudit(NamedTuple):
    """The outcome for one agent."""

    sessions: list[AuditedSession]
    uncovered: int
    uncovered_early: int
    """Uncovered records that precede the start of the agent's newest summary."""


def audit_agents(
    waves: Iterable[Page], histories: Histories, oldest_in_input: int | None, since: int
) -> dict[str, AgentAudit]:
    """Audit every agent that has summaries or records, from `since` on."""
    auditors = {agent: _Auditor(agent, history, since) for agent, history in histories.items()}
    for wave in waves:
        for agent, streams in wave.items():
            if agent not in auditors:
                auditors[agent] = _Auditor(agent, (), since)
            auditors[agent].feed(streams)
    return {agent: auditor.result(oldest_in_input) for agent, auditor in auditors.items()}


class _Claim:
    """A summary, and what the records in its span add up to."""

    def __init__(self, agent: str, summary: SessionSummary) -> None:
        self.agent, self.summary = agent, summary
        self.document = summary.to_dict()
        self.meta = own_meta(self.document)
        self.grouping = Grouping.from_json(self.meta["grouping"]) if self.meta else _EVERYTHING
        self.session_id = self.meta.get("session_id", "") if self.meta else ""
        self.replay: JsonObject | None = None

    def take(self, actions: list[Action]) -> list[Action]:
        """Add the actions that it covers to the replay, and return them."""
        first = bisect_left(actions, self.summary.session_start, key=time_of)
        covered = actions[first : bisect_right(actions, self.summary.session_end, key=time_of)]
        if self.meta:
            listed, unlisted = split_covered(self.document, covered)
            # Beside all the listed records, others in the last millisecond are simply newer.
            at_end = len(listed) - bisect_left(listed, self.summary.session_end, key=time_of)
            if not unlisted or at_end == len(self.meta["end_fingerprints"]):
                covered = listed
        if covered:
            if self.replay is None:
                start = time_of(covered[0])
                self.replay = empty_summary(self.agent, self.session_id, self.grouping, start)
            extend(self.replay, covered)
        return covered

    def verdict(self, oldest: int | None) -> tuple[AuditStatus, str | None]:
        if oldest is not None and self._began_before(oldest):
            return AuditStatus.ROTATED, "it began before the oldest record that was given"
        if self.summary.agent is None:
            return AuditStatus.MISSING, "it names no agent, so no record can be tied to it"
        if self.replay is None:
            return AuditStatus.MISSING, f"none of its {self.summary.record_count} records is here"
        if difference := first_difference(self.document, self.replay):
            return AuditStatus.MISMATCH, difference
        if stated_digest(self.document) is None:
            return AuditStatus.COUNTS_ONLY, "it has no digest to prove the records' content"
        return AuditStatus.VERIFIED, None

    def _began_before(self, oldest: int) -> bool:
        start = self.summary.session_start
        if start != oldest or self.meta is None:
            return start < oldest
        replay = self.replay
        found = (
            replay["meta"]["records_at_start"] if replay and replay["session_start"] == start else 0
        )
        return bool(found < self.meta["records_at_start"])


class _Auditor:
    def __init__(self, agent: str, history: Sequence[SessionSummary], since: int) -> None:
        self._since = since
        self._claims = [_Claim(agent, summary) for summary in history]
        self._groupings = {claim.grouping for claim in self._claims}
        self._upcoming = deque(sorted(self._claims, key=lambda claim: claim.summary.session_start))
        self._open: list[_Claim] = []
        self._newest_start = max((summary.session_start for summary in history), default=-1)
        self._oldest: int | None = None
        self._uncovered = self._uncovered_early = 0

    def feed(self, streams: Streams) -> None:
        everything = _EVERYTHING.regroup(streams)[""]
        if self._oldest is None:
            self._oldest = time_of(everything[0])
        # Only the claims that this wave's span touches are looked at, which keeps time linear.
        while self._upcoming and self._upcoming[0].summary.session_start <= time_of(everything[-1]):
            self._open.append(self._upcoming.popleft())
        self._open = [c for c in self._open if c.summary.session_end >= time_of(everything[0])]

        uncovered = {fingerprint_of(action): time_of(action) for action in everything}
        threads = {grouping: grouping.regroup(streams) for grouping in self._groupings}
        for grouping, regrouped in threads.items():
            if grouping.exclude_flags:  # left out on purpose, so no summary owes them a place
                kept = {fingerprint_of(action) for each in regrouped.values() for action in each}
                uncovered = {key: ts for key, ts in uncovered.items() if key in kept}
        for claim in self._open:
            for action in claim.take(threads[claim.grouping].get(claim.session_id, [])):
                uncovered.pop(fingerprint_of(action), None)
        times = [ts for ts in uncovered.values() if ts >= self._since]
        self._uncovered += len(times)
        self._uncovered_early += sum(ts < self._newest_start for ts in times)

    def result(self, oldest_in_input: int | None) -> AgentAudit:
        oldest = oldest_in_input if self._oldest is None else self._oldest
        sessions = [
            AuditedSession(c.summary.id, c.agent, c.summary.session_start, *c.verdict(oldest))
            for c in self._claims
            if c.summary.session_start >= self._since
        ]
        return AgentAudit(sessions, self._uncovered, self._uncovered_early)
