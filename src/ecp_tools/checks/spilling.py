"""Puts actions aside until the whole input is checked, and hands them back in order of time."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

from ecp_tools.checks.workers import Scratch
from ecp_tools.model import sizes
from ecp_tools.model.actions import ActionsByAgent, ActionsBySession, time_of
from ecp_tools.protocol.canonical import utf8

_PARTITIONS = 32


class SpilledActions(NamedTuple):
    """Actions that have been put aside, and the time of the earliest."""

    first_ts: int
    load: Callable[[], ActionsByAgent]


def partition_of(agent: str) -> int:
    """Return the partition in which all of an agent's actions meet. Partitions run in parallel."""
    return zlib.crc32(utf8(agent)) % _PARTITIONS


def spill(by_agent: ActionsByAgent, scratch: Scratch) -> dict[int, SpilledActions]:
    """Put the actions aside, and return those of each partition."""
    parts: dict[int, ActionsByAgent] = defaultdict(dict)
    for agent, by_session in by_agent.items():
        parts[partition_of(agent)][agent] = by_session
    loaders = scratch.put(map(_pack, parts.values()) if scratch.folder else parts.values())
    return {
        partition: SpilledActions(min(map(_first_ts, part.values())), partial(_unpack, load))
        for (partition, part), load in zip(parts.items(), loaders, strict=True)
    }


def time_slices(
    spilled: Sequence[SpilledActions], dropped: frozenset[bytes]
) -> Iterator[ActionsByAgent]:
    """Yield all actions but those with a `dropped` fingerprint. No millisecond is in two slices.

    Only actions that overlap in time are in memory together, so a session can be of any length.
    """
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


def _first_ts(by_session: ActionsBySession) -> int:
    """Return the time of an agent's earliest action."""
    return min(map(time_of, chain.from_iterable(by_session.values())))


def _split(by_agent: ActionsByAgent, ts: int) -> tuple[ActionsByAgent, ActionsByAgent]:
    """Separate the actions before a time from the rest."""
    before: ActionsByAgent = {}
    after: ActionsByAgent = {}
    for agent, by_session in by_agent.items():
        for session_id, actions in by_session.items():
            if early := [action for action in actions if action.ts < ts]:
                before.setdefault(agent, {})[session_id] = early
            if len(early) < len(actions):
                late = [action for action in actions if action.ts >= ts]
                after.setdefault(agent, {})[session_id] = late
    return before, after


def _pack(by_agent: ActionsByAgent) -> bytes | ActionsByAgent:
    """Use MessagePack where it can hold every value, since it is far quicker than pickle."""
    from msgspec import msgpack  # slow to import, and a small run packs nothing

    try:
        return msgpack.encode(by_agent)
    except (OverflowError, UnicodeEncodeError):  # an integer past 64 bits, or a lone surrogate
        return by_agent


def _unpack(load: Callable[[], bytes | ActionsByAgent]) -> ActionsByAgent:
    if not isinstance(stored := load(), bytes):
        return stored
    from msgspec import msgpack

    return msgpack.decode(stored, type=ActionsByAgent)
