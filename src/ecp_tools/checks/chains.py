"""Checks the links between records, over the whole input and in any order (ruling 9)."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress, count
from operator import ne, not_
from typing import NamedTuple

from ecp_tools.checks.table import (
    NO_PARENT,
    STATUSES,
    UNRESOLVED,
    Integers,
    PackedRows,
    RecordTable,
)
from ecp_tools.model import rules, sizes
from ecp_tools.model.actions import HashStatus
from ecp_tools.model.findings import Place, Problem
from ecp_tools.protocol.dialects import is_scanner_id
from ecp_tools.reading.discovery import LogName, logs_of

_UNCHAINED = STATUSES.index(HashStatus.ABSENT)
_IS_UNCHAINED = bytes(code == _UNCHAINED for code in range(256))
_UNSEEN, _ON_PATH = -1, -2
_MAX_PASSES = 16
_FIELD = "chain.prev"

_CYCLE = Problem(rules.CHAIN_CYCLE, _FIELD, "leads back to this record")
_FORK = Problem(rules.CHAIN_FORK, _FIELD, "names a record that another record follows too")
_START = Problem(rules.CHAIN_START, _FIELD, "the chain begins before the input does")
_STRIPPED = Problem(rules.CHAIN_GAP, _FIELD, "names a record that has no chain of its own")


class _LooseEnd(NamedTuple):
    """A chained record that nothing links to."""

    ts: int
    row: int
    root: int


def chain_problems(table: RecordTable, repeats: Integers) -> Iterator[tuple[Problem, Place]]:
    """Yield the gaps, forks, cycles and starts of all chains.

    `repeats` holds pairs of a row and the first row with the same id.
    """
    parents = _resolve(table)
    # A record with no place in any chain is no loose end, just as one with a child is none.
    settled = table.statuses.translate(_IS_UNCHAINED)
    if repeats:
        _merge_repeats(parents, settled, repeats)
    dangling = array("i")
    for row, parent in enumerate(parents):
        if parent < 0:
            if parent == UNRESOLVED:
                dangling.append(row)
        elif not settled[parent]:
            settled[parent] = True
        else:
            yield _STRIPPED if table.statuses[parent] == _UNCHAINED else _FORK, table.place(row)
    roots, cycles = find_roots(parents)
    for row in sorted(cycles):
        yield _CYCLE, table.place(row)
    if dangling:
        times, writers = _times_and_writers(table, _logs_of(table, parents, repeats))
        ends = _loose_ends(settled, parents, roots, times, writers)
        # Without an earlier loose end, nothing shows that the missing record was ever there.
        gaps = {
            row
            for row in dangling
            if any(end.ts <= times[row] and end.root != row for end in ends[writers[row]])
        }
        yield from ((_START, table.place(row)) for row in dangling if row not in gaps)
        yield from _gap_problems(gaps, table)


def _resolve(table: RecordTable) -> Integers:
    """Return each row's parent row. Links out of a chunk are looked up in bounded passes."""
    parents = array("i")
    wanted: dict[str, list[int]] = defaultdict(list)
    pass_size = max(sizes.IDS_PER_PASS, len(table) // _MAX_PASSES)
    for start, packed in table.chunks():
        assert packed.links
        local = packed.links.parents
        parents.extend([parent + start if parent >= 0 else parent for parent in local])
        for row, prev in _links_out_of(packed, start):
            wanted[prev].append(row)
        if len(wanted) >= pass_size:
            _look_up(wanted, table, parents)
    _look_up(wanted, table, parents)
    return parents


def _look_up(wanted: dict[str, list[int]], table: RecordTable, parents: Integers) -> None:
    kinds = {prev.startswith("sha256:") for prev in wanted}
    for start, packed in table.chunks() if wanted else ():
        assert packed.links
        for by_hash in kinds:
            names = (packed.links.hashes if by_hash else packed.ids).split("\n")
            for target in compress(count(), map(wanted.__contains__, names)):
                for row in wanted.pop(names[target]):
                    parents[row] = start + target
    wanted.clear()


def _merge_repeats(parents: Integers, settled: bytearray, repeats: Integers) -> None:
    """Take later copies out of the chains, and point their children at the first copy."""
    firsts = array("i", range(len(parents)))
    for row, first in zip(repeats[::2], repeats[1::2], strict=True):
        firsts[row] = first
        parents[row] = NO_PARENT
        settled[row] = True
    for row, parent in enumerate(parents):
        if parent >= 0:
            parents[row] = firsts[parent]


def _gap_problems(gaps: set[int], table: RecordTable) -> Iterator[tuple[Problem, Place]]:
    for start, packed in table.chunks() if gaps else ():
        for row, link in _links_out_of(packed, start):
            if row in gaps:
                place = table.place(row)
                yield _gap(link, place.record_id or ""), place


def _gap(link: str, record_id: str) -> Problem:
    if is_scanner_id(record_id):
        message = f"names {link}, which is missing; the transcript scanner may have rewritten it"
        return Problem(rules.CHAIN_GAP, _FIELD, message, topic="").as_warning()
    message = f"names {link}, which is missing although older records of its chain are here"
    return Problem(rules.CHAIN_GAP, _FIELD, message)


def _links_out_of(packed: PackedRows, start: int) -> Iterator[tuple[int, str]]:
    """Return each row that links to no row of its own chunk, with its link."""
    assert packed.links
    rows = compress(count(start), map(UNRESOLVED.__eq__, packed.links.parents))
    return zip(rows, packed.links.unresolved.split("\n"), strict=False)


def _logs_of(table: RecordTable, parents: Integers, repeats: Integers) -> dict[str, LogName]:
    """Return the log of each file. A link or a copy shows that two files have one writer."""
    paths, files = table.paths_of_rows()
    pairs = {(files[row], files[parents[row]]) for row in _crossings(files, parents)}
    pairs.update(zip(*(map(files.__getitem__, repeats[at::2]) for at in (0, 1)), strict=True))
    return logs_of(paths, [(paths[one], paths[other]) for one, other in pairs])


def _times_and_writers(
    table: RecordTable, logs: Mapping[str, LogName]
) -> tuple[Integers, Integers]:
    """Return each row's time, and a number for its writer: its agent within its log."""
    times, writers = array("q"), array("i")
    numbers: dict[tuple[LogName, str], int] = {}
    for start, packed in table.chunks():
        assert packed.links
        log = logs[table.path(start)]
        own = [numbers.setdefault((log, agent), len(numbers)) for agent in packed.links.agents]
        times += packed.links.times
        writers.extend(map(own.__getitem__, packed.links.agent_codes))
    return times, writers


def _loose_ends(
    settled: bytearray, parents: Integers, roots: Integers, times: Integers, writers: Integers
) -> dict[int, list[_LooseEnd]]:
    """Return the earliest loose ends of each writer, and of those that share a chain with it."""
    own: dict[int, list[_LooseEnd]] = defaultdict(list)
    for row in compress(count(), map(not_, settled)):
        end = _LooseEnd(times[row], row, roots[row])
        own[writers[row]] = _earliest([*own[writers[row]], end])
    members: dict[int, set[int]] = defaultdict(set)
    for row in _crossings(writers, parents):
        members[roots[row]].update((writers[row], writers[parents[row]]))
    ends = own.copy()
    for partners in members.values():
        pooled = _earliest(end for writer in partners for end in own[writer])
        for writer in partners:
            ends[writer] = _earliest([*ends[writer], *pooled])
    return ends


def _crossings(labels: Integers, parents: Integers) -> Iterator[int]:
    """Yield the rows whose parent has another label. Labels are numbered from 0."""
    if any(labels):
        differs = map(ne, labels, map(labels.__getitem__, parents))
        yield from (row for row in compress(count(), differs) if parents[row] >= 0)


def _earliest(ends: Iterable[_LooseEnd]) -> list[_LooseEnd]:
    """Return the earliest loose end of each chain, for the two earliest chains.

    Two are enough, because the caller rules out only its own chain.
    """
    by_root: dict[int, _LooseEnd] = {}
    for end in sorted(ends):
        by_root.setdefault(end.root, end)
    return list(by_root.values())[:2]


def find_roots(parents: Sequence[int]) -> tuple[Integers, list[int]]:
    """Return each node's root, and each cycle's lowest node, which stands in for a root.

    A negative parent means none. The time is linear, whatever the order of the nodes.
    """
    roots = array("i", [_UNSEEN]) * len(parents)
    cycles: list[int] = []
    for node, parent in enumerate(parents):
        if parent < 0:
            roots[node] = node
        elif (root := roots[parent]) >= 0:
            roots[node] = root
        else:
            _climb(node, parents, roots, cycles)
    return roots, cycles


def _climb(node: int, parents: Sequence[int], roots: Integers, cycles: list[int]) -> None:
    path = array("i")
    while roots[node] == _UNSEEN and parents[node] >= 0:
        roots[node] = _ON_PATH
        path.append(node)
        node = parents[node]
    if roots[node] == _ON_PATH:
        cycles.append(root := min(path[path.index(node) :]))
    else:
        root = node if roots[node] == _UNSEEN else roots[node]
    for step in path:
        roots[step] = root
