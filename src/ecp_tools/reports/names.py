"""Spells paths and names as other tools need them."""

import os
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from ecp_tools.model.text import printable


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
