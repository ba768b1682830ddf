"""Lays out lines of styled text. Users' text is made printable, and never parsed as markup."""

import textwrap
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from ecp_tools.model.text import printable

if TYPE_CHECKING:
    from rich.style import Style

WIDTH = 80
_GAP = "  "
_NARROWEST = 12


class Styled(NamedTuple):
    """Text with a rich style, such as "bold red"."""

    text: str
    style: str = ""


Span: TypeAlias = str | Styled
Line: TypeAlias = Sequence[Span]


def render(lines: Iterable[Line], *, color: bool) -> str:
    """Return the lines as the text to write, with or without colour."""
    return "".join(_render_line(line, color) + "\n" for line in lines)


def paragraph(text: str, style: str = "", indent: str = "") -> list[Line]:
    """Wrap prose to the width of a terminal."""
    lines = textwrap.wrap(
        printable(text), WIDTH - len(indent), break_long_words=False, break_on_hyphens=False
    )
    return [[indent, Styled(line, style)] for line in lines]


def table(
    header: Sequence[str],
    rows: Iterable[Line],
    right: Collection[str] = (),
    *,
    may_shorten: bool = True,
) -> list[Line]:
    """Lay out the header and a line for each row. The first column shrinks if need be."""
    cells = [[Styled(title, "bold") for title in header], *([*map(_safe, row)] for row in rows)]
    widths = [max(_width(cell.text) for cell in column) for column in zip(*cells, strict=True)]
    room = WIDTH - sum(widths[1:]) - len(_GAP) * (len(header) - 1)
    if may_shorten and widths[0] > room:
        widths[0] = _width_that_tells_apart({row[0].text for row in cells}, max(room, _NARROWEST))
    lines: list[Line] = []
    for row in cells:
        row[0] = row[0]._replace(text=_shorten(row[0].text, widths[0]))
        line: list[Span] = []
        for title, cell, width in zip(header, row, widths, strict=True):
            padding = " " * (width - _width(cell.text))
            line += [padding, cell, _GAP] if title in right else [cell, padding + _GAP]
        lines.append(line[:-1])
    return lines


def _safe(span: Span) -> Styled:
    return Styled(printable(span)) if isinstance(span, str) else Styled(printable(span[0]), span[1])


def _render_line(line: Line, color: bool) -> str:
    spans = [span for span in map(_safe, line) if span.text]
    spans[-1:] = [span._replace(text=span.text.rstrip()) for span in spans[-1:]]
    plain = "".join(span.text for span in spans)
    if plain.lstrip().startswith("::"):  # a GitHub runner would take the line for a command
        return plain.replace(":", "\\x3a", 1)
    if not color:
        return plain
    return "".join(_style(style).render(text) if style else text for text, style in spans)


@cache
def _style(name: str) -> "Style":
    from rich.style import Style  # rich is slow to import, so it is loaded only to draw

    return Style.parse(name)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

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
