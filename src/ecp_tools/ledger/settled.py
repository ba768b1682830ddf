"""Fits the records of a run around the settled sessions of one session id.

Of a settled session only totals and a digest are known. So records within it are checked, and
never added. Records between two such sessions extend the first, or form new sessions.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from ecp_tools.ledger.builder import AgentContext, SessionBuilder
from ecp_tools.ledger.comparison import Excess, SummaryCheck
from ecp_tools.model.actions import Action, SessionKey, time_of
from ecp_tools.protocol.dialects import is_scanner_id
from ecp_tools.protocol.summaries import OwnSummary, Summary, start_of


class CheckedSession(NamedTuple):
    """What the records in a settled session's span showed of it."""

    records_found: int = 0
    records_missing: int = 0
    """How many of the records that it counts, at least, were not among them."""
    has_first_record: bool = False
    difference: str | None = None
    excess: Excess = Excess()
    is_from_scanner: bool = False


class SettledSessions:
    """Walks along the settled sessions, as actions arrive in order of time."""

    def __init__(
        self,
        key: SessionKey,
        lines: Sequence[OwnSummary],
        remembered_from: int | None,
        context: AgentContext,
    ) -> None:
        self._remembered_from = remembered_from
        self._key, self._lines, self._context = key, lines, context
        self._reached = 0  # how many of the lines start no later than the latest action
        self._check: SummaryCheck | None = None
        self._builder = SessionBuilder(key, context, None)
        self._first_later: Action | None = None
        self.changed: list[Summary] = []
        """The sessions that were added or extended before the last settled one."""
        self.checked: dict[int, CheckedSession] = {}
        """The outcome of each check, by the session's start."""
        self.too_early: dict[int, Excess] = {}
        """By a session's start, the records before it that should have been part of it."""

    def take(self, actions: list[Action]) -> list[Action]:
        """Take the actions up to the end of the last settled session, and return the later ones."""
        done = 0
        while done < len(actions):
            self._move_to(bisect_right(self._lines, actions[done].ts, key=start_of))
            if self._reached == len(self._lines):
                later = self._after_current_session(actions[done:])
                self._first_later = self._first_later or next(iter(later), None)
                return later
            next_start = self._lines[self._reached].session_start
            stop = bisect_left(actions, next_start, done, key=time_of)
            between = self._context.grouping.counted(
                self._after_current_session(actions[done:stop])
            )
            self._builder.add(self._context.external.take(between))
            done = stop
        return []

    def has_session(self, start: int) -> bool:
        """Say whether a settled session starts at this time."""
        index = bisect_left(self._lines, start, key=start_of)
        return index < len(self._lines) and self._lines[index].session_start == start

    def move_to_last_session(self) -> Summary | None:
        """Move on to the last settled session, and return it for later actions to continue."""
        self._move_to(len(self._lines))
        return self._builder.latest

    def finish(self) -> None:
        """Complete `changed`, `checked` and `too_early`."""
        self._move_to(len(self._lines))
        self._leave_current_session()

    def may_count_a_turn_twice(self) -> bool:
        """Say whether the first later action may be a new version of the last settled one.

        The scanner rewrites a session's newest turn with a later time. Only the memory, or a
        check from the session's first record on, can tell that from a new turn.
        """
        if not self._lines or self._remembered_from is not None or self._first_later is None:
            return False
        checked = self.checked.get(self._lines[-1].session_start, CheckedSession())
        return is_scanner_id(self._first_later.record_id) and not checked.has_first_record

    def _after_current_session(self, actions: list[Action]) -> list[Action]:
        """Check the actions that lie in the current session, and return the others."""
        if self._check is None or actions[0].ts > (end := self._check.line.session_end):
            return actions
        stop = bisect_right(actions, end, key=time_of)
        within = self._context.grouping.counted(actions[:stop])
        # Remembered records may share the last millisecond, and then only they can be new there.
        is_end_closed = self._context.oldest_given < end and end != self._remembered_from
        covered = self._check.take(within, reach_before_end=is_end_closed)
        newer = set(within).difference(covered) if len(covered) < len(within) else ()
        return [*sorted(newer), *actions[stop:]]

    def _move_to(self, reached: int) -> None:
        if reached > self._reached:
            self._leave_current_session()
            self._reached = reached
            self._check = SummaryCheck(self._lines[reached - 1])
            self._builder = SessionBuilder(self._key, self._context, self._check.stated)

    def _leave_current_session(self) -> None:
        if self._check and self._check.records_found:
            self.checked[self._check.line.session_start] = self._outcome(self._check)
        if changed := self._builder.changed:
            next_start = self._lines[self._reached].session_start
            # A digest cannot be extended at its front, so these records have no place to go.
            if self._builder.would_continue_at(next_start):
                self.too_early[next_start] = self._new_records_in(changed.pop())
            self.changed += changed

    def _outcome(self, check: SummaryCheck) -> CheckedSession:
        assert check.stated
        is_start_whole = check.found_at_start >= check.stated.records_at_start
        rules_out_rotation = self._context.oldest_given < check.stated.start
        has_first_record = is_start_whole or (rules_out_rotation and check.found_at_start > 0)
        difference = check.difference()
        excess = check.excess() if difference else Excess()
        missing = max(0, check.line.record_count - check.records_found + excess.records)
        return CheckedSession(
            check.records_found,
            missing,
            has_first_record,
            difference,
            excess,
            check.is_from_scanner,
        )

    def _new_records_in(self, summary: Summary) -> Excess:
        totals = summary.overall().totals
        earlier = self._check.stated if self._check else None
        if earlier is None or earlier.start != summary.start:
            return Excess(totals.records, totals.negative_flags)
        known = earlier.overall().totals
        return Excess(totals.records - known.records, totals.negative_flags - known.negative_flags)
