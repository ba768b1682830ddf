"""Cuts a text into runs of whole lines, in bounded memory however long a line is."""

import io
import os
import re
from collections.abc import Generator, Iterator
from enum import Enum, auto
from functools import partial
from typing import BinaryIO, NamedTuple, TypeAlias

from ecp_tools.model import rules, sizes
from ecp_tools.model.actions import MAX_RECORD_BYTES
from ecp_tools.model.findings import Problem
from ecp_tools.reading.files import (
    HEAD_BYTES,
    Blocks,
    Decoder,
    Source,
    as_utf8,
    is_plain_utf8,
    opened,
    peek,
)
from ecp_tools.reading.parsing import RECORD_END, RawRecords, mentions_ecp, without_hole
from ecp_tools.reading.splitter import JsonSplitter, limit_for, needs_splitting

LONGEST_LINE = MAX_RECORD_BYTES + len(b"\r\n") + 1
"""A longer record is cut here: what is left is still over the limit, and is reported as such."""


class Lines(NamedTuple):
    """Some lines of a text."""

    text: bytes
    goes_on: bool = False
    """Whether more records follow on the last line, in the next run."""


def runs_of_lines(blocks: Blocks, size: int) -> Iterator[Lines]:
    """Yield about `size` bytes at a time."""
    pending = bytearray()
    for block in blocks:
        pending += block
        if len(pending) < size:
            continue
        end = pending.rfind(b"\n") + 1
        if len(pending) - end >= LONGEST_LINE:
            pending[end:] = without_hole(pending[end:])
        goes_on = False
        if len(pending) - end >= LONGEST_LINE:
            for match in RECORD_END.finditer(pending, end):
                end, goes_on = match.end(), True
        if len(pending) - end >= LONGEST_LINE:
            yield Lines(bytes(pending[: end + LONGEST_LINE]))
            pending[:] = next((b.partition(b"\n")[2] for b in blocks if b"\n" in b), b"")
        elif end:
            yield Lines(bytes(pending[:end]), goes_on)
            del pending[:end]
    yield Lines(bytes(pending))


MAX_JUNK_LINES = 1_000_000
_RAW_RECORD_OVERHEAD = 200
GAVE_UP = Problem(
    rules.LIMIT_EXCEEDED,
    None,
    f"gave up on this file: over {MAX_JUNK_LINES:,} lines in a row hold no record, so the rest "
    "was not read",
)

_Content: TypeAlias = range | bytes | RawRecords


class Chunk(NamedTuple):
    """Part of a source."""

    source: Source
    content: _Content
    """The byte range of whole lines for a worker to read, such lines, or split records."""
    size: int
    progress: int
    """How many bytes of the source, as stored, it accounts for."""

    @property
    def is_given_up(self) -> bool:
        """Say whether it stands for the unread rest of a file of junk."""
        return isinstance(self.content, RawRecords) and (1, GAVE_UP) in self.content.faults

    def read(self) -> RawRecords:
        """Return the chunk's content, cut into texts."""
        content = self.content
        if isinstance(content, RawRecords):
            return content
        if isinstance(content, range):
            with opened(self.source) as file:
                file.seek(content.start)
                content = file.read(len(content))
        return _cut_into_lines(content)


def chunks_of(source: Source, most_junk_lines: float = MAX_JUNK_LINES) -> Iterator[Chunk]:
    """Yield every chunk of a source in order, but give up after a long run of junk."""
    with opened(source) as file:
        source = source._replace(content=None)  # every chunk takes it to a worker
        blocks, done = iter(partial(file.read, sizes.BLOCK_BYTES), b""), 0
        # Only a file of several chunks is worth leaving to the workers to read.
        if source.size and source.size > sizes.CHUNK_BYTES and _is_plain_lines(file):
            for span in _spans(file):
                yield Chunk(source, span, len(span), len(span))
                done = span.stop
            file.seek(done)
            contents = _lines(blocks, most_junk_lines) if done < source.size else iter(())
        else:
            contents = _decoded(blocks, most_junk_lines)
        for content, size in contents:
            position = file.tell() if source.size else done + size
            yield Chunk(source, content, size, position - done)
            done = position


def _cut_into_lines(text: bytes) -> RawRecords:
    texts = io.BytesIO(text).readlines()
    return RawRecords(range(1, len(texts) + 1), texts, lines_added=len(texts))


def _is_plain_lines(file: BinaryIO) -> bool:
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return is_plain_utf8(head) and not needs_splitting(head)


def _spans(file: BinaryIO) -> Iterator[range]:
    """Yield ranges of whole lines, until the file ends or a line is too long to step over."""
    size = file.seek(0, os.SEEK_END)
    start = 0
    while start < size:
        file.seek(min(start + sizes.CHUNK_BYTES, size - 1))
        if len(file.readline(LONGEST_LINE)) == LONGEST_LINE:
            return
        yield range(start, file.tell())
        start = max(file.tell(), start + 1)


def _decoded(stored: Blocks, most_junk_lines: float) -> Iterator[tuple[_Content, int]]:
    decoder = Decoder()
    head, blocks = peek(decoder.decode(stored))
    if needs_splitting(head):
        splitter = JsonSplitter(blocks, limit_for(head))
        yield from _gathered(splitter)
        last_line = splitter.line
    else:
        yield from _lines(blocks, most_junk_lines)
        last_line = 0 if head else 1  # counted from the chunks before
    if decoder.damage:
        rest = "; nothing after this line could be read" if head else ""
        message = decoder.damage + rest
        yield RawRecords([], [], [(last_line, Problem(rules.DAMAGED_FILE, None, message))]), 0


def _lines(blocks: Blocks, most_junk_lines: float) -> Iterator[tuple[_Content, int]]:
    junk_lines = 0
    for text, goes_on in runs_of_lines(blocks, sizes.CHUNK_BYTES):
        if mentions_ecp(text):
            junk_lines = 0
        elif (
            not text.isspace() and (junk_lines := junk_lines + text.count(b"\n")) > most_junk_lines
        ):
            yield RawRecords([], [], [(1, GAVE_UP)]), 0
            return
        if goes_on:
            lines = _cut_into_lines(text + b"\n")
            yield lines._replace(lines_added=lines.lines_added - 1), len(text)
        else:
            yield text, len(text)


def _gathered(splitter: JsonSplitter) -> Iterator[tuple[RawRecords, int]]:
    raw_records = splitter.raw_records()
    while True:
        lines, texts, faults, size = [], [], [], 0
        for line, raw in raw_records:
            if isinstance(raw, bytes):
                lines.append(line)
                texts.append(raw)
            else:
                faults.append((line, raw))
            size += _RAW_RECORD_OVERHEAD + (len(raw) if isinstance(raw, bytes) else 0)
            if size >= sizes.CHUNK_BYTES:
                break
        if not size:
            return
        yield RawRecords(lines, texts, faults, limit=splitter.limit), size


MAX_DOCUMENT_BYTES = 128 << 20

_OVER_THE_LIMIT = f"the line is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB"
_DOCUMENT = re.compile(
    rb"""
    # An indented object or array: its opening, its lines, and its end unless that was cut off
    [\0\xef\xbb\xbf]*+ (?!\[\s*+\{") [{\[] [ \t\r]*+ \n
    (?: [ \t\r] .*+ \n? | \n )*+
    (?: [}\]] .*+ \n? )?
    # What an application has printed before a span, without ending its line
    | (?!\{") .+ (?= \{ \r? \n [ ]{4} "name": )
    # Any other line
    | .++ \n? | \n
    """,
    re.VERBOSE,
)
_WITHIN_A_DOCUMENT = b" \t\r\n}]"
_OPENING_LINE = re.compile(rb"[^\n]{0,3}[{\[]\s*\n")  # perhaps after a byte order mark
_NEXT_DOCUMENT = re.compile(rb"\n(?=[^\s}\]])")
_INDENTED_LINE = re.compile(rb'[ \t]*+\{"')


class BrokenFrame(NamedTuple):
    """Why no more messages can be found."""

    cause: str
    is_unfinished: bool = False


class Form(Enum):
    """What a batch holds."""

    TEXT = auto()
    PROTOBUF = auto()


class Batch(NamedTuple):
    """Some documents of one file. In protobuf, the messages take the place of lines."""

    path: str
    first_line: int
    form: Form
    parts: list[bytes]
    fault: str | None = None
    """Why what stands at `first_line` could not be read, in a batch without parts."""
    is_last: bool = False
    """Whether the file ends with it."""

    @property
    def size(self) -> int:
        """Count the bytes."""
        return sum(map(len, self.parts))

    def may_go_on(self, document: bytes) -> bool:
        """Say whether a document ends the file, and a writer can still add to it."""
        is_open = not document.endswith(b"\n") or _OPENING_LINE.match(document)
        return self.is_last and bool(is_open) and self.parts[-1].endswith(document)

    def documents(self) -> Iterator[tuple[int, bytes]]:
        """Yield each document with the line on which it begins."""
        if self.form is Form.PROTOBUF:
            yield from enumerate(self.parts, self.first_line)
            return
        line = self.first_line
        for part in self.parts:
            for text in _DOCUMENT.findall(part):
                yield line, text
                line += text.count(b"\n")


def batches_of(source: Source) -> Iterator[tuple[Batch, int]]:
    """Yield a file's batches, each with the bytes of the file that have been read so far."""
    with opened(source) as file:
        done = 0
        for batch in _batches(source.name, iter(partial(file.read, sizes.BLOCK_BYTES), b"")):
            done = file.tell() if source.size else done + batch.size
            yield batch, done


def first_document(source: Source) -> bytes:
    """Return a file's first line or message, if it has one."""
    return next((text for batch, _ in batches_of(source) for _, text in batch.documents()), b"")


def _batches(path: str, stored: Blocks) -> Iterator[Batch]:
    decoder = Decoder()
    head, blocks = peek(decoder.decompress(stored))
    broken: list[BrokenFrame] = []
    if has_compressed_messages(head):
        head, blocks = peek(_unpacked_messages(blocks, decoder, broken))
    batches = _messages(path, blocks) if is_protobuf(head) else _text_batches(path, as_utf8(blocks))
    last_line = yield from batches
    if decoder.damage:
        yield Batch(path, last_line, Form.TEXT, [], f"{decoder.damage}; the rest is lost")
    yield from (Batch(path, last_line, Form.TEXT, [], *frame) for frame in broken)


def _unpacked_messages(blocks: Blocks, decoder: Decoder, broken: list[BrokenFrame]) -> Blocks:
    """Yield protobuf requests end to end, or JSON ones each on its line, and note a broken one."""
    for frame in frames(blocks, MAX_DOCUMENT_BYTES):
        if isinstance(frame, BrokenFrame):
            broken.append(frame)
            return
        head, message = peek(decoder.decompress(iter([frame])))
        yield from message
        if decoder.damage:
            return
        yield b"\n" * head.startswith(b"{")


def _messages(path: str, blocks: Blocks) -> Generator[Batch, None, int]:
    number, size = 1, 0
    messages: list[bytes] = []
    for frame in frames(blocks, MAX_DOCUMENT_BYTES):
        if isinstance(frame, BrokenFrame):
            yield Batch(path, number + len(messages), Form.PROTOBUF, [], *frame)
            break
        messages.append(frame)
        if (size := size + len(frame)) >= sizes.BATCH_BYTES:
            yield Batch(path, number, Form.PROTOBUF, messages)
            number, size, messages = number + len(messages), 0, []
    yield Batch(path, number, Form.PROTOBUF, messages)
    return number + len(messages)


def _text_batches(path: str, blocks: Blocks) -> Generator[Batch, None, int]:
    line, searched, pending = 1, 0, bytearray()
    for block in blocks:
        pending += block
        if len(pending) < sizes.BATCH_BYTES:
            continue
        if end := _end_of_last_document(pending, searched):
            yield Batch(path, line, Form.TEXT, [text := _taken(pending, end)])
            line += text.count(b"\n")
            del text
        elif len(pending) > MAX_DOCUMENT_BYTES:
            yield Batch(path, line, Form.TEXT, [], _OVER_THE_LIMIT)
            line += _skip_document(pending, blocks)
        searched = max(0, len(pending) - 1)
    yield Batch(path, line, Form.TEXT, [bytes(pending)], is_last=True)
    return line + pending.count(b"\n")


def _end_of_last_document(text: bytearray, searched: int) -> int:
    """Return where the last document begins, or 0 if none does after `searched`."""
    end = len(text) - 1
    while (end := text.rfind(b"\n", searched, end)) >= 0:
        if text[end + 1] not in _WITHIN_A_DOCUMENT or _INDENTED_LINE.match(text, end + 1):
            return end + 1
    return 0


def _taken(pending: bytearray, end: int) -> bytes:
    with memoryview(pending) as view:
        text = bytes(view[:end])
    del pending[:end]
    return text


def _skip_document(pending: bytearray, blocks: Blocks) -> int:
    """Drop the text up to the next document, without holding it, and count its lines."""
    lines = 0
    while not (
        start := _NEXT_DOCUMENT.search(pending, max(0, len(pending) - sizes.BLOCK_BYTES - 1))
    ):
        lines += pending.count(b"\n", 0, -1)
        if (block := next(blocks, None)) is None:
            pending.clear()
            return lines
        pending[:] = pending[-1:] + block
    return lines + _taken(pending, start.end()).count(b"\n")


_FIRST_FIELD = 0x0A  # the tag of `resource_spans`, with which every request begins
_SECOND_FIELD = 0x12  # no text has this byte, and every request does
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_PREFIX_BYTES = 4
_LONGEST_HEADER = 6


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
