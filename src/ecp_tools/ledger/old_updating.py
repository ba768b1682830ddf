"""Updates histories with a scanned input, with the partitions of agents in parallel.

It changes no ledger, so a command that only reads sees exactly what an update would store.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from ecp_tools.checks.scan import Scan
from ecp_tools.checks.spilling import SpilledActions, partition_of, time_slices
from ecp_tools.checks.workers import Scratch
from ecp_tools.ledger.old_recognition import find_clashes, find_copies
from ecp_tools.ledger.outcome import Update, combine
from ecp_tools.ledger.planning import touched_histories
from ecp_tools.ledger.recent import Remembered
from ecp_tools.ledger.revisions import decide
from ecp_tools.ledger.session_update import SessionHistory, UpdatedSessions
from ecp_tools.ledger.update import AgentHistory, UpdatedAgent, UpdateOptions, update_agents
from ecp_tools.model.actions import SessionKey
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import Histories

_logger = logging.getLogger(__name__)

_Session = TypeVar("_Session", SessionHistory, UpdatedSessions)


class _Partition(NamedTuple):
    spilled: list[SpilledActions]
    histories: dict[str, AgentHistory]


def update_histories(
    scan: Scan,
    histories: Histories,
    remembered: Mapping[SessionKey, Remembered],
    options: UpdateOptions,
    agents: Collection[str],
) -> Update:
    """Fold the scanned records of these agents, or of all if none is named, onto the histories.

    The new memory can be read for as long as the scan and the old memory are open.
    """
    newest_given = _newest_given(scan, options.grouping, agents)
    copies = find_copies(scan, remembered, options.grouping)
    clashes = find_clashes(scan, remembered, copies, options.grouping, agents)
    present = (clash for clash in clashes if clash.given.ts <= options.latest_ts)
    decisions = decide(present, rebuild=options.rebuild)
    touched = touched_histories(newest_given, histories, remembered, decisions, copies, options)
    _logger.info(
        "grouping with %s: session ids %d, remembered and unchanged %d",
        *(options.grouping, len(newest_given), len(copies)),
    )

    scratch = scan.workers.scratch
    partitions: dict[int, _Partition] = {}
    for agent, history in touched.items():
        if (number := partition_of(agent)) not in partitions:
            partitions[number] = _Partition(_needed(scan, number, touched, options.grouping), {})
        partitions[number].histories[agent] = history._replace(
            sessions=_put_aside(history.sessions, scratch)
        )
    work = partial(_update_partition, options, decisions.refused | scan.dropped, scratch)
    results = scan.workers.map(work, partitions.values())
    updated = (item for result in results for item in result.items())

    agents_given = frozenset(key.agent for key in newest_given)
    update = combine(histories, remembered, updated, decisions, agents_given)
    replaced = update.tally.replaced + scan.replaced
    return update._replace(tally=replace(update.tally, replaced=replaced))


def _newest_given(scan: Scan, grouping: Grouping, agents: Collection[str]) -> dict[SessionKey, int]:
    """Return the time of the newest record under each key that the grouping uses."""
    newest: dict[SessionKey, int] = {}
    for (agent, session_id), ts in scan.newest_times.items():
        if not agents or agent in agents:
            key = grouping.key_for(agent, session_id)
            newest[key] = max(ts, newest.get(key, 0))
    return newest


def _needed(
    scan: Scan, partition: int, touched: Mapping[str, AgentHistory], grouping: Grouping
) -> list[SpilledActions]:
    """Return a partition's actions, less those known to be of no session that is folded."""

    def is_folded(key: SessionKey) -> bool:
        return (
            key.agent in touched
            and grouping.key_for(*key).session_id in touched[key.agent].sessions
        )

    spilled = scan.spilled.get(partition, [])
    if partition not in scan.identities:
        return spilled
    pairs = zip(spilled, scan.identities[partition], strict=True)
    return [actions for actions, load_keys in pairs if any(map(is_folded, load_keys()))]


def _update_partition(
    options: UpdateOptions, dropped: frozenset[bytes], scratch: Scratch, partition: _Partition
) -> dict[str, UpdatedAgent]:
    slices = partial(time_slices, partition.spilled, dropped)
    return {
        agent: updated._replace(sessions=_put_aside(updated.sessions, scratch))
        for agent, updated in update_agents(slices, partition.histories, options).items()
    }


def _put_aside(sessions: Mapping[str, _Session], scratch: Scratch) -> dict[str, _Session]:
    """Move remembered actions to scratch, where any process can read a few at a time."""
    remembered = {name: each.remembered for name, each in sessions.items() if each.remembered}
    stored = scratch.put_sequences([each.blocks for each in remembered.values()])
    moved = dict(sessions)
    for (session_id, each), blocks in zip(remembered.items(), stored, strict=True):
        moved[session_id] = moved[session_id]._replace(remembered=each._replace(blocks=blocks))
    return moved
