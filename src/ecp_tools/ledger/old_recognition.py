"""Holds a run's records against those that the ledger's memory has.

A nightly job is given most of its records again. Sessions that are exact copies need no folding.
The ids of the others are compared under any agent, in a bounded number of passes, which keeps time
linear and memory small.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import chain

from ecp_tools.checks.scan import Scan
from ecp_tools.checks.spilling import Identities, unpack_actions, unpack_identities
from ecp_tools.ledger.recent import Remembered
from ecp_tools.ledger.revisions import Clash
from ecp_tools.model.actions import SessionKey
from ecp_tools.protocol.sessions import Grouping

_IDS_PER_PASS = 250_000
_MAX_PASSES = 16


def find_copies(
    scan: Scan, remembered: Mapping[SessionKey, Remembered], grouping: Grouping
) -> set[SessionKey]:
    """Return the session ids that were given exactly the records that are remembered of them."""
    copies = set()
    for partition in scan.identities.values() if remembered else ():
        given: dict[SessionKey, list[Identities]] = defaultdict(list)
        for load in partition:
            for key, identities in load().items():
                given[grouping.key_for(*key)].append(identities)
        for key in given.keys() & remembered.keys():
            _, known = unpack_identities(remembered[key].blocks)
            if _are_same(given[key], known) and not (
                scan.dropped and scan.dropped.intersection(known)
            ):
                copies.add(key)
    return copies


def find_clashes(
    scan: Scan,
    remembered: Mapping[SessionKey, Remembered],
    copies: Collection[SessionKey],
    grouping: Grouping,
    agents: Collection[str],
) -> list[Clash]:
    """Return every clash with a given record of these agents, or of any if none is named."""
    assert not remembered or scan.identities.keys() == scan.spilled.keys(), "needs keep_identities"
    # The id of a record in a copy is in the input, so the scan has dealt with any other use of it.
    others = {key: session for key, session in remembered.items() if key not in copies}
    changed: set[bytes] = set()
    for given in _fingerprints_by_id(scan, copies, grouping) if others else ():
        for session in others.values():
            ids, known = unpack_identities(session.blocks)
            if any(found := list(map(given.get, ids))):
                pairs = zip(found, known, strict=True)
                changed.update(new for new, old in pairs if new and new != old)
    if not changed:
        return []
    actions = {
        action.record_id: action
        for agent, action in scan.actions_with(changed)
        if not agents or agent in agents
    }
    return [
        Clash(key, action, actions[action.record_id])
        for key, session in others.items()
        for action in chain.from_iterable(map(unpack_actions, session.blocks))
        if action.record_id in actions
    ]


def _are_same(given: list[Identities], known: list[bytes]) -> bool:
    joined = b"".join([each.fingerprints for each in given])
    if joined == b"".join(known):  # as for any log that is in order of time
        return True
    return {fingerprint for each in given for _, fingerprint in each.pairs()} == set(known)


def _fingerprints_by_id(
    scan: Scan, copies: Collection[SessionKey], grouping: Grouping
) -> Iterator[dict[str, bytes]]:
    """Yield the given records that count and are not in a copy, a part at a time."""
    pass_size = max(_IDS_PER_PASS, len(scan.table) // _MAX_PASSES)
    part: dict[str, bytes] = {}
    for load in chain.from_iterable(scan.identities.values()):
        for key, identities in load().items():
            if grouping.key_for(*key) not in copies:
                part.update(pair for pair in identities.pairs() if pair[1] not in scan.dropped)
        if len(part) >= pass_size:
            yield part
            part = {}
    if part:
        yield part
