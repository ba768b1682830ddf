"""Builds the report of `ecp validate`."""

import re
from collections import Counter
from collections.abc import Iterator

from ecp_tools.api.validate import ValidationResult
from ecp_tools.model.findings import Checked, Finding, NotChecked
from ecp_tools.model.rules import SDK_DIALECT
from ecp_tools.model.text import counted
from ecp_tools.reports.not_counted import describe_not_counted
from ecp_tools.reports.report import Note, Omission, Report, State

# The noun in braces is what is counted: "{record}" becomes "3 records".
_NOT_CHECKED = {
    NotChecked.SUMMARY_SIGNATURES: "who wrote {summary}. Summaries are not signed, so --key says "
    "nothing of them; `ecp seal` signs them",
    NotChecked.PACKAGE_KEYS: "who made {proof package}. The key inside a package proves nothing "
    "by itself; --key pins one that you trust",
    NotChecked.PACKAGE_SELECTION: "which records were left out of {proof package}. A package is a "
    "selection, so gaps are normal",
    NotChecked.PACKAGE_CONTENTS: "the content of {record}, which the package does not include",
    NotChecked.BATCH_ROOTS: "the Merkle root of {batch} with an incomplete list of records",
    NotChecked.BATCH_FIELDS: "the time, latency and scores in {batch}. A batch's signature covers "
    "only its root",
    NotChecked.RECORDS_OF_BATCHES: "{record} that batches list and the input lacks. That is normal "
    "for a batch alone, or once old logs have expired",
    NotChecked.UNCHAINED_LEAVES: "the hash of {listed record} without a chain. Only the id and the "
    "flags were compared",
    NotChecked.INCLUSION_PROOFS: "the inclusion of {receipt} that came with no proof",
    NotChecked.ANCHORS: "whether a blockchain holds {anchor}. The chain was not consulted",
    NotChecked.VAULTS: "the content in {vault} beside the logs. --content checks it",
    NotChecked.RECORDS_WITHOUT_VAULT_FILE: "the content of {record} with no vault file",
    NotChecked.VAULT_FILES_WITHOUT_RECORD: "{vault file} whose record is not in the input",
    NotChecked.CONTENT_FIELDS: "the other fields in the content of {record}. Hashes cover only the "
    "input and the output",
}


def validate_report(result: ValidationResult, *, verbose: bool = False) -> Report:
    """Describe the findings, how many more there are, and what was not checked."""
    findings, unseen = list(result.findings), Counter(result.rules)
    for finding in findings:
        unseen[finding.rule] -= finding.count
    if not (verbose or result.strict) and SDK_DIALECT.id in result.rules:
        others = [finding for finding in findings if finding.rule != SDK_DIALECT.id]
        findings = [_sdk_differences(result.rules[SDK_DIALECT.id]), *others]
        del unseen[SDK_DIALECT.id]
    more = [
        Note(f"... and {number:,} more of {rule}; --max-findings 0 shows all", State.INFO)
        for rule, number in (+unseen).items()
    ]
    gaps = [
        Note(each.sentence, State.SKIPPED, f"not checked: {each.kind}")
        for each in not_checked(result)
    ]
    outcome = "passed" if result.ok else "failed"
    return Report(
        command="validate",
        title="Validation",
        result=result,
        findings=findings,
        is_strict=result.strict,
        not_counted=describe_not_counted(result),
        coverage=[*more, *gaps],
        outcome=outcome,
        state=State.of(outcome),
        summary=validation_tally(result),
    )


def not_checked(result: ValidationResult) -> Iterator[Omission]:
    """Yield each kind of thing that the run has not shown, but for the files it did not read."""
    for kind, number in result.not_checked.items():
        if kind != NotChecked.OTHER_FILES:
            before, noun, after = re.split("[{}]", _NOT_CHECKED[NotChecked(kind)])
            yield Omission(kind, number, f"not checked: {before}{counted(number, noun)}{after}")


def validation_tally(result: ValidationResult, *, is_brief: bool = False) -> str:
    """Say what was read and verified. A brief one is silent on hashes if no record has any."""
    checked = Counter(result.checked)
    kinds = {
        "record": result.records,
        "summary": result.summaries,
        "proof package": checked[Checked.PACKAGES],
        "batch": checked[Checked.BATCHES],
        "receipt": checked[Checked.RECEIPTS],
    }
    *others, last = [counted(n, noun) for noun, n in kinds.items() if n] or ["0 records"]
    read = f"{', '.join(others)} and {last}" if others else last
    parts = [
        f"{read} in {counted(result.files, 'file')}",
        f"{counted(result.errors, 'error')}, {counted(result.warnings, 'warning')}",
    ]
    is_unchained = result.hashes.get("absent") == result.records and not result.keys
    has_proofs = result.records and not (is_brief and is_unchained)
    if has_proofs:
        hashes = (f"{n:,} {kind}" for kind, n in result.hashes.items() if n or kind == "verified")
        parts.append("hashes: " + ", ".join(hashes))
    if has_proofs or checked[Checked.BATCHES]:
        keys = f"checked against {counted(result.keys, 'key')}" if result.keys else "not checked"
        parts.append(f"signatures {keys}")
    if listed := checked[Checked.LISTED_RECORDS]:
        parts.append(f"{counted(listed, 'record')} compared with batches")
    if contents := checked[Checked.CONTENTS]:
        parts.append(f"content of {counted(contents, 'record')} checked")
    return "; ".join(parts)


def _sdk_differences(number: int) -> Finding:
    """Sum up the warnings that ask nothing of the user, in one finding without a place."""
    return Finding(
        rule=SDK_DIALECT.id,
        severity=SDK_DIALECT.severity,
        path="",
        line=0,
        field=None,
        record_id=None,
        message=f"{counted(number, 'known difference')} between an SDK and the specification. "
        "Nothing to fix; `ecp validate --verbose` lists them.",
        count=1,
    )
