"""Offers `ecp validate` as a function."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Unpack

from ecp_tools.api.common import Options, Run, describe
from ecp_tools.checks.chains import chain_problems
from ecp_tools.checks.records import ScanOptions
from ecp_tools.checks.summary_links import histories
from ecp_tools.checks.table import STATUSES, Table
from ecp_tools.findings import Finding, FindingLog
from ecp_tools.model import PublicKey
from ecp_tools.pipeline.scan import Scan
from ecp_tools.protocol.signatures import Keyring
from ecp_tools.reading.discovery import Paths, StrPath, as_paths, discover
from ecp_tools.reading.keys import load_key
from ecp_tools.rules import Severity


@dataclass(frozen=True, slots=True, kw_only=True)
class ValidationResult:
    """What was read, how much of it was verified, and what is wrong with it."""

    ok: bool
    strict: bool
    """Whether warnings fail."""
    ignored: tuple[str, ...]
    """The rules that were dropped."""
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
    findings: tuple[Finding, ...]


def validate(
    paths: Paths, *, keys: Iterable[StrPath] = (), **options: Unpack[Options]
) -> ValidationResult:
    """Check action records and summaries. Each key is given as `--key` takes it.

    Raises `EcpError` if the input cannot be read, or holds nothing at all.
    """
    run = Run(options)
    trusted, sources = load_keys(keys), discover(paths)
    keyring = Keyring(trusted) if trusted else None
    with run.scan(sources, ScanOptions(keyring=keyring, check_links=True)) as scan:
        report_links(scan, run)
    result = validation_result(scan, run, len(trusted))
    has_any = result.records or result.summaries or result.rules
    run.require_some(has_any, f"no records in {describe(sources)}")
    return result


def load_keys(keys: Iterable[StrPath]) -> list[PublicKey]:
    """Read one key or several."""
    return [load_key(key) for key in as_paths(keys)]


def report_links(scan: Scan, run: Run) -> None:
    """Log what is wrong with the links between a scan's records, and between its summaries."""
    _log_chain_problems(run.log, (scan.table, scan.repeats))
    histories(scan.summaries, run.log)


@contextmanager
def reporting_links_meanwhile(scan: Scan, run: Run) -> Iterator[None]:
    """Do the same in a worker, while the block keeps this process busy."""
    work = partial(_log_chain_problems, run.log.empty_copy())
    wait = scan.workers.start(work, (scan.table, scan.repeats))
    yield
    run.log.merge(wait())
    histories(scan.summaries, run.log)


def _log_chain_problems(log: FindingLog, rows: tuple[Table, "array[int]"]) -> FindingLog:
    for problem, place in chain_problems(*rows):
        log.add(problem, place)
    return log


def validation_result(scan: Scan, run: Run, keys: int) -> ValidationResult:
    """Tally a scan, and all that the run has found."""
    log, statuses = run.log, scan.table.statuses
    repeated = Counter(statuses[row] for row in scan.repeats[::2])
    return ValidationResult(
        ok=not (run.errors or run.failing_warnings),
        strict=run.strict,
        ignored=tuple(sorted(run.ignore)),
        files=len(scan.sources),
        records=scan.records,
        summaries=len(scan.summaries) + scan.unusable_summaries,
        hashes={s.value: statuses.count(code) - repeated[code] for code, s in enumerate(STATUSES)},
        keys=keys,
        errors=run.errors,
        warnings=log.by_severity[Severity.WARNING],
        rules=dict(sorted(log.by_rule.items())),
        findings=log.findings(),
    )
