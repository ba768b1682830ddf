"""Writes a table as CSV (RFC 4180), for a spreadsheet."""

import csv
import re
from decimal import Decimal
from io import StringIO

from ecp_tools.analysis.totals import COLUMNS
from ecp_tools.api.report import ReportResult
from ecp_tools.model.text import printable
from ecp_tools.reports.report import Report, unmarked

# Where a formula would start. Some locales split cells at semicolons, and some take wide signs.
_BEFORE_FORMULA = re.compile(r'(^|(?<=;))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])')
# As numbers, names such as 1.10, 007 and 12e3 would turn into others.
_LOSSY_NUMBER = re.compile(r"\d+\.\d+0|0\d+|\d+[eE]\d+|\d{16,}")
_BYTE_ORDER_MARK = "\ufeff"


def write_csv(report: Report) -> str:
    """Write the rows, without a total that a sum over a column would count twice."""
    if not isinstance(result := report.result, ReportResult):
        return _table([["error"], [_text(unmarked(report.summary))]])
    scores = {name: _text(f"score:{name}") for name in result.total.scores}
    rows = [[*result.group_by, *(column.name for column in COLUMNS), *scores.values()]]
    for row in result.rows:
        figures = (_number(getattr(row, column.name)) for column in COLUMNS)
        means = (_number(row.scores.get(name)) for name in scores)
        rows.append([*map(_text, row.group.values()), *figures, *means])
    return _table(rows)


def _table(rows: list[list[str]]) -> str:
    file = StringIO()
    csv.writer(file).writerows(rows)
    content = file.getvalue()
    # Without the mark, Excel takes UTF-8 for the local code page. ASCII is right in both.
    return content if content.isascii() else _BYTE_ORDER_MARK + content


def _text(name: str | None) -> str:
    """Put an apostrophe wherever a spreadsheet would not keep a name as text."""
    text = printable(name or "")
    return f"'{text}" if _LOSSY_NUMBER.fullmatch(text) else _BEFORE_FORMULA.sub("'", text)


def _number(figure: float | None) -> str:
    """Write a figure without an exponent."""
    return "" if figure is None else format(Decimal(str(figure)), "f")
