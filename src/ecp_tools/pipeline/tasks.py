"""What a worker does with its share of the input."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ecp_tools.checks.records import Checker, Policy
from ecp_tools.checks.table import Batch
from ecp_tools.findings import FindingLog
from ecp_tools.model import Page, SessionSummary
from ecp_tools.pipeline.pages import shelve
from ecp_tools.pipeline.scratch import Scratch
from ecp_tools.reading.chunks import CHUNK_BYTES, Chunk
from ecp_tools.reading.discovery import Source
from ecp_tools.sessions.waves import Shelved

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
    not_ecp: int
    recognised: bool
    batch: Callable[[], Batch] | None = None


class CheckedTask(NamedTuple):
    """The outcome for one task: its chunks, and their actions by partition."""

    chunks: list[CheckedChunk]
    pages: dict[int, Shelved]


def into_tasks(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    """Gather small files until they are worth a trip to a worker."""
    task: list[Chunk] = []
    size = 0
    for chunk in chunks:
        task.append(chunk)
        size += chunk.size + _FILE_OVERHEAD
        if size >= CHUNK_BYTES * 0.7:
            yield task
            task, size = [], 0
    if task:
        yield task


def check_task(policy: Policy, log: FindingLog, scratch: Scratch, task: list[Chunk]) -> CheckedTask:
    """Check chunks, with `log` as the pattern of their logs, and shelve what is needed later."""
    page: Page = {}
    checked, batches = [], {}
    for index, chunk in enumerate(task):
        checker = Checker(chunk.source.name, policy, chunk_log := log.empty_copy(), page)
        checker.check(texts := chunk.read())
        if checker.rows:
            batches[index] = checker.rows.pack()
        checked.append(
            CheckedChunk(
                chunk.source,
                chunk_log,
                texts.lines_added,
                chunk.progress,
                checker.summaries,
                checker.summaries_met - len(checker.summaries),
                checker.left_out,
                checker.not_ecp,
                checker.recognised,
            )
        )
    for index, batch in zip(batches, scratch.put(batches.values()), strict=True):
        checked[index] = checked[index]._replace(batch=batch)
    return CheckedTask(checked, shelve(page, scratch) if page else {})
