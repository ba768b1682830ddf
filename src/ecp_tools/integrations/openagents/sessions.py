"""Adds up the outcomes of tasks in section 9 summaries, in which a task stands for a record.

An agent's newest summary is its open session, and grows in place. Whether it has closed follows
from its count and its age, so closing needs no timer and a restart needs no other state.
"""

import logging
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from os import PathLike
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from ecp_tools.model.errors import InvalidValueError, require_count
from ecp_tools.model.times import MILLISECOND, parse_duration
from ecp_tools.model.totals import Totals
from ecp_tools.protocol.summaries import Histories, SessionSummary
from ecp_tools.protocol.summary_json import with_links, write_counts, writer_of
from ecp_tools.reading.files import StrPath

TaskOutcome: TypeAlias = Literal["completed", "failed", "rejected", "timeout"]

# Exactly one negative flag for a task that was not delivered makes section 9's delivery score
# the tasks completed over the tasks requested.
_FLAGS: dict[TaskOutcome, str] = {
    "failed": "error",
    "rejected": "incomplete",
    "timeout": "incomplete",
}

# Not `meta.format`, which promises a digest of records that an audit could check.
_WRITER = "ecp-tools/openagents"


MAX_OPEN_TASKS = 100_000

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ModSettings:
    """Where the history is kept, when a session closes, and how much is remembered."""

    history: StrPath = "ecp-history.jsonl"
    tasks_per_session: int = 20
    idle_gap: str = "30m"
    window_sessions: int = 10
    keep_sessions: int = 1000
    keep_agents: int = 1000

    def __post_init__(self) -> None:
        if not self.history or not isinstance(self.history, str | PathLike):
            raise InvalidValueError(f"history must be the path of a file; got {self.history!r}")
        if not isinstance(self.idle_gap, str) or not self.idle_gap_ms:
            raise InvalidValueError(
                f"idle_gap must be a duration above 0, such as 30m; got {self.idle_gap!r}"
            )
        require_count("tasks_per_session", self.tasks_per_session, 1)
        require_count("window_sessions", self.window_sessions, 1)
        # The open session is kept too, and is not part of the window.
        require_count("keep_sessions", self.keep_sessions, self.window_sessions + 1)
        require_count("keep_agents", self.keep_agents, 1)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Read the settings. Refuse an unknown key, or a typo would leave a default in force."""
        known = [field.name for field in fields(cls)]
        for key in config:
            if key not in known:
                raise InvalidValueError(f"{key!r} is not a setting; use {', '.join(known)}")
        return cls(**config)

    @cached_property
    def idle_gap_ms(self) -> int:
        """Return the longest pause within a session, in milliseconds."""
        return parse_duration(self.idle_gap) // MILLISECOND


class EndedTask(NamedTuple):
    """How an agent's task ended, and when, in Unix milliseconds."""

    agent: str
    outcome: TaskOutcome
    ts: int


class Assignments:
    """The tasks that have been handed to an agent and have not ended.

    An outcome counts only if it closes one of them. The host announces a timeout to both parties,
    and again after every restart. It also times out every task that went to a remote URL, however
    well that went.
    """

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


def with_tasks(
    histories: Histories, tasks: Iterable[EndedTask], settings: ModSettings
) -> Histories:
    """Return new histories with these tasks added, less what is no longer kept."""
    updated = dict(histories)
    for task in tasks:
        history = _with_task(updated.get(task.agent, []), task, settings)
        updated[task.agent] = history[-settings.keep_sessions :]
        while len(updated) > settings.keep_agents:
            others = (agent for agent in updated if agent != task.agent)
            del updated[min(others, key=lambda agent: updated[agent][-1].session_end)]
    return updated


def closed_sessions(
    history: Sequence[SessionSummary], now: int, settings: ModSettings
) -> Sequence[SessionSummary]:
    """Return all but an open session, whose first few tasks would weigh as much as a whole one."""
    return history[:-1] if history and _is_open(history[-1], now, settings) else history


def counts_tasks(summary: SessionSummary) -> bool:
    """Say whether this module made the summary."""
    return writer_of(summary) == _WRITER


def _is_open(newest: SessionSummary, now: int, settings: ModSettings) -> bool:
    has_room = newest.record_count < settings.tasks_per_session
    return has_room and now - newest.session_end <= settings.idle_gap_ms


def _with_task(
    history: Sequence[SessionSummary], task: EndedTask, settings: ModSettings
) -> Sequence[SessionSummary]:
    flag = _FLAGS.get(task.outcome)
    totals = Totals(records=1, flags={flag: 1} if flag else {})
    if not history:
        return [write_counts(task.agent, task.ts, task.ts, totals, _WRITER, None)]
    newest = history[-1]
    if _is_open(newest, task.ts, settings):
        totals = Totals.sum((Totals(newest.record_count, flags=newest.flag_totals), totals))
        start, end = newest.session_start, max(newest.session_end, task.ts)
        return [*history[:-1], write_counts(task.agent, start, end, totals, _WRITER, newest)]
    # The id comes from the start (ruling 15), so starts must rise even if the clock does not.
    start = max(task.ts, newest.session_end + 1)
    opened = write_counts(task.agent, start, start, totals, _WRITER, None)
    return [*history, with_links(opened, opened.id, newest.id)]
