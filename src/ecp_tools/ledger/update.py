"""Updates the summaries of several agents with a run's records. With no ledger, it summarizes.

Only the session ids that are named in a history are folded again. A rebuild reads the records a
second time, and is given up where a given record would be left without a summary.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ecp_tools.checks.spilling import first_ts
from ecp_tools.ledger.builder import AgentContext
from ecp_tools.ledger.contradictions import Contradictions
from ecp_tools.ledger.external import ExternalSummaries
from ecp_tools.ledger.session_update import SessionHistory, SessionUpdate, UpdatedSessions
from ecp_tools.model.actions import Action, ActionsByAgent, ActionsBySession, SessionKey, time_of
from ecp_tools.model.not_counted import Conflict
from ecp_tools.model.text import counted
from ecp_tools.protocol.actions import FAILURE_FLAGS
from ecp_tools.protocol.hashing import summary_id
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import MAX_KEY_LENGTH, SessionSummary, line_at, start_of


class UpdateOptions(NamedTuple):
    """How one run updates summaries."""

    grouping: Grouping
    latest_ts: int
    """Records dated after this time are in the future, and are left out."""
    has_memory: bool
    """Whether the ledger is kept with a memory."""
    settle_ms: int | None = None
    """How far back from an agent's newest record to remember. None remembers nothing."""
    rebuild: bool = False


class AgentHistory(NamedTuple):
    """What an update needs of one agent's past."""

    sessions: Mapping[str, SessionHistory]
    """For each session id that the run touches."""
    external: Sequence[SessionSummary]
    settle_before: float
    oldest_copy: float = math.inf
    """The time of the oldest given record in the sessions that are passed over as copies."""


class UpdatedAgent(NamedTuple):
    """The outcome for one agent."""

    sessions: dict[str, UpdatedSessions]
    rebuilt: dict[str, Contradictions]
    """For each session id that was rebuilt, what the rebuild settled."""
    contradictions: Contradictions
    """Those that concern none of our own summaries."""
    future_records: int
    future_failures: int


def update_agents(
    slices: Callable[[], Iterable[ActionsByAgent]],
    histories: Mapping[str, AgentHistory],
    options: UpdateOptions,
) -> dict[str, UpdatedAgent]:
    """Update the agents in `histories`. A rebuild calls `slices` twice."""
    updated = dict(_fold(slices(), histories, options))
    if options.rebuild and (rebuilds := dict(_histories_to_rebuild(histories, updated))):
        for agent, second in _fold(slices(), rebuilds, options):
            for session_id, history in rebuilds[agent].sessions.items():
                rebuilt, first = second.sessions[session_id], updated[agent]
                plain = first.sessions[session_id]
                if _places_every_record(history, plain, rebuilt):
                    first.rebuilt[session_id] = plain.contradictions
                    first.sessions[session_id] = rebuilt
                else:
                    first.sessions[session_id] = _beyond_rebuilding(plain)
    return updated


def _fold(
    slices: Iterable[ActionsByAgent], histories: Mapping[str, AgentHistory], options: UpdateOptions
) -> Iterator[tuple[str, UpdatedAgent]]:
    updates: dict[str, _AgentUpdate] = {}
    for by_agent in slices:
        for agent in by_agent.keys() & histories.keys():
            if agent not in updates:
                oldest = first_ts(by_agent[agent])
                updates[agent] = _AgentUpdate(agent, histories[agent], options, oldest)
            updates[agent].feed(by_agent[agent])
    for agent, history in histories.items():
        update = updates.pop(agent, None) or _AgentUpdate(agent, history, options, math.inf)
        yield agent, update.finish()


class _AgentUpdate:
    """Deals one agent's actions out to its session ids."""

    def __init__(
        self, agent: str, history: AgentHistory, options: UpdateOptions, oldest_given: float
    ) -> None:
        self._agent, self._histories = agent, history.sessions
        self._context = AgentContext(
            options.grouping,
            ExternalSummaries(agent, history.external, options.grouping),
            min(oldest_given, history.oldest_copy),
            history.settle_before,
            options.has_memory,
        )
        self._updates: dict[str, SessionUpdate] = {}
        self._options = options
        self._with_long_names = self._future_records = self._future_failures = 0

    def feed(self, by_session: ActionsBySession) -> None:
        """Take the next time slice."""
        for session_id, actions in self._context.grouping.regroup(by_session).items():
            if len(self._agent) + len(session_id) > MAX_KEY_LENGTH:
                self._with_long_names += len(actions)
            elif session_id in self._histories:
                if session_id not in self._updates:
                    self._updates[session_id] = self._start(session_id)
                self._updates[session_id].feed(self._without_future(session_id, actions))

    def finish(self) -> UpdatedAgent:
        """Finish every touched session id, whether or not the run had records for it."""
        sessions = {
            session_id: (self._updates.pop(session_id, None) or self._start(session_id)).finish()
            for session_id in self._histories
        }
        conflicts, unchecked = self._context.external.finish()
        if self._with_long_names:
            conflicts.append(self._long_names_conflict())
        others = Contradictions(conflicts, unchecked=unchecked)
        return UpdatedAgent(sessions, {}, others, self._future_records, self._future_failures)

    def _without_future(self, session_id: str, actions: list[Action]) -> list[Action]:
        """Leave out future actions. Until a rebuild, those that format 1 counted are checked."""
        first_future = bisect_right(actions, self._options.latest_ts, key=time_of)
        if first_future == len(actions):
            return actions
        lines = () if self._options.rebuild else self._histories[session_id].lines
        counted_before = [each for each in actions[first_future:] if line_at(lines, each.ts)]
        left_out = [each for each in actions[first_future:] if not line_at(lines, each.ts)]
        self._future_records += len(left_out)
        self._future_failures += sum(not FAILURE_FLAGS.isdisjoint(each.flags) for each in left_out)
        return actions[:first_future] + counted_before

    def _start(self, session_id: str) -> SessionUpdate:
        key = SessionKey(self._agent, session_id)
        return SessionUpdate(key, self._histories[session_id], self._context)

    def _long_names_conflict(self) -> Conflict:
        reason = (
            f"no summary can hold {counted(self._with_long_names, 'record')} whose agent and "
            f"session id are over {MAX_KEY_LENGTH:,} characters long"
        )
        own_id = summary_id(self._agent, int(self._context.oldest_given))
        return Conflict(own_id, self._agent[:80], reason, False, self._with_long_names)


def _histories_to_rebuild(
    histories: Mapping[str, AgentHistory], updated: Mapping[str, UpdatedAgent]
) -> Iterator[tuple[str, AgentHistory]]:
    for agent, history in histories.items():
        sessions = {
            session_id: history.sessions[session_id]._replace(discarded=lines)
            for session_id, outcome in updated[agent].sessions.items()
            if (lines := outcome.contradictions.to_rebuild)
        }
        if sessions:
            yield agent, history._replace(sessions=sessions)


def _places_every_record(
    history: SessionHistory, plain: UpdatedSessions, rebuilt: UpdatedSessions
) -> bool:
    """Say whether a rebuild found a summary for all that it took out of the discarded lines.

    New cuts can leave records just before a settled session that is not rebuilt, and so cannot
    take them. That shows as a conflict which the plain update does not have.
    """
    changes = rebuilt.changes
    written = sorted([*changes.added, *changes.replacements], key=start_of)
    keeps_every_start = all(
        line.id not in changes.removed or line_at(written, line.session_start)
        for line in history.discarded
    )
    known = set(plain.contradictions.conflicts)
    return keeps_every_start and known.issuperset(rebuilt.contradictions.conflicts)


def _beyond_rebuilding(plain: UpdatedSessions) -> UpdatedSessions:
    conflicts = [replace(each, can_rebuild=False) for each in plain.contradictions.conflicts]
    return plain._replace(contradictions=plain.contradictions._replace(conflicts=conflicts))
