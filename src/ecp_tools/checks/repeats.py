"""Finds ids that occur more than once, at a cost of eight bytes a record."""

from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import compress, count
from typing import NamedTuple

from ecp_tools import rules
from ecp_tools.checks.table import Batch, Table
from ecp_tools.findings import Place, Problem

_BUCKETS = 256
_IDS_PER_PASS = 100_000
_MAX_PASSES = 16


class Occurrence(NamedTuple):
    """One record with a repeated id."""

    row: int
    place: Place
    fingerprint: bytes


def repeat_problem(first: Place, *, same_content: bool) -> Problem:
    """What to say of a record or summary whose id was met before."""
    if same_content:
        return Problem(rules.DUPLICATE_RECORD, "id", f"repeats {first}, and counts once", topic="")
    return Problem(rules.CONFLICTING_ID, "id", f"is also the id of different content at {first}")


class RepeatFinder:
    """Screens ids by their hashes, and then compares the suspects exactly."""

    def __init__(self) -> None:
        self._buckets = [array("q") for _ in range(_BUCKETS)]

    def note(self, batch: Batch) -> None:
        """Take note of a batch's ids."""
        buckets = self._buckets
        for key in map(hash, filter(None, batch.ids.split("\n"))):
            buckets[key % _BUCKETS].append(key)

    def repeats(self, table: Table) -> Iterator[tuple[Occurrence, Occurrence]]:
        """The first occurrence of an id with each later one. It can be called only once."""
        suspects = array("q")
        while self._buckets:
            keys = self._buckets.pop()
            if len(set(keys)) < len(keys):
                suspects.extend(key for key, times in Counter(keys).items() if times > 1)
        # A bounded number of passes keeps both time linear and memory small.
        step = max(_IDS_PER_PASS, len(suspects) // _MAX_PASSES + 1)
        for start in range(0, len(suspects), step):
            yield from _compare(table, set(suspects[start : start + step]))


def _compare(table: Table, keys: set[int]) -> Iterator[tuple[Occurrence, Occurrence]]:
    firsts: dict[str, Occurrence] = {}
    for start, batch in table.batches():
        ids = batch.ids.split("\n")
        for row in compress(count(), map(keys.__contains__, map(hash, ids))):
            this = Occurrence(start + row, table.place(start + row), batch.fingerprint(row))
            if (first := firsts.setdefault(ids[row], this)) is not this:
                yield first, this
