"""Describes what an update did with the records that it did not simply count."""

from dataclasses import dataclass
from enum import StrEnum


class MemoryState(StrEnum):
    """How a run found a ledger's memory of recent records."""

    CURRENT = "current"
    MISSING = "missing"
    STALE = "stale"
    DAMAGED = "damaged"


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordTally:
    """The valid records that a run may not have counted exactly once, apart from conflicts."""

    unchecked: int = 0
    """They lie within a settled session, which may or may not hold them."""
    future: int = 0
    """They are dated more than a day ahead."""
    future_failures: int = 0
    """Those of them that have a flag of failure."""
    possible_repeats: int = 0
    """They were counted, but each may be the scanner's new version of a settled record."""
    replaced: int = 0
    """They gave way to a later version of themselves."""
    dropped: int = 0
    """A rebuild took them out of the ledger."""
    may_have_dropped_more: bool = False
    """Whether a settled session was rebuilt, of which only the totals were known."""
