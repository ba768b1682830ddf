"""Sorts the paths of a command that takes both logs of records and traces."""

import io
import os
import re
from collections.abc import Callable
from enum import Enum, auto
from functools import cache
from pathlib import Path

import orjson

from ecp_tools.model.errors import EcpError
from ecp_tools.reading.discovery import (
    FolderEntries,
    FoundFiles,
    Paths,
    find,
    is_open_to_view,
    is_within_home,
    log_folders_of_home,
    logs_and_queue_in,
    logs_in,
    traces_in,
)
from ecp_tools.reading.files import STDIN, Decoder, Source, as_utf8, opened, peek
from ecp_tools.reading.parsing import mentions_ecp
from ecp_tools.reading.splitter import has_compressed_messages, is_protobuf

_BYTES_TO_LOOK_AT = 1 << 13
_MOST_BYTES_TO_LOOK_AT = 1 << 20
_mentions_traces = re.compile(
    rb"""
    "(?: resource(?:Spans|Logs|Metrics) | trace_state | observed_timestamp | parentUuid | leafUuid
       | scopeSpans | instrumentationLibrarySpans | spanID | span_kind | annotator_kind
       | parentObservationId | parent_observation_id )" \s*:
    | "(?: dataType | data_type | type )" \s*:\s*
      "(?: NUMERIC | BOOLEAN | CATEGORICAL | CORRECTION | GENERATION )"
    | \A \s* \{ \s* "data" \s*:\s* \[ \s* \]  # an empty page
    | "type" \s*:\s* "(?: session_meta | turn_context | response_item | event_msg
                       | queue-operation | file-history-snapshot )"
    """,
    re.VERBOSE,
).search
_is_key_name = re.compile(r".*\.(?:pem|key|p12|pfx)|id_\w+", re.IGNORECASE | re.DOTALL).fullmatch


class _Content(Enum):
    RECORDS = auto()
    TRACES = auto()
    UNKNOWN = auto()


def find_inputs(paths: Paths, *, with_batches: bool = False) -> FoundFiles:
    """Find the logs as `discover` does, and the traces beside them, which have `is_trace`.

    A file that shows no sign of either is taken for traces if it lies beside some.
    """
    folders = _Folders(logs_and_queue_in if with_batches else logs_in)
    found = find(paths, folders.choose)
    others = find(
        filter(folders.may_hold_traces.__contains__, map(Path, found.passed_over)), logs_in
    )
    contents = {each.name: folders.content_of(each) for each in (*found.sources, *others.sources)}
    with_traces = {Path(name).parent for name, each in contents.items() if each is _Content.TRACES}
    traces = {
        name
        for name, content in contents.items()
        if content is _Content.TRACES
        or (content is _Content.UNKNOWN and Path(name).parent in with_traces)
    }
    sources = [*found.sources, *(each for each in others.sources if each.name in traces)]
    return FoundFiles(
        [each._replace(is_trace=each.name in traces) for each in sources],
        [path for path in found.passed_over if path not in traces],
    )


def holds_traces(source: Source) -> bool:
    """Say whether a source is traces. This waits for the first bytes of standard input."""
    if source != STDIN:
        return source.is_trace
    with opened(source) as file:
        if isinstance(file, io.BufferedReader) and not file.seekable():
            start = file.peek()
        else:
            start = file.read(_MOST_BYTES_TO_LOOK_AT)
            file.seek(-len(start), os.SEEK_CUR)
    return _content_of(start) is _Content.TRACES


class _Folders:
    """Chooses the entries of folders, and notes the other files that are safe to look into."""

    def __init__(self, choose_logs: Callable[[Path], FolderEntries]) -> None:
        self.may_hold_traces: set[Path] = set()
        self._choose_logs = choose_logs
        self._logs_of_home = cache(log_folders_of_home)
        self._has_transcripts = cache(self._is_within_home)
        self._hidden: set[Path] = set()

    def choose(self, folder: Path) -> FolderEntries:
        if self._has_transcripts(folder):  # what lies beside them is the agent's own, and no log
            return traces_in(folder, self._logs_of_home)._replace(passed_over=[])
        if self._logs_of_home(folder.resolve()):
            return traces_in(folder, self._logs_of_home)
        entries = self._choose_logs(folder)
        is_hidden = folder in self._hidden
        self._hidden.update(e for e in entries.wanted if is_hidden or not is_open_to_view(e))
        if not is_hidden:
            self.may_hold_traces.update(filter(_may_be_opened, entries.passed_over))
        return entries

    def content_of(self, source: Source) -> _Content:
        if source.size is None:  # a pipe can be read only once
            return _Content.RECORDS
        if self._has_transcripts(Path(source.name).parent):
            return _Content.TRACES
        return _content_of_file(source)

    def _is_within_home(self, folder: Path) -> bool:
        return is_within_home(folder.resolve(), self._logs_of_home)


def _may_be_opened(path: Path) -> bool:
    return path.is_file() and is_open_to_view(path) and not _is_key_name(path.name)


def _content_of_file(source: Source) -> _Content:
    try:
        with opened(source) as file:
            start = file.read(_BYTES_TO_LOOK_AT)
            content = _content_of(start)
            if content is _Content.UNKNOWN and (more := file.read(_MOST_BYTES_TO_LOOK_AT)):
                content = _content_of(start + more)
    except EcpError:  # it is then read as a log, or named as a file that was not read
        return _Content.RECORDS
    return content


def _content_of(start: bytes) -> _Content:
    head, blocks = peek(Decoder().decompress(iter([start])))
    if is_protobuf(head) or has_compressed_messages(head):
        return _Content.TRACES
    text, _ = peek(as_utf8(blocks))
    traces, records = _mentions_traces(text), mentions_ecp(text)
    if traces and records:
        is_record = records.start() < traces.start() or _begins_with_a_record(text)
        return _Content.RECORDS if is_record else _Content.TRACES
    if traces:
        return _Content.TRACES
    return _Content.RECORDS if records else _Content.UNKNOWN


def _begins_with_a_record(text: bytes) -> bool:
    """Know a record whose first fields are named like those of a trace."""
    try:
        first = orjson.loads(text.partition(b"\n")[0])
    except orjson.JSONDecodeError:
        return False
    return isinstance(first, dict) and "ecp" in first
