"""Defines `import_records`, which makes records of traces and of coding agents' logs."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Unpack

import orjson

from ecp_tools.api.run import CommandRun, Options
from ecp_tools.importing.calls import Lack, Skipped, what_was_skipped
from ecp_tools.importing.in_flight import InFlight
from ecp_tools.importing.pipeline import Import, Spool, importing
from ecp_tools.importing.records import ImportOptions
from ecp_tools.model.actions import RUN, SCORE, USAGE, JsonObject
from ecp_tools.model.findings import Finding
from ecp_tools.model.text import printable_json, some_names
from ecp_tools.protocol.actions import MODEL_CALL, TOOL_CALL
from ecp_tools.reading.discovery import FoundFiles, find_traces
from ecp_tools.reading.files import StrPath, each_path

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportResult:
    """The records in the order of time, and what has none. Iterating gives each as a dict."""

    ok: bool
    """False if part of the input could not be read. The records are those of the rest."""
    files: int
    llm_calls: int
    tool_calls: int
    runs: int
    scores: int
    usages: int
    """Records of spending that is no call, such as an embedding."""
    duplicates: int
    """Spans and lines that describe a call again: copies, attempts, or a second tracer's view."""
    skipped: Mapping[str, int]
    """How much else was left out, by reason."""
    skipped_paths: Mapping[str, tuple[str, ...]]
    """The paths that `skipped` counts, for the reasons "other-file" and "unopened"."""
    lacking: Mapping[str, int]
    """How many calls have a record although their source leaves something unsaid, by what it is."""
    estimated_costs: int
    unpriced_models: Mapping[str, int]
    """For each model whose cost could not be estimated, its calls."""
    findings: tuple[Finding, ...]
    _lines: Iterable[bytes] = field(repr=False, compare=False)

    def __iter__(self) -> Iterator[JsonObject]:
        return map(orjson.loads, self._lines)

    def __len__(self) -> int:
        return self.llm_calls + self.tool_calls + self.runs + self.scores + self.usages

    def lines(self) -> Iterator[str]:
        """Yield the records as `ecp import` writes them, each with its line break."""
        return (printable_json(line.decode()) for line in self._lines)


def import_records(
    paths: StrPath | Iterable[StrPath],
    *,
    agent_name: str | None = None,
    agent_from: str | None = None,
    estimate_cost: bool = False,
    **options: Unpack[Options],
) -> ImportResult:
    """Make a record of each call, run and score in OpenTelemetry spans or agents' logs.

    The same input gives the same records, in any order of files or lines. Only those of a trace
    or a turn that may still go on are left for a later import.
    """
    run, paths = CommandRun(options), each_path(paths)
    chosen = ImportOptions(agent_name, agent_from, estimate_cost)
    chosen.require_valid()
    found = find_traces(paths)
    for source in found.sources:
        _logger.info("found %s", source.name)
    for path in found.passed_over:
        _logger.info("left %s unopened", path)
    with importing(chosen, run.log, run.jobs) as traces:
        traces.read(found.sources, options.get("progress"))
        lines = Spool(traces.lines(InFlight(traces.tables, run.latest_ts)))
    result = _result(traces, lines, found, run)
    if not len(result) and run.errors:
        raise run.refusal(_what_was_found(paths, result))
    hint = "; --allow-empty accepts that, and the next command in a pipe needs it too"
    run.require_some(len(result), _what_was_found(paths, result), hint)
    return result


def _result(traces: Import, lines: Spool, found: FoundFiles, run: CommandRun) -> ImportResult:
    writer, skipped = traces.writer, traces.skipped.copy()
    skipped[Skipped.UNOPENED] = len(found.passed_over)
    duplicates = skipped.pop(Skipped.DUPLICATE, 0)
    return ImportResult(
        ok=not (run.errors or run.failing_warnings),
        files=len(found.sources),
        llm_calls=writer.written[MODEL_CALL],
        tool_calls=writer.written[TOOL_CALL],
        runs=writer.written[RUN],
        scores=writer.written[SCORE],
        usages=writer.written[USAGE],
        duplicates=duplicates,
        skipped={each.value: skipped[each] for each in Skipped if skipped[each]},
        skipped_paths={
            Skipped.OTHER_FILE.value: tuple(traces.other_files),
            Skipped.UNOPENED.value: tuple(found.passed_over),
        },
        lacking={each.value: writer.lacking[each] for each in Lack if writer.lacking[each]},
        estimated_costs=writer.estimated,
        unpriced_models=dict(sorted(writer.unpriced.items())),
        findings=run.log.findings(),
        _lines=lines,
    )


def _what_was_found(paths: list[StrPath], result: ImportResult) -> str:
    place = some_names(["standard input" if path == "-" else os.fspath(path) for path in paths])
    found = what_was_skipped(result.skipped, result.skipped_paths)
    return f"no model calls or tool calls in {place}; found {found or 'nothing'}"
