"""Finds the records of a run whose id is remembered with other content, under any agent.

Ids are compared in a bounded number of passes, which keeps time linear and memory small.
"""

from collections.abc import Collection, Iterator, Mapping
from itertools import chain, compress, count, islice

from ecp_tools.ledger.packing import unpack_actions
from ecp_tools.ledger.recent import Remembered
from ecp_tools.ledger.revisions import Clash
from ecp_tools.model import Action, SessionKey
from ecp_tools.pipeline.scan import Scan

_IDS_PER_PASS = 250_000
_RECORDS_PER_ID_HELD = 16


def find_clashes(
    scan: Scan, remembered: Mapping[SessionKey, Remembered], agents: Collection[str]
) -> list[Clash]:
    """Return every clash with a given record of these agents, or of any if none is named."""
    suspects = set(_changed_fingerprints(scan, remembered)) - scan.dropped
    if not suspects:
        return []
    given = {
        action.record_id: action
        for spilled in chain.from_iterable(scan.spilled.values())
        for agent, by_session in spilled.load().items()
        if not agents or agent in agents
        for action in chain.from_iterable(by_session.values())
        if action.fingerprint in suspects
    }
    return [
        Clash(key, action, given[action.record_id])
        for key, session in remembered.items()
        for action in _actions_of(session)
        if action.record_id in given
    ]


def _changed_fingerprints(
    scan: Scan, remembered: Mapping[SessionKey, Remembered]
) -> Iterator[bytes]:
    """Yield the fingerprint of each given record whose id is remembered with another one."""
    actions = chain.from_iterable(map(_actions_of, remembered.values()))
    pass_size = max(_IDS_PER_PASS, len(scan.table) // _RECORDS_PER_ID_HELD)
    while known := {each.record_id: each.fingerprint for each in islice(actions, pass_size)}:
        for _, batch in scan.table.batches():
            found = list(map(known.get, batch.counted_ids()))
            for row in compress(count(), found):
                if (fingerprint := batch.fingerprint(row)) != found[row]:
                    yield fingerprint


def _actions_of(session: Remembered) -> Iterator[Action]:
    return chain.from_iterable(map(unpack_actions, session.blocks))
