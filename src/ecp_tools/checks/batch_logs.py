"""Holds the batches and receipts of a scan against its logs, and against each other."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from ecp_tools.checks import listed_records
from ecp_tools.checks.batches import Batch, ListedRecord
from ecp_tools.checks.listed_records import NearbyLogs
from ecp_tools.checks.receipts import differences_from_batch
from ecp_tools.checks.scan import Scan
from ecp_tools.checks.table import LoggedRecord
from ecp_tools.model.findings import Checked, FindingLog, NotChecked, Place
from ecp_tools.protocol.dialects import is_scanner_id


class _Writer(NamedTuple):
    """One agent's logs in one folder. Another host's logs may be kept for longer."""

    folder: Path
    agent: str


class _Logs:
    """What one pass over the logs finds out for the batches."""

    def __init__(self, scan: Scan, listed: Collection[ListedRecord]) -> None:
        self._oldest: dict[_Writer, float] = {}
        self._scanner_records: dict[Path, list[LoggedRecord]] = defaultdict(list)
        wanted = {name for each in listed for name in (each.name, each.hash)}
        by_name: dict[str, LoggedRecord] = {}
        for path, records in scan.table.records_by_chunk():
            chunk = list(records)
            for record in chunk:
                for name in wanted.intersection((record.id, record.hash)):
                    by_name.setdefault(name, record)
            if chunk[0].row < len(scan.logs):
                self._note(Path(path).parent, chunk)
        # The hash is sought too, since it is all that a signature covers.
        matches = {each: by_name.get(each.name) or by_name.get(each.hash) for each in listed}
        self.in_input = {each: record for each, record in matches.items() if record}
        """The listed records that are in the logs or in a proof package."""
        self.in_logs = {each: r for each, r in self.in_input.items() if r.row < len(scan.logs)}

    def _note(self, folder: Path, records: list[LoggedRecord]) -> None:
        for record in records:
            if is_scanner_id(record.id):
                self._scanner_records[folder].append(record)
            elif record.hash and record.ts:
                writer = _Writer(folder, record.agent)
                self._oldest[writer] = min(record.ts, self._oldest.get(writer, math.inf))

    def near(self, batch: Batch, place: Place) -> NearbyLogs:
        """Describe the logs that hold a batch's records, or else those of its store or its DID."""
        own_store = Path(place.path).parent / "records"
        present = [self.in_logs[record] for record in batch.listed if record in self.in_logs]
        origins = {(record.place.path, record.agent) for record in present}
        writers = (
            {_Writer(Path(path).parent, agent) for path, agent in origins}
            or {writer for writer in self._oldest if writer.folder == own_store}
            or {writer for writer in self._oldest if writer.agent == batch.agent_did}
        )
        folders = {own_store, *(writer.folder for writer in writers)}
        return NearbyLogs(
            min((self._oldest.get(writer, math.inf) for writer in writers), default=math.inf),
            [record for folder in folders for record in self._scanner_records[folder]],
        )


def report_batches(scan: Scan, log: FindingLog) -> None:
    """Log where the logs or the receipts contradict a batch, and count what was not compared."""
    by_root = {batch.merkle_root: batch for batch, _ in scan.batches}
    for receipt, place in scan.receipts:
        if batch := by_root.get(receipt.batch_merkle_root):
            for problem in differences_from_batch(receipt, batch):
                log.add(problem, place)
    if not scan.batches:
        return
    # Batches overlap, so each record is reported at the first that lists it.
    first_places: dict[ListedRecord, Place] = {}
    for batch, place in reversed(scan.batches):
        first_places.update(dict.fromkeys(batch.listed, place))
    logs = _Logs(scan, first_places)
    removed: set[str] = set()
    for batch, place in scan.batches:
        nearby = logs.near(batch, place)
        for record in listed_records.removed(batch, logs.in_logs, nearby):
            if record.name not in removed:
                removed.add(record.name)
                log.add(listed_records.missing_problem(record), place._replace(record_id=record.id))
        if batch.unlisted and not listed_records.root_follows_from_logs(
            batch, logs.in_input, nearby
        ):
            log.add(listed_records.unverifiable_problem(batch), place)
            log.coverage[NotChecked.BATCH_ROOTS] += 1
    _report_changes(logs.in_input, first_places, log)
    compared = {record.name for record in logs.in_input}
    absent = {record.name for record in first_places} - compared - removed
    log.coverage.update(
        {Checked.LISTED_RECORDS: len(compared), NotChecked.RECORDS_OF_BATCHES: len(absent)}
    )


def _report_changes(
    found: Mapping[ListedRecord, LoggedRecord],
    places: Mapping[ListedRecord, Place],
    log: FindingLog,
) -> None:
    for listed, logged in found.items():
        log.coverage[NotChecked.UNCHAINED_LEAVES] += not listed_records.is_comparable(
            listed, logged
        )
        for problem in listed_records.differences(listed, logged):
            log.add(problem, places[listed]._replace(record_id=listed.id))
