"""Tells the kinds of evidence apart, and checks packages and vaults (rulings 21 and 25).

A package's records go through the same checks as those of a log. No message repeats an agent's
input or output.
"""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ecp_tools.checks import fields
from ecp_tools.checks.table import Integers, LoggedRecord, RecordTable
from ecp_tools.model import rules
from ecp_tools.model.actions import MAX_EVIDENCE_BYTES, JsonObject
from ecp_tools.model.errors import explaining_os_errors
from ecp_tools.model.findings import Checked, FindingLog, NotChecked, Place, Problem, kind_of, quote
from ecp_tools.protocol.actions import content_hashes_of
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.dialects import identify, value_at
from ecp_tools.protocol.hashing import content_hash
from ecp_tools.protocol.schemas import published_schema
from ecp_tools.protocol.signatures import Keyring, dids_of, is_signature, is_signed_by
from ecp_tools.reading.files import read_text
from ecp_tools.reading.parsing import Parsed, Unreadable, parse

PACKAGE, BATCH, RECEIPT = "proof-package", "batch", "anchor-receipt"
_ENTRY_RECORD = re.compile(rb'"record"\s*:\s*\{')
_KNOWN_FIELDS = {"record_id", "input", "output", "input_hash_verified", "output_hash_verified"}
_AS_PYTHON_WRITES_IT = "the Python SDK kept this content in Python's notation, and hashed its JSON"


def evidence_kind(value: Any) -> str | None:
    """Return the name of the schema that a value must fit, unless it is no such evidence."""
    if not isinstance(value, dict) or ("id" in value and "ts" in value):
        return None
    if "ecp_proof" in value:
        return PACKAGE
    if "batch_merkle_root" in value:
        return RECEIPT
    return BATCH if "merkle_root" in value and "event" not in value else None


def check_schema(kind: str, parsed: Parsed, place: Place, log: FindingLog) -> bool:
    """Say whether evidence can be read. No problem quotes a value, since it might be content."""
    schema, surrogates = published_schema(kind), parsed.surrogates
    invalid = fields.schema_problems(parsed.value, schema, surrogates=surrogates, show=kind_of)
    log.add_all([*invalid, *fields.repeated_keys(parsed.repeated_keys)], place)
    return all(problem.rule is rules.TIMESTAMP_UNIT for problem in invalid)


def check_package(
    parsed: Parsed, place: Place, keyring: Keyring | None, log: FindingLog
) -> Iterator[tuple[int, JsonObject]]:
    """Check a package that fits the schema, and yield each of its records with its line."""
    package, entries = parsed.value, parsed.value["entries"]
    log.coverage.update([Checked.PACKAGES, NotChecked.PACKAGE_SELECTION])
    log.coverage[NotChecked.PACKAGE_KEYS] += keyring is None
    log.add_all(_package_problems(package, keyring), place)
    signature_problems = _own_key_problems(package) if keyring is None else {}
    contents = {str(each["record"].get("id")): each.get("content") for each in entries}
    for content in contents.values():
        log.coverage[NotChecked.PACKAGE_CONTENTS if content is None else Checked.CONTENTS] += 1
        log.coverage[NotChecked.CONTENT_FIELDS] += _has_unhashed_fields(content or {})
    lines = _lines_of_records(parsed.text, place.line)
    for index, entry in enumerate(entries):
        line = next(lines, place.line)
        own_place = Place(place.path, line, fields.as_name(entry["record"].get("id")) or None)
        log.add_all(_entry_problems(entry, package), own_place)
        if index in signature_problems:
            log.add(signature_problems[index], own_place)
        yield line, entry["record"]


def report_vaults(
    vaults: list[Path], table: RecordTable, repeats: Integers, dropped: set[bytes], log: FindingLog
) -> None:
    """Log each vault file that is not its record's content, and count what has no counterpart."""
    files = _files_by_id(vaults)
    unmatched, copies = set(files), set(repeats[::2])
    for record in table.records():
        if record.id not in files:
            log.coverage[NotChecked.RECORDS_WITHOUT_VAULT_FILE] += record.row not in copies
        elif record.id in unmatched and record.fingerprint not in dropped:
            unmatched.remove(record.id)
            log.coverage[Checked.CONTENTS] += 1
            for path in files[record.id]:
                _report_vault_file(path, record, log)
    log.coverage[NotChecked.VAULT_FILES_WITHOUT_RECORD] += len(unmatched)


def _lines_of_records(text: bytes, line: int) -> Iterator[int]:
    """Yield the line on which each record of a package begins, given that of the package."""
    counted_to = 0
    for match in _ENTRY_RECORD.finditer(text):
        line += text.count(b"\n", counted_to, match.start())
        counted_to = match.start()
        yield line


def _package_problems(package: JsonObject, keyring: Keyring | None) -> Iterator[Problem]:
    """Find where a package that fits the schema contradicts itself, or the given keys."""
    copies = zip_longest(package["entries"], package["records"]) if "records" in package else ()
    for index, (entry, copy) in enumerate(copies):
        if canonical_json(entry) != canonical_json(copy):
            yield _inconsistent(f"records[{index}]", f"is not the same as entries[{index}]")
    yield from _count_problems(package["summary"], package["entries"])
    did, key = package["agent"]["did"], _key_of(package)
    if did not in dids_of(key):
        yield _inconsistent("agent.did", f"is not that of agent.public_key, {dids_of(key)[0]}")
    if keyring and not keyring.keys_for(did):
        yield Problem(rules.BAD_SIGNATURE, "agent.did", keyring.why_no_key_for(did))


def _entry_problems(entry: JsonObject, package: JsonObject) -> Iterator[Problem]:
    """Find what is wrong with the content and the session of one entry."""
    record, content, status = entry["record"], entry.get("content"), entry["content_status"]
    dialect = identify(record)
    if (content is not None) != (status == "included"):
        has = "has no content" if content is None else "has content"
        yield _inconsistent("content_status", f"is {quote(status)}, but the entry {has}")
    if content is not None:
        for problem in _content_problems(content, *content_hashes_of(record, dialect)):
            yield problem._replace(field=f"content.{problem.field}")
    session_id, field = package["summary"].get("session_id"), dialect.detail_field("session_id")
    if session_id and value_at(record, field) != session_id:
        yield _inconsistent(field, f"is not the package's session, {quote(session_id)}")


def _own_key_problems(package: JsonObject) -> dict[int, Problem]:
    """Find the entries, by their index, whose signature is not by the key in the package.

    That key may be outdated, so a failure is an error only where it signed the agent's other
    records.
    """
    key, records = _key_of(package), [entry["record"] for entry in package["entries"]]
    verified = {
        index: is_signed_by(key, record["sig"], str(value_at(record, "chain.hash")))
        for index, record in enumerate(records)
        if is_signature(record.get("sig"))
    }
    is_key_in_use, did = any(verified.values()), package["agent"]["did"]
    error = Problem(rules.BAD_SIGNATURE, "sig", "was not made by the key in the package")
    return {
        index: error if is_key_in_use and record.get("agent") == did else error.as_warning()
        for index, record in enumerate(records)
        if verified.get(index) is False
    }


def _count_problems(summary: JsonObject, entries: list[JsonObject]) -> Iterator[Problem]:
    statuses = [entry["content_status"] for entry in entries]
    counts = {
        "total_records": len(entries),
        "content_included": statuses.count("included"),
        "content_redacted": statuses.count("redacted"),
        "chain_verified": sum(entry["chain_hash_verified"] for entry in entries),
    }
    for name, count in counts.items():
        if summary[name] != count:
            message = f"is {summary[name]}, but the entries give {count}"
            yield _inconsistent(f"summary.{name}", message)


def _key_of(package: JsonObject) -> bytes:
    return bytes.fromhex(package["agent"]["public_key"])


def _inconsistent(field: str, message: str) -> Problem:
    return Problem(rules.INCONSISTENT_PACKAGE, field, message)


def _content_problems(content: JsonObject, in_hash: object, out_hash: object) -> Iterator[Problem]:
    """Yield a problem for the `input` and for the `output`, unless it is what was hashed."""
    hashes = {"input": ("in_hash", in_hash), "output": ("out_hash", out_hash)}
    for field, (name, stated) in hashes.items():
        if field not in content:
            yield Problem(rules.CONTENT_MISMATCH, field, "is missing")
        elif content_hash(content[field]) == stated:
            continue
        elif _is_python_notation_of(content[field], stated):
            yield Problem(rules.SDK_DIALECT, field, _AS_PYTHON_WRITES_IT)
        else:
            yield Problem(rules.CONTENT_MISMATCH, field, f"does not match the record's {name}")


def _has_unhashed_fields(content: JsonObject) -> bool:
    """Say whether content comes with more than its record's hashes cover."""
    return not _KNOWN_FIELDS.issuperset(content)


def _is_python_notation_of(text: object, stated: object) -> bool:
    """Say whether a text is exactly what `str` makes of the value that was hashed."""
    if not isinstance(text, str):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):  # they would quote the content
            value = ast.literal_eval(text)
        return str(value) == text and content_hash(value) == stated
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return False  # each is a way in which literal_eval says that the text is no literal


def _files_by_id(vaults: list[Path]) -> dict[str, list[str]]:
    files = defaultdict(list)
    for vault in vaults:
        with explaining_os_errors(f"read {vault}"):
            for path in vault.iterdir():
                if path.suffix == ".json" and path.name.startswith("rec") and path.is_file():
                    files[path.stem].append(str(path))
    return dict(files)


def _report_vault_file(path: str, record: LoggedRecord, log: FindingLog) -> None:
    results = list(parse(read_text(path, MAX_EVIDENCE_BYTES), MAX_EVIDENCE_BYTES))
    place = Place(path, 1, record.id)
    match results:
        case [Parsed(value=dict(content)) as parsed]:
            log.coverage[NotChecked.CONTENT_FIELDS] += _has_unhashed_fields(content)
            log.add_all(fields.repeated_keys(parsed.repeated_keys), place)
            if content.get("record_id", record.id) != record.id:
                message = "is not the id in the file's name"
                log.add(Problem(rules.CONTENT_MISMATCH, "record_id", message), place)
            log.add_all(_content_problems(content, record.in_hash, record.out_hash), place)
        case [Unreadable(problem, lines_in), *_]:
            log.add(problem, place._replace(line=1 + lines_in))
        case _:
            log.add(Problem(rules.CONTENT_MISMATCH, None, "holds no input and output"), place)
