"""Keeps a ledger's memory: the folder FILE.memory, with a Parquet file for each table and UTC day.

A manifest has the checksum of each file, and of the ledger that they belong to. An update is
written in full to a draft folder. Replacing the ledger commits it, and the files then move in.
So wherever a run is killed, the next finds a draft that matches the ledger or one that it can drop.
"""

import hashlib
import json
import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Container, Iterable
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import msgspec
from xxhash import xxh3_64, xxh3_64_hexdigest

from ecp_tools.ledger import files
from ecp_tools.ledger.database import Columns, Database, cause_of, file_list, no_rows, path_literal
from ecp_tools.model.errors import EcpError, explaining_os_errors
from ecp_tools.model.times import date_of_day, day_of_date
from ecp_tools.reading.files import StrPath

_logger = logging.getLogger(__name__)

MANIFEST = "manifest.json"
_FORMAT = 1
_CACHE = "cache"
_UPDATES_TO_KEEP_UNUSED = 10  # so that hosts which take turns keep each other's entries
_EARLIER_LEDGERS = 1000


class StoredTable(NamedTuple):
    """Rows that are stored by day. A column that is added later is NULL in older files."""

    name: str
    columns: Columns
    day: str
    """The SQL for a row's day, counted from 1 January 1970."""
    order: str
    """The SQL for the order of the rows in a file."""


class Manifest(msgspec.Struct, frozen=True):
    """What an update has stored."""

    format: int = _FORMAT
    update: int = 0
    """How many updates there have been."""
    ledger: str = ""
    """The checksum of the ledger."""
    earlier_ledgers: list[str] = []
    """Those of its last versions, by which a copy that was put back is known to be older."""
    files: dict[str, str] = {}
    """The checksum of each day's file, by its path in the folder."""
    cache: dict[str, tuple[str, int]] = {}
    """The checksum of each cached value, and the last update that used it."""
    notes: dict[str, Any] = {}
    """What is known of the ledger as a whole."""


class Store:
    """The tables of a ledger, or of no ledger, and the changes that this run has made to them.

    It reads only files that have their checksum, and changes nothing until `commit`.
    """

    def __init__(
        self, database: Database, ledger: StrPath | None = None, *, is_new: bool = False
    ) -> None:
        self.database = database
        self._ledger = ledger
        self._folders: list[Path] = []
        self.manifest: Manifest | None = None
        """None if the folder is missing, or its manifest is."""
        self.ledger_checksum: str | None = None
        """That of the ledger as it was opened, or as it has been committed."""
        self.is_current = False
        """Whether the ledger is the one that the manifest was written for."""
        self.is_ahead = False
        """Whether the ledger is an earlier version of that one."""
        self.lost: dict[str, Path | None] = {}
        """The files that are missing, and with their paths those that fail their checksum."""
        self._files: dict[str, dict[int, Path]] = defaultdict(dict)
        self._edited: dict[str, tuple[StoredTable, set[int]]] = {}
        self._cached: dict[str, tuple[str, int]] = {}
        self._to_cache: dict[str, Path] = {}
        if ledger is not None and not is_new:
            with explaining_os_errors(f"read {files.memory_path(ledger)}"):
                self._open(ledger)

    def days(self, table: StoredTable) -> set[int]:
        """Return the days on which a table may have rows."""
        return {*self._files[table.name], *self._edited_days(table)}

    def rows(self, table: StoredTable, days: Container[int] | None = None) -> str:
        """Return a subquery for a table's rows with their `day`, on some days or on all."""
        edited = self._edited_days(table)
        wanted = {day for day in self.days(table) if days is None or day in days}
        parts = [no_rows(table.columns)]
        if stored := sorted(wanted - edited):
            parts.append(read_parquet(map(self._files[table.name].__getitem__, stored)))
        if wanted & edited:
            only = "" if edited <= wanted else f"WHERE {is_on_days(table.day, wanted & edited)}"
            parts.append(f"SELECT * FROM edited_{table.name} {only}")
        union = " UNION ALL BY NAME ".join(parts)
        return f"(SELECT {', '.join(table.columns)}, {table.day} AS day FROM ({union}))"

    def days_where(self, table: StoredTable, condition: str) -> list[int]:
        """Return the days with a row that meets a condition, reading only its columns."""
        edited = f"FROM {self.rows(table, self._edited_days(table))} WHERE {condition}"
        days = self.database.column(f"SELECT DISTINCT day {edited}")
        if paths := self._files[table.name].values():
            stored = f"FROM read_parquet({file_list(paths)}, hive_partitioning = false)"
            names = self.database.column(f"SELECT DISTINCT filename {stored} WHERE {condition}")
            days += map(_day_of, names)
        return days

    def insert(self, table: StoredTable, query: str) -> None:
        """Add the rows of a query that has all of a table's columns."""
        if days := self.database.column(f"SELECT DISTINCT {table.day} FROM ({query})"):
            edited, columns = self._edit(table, days), ", ".join(table.columns)
            self.database.run(f"INSERT INTO {edited} SELECT {columns} FROM ({query})")

    def delete(self, table: StoredTable, query: str, *key: str) -> None:
        """Remove the rows that share the `key` columns with one of a query, which has their day."""
        if days := self.database.column(f"SELECT DISTINCT day FROM ({query})"):
            edited = self._edit(table, days)
            same = " AND ".join(f"{edited}.{name} = gone.{name}" for name in key)
            self.database.run(f"DELETE FROM {edited} USING ({query}) AS gone WHERE {same}")

    def drop(self, table: StoredTable, days: Collection[int]) -> None:
        """Remove whole days."""
        for day in days:
            self._files[table.name].pop(day, None)
        if edited := self._edited_days(table).intersection(days):
            condition = is_on_days(table.day, edited)
            self.database.run(f"DELETE FROM edited_{table.name} WHERE {condition}")
            self._edited_days(table).difference_update(edited)

    def lost_paths(self) -> list[str]:
        """Return the paths of the files that are missing, stale or damaged."""
        return [os.fspath(self._folders[-1] / name) for name in self.lost]

    def lost_days(self, table: StoredTable) -> dict[int, Path | None]:
        """Return those of `lost` that belong to a table, by day."""
        prefix = f"{table.name}/"
        return {_day_of(name): path for name, path in self.lost.items() if name.startswith(prefix)}

    def files(self, table: StoredTable) -> dict[int, Path]:
        """Return a table's files that are in use and unchanged, by day."""
        return dict(self._files[table.name])

    def unlisted_files(self, table: StoredTable) -> list[Path]:
        """Return a table's files that the manifest does not know, such as one that was restored."""
        listed = self.manifest.files if self.manifest else {}
        lost = self.lost_days(table).items()
        return [path for day, path in lost if path and _file_name(table.name, day) not in listed]

    def get(self, key: bytes) -> bytes | None:
        """Return a cached value, unless it is gone or damaged."""
        name = f"{_CACHE}/{key.hex()}"
        if name not in self._cached or (path := self._find(name)) is None:
            return None
        with explaining_os_errors(f"read {path}"):
            value = path.read_bytes()
        checksum, _ = self._cached.pop(name)
        if xxh3_64_hexdigest(value) != checksum:
            return None
        self._cached[name] = checksum, self._next_update
        return value

    def put(self, key: bytes, value: bytes) -> None:
        """Cache a value, if this run is committed."""
        self._to_cache[f"{_CACHE}/{key.hex()}"] = self.database.spool(key.hex(), [value])

    def forget_cache(self) -> None:
        """Have all earlier input read again, since the ledger may no longer hold its records."""
        self._cached.clear()
        self._to_cache.clear()

    def commit(
        self, lines: Iterable[bytes] | None, notes: dict[str, Any], *, drops_records: bool = False
    ) -> None:
        """Store the changes, with the ledger's new content if it has any. Hold the lock."""
        assert self._ledger is not None
        ledger, draft = self._ledger, draft_path(self._ledger)
        with ExitStack() as stack:
            checksum, new_ledger = self.manifest.ledger if self.manifest else "", None
            if lines is not None:
                with explaining_os_errors(f"write {os.fspath(ledger)}"):
                    new_ledger = stack.enter_context(files.staged(ledger, lines))
                    checksum = _checksum_of(new_ledger)
            earlier = [] if drops_records else self._earlier_ledgers(checksum)
            manifest = Manifest(_FORMAT, self._next_update, checksum, earlier, notes=notes)
            try:
                with explaining_os_errors(f"write {files.memory_path(ledger)}"):
                    draft.unlink(missing_ok=True)  # as a memory in SQLite left it
                    manifest = self._write_draft(draft, manifest)
                if new_ledger:
                    with explaining_os_errors(f"write {os.fspath(ledger)}"):
                        files.replace_file(new_ledger, ledger)
            except BaseException:
                finish_draft(ledger)
                raise
        with explaining_os_errors(f"write {files.memory_path(ledger)}"):
            _move_in(draft, manifest, ledger)
        self.ledger_checksum = checksum

    def set_aside(self, paths: Collection[Path]) -> Path:
        """Copy some of its files to FILE.N.bak.memory, before an update gives up their rows."""
        assert self._ledger is not None
        backup = files.memory_path(files.free_backup_name(self._ledger))
        with explaining_os_errors(f"write {backup}"):
            files.make_folder(backup, like=self._ledger)
            for path in paths:
                files.make_folder(backup / path.parent.name, like=self._ledger)
                files.sync(Path(shutil.copy2(path, backup / path.parent.name)))
        return backup

    def require_unchanged(self) -> None:
        """Refuse what was read without the lock, if an update has moved files meanwhile."""
        if self._ledger is not None and self.manifest:
            folders = (draft_path(self._ledger), files.memory_path(self._ledger))
            if self.manifest not in map(_read_manifest, folders):
                raise EcpError(f"{self._ledger} was updated while it was being read; run again")

    @property
    def _next_update(self) -> int:
        return self.manifest.update + 1 if self.manifest else 1

    def _earlier_ledgers(self, checksum: str) -> list[str]:
        if self.manifest is None or not (self.is_current or self.is_ahead):
            return []  # lines that were changed by hand need not have grown from those
        versions = [*self.manifest.earlier_ledgers, self.manifest.ledger]
        return [each for each in versions if each != checksum][-_EARLIER_LEDGERS:]

    def _open(self, ledger: StrPath) -> None:
        checksum = _checksum_of(Path(ledger)) if Path(ledger).is_file() else None
        self.ledger_checksum = checksum
        folder, draft = files.memory_path(ledger), draft_path(ledger)
        manifest = _read_manifest(draft)
        if manifest and manifest.ledger == checksum:
            self._folders = [draft, folder]
        else:
            self._folders, manifest = [folder], _read_manifest(folder)
        listed = manifest.files if manifest else {}
        present = folder.glob("*/????-??-??.parquet") if len(self._folders) == 1 else ()
        for name in sorted({*listed, *(path.relative_to(folder).as_posix() for path in present)}):
            if (path := self._find(name)) and _checksum_of(path) == listed.get(name):
                self._files[name.partition("/")[0]][_day_of(name)] = path
            else:
                self.lost[name] = path
        if manifest:
            self.manifest, self._cached = manifest, dict(manifest.cache)
            self.is_current = manifest.ledger == checksum
            self.is_ahead = checksum in manifest.earlier_ledgers
        _logger.info("the memory %s lists %d files, %d lost", folder, len(listed), len(self.lost))

    def _find(self, name: str) -> Path | None:
        return next((each / name for each in self._folders if (each / name).is_file()), None)

    def _edited_days(self, table: StoredTable) -> set[int]:
        return self._edited[table.name][1] if table.name in self._edited else set()

    def _edit(self, table: StoredTable, days: Iterable[int]) -> str:
        """Bring some days into the database, and return the name of the table that holds them."""
        name = f"edited_{table.name}"
        if table.name not in self._edited:
            self.database.create(name, no_rows(table.columns))
            self._edited[table.name] = table, set()
        new = set(days) - self._edited_days(table)
        if stored := new & self._files[table.name].keys():
            self.database.run(
                f"INSERT INTO {name} SELECT * EXCLUDE day FROM {self.rows(table, stored)}"
            )
        for day in stored:
            del self._files[table.name][day]
        self._edited_days(table).update(new)
        return name

    def _write_draft(self, draft: Path, manifest: Manifest) -> Manifest:
        assert self._ledger is not None
        files.make_folder(draft, like=self._ledger)
        kept = (_file_name(table, day) for table, days in self._files.items() for day in days)
        checksums = {name: self.manifest.files[name] for name in kept if self.manifest}
        for table, _ in self._edited.values():
            files.make_folder(draft / table.name, like=self._ledger)
            edited = f"edited_{table.name}"
            for day in self.database.column(f"SELECT DISTINCT {table.day} FROM {edited}"):
                path = draft / (name := _file_name(table.name, day))
                query = f"FROM {edited} WHERE {table.day} = {day} ORDER BY {table.order}"
                self._write_parquet(query, path)
                checksums[name] = _checksum_of(path)
        oldest_use = self._next_update - _UPDATES_TO_KEEP_UNUSED
        cache = {name: entry for name, entry in self._cached.items() if entry[1] > oldest_use}
        files.make_folder(draft / _CACHE, like=self._ledger)
        for name, path in self._to_cache.items():
            shutil.copyfile(path, draft / name)  # a checksum guards it, so it need not be synced
            files.share(draft / name, like=self._ledger)
            cache[name] = _checksum_of(path), self._next_update
        manifest = msgspec.structs.replace(manifest, files=checksums, cache=cache)
        text = json.dumps(msgspec.structs.asdict(manifest), indent=1, sort_keys=True)
        for table, _ in self._edited.values():
            files.sync(draft / table.name)
        (draft / MANIFEST).write_text(text + "\n", "ascii")
        files.share(draft / MANIFEST, like=self._ledger)
        for path in (draft / MANIFEST, draft, draft.parent):
            files.sync(path)
        return manifest

    def _write_parquet(self, query: str, path: Path) -> None:
        assert self._ledger is not None
        options = "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 50000"
        try:
            self.database.run(f"COPY ({query}) TO {path_literal(path)} ({options})")
        except duckdb.IOException as error:
            raise OSError(cause_of(error)) from error
        files.share(path, like=self._ledger)
        files.sync(path)


def draft_path(ledger: StrPath) -> Path:
    """Return where an update is written first: on the memory's own disk, once that is a folder."""
    folder = files.memory_path(ledger)
    beside = Path(f"{folder}.next")
    return folder / "next" if folder.is_dir() and not beside.exists() else beside


def finish_draft(ledger: StrPath) -> None:
    """Move a draft's files in if it was committed, and remove it. Hold the lock."""
    with explaining_os_errors(f"write {files.memory_path(ledger)}"):
        if not (draft := draft_path(ledger)).is_dir():
            return
        manifest = _read_manifest(draft)
        if manifest and Path(ledger).is_file() and manifest.ledger == _checksum_of(Path(ledger)):
            _move_in(draft, manifest, ledger)
        else:
            shutil.rmtree(draft)


def _move_in(draft: Path, manifest: Manifest, ledger: StrPath) -> None:
    folder = files.memory_path(ledger)
    if folder.is_file():  # a memory in SQLite, whose records the draft has
        folder.unlink()
    files.make_folder(folder, like=ledger)
    for part in filter(Path.is_dir, draft.iterdir()):
        files.make_folder(folder / part.name, like=ledger)
        for path in part.iterdir():
            path.replace(folder / part.name / path.name)
        files.sync(folder / part.name)
    for path in (*folder.glob("*/????-??-??.parquet"), *folder.glob(f"{_CACHE}/*")):
        name = path.relative_to(folder).as_posix()
        if name not in manifest.files and name not in manifest.cache:
            path.unlink()
    (draft / MANIFEST).replace(folder / MANIFEST)
    files.sync(folder)
    shutil.rmtree(draft)


def read_parquet(paths: Iterable[Path]) -> str:
    """Return a query for the rows of some files."""
    options = "union_by_name = true, hive_partitioning = false"
    return f"SELECT * FROM read_parquet({file_list(paths)}, {options})"


def is_on_days(day: str, days: Iterable[int]) -> str:
    """Return the condition that some SQL gives one of some days."""
    return f"{day} IN ({', '.join(map(str, sorted(days))) or 'NULL'})"


def _checksum_of(path: Path) -> str:
    """Return a checksum of a file, quick enough to take of years of rows every night."""
    with path.open("rb", buffering=0) as file:
        return hashlib.file_digest(file, xxh3_64).hexdigest()


def _read_manifest(folder: Path) -> Manifest | None:
    """Return a folder's manifest, or None if it has none that can be read."""
    if not (folder / MANIFEST).is_file():
        return None
    try:
        document = json.loads((folder / MANIFEST).read_bytes())
        if document["format"] > _FORMAT:
            raise EcpError(f"a later release has written {folder}; upgrade ecp-tools")
        return msgspec.convert(document, Manifest)
    except (ValueError, KeyError, TypeError, msgspec.ValidationError):
        return None  # its files then count as lost, and the run names them


def _file_name(table: str, day: int) -> str:
    return f"{table}/{date_of_day(day)}.parquet"


def _day_of(name: str) -> int:
    return day_of_date(date.fromisoformat(Path(name).stem))
