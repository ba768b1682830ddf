"""Adds up the outcomes of tasks in section 9 summaries, in which a task stands for a record.

An agent's newest summary is its open session, and grows in place. Whether it has closed follows
from its count and its age, so closing needs no timer and a restart needs no other state.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from ecp_tools.integrations.openagents.settings import Settings
from ecp_tools.model.totals import Totals
from ecp_tools.protocol.summaries import Histories, SessionSummary
from ecp_tools.protocol.summary_json import with_links, write_counts, writer_of

Outcome: TypeAlias = Literal["completed", "failed", "rejected", "timeout"]

# Exactly one negative flag for a task that was not delivered makes section 9's delivery score
# the tasks completed over the tasks requested.
_FLAGS: dict[Outcome, str] = {"failed": "error", "rejected": "incomplete", "timeout": "incomplete"}

# Not `meta.format`, which promises a digest of records that an audit could check.
_WRITER = "ecp-tools/openagents"


class EndedTask(NamedTuple):
    """How an agent's task ended, and when, in Unix milliseconds."""

    agent: str
    outcome: Outcome
    ts: int


def with_tasks(histories: Histories, tasks: Iterable[EndedTask], settings: Settings) -> Histories:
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
    history: Sequence[SessionSummary], now: int, settings: Settings
) -> Sequence[SessionSummary]:
    """Return all but an open session, whose first few tasks would weigh as much as a whole one."""
    return history[:-1] if history and _is_open(history[-1], now, settings) else history


def counts_tasks(summary: SessionSummary) -> bool:
    """Say whether this module made the summary."""
    return writer_of(summary) == _WRITER


def _is_open(newest: SessionSummary, now: int, settings: Settings) -> bool:
    has_room = newest.record_count < settings.tasks_per_session
    return has_room and now - newest.session_end <= settings.idle_gap_ms


def _with_task(
    history: Sequence[SessionSummary], task: EndedTask, settings: Settings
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
