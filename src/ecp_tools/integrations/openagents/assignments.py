"""Pairs each outcome with the assignment before it, so that a task counts once or not at all.

The host announces a timeout to both parties, and again after every restart. It also times out
every task that went to a remote URL, however well that went. None of those has an open assignment.
"""

import logging
from collections import OrderedDict

MAX_OPEN_TASKS = 100_000

_logger = logging.getLogger(__name__)


class Assignments:
    """The tasks that have been handed to an agent and have not ended."""

    def __init__(self) -> None:
        self._assignees: OrderedDict[str, str] = OrderedDict()

    def open(self, task_id: str, *, assignee: str, delegator: str) -> None:
        """Await a task's outcome, unless the agent set it for itself and so proves nothing."""
        if assignee != delegator:
            self._assignees[task_id] = assignee
        if len(self._assignees) > MAX_OPEN_TASKS:
            oldest, _ = self._assignees.popitem(last=False)
            _logger.warning("Over %d tasks are open; %s will not count", MAX_OPEN_TASKS, oldest)

    def close(self, task_id: str) -> str | None:
        """Close a task, and return the agent that answers for it, or None if it was not open."""
        return self._assignees.pop(task_id, None)
