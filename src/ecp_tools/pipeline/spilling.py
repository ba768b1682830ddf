"""Puts a task's actions aside by partition, until the whole input has been checked."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from struct import iter_unpack
from typing import NamedTuple, TypeAlias

from ecp_tools.ledger.packing import pack, unpack_by_agent
from ecp_tools.ledger.time_slices import SpilledActions, first_ts
from ecp_tools.model import ActionsByAgent, SessionKey
from ecp_tools.pipeline.scratch import Scratch
from ecp_tools.protocol.canonical import utf8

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
