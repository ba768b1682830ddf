"""Folds records onto existing summaries. With none, that is plain summarizing."""

import heapq
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal, NamedTuple, TypeAlias

from ecp_tools.model import Page, SessionSummary, own_meta
from ecp_tools.sessions.grouping import Grouping
from ecp_tools.sessions.linking import link
from ecp_tools.sessions.threads import Session, Thread

OnConflict: TypeAlias = Literal["keep", "rebuild", "extend"]
Histories: TypeAlias = Mapping[str, Sequence[SessionSummary]]


@dataclass(frozen=True, slots=True)
class Conflict:
    """A summary that the records contradict."""

    id: str
    agent: str
    reason: str
    can_rebuild: bool
    """False once the session's first record has been rotated away."""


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
    if on_conflict == "rebuild":
        dissolved = {agent: state.rebuildable() for agent, state in agents.items()}
        if any(dissolved.values()):
            ids = {s.document["id"] for sessions in dissolved.values() for s in sessions}
            rest = {name: [s for s in kept if s.id not in ids] for name, kept in histories.items()}
            for agent, state in _feed(waves(), rest, grouping).items():
                if dissolved[agent] and state.succeed(dissolved[agent], histories[agent]):
                    agents[agent] = state
    keep_conflicts = on_conflict != "extend"
    return {agent: agents.pop(agent).result(keep_conflicts) for agent in list(agents)}


def _feed(waves: Iterable[Page], histories: Histories, grouping: Grouping) -> dict[str, "_Agent"]:
    agents: dict[str, _Agent] = {}
    for wave in waves:
        for agent, streams in wave.items():
            if agent not in agents:
                agents[agent] = _Agent(agent, histories.get(agent, ()), grouping)
            for session_id, actions in grouping.regroup(streams).items():
                agents[agent].thread(session_id).feed(actions)
    for state in agents.values():
        state.finish()
    return agents


class _Agent:
    """One agent's threads, and its history around them."""

    def __init__(self, name: str, history: Sequence[SessionSummary], grouping: Grouping) -> None:
        self._name, self._grouping = name, grouping
        self._existing = [Session(summary.to_dict(), summary) for summary in history]
        self._own: dict[str, list[Session]] = defaultdict(list)
        foreign = []
        for session, summary in zip(self._existing, history, strict=True):
            if own_meta(session.document):
                self._own[session.session_id].append(session)
            else:
                foreign.append((summary.session_start, summary.session_end))
        self._is_foreign = _within_any(foreign)
        self._threads: dict[str, Thread] = {}
        self._finished: list[list[Session]] = []
        self._rebuilt: dict[Session, str] = {}

    def thread(self, session_id: str) -> Thread:
        if session_id not in self._threads:
            existing = self._own.get(session_id, ())
            self._threads[session_id] = Thread(
                self._name, session_id, self._grouping, existing, self._is_foreign
            )
        return self._threads[session_id]

    def finish(self) -> None:
        self._finished = [self._threads.pop(key).finish() for key in list(self._threads)]

    def rebuildable(self) -> list[Session]:
        """Late records can move every later cut, so a thread is recomputed as far as it can be."""
        return [
            session
            for thread in self._finished
            if any(session.conflict for session in thread)
            for session in thread
            if session.original and session.has_first_record
        ]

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
            Conflict(session.document["id"], self._name, session.conflict, session.has_first_record)
            for session in self._existing
            if session.conflict
        ]
        existing, new = self._existing, sorted(self._new_sessions(), key=_order)
        if keep_conflicts:
            existing = [_reverted(s) if s.is_held_back else s for s in existing]
            new = [session for session in new if not session.is_held_back]
        changes = Counter(self._rebuilt.get(session, "added") for session in new)
        changes["extended"] += sum(session.has_new_records for session in existing)
        # A merge rather than a sort, since another writer's links need not follow start times.
        return Folded(list(link(list(heapq.merge(existing, new, key=_order)))), changes, conflicts)

    def _new_sessions(self) -> list[Session]:
        return [session for thread in self._finished for session in thread if not session.original]


def _order(session: Session) -> tuple[int, str]:
    return session.order


def _inherit(heir: Session, old: Session, ids: set[str]) -> str:
    """Carry over what the records cannot give, and name the change."""
    assert old.original
    carried = old.original.to_dict()
    carried["meta"].pop("confidence", None)
    if old.original.prev_session in ids:  # only a link to an archived summary is worth keeping
        del carried["prev_session"]
    heir.document = carried | heir.document | {"meta": carried["meta"] | heir.document["meta"]}
    if old.conflict:
        return "rebuilt"
    return "same" if heir.document["record_count"] == old.original.record_count else "extended"


def _reverted(session: Session) -> Session:
    assert session.original
    return Session(session.original.to_dict(), session.original)


def _within_any(spans: list[tuple[int, int]]) -> Callable[[int], bool]:
    spans.sort()
    starts = [start for start, _ in spans]
    latest_ends = [-1, *accumulate((end for _, end in spans), max)]
    return lambda ts: ts <= latest_ends[bisect_right(starts, ts)]
