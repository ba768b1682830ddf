"""Compares the new summaries of one session id with its old lines, and writes those that differ."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from ecp_tools.protocol.summaries import OwnSummary, Summary, end_of
from ecp_tools.protocol.summary_json import write_summary


class Changes(NamedTuple):
    """The lines that an update puts into a ledger, and the ids of those that it takes out."""

    added: list[OwnSummary]
    replacements: list[OwnSummary]
    removed: set[str]
    pooled: int
    """How many of the written lines had to pool their rarest names."""


def write_changes(
    lines: Sequence[OwnSummary], recomputed: Sequence[OwnSummary], summaries: Sequence[Summary]
) -> Changes:
    """Write each summary in place of the first old line that it overlaps, if there is one.

    A line in `recomputed` goes even if nothing replaces it, as when a late record joins two
    sessions.
    """
    added, replacements, removed = [], [], {line.id for line in recomputed}
    pooled = unused = 0
    for summary in summaries:
        index = bisect_left(lines, summary.start, unused, key=end_of)
        overlaps = index < len(lines) and lines[index].session_start <= summary.end
        old = lines[index] if overlaps else None
        new, is_pooled = write_summary(summary, old)
        unused = index + overlaps
        if old is None:
            added.append(new)
        elif new == old:
            removed.discard(old.id)
            continue
        else:
            replacements.append(new)
            removed.add(old.id)
        pooled += is_pooled
    return Changes(added, replacements, removed, pooled)
