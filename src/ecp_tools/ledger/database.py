"""Runs SQL in a scratch DuckDB, and carries Python's values to it and back unchanged."""

import glob
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import duckdb
import msgspec

from ecp_tools.model.errors import EcpError, explaining_os_errors

Columns: TypeAlias = Mapping[str, str]
"""The SQL type of each column, by name."""

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,  # it would use the network
    "autoload_known_extensions": False,
    "memory_limit": "220MB",  # the rest goes to the scratch folder
    "threads": 1,
}
_ROWS_PER_BATCH = 4000
_ESCAPE = "\ufffd"
_FROM_JSON = {
    "BLOB": ("VARCHAR", "from_base64({})"),
    "BLOB[]": ("VARCHAR[]", "[from_base64(item) FOR item IN {}]"),
}
_IN_SCRATCH = "use a temporary folder (TMPDIR names the place)"


class Database:
    """Tables that last for one run. Users' text enters by `load` or `literal`, and stays text."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, scratch: Path) -> None:
        self._connection, self._scratch = connection, scratch

    def run(self, sql: str) -> None:
        """Run statements that return nothing."""
        self._connection.execute(sql)

    def create(self, table: str, query: str) -> int:
        """Keep a query's rows as a table, in place of any with that name, and count them."""
        return int(self.value(f"CREATE OR REPLACE TABLE {table} AS {query}"))

    def value(self, query: str) -> Any:
        """Return the one value of a query, or the number of rows that a statement changed."""
        ((value,),) = self._connection.execute(query).fetchall()
        return value

    def count(self, query: str) -> int:
        """Count a query's rows."""
        return int(self.value(f"SELECT count(*) FROM ({query})"))

    def column(self, query: str) -> list[Any]:
        """Return the values of a query's first column."""
        return [row[0] for row in self._connection.execute(query).fetchall()]

    def rows(self, query: str) -> Iterator[tuple[Any, ...]]:
        """Yield a query's rows, a few at a time. Their texts are still `escaped`."""
        with self._connection.cursor() as cursor:
            cursor.execute(query)
            while batch := cursor.fetchmany(_ROWS_PER_BATCH):
                yield from batch

    def load(self, table: str, columns: Columns, rows: Iterable[Sequence[Any]]) -> int:
        """Make a table of some rows, in place of any with that name, and count them."""
        # DuckDB takes rows from Python one by one, but reads JSON a hundred times as fast.
        # It parses many megabytes of a file at once, so each batch has a file of its own.
        remaining = iter(rows)
        paths: list[Path] = []
        while batch := list(islice(remaining, _ROWS_PER_BATCH)):
            paths.append(self.spool(f"{table}-{len(paths)}.json", [_as_json(columns, batch)]))
        count = self.create(table, _from_json(paths, columns) if paths else no_rows(columns))
        for path in paths:
            path.unlink()
        return count

    def spool(self, name: str, blocks: Iterable[bytes]) -> Path:
        """Write a file that lasts as long as the database."""
        with explaining_os_errors(_IN_SCRATCH), (self._scratch / name).open("wb") as file:
            file.writelines(blocks)
        return self._scratch / name


@contextmanager
def scratch_database() -> Iterator[Database]:
    """Open an empty database, and remove it after."""
    with explaining_os_errors(_IN_SCRATCH):
        scratch = TemporaryDirectory(prefix="ecp-")
    settings = _SETTINGS | {"temp_directory": str(Path(scratch.name, "spilled"))}
    with scratch as folder, duckdb.connect(config=settings) as connection:
        connection.execute("SET enable_progress_bar = false; SET parquet_metadata_cache = true")
        # It would take a scratch file that is written again for the one that it has read.
        connection.execute("SET enable_external_file_cache = false")
        try:
            yield Database(connection, Path(folder))
        except duckdb.OutOfMemoryException as error:
            raise EcpError(f"cannot {_IN_SCRATCH}, or memory ran out: {cause_of(error)}") from error
        except (duckdb.IOException, duckdb.InvalidInputException) as error:
            raise EcpError(f"cannot read or write rows: {cause_of(error)}") from error


def cause_of(error: duckdb.Error) -> str:
    """Return DuckDB's message without its advice, which is about settings that users lack."""
    return re.sub(r'(?s).*"exception_message":"(.*?)"[,}].*', r"\1", str(error)).partition("\n")[0]


def no_rows(columns: Columns) -> str:
    """Return a query with these columns and no rows."""
    nulls = ", ".join(f"NULL::{kind} AS {name}" for name, kind in columns.items())
    return f"SELECT {nulls} WHERE false"


def literal(text: str) -> str:
    """Write a text as an SQL expression."""
    return f"decode(from_hex('{escaped(text).encode().hex()}'))"


def path_literal(path: Path | str) -> str:
    """Write a path as an SQL string, where no expression is allowed."""
    return "'{}'".format(str(path).replace("'", "''"))


def file_list(paths: Iterable[Path]) -> str:
    """Write paths for DuckDB's readers, which would take some characters for a pattern."""
    return f"[{', '.join(path_literal(glob.escape(str(path))) for path in paths)}]"


def escaped(text: str) -> str:
    """Spell a text with half of a surrogate pair, which Parquet cannot hold, as marked JSON."""
    is_plain = text.isascii() or (
        not text.startswith(_ESCAPE) and text.encode(errors="ignore").decode() == text
    )
    return text if is_plain else _ESCAPE + json.dumps(text)


@lru_cache(maxsize=4096)
def unescaped(text: str | None) -> Any:
    """Return the text that a row's value stands for, or None for NULL."""
    return json.loads(text[1:]) if text and text.startswith(_ESCAPE) else text


def _as_json(columns: Columns, batch: list[Sequence[Any]]) -> bytes:
    """Write rows as one line, with an array for each column."""
    by_column = dict(zip(columns, zip(*batch, strict=True), strict=True))
    try:
        line = msgspec.json.encode(by_column)
    except UnicodeEncodeError:
        line = _ESCAPE.encode()
    if _ESCAPE.encode() in line:
        line = msgspec.json.encode({name: _all_escaped(each) for name, each in by_column.items()})
    return line + b"\n"


def _all_escaped(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_all_escaped, value))
    return escaped(value) if isinstance(value, str) else value


def _from_json(paths: Sequence[Path], columns: Columns) -> str:
    longest_line = max(path.stat().st_size for path in paths)
    arrays, values = [], []
    for name, kind in columns.items():
        json_kind, conversion = _FROM_JSON.get(kind, (kind, "{}"))
        arrays.append(f"{name}: '{json_kind}[]'")
        values.append(f"{conversion.format(name)} AS {name}")
    return f"""
        SELECT {", ".join(values)} FROM (
            SELECT unnest(COLUMNS(*)) FROM read_json(
                {file_list(paths)}, columns = {{{", ".join(arrays)}}},
                format = 'newline_delimited', maximum_object_size = {longest_line + 1000},
                hive_partitioning = false
            )
        )
    """
