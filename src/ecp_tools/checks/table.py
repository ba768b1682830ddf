"""Packs into columns what the checks across records need to remember of each one."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import count, repeat
from typing import Any, NamedTuple, TypeAlias

from ecp_tools.findings import Place
from ecp_tools.model import HashStatus, Revision
from ecp_tools.protocol.dialects import GENESIS_LINKS

NO_PARENT = -1
UNRESOLVED = -2
STATUSES = tuple(HashStatus)
_STATUS_CODES = {status: code for code, status in enumerate(STATUSES)}
_FINGERPRINT_BYTES = 32
_LATEST = 2**63 - 1

Columns: TypeAlias = list[Sequence[Any]]
"""Line, id, fingerprint and hash status; then, for links, chain.hash, chain.prev, ts and agent."""


class Links(NamedTuple):
    """The chain columns of a batch."""

    parents: "array[int]"
    """For each row, the row in this batch that it links to, NO_PARENT or UNRESOLVED."""
    unresolved: str
    """The links of the UNRESOLVED rows, one a line."""
    hashes: str
    times: "array[int]"
    agents: list[str]
    agent_codes: "array[int]"


class Batch(NamedTuple):
    """The rows of one chunk. Texts are joined by newlines, which makes a batch cheap to move."""

    lines: "array[int]"
    ids: str
    fingerprints: bytes
    statuses: bytes
    links: Links | None
    revisions: dict[bytes, Revision]
    """By fingerprint, for the records that their writer may rewrite."""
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


class Rows:
    """Gathers the rows of one chunk. No id or link may hold a newline."""

    def __init__(self, *, with_links: bool) -> None:
        self.with_links = with_links
        self.revisions: dict[bytes, Revision] = {}
        self.left_out: set[tuple[int, str]] = set()
        self._positions: list[int] = []
        self.columns: list[list[Any]] = [[] for _ in range(8 if with_links else 4)]

    def __len__(self) -> int:
        return len(self.columns[0])

    def append(self, *row: Any) -> None:
        """Add one row, in the order of `Columns`."""
        for column, value in zip(self.columns, row, strict=False):
            column.append(value)

    def came_from(self, position: int) -> None:
        """Note which of the chunk's texts gave the rows just appended. One can give several."""
        self._positions += [position] * (len(self) - len(self._positions))

    def extend(self, positions: Sequence[int], columns: Columns) -> None:
        """Add the rows of the texts at these positions."""
        self._positions += positions
        for column, values in zip(self.columns, columns, strict=True):
            column.extend(values)

    def pack(self) -> Batch:
        """Return the rows in the order of their texts, with the links among them resolved."""
        columns, positions = self.columns, self._positions
        if positions != sorted(positions):
            order = sorted(range(len(positions)), key=positions.__getitem__)
            columns = [[column[row] for row in order] for column in columns]
        lines, ids, fingerprints, statuses, *link_columns = columns
        return Batch(
            array("q", lines),
            "\n".join(ids),
            b"".join(fingerprints),
            bytes(map(_STATUS_CODES.__getitem__, statuses)),
            _pack_links(ids, *link_columns) if link_columns else None,
            self.revisions,
            self.left_out,
        )


def _pack_links(
    ids: list[str], hashes: list[str], prevs: list[str], times: list[int], agents: list[str]
) -> Links:
    # A log tends to link in one way, so the other kind of name is indexed only if needed.
    by_hash = "\n".join(["", *prevs]).count("\nsha256:")
    targets = dict(zip(ids if by_hash < len(prevs) else (), count(), strict=False))
    targets.update(zip(hashes if by_hash else (), count(), strict=False))
    targets.update(dict.fromkeys(GENESIS_LINKS, NO_PARENT))
    parents = list(map(targets.get, prevs, repeat(UNRESOLVED)))
    codes = dict(zip(dict.fromkeys(agents), count(), strict=False))
    return Links(
        array("i", parents),
        "\n".join(
            [prev for prev, parent in zip(prevs, parents, strict=True) if parent == UNRESOLVED]
        ),
        "\n".join(hashes),
        array("q", times if max(times) <= _LATEST else [min(ts, _LATEST) for ts in times]),
        list(codes),
        array("i", map(codes.__getitem__, agents)),
    )


class _SpilledBatch(NamedTuple):
    path: str
    line_offset: int
    load: Callable[[], Batch]


class Table:
    """All batches, with rows numbered through. It holds one batch in memory at a time."""

    def __init__(self) -> None:
        self.statuses = bytearray()
        self._starts: list[int] = []
        self._batches: list[_SpilledBatch] = []
        self._opened: tuple[int, Batch, list[str]] | None = None

    def __len__(self) -> int:
        return len(self.statuses)

    def add(self, path: str, line_offset: int, load: Callable[[], Batch]) -> Batch:
        """Append a batch that `load` can fetch again at any time."""
        batch = load()
        self._starts.append(len(self))
        self._batches.append(_SpilledBatch(path, line_offset, load))
        self.statuses += batch.statuses
        return batch

    def batches(self) -> Iterator[tuple[int, Batch]]:
        """Yield each batch with the number of its first row."""
        for start, spilled in zip(self._starts, self._batches, strict=True):
            yield start, spilled.load()

    def place(self, row: int) -> Place:
        """Return a row's place in the input. Ask in order: each change of batch is a load."""
        index = bisect_right(self._starts, row) - 1
        path, line_offset, load = self._batches[index]
        if self._opened is None or self._opened[0] != index:
            batch = load()
            self._opened = index, batch, batch.ids.split("\n")
        _, batch, ids = self._opened
        row -= self._starts[index]
        return Place(path, batch.lines[row] + line_offset, ids[row] or None)
