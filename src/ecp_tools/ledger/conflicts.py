"""Describes records that a ledger cannot take, and works out what they would do to a score."""

from collections.abc import Iterable
from dataclasses import replace

from ecp_tools.model.not_counted import Conflict
from ecp_tools.model.text import counted
from ecp_tools.model.times import DAY_MS
from ecp_tools.model.totals import Group, Totals, with_rows
from ecp_tools.protocol.summaries import Histories, SessionSummary
from ecp_tools.protocol.summary_days import read_summary
from ecp_tools.protocol.summary_json import write_in_full


def describe_excess(records: int) -> str:
    """Say how many records in a summary's span it cannot hold."""
    verb = "is" if records == 1 else "are"
    return f"at least {counted(records, 'record')} from its time {verb} not in it"


def with_uncounted_failures(histories: Histories, conflicts: Iterable[Conflict]) -> Histories:
    """Return histories to judge, never to store, that also count the failures held back."""
    updated = dict(histories)
    by_agent: dict[str, dict[str, list[Conflict]]] = {}
    for conflict in conflicts:
        if conflict.negative_flags and conflict.agent in histories:
            by_agent.setdefault(conflict.agent, {}).setdefault(conflict.id, []).append(conflict)
    for agent, by_id in by_agent.items():
        updated[agent] = [_lowered(each, by_id.get(each.id, [])) for each in histories[agent]]
    return updated


def _lowered(line: SessionSummary, conflicts: list[Conflict]) -> SessionSummary:
    if not conflicts:
        return line
    summary = read_summary(line)
    negative_flags = sum(each.negative_flags for each in conflicts)
    held_back = Totals(sum(each.held_back for each in conflicts), flags={"error": negative_flags})
    row = Group(summary.end // DAY_MS, None, None, None), held_back
    lowered = write_in_full(summary._replace(breakdown=with_rows(summary.breakdown, [row])))
    return replace(
        lowered, id=line.id, delivery_score=min(line.delivery_score, lowered.delivery_score)
    )
