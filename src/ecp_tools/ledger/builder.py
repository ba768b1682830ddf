"""Cuts one session id's actions into sessions, and adds them up.

However the actions are divided between calls, the summaries come out the same.
"""

from bisect import bisect_left
from typing import NamedTuple

from ecp_tools.ledger.external import ExternalSummaries
from ecp_tools.model.actions import Action, SessionKey, time_of
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import Summary


class AgentContext(NamedTuple):
    """What the updates of all of one agent's sessions share."""

    grouping: Grouping
    external: ExternalSummaries
    oldest_given: float
    """The time of the agent's oldest record in the input."""
    settle_before: float
    """Records from before this time are not remembered."""
    has_memory: bool
    """Whether the ledger is kept with a memory."""


class SessionBuilder:
    """Builds summaries from actions that arrive in order, after an `earlier` session if any."""

    def __init__(self, key: SessionKey, context: AgentContext, earlier: Summary | None) -> None:
        self._key, self._grouping, self._external = key, context.grouping, context.external
        self._earlier = earlier
        self._summaries = [earlier] if earlier else []

    @property
    def latest(self) -> Summary | None:
        """Return the session that the next action may continue."""
        return self._summaries[-1] if self._summaries else None

    @property
    def changed(self) -> list[Summary]:
        """Return the new sessions, and the earlier one if it has been extended."""
        return [summary for summary in self._summaries if summary is not self._earlier]

    def add(self, actions: list[Action]) -> None:
        """Continue the latest session as far as the actions do, and then start new ones."""
        done = self._extend_latest(actions, 0) if self._summaries and actions else 0
        while done < len(actions):
            start = actions[done].ts
            self._summaries.append(Summary(self._key, self._grouping, start, start))
            done = self._extend_latest(actions, done)

    def would_continue_at(self, ts: int) -> bool:
        """Say whether an action at this time would belong to the latest session."""
        latest = self._summaries[-1]
        is_interrupted = self._external.next_start(latest.end) <= ts
        return not is_interrupted and self._grouping.continues(
            self._key.session_id, latest.start, latest.end, ts
        )

    def _extend_latest(self, actions: list[Action], first: int) -> int:
        """Extend the latest session, and return the index of the first action left over."""
        latest = self._summaries[-1]
        cut = self._grouping.find_cut(
            self._key.session_id, latest.start, latest.end, actions, first
        )
        # An external summary ends ours, or both would seem to cover the records in its span.
        cut = bisect_left(actions, self._external.next_start(latest.end), first, cut, key=time_of)
        if cut > first:
            self._summaries[-1] = latest.extended(actions[first:cut])
        return cut
