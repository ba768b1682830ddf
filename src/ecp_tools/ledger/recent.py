"""Merges one session id's remembered records with those of this run, each once and in order."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ecp_tools.checks.spilling import pack
from ecp_tools.ledger.builder import AgentContext
from ecp_tools.model.actions import Action, time_of
from ecp_tools.protocol.summaries import OwnSummary

_ACTIONS_PER_BLOCK = 40  # several blocks fit in a page of the memory's file, so little is wasted


class Remembered(NamedTuple):
    """What a ledger's memory holds for one agent and session id.

    The actions come after every settled session. The ledger's lines from `first_ts` on are what
    the actions give, when they are added to `settled_part`.
    """

    first_ts: int
    settled_part: OwnSummary | None
    """The totals and digest so far of a session whose first records have been settled."""
    blocks: Iterable[bytes]
    """The packed actions, in order."""


class RememberedActions:
    """Hands out remembered actions in order of time, and notes those that the run lacks."""

    def __init__(
        self, blocks: Iterator[list[Action]], upheld: frozenset[bytes], context: AgentContext
    ) -> None:
        self._blocks, self._upheld, self._context = blocks, upheld, context
        self._waiting: list[Action] = []
        self._absent_times = array("q")
        self._repeated_times = array("q")

    def merged_with(self, given: list[Action]) -> Iterator[list[Action]]:
        """Yield the given actions and those remembered up to the last of them, a part at a time."""
        done, until = 0, given[-1].ts
        for remembered in self._up_to(until):
            stop = bisect_right(given, remembered[-1].ts, done, key=time_of)
            yield self._merge(remembered, given[done:stop])
            done = stop
        yield self._merge([], given[done:])

    def rest(self) -> Iterator[list[Action]]:
        """Yield the remembered actions that are later than all the given ones."""
        return (self._merge(remembered, []) for remembered in self._up_to(float("inf")))

    def absent_between(self, start: int, end: int) -> int:
        """Count the remembered actions from `start` to `end` that this run was not given."""
        return bisect_right(self._absent_times, end) - bisect_left(self._absent_times, start)

    def was_given_at(self, ts: int) -> bool:
        """Say whether this run was given again the actions that are remembered at a time."""
        repeated = bisect_right(self._repeated_times, ts) - bisect_left(self._repeated_times, ts)
        return repeated > 0 and not self.absent_between(ts, ts)

    def _up_to(self, until: float) -> Iterator[list[Action]]:
        """Yield the actions up to a time, in parts that never divide a millisecond."""
        waiting = self._waiting
        while not waiting or waiting[-1].ts <= until:
            if (block := next(self._blocks, None)) is None:
                break
            if block and waiting and waiting[-1].ts < block[0].ts:
                yield waiting
                waiting = []
            waiting += block
        stop = bisect_right(waiting, until, key=time_of)
        self._waiting = waiting[stop:]
        if stop:
            yield waiting[:stop]

    def _merge(self, remembered: list[Action], given: list[Action]) -> list[Action]:
        if not remembered:
            return self._context.external.take(given)
        absent = {action.fingerprint: action for action in remembered}
        new = [action for action in given if absent.pop(action.fingerprint, None) is None]
        for action in self._context.grouping.counted(remembered):
            if action.fingerprint not in absent:
                self._repeated_times.append(action.ts)
            elif action.fingerprint not in self._upheld:
                self._absent_times.append(action.ts)
        new = self._context.external.take(new)
        return sorted(remembered + new) if new else remembered


class BlockWriter:
    """Packs the actions that are to be remembered, which arrive in order."""

    def __init__(self) -> None:
        self.first_ts: int | None = None
        self._blocks: list[bytes] = []

    def add(self, actions: list[Action]) -> None:
        """Append one or more actions."""
        if self.first_ts is None:
            self.first_ts = actions[0].ts
        self._blocks += [
            pack(actions[first : first + _ACTIONS_PER_BLOCK])
            for first in range(0, len(actions), _ACTIONS_PER_BLOCK)
        ]

    def finish(self, settled_part: OwnSummary | None) -> Remembered | None:
        """Return what is to be remembered, if anything."""
        return (
            None if self.first_ts is None else Remembered(self.first_ts, settled_part, self._blocks)
        )
