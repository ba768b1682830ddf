"""Spells dates, numbers, names, findings and settings, for all formats."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import PurePath
from typing import TYPE_CHECKING

from ecp_tools.model.events import Event
from ecp_tools.model.findings import Finding
from ecp_tools.model.rules import SDK_DIALECT, Severity
from ecp_tools.model.text import counted, is_harmless, printable
from ecp_tools.model.times import MILLISECOND, format_duration, to_datetime
from ecp_tools.model.totals import Mean
from ecp_tools.reports.report import marked

if TYPE_CHECKING:
    from ecp_tools.analysis.series import DateRange

# "#" is escaped so that no name can spell a command to a CI runner, which would then be mangled.
# A no-break space is, since a browser copies it as a plain one, which would name another agent.
_ESCAPED_IN_TOML = '"\\#\xa0'
_BARS = "▁▂▃▄▅▆▇█"
# A sparkline spans at least this much of the score, so that noise does not look like a cliff.
_LEAST_SPAN = 0.3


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


def date_range(dates: "DateRange", known_year: int | None = None) -> str:
    """Give days as in "3 to 9 March 2026", without a year that the sentence has already."""
    first, last = to_datetime(dates.first_day), to_datetime(dates.last_day)
    end = day(dates.last_day, year=not first.year == last.year == known_year)
    if first == last:
        return end
    if (first.year, first.month) == (last.year, last.month):
        return f"{first.day} to {end}"
    return f"{day(dates.first_day, year=first.year != last.year)} to {end}"


def minute(milliseconds: int) -> str:
    """Return a UTC time such as "2026-03-12 08:00"."""
    return f"{to_datetime(milliseconds):%Y-%m-%d %H:%M}"


def capitalized(text: str) -> str:
    """Begin with a capital letter, and leave the rest as it is."""
    return text[:1].upper() + text[1:]


def number(value: float | None, spec: str) -> str:
    """Format a number, or return a dash for None."""
    return "-" if value is None else format(value, spec)


def success(run_failures: Mean) -> str:
    """Give the share of runs that completed, or a dash if none has ended."""
    return f"{1 - run_failures.value:.2f}" if run_failures.size else "-"


def slope(value: float | None, sessions: int) -> str:
    """Format a slope, with more decimals for more sessions, over which a smaller one matters."""
    return number(value, f"+z.{max(4, len(str(sessions)) + 2)}f")


def sparkline(scores: Sequence[float], width: int) -> str:
    """Draw scores as bars."""
    means = averaged(scores, width)
    top = max([*means, _LEAST_SPAN])
    bottom = min([*means, top - _LEAST_SPAN])
    return "".join(_BARS[round((m - bottom) / (top - bottom) * (len(_BARS) - 1))] for m in means)


def averaged(scores: Sequence[float], most: int) -> list[float]:
    """Average neighbouring scores, so that they fit a sparkline."""
    count, total = min(most, len(scores)), len(scores)
    groups = (scores[at * total // count : (at + 1) * total // count] for at in range(count))
    return [sum(group) / len(group) for group in groups]


def runs_and_calls(runs: int, calls: int) -> str:
    """Count the work, as in "7 runs and 14 calls"."""
    kinds = {"run": runs, "call": calls}
    return " and ".join(counted(n, noun) for noun, n in kinds.items() if n) or "0 calls"


def not_seen(last_seen: int, max_age: timedelta | None) -> str:
    """Say why an agent fails the gate on its age."""
    since = f"Not seen since {day(last_seen)}" if last_seen else "Seen only at times in the future"
    if not isinstance(max_age, timedelta):
        return f"{since}."
    return f"{since}, and --max-age is {format_duration(max_age // MILLISECOND)}."


def notable(findings: Iterable[Finding], *, do_warnings_fail: bool) -> list[Finding]:
    """Return the errors and warnings. A dialect is nothing to act on, unless it fails the run."""
    return [
        finding
        for finding in findings
        if finding.severity is not Severity.NOTE
        and (do_warnings_fail or finding.rule != SDK_DIALECT.id)
    ]


def what_is_wrong(finding: Finding) -> str:
    """Describe a finding without its place."""
    field = f"{finding.field}: " if finding.field else ""
    repeats = f" ({finding.count:,} times; this is the first)" if finding.count > 1 else ""
    return field + finding.message + repeats


def in_one_line(finding: Finding) -> str:
    """Describe a finding with its place and its rule."""
    return f"{finding.path}:{finding.line}: {finding.rule}: {what_is_wrong(finding)}"


def relative_path(path: str) -> str:
    """Return the path from the working directory, with forward slashes."""
    try:
        return PurePath(os.path.relpath(path)).as_posix()
    except ValueError:  # it is on another Windows drive
        return PurePath(path).as_posix()


def unique_names(names: Iterable[str]) -> Iterator[str]:
    """Yield the names made printable, and numbered wherever two would be alike."""
    numbers: dict[str, int] = {}
    for name in map(printable, names):
        unique = name
        while unique in numbers:
            numbers[name] += 1
            unique = f"{name} ({numbers[name]})"
        numbers[unique] = 1
        yield unique


def as_many_as_fit(texts: Iterable[str], characters: float) -> list[str]:
    """Take the first texts that fit into some room, with a blank line after each."""
    fitting = []
    for text in texts:
        characters -= len(text) + len("\n\n")
        if characters < 0:
            break
        fitting.append(text)
    return fitting


def settings_origin(path: str | None) -> str:
    """Name the settings file, or say that there was none."""
    return f"Settings: {marked(path)}." if path else "No settings file."


def settings_lines(event: Event) -> list[str]:
    """Spell an event as the settings have it. Its reason is left to fill in."""
    lines = ["[[tool.ecp-tools.events]]", f"kind = {_toml_string(event.kind)}"]
    if event.agent is not None:
        lines.append(f"agent = {_toml_string(event.agent)}")
    lines.append(f"date = {event.date}")
    if event.until:
        lines.append(f"until = {event.until}")
    if event.metrics:
        lines.append(f"metrics = [{', '.join(map(_toml_string, event.metrics))}]")
    return [*lines, 'reason = ""']


def direction_line(metric: str, *, has_risen: bool) -> str:
    """Spell the setting by which the change of a score is for the better."""
    score, better = metric.removeprefix("score:"), "higher" if has_risen else "lower"
    key = score if re.fullmatch("[A-Za-z0-9_-]+", score) else _toml_string(score)
    return f'{key} = "{better}"'


def _toml_string(text: str) -> str:
    return '"' + "".join(map(_toml_character, text)) + '"'


def _toml_character(character: str) -> str:
    if is_harmless(character) and character not in _ESCAPED_IN_TOML:
        return character
    code = ord(character)
    return f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"
