"""Takes paths as users type them, whether or not a shell has seen them."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from ecp_tools.model.errors import EcpError, InvalidValueError

StrPath: TypeAlias = str | os.PathLike[str]

_MOST_LINKS = 40  # as many as Linux follows


def each_path(paths: StrPath | Iterable[StrPath]) -> list[StrPath]:
    """Take a lone path for a list of one."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def user_path(path: StrPath) -> str:
    """Refuse an empty path, and expand `~`. A file that exists as typed is taken as typed."""
    if not (text := os.fspath(path)):
        raise InvalidValueError("a path is empty. Is a variable not set?")
    if "\0" in text:
        raise InvalidValueError(f"the path {text!r} has a NUL character")
    return text if os.path.lexists(text) else os.path.expanduser(text)  # noqa: PTH111


def is_pattern(path: str) -> bool:
    """Say whether a path has wildcards, and is not itself the name of a file."""
    return any(wildcard in path for wildcard in "*?[") and not os.path.lexists(path)


def matches_of(pattern: str) -> list[Path]:
    """Return what a pattern matches, in order of name. `**` stands for any depth of folders."""
    if not (matches := glob.glob(pattern, recursive=True)):  # noqa: PTH207 - it may be absolute
        raise EcpError(f"cannot read {pattern}: no file matches this pattern")
    return sorted(map(Path, matches))


def descriptor_named_by(path: StrPath) -> int | None:
    """Return the open file that a path such as /dev/stdout stands for, if it stands for one."""
    present, descriptors = Path(path), os.path.realpath("/dev/fd")
    for _ in range(_MOST_LINKS):
        folder = os.path.realpath(present.parent)
        if folder == descriptors and present.name.isdecimal():
            return int(present.name)
        if not present.is_symlink():
            break
        present = Path(folder, present.readlink())
    return None
