"""Somewhere to put intermediate results: memory for a small input, files for a large one."""

import os
import pickle
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ecp_tools.errors import explaining_os_errors

T = TypeVar("T")


class Scratch(NamedTuple):
    """A private folder that all processes of a run share, or None to keep values as they are."""

    folder: str | None = None

    def put(self, values: Iterable[T]) -> list[Callable[[], T]]:
        """For each value a function that fetches it, and that can be sent to another process."""
        if self.folder is None:
            return [partial(_same, value) for value in values]
        path = str(Path(self.folder, os.urandom(12).hex()))
        fetchers: list[Callable[[], T]] = []
        with (
            explaining_os_errors(f"write to {self.folder} (TMPDIR names another place)"),
            Path(path).open("xb") as file,
        ):
            for value in values:
                start = file.tell()
                size = file.write(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
                fetchers.append(partial(_fetch, path, start, size))
        return fetchers


def _same(value: T) -> T:
    return value


def _fetch(path: str, start: int, size: int) -> Any:
    with explaining_os_errors(f"read the temporary file {path}"), open(path, "rb", 0) as file:  # noqa: PTH123
        file.seek(start)
        return pickle.loads(file.read(size))
