"""Works out what the records of a run show about the old lines of one session id.

A record that an update does not count is a proven copy, part of a conflict, or unchecked. The
last two are always reported.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ecp_tools.ledger.builder import AgentContext
from ecp_tools.ledger.comparison import Excess
from ecp_tools.ledger.conflicts import describe_excess
from ecp_tools.ledger.recent import RememberedActions
from ecp_tools.ledger.settled import CheckedSession, SettledSessions
from ecp_tools.model.not_counted import Conflict
from ecp_tools.model.text import counted
from ecp_tools.protocol.summaries import OwnSummary


class Contradictions(NamedTuple):
    """Where the given records and the old lines disagree, and what a rebuild would do about it."""

    conflicts: Sequence[Conflict] = ()
    lacking: Sequence[tuple[str, int]] = ()
    """For each session whose first record was given, its id and how many others were not."""
    unchecked: int = 0
    """Records within a settled session that could be neither proved nor ruled out."""
    to_rebuild: Sequence[OwnSummary] = ()
    would_drop: int = 0
    """How many records, at least, a rebuild of those lines would lose."""
    may_drop_more: bool = False
    may_count_a_turn_twice: bool = False


def find_contradictions(
    lines: Sequence[OwnSummary],
    settled: SettledSessions,
    remembered: RememberedActions,
    context: AgentContext,
) -> Contradictions:
    """Hold each old line against what was found of its settled and its remembered records."""
    if not lines:
        return Contradictions()
    conflicts: list[Conflict] = []
    lacking, whole, partial = [], [], []
    unchecked = would_drop = 0
    may_drop_more = False
    for line in lines:
        checked = _checked(line, settled, remembered)
        early = settled.too_early.get(line.session_start)
        found = list(_conflicts_of(line, checked, early, context))
        conflicts += found
        if checked.difference:
            unchecked += checked.records_found - checked.excess.records
        if checked.has_first_record:
            whole.append(line)
            absent = remembered.absent_between(line.session_start, line.session_end)
            missing = checked.records_missing + absent
            would_drop += missing
            may_drop_more |= checked.difference is not None
            if missing and not found:
                lacking.append((line.id, missing))
                partial.append(line)
    # Late records can move every later cut, so a conflict rebuilds all the lines that it can.
    to_rebuild = whole if conflicts else partial
    return Contradictions(
        conflicts,
        lacking,
        unchecked,
        to_rebuild,
        would_drop,
        may_drop_more,
        settled.may_count_a_turn_twice(),
    )


def _checked(
    line: OwnSummary, settled: SettledSessions, remembered: RememberedActions
) -> CheckedSession:
    """Return what was found of a session's settled records, and whether its first was given."""
    start = line.session_start
    if settled.has_session(start):
        return settled.checked.get(start, CheckedSession())
    return CheckedSession(has_first_record=remembered.was_given_at(start))


def _conflicts_of(
    line: OwnSummary, checked: CheckedSession, early: Excess | None, context: AgentContext
) -> Iterator[Conflict]:
    agent, can_rebuild = str(line.agent), checked.has_first_record
    if checked.excess.records:
        reason = describe_excess(checked.excess.records)
        yield Conflict(line.id, agent, reason, can_rebuild, *checked.excess)
    elif checked.difference and can_rebuild and not _may_lack_a_host(checked, context):
        yield Conflict(line.id, agent, checked.difference, can_rebuild)
    if early:
        reason = f"{counted(early.records, 'record')} from before its start arrived too late"
        yield Conflict(line.id, agent, reason, can_rebuild, *early)


def _may_lack_a_host(checked: CheckedSession, context: AgentContext) -> bool:
    """Say whether a host whose logs were not given would explain a settled session's difference.

    A ledger that is kept without a memory is given all logs at once. A scanner's session lies in
    one store, so a turn that is missing was rewritten, and may now be counted twice.
    """
    return checked.records_missing > 0 and context.has_memory and not checked.is_from_scanner
