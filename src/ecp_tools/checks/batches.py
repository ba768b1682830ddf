"""Checks upload batches and anchor receipts, alone and against the logs (rulings 22 to 24)."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from ecp_tools.checks.table import LoggedRecord, RecordTable
from ecp_tools.model import rules
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.findings import Checked, FindingLog, NotChecked, Place, Problem, quote
from ecp_tools.model.text import counted
from ecp_tools.protocol.dialects import is_scanner_id
from ecp_tools.protocol.hashing import Sibling, merkle_root, root_by_proof
from ecp_tools.protocol.signatures import Keyring, is_signature

# The Python SDK stops a batch here, so a full one need not reach up to the time when it was made.
_FULL_BATCH = 1000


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


class Receipt(NamedTuple):
    """The server's word that a batch was anchored, alone or as a leaf of a super-batch."""

    batch_merkle_root: str
    agent_did: str
    record_count: int


def check_batch(
    document: JsonObject, place: Place, keyring: Keyring | None, log: FindingLog
) -> Batch:
    """Log where a batch that fits the schema contradicts itself or the keys, and return it."""
    batch = Batch(
        document["merkle_root"],
        document.get("agent_did"),
        int(document["record_count"]),
        int(document["batch_ts"]),
        tuple(map(_read_listed, document.get("record_hashes") or ())),
    )
    log.coverage[Checked.BATCHES] += 1
    log.add_all(_root_problems(batch), place)
    # A tree pairs an odd leaf with itself, so a repeated last leaf would not change the root.
    for leaf, times in Counter(batch.leaves).items():
        if times > 1:
            log.add(_inconsistent("record_hashes", f"lists {leaf} {times} times"), place)
    log.add_all(_flag_count_problems(batch, document.get("flag_counts")), place)
    if keyring is not None:
        log.coverage[NotChecked.BATCH_FIELDS] += 1
        if not is_signature(signature := document.get("sig")):
            log.add(Problem(rules.UNSIGNED_RECORD, "sig", "the batch is not signed"), place)
        elif fault := keyring.why_not_signed(str(batch.agent_did), signature, batch.merkle_root):
            log.add(Problem(rules.BAD_SIGNATURE, "sig", fault), place)
    return batch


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


def check_receipt(document: JsonObject, place: Place, log: FindingLog) -> Receipt:
    """Log where a receipt that fits the schema contradicts itself, and return it."""
    batch_root, super_root = document["batch_merkle_root"], document.get("super_merkle_root")
    log.coverage.update([Checked.RECEIPTS, NotChecked.ANCHORS])
    if document["attestation_uid"].startswith("stub_"):
        message = "is a stub: nothing was anchored"
        log.add(Problem(rules.STUB_ANCHOR, "attestation_uid", message), place)
    steps = document.get("inclusion_proof", ())
    root = root_by_proof(batch_root, [Sibling(step["hash"], step["position"]) for step in steps])
    if super_root is None:
        log.coverage[NotChecked.INCLUSION_PROOFS] += 1
    elif super_root != root:
        message = f"leads from batch_merkle_root to {root}, and not to super_merkle_root"
        log.add(Problem(rules.MERKLE_MISMATCH, "inclusion_proof", message), place)
    return Receipt(batch_root, document["agent_did"], int(document["record_count"]))


class _Writer(NamedTuple):
    """One agent's logs in one folder. Another host's logs may be kept for longer."""

    folder: Path
    agent: str


class _Logs:
    """What one pass over the logs finds out for the batches."""

    def __init__(self, table: RecordTable, log_rows: int, listed: Collection[ListedRecord]) -> None:
        self._oldest: dict[_Writer, float] = {}
        """The time of each writer's oldest record that a batch could list."""
        self._scanner_records: dict[Path, list[LoggedRecord]] = defaultdict(list)
        wanted = {name for each in listed for name in (each.name, each.hash)}
        by_name: dict[str, LoggedRecord] = {}
        for path, records in groupby(table.records(), attrgetter("place.path")):
            folder = Path(path).parent
            for record in records:
                for name in wanted.intersection((record.id, record.hash)):
                    by_name.setdefault(name, record)
                if record.row < log_rows:
                    self._note(folder, record)
        # The hash is sought too, since it is all that a signature covers.
        matches = {each: by_name.get(each.name) or by_name.get(each.hash) for each in listed}
        self.in_input = {each: record for each, record in matches.items() if record}
        """The listed records that are in the logs or in a proof package."""
        self.in_logs = {each: r for each, r in self.in_input.items() if r.row < log_rows}

    def _note(self, folder: Path, record: LoggedRecord) -> None:
        if is_scanner_id(record.id):
            self._scanner_records[folder].append(record)
        elif record.hash and record.ts:
            writer = _Writer(folder, record.agent)
            self._oldest[writer] = min(record.ts, self._oldest.get(writer, math.inf))

    def _writers_of(self, batch: Batch, store: Path) -> set[_Writer]:
        """Return the logs that hold a batch's records, or else those of its store or its DID."""
        present = [self.in_logs[record] for record in batch.listed if record in self.in_logs]
        origins = {(record.place.path, record.agent) for record in present}
        return (
            {_Writer(Path(path).parent, agent) for path, agent in origins}
            or {writer for writer in self._oldest if writer.folder == store}
            or {writer for writer in self._oldest if writer.agent == batch.agent_did}
        )

    def removed_records(self, batch: Batch, store: Path) -> list[ListedRecord]:
        """Return the listed records that the logs lack, unless rotation explains that.

        A batch lists its records oldest first, and rotation takes the oldest away.
        """
        writers = self._writers_of(batch, store)
        oldest_ts = min((self._oldest.get(each, math.inf) for each in writers), default=math.inf)
        if present := [record for record in batch.listed if record in self.in_logs]:
            has_older_logs = oldest_ts < min(self.in_logs[each].ts for each in present)
            rotated = 0 if has_older_logs else batch.listed.index(present[0])
        else:
            has_older_logs = oldest_ts < batch.batch_ts and batch.record_count < _FULL_BATCH
            rotated = 0 if has_older_logs else len(batch.listed)
        return [record for record in batch.listed[rotated:] if record not in self.in_logs]

    def confirm_root(self, batch: Batch, store: Path) -> bool:
        """Say whether the scanner records, which a batch never lists, complete its root."""
        folders = {store, *(writer.folder for writer in self._writers_of(batch, store))}
        nearby = chain.from_iterable(self._scanner_records[folder] for folder in folders)
        earlier = [record for record in nearby if record.ts <= batch.batch_ts]
        unlisted = sorted(earlier, key=_order_in_batch)[-batch.unlisted :]
        listed = [self.in_input[each] for each in batch.listed if each in self.in_input]
        leaves = [record.hash for record in sorted([*listed, *unlisted], key=_order_in_batch)]
        return len(leaves) == batch.record_count and merkle_root(leaves) == batch.merkle_root


def report_receipts(
    receipts: list[tuple[Receipt, Place]], batches: list[tuple[Batch, Place]], log: FindingLog
) -> None:
    """Log where a receipt contradicts the batch with its root."""
    by_root = {batch.merkle_root: batch for batch, _ in batches}
    for receipt, place in receipts:
        if batch := by_root.get(receipt.batch_merkle_root):
            for field in ("agent_did", "record_count"):
                claim, fact = getattr(receipt, field), getattr(batch, field)
                if fact not in (None, claim):
                    message = f"is {quote(claim)}, but the batch with this root has {quote(fact)}"
                    log.add(_inconsistent(field, message), place)


def report_batches(
    batches: list[tuple[Batch, Place]], table: RecordTable, log_rows: int, log: FindingLog
) -> None:
    """Log where the logs contradict a batch, and count what was not compared."""
    if not batches:
        return
    # Batches overlap, so each record is reported at the first that lists it.
    first_places: dict[ListedRecord, Place] = {}
    for batch, place in reversed(batches):
        first_places.update(dict.fromkeys(batch.listed, place))
    logs = _Logs(table, log_rows, first_places)
    missing: set[str] = set()
    for batch, place in batches:
        store = Path(place.path).parent / "records"
        for record in logs.removed_records(batch, store):
            if record.name not in missing:
                missing.add(record.name)
                message = f"lists {record.name}, which is missing although older records are here"
                problem = Problem(rules.BATCH_RECORD_MISSING, "record_hashes", message)
                log.add(problem, place._replace(record_id=record.id))
        if batch.unlisted and not logs.confirm_root(batch, store):
            share = f"{len(batch.listed):,} of its {counted(batch.record_count, 'record')}"
            message = f"cannot be computed again: the batch lists {share}"
            log.add(Problem(rules.BATCH_UNVERIFIABLE, "merkle_root", message, topic=""), place)
            log.coverage[NotChecked.BATCH_ROOTS] += 1
    for listed, logged in logs.in_input.items():
        log.coverage[NotChecked.UNCHAINED_LEAVES] += not _is_comparable(listed, logged)
        for problem in _differences_from_log(listed, logged):
            log.add(problem, first_places[listed]._replace(record_id=listed.id))
    compared = {record.name for record in logs.in_input}
    absent = {record.name for record in first_places} - compared - missing
    log.coverage[Checked.LISTED_RECORDS] += len(compared)
    log.coverage[NotChecked.RECORDS_OF_BATCHES] += len(absent)


def _differences_from_log(listed: ListedRecord, logged: LoggedRecord) -> Iterator[Problem]:
    """Yield the first field in which a record is not as a batch lists it."""
    pairs = {
        "id": (listed.id, logged.id),
        "chain.hash": (listed.hash if _is_comparable(listed, logged) else None, logged.hash),
        "flags": (None if listed.flags is None else sorted(listed.flags), sorted(logged.flags)),
        "in_hash": (listed.in_hash, logged.in_hash),
        "out_hash": (listed.out_hash, logged.out_hash),
    }
    for field, (claim, fact) in pairs.items():
        if claim not in (None, fact):
            message = f"lists {listed.name} with another {field} than it has at {logged.place}"
            yield Problem(rules.BATCH_RECORD_CHANGED, "record_hashes", message)
            return


def _is_comparable(listed: ListedRecord, logged: LoggedRecord) -> bool:
    """Say whether a leaf should be the record's `chain.hash`.

    The Go SDK also lists unchained records, under a hash that it never stores. Only the Python
    SDK lists `in_hash`, and it lists chained records alone.
    """
    return bool(logged.hash or listed.in_hash)


def _order_in_batch(record: LoggedRecord) -> tuple[int, int]:
    """Sort as the Python SDK does: by time, and within a millisecond the later line first."""
    return record.ts, -record.place.line
