"""Fingerprints, digests and ids, and what a record's own hash vouches for (rulings 5 to 8)."""

from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

from ecp_tools.model import HashStatus, JsonObject
from ecp_tools.protocol.canonical import canonical_json, utf8
from ecp_tools.protocol.dialects import Dialect

EMPTY_DIGEST = bytes(32)


class HashOutcome(NamedTuple):
    """A status, with the serialisation, unhashed field or reason that explains it."""

    status: HashStatus
    detail: str | None = None


def hash_text(digest: bytes) -> str:
    """A digest as the protocol writes it."""
    return "sha256:" + digest.hex()


def hash_bytes(text: str) -> bytes:
    """The inverse of `hash_text`."""
    return bytes.fromhex(text.removeprefix("sha256:"))


def blanked(record: JsonObject) -> JsonObject:
    """A copy with `chain.hash` and `sig` set to "", and added if absent."""
    chain = record.get("chain")
    return {
        **record,
        "chain": {**(chain if isinstance(chain, dict) else {}), "hash": ""},
        "sig": "",
    }


def fingerprint(record: JsonObject) -> bytes:
    """What identifies a record's content, whatever wrote it."""
    return sha256(canonical_json(_without(blanked(record), "anchor"))).digest()


def verify_hash(record: JsonObject, dialect: Dialect) -> HashOutcome:
    """Find the most that `chain.hash` can be shown to cover."""
    if "chain" not in record:
        return HashOutcome(HashStatus.ABSENT)
    stated = record["chain"].get("hash") if isinstance(record["chain"], dict) else None
    if not isinstance(stated, str):
        return HashOutcome(HashStatus.FAILED)

    def matches(text: bytes) -> bool:
        return hash_text(sha256(text).digest()) == stated

    whole = blanked(record)
    for hashed in [whole, _without(whole, "anchor")] if "anchor" in whole else [whole]:
        if matches(canonical_json(hashed)):
            return HashOutcome(HashStatus.VERIFIED)
        if dialect.serialisation and matches(dialect.serialisation[1](hashed)):
            return HashOutcome(HashStatus.VERIFIED, dialect.serialisation[0])
        for field in dialect.unhashed_fields(record):
            if matches(canonical_json(_without(hashed, field))):
                return HashOutcome(HashStatus.PARTIAL, field)
    if reason := dialect.why_unverifiable(record):
        return HashOutcome(HashStatus.UNVERIFIABLE, reason)
    return HashOutcome(HashStatus.FAILED)


def extend_digest(digest: bytes, fingerprints: Iterable[bytes]) -> bytes:
    """Carry a session's running digest over more records (ruling 17)."""
    for next_fingerprint in fingerprints:
        digest = sha256(digest + next_fingerprint).digest()
    return digest


def summary_id(agent: str, session_start: int, tie_breaker: str | None = None) -> str:
    """Ruling 15. The tie-breaker is the session id of all but the first in a millisecond."""
    text = f"{agent}{session_start}" + ("" if tie_breaker is None else f":{tie_breaker}")
    return "sess_" + sha256(utf8(text)).hexdigest()[:32]


def _without(document: JsonObject, field: str) -> JsonObject:
    key, _, rest = field.partition(".")
    if not rest:
        return {name: value for name, value in document.items() if name != key}
    inner = document.get(key)
    return {**document, key: _without(inner, rest)} if isinstance(inner, dict) else document
