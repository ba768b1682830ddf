"""Puts a task's actions aside by partition, to be folded once the whole input has been checked."""

import zlib
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ecp_tools.model import Page
from ecp_tools.pipeline.scratch import Scratch
from ecp_tools.protocol.canonical import utf8
from ecp_tools.sessions.waves import Shelved, first_ts

_PARTITIONS = 32


def partition_of(agent: str) -> int:
    """All of an agent's actions meet in one partition, and partitions are folded in parallel."""
    return zlib.crc32(utf8(agent)) % _PARTITIONS


def shelve(page: Page, scratch: Scratch) -> dict[int, Shelved]:
    """The page of each partition."""
    parts: dict[int, Page] = defaultdict(dict)
    for agent, streams in page.items():
        parts[partition_of(agent)][agent] = streams
    fetchers = scratch.put(map(_pack, parts.values()) if scratch.folder else parts.values())
    return {
        partition: Shelved(first_ts(part), partial(_unpack, fetch))
        for (partition, part), fetch in zip(parts.items(), fetchers, strict=True)
    }


def _pack(page: Page) -> Page | bytes:
    """MessagePack is far quicker to write than pickle, but has no huge integers or surrogates."""
    from msgspec import msgpack

    try:
        return msgpack.encode(page)
    except (OverflowError, UnicodeEncodeError):
        return page


def _unpack(fetch: Callable[[], Page | bytes]) -> Page:
    stored = fetch()
    return _decoder()(stored) if isinstance(stored, bytes) else stored


@cache
def _decoder() -> Callable[[bytes], Page]:
    from msgspec import msgpack

    # Only the tuples need saying. Typed as floats, whole numbers would not stay exact.
    action = tuple[Any, Any, Any, tuple[str, ...], Any, Any, Any, Any, Any, Any]
    return msgpack.Decoder(dict[str, dict[str, list[action]]]).decode
