"""Renders the table of `ecp report`."""

from collections.abc import Iterator

from ecp_tools.api.report import ReportResult
from ecp_tools.reports import figures
from ecp_tools.reports.terminal import Line, Styled, paragraph, table


def report(result: ReportResult) -> Iterator[Line]:
    """Yield a row for each group, the total, and what they do not show."""
    rows: list[Line] = [
        [*map(_name, row.group.values()), *figures.cells(row, result)] for row in result.rows
    ]
    blanks = [""] * (len(result.group_by) - 1)
    total = ["Total", *blanks, *figures.cells(result.total, result)]
    rows.append([Styled(cell, "bold") for cell in total])
    titles = [title.upper() for title in figures.TITLES]
    keys = [key.upper() for key in result.group_by]
    yield from table([*keys, *titles], rows, right=titles, may_shorten=False)
    yield []
    for note in figures.notes(result):
        yield from paragraph(note, "yellow")
    yield [figures.period(result)]


def _name(value: str | None) -> Styled:
    return Styled(figures.NO_NAME, "dim") if value is None else Styled(value)
