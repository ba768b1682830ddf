"""Decides which records form a session (ruling 12), whatever order they came in."""

import math
from bisect import bisect_left
from itertools import chain
from typing import Literal, NamedTuple, TypeAlias

from ecp_tools.model.actions import Action, ActionsBySession, time_of
from ecp_tools.model.times import DAY_MS, MINUTE_MS, format_duration
from ecp_tools.protocol.dialects import is_reused_session_id

By: TypeAlias = Literal["session", "gap", "day"]
DEFAULT_IDLE_GAP_MS = 30 * MINUTE_MS


class Grouping(NamedTuple):
    """The options that decide what a session is."""

    by: By = "session"
    idle_gap_ms: int = DEFAULT_IDLE_GAP_MS
    exclude_flags: tuple[str, ...] = ()

    def __str__(self) -> str:
        options = [f"--by {self.by}"]
        if self.by != "day":
            options.append(f"--idle-gap {format_duration(self.idle_gap_ms)}")
        return " ".join(options + [f"--exclude-flag {flag}" for flag in self.exclude_flags])

    def regroup(self, by_session: ActionsBySession) -> ActionsBySession:
        """Group an agent's actions by the session ids that count here, in order and each once."""
        if self.by != "session":
            by_session = {"": list(chain.from_iterable(by_session.values()))}
        return {session_id: _in_order(actions) for session_id, actions in by_session.items()}

    def counted(self, actions: list[Action]) -> list[Action]:
        """Return the actions that carry no excluded flag."""
        if not self.exclude_flags:
            return actions
        excluded = frozenset(self.exclude_flags)
        return [action for action in actions if excluded.isdisjoint(action.flags)]

    def find_cut(
        self, session_id: str, start: int, end: int, actions: list[Action], first: int
    ) -> int:
        """Return the index of the earliest action from `first` on that starts another session."""
        deadline, idle_gap = self._limits(session_id, start)
        stop = bisect_left(actions, deadline, first, key=time_of)
        if idle_gap < math.inf:
            for index in range(first, stop):
                if (ts := actions[index].ts) - end > idle_gap:
                    return index
                end = ts
        return stop

    def _limits(self, session_id: str, start: int) -> tuple[float, float]:
        """Return the time at which a session must end, and the longest pause within it."""
        if session_id and not is_reused_session_id(session_id):
            return math.inf, math.inf
        if self.by == "day":
            return start - start % DAY_MS + DAY_MS, math.inf
        return start + DAY_MS, self.idle_gap_ms


def _in_order(actions: list[Action]) -> list[Action]:
    """Sort actions as ruling 17 says, and keep one copy of each (ruling 13)."""
    if len(set(map(time_of, actions))) == len(actions):
        return sorted(actions, key=time_of)
    return sorted({action.fingerprint: action for action in actions}.values())
