"""Folds records onto existing summaries. With none, that is plain summarizing."""

import heapq
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from ecp_tools.model import NEGATIVE_FLAGS, Page, SessionSummary, own_meta
from ecp_tools.sessions.grouping import Grouping
from ecp_tools.sessions.linking import link
from ecp_tools.sessions.spans import Spans
from ecp_tools.sessions.threads import Session, Surroundings, Thread
from ecp_tools.sessions.waves import first_ts

OnConflict: TypeAlias = Literal["keep", "rebuild", "believe-worse"]
"""Hold a contradicted summary back, recompute it, or extend whichever side shows more failures."""
Histories: TypeAlias = Mapping[str, Sequence[SessionSummary]]


@dataclass(frozen=True, slots=True)
class Conflict:
    """A summary that the records contradict."""

    id: str
    agent: str
    reason: str
    can_rebuild: bool
    """False once the session's first record has been rotated away."""
    held_back: int = 0
    """Its newer records, which the ledger has not taken."""


class Folded(NamedTuple):
    """The outcome for one agent."""

    summaries: list[SessionSummary]
    changes: Counter[str]
    """How many sessions were "added", "extended" and "rebuilt"."""
    conflicts: list[Conflict]


def fold(
    waves: Callable[[], Iterable[Page]],
    histories: Histories,
    grouping: Grouping,
    on_conflict: OnConflict,
) -> dict[str, Folded]:
    """The new history of every agent that has records. `waves` is called twice to rebuild."""
    agents = _feed(waves(), histories, grouping)
    dissolved = {agent: state.to_recompute(on_conflict) for agent, state in agents.items()}
    if any(dissolved.values()):
        ids = {session.document["id"] for sessions in dissolved.values() for session in sessions}
        rest = {name: [s for s in kept if s.id not in ids] for name, kept in histories.items()}
        for agent, state in _feed(waves(), rest, grouping).items():
            if dissolved[agent] and state.succeed(dissolved[agent], histories[agent]):
                if on_conflict == "believe-worse":  # the ledger is still wrong
                    state.unsettled = [each for each in dissolved[agent] if each.conflict]
                agents[agent] = state
    keep_conflicts = on_conflict != "believe-worse"
    return {agent: agents.pop(agent).result(keep_conflicts) for agent in list(agents)}


def _feed(waves: Iterable[Page], histories: Histories, grouping: Grouping) -> dict[str, "_Agent"]:
    agents: dict[str, _Agent] = {}
    for wave in waves:
        for agent, streams in wave.items():
            if agent not in agents:
                oldest = first_ts({agent: streams})
                agents[agent] = _Agent(agent, histories.get(agent, ()), grouping, oldest)
            for session_id, actions in grouping.regroup(streams).items():
                agents[agent].thread(session_id).feed(actions)
    for state in agents.values():
        state.finish()
    return agents


class _Agent:
    """One agent's threads, and its history around them."""

    def __init__(
        self, name: str, history: Sequence[SessionSummary], grouping: Grouping, oldest: int
    ) -> None:
        self._name = name
        self._existing = [Session(summary.to_dict(), summary) for summary in history]
        self._own: dict[str, list[Session]] = defaultdict(list)
        foreign = []
        for session, summary in zip(self._existing, history, strict=True):
            if own_meta(session.document):
                self._own[session.session_id].append(session)
            else:
                foreign.append((summary.session_start, summary.session_end))
        self._around = Surroundings(name, grouping, Spans(foreign), oldest)
        self._threads: dict[str, Thread] = {}
        self._finished: list[list[Session]] = []
        self._rebuilt: dict[Session, str] = {}
        self.unsettled: list[Session] = []

    def thread(self, session_id: str) -> Thread:
        if session_id not in self._threads:
            existing = self._own.get(session_id, ())
            self._threads[session_id] = Thread(session_id, existing, self._around)
        return self._threads[session_id]

    def finish(self) -> None:
        self._finished = [self._threads.pop(key).finish() for key in list(self._threads)]

    def to_recompute(self, on_conflict: OnConflict) -> list[Session]:
        disputed = [thread for thread in self._finished if any(each.conflict for each in thread)]
        whole = [s for thread in disputed for s in thread if s.original and s.has_first_record]
        if on_conflict == "believe-worse":
            return [session for session in whole if _hides_failures(session)]
        # Late records can move every later cut, so a thread is recomputed as far as it can be.
        return whole if on_conflict == "rebuild" else []

    def succeed(self, dissolved: list[Session], history: Sequence[SessionSummary]) -> bool:
        """Hand each dissolved summary's unknown fields to its heir. False if one has no heir."""
        threads = {thread[0].session_id: thread for thread in self._finished if thread}
        ids = {summary.id for summary in history}
        for old in dissolved:
            thread = threads.get(old.session_id, [])
            after = bisect_right(thread, old.order, key=_order)
            heir = thread[after - 1] if after else None
            if not heir or heir.is_held_back or heir.document["session_end"] < old.order[0]:
                return False
            if not heir.original and heir not in self._rebuilt:
                self._rebuilt[heir] = _inherit(heir, old, ids)
        return True

    def result(self, keep_conflicts: bool) -> Folded:
        conflicts = [
            Conflict(
                session.document["id"],
                self._name,
                session.conflict,
                session.has_first_record,
                session.new_records if keep_conflicts else 0,
            )
            for session in (*self.unsettled, *self._existing)
            if session.conflict
        ]
        existing, new = self._existing, sorted(self._new_sessions(), key=_order)
        if keep_conflicts:
            existing = [_reverted(s) if s.is_held_back else s for s in existing]
            new = [session for session in new if not session.is_held_back]
        changes = Counter(self._rebuilt.get(session, "added") for session in new)
        changes["extended"] += sum(session.new_records > 0 for session in existing)
        # A merge rather than a sort, since another writer's links need not follow start times.
        return Folded(list(link(list(heapq.merge(existing, new, key=_order)))), changes, conflicts)

    def _new_sessions(self) -> list[Session]:
        return [session for thread in self._finished for session in thread if not session.original]


def _order(session: Session) -> tuple[int, str]:
    return session.order


def _hides_failures(session: Session) -> bool:
    if not (session.original and session.replay):
        return False
    stated, found = session.original.flag_totals, session.replay["flag_totals"]
    return bool(sum(found[flag] - stated.get(flag, 0) for flag in NEGATIVE_FLAGS) > 0)


def _inherit(heir: Session, old: Session, ids: set[str]) -> str:
    """Carry over what the records cannot give, and name the change."""
    assert old.original
    carried = old.original.to_dict()
    carried["meta"].pop("confidence", None)
    if old.original.prev_session in ids:  # only a link to an archived summary is worth keeping
        del carried["prev_session"]
    heir.document = carried | heir.document | {"meta": carried["meta"] | heir.document["meta"]}
    if heir.order == old.order:  # linking tells from the id whether a tie was archived
        heir.document["id"] = old.original.id
    if old.conflict:
        return "rebuilt"
    return "same" if heir.document["record_count"] == old.original.record_count else "extended"


def _reverted(session: Session) -> Session:
    assert session.original
    return Session(session.original.to_dict(), session.original)
