"""Packs actions into bytes, for scratch files and for a ledger's memory. Every value survives.

MessagePack is small and quick, but holds no lone surrogate and no integer past 64 bits. The rare
actions with one are packed as JSON.
"""

import json
from collections.abc import Callable, Iterable
from functools import cache
from types import GenericAlias
from typing import Any

from ecp_tools.model import Action, ActionsByAgent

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
            revision=None if action.revision is None else tuple(action.revision),
        )
        for action in map(Action._make, rows)
    ]
