"""Cuts actions into sessions, adds them up, and links the summaries (rulings 12 to 17)."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Collection, Container, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from ecp_tools.checks.scan import Scan
from ecp_tools.checks.spilling import SpilledActions, time_slices
from ecp_tools.model.actions import Action, SessionKey, time_of
from ecp_tools.model.errors import EcpError
from ecp_tools.model.not_counted import Conflict
from ecp_tools.model.text import counted
from ecp_tools.protocol.actions import has_failed
from ecp_tools.protocol.hashing import summary_id
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import MAX_KEY_LENGTH, OwnSummary, SessionSummary, Summary
from ecp_tools.protocol.summary_json import stated_session_id, with_links, write_summary


class SessionBuilder:
    """Builds the summaries of one agent and session id from actions that arrive in order.

    However the actions are divided between calls, the summaries come out the same.
    """

    def __init__(
        self,
        key: SessionKey,
        grouping: Grouping,
        begun: Iterable[Summary] = (),
        external_starts: Sequence[int] = (),
    ) -> None:
        """Take the sessions whose first records have no rows, and other tools' starts, in order."""
        self._key, self._grouping = key, grouping
        self._begun, self._external_starts = deque(begun), external_starts
        self._summaries: list[Summary] = []

    def add(self, actions: list[Action]) -> None:
        """Continue the latest session as far as the actions do, and then start new ones."""
        done = 0
        while done < len(actions):
            ts = actions[done].ts
            while self._begun and self._begun[0].start <= ts:
                self._summaries.append(self._begun.popleft())
            if not self._summaries or (cut := self._find_cut(actions, done)) == done:
                self._summaries.append(Summary(self._key, self._grouping, ts, ts))
                cut = self._find_cut(actions, done)
            self._summaries[-1] = self._summaries[-1].extended(actions[done:cut])
            done = cut

    def finish(self) -> list[Summary]:
        """Return all the sessions, oldest first."""
        return [*self._summaries, *self._begun]

    def _find_cut(self, actions: list[Action], first: int) -> int:
        """Return the index of the first action from `first` on that starts another session."""
        latest = self._summaries[-1]
        cut = self._grouping.find_cut(
            self._key.session_id, latest.start, latest.end, actions, first
        )
        # The next summary ends this one, or both would seem to cover the records in its span.
        limit = self._begun[0].start if self._begun else math.inf
        if (index := bisect_right(self._external_starts, latest.end)) < len(self._external_starts):
            limit = min(limit, self._external_starts[index])
        return bisect_left(actions, limit, first, cut, key=time_of)


def place_in_chain(summary: SessionSummary) -> tuple[int, str]:
    """Return what orders an agent's summaries: the start, and then the session id (ruling 16)."""
    if isinstance(summary, OwnSummary):
        return summary.session_start, summary.session_id
    return summary.session_start, stated_session_id(summary.to_dict()) or ""


class Linker:
    """Gives one agent's summaries, as they come in order, their ids and links (rulings 15, 16)."""

    def __init__(self, agent: str, archived_id: str | None, taken_ids: Container[str]) -> None:
        """Take the id of the last archived summary, and the ids that no summary of ours may get."""
        self._agent, self._taken_ids = agent, taken_ids
        self._previous_id = archived_id
        self._previous_own: OwnSummary | None = None
        self._latest_own_start: int | None = None
        self._removed_ids: set[str] = set()

    def keep(self, summary: SessionSummary) -> SessionSummary:
        """Go past a summary that stays as it is."""
        self._previous_id, self._previous_own = summary.id, None
        if isinstance(summary, OwnSummary):
            self._previous_own, self._latest_own_start = summary, summary.session_start
        return summary

    def remove(self, summary: SessionSummary) -> None:
        """Go past a summary that leaves the chain."""
        self._removed_ids.add(summary.id)

    def link(self, summary: SessionSummary) -> SessionSummary:
        """Return the summary as it must be in this place."""
        own_id, link = summary.id, summary.prev_session
        if isinstance(summary, OwnSummary):
            own_id, link = summary_id(self._agent, summary.session_start), self._previous_id
            if summary.session_start == self._latest_own_start or own_id in self._taken_ids:
                own_id = summary_id(self._agent, summary.session_start, summary.session_id)
        elif link and (self._previous_own or link in self._removed_ids):
            link = self._previous_id  # another tool's link moves only for one of our summaries
        return self.keep(with_links(summary, own_id, link))


def same_id_error(agent: str, other_agent: str, own_id: str) -> EcpError:
    """Ruling 15 joins a name and a time with nothing between, so two pairs can read alike."""
    return EcpError(
        f"sessions of {agent!r} and of {other_agent!r} would both get the id {own_id}; keep them "
        "in separate ledgers, with --agent"
    )


class Summarized(NamedTuple):
    """The summaries of some records, and what they leave out."""

    histories: dict[str, list[SessionSummary]]
    pooled: int
    conflicts: list[Conflict]
    future: list[Action]


def summarize_scan(
    scan: Scan, grouping: Grouping, agents: Collection[str], latest_ts: int
) -> Summarized:
    """Summarize these agents, or all if none is named, with the partitions in parallel."""
    work = partial(_summarize_partition, frozenset(scan.dropped), grouping, agents, latest_ts)
    parts = list(scan.workers.map(work, scan.spilled.values()))
    histories = dict(sorted(item for part in parts for item in part.histories.items()))
    owners: dict[str, str] = {}
    for agent, history in histories.items():
        for summary in history:
            if (owner := owners.setdefault(summary.id, agent)) != agent:
                raise same_id_error(owner, agent, summary.id)
    return Summarized(
        histories,
        sum(part.pooled for part in parts),
        sorted((each for part in parts for each in part.conflicts), key=lambda each: each.agent),
        [action for part in parts for action in part.future],
    )


def count_failures(actions: Iterable[Action]) -> int:
    """Count the failed calls and runs."""
    return sum(map(has_failed, actions))


class RecordFilter:
    """Sets aside the actions that no summary can take: future ones, and those with huge names."""

    def __init__(self, latest_ts: int) -> None:
        self.future: list[Action] = []
        self.with_long_names: dict[str, list[Action]] = defaultdict(list)
        self._latest_ts = latest_ts

    def admit(self, key: SessionKey, actions: list[Action]) -> list[Action]:
        """Return those of a session id's actions that can be counted."""
        if len(key.agent) + len(key.session_id) > MAX_KEY_LENGTH:
            self.with_long_names[key.agent] += actions
            return []
        if max(map(time_of, actions)) <= self._latest_ts:
            return actions
        self.future += [action for action in actions if action.ts > self._latest_ts]
        return [action for action in actions if action.ts <= self._latest_ts]

    def conflicts(self) -> list[Conflict]:
        """Return a conflict for each agent that has records with huge names."""
        return [
            Conflict(
                id=summary_id(agent, min(map(time_of, actions))),
                agent=agent[:80],
                reason=f"no summary can hold {counted(len(actions), 'record')} whose agent and "
                f"session id are over {MAX_KEY_LENGTH:,} characters long",
                can_rebuild=False,
                held_back=len(actions),
            )
            for agent, actions in self.with_long_names.items()
        ]


def _summarize_partition(
    dropped: frozenset[bytes],
    grouping: Grouping,
    agents: Collection[str],
    latest_ts: int,
    spilled: list[SpilledActions],
) -> Summarized:
    record_filter = RecordFilter(latest_ts)
    builders: dict[SessionKey, SessionBuilder] = {}
    for by_agent in time_slices(spilled, dropped):
        for agent in by_agent.keys() & (agents or by_agent.keys()):
            for session_id, actions in grouping.regroup(by_agent[agent]).items():
                if (key := SessionKey(agent, session_id)) not in builders:
                    builders[key] = SessionBuilder(key, grouping)
                builders[key].add(grouping.counted(record_filter.admit(key, actions)))
    lines: dict[str, list[SessionSummary]] = defaultdict(list)
    pooled = 0
    while builders:
        key, builder = builders.popitem()
        for summary in builder.finish():
            line, is_pooled = write_summary(summary, None)
            lines[key.agent].append(line)
            pooled += is_pooled
    for agent, history in lines.items():
        history[:] = map(Linker(agent, None, ()).link, sorted(history, key=place_in_chain))
    return Summarized(dict(lines), pooled, record_filter.conflicts(), record_filter.future)
