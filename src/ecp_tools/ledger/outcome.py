"""Joins the updates of single session ids into new histories, and accounts for what changed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ecp_tools.ledger.conflicts import Conflict
from ecp_tools.ledger.linking import relinked
from ecp_tools.ledger.recent import Remembered
from ecp_tools.ledger.revisions import Decisions, conflicts_of
from ecp_tools.ledger.tally import RecordTally
from ecp_tools.ledger.update import UpdatedAgent
from ecp_tools.model import SessionKey
from ecp_tools.summaries.lines import Histories, SessionSummary, lines_by_key


class Update(NamedTuple):
    """The histories and the memory after an update, and what it did."""

    histories: Histories
    remembered: Mapping[SessionKey, Remembered]
    agents_given: frozenset[str]
    """The agents that have records in the input."""
    added: int
    extended: int
    rebuilt: int
    pooled: int
    conflicts: tuple[Conflict, ...]
    lacking: Mapping[str, int]
    """For each old summary whose first record was given, how many of its others were not."""
    tally: RecordTally


def combine(
    histories: Histories,
    remembered: Mapping[SessionKey, Remembered],
    updated: Mapping[str, UpdatedAgent],
    decisions: Decisions,
    agents_given: frozenset[str],
) -> Update:
    """Apply each agent's update to the histories and the memory that it started from."""
    outcomes = {
        SessionKey(agent, session_id): outcome
        for agent, each in updated.items()
        for session_id, outcome in each.sessions.items()
    }
    rebuilds = {
        SessionKey(agent, session_id): settled
        for agent, each in updated.items()
        for session_id, settled in each.rebuilt.items()
    }
    rebuilt_keys = {*rebuilds, *(clash.remembered_key for clash in decisions.overruled)}
    rebuilt = sum(len(outcomes[key].changes.replacements) for key in rebuilt_keys)
    changes = [outcome.changes for outcome in outcomes.values()]

    contradictions = [outcome.contradictions for outcome in outcomes.values()]
    contradictions += [each.contradictions for each in updated.values()]
    conflicts = [conflict for each in contradictions for conflict in each.conflicts]
    if decisions.disputed:
        conflicts += conflicts_of(decisions.disputed, lines_by_key(histories))

    new_histories = {
        **histories,
        **{agent: _new_history(agent, histories, each) for agent, each in updated.items()},
    }
    new_memory = {**remembered, **{key: each.remembered for key, each in outcomes.items()}}
    return Update(
        histories={agent: each for agent, each in sorted(new_histories.items()) if each},
        remembered={key: each for key, each in new_memory.items() if each},
        agents_given=agents_given,
        added=sum(len(each.added) for each in changes),
        extended=sum(len(each.replacements) for each in changes) - rebuilt,
        rebuilt=rebuilt,
        pooled=sum(each.pooled for each in changes),
        conflicts=tuple(sorted(conflicts, key=lambda conflict: conflict.agent)),
        lacking=dict(pair for each in contradictions for pair in each.lacking),
        tally=RecordTally(
            unchecked=sum(each.unchecked for each in contradictions),
            future=sum(each.future_records for each in updated.values()),
            replaced=decisions.replaced,
            dropped=len(decisions.overruled) + sum(each.would_drop for each in rebuilds.values()),
            may_have_dropped_more=any(each.may_drop_more for each in rebuilds.values()),
        ),
    )


def _new_history(
    agent: str, histories: Histories, updated: UpdatedAgent
) -> Sequence[SessionSummary]:
    history = histories.get(agent, ())
    changes = [outcome.changes for outcome in updated.sessions.values()]
    removed = {own_id for each in changes for own_id in each.removed}
    written = [line for each in changes for line in (*each.added, *each.replacements)]
    return relinked(agent, history, removed, written) if removed or written else history
