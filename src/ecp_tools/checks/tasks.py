"""Divides the input into tasks, and checks one task, as a worker process does."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ecp_tools.checks.batches import Batch, Receipt
from ecp_tools.checks.options import ScanOptions
from ecp_tools.checks.records import Checker
from ecp_tools.checks.spilling import IdentityLoader, SpilledActions, spill, spill_identities
from ecp_tools.checks.table import Rows, StoredRows
from ecp_tools.checks.workers import Scratch, gathered
from ecp_tools.model import sizes
from ecp_tools.model.actions import ActionsByAgent, SessionKey, time_of
from ecp_tools.model.findings import FindingLog
from ecp_tools.protocol.summaries import SessionSummary
from ecp_tools.reading.chunks import Chunk
from ecp_tools.reading.files import Source

_FILE_OVERHEAD = 1000


class CheckedChunk(NamedTuple):
    """The outcome for one chunk, with lines counted from the chunk's start."""

    source: Source
    log: FindingLog
    lines: int
    progress: int
    summaries: list[tuple[int, SessionSummary]]
    unusable_summaries: int
    left_out: int
    left_out_failures: int
    partly_counted: set[bytes]
    agents: dict[str, int]
    not_ecp: int
    recognised: bool
    was_given_up: bool
    fast_records: int
    batches: list[tuple[int, Batch]]
    receipts: list[tuple[int, Receipt]]
    rows: StoredRows | None
    package_rows: StoredRows | None


class CheckedTask(NamedTuple):
    """The outcome for one task: its chunks, and their actions by partition."""

    chunks: list[CheckedChunk]
    spilled: dict[int, SpilledActions]
    identities: dict[int, IdentityLoader]
    newest_times: dict[SessionKey, int]


def into_tasks(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    """Gather small files until they are worth a trip to a worker."""
    tasks = gathered(chunks, lambda chunk: chunk.size + _FILE_OVERHEAD, sizes.CHUNK_BYTES * 0.7)
    return (task for task, _ in tasks)


def check_task(
    options: ScanOptions, log: FindingLog, scratch: Scratch, task: list[Chunk]
) -> CheckedTask:
    """Check chunks, each with an empty copy of `log`, and put aside what is needed later."""
    actions: ActionsByAgent = {}
    checkers, lines_added = [], []
    for chunk in task:
        checker = Checker(chunk.source.name, options, log.empty_copy(), actions)
        checker.check(texts := chunk.read())
        checkers.append(checker)
        lines_added.append(texts.lines_added)
    stored = _put_aside(
        [rows for each in checkers for rows in (each.rows, each.package_rows)], scratch
    )
    checked = [
        CheckedChunk(
            source=chunk.source,
            log=checker.log,
            lines=lines,
            progress=chunk.progress,
            summaries=checker.summaries,
            unusable_summaries=checker.summaries_met - len(checker.summaries),
            left_out=checker.rejects.left_out,
            left_out_failures=checker.rejects.failures,
            partly_counted=checker.partly_counted,
            agents=checker.agents,
            not_ecp=checker.rejects.not_ecp,
            recognised=checker.recognised or checker.rejects.mention_ecp,
            was_given_up=chunk.is_given_up,
            fast_records=checker.fast_records,
            batches=checker.evidence.batches,
            receipts=checker.evidence.receipts,
            rows=stored.get(checker.rows),
            package_rows=stored.get(checker.package_rows),
        )
        for chunk, checker, lines in zip(task, checkers, lines_added, strict=True)
    ]
    return CheckedTask(
        checked,
        spill(actions, scratch) if actions else {},
        spill_identities(actions, scratch) if actions and options.keep_identities else {},
        _newest_times(actions, options.latest_ts),
    )


def _put_aside(all_rows: list[Rows], scratch: Scratch) -> dict[Rows, StoredRows]:
    filled = [rows for rows in all_rows if rows]
    loaders: list[Any] = scratch.put(part for rows in filled for part in rows.pack())
    return dict(zip(filled, map(StoredRows, loaders[::2], loaders[1::2]), strict=True))


def _newest_times(by_agent: ActionsByAgent, latest_ts: float) -> dict[SessionKey, int]:
    """Return the time of each session id's newest action that is not in the future, or else 0."""
    newest = {}
    for agent, by_session in by_agent.items():
        for session_id, actions in by_session.items():
            if (ts := max(map(time_of, actions))) > latest_ts:
                ts = max((each.ts for each in actions if each.ts <= latest_ts), default=0)
            newest[SessionKey(agent, session_id)] = ts
    return newest
