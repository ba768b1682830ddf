"""Chooses the session ids that an update folds again. All others keep their lines and memory."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping

from ecp_tools.ledger.recent import Remembered
from ecp_tools.ledger.revisions import Decisions
from ecp_tools.ledger.session_update import SessionHistory
from ecp_tools.ledger.update import AgentHistory, UpdateOptions
from ecp_tools.model.actions import SessionKey
from ecp_tools.protocol.summaries import Histories, OwnSummary, last_seen, lines_by_key


def touched_histories(
    newest_given: Mapping[SessionKey, int],
    histories: Histories,
    remembered: Mapping[SessionKey, Remembered],
    decisions: Decisions,
    copies: Collection[SessionKey],
    options: UpdateOptions,
) -> dict[str, AgentHistory]:
    """Return the past of each session id that gains a record, loses one, or has one to settle.

    `newest_given` holds the time of the newest record of each session id in the input. That of
    `copies` has exactly the records that are remembered of it.
    """
    touched = {*(newest_given.keys() - copies), *decisions.forgotten}
    settle_before: Mapping[str, float] = defaultdict(lambda: math.inf)
    if options.settle_ms is not None:
        newest = _newest_times(newest_given, histories, options.latest_ts)
        agents = {key.agent for key in (*touched, *remembered)}
        settle_before = {agent: newest.get(agent, 0) - options.settle_ms for agent in agents}
        touched.update(
            key for key, each in remembered.items() if each.first_ts < settle_before[key.agent]
        )

    oldest_copies: dict[str, float] = defaultdict(lambda: math.inf)
    for key in copies:
        oldest_copies[key.agent] = min(oldest_copies[key.agent], remembered[key].first_ts)
    lines = lines_by_key(histories)
    sessions: dict[str, dict[str, SessionHistory]] = defaultdict(dict)
    for key in sorted(touched):
        sessions[key.agent][key.session_id] = SessionHistory(
            lines.get(key, ()),
            remembered.get(key),
            decisions.forgotten.get(key, frozenset()),
            decisions.upheld.get(key, frozenset()),
        )
    return {
        agent: AgentHistory(
            its_sessions,
            [each for each in histories.get(agent, ()) if not isinstance(each, OwnSummary)],
            settle_before[agent],
            oldest_copies[agent],
        )
        for agent, its_sessions in sessions.items()
    }


def _newest_times(
    newest_given: Mapping[SessionKey, int], histories: Histories, latest_ts: int
) -> dict[str, int]:
    """Return the time of each agent's newest record, in the input or in the ledger."""
    newest = {agent: last_seen(history, latest_ts) for agent, history in histories.items()}
    for key, ts in newest_given.items():
        newest[key.agent] = max(ts, newest.get(key.agent, 0))
    return newest
