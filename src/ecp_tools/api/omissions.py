"""Defines what a result says of the input that no finding or count of its own accounts for."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Omissions:
    """What a run left out of its figures, beside the number of invalid records."""

    skipped_failures: int = 0
    """The invalid records that were left out and can be seen to have a flag of failure."""
    partly_counted: int = 0
    """The records that were counted without an optional field, since it was invalid."""
    other_files: tuple[str, ...] = ()
    """The files that lie in a folder of the input, but were not read: their names are no log's."""
