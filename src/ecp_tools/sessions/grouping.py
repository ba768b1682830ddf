"""Which records form a session (ruling 12)."""

import math
from bisect import bisect_left
from collections.abc import Callable
from itertools import chain
from operator import itemgetter
from typing import Literal, NamedTuple, Self, TypeAlias

from ecp_tools.model import Action, JsonObject, Streams
from ecp_tools.protocol.dialects import is_reused_session_id
from ecp_tools.times import DAY_MS, format_duration

By: TypeAlias = Literal["session", "gap", "day"]
DEFAULT_IDLE_GAP_MS = 30 * 60_000

time_of: Callable[[Action], int] = itemgetter(0)
fingerprint_of: Callable[[Action], bytes] = itemgetter(1)
flags_of: Callable[[Action], tuple[str, ...]] = itemgetter(3)


class Grouping(NamedTuple):
    """The options that decide what a session is."""

    by: By = "session"
    idle_gap_ms: int = DEFAULT_IDLE_GAP_MS
    exclude_flags: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, stated: JsonObject) -> Self:
        """Read a summary's `meta.grouping`."""
        return cls(stated["by"], int(stated["idle_gap_ms"]), tuple(stated["exclude_flags"]))

    def to_json(self) -> JsonObject:
        """Write a summary's `meta.grouping`."""
        return self._asdict() | {"exclude_flags": list(self.exclude_flags)}

    def __str__(self) -> str:
        options = [f"--by {self.by}"]
        if self.by != "day":
            options.append(f"--idle-gap {format_duration(self.idle_gap_ms)}")
        return " ".join(options + [f"--exclude-flag {flag}" for flag in self.exclude_flags])

    def regroup(self, streams: Streams) -> Streams:
        """An agent's actions as these options see them: selected, merged, in order, each once."""
        if self.by != "session":
            streams = {"": list(chain.from_iterable(streams.values()))}
        return {key: self._in_order(actions) for key, actions in streams.items()}

    def continues(self, session_id: str, start: int, end: int, ts: int) -> bool:
        """Whether a record at `ts` belongs to the session that so far spans start to end."""
        deadline, idle_gap = self._limits(session_id, start)
        return ts < deadline and ts - end <= idle_gap

    def reach(self, session_id: str, start: int, end: int, actions: list[Action], at: int) -> int:
        """The index of the first action from `at` on that does not continue the session."""
        deadline, idle_gap = self._limits(session_id, start)
        stop = bisect_left(actions, deadline, at, key=time_of)
        if idle_gap < math.inf:
            for index in range(at, stop):
                if (ts := actions[index][0]) - end > idle_gap:
                    return index
                end = ts
        return stop

    def _limits(self, session_id: str, start: int) -> tuple[float, float]:
        if session_id and not is_reused_session_id(session_id):
            return math.inf, math.inf
        if self.by == "day":
            return start - start % DAY_MS + DAY_MS, math.inf
        return start + DAY_MS, self.idle_gap_ms

    def _in_order(self, actions: list[Action]) -> list[Action]:
        if self.exclude_flags:
            allowed = frozenset(self.exclude_flags).isdisjoint
            actions = [action for action in actions if allowed(flags_of(action))]
        # Copies of a record have one time and one fingerprint, and count once (ruling 13).
        if len(set(map(time_of, actions))) < len(actions):
            return sorted(dict(zip(map(fingerprint_of, actions), actions, strict=True)).values())
        return sorted(actions, key=time_of)
