"""A thread is an agent's records with one session id: a session, or a run of them cut by time."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from ecp_tools.model import Action, JsonObject, SessionSummary
from ecp_tools.protocol.hashing import hash_text
from ecp_tools.sessions.grouping import Grouping, fingerprint_of, time_of
from ecp_tools.sessions.spans import Spans
from ecp_tools.sessions.totals import empty_summary, extend, first_difference


class Session:
    """A summary on its way through an update."""

    def __init__(self, document: JsonObject, original: SessionSummary | None = None) -> None:
        self.document = document
        self.original = original
        self.conflict: str | None = None
        self.is_held_back = False
        """Its new records bear on a conflict, so a ledger must not take them yet."""
        self.replay: JsonObject | None = None
        """What the records inside the original's span add up to."""
        self.starts_in_input = False
        """It has a record in its first millisecond, and the agent has older ones."""

    @property
    def session_id(self) -> str:
        """The session id in its `meta`, or ""."""
        stated = self.document.get("meta", {}).get("session_id")
        return stated if isinstance(stated, str) else ""

    @property
    def order(self) -> tuple[int, str]:
        """Ruling 16."""
        return int(self.document["session_start"]), self.session_id

    @property
    def new_records(self) -> int:
        """How many records this update adds to it."""
        return int(self.document["record_count"]) - (
            self.original.record_count if self.original else 0
        )

    @property
    def has_first_record(self) -> bool:
        """Whether the input reaches back to its start, so that it can be checked."""
        stated = self.document["meta"]["records_at_start"]
        if self.original and self.original.session_start == self.original.session_end:
            stated = self.original.record_count
        found = self.replay["meta"]["records_at_start"] if self.replay else 0
        return self.starts_in_input or bool(found >= stated)


class Surroundings(NamedTuple):
    """What all of an agent's threads share."""

    agent: str
    grouping: Grouping
    foreign: Spans
    oldest: int
    """When its oldest record in the input happened."""


def split_covered(summary: JsonObject, actions: list[Action]) -> tuple[list[Action], list[Action]]:
    """Of actions from one of our summaries' start on: those that it covers, and those after."""
    last = bisect_left(actions, summary["session_end"], key=time_of)
    beyond = bisect_right(actions, summary["session_end"], key=time_of)
    listed = set(summary["meta"]["end_fingerprints"])
    covered = actions[:last]
    after: list[Action] = []
    for action in actions[last:beyond]:
        (covered if hash_text(fingerprint_of(action)) in listed else after).append(action)
    return covered, after + actions[beyond:]


class Thread:
    """Folds actions, given in order of time, onto the sessions that a ledger already has."""

    def __init__(self, session_id: str, existing: Iterable[Session], around: Surroundings) -> None:
        self._session_id = session_id
        self._agent, self._grouping, self._foreign, self._oldest = around
        self._upcoming = deque(sorted(existing, key=lambda session: session.order))
        self._reached: list[Session] = []

    def feed(self, actions: list[Action]) -> None:
        """Take the next actions."""
        while actions and self._upcoming:
            start = self._upcoming[0].document["session_start"]
            before = bisect_left(actions, start, key=time_of)
            if before == len(actions):
                break
            self._add(actions[:before])
            actions = actions[before:]
            self._reached.append(reached := self._upcoming.popleft())
            reached.starts_in_input = self._oldest < start == time_of(actions[0])
        self._add(actions)

    def finish(self) -> list[Session]:
        """All its sessions, with those that the records contradict marked."""
        sessions = [*self._reached, *self._upcoming]
        for session in sessions:
            if session.original and session.has_first_record:
                session.conflict = (
                    first_difference(session.original.to_dict(), session.replay)
                    if session.replay
                    else "other records stand in the place of its own"
                )
                session.is_held_back = session.conflict is not None
        for earlier, later in pairwise(sessions):
            if later.original and earlier.new_records and self._runs_into(earlier, later):
                later.conflict = later.conflict or "records from before its start arrived late"
                earlier.is_held_back = later.is_held_back = True
        return sessions

    def _add(self, actions: list[Action]) -> None:
        at = 0
        if actions and self._reached:
            current = self._reached[-1]
            if current.original and time_of(actions[0]) <= current.original.session_end:
                covered, actions = split_covered(current.original.to_dict(), actions)
                self._replay(current, covered)
            at = self._extend(current.document, actions, at)
        while at < len(actions):
            start = time_of(actions[at])
            if self._foreign.next_covered(start) == start:
                at += 1
            else:
                self._reached.append(Session(self._empty(start)))
                at = self._extend(self._reached[-1].document, actions, at)

    def _extend(self, document: JsonObject, actions: list[Action], at: int) -> int:
        start, end = document["session_start"], document["session_end"]
        stop = self._grouping.reach(self._session_id, start, end, actions, at)
        # Another writer's summary ends ours, or both would count the records in its span.
        stop = bisect_left(actions, self._foreign.next_covered(end), at, stop, key=time_of)
        if stop > at:
            extend(document, actions[at:stop])
        return stop

    def _replay(self, session: Session, covered: list[Action]) -> None:
        if covered:
            session.replay = session.replay or self._empty(session.document["session_start"])
            extend(session.replay, covered)

    def _runs_into(self, earlier: Session, later: Session) -> bool:
        """Whether a single run would have made one session of the two."""
        start, end = earlier.document["session_start"], earlier.document["session_end"]
        is_parted = self._foreign.next_covered(end) <= later.order[0]
        return not is_parted and self._grouping.continues(
            self._session_id, start, end, later.order[0]
        )

    def _empty(self, start: int) -> JsonObject:
        return empty_summary(self._agent, self._session_id, self._grouping, start)
