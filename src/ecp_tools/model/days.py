"""Defines what an agent did on each UTC day, which is all that the monitor sees of it."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from ecp_tools.model.totals import Totals


class Component(NamedTuple):
    """A model, a tool or a version of the agent."""

    kind: Literal["model", "tool", "version"]
    name: str


class FlaggedSession(NamedTuple):
    """A session that can serve as an example of a day."""

    negative_flags: int
    """Those of its records on that day."""
    summary_id: str
    session_id: str
    """The id in its records, or "" if they have none."""


class Day(NamedTuple):
    """What an agent did on one day, counted from 1 January 1970."""

    number: int
    sessions: int
    """Those that have records on the day; 0 where the ledger keeps days, and not sessions."""
    totals: Totals
    """Its latency is that of the calls which did not fail at the provider, as in `components`."""
    components: Mapping[Component, Totals]
    is_split: bool
    """False if some totals come from a summary with no breakdown, and so are estimates."""
    worst_sessions: tuple[FlaggedSession, ...] = ()
    """The few with the most negative flags, worst first."""

    @property
    def unserved_calls(self) -> int:
        """Count the calls, at least, that failed at the provider and yet count as delivered."""
        return max(0, self.totals.provider_errors - self.totals.failures)

    @property
    def is_mostly_unserved(self) -> bool:
        """Say whether so many calls were not served that every other metric reads as good news."""
        return self.unserved_calls > self.totals.calls / 2


class Activity(NamedTuple):
    """What an agent did, up to the time as of which it is judged."""

    days: Sequence[Day]
    """Those that have records, oldest first."""
    alive: Sequence[int]
    """Their numbers, and those of the days that a session spans without being split by them."""
    last_seen: int
