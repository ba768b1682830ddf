"""Offers `ecp validate` as a function."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Unpack

from ecp_tools.api.run import CommandRun, Options, Result, name_of_input
from ecp_tools.checks.batches import report_batches, report_receipts
from ecp_tools.checks.chains import chain_problems
from ecp_tools.checks.evidence import report_vaults
from ecp_tools.checks.records import ScanOptions
from ecp_tools.checks.repeats import count_hashes
from ecp_tools.checks.scan import Scan
from ecp_tools.checks.summaries import histories
from ecp_tools.model.findings import Checked, NotChecked
from ecp_tools.model.rules import Severity
from ecp_tools.protocol.signatures import Keyring
from ecp_tools.reading.discovery import Paths, find_logs_and_batches, vaults_of
from ecp_tools.reading.files import StrPath, each_path
from ecp_tools.reading.keys import load_key


@dataclass(frozen=True, slots=True, kw_only=True)
class ValidationResult(Result):
    """What was read, how much of it was verified, and what is wrong with it."""

    ok: bool
    strict: bool
    """Whether warnings fail."""
    files: int
    records: int
    summaries: int
    hashes: Mapping[str, int]
    """Records by what their hash proves: verified, partial, unverifiable, failed or absent."""
    keys: int
    """How many keys were given. Without any, no signature was checked."""
    errors: int
    warnings: int
    rules: Mapping[str, int]
    """Every occurrence of each rule, whether or not `findings` shows it."""
    checked: Mapping[str, int]
    """The `packages`, `batches`, `receipts`, `listed_records` and `contents` that were checked."""
    not_checked: Mapping[str, int]
    """How much of each kind the run could not check, whether or not it is `ok`."""
    other_files: tuple[str, ...]
    """The files that lie in a folder of the input, but were not read: their names are no log's."""


def validate(
    paths: Paths, *, keys: Iterable[StrPath] = (), content: bool = False, **options: Unpack[Options]
) -> ValidationResult:
    """Check records, summaries, proof packages, batches and receipts, in files or in memory.

    Each key is given as `--key` takes it. With `content`, a store's vault is checked too. Raises
    `EcpError` if the input cannot be read, or holds nothing at all.
    """
    run = CommandRun(options)
    keyring, sources = load_keyring(keys), run.take(find_logs_and_batches(paths))
    with run.scan(sources, ScanOptions(keyring=keyring, check_links=True)) as scan:
        check_links(scan, run)
        vaults = vaults_of(sources)
        if content:
            report_vaults(vaults, scan.logs, scan.repeats, scan.dropped, run.log)
        else:
            run.log.coverage[NotChecked.VAULTS] += len(vaults)
    result = validation_result(scan, run, keyring)
    has_any = result.records or result.summaries or result.rules or any(result.checked.values())
    lack = f"no records in {name_of_input(sources)}"
    run.require_some(has_any, lack if sources else f"{lack} (traces need `ecp import`)")
    return result


def load_keyring(keys: StrPath | Iterable[StrPath]) -> Keyring | None:
    """Read one key or several, if any are given."""
    return Keyring(map(load_key, given)) if (given := each_path(keys)) else None


def check_links(scan: Scan, run: CommandRun) -> None:
    """Log what is wrong between records, between summaries, and with what batches name."""
    for problem, place in chain_problems(scan.logs, scan.repeats_in_logs):
        run.log.add(problem, place)
    histories(scan.summaries, run.log)
    report_receipts(scan.receipts, scan.batches, run.log)
    report_batches(scan.batches, scan.table, len(scan.logs), run.log)


def validation_result(scan: Scan, run: CommandRun, keyring: Keyring | None) -> ValidationResult:
    """Tally a scan, and all that the run has found."""
    log, keys = run.log, len(keyring.keys) if keyring else 0
    summaries = len(scan.summaries) + scan.unusable_summaries
    coverage = log.coverage + Counter({NotChecked.SUMMARY_SIGNATURES: summaries if keys else 0})
    coverage[NotChecked.OTHER_FILES] = len(run.other_files)
    return ValidationResult(
        ok=not (run.errors or run.failing_warnings),
        strict=run.strict,
        files=len(scan.sources),
        records=scan.records,
        summaries=summaries,
        hashes=count_hashes(scan.table, scan.repeats),
        keys=keys,
        errors=run.errors,
        warnings=log.by_severity[Severity.WARNING],
        rules=dict(sorted(log.by_rule.items())),
        findings=log.findings(),
        checked={kind.value: coverage[kind] for kind in Checked},
        not_checked={kind.value: coverage[kind] for kind in NotChecked if coverage[kind]},
        other_files=run.other_files,
        not_counted=run.not_counted(),
    )
