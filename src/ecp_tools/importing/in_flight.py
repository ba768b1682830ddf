"""Decides what becomes of the calls and runs of traces and transcripts that have not ended."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from time import time_ns

import msgspec
from msgspec.structs import replace

from ecp_tools.importing.calls import Call, Item, Run, Skipped
from ecp_tools.importing.records import ImportOptions
from ecp_tools.importing.values import NS_PER_MS

WAITING = (Skipped.IN_FLIGHT, Skipped.UNFINISHED_RUN)
_LONGEST_PAUSE_NS = 3600 * 10**9
"""A trace that has had no new span for this long, while others have, is taken to have ended."""
_LONGEST_DELIVERY_NS = 24 * 3600 * 10**9
"""So is one that is this old. A night may be given only the files of the day before."""


class InFlight:
    """Holds back an item that lacks more than others of its service, while its group may go on.

    That is a call with a poorer name for its agent, a run that lacks more ancestors, as a
    sub-agent does whose caller is still at work, and any run without an end.
    """

    def __init__(self, tables: sqlite3.Connection, latest_ts: int) -> None:
        self._tables, self.latest_ns = tables, latest_ts * NS_PER_MS
        self._quiet_until_ns = time_ns() - _LONGEST_DELIVERY_NS
        """A group whose last entry is no later than this has ended."""
        self._ranks: dict[str, dict[str, int]] = defaultdict(dict)
        """By service, the best rank of its calls, under "", and of each agent's runs."""
        self._has_read_groups = False

    def note(self, newest_ns: int, ranks: str) -> None:
        """Take in the end of some groups, and their `best_ranks`."""
        if newest_ns <= self.latest_ns:
            self._quiet_until_ns = max(self._quiet_until_ns, newest_ns - _LONGEST_PAUSE_NS)
        for key, rank in msgspec.json.decode(ranks).items():
            service, _, agent = key.partition("\n")
            self._ranks[service][agent] = min(rank, self._ranks[service].get(agent, rank))

    def settled(self, item: Item, options: ImportOptions) -> Item | Skipped:
        """Return an item as it is to be written, or the reason why it is not."""
        if isinstance(item, Run):
            return self._settled_run(item, options) if item.lacks_end or item.place_rank else item
        lacks_ancestors = item.tracing and item.tracing.lacks_ancestors
        waits = lacks_ancestors and self._lacks_name(item, options) and self._may_go_on(item)
        return Skipped.IN_FLIGHT if waits else item

    def _settled_run(self, run: Run, options: ImportOptions) -> Run | Skipped:
        ranks = {agent: rank for agent, rank in self._ranks_of(run).items() if agent}
        best = min(ranks.values(), default=run.place_rank)
        if (run.lacks_end or run.place_rank > best) and self._may_go_on(run):
            return Skipped.UNFINISHED_RUN
        if not (run.lacks_end and run.trace_id and ranks and self._lacks_name(run, options)):
            return run
        # Under its service's name, each crash would add to an agent that does nothing but fail.
        agent, *others = (agent for agent, rank in ranks.items() if rank == best)
        named = replace(run, caller=replace(run.caller, agent=agent))
        return Skipped.UNNAMED_RUN if others else named

    def _lacks_name(self, item: Item, options: ImportOptions) -> bool:
        rank = item.caller.name_rank
        return not options.agent_name and rank > self._ranks_of(item).get("", rank)

    def _ranks_of(self, item: Item) -> dict[str, int]:
        if not self._has_read_groups:
            for end_ns, ranks in self._tables.execute("SELECT end_ns, names FROM groups"):
                self.note(end_ns, ranks)
            self._has_read_groups = True
        return self._ranks[item.caller.service or ""]

    def _may_go_on(self, item: Item) -> bool:
        query = "SELECT end_ns FROM groups WHERE key = ?"
        ends = (self._tables.execute(query, (key,)).fetchone()[0] for key in item.groups)
        return any(self._quiet_until_ns < end_ns <= self.latest_ns for end_ns in ends)


def best_ranks(items: Iterable[Item]) -> str:
    """Return as JSON the best `name_rank` of a service's calls, and `place_rank` of its agents."""
    ranks: dict[str, int] = {}
    for item in items:
        service = item.caller.service or ""
        if isinstance(item, Call):
            key, rank = service, item.caller.name_rank
        elif isinstance(item, Run) and not item.lacks_end:
            key, rank = f"{service}\n{item.caller.name}", item.place_rank
        else:
            continue
        ranks[key] = min(rank, ranks.get(key, rank))
    return msgspec.json.encode(ranks).decode()
