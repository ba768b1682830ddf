"""Puts a task's actions aside by partition, until the whole input has been checked."""

import zlib
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from ecp_tools.ledger.packing import pack, unpack_by_agent
from ecp_tools.ledger.time_slices import SpilledActions, first_ts
from ecp_tools.model import ActionsByAgent
from ecp_tools.pipeline.scratch import Scratch
from ecp_tools.protocol.canonical import utf8

_PARTITIONS = 32


def partition_of(agent: str) -> int:
    """Return the partition in which all of an agent's actions meet. Partitions run in parallel."""
    return zlib.crc32(utf8(agent)) % _PARTITIONS


def spill(by_agent: ActionsByAgent, scratch: Scratch) -> dict[int, SpilledActions]:
    """Put the actions aside, and return those of each partition."""
    parts: dict[int, ActionsByAgent] = defaultdict(dict)
    for agent, by_session in by_agent.items():
        parts[partition_of(agent)][agent] = by_session
    loaders: list[Callable[[], ActionsByAgent]]
    if scratch.folder:
        loaders = [partial(_unpack, fetch) for fetch in scratch.put(map(pack, parts.values()))]
    else:
        loaders = scratch.put(parts.values())
    return {
        partition: SpilledActions(min(map(first_ts, part.values())), load)
        for (partition, part), load in zip(parts.items(), loaders, strict=True)
    }


def _unpack(fetch: Callable[[], bytes]) -> ActionsByAgent:
    return unpack_by_agent(fetch())
