"""Puts changed lines into a ledger. Where nothing changes, it copies bytes without parsing them."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from ecp_tools.ledger.database import unescaped
from ecp_tools.ledger.summarizing import Linker, place_in_chain
from ecp_tools.ledger.tables import Tables
from ecp_tools.model import sizes
from ecp_tools.model.errors import explaining_os_errors
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.hashing import summary_id
from ecp_tools.protocol.summaries import OwnSummary, SessionSummary
from ecp_tools.protocol.summary_json import read_line
from ecp_tools.reading.files import StrPath, blocks_of, peek, unpacked


class _Place(NamedTuple):
    """What orders the lines of a ledger (ruling 16)."""

    agent: str
    session_start: int
    session_id: str


class LineEditor:
    """Goes through a ledger's lines in order, and applies the table `changed_lines` to them."""

    def __init__(self, tables: Tables) -> None:
        self._notes = tables.notes
        self._changes = _changes_in_order(tables)
        self._change = next(self._changes, None)
        external = f"SELECT session_id FROM {tables.sessions()} WHERE is_external"
        self._taken_ids = set(tables.database.column(external)) | {
            summary_id(agent, archive.next_start)
            for agent, archive in tables.notes.archives.items()
            if archive.is_tied
        }
        self._linkers: dict[str, Linker] = {}
        self._must_relink = False

    def edit_summaries(
        self, lines: Iterable[tuple[str, SessionSummary]]
    ) -> Iterator[tuple[str, SessionSummary]]:
        """Yield all the new lines, each after its agent, for all the old ones."""
        for agent, line in lines:
            yield from self._edit(agent, line)
        yield from self._changes_before(None)

    def edit_blocks(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the new ledger's bytes for the blocks of whole lines that an update once wrote."""
        for block in blocks:
            last = _last_line(block)
            if self._is_before_next_change(last):
                self._linker(str(last.agent)).keep(last)
                yield block
            else:
                old = lines_of([block], self._notes.unnamed)
                yield from as_bytes(edited for line in old for edited in self._edit(*line))
        yield from as_bytes(self._changes_before(None))

    def _is_before_next_change(self, line: SessionSummary) -> bool:
        # Another tool's links need not follow start times, so its place says nothing of others'.
        if self._must_relink or not isinstance(line, OwnSummary):
            return False
        return self._change is None or (str(line.agent), *place_in_chain(line)) < self._change[0]

    def _edit(self, agent: str, line: SessionSummary) -> Iterator[tuple[str, SessionSummary]]:
        place, linker = _Place(agent, *place_in_chain(line)), self._linker(agent)
        yield from self._changes_before(place)
        if isinstance(line, OwnSummary) and self._change and self._change[0] == place:
            linker.remove(line)
            yield from self._next_change()
        elif self._must_relink:
            linked = linker.link(line)
            self._must_relink = linked is not line
            yield agent, linked
        else:
            yield agent, linker.keep(line)

    def _changes_before(self, place: _Place | None) -> Iterator[tuple[str, SessionSummary]]:
        while self._change and (place is None or self._change[0] < place):
            yield from self._next_change()

    def _next_change(self) -> Iterator[tuple[str, SessionSummary]]:
        assert self._change
        (place, text), self._change = self._change, next(self._changes, None)
        self._must_relink = True
        if text is not None:
            yield place.agent, self._linker(place.agent).link(read_line(text))

    def _linker(self, agent: str) -> Linker:
        if agent not in self._linkers:
            archive = self._notes.archives.get(agent)
            self._linkers[agent] = Linker(
                agent, archive.last_id if archive else None, self._taken_ids
            )
        return self._linkers[agent]


def blocks_of_lines(ledger: StrPath) -> Iterator[bytes]:
    """Yield blocks of whole lines of a ledger that an update has written."""
    with explaining_os_errors(f"read {ledger}"), Path(ledger).open("rb") as file:
        size, pending = 0, list[bytes]()
        for block in unpacked(*peek(blocks_of(file))):
            size += len(block)
            if size >= sizes.BLOCK_BYTES and (end := block.rfind(b"\n") + 1):
                yield b"".join([*pending, memoryview(block)[:end]])
                pending, size = [block[end:]], 0
            else:
                pending.append(block)
        if rest := b"".join(pending):
            yield rest


def starting_within(
    blocks: Iterable[bytes], agents: Collection[str], days: range
) -> Iterator[bytes]:
    """Yield the blocks that may hold a line of some agents that starts on some days."""
    before = "", 0
    for block in blocks:
        line = _last_line(block)
        last = line.agent or before[0], line.session_start // DAY_MS
        if any(before < (agent, days.stop) and (agent, days.start) <= last for agent in agents):
            yield block
        before = last


def _last_line(block: bytes) -> SessionSummary:
    return read_line(block[block.rfind(b"\n", 0, -1) + 1 : -1].decode())


def lines_of(
    blocks: Iterable[bytes], unnamed: Mapping[str, str]
) -> Iterator[tuple[str, SessionSummary]]:
    """Yield each summary in some blocks after its agent, which `unnamed` has if it states none."""
    return ((line.agent or unnamed[line.id], line) for line in _summaries_in(blocks))


def read_summaries(ledger: Path) -> tuple[SessionSummary, ...]:
    """Return all the summaries of a ledger that an update has written, if it has written any."""
    return tuple(_summaries_in(blocks_of_lines(ledger))) if ledger.is_file() else ()


def _summaries_in(blocks: Iterable[bytes]) -> Iterator[SessionSummary]:
    return (read_line(text.decode()) for block in blocks for text in block.split(b"\n")[:-1])


def as_bytes(lines: Iterable[tuple[str, SessionSummary]]) -> Iterator[bytes]:
    """Yield the lines as a ledger holds them."""
    return (f"{line.to_json()}\n".encode() for _, line in lines)


def _changes_in_order(tables: Tables) -> Iterator[tuple[_Place, str | None]]:
    """Yield each change with its place. Python orders the names, since some are escaped in SQL."""
    database = tables.database
    agents: Collection[str] = database.column("SELECT DISTINCT agent FROM changed_lines")
    ranks = enumerate(sorted(map(unescaped, agents)))
    database.load("agent_ranks", {"rank": "INTEGER", "agent": "VARCHAR"}, ranks)
    rows = database.rows("""
        SELECT agent, session_start, session_id, line
        FROM changed_lines JOIN agent_ranks USING (agent) ORDER BY rank, session_start
    """)
    for (agent, start), tied in groupby(rows, itemgetter(0, 1)):
        changes = ((_Place(unescaped(agent), start, unescaped(row[2])), row[3]) for row in tied)
        yield from sorted(changes, key=itemgetter(0))
