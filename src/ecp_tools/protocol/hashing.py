"""Computes fingerprints, digests, ids and Merkle roots, and verifies hashes (rulings 5 to 8)."""

import json
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple

from ecp_tools.model.actions import IMPORT_REVISION, MERGED_IDS, HashStatus, JsonObject
from ecp_tools.protocol.canonical import canonical_json, typescript_json, utf8
from ecp_tools.protocol.dialects import Dialect

EMPTY_DIGEST = bytes(32)
_new_sha256 = sha256().copy  # spares OpenSSL a search for the algorithm each time


class HashOutcome(NamedTuple):
    """A status, with the serialisation, unhashed field or reason that explains it."""

    status: HashStatus
    detail: str | None = None


def hash_text(digest: bytes) -> str:
    """Return a digest as the protocol writes it."""
    return "sha256:" + digest.hex()


def hash_lines(digests: bytes) -> str:
    """Write digests that lie end to end, one a line, far quicker than one by one."""
    return "sha256:" + digests.hex("\n", 32).replace("\n", "\nsha256:")


def hash_bytes(text: str) -> bytes:
    """Return the digest that `hash_text` wrote as this text."""
    return bytes.fromhex(text.removeprefix("sha256:"))


def blanked(record: JsonObject) -> JsonObject:
    """Return a copy with `chain.hash` and `sig` set to "", and added if absent."""
    chain = record.get("chain")
    links = chain if isinstance(chain, dict) else {}
    return {**record, "chain": {**links, "hash": ""}, "sig": ""}


def hashed_form(record: JsonObject) -> JsonObject:
    """Return the record as its fingerprint covers it: blanked, and without `anchor`.

    An imported record's `merged_ids` only name the same call again, and are left out too.
    """
    content = blanked(record)
    content.pop("anchor", None)
    meta = record.get("meta")
    if "chain" not in record and isinstance(meta, dict) and type(meta.get(IMPORT_REVISION)) is int:
        content["meta"] = {name: value for name, value in meta.items() if name != MERGED_IDS}
    return content


def fingerprint(record: JsonObject) -> bytes:
    """Return the digest that identifies a record's content, whatever wrote it."""
    return sha256(canonical_json(hashed_form(record))).digest()


def content_digest(content: object) -> bytes:
    """Return the SHA-256 of a string, or of any other value's canonical JSON (section 5)."""
    return sha256(utf8(content) if isinstance(content, str) else canonical_json(content)).digest()


def content_hash(content: object) -> str:
    """Return the same as the protocol writes it."""
    return hash_text(content_digest(content))


def verify_hash(record: JsonObject, digest: bytes, dialect: Dialect) -> HashOutcome:
    """Find the most that `chain.hash` can be shown to cover. `digest` is the fingerprint."""
    if "chain" not in record:
        return HashOutcome(HashStatus.ABSENT)
    stated = record["chain"].get("hash") if isinstance(record["chain"], dict) else None
    if stated == hash_text(digest):
        return HashOutcome(HashStatus.VERIFIED)
    if not isinstance(stated, str):
        return HashOutcome(HashStatus.FAILED)
    for text, outcome in _other_readings(record, dialect):
        if stated == hash_text(sha256(text).digest()):
            return outcome
    if reason := dialect.why_unverifiable(record):
        return HashOutcome(HashStatus.UNVERIFIABLE, reason)
    return HashOutcome(HashStatus.FAILED)


def extend_digest(digest: bytes, fingerprints: Iterable[bytes]) -> bytes:
    """Carry a session's running digest over more records (ruling 17)."""
    for next_fingerprint in fingerprints:
        state = _new_sha256()
        state.update(digest + next_fingerprint)
        digest = state.digest()
    return digest


def sha256_of_each(texts: Iterable[bytes]) -> list[bytes]:
    """Return the SHA-256 of each text."""
    digests = []
    for text in texts:
        state = _new_sha256()
        state.update(text)
        digests.append(state.digest())
    return digests


def summary_id(agent: str, session_start: int, tie_breaker: str | None = None) -> str:
    """Derive a summary's id from its agent and its start (ruling 15).

    Where several start in one millisecond, all but the first pass their session id as tie-breaker.
    """
    text = f"{agent}{session_start}" + ("" if tie_breaker is None else f":{tie_breaker}")
    return "sess_" + sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


def _other_readings(record: JsonObject, dialect: Dialect) -> Iterator[tuple[bytes, HashOutcome]]:
    """Yield what else an honest writer may have hashed, and what a match would prove."""
    readings = [blanked(record)]
    if "anchor" in record:
        yield canonical_json(readings[0]), HashOutcome(HashStatus.VERIFIED)
        readings.append(without(readings[0], "anchor"))
    for hashed in readings:
        if dialect.serialisation:
            language, serialise, _ = dialect.serialisation
            yield serialise(hashed), HashOutcome(HashStatus.VERIFIED, language)
        for field in dialect.unhashed_fields(record):
            yield canonical_json(without(hashed, field)), HashOutcome(HashStatus.PARTIAL, field)


def without(document: JsonObject, field: str) -> JsonObject:
    """Return a copy that lacks a dotted field."""
    key, _, rest = field.partition(".")
    if not rest:
        return {name: value for name, value in document.items() if name != key}
    inner = document.get(key)
    return {**document, key: without(inner, rest)} if isinstance(inner, dict) else document


def mistake_behind(record: JsonObject, stated_hash: str) -> str | None:
    """Say how a record's JSON was written wrongly, if that gives the hash that it states."""
    for mistake, text in _wrong_texts(hashed_form(record)):
        if hash_text(sha256(text).digest()) == stated_hash:
            return mistake
    return None


def _wrong_texts(hashed: JsonObject) -> Iterator[tuple[str, bytes]]:
    unsigned = without(hashed, "sig")
    yield 'without "sig":""', canonical_json(unsigned)
    yield 'without "hash":""', canonical_json(without(hashed, "chain.hash"))
    yield 'without "hash":"" and "sig":""', canonical_json(without(unsigned, "chain.hash"))
    yield "without meta", canonical_json(without(hashed, "meta"))
    yield "with keys unsorted", canonical_json(hashed, sort_keys=False)
    top_sorted = dict(sorted(hashed.items()))
    yield "with only the outer keys sorted", canonical_json(top_sorted, sort_keys=False)
    yield "with spaces", utf8(json.dumps(hashed, sort_keys=True, ensure_ascii=False))
    yield "with \\u escapes", utf8(json.dumps(hashed, sort_keys=True, separators=(",", ":")))
    yield "with JavaScript's numbers or order of keys", typescript_json(hashed)


class Sibling(NamedTuple):
    """One step of an inclusion proof: a hash, and the side on which it stands."""

    hash: str
    position: Literal["left", "right"]


def merkle_root(leaves: Sequence[str]) -> str:
    """Return the root over leaves in the order given."""
    level = list(leaves) or [content_hash("empty")]
    while len(level) > 1:
        if len(level) % 2:
            level.append(level[-1])
        pairs = zip(level[::2], level[1::2], strict=True)
        level = [content_hash(left + right) for left, right in pairs]
    return level[0]


def root_by_proof(leaf: str, proof: Iterable[Sibling]) -> str:
    """Return the root to which an inclusion proof leads from a leaf."""
    node = leaf
    for sibling, position in proof:
        node = content_hash(sibling + node if position == "left" else node + sibling)
    return node
