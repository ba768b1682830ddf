"""Writes a report as GitHub Markdown, for a step summary or a pull request.

Users' text always goes in code spans: nothing else also stops mentions and automatic links.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence

from ecp_tools.model.findings import Finding
from ecp_tools.model.text import counted, printable
from ecp_tools.reports.phrases import as_many_as_fit, capitalized, in_one_line
from ecp_tools.reports.report import Cell, Item, Note, Piece, Report, State, Table, pieces_of

_MAX_COMMENT_CHARACTERS = 65_536  # as many as GitHub takes
_MAX_ITEM_CHARACTERS, _MAX_TABLE_CHARACTERS, _MAX_FINDINGS = 36_000, 20_000, 10
_CUT = "Cut short, to fit into a comment. `--format json` has all."


def write_markdown(report: Report) -> str:
    """Write an outcome so that it fits into a comment. A report of mere figures is never cut."""
    notes = [f"> {_text(note.text)}" for note in report.warnings]
    closing = capitalized(_text(report.closing)) + "."
    if report.outcome is None:
        return "\n\n".join([*_table(report.table, math.inf), *notes, closing]) + "\n"
    blocks = [
        f"### {report.title}: {report.outcome}",
        closing,
        *notes,
        "\n".join(f"- {_text(line)}" for line in report.preface),
        *_items(report.told),
        *_table(report.table, _MAX_TABLE_CHARACTERS),
        "\n".join(_findings(report.findings)),
        *(_text(note.text) for note in report.coverage),
        *map(_text, report.details),
    ]
    blocks = list(filter(None, blocks))
    fitting = as_many_as_fit(blocks, _MAX_COMMENT_CHARACTERS - len(_CUT) - 1)
    return "\n\n".join(blocks if fitting == blocks else [*fitting, _CUT]) + "\n"


def _items(items: Sequence[Item]) -> Iterator[str]:
    """Yield what happened to each item, with new incidents first if not all fit."""
    told = [(item, "\n\n".join(_item(item))) for item in items if item.text or item.incidents]
    if sum(len(text) for _, text in told) > _MAX_ITEM_CHARACTERS:
        told.sort(key=lambda pair: not any(each.is_new for each in pair[0].incidents))
    yield from (shown := as_many_as_fit([text for _, text in told], _MAX_ITEM_CHARACTERS))
    if more := len(told) - len(shown):
        yield f"Not told: {more:,} more. `--format json` has all."


def _item(item: Item) -> Iterator[str]:
    yield f"#### {_text(item.name)}"
    for incident in item.incidents:
        yield "\n".join(line for alarm in incident.alarms for line in _alarm(alarm))
        yield _text(incident.advice)
        # Every line starts with a key, a bracket or "#", so no name can close the fence.
        yield "\n".join(["```toml", *incident.settings, "```"])
    if item.text:
        yield _text(item.text)


def _alarm(alarm: Note) -> Iterator[str]:
    yield f"- {'**NEW:** ' if alarm.is_new else ''}{_text(alarm.text)}"
    yield from (f"  - {_text(example)}" for example in alarm.examples)


def _findings(findings: Sequence[Finding]) -> Iterator[str]:
    yield from (f"- {_code(in_one_line(each))}" for each in findings[:_MAX_FINDINGS])
    if more := findings[_MAX_FINDINGS:]:
        yield f"- Not listed: {counted(len(more), 'more finding')}. `--format json` has all."


def _table(table: Table | None, characters: float) -> Iterator[str]:
    if table is None:
        return
    rule = ["--:" if title in table.numeric else "---" for title in table.titles]
    rows = as_many_as_fit((_row(map(_cell, row)) for row in table.rows), characters)
    total = [_row(cell and f"**{cell}**" for cell in table.total)] if table.total else []
    yield "\n".join([_row(map(_text, table.titles)), _row(rule), *rows, *total])
    if more := len(table.rows) - len(rows):
        yield f"Not listed: {counted(more, 'more row')}. `--format json` has all."


def _cell(cell: str | Cell) -> str:
    text, state = Cell(cell) if isinstance(cell, str) else cell
    return f"**{_text(text)}**" if state is State.FAILED else _text(text)


def _row(cells: Iterable[str]) -> str:
    # Parsers disagree on a backslash before an escaped pipe, so that one is spelt out.
    escaped = (cell.replace("\\|", "\\x5c|").replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(escaped)} |"


def _text(text: str) -> str:
    return printable("".join(map(_piece, pieces_of(text))))


def _piece(piece: Piece) -> str:
    text = _code(piece.text) if piece.is_users else piece.text
    return f"[{text}]({piece.url})" if piece.url else text


def _code(text: str) -> str:
    text = printable(text)
    if "`" not in text and text.strip() == text != "":
        return f"`{text}`"
    fence = "`" * (1 + max(map(len, re.findall("`*", text))))
    return f"{fence} {text} {fence}"
