"""Finds the files that a list of paths means: logs by their names, and traces by their place."""

import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ecp_tools.model.errors import InvalidValueError, explaining_os_errors
from ecp_tools.reading.file_kinds import has_log_name, is_left_alone, mentions_json_lines
from ecp_tools.reading.files import (
    STDIN,
    Source,
    StrPath,
    identify_file,
    is_pattern,
    matches_of,
    user_path,
)

Input: TypeAlias = StrPath | Mapping[str, Any]
"""A file, a folder, a pattern, or a record in memory."""
Paths: TypeAlias = Input | Iterable[Input]
LogName: TypeAlias = tuple[str, ...]
"""The parts of the path that a log's files have in common."""

_ENDING = r"(?i)\.(?:jsonl|ndjson|json|log)(?![a-z])[^/]*\Z"
_DATE_OR_TIME = r"[._-]?(?<!\d)(?:20\d\d[._/-]?[01]\d|1\d{9})(?:[._:+T/-]?\d)*Z?"
_is_json_text = re.compile(r'[\s\[]*\{\s*"').match
_is_transcript = re.compile(r".*\.jsonl([.-].*)?", re.IGNORECASE | re.DOTALL).fullmatch
_IN_MEMORY = "<records>"
_UPLOAD_QUEUE = "upload_queue.jsonl"
_LOG_FOLDERS = ("records", "agents")
_PLAINTEXT_FOLDERS = ("vault", "local")


class FolderEntries(NamedTuple):
    """The entries of a folder that are to be read, and the others that deserve a mention."""

    wanted: list[Path]
    passed_over: list[Path]


class FoundFiles(NamedTuple):
    """The files to read, and those in the same folders that will not be."""

    sources: list[Source]
    passed_over: list[str]


_Chooser: TypeAlias = Callable[[Path], FolderEntries]


def each_of(paths: Paths) -> Iterable[Input]:
    """Take a lone path or record for a list of one."""
    return [paths] if isinstance(paths, str | os.PathLike | Mapping) else paths


def discover(paths: Paths) -> list[Source]:
    """Return the logs that some paths mean."""
    return find(paths, logs_in).sources


def find_logs_and_batches(paths: Paths) -> FoundFiles:
    """Find the logs, and each store's upload queue too."""
    return find(paths, logs_and_queue_in)


def find(paths: Paths, choose: _Chooser) -> FoundFiles:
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
    return FoundFiles([*walk.sources.values(), *in_memory], walk.passed_over())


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


def logs_in(folder: Path) -> FolderEntries:
    """Choose a folder's logs by their names."""
    real, entries = folder.resolve(), FolderEntries([], [])
    if _holds_plaintext(real):
        return entries
    if _is_store(real):
        log_folders = [folder / name for name in _LOG_FOLDERS if (folder / name).is_dir()]
        return FolderEntries(log_folders, _stray_logs(folder))
    for entry in sorted(folder.iterdir()):
        if not is_left_alone(entry):
            is_log = entry.is_dir() or (has_log_name(entry.name) and not entry.is_fifo())
            (entries.wanted if is_log else entries.passed_over).append(entry)
    return entries


def logs_and_queue_in(folder: Path) -> FolderEntries:
    """Put the queue first, so that it lists no record that came after the logs were read."""
    queue, logs = folder / _UPLOAD_QUEUE, logs_in(folder)
    has_queue = _is_store(folder.resolve()) and queue.is_file()
    return logs._replace(wanted=[queue, *logs.wanted]) if has_queue else logs


def _is_store(folder: Path) -> bool:
    """Say whether a folder, whose path is resolved, is an SDK's store."""
    has_marker = any((folder / name).is_file() for name in ("identity.json", "index.json"))
    return folder.name == ".ecp" or (has_marker and (folder / "records").is_dir())


def _stray_logs(store: Path) -> list[Path]:
    """Return the files of JSON Lines that lie in a store, but outside its folders of records."""
    known = (*_LOG_FOLDERS, *_PLAINTEXT_FOLDERS, _UPLOAD_QUEUE)
    others = [entry for entry in sorted(store.iterdir()) if entry.name not in known]
    files = [each for entry in others for each in (entry, *sorted(entry.glob("*")))]
    return [each for each in files if mentions_json_lines(each.name) and not is_left_alone(each)]


def _holds_plaintext(folder: Path) -> bool:
    """Say whether a folder, whose path is resolved, is where a store keeps prompts and answers."""
    owner = folder.parent
    return folder.name in _PLAINTEXT_FOLDERS and (
        _is_store(owner) or (owner.parent.name == "agents" and _is_store(owner.parent.parent))
    )


def vaults_of(sources: list[Source]) -> list[Path]:
    """Return the vaults in which the SDK keeps the content of some logs' records."""
    paths = (Path(source.name) for source in sources if source.size is not None)
    folders = sorted({path.parent for path in paths if path.name != _UPLOAD_QUEUE})
    vaults = {vault.resolve(): vault for folder in folders for vault in _vaults_beside(folder)}
    return list(vaults.values())


def _vaults_beside(log_folder: Path) -> list[Path]:
    if log_folder.resolve().name != "records":
        return [log_folder / "vault"] if (log_folder / "vault").is_dir() else []
    store = log_folder.parent if log_folder.name == "records" else log_folder.resolve().parent
    vaults = [store / "vault", *sorted(store.glob("agents/*/vault"))]
    return [vault for vault in vaults if vault.is_dir()]


class _Home(NamedTuple):
    """The home folder of a coding agent, in which credentials lie beside the logs."""

    name: str
    credentials: str
    logs: dict[str, str]
    """Its folders of logs, each with a pattern that only such a folder matches."""

    def is_at(self, folder: Path) -> bool:
        return folder.name == self.name or any(
            (folder / self.credentials).is_file() or any((folder / name).glob(sample))
            for name, sample in self.logs.items()
            if (folder / name).is_dir()
        )


_HOMES = (
    _Home(".claude", ".credentials.json", {"projects": "*-*/????????-????-????-????-*.jsonl*"}),
    _Home(".codex", "auth.json", {"sessions": "*/*/*/rollout-*", "archived_sessions": "rollout-*"}),
)


def find_traces(paths: StrPath | Iterable[StrPath]) -> FoundFiles:
    """Find each file once. Hidden files, and those beside an agent's logs, are left unopened."""
    logs_of_home = cache(log_folders_of_home)  # each folder asks about all of its ancestors
    return find(paths, lambda folder: traces_in(folder, logs_of_home))


def traces_in(folder: Path, logs_of_home: Callable[[Path], list[str]]) -> FolderEntries:
    """Choose the entries of a folder that an import may open."""
    real, entries = folder.resolve(), FolderEntries([], [])
    log_folders = logs_of_home(real)
    # Among transcripts lie the results of tools, which may be anything.
    is_among_logs = not log_folders and is_within_home(real, logs_of_home)

    def is_wanted(entry: Path) -> bool:
        if log_folders:
            return entry.name in log_folders and entry.is_dir()
        is_log = not is_among_logs or bool(_is_transcript(entry.name))
        return is_open_to_view(entry) and (entry.is_dir() or (entry.is_file() and is_log))

    for entry in sorted(folder.iterdir()):
        if not is_wanted(entry):
            entries.passed_over.append(entry)
        elif not is_left_alone(entry):
            entries.wanted.append(entry)
    return entries


def is_within_home(folder: Path, logs_of_home: Callable[[Path], list[str]]) -> bool:
    """Say whether a folder, whose path is resolved, is among a coding agent's logs."""
    return any(each.name in logs_of_home(each.parent) for each in (folder, *folder.parents))


def log_folders_of_home(folder: Path) -> list[str]:
    """Return the names of a folder's folders of logs, if it is a home."""
    return [name for home in _HOMES if home.is_at(folder) for name in home.logs]


def is_open_to_view(path: Path) -> bool:
    """Say whether an entry is neither hidden nor a coding agent's credentials."""
    is_home = any(path.name == home.name for home in _HOMES)
    is_credentials = any(path.name == home.credentials for home in _HOMES)
    return is_home or not (path.name.startswith(".") or is_credentials)


def logs_of(paths: Iterable[str], joined: Iterable[tuple[str, str]]) -> dict[str, LogName]:
    """Say which files were written as one log, and which by different hosts (ruling 9).

    A log's paths differ only in dates and in what rotation adds. But where two files of other
    names are known to have one writer, names tell nothing, and their whole folder is one log.
    """
    stems = {path: re.sub(_ENDING, "", Path(os.path.abspath(path)).as_posix()) for path in paths}  # noqa: PTH100
    names = {path: tuple(re.sub(_DATE_OR_TIME, "", stems[path]).split("/")) for path in stems}
    folders = {
        tuple(os.path.commonprefix([names[one], names[other]]))  # noqa: RUF071 - these are tuples
        for one, other in (*joined, *_around_missing_files(stems))
    }

    def widest_log(name: LogName) -> LogName:
        return next((name[:end] for end in range(len(name)) if name[:end] in folders), name)

    return {path: widest_log(name) for path, name in names.items()}


def _around_missing_files(stems: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Yield the files on both sides of a hole in a count, such as part-1 and part-3."""
    undated = [path for path in stems if not re.search(_DATE_OR_TIME, Path(stems[path]).name)]
    for one, other in pairwise(sorted(undated, key=stems.__getitem__)):
        before, after = stems[one], stems[other]
        if before[:-1] == after[:-1] and ord(after[-1]) - ord(before[-1]) > 1:
            yield one, other
