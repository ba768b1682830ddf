"""Decides between a remembered record and a given one with the same id (ruling 20).

The decision rests on the two records alone, so the order of their arrival does not matter.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ecp_tools.model.actions import Action, SessionKey
from ecp_tools.model.not_counted import Conflict
from ecp_tools.model.text import counted
from ecp_tools.model.totals import Totals
from ecp_tools.protocol.hashing import summary_id
from ecp_tools.protocol.summaries import LinesByKey, line_at


class Clash(NamedTuple):
    """Two different records with one id."""

    remembered_key: SessionKey
    remembered: Action
    given: Action


class Decisions(NamedTuple):
    """Which record of each clash is counted."""

    forgotten: dict[SessionKey, frozenset[bytes]]
    """The fingerprints of the remembered records that give way."""
    upheld: dict[SessionKey, frozenset[bytes]]
    """The fingerprints of those that stay."""
    refused: frozenset[bytes]
    """The fingerprints of the given records that give way."""
    replaced: int
    """How many records gave way to a later version."""
    disputed: list[Clash]
    """The clashes between records that may not be rewritten. The remembered one stays."""
    overruled: list[Clash]
    """Those that only a rebuild decides for the given record."""


def decide(clashes: Iterable[Clash], *, rebuild: bool) -> Decisions:
    """Let a later version win. Otherwise the remembered record stays, except in a rebuild."""
    forgotten, upheld = defaultdict(set), defaultdict(set)
    refused, undecided, replaced = set(), [], 0
    for clash in clashes:
        key, old, new = clash
        is_later = None
        if old.revision is not None and new.revision is not None:
            is_later = (new.revision, new.fingerprint) > (old.revision, old.fingerprint)
        # A rebuild goes back to an earlier version too, which undoes an import with wrong options.
        if is_later is None or (rebuild and not is_later):
            undecided.append(clash)
        else:
            replaced += 1
        if is_later or rebuild:
            forgotten[key].add(old.fingerprint)
        else:
            upheld[key].add(old.fingerprint)
            refused.add(new.fingerprint)
    disputed, overruled = ([], undecided) if rebuild else (undecided, [])
    return Decisions(
        forgotten={key: frozenset(each) for key, each in forgotten.items()},
        upheld={key: frozenset(each) for key, each in upheld.items()},
        refused=frozenset(refused),
        replaced=replaced,
        disputed=disputed,
        overruled=overruled,
    )


def conflicts_of(disputed: Iterable[Clash], lines: LinesByKey) -> list[Conflict]:
    """Make one conflict for each summary that holds the remembered side of a dispute."""
    by_summary = defaultdict(list)
    for clash in disputed:
        key, ts = clash.remembered_key, clash.remembered.ts
        line = line_at(lines.get(key, ()), ts)  # a record with an excluded flag may have none
        by_summary[key.agent, line.id if line else summary_id(key.agent, ts)].append(clash)
    return [_conflict(agent, own_id, clashes) for (agent, own_id), clashes in by_summary.items()]


def _conflict(agent: str, own_id: str, clashes: list[Clash]) -> Conflict:
    first = min(clash.given.record_id for clash in clashes)
    reason = (
        f"{counted(len(clashes), 'record')} came again with the same id and other content, "
        f"such as {first}"
    )
    more_flags = sum(
        max(0, Totals.of([given]).negative_flags - Totals.of([remembered]).negative_flags)
        for _, remembered, given in clashes
    )
    return Conflict(own_id, agent, reason, True, len(clashes), more_flags)
