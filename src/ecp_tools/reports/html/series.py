"""Turns an agent's sessions into numbers to draw, pooled so that no chart grows with the window.

Places run from 0 to 1 across a chart, and each session has an equal slot.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import ceil
from typing import NamedTuple

from ecp_tools.model import NEGATIVE_FLAGS
from ecp_tools.protocol.dialects import PROVIDER_FAILURE_FLAGS
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.summaries.formats import read_overall
from ecp_tools.summaries.lines import OwnSummary, SessionSummary
from ecp_tools.trends.assessment import AgentDrift

FAILURE_FLAGS = (*NEGATIVE_FLAGS, *PROVIDER_FAILURE_FLAGS)
_MOST_FLAGS = 5


class Column(NamedTuple):
    """Neighbouring sessions that are drawn as one."""

    middle: float
    sessions: Sequence[SessionSummary]

    @property
    def scores(self) -> list[float]:
        """Return the delivery score of each session."""
        return [summary.delivery_score for summary in self.sessions]


class FlagSeries(NamedTuple):
    """The share of records that carry a flag, in the whole window and in each column."""

    name: str
    overall: float
    shares: list[float]


def pool(history: Sequence[SessionSummary], most: int) -> list[Column]:
    """Cut one or more sessions into at most `most` columns of nearly equal size."""
    total = len(history)
    count = ceil(total / ceil(total / most))
    edges = [column * total // count for column in range(count + 1)]
    return [Column((start + end) / 2 / total, history[start:end]) for start, end in pairwise(edges)]


def place_of_session(index: int, total: int) -> float:
    """Return the middle of a session's slot."""
    return (index + 0.5) / total


def place_of_change(agent: AgentDrift) -> float | None:
    """Return the boundary before the first session of the change, or None without a change."""
    if agent.change is None:
        return None
    return agent.change.span.start / agent.window


def flag_series(agent: AgentDrift, columns: Sequence[Column]) -> list[FlagSeries]:
    """Return the flags that matter most: causes, other failures, then the commonest others."""
    counts = [_count_flags(column.sessions) for column in columns]
    records = [sum(summary.record_count for summary in column.sessions) for column in columns]
    totals = sum(counts, Counter[str]())
    causes = {cause.name for cause in agent.causes if cause.kind == "flag"}
    ranked = sorted(
        totals,
        key=lambda flag: (flag not in causes, flag not in FAILURE_FLAGS, -totals[flag], flag),
    )
    return [
        FlagSeries(
            flag,
            totals[flag] / sum(records),
            [count[flag] / size for count, size in zip(counts, records, strict=True)],
        )
        for flag in ranked[:_MOST_FLAGS]
    ]


def _count_flags(sessions: Sequence[SessionSummary]) -> Counter[str]:
    # The SDK's other flags, such as "streaming", are on most records and would dwarf the rest.
    charted = {*standard_flags(), *PROVIDER_FAILURE_FLAGS}
    counts: Counter[str] = Counter()
    for summary in sessions:
        for flag, total in read_overall(summary.to_dict()).totals.flags.items():
            if flag in charted or not isinstance(summary, OwnSummary):
                # The schema lets another writer claim more flags than records.
                counts[flag] += min(total, summary.record_count)
    return counts
