"""Holds the files in a store's vault against the records of a scan (ruling 25)."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ecp_tools.checks import fields
from ecp_tools.checks.evidence import content_problems, has_unhashed_fields
from ecp_tools.checks.scan import Scan
from ecp_tools.checks.table import LoggedRecord
from ecp_tools.model import rules
from ecp_tools.model.actions import MAX_EVIDENCE_BYTES
from ecp_tools.model.errors import explaining_os_errors
from ecp_tools.model.findings import Checked, FindingLog, NotChecked, Place, Problem
from ecp_tools.reading.discovery import UPLOAD_QUEUE, vaults_beside
from ecp_tools.reading.files import read_text
from ecp_tools.reading.parsing import Parsed, Unreadable, parse


def count_unopened_vaults(scan: Scan, log: FindingLog) -> None:
    """Count the vaults beside the logs, without a look inside."""
    log.coverage[NotChecked.VAULTS] += len(_vaults_of(scan))


def report_vaults(scan: Scan, log: FindingLog) -> None:
    """Log each vault file that is not its record's content, and count what has no counterpart."""
    files = _files_by_id(_vaults_of(scan))
    unmatched, repeats = set(files), set(scan.repeats[::2])
    for _, records in scan.logs.records_by_chunk():
        for record in records:
            if record.id not in files:
                log.coverage[NotChecked.RECORDS_WITHOUT_VAULT_FILE] += record.row not in repeats
            elif record.id in unmatched and record.fingerprint not in scan.dropped:
                unmatched.remove(record.id)
                log.coverage[Checked.CONTENTS] += 1
                for path in files[record.id]:
                    _report_file(path, record, log)
    log.coverage[NotChecked.VAULT_FILES_WITHOUT_RECORD] += len(unmatched)


def _vaults_of(scan: Scan) -> list[Path]:
    paths = (Path(source.name) for source in scan.sources if source.size is not None)
    folders = sorted({path.parent for path in paths if path.name != UPLOAD_QUEUE})
    vaults = {vault.resolve(): vault for folder in folders for vault in vaults_beside(folder)}
    return list(vaults.values())


def _files_by_id(vaults: list[Path]) -> dict[str, list[str]]:
    files = defaultdict(list)
    for vault in vaults:
        with explaining_os_errors(f"read {vault}"):
            for path in vault.iterdir():
                if path.suffix == ".json" and path.name.startswith("rec") and path.is_file():
                    files[path.stem].append(str(path))
    return dict(files)


def _report_file(path: str, record: LoggedRecord, log: FindingLog) -> None:
    results = list(parse(read_text(path, MAX_EVIDENCE_BYTES), MAX_EVIDENCE_BYTES))
    place = Place(path, 1, record.id)
    match results:
        case [Parsed(value=dict(content)) as parsed]:
            log.coverage[NotChecked.CONTENT_FIELDS] += has_unhashed_fields(content)
            for problem in _problems(parsed, record):
                log.add(problem, place)
        case [Unreadable(problem, lines_in), *_]:
            log.add(problem, place._replace(line=1 + lines_in))
        case _:
            log.add(Problem(rules.CONTENT_MISMATCH, None, "holds no input and output"), place)


def _problems(parsed: Parsed, record: LoggedRecord) -> Iterator[Problem]:
    yield from fields.repeated_keys(parsed.repeated_keys)
    if parsed.value.get("record_id", record.id) != record.id:
        yield Problem(rules.CONTENT_MISMATCH, "record_id", "is not the id in the file's name")
    yield from content_problems(parsed.value, record.in_hash, record.out_hash)
