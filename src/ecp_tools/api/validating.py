"""Offers `ecp validate` as a function."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Unpack

from ecp_tools.api.common import Options, Run, describe
from ecp_tools.checks.chains import chain_problems
from ecp_tools.checks.records import ScanOptions
from ecp_tools.checks.summary_links import histories
from ecp_tools.checks.table import STATUSES
from ecp_tools.findings import Finding
from ecp_tools.protocol.signatures import Keyring
from ecp_tools.reading.discovery import Paths, StrPath, discover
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
    trusted = [load_key(key) for key in ([keys] if isinstance(keys, str | os.PathLike) else keys)]
    sources, log = discover(paths), run.log
    keyring = Keyring(trusted) if trusted else None
    with run.scan(sources, ScanOptions(keyring=keyring, check_links=True)) as scan:
        for problem, place in chain_problems(scan.table, scan.repeats):
            log.add(problem, place)
    histories(scan.summaries, log)
    summaries = len(scan.summaries) + scan.unusable_summaries
    run.require_some(scan.records or summaries or log.by_rule, f"no records in {describe(sources)}")
    statuses = scan.table.statuses
    repeated = Counter(statuses[row] for row in scan.repeats[::2])
    return ValidationResult(
        ok=not (log.by_severity[Severity.ERROR] or run.failing_warnings),
        strict=run.strict,
        ignored=tuple(sorted(run.ignore)),
        files=len(sources),
        records=scan.records,
        summaries=summaries,
        hashes={s.value: statuses.count(code) - repeated[code] for code, s in enumerate(STATUSES)},
        keys=len(trusted),
        errors=log.by_severity[Severity.ERROR],
        warnings=log.by_severity[Severity.WARNING],
        rules=dict(sorted(log.by_rule.items())),
        findings=log.findings(),
    )
