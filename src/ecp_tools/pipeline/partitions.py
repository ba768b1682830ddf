"""The second pass: each partition's actions are folded or audited, partitions in parallel."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from typing import NamedTuple

from ecp_tools.model import Page, SessionSummary
from ecp_tools.pipeline.pages import partition_of
from ecp_tools.pipeline.scan import Scan
from ecp_tools.sessions.audit import AgentAudit, audit_agents
from ecp_tools.sessions.grouping import Grouping
from ecp_tools.sessions.ledger import Folded, Histories, OnConflict, fold
from ecp_tools.sessions.waves import Shelved, waves


class _Partition(NamedTuple):
    pages: list[Shelved]
    dropped: frozenset[bytes]
    agents: frozenset[str]
    histories: Histories

    def waves(self) -> Iterator[Page]:
        for wave in waves(self.pages, self.dropped):
            yield {name: wave[name] for name in self.agents & wave.keys()} if self.agents else wave


def fold_all(
    scan: Scan,
    histories: Histories,
    grouping: Grouping,
    on_conflict: OnConflict,
    agents: Collection[str],
) -> dict[str, Folded]:
    """The new history of each agent that has records, or of those among `agents` if given."""
    partitions = [each for each in _partitions(scan, histories, agents) if each.pages]
    results = scan.workers.map(partial(_fold, grouping, on_conflict), partitions)
    return dict(sorted(item for result in results for item in result.items()))


def audit_all(scan: Scan, histories: Histories, since: int) -> list[AgentAudit]:
    """The audit of each agent, in order of name."""
    oldest = min((page.first_ts for pages in scan.pages.values() for page in pages), default=None)
    results = scan.workers.map(partial(_audit, oldest, since), _partitions(scan, histories, ()))
    return [audit for _, audit in sorted(item for result in results for item in result.items())]


def _partitions(scan: Scan, histories: Histories, agents: Collection[str]) -> list[_Partition]:
    shares: dict[int, dict[str, list[SessionSummary]]] = defaultdict(dict)
    for agent, history in histories.items():
        shares[partition_of(agent)][agent] = list(history)
    dropped, selected = frozenset(scan.dropped), frozenset(agents)
    return [
        _Partition(scan.pages.get(number, []), dropped, selected, shares[number])
        for number in sorted({*scan.pages, *shares})
    ]


def _fold(grouping: Grouping, on_conflict: OnConflict, part: _Partition) -> dict[str, Folded]:
    return fold(part.waves, part.histories, grouping, on_conflict)


def _audit(oldest: int | None, since: int, part: _Partition) -> dict[str, AgentAudit]:
    return audit_agents(part.waves(), part.histories, oldest, since)
