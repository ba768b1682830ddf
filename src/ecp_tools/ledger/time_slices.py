"""Merges spilled actions into slices that follow each other in time.

Only actions that overlap in time are in memory together, so a session can be of any length.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ecp_tools import sizes
from ecp_tools.model import ActionsByAgent, ActionsBySession, time_of


class SpilledActions(NamedTuple):
    """Actions that have been put aside, and the time of the earliest."""

    first_ts: int
    load: Callable[[], ActionsByAgent]


def first_ts(by_session: ActionsBySession) -> int:
    """Return the time of an agent's earliest action."""
    return min(map(time_of, chain.from_iterable(by_session.values())))


def time_slices(
    spilled: Sequence[SpilledActions], dropped: frozenset[bytes]
) -> Iterator[ActionsByAgent]:
    """Yield all actions but those with a `dropped` fingerprint. No millisecond is in two slices."""
    pending: ActionsByAgent = {}
    size, enough = 0, sizes.ACTIONS_PER_SLICE
    for part in sorted(spilled, key=lambda each: each.first_ts):
        if size >= enough:
            complete, pending = _split(pending, part.first_ts)
            yield complete
            size = sum(len(each) for sessions in pending.values() for each in sessions.values())
            enough = max(sizes.ACTIONS_PER_SLICE, 2 * size)
        for agent, by_session in part.load().items():
            for session_id, actions in by_session.items():
                kept = [a for a in actions if a.fingerprint not in dropped] if dropped else actions
                if kept:
                    pending.setdefault(agent, {}).setdefault(session_id, []).extend(kept)
                    size += len(kept)
    yield pending


def _split(by_agent: ActionsByAgent, ts: int) -> tuple[ActionsByAgent, ActionsByAgent]:
    """Separate the actions before a time from the rest."""
    before: ActionsByAgent = {}
    after: ActionsByAgent = {}
    for agent, by_session in by_agent.items():
        for session_id, actions in by_session.items():
            early = [action for action in actions if action.ts < ts]
            if early:
                before.setdefault(agent, {})[session_id] = early
            if len(early) < len(actions):
                late = [action for action in actions if action.ts >= ts]
                after.setdefault(agent, {})[session_id] = late
    return before, after
