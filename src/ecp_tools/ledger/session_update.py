"""Updates the summaries of one agent and session id, so that every record counts once.

Their history is a settled part, and the remembered actions after it. The new summaries are that
part, extended by the remembered and the given actions together. Actions that have grown old join
the settled part on the way.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ecp_tools.checks.spilling import unpack_actions
from ecp_tools.ledger.builder import AgentContext, SessionBuilder
from ecp_tools.ledger.changes import Changes, write_changes
from ecp_tools.ledger.contradictions import Contradictions, find_contradictions
from ecp_tools.ledger.recent import BlockWriter, Remembered, RememberedActions
from ecp_tools.ledger.settled import SettledSessions
from ecp_tools.model.actions import Action, SessionKey, time_of
from ecp_tools.protocol.summaries import OwnSummary, Summary, line_at, lines_from
from ecp_tools.protocol.summary_json import write_in_full


class SessionHistory(NamedTuple):
    """What a ledger and its memory hold for one agent and session id."""

    lines: Sequence[OwnSummary] = ()
    """In order of time."""
    remembered: Remembered | None = None
    forgotten: frozenset[bytes] = frozenset()
    """The fingerprints of remembered actions that give way to other versions of themselves."""
    upheld: frozenset[bytes] = frozenset()
    """The fingerprints of those that stay, although the run was given other versions."""
    discarded: Sequence[OwnSummary] = ()
    """The lines that a rebuild computes anew, from the given actions alone."""


class UpdatedSessions(NamedTuple):
    """The outcome for one agent and session id."""

    changes: Changes
    contradictions: Contradictions
    remembered: Remembered | None


class SessionUpdate:
    """Takes the given actions of one agent and session id, in order of time."""

    def __init__(self, key: SessionKey, history: SessionHistory, context: AgentContext) -> None:
        self._key, self._history, self._context = key, history, context
        self._recomputed, settled = _divide(history)
        remembered_from = history.remembered.first_ts if history.remembered else None
        self._settled = SettledSessions(key, settled, remembered_from, context)
        self._remembered = RememberedActions(_remembered_blocks(history), history.upheld, context)
        self._builder: SessionBuilder | None = None
        self._to_remember = BlockWriter()
        self._last_settled: Summary | None = None

    def feed(self, given: list[Action]) -> None:
        """Take the next actions, which are in order and later than all before."""
        if later := self._settled.take(given):
            for actions in self._remembered.merged_with(later):
                self._add(actions)

    def finish(self) -> UpdatedSessions:
        """Add the rest of the remembered actions, and return the outcome."""
        for actions in self._remembered.rest():
            self._add(actions)
        self._settled.finish()
        summaries = [*self._settled.changed, *(self._builder.changed if self._builder else ())]
        last_settled = self._settled.move_to_last_session()
        # Its line is recomputed, even if every action after the settled part was forgotten.
        if (
            last_settled
            and _settled_part(self._history)
            and not _starts_at(summaries, last_settled)
        ):
            summaries = sorted([*summaries, last_settled], key=lambda summary: summary.start)
        lines = self._history.lines
        return UpdatedSessions(
            write_changes(lines, self._recomputed, summaries),
            find_contradictions(lines, self._settled, self._remembered, self._context),
            self._to_remember.finish(self._new_settled_part(summaries)),
        )

    def _add(self, actions: list[Action]) -> None:
        if self._builder is None:
            self._builder = SessionBuilder(
                self._key, self._context, self._settled.move_to_last_session()
            )
        counted = self._context.grouping.counted
        first_recent = bisect_left(actions, self._context.settle_before, key=time_of)
        self._builder.add(counted(actions[:first_recent]))
        if recent := actions[first_recent:]:
            if self._to_remember.first_ts is None:
                self._last_settled = self._builder.latest
            # Excluded actions are remembered too, so that their ids stay known.
            self._to_remember.add(recent)
            self._builder.add(counted(recent))

    def _new_settled_part(self, summaries: list[Summary]) -> OwnSummary | None:
        """Return the last settled totals if remembered actions continue their session."""
        part = self._last_settled
        if part and (whole := _starts_at(summaries, part)) and whole.digest != part.digest:
            return write_in_full(part)
        return None


def _divide(history: SessionHistory) -> tuple[list[OwnSummary], list[OwnSummary]]:
    """Return the lines that this update recomputes, and the settled part of the history."""
    remembered = history.remembered
    unsettled = lines_from(history.lines, remembered.first_ts) if remembered else ()
    recomputed = {line.id: line for line in (*unsettled, *history.discarded)}
    settled = [line for line in history.lines if line.id not in recomputed]
    if part := _settled_part(history):
        settled.append(part)
    return list(recomputed.values()), settled


def _settled_part(history: SessionHistory) -> OwnSummary | None:
    part = history.remembered.settled_part if history.remembered else None
    if part and any(line.session_start == part.session_start for line in history.discarded):
        return None
    return part


def _remembered_blocks(history: SessionHistory) -> Iterator[list[Action]]:
    """Unpack the remembered actions, less those that are forgotten or in a discarded line."""
    for block in history.remembered.blocks if history.remembered else ():
        actions = unpack_actions(block)
        if history.forgotten or history.discarded:
            actions = [
                action
                for action in actions
                if action.fingerprint not in history.forgotten
                and not line_at(history.discarded, action.ts)
            ]
        yield actions


def _starts_at(summaries: list[Summary], part: Summary) -> Summary | None:
    """Return the summary of the session that begins with this part."""
    return next((summary for summary in summaries if summary.start == part.start), None)
