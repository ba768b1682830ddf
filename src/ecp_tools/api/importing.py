"""Defines `import_records`, which makes action records of traces and of coding agents' logs."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Unpack

import orjson

from ecp_tools.api.run import Options, Run
from ecp_tools.importing.calls import Lack, Skipped, what_was_skipped
from ecp_tools.importing.pipeline import Import, Spool
from ecp_tools.importing.records import Recorder, require_prices
from ecp_tools.importing.values import MAX_NAME_LENGTH, name_of
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.errors import InvalidValueError
from ecp_tools.model.findings import Finding
from ecp_tools.model.text import printable_json, some_names
from ecp_tools.protocol.actions import MODEL_CALL, TOOL_CALL
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.reading.discovery import find_traces
from ecp_tools.reading.files import StrPath, each_path

_logger = logging.getLogger(__name__)

_LAST_WORDS_OF_CONTENT = frozenset(
    {
        *("messages", "message", "prompt", "completion", "content", "text", "value", "input"),
        *("output", "arguments", "args", "result", "instructions", "system_instructions"),
    }
)


@dataclass(frozen=True, slots=True, kw_only=True)
class ImportResult:
    """The records in the order of time, and what has none. Iterating gives each as a dict."""

    ok: bool
    """False if part of the input could not be read. The records are those of the rest."""
    files: int
    llm_calls: int
    tool_calls: int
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
        return self.llm_calls + self.tool_calls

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
    """Make a record of each model call and tool run in OpenTelemetry spans or agents' logs.

    The same input gives the same records, in any order of files or lines.
    """
    run, paths = Run(options), each_path(paths)
    _require_one_name(agent_name, agent_from)
    if estimate_cost:
        require_prices()
    sources, unopened = find_traces(paths)
    for source in sources:
        _logger.info("found %s", source.name)
    for path in unopened:
        _logger.info("left %s unopened", path)
    stages = Import(sources, agent_from, run.log)
    recorder = Recorder(agent_name, agent_from, estimate_cost)
    records = map(recorder.record, stages.calls(run.jobs, options.get("progress")))
    lines = Spool(canonical_json(record, sort_keys=False) + b"\n" for record in records)
    stages.skipped[Skipped.UNOPENED] = len(unopened)
    duplicates = stages.skipped.pop(Skipped.DUPLICATE, 0)
    result = ImportResult(
        ok=not (run.errors or run.failing_warnings),
        files=len(sources),
        llm_calls=recorder.actions[MODEL_CALL],
        tool_calls=recorder.actions[TOOL_CALL],
        duplicates=duplicates,
        skipped={each.value: stages.skipped[each] for each in Skipped if stages.skipped[each]},
        skipped_paths={
            Skipped.OTHER_FILE.value: tuple(stages.other_files),
            Skipped.UNOPENED.value: tuple(unopened),
        },
        lacking={each.value: recorder.lacking[each] for each in Lack if recorder.lacking[each]},
        estimated_costs=recorder.estimated,
        unpriced_models=dict(sorted(recorder.unpriced.items())),
        findings=run.log.findings(),
        _lines=lines,
    )
    if not len(result) and run.errors:
        raise run.refusal(_what_was_found(paths, result))
    hint = "; --allow-empty accepts that, and the next command in a pipe needs it too"
    run.require_some(len(result), _what_was_found(paths, result), hint)
    return result


def _require_one_name(agent_name: str | None, agent_from: str | None) -> None:
    if agent_name is not None and agent_from is not None:
        raise InvalidValueError("give --agent-name or --agent-from, not both")
    for option, value in (("--agent-name", agent_name), ("--agent-from", agent_from)):
        if value is not None and not (isinstance(value, str) and name_of(value) == value):
            raise InvalidValueError(f"{option} must be a name of 1 to {MAX_NAME_LENGTH} characters")
    if agent_from and agent_from.rpartition(".")[2] in _LAST_WORDS_OF_CONTENT:
        raise InvalidValueError(f"--agent-from {agent_from} would copy content into the records")


def _what_was_found(paths: list[StrPath], result: ImportResult) -> str:
    place = some_names(["standard input" if path == "-" else os.fspath(path) for path in paths])
    found = what_was_skipped(result.skipped, result.skipped_paths)
    return f"no model calls or tool calls in {place}; found {found or 'nothing'}"
