"""Finds the files that an import should look into. Their names say little about their content."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ecp_tools.reading.discovery import Entries, Found, find
from ecp_tools.reading.file_kinds import is_left_alone
from ecp_tools.reading.paths import StrPath


class _Home(NamedTuple):
    """The home folder of a coding agent, in which credentials lie beside the logs."""

    name: str
    credentials: str
    logs: str
    sample: str
    """A pattern that only its folder of logs matches."""

    def is_at(self, folder: Path) -> bool:
        return (
            folder.name == self.name
            or ((folder / self.credentials).is_file() and (folder / self.logs).is_dir())
            or any((folder / self.logs).glob(self.sample))
        )


_HOMES = (
    _Home(".claude", ".credentials.json", "projects", "*-*/????????-????-????-????-*.jsonl*"),
    _Home(".codex", "auth.json", "sessions", "*/*/*/rollout-*"),
)
_is_transcript = re.compile(r".*\.jsonl([.-].*)?", re.IGNORECASE | re.DOTALL).fullmatch


def find_traces(paths: StrPath | Iterable[StrPath]) -> Found:
    """Find each file once. Hidden files, and those beside an agent's logs, are left unopened."""
    logs_in = cache(_logs_in)  # each folder asks about all of its ancestors

    def choose(folder: Path) -> Entries:
        entries, is_wanted = Entries([], []), _filter_for(folder.resolve(), logs_in)
        for entry in sorted(folder.iterdir()):
            if not is_wanted(entry):
                entries.passed_over.append(entry)
            elif not is_left_alone(entry):
                entries.wanted.append(entry)
        return entries

    return find(paths, choose)


def _logs_in(folder: Path) -> list[str]:
    """Return the names of a folder's folders of logs, if it is a home."""
    return [home.logs for home in _HOMES if home.is_at(folder)]


def _filter_for(folder: Path, logs_in: Callable[[Path], list[str]]) -> Callable[[Path], bool]:
    if logs := logs_in(folder):
        return lambda entry: entry.name in logs and entry.is_dir()
    # Among transcripts lie the results of tools, which may be anything.
    is_among_logs = any(each.name in logs_in(each.parent) for each in (folder, *folder.parents))

    def is_wanted(entry: Path) -> bool:
        is_log = not is_among_logs or bool(_is_transcript(entry.name))
        return _is_open_to_view(entry) and (entry.is_dir() or (entry.is_file() and is_log))

    return is_wanted


def _is_open_to_view(path: Path) -> bool:
    is_home = any(path.name == home.name for home in _HOMES)
    is_credentials = any(path.name == home.credentials for home in _HOMES)
    return is_home or not (path.name.startswith(".") or is_credentials)
