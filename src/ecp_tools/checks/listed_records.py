"""Holds the records that a batch lists against the logs (ruling 23)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ecp_tools.checks.batches import Batch, ListedRecord
from ecp_tools.checks.table import LoggedRecord
from ecp_tools.model import rules
from ecp_tools.model.findings import Problem
from ecp_tools.model.text import counted
from ecp_tools.protocol.merkle import merkle_root

# The Python SDK stops a batch here, so a full one need not reach up to the time when it was made.
_FULL_BATCH = 1000


class NearbyLogs(NamedTuple):
    """What is known of the logs in which a batch's records belong."""

    oldest_ts: float
    """The time of the oldest record that a batch could list; infinite if there is none."""
    scanner_records: Sequence[LoggedRecord]


def differences(listed: ListedRecord, logged: LoggedRecord) -> Iterator[Problem]:
    """Yield the first field in which a record is not as a batch lists it."""
    pairs = {
        "id": (listed.id, logged.id),
        "chain.hash": (listed.hash if is_comparable(listed, logged) else None, logged.hash),
        "flags": (None if listed.flags is None else sorted(listed.flags), sorted(logged.flags)),
        "in_hash": (listed.in_hash, logged.in_hash),
        "out_hash": (listed.out_hash, logged.out_hash),
    }
    for field, (claim, fact) in pairs.items():
        if claim not in (None, fact):
            message = f"lists {listed.name} with another {field} than it has at {logged.place}"
            yield Problem(rules.BATCH_RECORD_CHANGED, "record_hashes", message)
            return


def is_comparable(listed: ListedRecord, logged: LoggedRecord) -> bool:
    """Say whether a leaf should be the record's `chain.hash`.

    The Go SDK also lists unchained records, under a hash that it never stores. Only the Python
    SDK lists `in_hash`, and it lists chained records alone.
    """
    return bool(logged.hash or listed.in_hash)


def removed(
    batch: Batch, logged: Mapping[ListedRecord, LoggedRecord], nearby: NearbyLogs
) -> list[ListedRecord]:
    """Return the listed records that the logs lack, unless rotation explains that.

    A batch lists its records oldest first, and rotation takes the oldest away.
    """
    present = [record for record in batch.listed if record in logged]
    if present:
        has_older_logs = nearby.oldest_ts < min(logged[each].ts for each in present)
        rotated = 0 if has_older_logs else batch.listed.index(present[0])
    else:
        has_older_logs = nearby.oldest_ts < batch.batch_ts and batch.record_count < _FULL_BATCH
        rotated = 0 if has_older_logs else len(batch.listed)
    return [record for record in batch.listed[rotated:] if record not in logged]


def missing_problem(listed: ListedRecord) -> Problem:
    """Describe a listed record that was removed from the logs."""
    message = f"lists {listed.name}, which is missing although older records are here"
    return Problem(rules.BATCH_RECORD_MISSING, "record_hashes", message)


def root_follows_from_logs(
    batch: Batch, logged: Mapping[ListedRecord, LoggedRecord], nearby: NearbyLogs
) -> bool:
    """Say whether the logs' scanner records, which a batch never lists, complete its root."""
    listed = [logged[each] for each in batch.listed if each in logged]
    earlier = [record for record in nearby.scanner_records if record.ts <= batch.batch_ts]
    unlisted = sorted(earlier, key=_order_in_batch)[-batch.unlisted :]
    records = sorted([*listed, *unlisted], key=_order_in_batch)
    is_complete = len(records) == batch.record_count
    return is_complete and merkle_root([record.hash for record in records]) == batch.merkle_root


def unverifiable_problem(batch: Batch) -> Problem:
    """Describe a batch whose root cannot be computed again."""
    records = counted(batch.record_count, "record")
    message = f"cannot be computed again: the batch lists {len(batch.listed):,} of its {records}"
    return Problem(rules.BATCH_UNVERIFIABLE, "merkle_root", message, topic="")


def _order_in_batch(record: LoggedRecord) -> tuple[int, int]:
    """Sort as the Python SDK does: by time, and within a millisecond the later line first."""
    return record.ts, -record.place.line
