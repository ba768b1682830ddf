"""Finds the files that a list of paths means."""

import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ecp_tools.model.errors import InvalidValueError, explaining_os_errors
from ecp_tools.reading import stores
from ecp_tools.reading.file_kinds import has_log_name, is_left_alone, mentions_json_lines
from ecp_tools.reading.paths import StrPath, is_pattern, matches_of, user_path
from ecp_tools.reading.sources import STDIN, Source, identify_file

Input: TypeAlias = StrPath | Mapping[str, Any]
"""A file, a folder, a pattern, or a record in memory."""
Paths: TypeAlias = Input | Iterable[Input]

_is_json_text = re.compile(r'[\s\[]*\{\s*"').match
_IN_MEMORY = "<records>"


class Entries(NamedTuple):
    """The entries of a folder that are to be read, and the others that deserve a mention."""

    wanted: list[Path]
    passed_over: list[Path]


class Found(NamedTuple):
    """The files to read, and those in the same folders that will not be."""

    sources: list[Source]
    passed_over: list[str]


_Chooser: TypeAlias = Callable[[Path], Entries]


def each_of(paths: Paths) -> Iterable[Input]:
    """Take a lone path or record for a list of one."""
    return [paths] if isinstance(paths, str | os.PathLike | Mapping) else paths


def discover(paths: Paths) -> list[Source]:
    """Return the logs that some paths mean."""
    return find_logs(paths).sources


def find_logs(paths: Paths) -> Found:
    """Find the logs of records and summaries."""
    return find(paths, _logs_in)


def find_logs_and_batches(paths: Paths) -> Found:
    """Find the logs, and each store's upload queue too."""
    return find(paths, _logs_and_queue_in)


def find(paths: Paths, choose: _Chooser) -> Found:
    """Find each file once, in the order given, and a directory's files in order of name.

    Records in memory come last, as the lines of one source.
    """
    walk = _Walk(choose)
    lines: list[bytes] = []
    for given in each_of(paths):
        if isinstance(given, str | os.PathLike):
            walk.add(user_path(given))
        else:
            lines.append(_as_line(given, len(lines) + 1))
    in_memory = [Source(_IN_MEMORY, None, _IN_MEMORY, b"".join(lines))] if lines else []
    return Found([*walk.sources.values(), *in_memory], walk.passed_over())


class _Walk:
    """Goes through paths and their folders, and remembers what it has met."""

    def __init__(self, choose: _Chooser) -> None:
        self.sources: dict[object, Source] = {}
        self._choose = choose
        self._visited: set[object] = set()
        self._unwanted: list[Path] = []

    def add(self, path: str) -> None:
        if _is_json_text(path):
            raise InvalidValueError("got JSON text where a path belongs; pass a file, or a dict")
        if path == "-":
            self.sources.setdefault(STDIN.identity, STDIN)
            return
        for each in _logs_matching(path) if is_pattern(path) else [Path(path)]:
            self._visit(each)

    def passed_over(self) -> list[str]:
        """Return the unwanted entries that were not read by another name, likely logs first."""
        unread = [path for path in self._unwanted if _identity(path) not in self.sources]
        return list(map(str, sorted(unread, key=lambda path: not mentions_json_lines(path.name))))

    def _visit(self, path: Path) -> None:
        with explaining_os_errors(f"read {path}"):
            status = path.stat()
            identity = identify_file(path, status)
            if not stat.S_ISDIR(status.st_mode):
                size = status.st_size if stat.S_ISREG(status.st_mode) else None
                self.sources.setdefault(identity, Source(str(path), size, identity))
            elif identity not in self._visited:  # a symbolic link can lead back up
                self._visited.add(identity)
                entries = self._choose(path)
                self._unwanted += entries.passed_over
                for child in entries.wanted:
                    self._visit(child)


def _identity(path: Path) -> object:
    return identify_file(path, path.stat()) if os.path.exists(path) else path  # noqa: PTH110


def _logs_matching(pattern: str) -> Iterator[Path]:
    with explaining_os_errors(f"read {pattern}"):
        yield from (path for path in matches_of(pattern) if not is_left_alone(path))


def _as_line(record: object, number: int) -> bytes:
    try:
        if isinstance(record, Mapping):
            return json.dumps(dict(record), separators=(",", ":")).encode() + b"\n"
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidValueError(f"record {number} cannot be written as JSON: {error}") from error
    raise InvalidValueError(f"expected a path or a dict; got {type(record).__name__}")


def _logs_in(folder: Path) -> Entries:
    real, entries = folder.resolve(), Entries([], [])
    if stores.holds_plaintext(real):
        return entries
    if stores.is_store(real):
        return Entries(stores.log_folders(folder), stores.stray_logs(folder))
    for entry in sorted(folder.iterdir()):
        if not is_left_alone(entry):
            is_log = entry.is_dir() or (has_log_name(entry.name) and not entry.is_fifo())
            (entries.wanted if is_log else entries.passed_over).append(entry)
    return entries


def _logs_and_queue_in(folder: Path) -> Entries:
    """Put the queue first, so that it lists no record that came after the logs were read."""
    queue, logs = folder / stores.UPLOAD_QUEUE, _logs_in(folder)
    has_queue = stores.is_store(folder.resolve()) and queue.is_file()
    return logs._replace(wanted=[queue] * has_queue + logs.wanted)
