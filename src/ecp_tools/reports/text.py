"""Writes a report for a terminal. Users' text is made printable, and never parsed as markup."""

import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ecp_tools.model.findings import Finding
from ecp_tools.model.rules import Rule, Severity
from ecp_tools.reports.phrases import what_is_wrong
from ecp_tools.reports.report import Cell, Item, Report, State, Table, unmarked

if TYPE_CHECKING:
    from rich.progress import Progress

_WIDTH = 80
_GAP = "  "
_NARROWEST = 12
_PATIENCE_SECONDS = 0.5

# Parameters of the terminal's escape sequence for styles.
_BOLD, _DIM, _RED, _GREEN, _YELLOW, _CYAN, _BOLD_RED = "1", "2", "31", "32", "33", "36", "1;31"
_LABEL_STYLES = {Severity.ERROR: _BOLD_RED, Severity.WARNING: _YELLOW, Severity.NOTE: _CYAN}
_STATE_STYLES = {
    State.FAILED: _BOLD_RED,
    State.WARNING: _YELLOW,
    State.PASSED: _GREEN,
    State.SKIPPED: _DIM,
    State.INFO: "",
}


class Styled(NamedTuple):
    """A piece of a line."""

    text: str
    style: str = ""


Line: TypeAlias = Sequence[str | Styled]


def write_text(report: Report) -> str:
    """Write a report in colour. Its last line is the outcome."""
    table = report.table
    blocks: list[Iterable[Line]] = [([line] for line in report.preface)]
    if table and table.explains_rows:
        blocks.append(_explained_table(table, report.items))
    else:
        blocks += (_item(item) for item in report.told if item.text or item.incidents)
        blocks.append(_table(table) if table else [])
    return "\n".join(filter(None, map(render, [*blocks, _ending(report)])))


def write_names(report: Report) -> str:
    """Write each item's name on a line, and nothing else: a script would take it for a name."""
    return render([item.name] for item in report.items)


def render(lines: Iterable[Line]) -> str:
    """Return lines as the text to write, in colour."""
    return "".join(_render_line(line) + "\n" for line in lines)


def labelled(severity: Severity, message: str) -> Line:
    """Return a line such as "warning: ..."."""
    return [Styled(severity, _LABEL_STYLES[severity]), f": {message}"]


def finding_lines(findings: Iterable[Finding], *, hint_at_all: bool = False) -> Iterator[Line]:
    """Yield a line for each finding, and a hint after the first of each error, or of each rule."""
    hinted = set()
    for finding in findings:
        place = f"{finding.path}:{finding.line}: " if finding.path else ""
        yield [place, _label(finding.severity, finding.rule), " ", what_is_wrong(finding)]
        needs_hint = finding.path and (hint_at_all or finding.severity is Severity.ERROR)
        if needs_hint and finding.rule not in hinted:
            hinted.add(finding.rule)
            yield from _paragraph(f"hint: {finding.hint}", _DIM, indent="  ")


def rule_lines(rule: Rule) -> Iterator[Line]:
    """Yield a rule's cause and remedy."""
    yield [_label(rule.severity, rule.id)]
    for text in (rule.cause, f"What to do: {rule.remedy}"):
        yield []
        yield from _paragraph(text)


def catalogue_lines(rules: Iterable[Rule]) -> Iterator[Line]:
    """Yield every rule with its cause."""
    for rule in rules:
        yield [_label(rule.severity, rule.id)]
        yield from _paragraph(rule.cause, indent="  ")


def _item(item: Item) -> Iterator[Line]:
    has_failed = item.state is State.FAILED
    yield [Styled(item.name, _BOLD_RED if has_failed else _BOLD)]
    for incident in item.incidents:
        for alarm in incident.alarms:
            yield from _paragraph(alarm.labelled_text, _BOLD if alarm.is_new else "", indent="  ")
            for example in alarm.examples:
                yield ["    ", example]
        yield ["  ", Styled(incident.advice, _DIM)]
        for line in incident.settings:
            yield ["    ", Styled(line, _CYAN)]
    yield from _paragraph(item.text, _RED if has_failed and not item.incidents else "", indent="  ")


def _explained_table(table: Table, items: Sequence[Item]) -> Iterator[Line]:
    header, *rows = _table(table)
    yield header
    for row, item in zip(rows, items, strict=True):
        yield row
        yield from _paragraph(item.text, _RED if item.state is State.FAILED else _DIM, indent="  ")


def _ending(report: Report) -> Iterator[Line]:
    yield from finding_lines(report.findings, hint_at_all=True)
    for detail in report.details:
        yield from _paragraph(detail, _DIM)
    for note in report.warnings:
        yield from _paragraph(note.text, _RED if note.fails else _STATE_STYLES[note.state])
    yield from ([note.text] for note in report.coverage)
    if report.outcome:
        yield [Styled(report.headline, _STATE_STYLES[report.state]), f": {report.closing}"]
    elif report.closing:
        yield [report.closing]


def _label(severity: Severity, rule_id: str) -> Styled:
    return Styled(f"{severity}[{rule_id}]", _LABEL_STYLES[severity])


def _paragraph(text: str, style: str = "", indent: str = "") -> list[Line]:
    lines = textwrap.wrap(
        unmarked(text), _WIDTH - len(indent), break_long_words=False, break_on_hyphens=False
    )
    return [[indent, Styled(line, style)] for line in lines]


def _table(table: Table) -> list[Line]:
    """Lay out the header and the rows. The first column shrinks if need be, unless it is summed."""
    cells = [
        [Styled(_in_capitals(title), _BOLD) for title in table.titles],
        *([_cell(cell) for cell in row] for row in table.rows),
    ]
    if table.total:
        cells.append([Styled(cell, _BOLD) for cell in table.total])
    widths = [max(_width(cell.text) for cell in column) for column in zip(*cells, strict=True)]
    room = _WIDTH - sum(widths[1:]) - len(_GAP) * (len(widths) - 1)
    if not table.total and widths[0] > room:
        widths[0] = _width_that_tells_apart({row[0].text for row in cells}, max(room, _NARROWEST))
    lines: list[Line] = []
    for row in cells:
        row[0] = row[0]._replace(text=_shorten(row[0].text, widths[0]))
        line: list[str | Styled] = []
        for title, cell, width in zip(table.titles, row, widths, strict=True):
            padding = " " * (width - _width(cell.text))
            line += [padding, cell, _GAP] if title in table.numeric else [cell, padding + _GAP]
        lines.append(line)
    return lines


def _in_capitals(title: str) -> str:
    """Leave a title as it is if it is a user's name."""
    return title.upper() if (plain := unmarked(title)) == title else plain


def _cell(cell: str | Cell) -> Styled:
    text, state = Cell(cell) if isinstance(cell, str) else cell
    return Styled(unmarked(text), _STATE_STYLES[state])


def _render_line(line: Line) -> str:
    given = (Styled(each) if isinstance(each, str) else each for each in line)
    pieces = [Styled(unmarked(text), style) for text, style in given if text]
    while pieces and not pieces[-1].text.strip():
        pieces.pop()
    plain = "".join(piece.text for piece in pieces)
    if plain.lstrip().startswith("::"):  # a GitHub runner would take the line for a command
        return plain.replace(":", "\\x3a", 1)
    return "".join(f"\x1b[{style}m{text}\x1b[0m" if style else text for text, style in pieces)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # slow to import

    return cell_len(text)


def _width_that_tells_apart(names: set[str], width: int) -> int:
    """Widen a column until no two names look alike in it, even if the table then is too wide."""
    while len({_shorten(name, width) for name in names}) < len(names):
        width += width // 4
    return min(width, max(map(_width, names)))


def _shorten(text: str, width: int) -> str:
    """Cut from the middle, and keep more of the end, where the names of a fleet differ most."""
    kept = min(len(text), width)
    short = text
    while _width(short) > width:
        kept -= 1
        short = text[: kept // 3] + "…" + text[len(text) - (kept - kept // 3) :]
    return short


class ProgressBar(ExitStack):
    """Draws on standard error once a run has proved long, and erases itself on exit."""

    def __init__(self, *, color: bool) -> None:
        super().__init__()
        self._color = color
        self._due = time.monotonic() + _PATIENCE_SECONDS
        self._progress: Progress | None = None

    def update(self, done: int, total: int | None) -> None:
        """Show that `done` bytes of `total` have been checked."""
        if time.monotonic() >= self._due:
            progress = self._progress = self._progress or self._start()
            label = "Finishing" if done == total else "Checking"
            task = progress.task_ids[0]
            progress.update(task, description=label, completed=done, total=total, refresh=True)

    def _start(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True, no_color=not self._color),
            transient=True,
            auto_refresh=False,  # a drawing thread and forked workers do not mix
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task("Checking", total=None)
        return self.enter_context(bar)
