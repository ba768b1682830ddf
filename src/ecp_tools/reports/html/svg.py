"""Draws SVG that fits any width without scaling its text or its strokes.

Text is placed in percentages; paths go in a layer that stretches. Both take places
from (0, 0) at the bottom left to (1, 1) at the top right.
"""

from collections.abc import Iterable
from typing import TypeAlias

from ecp_tools.reports.html.markup import Child, Markup, element

Point: TypeAlias = tuple[float, float]

# Fine enough for whole numbers to do, which keeps a large fleet's page small.
_GRID = 1000


def picture(description: str, *parts: Child, style: str) -> Markup:
    """Return a drawing that takes its size from the stylesheet."""
    return element("svg", *parts, class_=style, role="img", aria_label=description)


def layer(*paths: Child, style: str | None = None) -> Markup:
    """Return a layer that stretches the paths over the picture."""
    view = f"0 0 {_GRID} {_GRID}"
    return element("svg", *paths, class_=style, viewBox=view, preserveAspectRatio="none")


def line(points: Iterable[Point], style: str) -> Markup:
    """Draw a path through the points."""
    return element("path", class_=style, d="M" + " ".join(map(_on_grid, points)))


def dots(points: Iterable[Point], style: str) -> Markup:
    """Draw dots as strokes of no length, whose ends stay round where circles would stretch."""
    return element("path", class_=style, d="".join(f"M{_on_grid(point)}h0" for point in points))


def bars(tops: Iterable[Point], width: float, style: str) -> Markup:
    """Draw bars as wide strokes down to the bottom, in half the bytes of rectangles."""
    strokes = "".join(f"M{_on_grid((x, y))}V{_GRID}" for x, y in tops if y)
    return element("path", class_=style, d=strokes, stroke_width=round(width * _GRID))


def label(text: str, at: Point, style: str) -> Markup:
    """Place text, which keeps its own size."""
    x, y = at
    return element("text", text, class_=style, x=_percent(x), y=_percent(1 - y))


def _on_grid(point: Point) -> str:
    x, y = point
    return f"{round(x * _GRID)},{round((1 - y) * _GRID)}"


def _percent(share: float) -> str:
    return f"{round(share * 100, 1):g}%"
