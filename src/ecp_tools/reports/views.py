"""Finds the view of a result in a format, importing only that format."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import TypeAlias, cast

View: TypeAlias = Callable[..., str | Iterable[str]]


def view(subject: str, format_name: str) -> View:
    """Return the function named `subject` from the module named after the format."""
    return cast(View, getattr(import_module(f"ecp_tools.reports.{format_name}"), subject))
