"""Puts actions aside until the whole input is checked, and hands them back in order of time."""

import json
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain
from struct import iter_unpack
from types import GenericAlias
from typing import Any, NamedTuple, TypeAlias

from ecp_tools.checks.workers import Scratch
from ecp_tools.model import sizes
from ecp_tools.model.actions import Action, ActionsByAgent, ActionsBySession, SessionKey, time_of
from ecp_tools.protocol.canonical import utf8

# MessagePack starts no array or map with these bytes.
_JSON_STARTS = (b"[", b"{")


def pack(actions: list[Action] | ActionsByAgent) -> bytes:
    """Pack a list of actions, or actions by agent."""
    from msgspec import msgpack  # slow to import, and a small run without a ledger packs nothing

    try:
        return msgpack.encode(actions)
    except (OverflowError, UnicodeEncodeError):
        return json.dumps(actions, separators=(",", ":"), default=bytes.hex).encode()


def unpack_actions(packed: bytes) -> list[Action]:
    """Unpack a list of actions."""
    if packed.startswith(_JSON_STARTS):
        return _from_json(json.loads(packed))
    actions: list[Action] = _decoder(list[Action])(packed)
    return actions


def unpack_identities(blocks: Iterable[bytes]) -> tuple[list[str], list[bytes]]:
    """Return the ids and the fingerprints in lists of actions, and skip their other fields."""
    decode = _decoder_of_identities()
    rows: list[Any] = []
    for packed in blocks:
        rows += unpack_actions(packed) if packed.startswith(_JSON_STARTS) else decode(packed)
    return [row.record_id for row in rows], [row.fingerprint for row in rows]


def unpack_by_agent(packed: bytes) -> ActionsByAgent:
    """Unpack actions by agent."""
    if packed.startswith(_JSON_STARTS):
        return {
            agent: {session_id: _from_json(rows) for session_id, rows in by_session.items()}
            for agent, by_session in json.loads(packed).items()
        }
    by_agent: ActionsByAgent = _decoder(ActionsByAgent)(packed)
    return by_agent


@cache
def _decoder(kind: Any) -> Callable[[bytes], Any]:
    from msgspec import msgpack

    return msgpack.Decoder(kind).decode


@cache
def _decoder_of_identities() -> Callable[[bytes], Any]:
    from msgspec import defstruct

    first_fields = [("ts", int), ("fingerprint", bytes), ("record_id", str)]
    identity = defstruct("Identity", first_fields, array_like=True, gc=False)
    return _decoder(GenericAlias(list, identity))


def _from_json(rows: list[Any]) -> list[Action]:
    return [
        action._replace(
            fingerprint=bytes.fromhex(str(action.fingerprint)),
            flags=tuple(action.flags),
            merged_ids=tuple(action.merged_ids),
            revision=None if action.revision is None else tuple(action.revision),
        )
        for action in map(Action._make, rows)
    ]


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


_PARTITIONS = 32


class Identities(NamedTuple):
    """The ids and fingerprints of some actions, which are far cheaper to load than they are."""

    ids: str
    """One a line. No valid id holds a line break."""
    fingerprints: bytes

    def pairs(self) -> Iterator[tuple[str, bytes]]:
        """Yield each id with its fingerprint."""
        fingerprints = (each for (each,) in iter_unpack("32s", self.fingerprints))
        return zip(self.ids.split("\n"), fingerprints, strict=True)


IdentityLoader: TypeAlias = Callable[[], dict[SessionKey, Identities]]


def partition_of(agent: str) -> int:
    """Return the partition in which all of an agent's actions meet. Partitions run in parallel."""
    return zlib.crc32(utf8(agent)) % _PARTITIONS


def spill(by_agent: ActionsByAgent, scratch: Scratch) -> dict[int, SpilledActions]:
    """Put the actions aside, and return those of each partition."""
    parts = _partitioned(by_agent)
    loaders: list[Callable[[], ActionsByAgent]]
    if scratch.folder:
        loaders = [partial(_unpack, fetch) for fetch in scratch.put(map(pack, parts.values()))]
    else:
        loaders = scratch.put(parts.values())
    return {
        partition: SpilledActions(min(map(first_ts, part.values())), load)
        for (partition, part), load in zip(parts.items(), loaders, strict=True)
    }


def spill_identities(by_agent: ActionsByAgent, scratch: Scratch) -> dict[int, IdentityLoader]:
    """Put aside what tells the actions apart, by partition and session id."""
    parts = _partitioned(by_agent)
    return dict(zip(parts, scratch.put(map(_identities, parts.values())), strict=True))


def _partitioned(by_agent: ActionsByAgent) -> dict[int, ActionsByAgent]:
    parts: dict[int, ActionsByAgent] = defaultdict(dict)
    for agent, by_session in by_agent.items():
        parts[partition_of(agent)][agent] = by_session
    return parts


def _identities(by_agent: ActionsByAgent) -> dict[SessionKey, Identities]:
    return {
        SessionKey(agent, session_id): Identities(
            "\n".join([action.record_id for action in actions]),
            b"".join([action.fingerprint for action in actions]),
        )
        for agent, by_session in by_agent.items()
        for session_id, actions in by_session.items()
    }


def _unpack(fetch: Callable[[], bytes]) -> ActionsByAgent:
    return unpack_by_agent(fetch())
