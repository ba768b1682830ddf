"""Defines what a run did not count, which every result holds and every format shows."""

from dataclasses import dataclass, field
from enum import StrEnum

from ecp_tools.model.actions import PROVIDER_FAILURE_FLAGS


class MemoryState(StrEnum):
    """How a run found a ledger's memory: the folder with a row for each of its records."""

    CURRENT = "current"
    MISSING = "missing"
    STALE = "stale"
    DAMAGED = "damaged"


@dataclass(frozen=True, slots=True)
class Conflict:
    """A summary that the records contradict."""

    id: str
    agent: str
    reason: str
    can_rebuild: bool
    """Whether `rebuild` would resolve it. It would not once the session's first record is gone."""
    held_back: int = 0
    """How many of the records, at least, the ledger has not counted."""
    negative_flags: int = 0
    """How many negative flags, at least, those records carry."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Omissions:
    """What the reading of the input left out, beside the number of invalid records."""

    skipped_failures: int = 0
    """The invalid records that were left out and can be seen to have a flag of failure."""
    partly_counted: int = 0
    """The records that were counted without an optional field, since it was invalid."""
    other_files: tuple[str, ...] = ()
    """The files that lie in a folder of the input, but hold neither logs nor traces."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordTally:
    """The valid records that a run may not have counted exactly once, apart from conflicts."""

    unchecked: int = 0
    """They lie within a session without rows, which may or may not hold them."""
    archived: int = 0
    """They are from the time of sessions that have been moved out of the ledger."""
    future: int = 0
    """They are dated more than a day ahead."""
    future_failures: int = 0
    """Those of them that have a flag of failure."""
    possible_repeats: int = 0
    """They were counted, but each may be the scanner's new version of a record without a row."""
    replaced: int = 0
    """They gave way to another version of themselves."""
    dropped: int = 0
    """A rebuild took them out of the ledger."""
    may_have_dropped_more: bool = False
    """Whether a session without rows was rebuilt, of which only the totals were known."""

    def __add__(self, other: "RecordTally") -> "RecordTally":
        sums = {name: getattr(self, name) + getattr(other, name) for name in self.__slots__}
        return RecordTally(**sums | {"may_have_dropped_more": sums["may_have_dropped_more"] > 0})


@dataclass(frozen=True, slots=True, kw_only=True)
class NotCounted:
    """All that a result's figures leave out, whether by a fault or by a setting."""

    skipped: int = 0
    """Invalid records and lines."""
    omissions: Omissions = field(default_factory=Omissions)
    damaged_traces: int = 0
    """Parts of traces that could not be read, each of which may have held any number of calls."""
    in_flight: int = 0
    """Calls that wait for the rest of their trace, which will name their agent."""
    skipped_in_traces: tuple[tuple[str, int], ...] = ()
    """What else may be a call or a failure and has no record, by the reasons of `ecp import`."""
    unpriced_calls: int = 0
    """Calls whose cost was to be estimated, but whose model has no known price."""
    lacking_agent_from: int = 0
    """Calls that count under their usual agent, since they lack the attribute that was named."""
    untied_scores: int = 0
    """Scores whose run, call or session is not known. A ledger keeps them until it is."""
    summaries_in_input: int = 0
    """Summaries that were given to a command which adds up only records."""
    conflicts: tuple[Conflict, ...] = ()
    tally: RecordTally = field(default_factory=RecordTally)
    memory: MemoryState | None = None
    """How the memory was found, if there was a ledger with a history."""
    lost_files: tuple[str, ...] = ()
    """The memory's files that were missing, stale or damaged. Their sessions keep their totals."""
    archived_sessions: int = 0
    """Those that have left the start of the ledger since its last update."""
    lost_sessions: int = 0
    """Those that had gone from the ledger's lines, and that the input does not have either."""
    set_aside: tuple[str, ...] = ()
    """The folder that has been given rows which the ledger's lines may not account for."""
    ignored: tuple[str, ...] = ()
    """The rules that were dropped."""
    excluded_flags: tuple[str, ...] = ()
    """The flags whose records were left out, in this run or when the summaries were made."""
    unknown_agents: tuple[str, ...] = ()
    """The names in the settings that match no agent."""
    muted_agents: tuple[str, ...] = ()
    """Those whose newest records an outage or a retirement keeps from being judged."""

    @property
    def hidden_flags(self) -> tuple[str, ...]:
        """Return the excluded flags that mark calls which failed at the provider."""
        return tuple(flag for flag in PROVIDER_FAILURE_FLAGS if flag in self.excluded_flags)
