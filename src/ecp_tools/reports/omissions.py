"""Words the records and the files that a run left out, for all formats."""

from collections.abc import Iterator
from typing import Protocol

from ecp_tools.model import rules
from ecp_tools.model.findings import Finding
from ecp_tools.model.not_counted import Omissions
from ecp_tools.model.text import Name, counted, printable
from ecp_tools.reading.chunks import GAVE_UP
from ecp_tools.reports.coverage import other_files


class Read(Protocol):
    """The result of any command that adds up records."""

    @property
    def skipped(self) -> int: ...

    @property
    def omissions(self) -> Omissions: ...

    @property
    def findings(self) -> tuple[Finding, ...]: ...


def failures_among(failures: int) -> str:
    """Say how many of the records that were left out were failures."""
    if not failures:
        return "none known to be a failure"
    return "1 of them a failure" if failures == 1 else f"{failures:,} of them failures"


def left_out_records(result: Read) -> str:
    """Return a clause on the invalid records that no figure includes."""
    clause = f"{counted(result.skipped, 'invalid record')} left out"
    failures = f", {failures_among(result.omissions.skipped_failures)}"
    return clause + failures * bool(result.skipped)


def omission_clauses(result: Read) -> Iterator[str]:
    """Yield a clause of a closing line for each kind of thing that was left out."""
    if result.skipped:
        yield left_out_records(result)
    if result.omissions.partly_counted:
        yield partly_counted(result.omissions)
    if paths := result.omissions.other_files:
        yield f"{counted(len(paths), 'other file')} not read"


def omission_sentences(result: Read, name: Name = printable) -> Iterator[str]:
    """Yield a sentence for each kind of thing that was left out."""
    if result.skipped:
        is_cut = any(
            finding.rule == rules.DAMAGED_FILE.id or finding.message == GAVE_UP.message
            for finding in result.findings
        )
        rest = ", and all that follows the damage in a file" * is_cut
        failures = failures_among(result.omissions.skipped_failures)
        yield f"Skipped {counted(result.skipped, 'invalid record')}, {failures}{rest}."
    if result.omissions.partly_counted:
        yield f"{partly_counted(result.omissions)}."
    if result.omissions.other_files:
        yield other_files(result.omissions.other_files, name)


def partly_counted(omissions: Omissions) -> str:
    """Return a clause on the records that count without one of their fields."""
    records = counted(omissions.partly_counted, "record")
    return f"{records} counted without an invalid optional field"
