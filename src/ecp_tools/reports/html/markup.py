"""Builds HTML and SVG. Every plain string is text, so nothing has to remember to escape it."""

from dataclasses import dataclass
from html import escape
from typing import TypeAlias

from ecp_tools.text import printable

_VOID_TAGS = frozenset({"meta"})


@dataclass(frozen=True, slots=True)
class Markup:
    """HTML that is ready for the page."""

    source: str


Child: TypeAlias = Markup | str | None


def element(tag: str, /, *children: Child, **attributes: str | int | None) -> Markup:
    """Build an element, leaving out children and attributes that are None.

    The keywords `class_` and `aria_label` stand for class and aria-label.
    """
    settings = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{_as_text(str(value))}"'
        for name, value in attributes.items()
        if value is not None
    )
    if tag in _VOID_TAGS:
        return Markup(f"<{tag}{settings}>")
    content = "".join(
        child.source if isinstance(child, Markup) else _as_text(child)
        for child in children
        if child is not None
    )
    return Markup(f"<{tag}{settings}>{content}</{tag}>")


def isolated(name: str) -> Markup:
    """Wrap a user's name, so that it cannot reorder its neighbours if it runs right to left."""
    return element("bdi", name)


def _as_text(text: str) -> str:
    return escape(printable(text))
