"""Keeps records from being counted again where another tool's summary has counted them."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import groupby

from ecp_tools.ledger.comparison import excess_of
from ecp_tools.ledger.conflicts import describe_excess
from ecp_tools.model.actions import Action
from ecp_tools.model.not_counted import Conflict
from ecp_tools.model.totals import Totals
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import SessionSummary, start_of
from ecp_tools.protocol.summary_json import read_overall


class ExternalSummaries:
    """One agent's summaries by other tools. Each is taken to cover all records in its span."""

    def __init__(self, agent: str, summaries: Iterable[SessionSummary], grouping: Grouping) -> None:
        self._agent, self._grouping = agent, grouping
        # Summaries that overlap form one span, since a record there could belong to either.
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._members: list[list[SessionSummary]] = []
        for summary in sorted(summaries, key=start_of):
            if not self._ends or summary.session_start > self._ends[-1]:
                self._starts.append(summary.session_start)
                self._ends.append(summary.session_end)
                self._members.append([])
            self._ends[-1] = max(self._ends[-1], summary.session_end)
            self._members[-1].append(summary)
        self._found: dict[int, Totals] = {}

    def next_start(self, ts: int) -> float:
        """Return the start of the first span after a time, or infinity."""
        index = bisect_right(self._starts, ts)
        return self._starts[index] if index < len(self._starts) else math.inf

    def take(self, actions: list[Action]) -> list[Action]:
        """Take note of the actions that lie in a span, and return the others."""
        if not self._starts:
            return actions
        others: list[Action] = []
        for span, members in groupby(actions, key=self._span_of):
            if span is None:
                others += members
            elif counted := self._grouping.counted(list(members)):
                earlier = self._found.get(span, Totals())
                self._found[span] = Totals.sum((earlier, Totals.of(counted)))
        return others

    def finish(self) -> tuple[list[Conflict], int]:
        """Return the conflicts, and the number of records that could not be checked."""
        conflicts, unchecked = [], 0
        for span, found in sorted(self._found.items()):
            members = self._members[span]
            stated = Totals.sum([read_overall(each.to_dict()).totals for each in members])
            excess = excess_of(_section_9_counts(found), _section_9_counts(stated))
            if excess.records:
                reason = f"another tool wrote it, and {describe_excess(excess.records)}"
                conflicts.append(Conflict(members[0].id, self._agent, reason, False, *excess))
            # Equal counts do not show that these are the records which it counted.
            unchecked += found.records - excess.records
        return conflicts, unchecked

    def _span_of(self, action: Action) -> int | None:
        index = bisect_left(self._ends, action.ts)
        return index if index < len(self._ends) and self._starts[index] <= action.ts else None


def _section_9_counts(totals: Totals) -> Totals:
    flags = {flag: totals.flags[flag] for flag in standard_flags() if flag in totals.flags}
    return Totals(totals.records, flags=flags)
