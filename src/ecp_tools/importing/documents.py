"""Hands each document of a batch to the source that recognises it. A new source is listed here."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import msgspec

from ecp_tools.importing.calls import Skipped
from ecp_tools.importing.claude_code_lines import CLAUDE_CODE_READERS
from ecp_tools.importing.codex_lines import CODEX_READER
from ecp_tools.importing.readers import (
    UNREADABLE,
    Assemble,
    Damage,
    Document,
    Entry,
    Reader,
    Reading,
)
from ecp_tools.importing.spans.json_formats import CONSOLE_READER, OTLP_READER
from ecp_tools.model import rules
from ecp_tools.model.findings import FindingLog, Place, Problem
from ecp_tools.model.rules import Severity
from ecp_tools.reading.chunks import Batch, Form
from ecp_tools.reading.parsing import describe_stray_text

Groups: TypeAlias = dict[tuple[Assemble, str], list[Any]]
_PADDING = b"\0\xef\xbb\xbf \t\r\n"  # what a crash, a byte order mark or an editor leaves
_is_bracket_of_an_array = re.compile(rb"[\[\]]\s*").fullmatch  # of one with an object a line
READERS = (OTLP_READER, CONSOLE_READER, *CLAUDE_CODE_READERS, CODEX_READER)
_SKIPPED_BY_KEY = {
    "resourceLogs": Skipped.LOGS_OR_METRICS,
    "resourceMetrics": Skipped.LOGS_OR_METRICS,
    "ecp": Skipped.ECP_RECORD,
}
_has_marker = re.compile(b'"(?:%b)"\\s*:' % b"|".join(each.marker for each in READERS)).search
_Members: TypeAlias = dict[str, msgspec.Raw] | list[msgspec.Raw]
_members_of: Callable[[bytes], _Members] = msgspec.json.Decoder(_Members).decode
_decode_leniently = json.JSONDecoder(parse_constant=lambda _: None).raw_decode
_NEXT_VALUE = re.compile(r"[^\s,]")


@dataclass(slots=True)
class FileTally:
    """What a file, or part of one, held besides calls."""

    log: FindingLog
    doubtful_log: FindingLog
    """Text that cannot be read. It is damage only in a file that should hold nothing else."""
    skipped: Counter[Skipped] = field(default_factory=Counter)
    doubtful: int = 0
    is_recognised: bool = False
    is_exclusive: bool = False
    """Whether it has a source that writes nothing but documents."""

    def note(self, damage: Damage, place: Place, *, is_certain: bool) -> None:
        """Count what could not be read. A file that is still being written may end anywhere."""
        problem = Problem(rules.DAMAGED_TRACE, None, damage.cause)
        if damage.breaks_off:
            message = "the file's end is unfinished, and was skipped; its writer may be at work"
            problem = Problem(rules.DAMAGED_TRACE, None, message, place.path, Severity.WARNING)
        (self.log if is_certain else self.doubtful_log).add(problem, place)
        if is_certain:
            self.skipped[Skipped.DAMAGED] += 1
        else:
            self.doubtful += 1

    def add(self, other: "FileTally") -> None:
        """Take in another part of the same file."""
        self.log.merge(other.log)
        self.doubtful_log.merge(other.doubtful_log)
        self.skipped += other.skipped
        self.doubtful += other.doubtful
        self.is_recognised |= other.is_recognised
        self.is_exclusive |= other.is_exclusive

    def closed(self, log: FindingLog) -> Counter[Skipped]:
        """Log the file's damage, and return what was skipped. An empty file has nothing."""
        log.merge(self.log)
        if self.is_exclusive:
            log.merge(self.doubtful_log)
        unreadable = Skipped.DAMAGED if self.is_exclusive else Skipped.UNKNOWN_LINE
        skipped = self.skipped + Counter({unreadable: self.doubtful})
        if skipped.keys() == {Skipped.UNKNOWN_LINE} and not self.is_recognised:
            return Counter([Skipped.OTHER_FILE])
        return skipped


class _Read(NamedTuple):
    """What one document holds, and who read it, if anyone could."""

    reader: Reader | None
    found: Reading


def read_batch(batch: Batch, agent_from: str | None, log: FindingLog) -> tuple[Groups, FileTally]:
    """Return a batch's entries by group, and its tally with copies of `log`."""
    groups: Groups = defaultdict(list)
    tally = FileTally(log.empty_copy(), log.empty_copy())
    if batch.fault:
        damage = Damage(batch.fault, breaks_off=batch.is_last)
        tally.note(damage, Place(batch.path, batch.first_line), is_certain=True)
    for line, text in batch.documents():
        for reader, found in _read(Document(text, batch.path, line, agent_from), batch.form):
            if reader:
                tally.is_recognised = True
                tally.is_exclusive |= not reader.shares_its_file
            for each in found:
                if isinstance(each, Entry):
                    groups[each.assemble, each.group].append(each.value)
                elif isinstance(each, Skipped):
                    tally.skipped[each] += 1
                else:
                    damage = each._replace(breaks_off=each.breaks_off and batch.may_go_on(text))
                    is_certain = bool(reader) or _looks_like_a_source(text)
                    tally.note(damage, Place(batch.path, line), is_certain=is_certain)
    return groups, tally


def _read(document: Document, form: Form) -> Iterator[_Read]:
    if form is Form.PROTOBUF:
        from ecp_tools.importing.spans import otlp_protobuf  # slow to import

        yield _Read(otlp_protobuf.READER, otlp_protobuf.READER.read(document))
    elif (text := document.text.lstrip(_PADDING)) and not _is_bracket_of_an_array(text):
        yield from _read_json(document._replace(text=text))


def _read_json(document: Document) -> Iterator[_Read]:
    """Read a text that should be a JSON object, or an array of them."""
    if not document.text.startswith((b"{", b"[")):
        yield _Read(None, [Damage(describe_stray_text(document.text))])
        return
    try:
        objects = list(_objects_in(document.text))
    except (ValueError, RecursionError) as error:
        yield _Read(None, [Damage.of(error)])
    else:
        yield from (_read_object(document._replace(text=text), keys) for text, keys in objects)


def _looks_like_a_source(text: bytes) -> bool:
    """Say whether a text that cannot be read was probably written by one of the sources."""
    return bool(_has_marker(text))


def _objects_in(text: bytes) -> Iterator[tuple[bytes, Set[str]]]:
    """Yield the text and the keys of each object."""
    try:
        members = _members_of(text)
    except msgspec.DecodeError:
        for rewritten in _rewritten(text):
            yield from _objects_with(rewritten, _members_of(rewritten))
    else:
        yield from _objects_with(text, members)


def _objects_with(text: bytes, members: _Members) -> Iterator[tuple[bytes, Set[str]]]:
    if isinstance(members, dict):
        yield text, members.keys()
        return
    for item in map(bytes, members):
        yield from _objects_in(item) if item.startswith(b"{") else [(item, frozenset())]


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


def _read_object(document: Document, keys: Set[str]) -> _Read:
    for reader in READERS:
        if reader.recognises(keys):
            try:
                return _Read(reader, list(reader.read(document)))
            except UNREADABLE as error:
                return _Read(reader, [Damage.of(error)])
    reasons = (reason for key, reason in _SKIPPED_BY_KEY.items() if key in keys)
    return _Read(None, [next(reasons, Skipped.UNKNOWN_LINE)])
