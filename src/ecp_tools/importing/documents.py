"""Hands each document of a batch to the source that recognises it. A new source is listed here."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TypeAlias, cast

import msgspec
from msgspec.structs import replace

from ecp_tools.importing.calls import Skipped, Value
from ecp_tools.importing.claude_code_calls import TRANSCRIPTS
from ecp_tools.importing.claude_code_lines import CLAUDE_CODE_READERS
from ecp_tools.importing.codex_calls import ROLLOUTS
from ecp_tools.importing.codex_lines import CODEX_READER
from ecp_tools.importing.readers import (
    UNREADABLE,
    Assembler,
    Damage,
    Document,
    Entry,
    GroupedEntry,
    Reader,
    Reading,
)
from ecp_tools.importing.spans.backends import BACKEND_READERS
from ecp_tools.importing.spans.json_formats import (
    CONSOLE_LOGS_READER,
    CONSOLE_READER,
    OTLP_LOGS_READER,
    OTLP_READER,
)
from ecp_tools.importing.spans.scores import SCORES
from ecp_tools.importing.spans.traces import TRACES
from ecp_tools.model import rules
from ecp_tools.model.findings import FindingLog, Place, Problem
from ecp_tools.model.rules import Severity
from ecp_tools.reading.chunks import Encoding, TraceBatch
from ecp_tools.reading.parsing import describe_stray_text

READERS = (
    OTLP_READER,
    OTLP_LOGS_READER,
    *BACKEND_READERS,
    CONSOLE_READER,
    CONSOLE_LOGS_READER,
    *CLAUDE_CODE_READERS,
    CODEX_READER,
)
_ASSEMBLERS = {each.name: each for each in (TRACES, SCORES, TRANSCRIPTS, ROLLOUTS)}

_PADDING = b"\0\xef\xbb\xbf \t\r\n"  # what a crash, a byte order mark or an editor leaves
_is_bracket_of_an_array = re.compile(rb"[\[\]]\s*").fullmatch  # of one with an object a line
_SKIPPED_BY_KEY = {"resourceMetrics": Skipped.LOGS_OR_METRICS, "ecp": Skipped.ECP_RECORD}
_ENVELOPES = ("data", "trace", "result", "spans")
"""The keys under which the pages of APIs hold their content."""
_has_marker = re.compile(b'"(?:%b)"\\s*:' % b"|".join(each.marker for each in READERS)).search
_Members: TypeAlias = dict[str, msgspec.Raw] | list[msgspec.Raw]
_Keys: TypeAlias = tuple[str, ...]
_members_of: Callable[[bytes], _Members] = msgspec.json.Decoder(_Members).decode
_decode_leniently = json.JSONDecoder(parse_constant=lambda _: None).raw_decode
_NEXT_VALUE = re.compile(r"[^\s,]")


class DamagedLine(Value, frozen=True):
    """A line that could not be read, counted from the first of its batch."""

    offset: int
    damage: Damage
    is_certain: bool
    """If not, it is damage only in a file that should hold nothing but documents."""


class BatchTally(msgspec.Struct):
    """What a batch held besides entries."""

    skipped: dict[Skipped, int] = {}
    damaged: list[DamagedLine] = []
    is_recognised: bool = False
    is_exclusive: bool = False
    """Whether it has a source that writes nothing but documents."""


class FileTally:
    """What the batches of one file held besides entries."""

    def __init__(self, path: str, log: FindingLog) -> None:
        self._path, self._log = path, log
        self._skipped: Counter[Skipped] = Counter()
        self._doubtful, self._doubtful_log = 0, log.empty_copy()
        self._is_recognised = self._is_exclusive = False

    def add(self, batch: BatchTally, first_line: int) -> None:
        """Take in the next batch."""
        self._skipped.update(batch.skipped)
        self._is_recognised |= batch.is_recognised
        self._is_exclusive |= batch.is_exclusive
        for line in batch.damaged:
            problem, place = self._problem(line.damage), Place(self._path, first_line + line.offset)
            if not line.is_certain:
                self._doubtful += 1
                self._doubtful_log.add(problem, place)
            else:
                self._skipped[Skipped.DAMAGED] += 1
                self._log.add(problem, place)

    def close(self) -> Counter[Skipped]:
        """Log the rest of the damage, and return what was skipped. An empty file has nothing."""
        if self._is_exclusive:
            self._log.merge(self._doubtful_log)
        unreadable = Skipped.DAMAGED if self._is_exclusive else Skipped.UNKNOWN_LINE
        skipped = self._skipped + Counter({unreadable: self._doubtful})
        if skipped.keys() == {Skipped.UNKNOWN_LINE} and not self._is_recognised:
            return Counter([Skipped.OTHER_FILE])
        return skipped

    def _problem(self, damage: Damage) -> Problem:
        if not damage.breaks_off:
            return Problem(rules.DAMAGED_TRACE, None, damage.cause)
        message = "the file's end is unfinished, and was skipped; its writer may be at work"
        return Problem(rules.DAMAGED_TRACE, None, message, self._path, Severity.WARNING)


class _Read(Value, frozen=True):
    """What one document holds, and who read it, if anyone could."""

    reader: Reader | None
    found: Reading


def assembler_of(group: str) -> Assembler:
    """Return the assembler that a group's key names."""
    return _ASSEMBLERS[group.partition(" ")[0]]


def read_batch(
    batch: TraceBatch, file_id: str, agent_from: str | None
) -> tuple[dict[str, list[Entry]], BatchTally]:
    """Return a batch's entries by group, and its tally."""
    groups: dict[str, list[Entry]] = defaultdict(list)
    tally = BatchTally()
    if batch.fault:
        tally.damaged.append(DamagedLine(0, Damage(batch.fault, batch.is_last), is_certain=True))
    for line, text in batch.documents():
        document = Document(text, batch.path, file_id, line, agent_from)
        for read in _read(document, batch.encoding):
            if reader := read.reader:
                tally.is_recognised = True
                tally.is_exclusive |= not reader.shares_its_file
            for each in read.found:
                if isinstance(each, GroupedEntry):
                    groups[each.group].append(each.entry)
                elif isinstance(each, Skipped):
                    tally.skipped[each] = tally.skipped.get(each, 0) + 1
                else:
                    damage = each._replace(breaks_off=each.breaks_off and batch.may_go_on(text))
                    is_certain = bool(reader or _has_marker(text))
                    tally.damaged.append(DamagedLine(line - batch.first_line, damage, is_certain))
    return groups, tally


def _read(document: Document, encoding: Encoding) -> list[_Read]:
    if encoding is Encoding.PROTOBUF:
        from ecp_tools.importing.spans import otlp_protobuf  # slow to import

        return [_Read(otlp_protobuf.READER, otlp_protobuf.READER.read(document))]
    text = document.text.lstrip(_PADDING)
    return _read_json(text, document) if text and not _is_bracket_of_an_array(text) else []


def _read_json(text: bytes, document: Document) -> list[_Read]:
    """Read a document's text, which should be a JSON object or an array of them."""
    if not text.startswith((b"{", b"[")):
        return [_Read(None, [Damage(describe_stray_text(text))])]
    try:
        objects = _objects_in(text)
    except (ValueError, RecursionError) as error:
        return [_Read(None, [Damage.of(error)])]
    reads = []
    for own, keys in objects:
        whole = replace(document, text=own)
        read = _read_object(whole, keys)
        reads += (read.reader is None and _read_envelope(whole, keys)) or [read]
    return reads


def _read_envelope(document: Document, keys: _Keys) -> list[_Read]:
    """Read what an object of no known source holds, if some of that is of one."""
    key = next((key for key in _ENVELOPES if key in keys), None)
    if key is None or "ecp" in keys:
        return []
    content = bytes(cast("dict[str, msgspec.Raw]", _members_of(document.text))[key])
    objects = _objects_in(content) if content.startswith((b"{", b"[")) else ()
    reads = [_read_object(replace(document, text=own), own_keys) for own, own_keys in objects]
    return reads if any(read.reader for read in reads) else []


def _objects_in(text: bytes) -> list[tuple[bytes, _Keys]]:
    """Return the text and the keys of each object."""
    try:
        values = [(text, _members_of(text))]
    except msgspec.DecodeError:
        values = [(each, _members_of(each)) for each in _rewritten(text)]
    objects = []
    for own, members in values:
        if isinstance(members, dict):
            objects.append((own, tuple(members)))
            continue
        for item in map(bytes, members):
            objects += _objects_in(item) if item.startswith(b"{") else [(item, ())]
    return objects


def _rewritten(text: bytes) -> Iterator[bytes]:
    """Make strict JSON of objects that share a line, or hold NaN or half of a surrogate pair."""
    characters, position = text.decode().rstrip(), 0
    while position < len(characters):
        value, end = _decode_leniently(characters, position)
        if not isinstance(value, dict | list):
            raise json.JSONDecodeError("Extra text", characters, position)
        yield json.dumps(value, ensure_ascii=False).encode(errors="replace")
        following = _NEXT_VALUE.search(characters, end)
        position = following.start() if following else len(characters)


def _read_object(document: Document, keys: _Keys) -> _Read:
    if reader := _reader_of(keys):
        try:
            return _Read(reader, list(reader.read(document)))
        except UNREADABLE as error:
            return _Read(reader, [Damage.of(error)])
    reasons = (reason for key, reason in _SKIPPED_BY_KEY.items() if key in keys)
    return _Read(None, [next(reasons, Skipped.UNKNOWN_LINE)])


@lru_cache(maxsize=256)  # a source's lines have few sets of keys
def _reader_of(keys: _Keys) -> Reader | None:
    return next((reader for reader in READERS if reader.recognises(set(keys))), None)
