"""Joins the updates of single session ids into new histories, and accounts for what changed."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ecp_tools.ledger.contradictions import Contradictions
from ecp_tools.ledger.linking import relinked
from ecp_tools.ledger.recent import Remembered
from ecp_tools.ledger.revisions import Decisions, conflicts_of
from ecp_tools.ledger.update import UpdatedAgent
from ecp_tools.model.actions import SessionKey
from ecp_tools.model.not_counted import Conflict, RecordTally
from ecp_tools.protocol.summaries import Histories, SessionSummary, lines_by_key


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
    updated: Iterable[tuple[str, UpdatedAgent]],
    decisions: Decisions,
    agents_given: frozenset[str],
) -> Update:
    """Apply each agent's update to the histories and the memory that it started from."""
    overruled_keys = {clash.remembered_key for clash in decisions.overruled}
    new_histories = dict(histories)
    new_memory: dict[SessionKey, Remembered | None] = dict(remembered)
    contradictions: list[Contradictions] = []
    rebuilds: list[Contradictions] = []
    added = extended = rebuilt = pooled = future_records = future_failures = 0
    # Linking copies every new line, so one agent's update is let go before the next is taken.
    for agent, update in updated:
        new_histories[agent] = _new_history(agent, histories, update)
        for session_id, outcome in update.sessions.items():
            key, changes = SessionKey(agent, session_id), outcome.changes
            new_memory[key] = outcome.remembered
            contradictions.append(outcome.contradictions)
            added += len(changes.added)
            pooled += changes.pooled
            if session_id in update.rebuilt or key in overruled_keys:
                rebuilt += len(changes.replacements)
            else:
                extended += len(changes.replacements)
        contradictions.append(update.contradictions)
        rebuilds += update.rebuilt.values()
        future_records += update.future_records
        future_failures += update.future_failures

    conflicts = [conflict for each in contradictions for conflict in each.conflicts]
    if decisions.disputed:
        conflicts += conflicts_of(decisions.disputed, lines_by_key(histories))
    return Update(
        histories={agent: each for agent, each in sorted(new_histories.items()) if each},
        remembered={key: each for key, each in new_memory.items() if each},
        agents_given=agents_given,
        added=added,
        extended=extended,
        rebuilt=rebuilt,
        pooled=pooled,
        conflicts=tuple(sorted(conflicts, key=lambda conflict: conflict.agent)),
        lacking=dict(pair for each in contradictions for pair in each.lacking),
        tally=RecordTally(
            unchecked=sum(each.unchecked for each in contradictions),
            future=future_records,
            future_failures=future_failures,
            possible_repeats=sum(each.may_count_a_turn_twice for each in contradictions),
            replaced=decisions.replaced,
            dropped=len(decisions.overruled) + sum(each.would_drop for each in rebuilds),
            may_have_dropped_more=any(each.may_drop_more for each in rebuilds),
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
