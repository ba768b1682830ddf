"""Holds intermediate results: in memory for a small input, and in files for a large one."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, Generic, NamedTuple, TypeVar

from ecp_tools.errors import explaining_os_errors

T = TypeVar("T")

_ITEMS_PER_FETCH = 500


class Scratch(NamedTuple):
    """A private folder that all processes of a run share, or None to keep values as they are."""

    folder: str | None = None

    def put(self, values: Iterable[T]) -> list[Callable[[], T]]:
        """Return for each value a function that fetches it, in this process or another."""
        if self.folder is None:
            return [partial(_same, value) for value in values]
        with _new_file(self.folder) as file:
            return [_append(file, value) for value in values]

    def put_sequences(self, sequences: Sequence[Iterable[T]]) -> Sequence[Iterable[T]]:
        """Return sequences that any process can iterate over without holding one whole."""
        if self.folder is None or not sequences:
            return sequences
        with _new_file(self.folder) as file:
            return [
                _StoredSequence([_append(file, part) for part in _parts_of(sequence)])
                for sequence in sequences
            ]


@dataclass(frozen=True, slots=True)
class _StoredSequence(Generic[T]):
    parts: list[Callable[[], list[T]]]

    def __iter__(self) -> Iterator[T]:
        for fetch in self.parts:
            yield from fetch()


@contextmanager
def _new_file(folder: str) -> Iterator[BinaryIO]:
    with (
        explaining_os_errors(f"write to {folder} (TMPDIR names another place)"),
        Path(folder, os.urandom(12).hex()).open("xb") as file,
    ):
        yield file


def _append(file: BinaryIO, value: T) -> Callable[[], T]:
    start = file.tell()
    size = file.write(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    return partial(_fetch, file.name, start, size)


def _parts_of(sequence: Iterable[T]) -> Iterator[list[T]]:
    items = iter(sequence)
    while part := list(islice(items, _ITEMS_PER_FETCH)):
        yield part


def _same(value: T) -> T:
    return value


def _fetch(path: str, start: int, size: int) -> Any:
    with explaining_os_errors(f"read the temporary file {path}"), open(path, "rb", 0) as file:  # noqa: PTH123
        file.seek(start)
        return pickle.loads(file.read(size))
