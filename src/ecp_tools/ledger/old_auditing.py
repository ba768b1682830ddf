"""Audits a scanned input against summaries, with the partitions of agents in parallel."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from ecp_tools.checks.scan import Scan
from ecp_tools.checks.spilling import SpilledActions, partition_of, time_slices
from ecp_tools.checks.workers import Scratch
from ecp_tools.ledger.audit import AgentAudit, AuditedHistory, audit_agents, grouping_of
from ecp_tools.protocol.summaries import Histories, SessionSummary, start_of


class _Partition(NamedTuple):
    spilled: list[SpilledActions]
    histories: dict[str, AuditedHistory]


def audit_all(
    scan: Scan, histories: Histories, since: int, dropping: Iterable[bytes] = ()
) -> dict[str, AgentAudit]:
    """Return the audit of each agent, without the actions whose fingerprints are in `dropping`."""
    shares: dict[int, dict[str, AuditedHistory]] = defaultdict(dict)
    for agent, history in histories.items():
        shares[partition_of(agent)][agent] = _put_aside(history, scan.workers.scratch)
    partitions = [
        _Partition(scan.spilled.get(number, []), shares[number])
        for number in sorted({*scan.spilled, *shares})
    ]
    oldest = min((each.first_ts for part in partitions for each in part.spilled), default=None)
    work = partial(_audit, frozenset(scan.dropped.union(dropping)), oldest, since)
    return dict(item for result in scan.workers.map(work, partitions) for item in result.items())


def _put_aside(history: Sequence[SessionSummary], scratch: Scratch) -> AuditedHistory:
    """Spare a worker from holding a long history all at once."""
    by_start = sorted(history, key=start_of)
    (summaries,) = scratch.put_sequences([by_start])
    groupings = frozenset(map(grouping_of, history))
    return AuditedHistory(summaries, groupings, by_start[-1].session_start)


def _audit(
    dropped: frozenset[bytes], oldest: int | None, since: int, partition: _Partition
) -> dict[str, AgentAudit]:
    return audit_agents(time_slices(partition.spilled, dropped), partition.histories, oldest, since)
