"""Tells proof packages, batches and anchor receipts apart, and applies the checks of each."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import Any

from ecp_tools.checks import fields, packages
from ecp_tools.checks.batches import Batch, batch_problems, read_batch
from ecp_tools.checks.content import has_unhashed_fields
from ecp_tools.checks.receipts import Receipt, read_receipt, receipt_problems
from ecp_tools.model import rules
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.findings import Checked, FindingLog, NotChecked, Place, Problem, kind_of
from ecp_tools.protocol.signatures import Keyring
from ecp_tools.protocol.variants import published_schema
from ecp_tools.reading.parsing import Parsed

PACKAGE, BATCH, RECEIPT = "proof-package", "batch", "anchor-receipt"
_ENTRY_RECORD = re.compile(rb'"record"\s*:\s*\{')


def evidence_kind(value: Any) -> str | None:
    """Return the name of the schema that a value must fit, unless it is no such evidence."""
    if not isinstance(value, dict) or ("id" in value and "ts" in value):
        return None
    if "ecp_proof" in value:
        return PACKAGE
    if "batch_merkle_root" in value:
        return RECEIPT
    return BATCH if "merkle_root" in value and "event" not in value else None


class EvidenceChecker:
    """Checks the evidence in one chunk, and keeps what must be held against the logs."""

    def __init__(self, path: str, keyring: Keyring | None, log: FindingLog) -> None:
        self.batches: list[tuple[int, Batch]] = []
        self.receipts: list[tuple[int, Receipt]] = []
        self._path, self._keyring, self._log = path, keyring, log

    def is_readable(self, kind: str, line: int, parsed: Parsed) -> bool:
        """Hold evidence against its schema. No value is quoted, since it might be content."""
        schema, surrogates = published_schema(kind), parsed.surrogates
        invalid = fields.schema_problems(parsed.value, schema, surrogates=surrogates, show=kind_of)
        self._report([*invalid, *fields.repeated_keys(parsed.repeated_keys)], line)
        return all(problem.rule is rules.TIMESTAMP_UNIT for problem in invalid)

    def check_package(self, line: int, parsed: Parsed) -> Iterator[tuple[int, JsonObject]]:
        """Check a readable package, and yield each of its records with its line."""
        package, coverage = parsed.value, self._log.coverage
        coverage.update([Checked.PACKAGES, NotChecked.PACKAGE_SELECTION])
        self._report(packages.package_problems(package, self._keyring), line)
        signature_problems: Iterable[Problem | None] = repeat(None)
        if self._keyring is None:
            coverage[NotChecked.PACKAGE_KEYS] += 1
            signature_problems = packages.own_key_problems(package)
        contents = {
            str(each["record"].get("id")): each.get("content") for each in package["entries"]
        }
        for content in contents.values():
            coverage[NotChecked.PACKAGE_CONTENTS if content is None else Checked.CONTENTS] += 1
            coverage[NotChecked.CONTENT_FIELDS] += has_unhashed_fields(content or {})
        lines = chain(_lines_of_records(parsed.text, line), repeat(line))
        for entry, at, unsigned in zip(package["entries"], lines, signature_problems, strict=False):
            problems = [*packages.entry_problems(entry, package), *filter(None, [unsigned])]
            self._report(problems, at, fields.as_name(entry["record"].get("id")))
            yield at, entry["record"]

    def check_batch(self, line: int, document: JsonObject) -> None:
        """Check a readable batch."""
        batch = read_batch(document)
        self._log.coverage[Checked.BATCHES] += 1
        self._log.coverage[NotChecked.BATCH_FIELDS] += self._keyring is not None
        self._report(batch_problems(batch, document, self._keyring), line)
        self.batches.append((line, batch))

    def check_receipt(self, line: int, document: JsonObject) -> None:
        """Check a readable receipt."""
        receipt = read_receipt(document)
        self._log.coverage.update([Checked.RECEIPTS, NotChecked.ANCHORS])
        self._log.coverage[NotChecked.INCLUSION_PROOFS] += receipt.super_merkle_root is None
        self._report(receipt_problems(receipt), line)
        self.receipts.append((line, receipt))

    def _report(self, problems: Iterable[Problem], line: int, record_id: str = "") -> None:
        for problem in problems:
            self._log.add(problem, Place(self._path, line, record_id or None))


def _lines_of_records(text: bytes, line: int) -> Iterator[int]:
    """Yield the line on which each record of a package begins, given that of the package."""
    counted_to = 0
    for match in _ENTRY_RECORD.finditer(text):
        line += text.count(b"\n", counted_to, match.start())
        counted_to = match.start()
        yield line
