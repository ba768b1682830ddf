"""Packs into columns what the checks across records need to remember of each one."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence, Set
from itertools import chain, count, repeat
from struct import iter_unpack
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ecp_tools.model.actions import HashStatus, Revision
from ecp_tools.model.findings import Place
from ecp_tools.protocol.dialects import GENESIS_LINKS

if TYPE_CHECKING:
    Integers: TypeAlias = array[int]
else:
    Integers = array  # it takes no parameter before Python 3.12

NO_PARENT = -1
UNRESOLVED = -2
STATUSES = tuple(HashStatus)
_STATUS_CODES = {status: code for code, status in enumerate(STATUSES)}
_FINGERPRINT_BYTES = 32
_LATEST = 2**63 - 1

RowColumns: TypeAlias = list[Sequence[Any]]
"""Line, id, fingerprint, hash status and flags; then, if links are checked, chain.hash, chain.prev,
ts, agent, in_hash and out_hash."""
_COLUMNS, _COLUMNS_WITH_LINKS = 5, 11


class Links(NamedTuple):
    """The chain columns of a chunk."""

    parents: Integers
    """For each row, the row in this chunk that it links to, NO_PARENT or UNRESOLVED."""
    unresolved: str
    """The links of the UNRESOLVED rows, one a line."""
    hashes: str
    times: Integers
    agents: list[str]
    agent_codes: Integers


class RowDetails(NamedTuple):
    """The columns of a chunk that only repeated ids, batches and vaults need."""

    revisions: dict[bytes, Revision]
    """By fingerprint, for the records that their writer may rewrite."""
    flags: list[tuple[str, ...]]
    in_hashes: str = ""
    out_hashes: str = ""


class LoggedRecord(NamedTuple):
    """All that is remembered of one record. A text that it lacks is empty."""

    row: int
    place: Place
    id: str
    fingerprint: bytes
    hash: str
    ts: int
    agent: str
    flags: Sequence[str]
    in_hash: str
    out_hash: str


class PackedRows(NamedTuple):
    """The rows of one chunk. Texts are joined by newlines, which makes them cheap to move."""

    lines: Integers
    ids: str
    fingerprints: bytes
    statuses: bytes
    links: Links | None
    left_out: set[tuple[int, str]]
    """The line and id of each record that does not count, and only holds its place in a chain."""

    def counted_ids(self) -> list[str]:
        """Return each row's id, or "" for a record that was left out."""
        ids = self.ids.split("\n")
        if not self.left_out:
            return ids
        return ["" if row in self.left_out else row[1] for row in zip(self.lines, ids, strict=True)]

    def fingerprint(self, row: int) -> bytes:
        """Return the fingerprint in a row."""
        return self.fingerprints[row * _FINGERPRINT_BYTES : (row + 1) * _FINGERPRINT_BYTES]

    def all_fingerprints(self) -> Iterator[bytes]:
        """Return the fingerprint of each row."""
        return chain.from_iterable(iter_unpack(f"{_FINGERPRINT_BYTES}s", self.fingerprints))


class Rows:
    """Gathers the rows of one chunk. No id or link may hold a newline."""

    def __init__(self, *, with_links: bool) -> None:
        self.with_links = with_links
        self.revisions: dict[bytes, Revision] = {}
        self.left_out: set[tuple[int, str]] = set()
        self._positions: list[int] = []
        width = _COLUMNS_WITH_LINKS if with_links else _COLUMNS
        self.columns: list[list[Any]] = [[] for _ in range(width)]

    def __len__(self) -> int:
        return len(self.columns[0])

    def append(self, *row: Any) -> None:
        """Add one row, in the order of `RowColumns`."""
        for column, value in zip(self.columns, row, strict=False):
            column.append(value)

    def came_from(self, position: int) -> None:
        """Note which of the chunk's texts gave the rows just appended. One can give several."""
        self._positions += [position] * (len(self) - len(self._positions))

    def extend(self, positions: Sequence[int], columns: RowColumns) -> None:
        """Add the rows of the texts at these positions."""
        self._positions += positions
        for column, values in zip(self.columns, columns, strict=True):
            column.extend(values)

    def pack(self) -> tuple[PackedRows, RowDetails] | None:
        """Return any rows in the order of their texts, with the links among them resolved."""
        if not self:
            return None
        columns, positions = self.columns, self._positions
        if positions != sorted(positions):
            order = sorted(range(len(positions)), key=positions.__getitem__)
            columns = [[column[row] for row in order] for column in columns]
        lines, ids, fingerprints, statuses, flags, *link_columns = columns
        flags = [own or () for own in flags]
        links, details = None, RowDetails(self.revisions, flags)
        if link_columns:
            hashes, prevs, times, agents, in_hashes, out_hashes = link_columns
            links = _pack_links(ids, hashes, prevs, times, agents)
            details = RowDetails(self.revisions, flags, "\n".join(in_hashes), "\n".join(out_hashes))
        packed = PackedRows(
            array("q", lines),
            "\n".join(ids),
            b"".join(fingerprints),
            bytes(map(_STATUS_CODES.__getitem__, statuses)),
            links,
            self.left_out,
        )
        return packed, details


def _pack_links(
    ids: list[str], hashes: list[str], prevs: list[str], times: list[int], agents: list[str]
) -> Links:
    # A log tends to link in one way, so the other kind of name is indexed only if needed.
    by_hash = "\n".join(["", *prevs]).count("\nsha256:")
    targets = dict(zip(ids if by_hash < len(prevs) else (), count(), strict=False))
    targets.update(zip(hashes if by_hash else (), count(), strict=False))
    targets.update(dict.fromkeys(GENESIS_LINKS, NO_PARENT))
    parents = list(map(targets.get, prevs, repeat(UNRESOLVED)))
    unresolved = [prev for prev, parent in zip(prevs, parents, strict=True) if parent == UNRESOLVED]
    codes = dict(zip(dict.fromkeys(agents), count(), strict=False))
    return Links(
        array("i", parents),
        "\n".join(unresolved),
        "\n".join(hashes),
        array("q", times if max(times) <= _LATEST else [min(ts, _LATEST) for ts in times]),
        list(codes),
        array("i", map(codes.__getitem__, agents)),
    )


class StoredRows(NamedTuple):
    """Fetches a chunk's rows, at any time and in any process."""

    load: Callable[[], PackedRows]
    load_details: Callable[[], RowDetails]


class _Chunk(NamedTuple):
    path: str
    line_offset: int
    stored: StoredRows


class RecordTable:
    """The rows of all chunks, numbered through. It holds one chunk in memory at a time."""

    def __init__(self) -> None:
        self.statuses = bytearray()
        self._starts: list[int] = []
        self._chunks: list[_Chunk] = []
        self._opened: tuple[int, PackedRows, list[str]] | None = None

    def __len__(self) -> int:
        return len(self.statuses)

    def copy(self) -> "RecordTable":
        """Return a table of the rows so far."""
        other = RecordTable()
        other.statuses = self.statuses.copy()
        other._starts, other._chunks = self._starts.copy(), self._chunks.copy()
        return other

    def add(self, path: str, line_offset: int, stored: StoredRows) -> PackedRows:
        """Append a chunk's rows, and return them."""
        packed = stored.load()
        self._starts.append(len(self))
        self._chunks.append(_Chunk(path, line_offset, stored))
        self.statuses += packed.statuses
        return packed

    def chunks(self) -> Iterator[tuple[int, PackedRows]]:
        """Yield each chunk's rows with the number of the first."""
        for start, chunk in zip(self._starts, self._chunks, strict=True):
            yield start, chunk.stored.load()

    def records(self) -> Iterator[LoggedRecord]:
        """Yield all that is remembered of each row. They must have been gathered with links."""
        for start, (path, line_offset, stored) in zip(self._starts, self._chunks, strict=True):
            packed, details = stored.load(), stored.load_details()
            links = packed.links
            assert links
            texts = (packed.ids, links.hashes, details.in_hashes, details.out_hashes)
            rows = zip(*(text.split("\n") for text in texts), strict=True)
            for index, (record_id, stated, in_hash, out_hash) in enumerate(rows):
                yield LoggedRecord(
                    row=start + index,
                    place=Place(path, packed.lines[index] + line_offset, record_id),
                    id=record_id,
                    fingerprint=packed.fingerprint(index),
                    hash=stated,
                    ts=links.times[index],
                    agent=links.agents[links.agent_codes[index]],
                    flags=details.flags[index],
                    in_hash=in_hash,
                    out_hash=out_hash,
                )

    def path(self, row: int) -> str:
        """Return the path of the file that holds a row."""
        return self._chunks[bisect_right(self._starts, row) - 1].path

    def paths_of_rows(self) -> tuple[list[str], Integers]:
        """Return the paths of all files, and for each row the index of its own."""
        indexes: dict[str, int] = {}
        files = array("i")
        for chunk, end in zip(self._chunks, [*self._starts[1:], len(self)], strict=True):
            files += array("i", [indexes.setdefault(chunk.path, len(indexes))]) * (end - len(files))
        return list(indexes), files

    def details(self, row: int) -> RowDetails:
        """Load the details of the chunk that holds a row."""
        return self._chunks[bisect_right(self._starts, row) - 1].stored.load_details()

    def flags_by_fingerprint(self, wanted: Set[bytes]) -> dict[bytes, Sequence[str]]:
        """Return the flags of the rows that have one of these fingerprints."""
        found: dict[bytes, Sequence[str]] = {}
        for start, packed in self.chunks() if wanted else ():
            if not wanted.isdisjoint(packed.all_fingerprints()):
                rows = zip(packed.all_fingerprints(), self.details(start).flags, strict=True)
                found.update(row for row in rows if row[0] in wanted)
        return found

    def place(self, row: int) -> Place:
        """Return a row's place in the input. Ask in order: each change of chunk is a load."""
        index = bisect_right(self._starts, row) - 1
        path, line_offset, stored = self._chunks[index]
        if self._opened is None or self._opened[0] != index:
            packed = stored.load()
            self._opened = index, packed, packed.ids.split("\n")
        _, packed, ids = self._opened
        row -= self._starts[index]
        return Place(path, packed.lines[row] + line_offset, ids[row] or None)
