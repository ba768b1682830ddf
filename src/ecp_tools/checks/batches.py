"""Reads an upload batch, and checks all that needs no logs (ruling 22)."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ecp_tools.model import rules
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.findings import Problem
from ecp_tools.protocol.merkle import merkle_root
from ecp_tools.protocol.signatures import Keyring, is_signature


class ListedRecord(NamedTuple):
    """What a batch states of one record. None means "not stated"."""

    hash: str
    id: str | None = None
    flags: tuple[str, ...] | None = None
    in_hash: str | None = None
    out_hash: str | None = None

    @property
    def name(self) -> str:
        """Return the record's id, or its hash if that is all that is listed."""
        return self.id or self.hash


class Batch(NamedTuple):
    """A Merkle root over some records, and those of them that it lists."""

    merkle_root: str
    agent_did: str | None
    record_count: int
    batch_ts: int
    listed: tuple[ListedRecord, ...]

    @property
    def leaves(self) -> list[str]:
        """Return the listed records' hashes."""
        return [record.hash for record in self.listed]

    @property
    def unlisted(self) -> int:
        """Count the records that the batch claims without listing them."""
        return max(0, self.record_count - len(self.listed))


def read_batch(document: JsonObject) -> Batch:
    """Read a batch that fits the schema."""
    return Batch(
        document["merkle_root"],
        document.get("agent_did"),
        int(document["record_count"]),
        int(document["batch_ts"]),
        tuple(map(_read_listed, document.get("record_hashes") or ())),
    )


def batch_problems(
    batch: Batch, document: JsonObject, keyring: Keyring | None
) -> Iterator[Problem]:
    """Find where a batch contradicts itself, or the given keys."""
    yield from _root_problems(batch)
    # A tree pairs an odd leaf with itself, so a repeated last leaf would not change the root.
    for leaf, times in Counter(batch.leaves).items():
        if times > 1:
            yield _inconsistent("record_hashes", f"lists {leaf} {times} times")
    yield from _flag_count_problems(batch, document.get("flag_counts"))
    if keyring is None:
        return
    if not is_signature(signature := document.get("sig")):
        yield Problem(rules.UNSIGNED_RECORD, "sig", "the batch is not signed")
    elif fault := keyring.why_not_signed(str(batch.agent_did), signature, batch.merkle_root):
        yield Problem(rules.BAD_SIGNATURE, "sig", fault)


def _read_listed(entry: JsonObject | str) -> ListedRecord:
    if isinstance(entry, str):
        return ListedRecord(entry)
    flags = None if entry.get("flags") is None else tuple(entry["flags"])
    return ListedRecord(
        entry["hash"], entry["id"], flags, entry.get("in_hash"), entry.get("out_hash")
    )


def _root_problems(batch: Batch) -> Iterator[Problem]:
    leaves = batch.leaves
    root = merkle_root(leaves)
    is_whole_list = root == batch.merkle_root
    if batch.record_count != len(leaves) and (is_whole_list or not batch.unlisted):
        message = f"is {batch.record_count}, but record_hashes has {len(leaves)}"
        yield _inconsistent("record_count", message)
    if is_whole_list or batch.unlisted:
        return
    is_from_old_go = not any(record.id for record in batch.listed)
    if is_from_old_go and merkle_root(sorted(leaves)) == batch.merkle_root:
        yield Problem(rules.SDK_DIALECT, "merkle_root", "the Go SDK 0.1.0 sorts the leaves")
    else:
        message = f"is not the root of record_hashes, which is {root}"
        yield Problem(rules.MERKLE_MISMATCH, "merkle_root", message)


def _flag_count_problems(batch: Batch, stated: JsonObject | None) -> Iterator[Problem]:
    if stated is None:
        return
    listed = Counter(chain.from_iterable(record.flags or () for record in batch.listed))
    are_all_listed = not batch.unlisted and all(each.flags is not None for each in batch.listed)
    for flag in sorted(listed.keys() | stated.keys()):
        count = stated.get(flag, 0)
        if count < listed[flag] or (are_all_listed and count > listed[flag]):
            message = f"is {count}, but record_hashes gives {listed[flag]}"
            yield _inconsistent(f"flag_counts.{flag[:80]}", message)


def _inconsistent(field: str, message: str) -> Problem:
    return Problem(rules.INCONSISTENT_BATCH, field, message)
