"""Finds ids that occur more than once, and agents whose names a reader would take for one.

The search for ids costs eight bytes a record. Which of an id's records counts does not depend on
the order of the input.
"""

import unicodedata
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import compress, count
from typing import NamedTuple

from ecp_tools.checks.table import STATUSES, Integers, PackedRows, RecordTable
from ecp_tools.model import rules, sizes
from ecp_tools.model.actions import Action, HashStatus, Revision
from ecp_tools.model.findings import FindingLog, Place, Problem, quote

_BUCKETS = 256
_MAX_PASSES = 16
_MOST_SPELLINGS = 20  # compared with each new one, which keeps the time linear
_STRONGEST_FIRST = (
    HashStatus.VERIFIED,
    HashStatus.PARTIAL,
    HashStatus.UNVERIFIABLE,
    HashStatus.ABSENT,
    HashStatus.FAILED,
)


class Occurrence(NamedTuple):
    """One record with a repeated id."""

    row: int
    place: Place
    fingerprint: bytes
    revision: Revision | None


class Repeats(NamedTuple):
    """The records whose id was met before, and the fingerprints of those that do not count."""

    rows: Integers
    """Pairs of a row and the first row with its id."""
    replaced: set[bytes]
    """They gave way to a later version (ruling 20)."""
    disputed: set[bytes]


def resolve_repeats(pairs: Iterable[tuple[Occurrence, Occurrence]], log: FindingLog) -> Repeats:
    """Report each later occurrence of an id, and decide between records that differ."""
    rows = array("i")
    versions: dict[str | None, dict[bytes, Occurrence]] = {}
    for first, later in pairs:
        rows.extend((later.row, first.row))
        original = first
        if first.fingerprint != later.fingerprint:
            known = versions.setdefault(first.place.record_id, {first.fingerprint: first})
            original = known.setdefault(later.fingerprint, later)
        if original is not later:
            log.add(repeat_problem(original.place, same_content=True), later.place)
    repeats = Repeats(rows, set(), set())
    for known in versions.values():
        _decide_between(list(known.values()), repeats, log)
    return repeats


def _decide_between(versions: list[Occurrence], repeats: Repeats, log: FindingLog) -> None:
    first, *others = versions
    revised = [(each.revision, each.fingerprint) for each in versions if each.revision is not None]
    if len(revised) == len(versions):
        message = f"is also the id of another version at {first.place}; the later version counts"
        problem = Problem(rules.REPLACED_RECORD, "id", message, topic="")
        repeats.replaced.update(fingerprint for _, fingerprint in sorted(revised)[:-1])
    else:
        problem = repeat_problem(first.place, same_content=False)
        # None has the better claim. If the rule is ignored, one counts, whatever the order.
        counted = 1 if log.is_ignored(problem.rule) else 0
        repeats.disputed.update(sorted(each.fingerprint for each in versions)[counted:])
    for other in others:
        log.add(problem, other.place)


def outdated_by_merging(merged: Iterable[Action], table: RecordTable) -> set[bytes]:
    """Return the fingerprints that give way to a later version under a merged id (ruling 20)."""
    versions: dict[str, set[tuple[Revision, bytes]]] = defaultdict(set)
    for action in merged:
        for merged_id in action.merged_ids:
            versions[merged_id].add((action.revision or (), action.fingerprint))
    for start, packed in table.chunks() if versions else ():
        revisions = table.details(start).revisions
        for row, own_id in enumerate(packed.counted_ids()):
            if own_id in versions and (fingerprint := packed.fingerprint(row)) in revisions:
                versions[own_id].add((revisions[fingerprint], fingerprint))
    return {fingerprint for each in versions.values() for _, fingerprint in sorted(each)[:-1]}


def count_hashes(table: RecordTable, repeats: Integers) -> dict[str, int]:
    """Count each id once, by the weakest hash among its records, whatever their order."""
    codes = table.statuses
    tally = {status: codes.count(code) for code, status in enumerate(STATUSES)}
    weakest: dict[int, HashStatus] = {}
    for later, first in zip(repeats[::2], repeats[1::2], strict=True):
        pair = (weakest.get(first, STATUSES[codes[first]]), STATUSES[codes[later]])
        stronger, weaker = sorted(pair, key=_STRONGEST_FIRST.index)
        tally[stronger] -= 1
        if stronger is not weaker:
            weakest[first] = weaker
    return {status.value: number for status, number in tally.items()}


def repeat_problem(first: Place, *, same_content: bool) -> Problem:
    """Describe a record or summary whose id was met before."""
    if same_content:
        return Problem(rules.DUPLICATE_RECORD, "id", f"repeats {first}, and counts once", topic="")
    return Problem(rules.CONFLICTING_ID, "id", f"is also the id of different content at {first}")


class RepeatFinder:
    """Screens ids by their hashes, and then compares the suspects exactly."""

    def __init__(self) -> None:
        self._buckets = [array("q") for _ in range(_BUCKETS)]

    def note(self, packed: PackedRows) -> None:
        """Take note of a chunk's ids."""
        buckets = self._buckets
        for key in map(hash, filter(None, packed.counted_ids())):
            buckets[key % _BUCKETS].append(key)

    def repeats(self, table: RecordTable) -> Iterator[tuple[Occurrence, Occurrence]]:
        """Pair the first occurrence of an id with each later one. Call this only once."""
        suspects = array("q")
        while self._buckets:
            keys = self._buckets.pop()
            if len(set(keys)) < len(keys):
                suspects.extend(key for key, times in Counter(keys).items() if times > 1)
        # A bounded number of passes keeps both time linear and memory small.
        step = max(sizes.IDS_PER_PASS, len(suspects) // _MAX_PASSES + 1)
        for start in range(0, len(suspects), step):
            yield from _compare(table, set(suspects[start : start + step]))


def _compare(table: RecordTable, keys: set[int]) -> Iterator[tuple[Occurrence, Occurrence]]:
    firsts: dict[str, Occurrence] = {}
    for start, packed in table.chunks():
        ids = packed.counted_ids()
        rows = list(compress(count(), map(keys.__contains__, map(hash, ids))))
        revisions = table.details(start).revisions if rows else {}
        for row in rows:
            place, fingerprint = table.place(start + row), packed.fingerprint(row)
            this = Occurrence(start + row, place, fingerprint, revisions.get(fingerprint))
            if (first := firsts.setdefault(ids[row], this)) is not this:
                yield first, this


class AgentNames:
    """The spellings that one run has met, in its logs and in its ledger."""

    def __init__(self) -> None:
        self._spellings: dict[str, list[str]] = {}

    def problems(
        self, first_places: Mapping[str, Place], present_name: Callable[[str], str]
    ) -> Iterator[tuple[Problem, Place]]:
        """Yield a warning for each new spelling of a known name, unless a rename joins the two."""
        for name, place in first_places.items():
            known = self._spellings.setdefault(_plain_form(name), [])
            if name in known[:_MOST_SPELLINGS]:
                continue
            if known and present_name(name) not in map(present_name, known[:_MOST_SPELLINGS]):
                yield Problem(rules.SIMILAR_AGENT, "agent", _contrast(name, known[0])), place
            known.append(name)


def _plain_form(name: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold()).strip()


def _contrast(name: str, other: str) -> str:
    if name.strip() == other.strip():
        difference = "outer spaces"
    elif name.strip().casefold() == other.strip().casefold():
        difference = "letter case"
    else:
        difference = "Unicode form"
    return f"{quote(name)} differs from {quote(other)} in {difference}, so they count as two agents"
