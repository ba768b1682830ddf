"""Finds the view of a result in a format, importing only that format."""

from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any, TypeAlias, cast

View: TypeAlias = Callable[[Any], str | Iterable[str]]


def view(subject: str, format_name: str) -> View:
    """Each format is a module here, with a function for each subject that it can show."""
    return cast(View, getattr(import_module(f"ecp_tools.reports.{format_name}"), subject))
