"""Puts dates, numbers and findings into words, for all formats."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta

from ecp_tools.api.validate import ValidationResult
from ecp_tools.model.findings import Checked, Finding
from ecp_tools.model.not_counted import Conflict
from ecp_tools.model.rules import SDK_DIALECT, Severity
from ecp_tools.model.text import counted
from ecp_tools.model.times import MILLISECOND, format_duration, to_datetime


def day(milliseconds: int, *, year: bool = True) -> str:
    """Return a UTC date such as "12 March 2026"."""
    moment = to_datetime(milliseconds)
    return f"{moment.day} {moment:%B}" + (f" {moment.year}" if year else "")


def day_and_time(milliseconds: int) -> str:
    """Return a UTC time such as "12 March 2026, 08:00 UTC"."""
    return f"{day(milliseconds)}, {to_datetime(milliseconds):%H:%M} UTC"


def days(first: int, last: int) -> str:
    """Return a span such as "from 1 March 2026 to 9 March 2026", or "on 1 March 2026"."""
    return f"on {day(first)}" if day(first) == day(last) else f"from {day(first)} to {day(last)}"


def minute(milliseconds: int) -> str:
    """Return a UTC time such as "2026-03-12 08:00"."""
    return f"{to_datetime(milliseconds):%Y-%m-%d %H:%M}"


def capitalized(text: str) -> str:
    """Begin with a capital letter, and leave the rest as it is."""
    return text[:1].upper() + text[1:]


def number(value: float | None, spec: str) -> str:
    """Format a number, or return a dash for None."""
    return "-" if value is None else format(value, spec)


def slope(value: float | None, sessions: int) -> str:
    """Format a slope, with more decimals for more sessions, over which a smaller one matters."""
    return number(value, f"+z.{max(4, len(str(sessions)) + 2)}f")


def not_seen(last_seen: int, max_age: timedelta | None) -> str:
    """Say why an agent fails the gate on its age."""
    since = f"Not seen since {day(last_seen)}" if last_seen else "Seen only at times in the future"
    if not isinstance(max_age, timedelta):
        return f"{since}."
    return f"{since}, and --max-age is {format_duration(max_age // MILLISECOND)}."


def headline(outcome: str) -> str:
    """Return the outcome of a run as the first words of its closing line."""
    return outcome.replace("passed", "ok").upper()


def notable(findings: Iterable[Finding], *, do_warnings_fail: bool) -> list[Finding]:
    """Return the errors and warnings. A dialect is nothing to act on, unless it fails the run."""
    return [
        finding
        for finding in findings
        if finding.severity is not Severity.NOTE
        and (do_warnings_fail or finding.rule != SDK_DIALECT.id)
    ]


def sdk_differences(result: ValidationResult) -> str | None:
    """Sum up the warnings that ask nothing of the user. In a strict run they fail, so none is."""
    if result.strict or not (number := result.rules.get(SDK_DIALECT.id)):
        return None
    return (
        f"{counted(number, 'known difference')} between an SDK and the specification. Nothing to "
        "fix; `ecp validate --verbose` lists them."
    )


def what_is_wrong(finding: Finding) -> str:
    """Describe a finding without its place."""
    field = f"{finding.field}: " if finding.field else ""
    repeats = f" ({finding.count:,} times; this is the first)" if finding.count > 1 else ""
    return field + finding.message + repeats


def conflict_reason(conflict: Conflict) -> str:
    """Say what contradicts a summary, and how many failures that keeps out of the figures."""
    if not conflict.held_back:
        return conflict.reason
    if not conflict.negative_flags:
        return f"{conflict.reason}; no failure is known to be left out"
    return (
        f"{conflict.reason}; that leaves out at least {counted(conflict.negative_flags, 'failure')}"
    )


def ignored_rules(ignored: Sequence[str]) -> list[str]:
    """Return a clause that names the rules which --ignore dropped, if it dropped any."""
    return ["ignored: " + ", ".join(ignored)] if ignored else []


def validation_tally(result: ValidationResult) -> str:
    """Say what was read, and how much of it was really verified."""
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
    if result.records:
        hashes = (
            f"{n:,} {state}" for state, n in result.hashes.items() if n or state == "verified"
        )
        parts.append("hashes: " + ", ".join(hashes))
    if result.records or checked[Checked.BATCHES]:
        keys = f"checked against {counted(result.keys, 'key')}" if result.keys else "not checked"
        parts.append(f"signatures {keys}")
    if listed := checked[Checked.LISTED_RECORDS]:
        parts.append(f"{counted(listed, 'record')} compared with batches")
    if contents := checked[Checked.CONTENTS]:
        parts.append(f"content of {counted(contents, 'record')} checked")
    return "; ".join([*parts, *ignored_rules(result.not_counted.ignored)])
