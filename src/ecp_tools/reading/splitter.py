"""Finds the values in streams that have no line for each: laid-out JSON, and OTLP protobuf.

It only matches brackets and follows lengths, without holding the file. Whether a value is valid is
for its parser to say.
"""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from ecp_tools.model import rules
from ecp_tools.model.actions import MAX_DEPTH, MAX_EVIDENCE_BYTES, MAX_RECORD_BYTES
from ecp_tools.model.findings import Problem
from ecp_tools.reading.files import HEAD_BYTES, Blocks
from ecp_tools.reading.parsing import RECORD_START, TOO_DEEP, describe_stray_text, too_long

RawRecord: TypeAlias = tuple[int, bytes | Problem]
"""A line number, and the object that starts there or what is wrong there."""

_ARRAY_START = re.compile(rb"\A(?:\s|\xef\xbb\xbf|(?:```|//|#).*\n)*+\[\s*+(?:\{|//|/\*|\]\s*\Z)")
_PRETTY_OBJECT = re.compile(
    rb'^(?:[ \t\[]|\xef\xbb\xbf)*+\{[ \t\r]*\n\s*+"[^"\n]*"\s*:', re.MULTILINE
)
_EVIDENCE_KEY = re.compile(rb'"(?:ecp_proof|chain_hash_verified|record_hashes)"\s*:')
_UP_TO_BRACKET = re.compile(rb'(?:[^"{}\[\]]++|"(?:[^"\\\n]++|\\.)*+")*+')
_SPACE = re.compile(rb"[ \t\r\n]*+")
_STRAY = re.compile(rb'(?://|#|```).*|/\*(?s:.*?)\*/|.(?:"[^"\n]*"|[^\n{\]])*+')
_FIRST_KEY = re.compile(rb'\{\s*("[^"\n]{0,80}")')
_MAX_FAULTS_IN_A_ROW = 1000
_OPEN_OBJECT, _OPEN_ARRAY, _QUOTE = b'{["'

_FIRST_FIELD = 0x0A  # the tag of `resource_spans`, with which every request begins
_SECOND_FIELD = 0x12  # no text has this byte, and every request does
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_PREFIX_BYTES = 4
_LONGEST_HEADER = 6


class BrokenFrame(NamedTuple):
    """Why no more messages can be found."""

    cause: str
    is_unfinished: bool = False


def needs_splitting(head: bytes) -> bool:
    """Say whether a file that starts like this is anything other than one record a line."""
    is_laid_out = _ARRAY_START.match(head) or _PRETTY_OBJECT.search(head)
    return bool(is_laid_out) or limit_for(head) > MAX_RECORD_BYTES


def limit_for(head: bytes) -> int:
    """Return how long an object may be in a file that starts like this."""
    return MAX_EVIDENCE_BYTES if _EVIDENCE_KEY.search(head) else MAX_RECORD_BYTES


class JsonSplitter:
    """Walks a stream of blocks with one record's worth of look-ahead."""

    def __init__(self, blocks: Blocks, limit: int) -> None:
        self.limit = limit
        self._blocks = filter(None, blocks)
        self._text = b""
        self._at = 0
        self.line = 1

    def raw_records(self) -> Iterator[RawRecord]:
        """Yield every object and every fault, in order."""
        faults_in_a_row = 0
        for line, raw in self._walk():
            faults_in_a_row = faults_in_a_row + 1 if isinstance(raw, Problem) else 0
            if faults_in_a_row < _MAX_FAULTS_IN_A_ROW:
                yield line, raw
            else:
                self._skip_to(RECORD_START)
                yield line, _invalid("fault follows fault; all up to the next record was skipped")

    def _walk(self) -> Iterator[RawRecord]:
        in_array = False
        previous, previous_line = b"", 1
        while token := self._next_token():
            line = self.line
            if token == b"{":
                if in_array and previous == b"{":
                    yield line, _invalid("a comma is missing before this record")
                raw = self._take_object()
                yield line, raw
                token = token if isinstance(raw, bytes) else b"?"
            elif token == b"[" and not in_array:
                in_array = True
                self._advance(self._at + 1)
            elif token == b"]" and in_array:
                if previous == b",":
                    yield previous_line, _invalid("a trailing comma ends the array")
                in_array = False
                self._advance(self._at + 1)
            elif token == b"," and in_array and previous not in (b"[", b","):
                self._advance(self._at + 1)
            else:
                start = self._at
                self._advance(_end_of(_STRAY, self._text, start))
                yield line, _invalid(describe_stray_text(self._text[start : self._at]))
                token = b"?"
            previous, previous_line = token, line
        if in_array and previous != b"?":
            yield previous_line, _truncated("the file ends before its array does")

    def _next_token(self) -> bytes:
        while self._fill():
            start = self._at
            self._advance(_end_of(_SPACE, self._text, start))
            if self._text.startswith(codecs.BOM_UTF8, self._at):
                self._at += len(codecs.BOM_UTF8)
            if self._at == start:
                return self._text[start : start + 1]
        return b""

    def _take_object(self) -> bytes | Problem:
        text, start = self._text, self._at
        limit = min(len(text), start + self.limit)
        depth, at = 0, start
        while (at := _end_of(_UP_TO_BRACKET, text, at, limit)) < limit:
            mark = text[at]
            if mark == _OPEN_OBJECT and depth and self._starts_a_record(start, at):
                self._advance(at)
                return _truncated("the record breaks off where the next one begins")
            if mark != _QUOTE:  # else a string that never ends; its line may hold the next record
                depth += 1 if mark in (_OPEN_OBJECT, _OPEN_ARRAY) else -1
            elif text.find(b"\n", at, limit) < 0:
                break
            at += 1
            if depth == 0:
                self._advance(at)
                return text[start:at] + b"\n"
            if depth > MAX_DEPTH:
                return self._skip_object(TOO_DEEP)
        if limit < len(text):
            return self._skip_object(too_long(self.limit))
        self._advance(limit)
        return _truncated("the file ends in the middle of this record")

    def _starts_a_record(self, start: int, at: int) -> bool:
        """Say whether the brace at `at` can only mean that the open object was cut off."""
        before = self._text[max(start, at - HEAD_BYTES) : at].rstrip()[-1:]
        if before not in (b":", b",", b"["):
            return bool(_FIRST_KEY.match(self._text, at))
        if (indent := self._indent(at)) is None or indent != self._indent(start):
            return False
        first, second = (_FIRST_KEY.match(self._text, each) for each in (start, at))
        return first is not None and second is not None and first[1] == second[1]

    def _indent(self, at: int) -> bytes | None:
        lead = self._text[max(0, at - 64) : at].rpartition(b"\n")[2]
        return None if lead.strip() else lead

    def _skip_object(self, problem: Problem) -> Problem:
        """Jump to the next object with the same first key. Counting brackets could take minutes."""
        first = _FIRST_KEY.match(self._text, self._at)
        opening = re.compile(rb"\{(?<=[,}\s]\{)\s{0,64}" + (re.escape(first[1]) if first else b'"'))
        self._advance(self._at + 1)
        self._skip_to(opening)
        return problem

    def _skip_to(self, opening: re.Pattern[bytes]) -> None:
        while not (found := opening.search(self._text, self._at)):
            self._advance(max(self._at, len(self._text) - 256))
            if not (block := next(self._blocks, b"")):
                self._advance(len(self._text))
                return
            self._text, self._at = self._text[self._at :] + block, 0
        self._advance(found.start())

    def _fill(self) -> bool:
        """Buffer more than the longest record if the stream has it, and say if text is left."""
        left = len(self._text) - self._at
        if left <= self.limit and (block := next(self._blocks, None)):
            parts, size = [self._text[self._at :], block], left + len(block)
            while size < 2 * self.limit and (more := next(self._blocks, b"")):
                parts.append(more)
                size += len(more)
            self._text, self._at = b"".join(parts), 0
        return self._at < len(self._text)

    def _advance(self, to: int) -> None:
        self.line += self._text.count(b"\n", self._at, to)
        self._at = to


def _end_of(pattern: re.Pattern[bytes], text: bytes, start: int, limit: int | None = None) -> int:
    match = pattern.match(text, start, len(text) if limit is None else limit)
    return match.end() if match else start


def _invalid(message: str) -> Problem:
    return Problem(rules.INVALID_JSON, None, message)


def _truncated(message: str) -> Problem:
    return Problem(rules.TRUNCATED_LINE, None, message)


def is_protobuf(head: bytes) -> bool:
    """Know requests that are written end to end, or each after its length as by the Collector."""
    first_tag = head[:1] if head.startswith(b"\n") else head[_PREFIX_BYTES : _PREFIX_BYTES + 1]
    is_text = head[:1] > b"\n" or head.startswith((b"\n\0", b"\0\n"))
    return first_tag == b"\n" and not is_text and _SECOND_FIELD in head


def has_compressed_messages(head: bytes) -> bool:
    """Know the Collector's `compression: zstd`, which packs each message after its length."""
    return head[_PREFIX_BYTES:].startswith(_ZSTD_MAGIC)


def frames(blocks: Blocks, limit: int) -> Iterator[bytes | BrokenFrame]:
    """Yield each message. Requests end to end give one for each resource."""
    pending = bytearray()
    for block in blocks:
        pending += block
        while len(pending) >= _LONGEST_HEADER:
            start, end = _bounds(pending)
            if end > start and pending[start] not in (_FIRST_FIELD, _ZSTD_MAGIC[0]):
                yield BrokenFrame("no protobuf message begins here; the rest is lost")
                return
            if end > limit:
                yield BrokenFrame(f"the message is over {limit >> 20} MiB; the rest is lost")
                return
            if end > len(pending):
                break
            yield bytes(pending[start:end])
            del pending[:end]
    if pending:
        yield BrokenFrame("the last message is unfinished", is_unfinished=True)


def _bounds(data: bytearray) -> tuple[int, int]:
    """Return where the first message begins and ends. No length prefix begins like a tag."""
    if data[0] != _FIRST_FIELD:
        return _PREFIX_BYTES, _PREFIX_BYTES + int.from_bytes(data[:_PREFIX_BYTES])
    length = 0
    for position, byte in enumerate(data[1:_LONGEST_HEADER]):  # a varint: seven bits a byte
        length |= (byte & 0x7F) << 7 * position
        if byte < 0x80:
            break
    return 0, position + 2 + length
