"""Cuts logs and traces into parts of whole values, which any process can read apart.

Where a cut falls depends only on the text before it. So results do not depend on the number of
jobs, and a file keeps its first parts when it grows or is compressed.
"""

import io
import os
import re
from collections.abc import Generator, Iterator, Sequence
from enum import Enum, auto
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
    blocks_of,
    is_plain_utf8,
    opened,
    peek,
)
from ecp_tools.reading.parsing import RECORD_END, without_hole
from ecp_tools.reading.splitter import (
    BrokenFrame,
    JsonSplitter,
    frames,
    has_compressed_messages,
    is_protobuf,
    limit_for,
    needs_splitting,
)

MAX_DOCUMENT_BYTES = 128 << 20

_OVER_THE_LIMIT = f"the line is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB"
# What is kept of a longer line is still over the limit of a record, and is reported as such.
_LONGEST_LINE = MAX_RECORD_BYTES + len(b"\r\n") + 1
_RAW_RECORD_OVERHEAD = 200
_BETWEEN_LINES = re.compile(rb"\n")
_BETWEEN_DOCUMENTS = re.compile(rb'\n(?=[^\s}\]]|[ \t]*+\{")')
_OPENING_LINE = rb"[^\n]{0,3}[{\[]\s*\n"  # perhaps after a byte order mark
_DOCUMENT = rb"""(?x)
    # An indented object or array: its opening, its lines, and its end unless that was cut off
    [\0\xef\xbb\xbf]*+ (?!\[\s*+\{") [{\[] [ \t\r]*+ \n
    (?: [ \t\r] .*+ \n? | \n )*+
    (?: [}\]] .*+ \n? )?
    # What an application has printed before a span, without ending its line
    | (?!\{") .+ (?= \{ \r? \n [ ]{4} "name": )
    # Any other line
    | .++ \n? | \n
    """


class _Part(NamedTuple):
    """Some whole values of a text, or the start of one that is too long."""

    text: bytes
    is_last: bool = False
    skipped_lines: int | None = None
    """How many lines a value had that was too long."""


def _cut(blocks: Blocks, size: int, longest: int, boundary: re.Pattern[bytes]) -> Iterator[_Part]:
    """Cut a text at the first boundary after each `size` bytes, in bounded memory."""
    pending, searched = bytearray(), 0
    for block in blocks:
        pending += block
        while True:
            if found := boundary.search(pending, max(size, searched)):
                yield _Part(_take(pending, found.end()))
            elif len(pending) > size + longest:
                yield from _cut_long_value(pending, blocks, longest, boundary)
            else:
                break
            searched = 0
        searched = len(pending) - 1
    yield _Part(bytes(pending), is_last=True)


def _cut_long_value(
    pending: bytearray, blocks: Blocks, longest: int, boundary: re.Pattern[bytes]
) -> Iterator[_Part]:
    """Shorten a text whose last value has no end in sight, and lose as little as can be."""
    if start := _end_of_last(boundary, pending):
        yield _Part(_take(pending, start))
    pending[:] = without_hole(pending)
    if len(pending) < longest:
        return
    if end := _end_of_last(RECORD_END, pending):
        yield _Part(_take(pending, end))
        return
    beginning, lines = bytes(pending[:_LONGEST_LINE]), 0
    while not (found := boundary.search(pending)):
        lines += pending.count(b"\n", 0, -1)
        del pending[:-1]
        if (block := next(blocks, None)) is None:
            break
        pending += block
    rest = _take(pending, found.end() if found else len(pending))
    yield _Part(beginning, skipped_lines=lines + rest.count(b"\n"))


def _end_of_last(pattern: re.Pattern[bytes], text: bytearray) -> int:
    return max((match.end() for match in pattern.finditer(text)), default=0)


def _take(pending: bytearray, end: int) -> bytes:
    with memoryview(pending) as view:
        text = bytes(view[:end])
    del pending[:end]
    return text


class RawRecords(NamedTuple):
    """Texts that should each hold a record, with lines counted on from the chunks before."""

    lines: Sequence[int]
    texts: list[bytes]
    faults: Sequence[tuple[int, Problem]] = ()
    lines_added: int = 0
    limit: int = MAX_RECORD_BYTES
    """The most bytes that one of the texts may have."""


_Content: TypeAlias = range | bytes | RawRecords


class Chunk(NamedTuple):
    """Part of a log."""

    source: Source
    content: _Content
    """The byte range of whole lines for a worker to read, such lines, or split records."""
    size: int
    progress: int
    """How many bytes of the source, as stored, it accounts for."""

    def loaded(self) -> "Chunk":
        """Return the chunk with its text in place of a byte range."""
        if not isinstance(self.content, range):
            return self
        with opened(self.source) as file:
            file.seek(self.content.start)
            return self._replace(content=file.read(len(self.content)))

    def read(self) -> RawRecords:
        """Return the chunk's content, cut into texts."""
        content = self.loaded().content
        assert not isinstance(content, range)
        if isinstance(content, RawRecords):
            return content
        texts = io.BytesIO(content).readlines()
        return RawRecords(range(1, len(texts) + 1), texts, lines_added=len(texts))


def chunks_of(source: Source, size: int) -> Iterator[Chunk]:
    """Yield a log in chunks of about `size` bytes."""
    with opened(source) as file:
        source = source._replace(content=None)  # every chunk takes it to a worker
        done = 0
        # Only a large file is worth leaving to the workers to read.
        if source.size and source.size > sizes.CHUNK_BYTES and has_plain_lines(file):
            for byte_range in _byte_ranges(file, size):
                yield Chunk(source, byte_range, len(byte_range), len(byte_range))
                done = byte_range.stop
            if done >= source.size:
                return
            file.seek(done)
            contents = _lines(blocks_of(file), size)
        else:
            contents = _decoded(blocks_of(file), size)
        for content, its_size in contents:
            position = file.tell() if source.size else done + its_size
            yield Chunk(source, content, its_size, position - done)
            done = position


def has_plain_lines(file: BinaryIO) -> bool:
    """Say whether a file holds a record a line, and needs no decoding."""
    head = file.read(HEAD_BYTES)
    file.seek(0)
    return is_plain_utf8(head) and not needs_splitting(head)


def _byte_ranges(file: BinaryIO, size: int) -> Iterator[range]:
    """Yield the parts that `_cut` would, until the file ends or a line is too long to step over."""
    start, end = 0, file.seek(0, os.SEEK_END)
    while start < end:
        file.seek(min(start + size, end - 1))
        if len(file.readline(_LONGEST_LINE)) == _LONGEST_LINE:
            return
        yield range(start, file.tell())
        start = max(file.tell(), start + 1)


def _decoded(stored: Blocks, size: int) -> Iterator[tuple[_Content, int]]:
    decoder = Decoder()
    head, blocks = peek(as_utf8(decoder.decompress(stored)))
    if needs_splitting(head):
        splitter = JsonSplitter(blocks, limit_for(head))
        yield from _split_records(splitter, size)
        last_line = splitter.line
    else:
        yield from _lines(blocks, size)
        last_line = 0 if head else 1  # counted from the chunks before
    if decoder.damage:
        rest = "; nothing after this line could be read" if head else ""
        message = decoder.damage + rest
        yield RawRecords([], [], [(last_line, Problem(rules.DAMAGED_FILE, None, message))]), 0


def _lines(blocks: Blocks, size: int) -> Iterator[tuple[_Content, int]]:
    for text, is_last, skipped_lines in _cut(blocks, size, _LONGEST_LINE, _BETWEEN_LINES):
        if is_last or skipped_lines is not None or text.endswith(b"\n"):
            yield text, len(text)
        else:  # more records follow on the same line
            yield RawRecords([1], [text + b"\n"]), len(text)


def _split_records(splitter: JsonSplitter, enough: int) -> Iterator[tuple[RawRecords, int]]:
    raw_records = splitter.raw_records()
    while True:
        lines, texts, faults, size = [], [], [], 0
        for line, raw in raw_records:
            if isinstance(raw, bytes):
                lines.append(line)
                texts.append(raw)
                size += len(raw)
            else:
                faults.append((line, raw))
            if (size := size + _RAW_RECORD_OVERHEAD) >= enough:
                break
        if not size:
            return
        yield RawRecords(lines, texts, faults, limit=splitter.limit), size


class Encoding(Enum):
    """What a batch holds."""

    TEXT = auto()
    PROTOBUF = auto()


class TraceBatch(NamedTuple):
    """Some documents of one file. In protobuf, the messages take the place of lines."""

    path: str
    first_line: int
    encoding: Encoding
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
        is_open = not document.endswith(b"\n") or re.match(_OPENING_LINE, document)
        return self.is_last and bool(is_open) and self.parts[-1].endswith(document)

    def documents(self) -> Iterator[tuple[int, bytes]]:
        """Yield each document with the line on which it begins."""
        if self.encoding is Encoding.PROTOBUF:
            yield from enumerate(self.parts, self.first_line)
            return
        line = self.first_line
        for part in self.parts:
            for text in re.findall(_DOCUMENT, part):
                yield line, text
                line += text.count(b"\n")


def batches_of(source: Source) -> Iterator[tuple[TraceBatch, int]]:
    """Yield a file's batches, each with the bytes of the file that have been read so far."""
    with opened(source) as file:
        done = 0
        for batch in _batches(source.name, blocks_of(file)):
            done = file.tell() if source.size else done + batch.size
            yield batch, done


def first_document(source: Source) -> bytes:
    """Return a file's first line or message, if it has one."""
    return next((text for batch, _ in batches_of(source) for _, text in batch.documents()), b"")


def _batches(path: str, stored: Blocks) -> Iterator[TraceBatch]:
    decoder = Decoder()
    head, blocks = peek(decoder.decompress(stored))
    broken: list[BrokenFrame] = []
    if has_compressed_messages(head):
        head, blocks = peek(_unpacked_messages(blocks, decoder, broken))
    batches = _messages(path, blocks) if is_protobuf(head) else _documents(path, as_utf8(blocks))
    last_line = yield from batches
    if decoder.damage:
        yield TraceBatch(path, last_line, Encoding.TEXT, [], f"{decoder.damage}; the rest is lost")
    yield from (TraceBatch(path, last_line, Encoding.TEXT, [], *frame) for frame in broken)


def _documents(path: str, blocks: Blocks) -> Generator[TraceBatch, None, int]:
    line = 1
    for part in _cut(blocks, sizes.BATCH_BYTES, MAX_DOCUMENT_BYTES, _BETWEEN_DOCUMENTS):
        if part.skipped_lines is None:
            yield TraceBatch(path, line, Encoding.TEXT, [part.text], is_last=part.is_last)
            line += part.text.count(b"\n")
        else:
            yield TraceBatch(path, line, Encoding.TEXT, [], _OVER_THE_LIMIT)
            line += part.skipped_lines
    return line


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
        if head.startswith(b"{"):
            yield b"\n"


def _messages(path: str, blocks: Blocks) -> Generator[TraceBatch, None, int]:
    number, size = 1, 0
    messages: list[bytes] = []
    for frame in frames(blocks, MAX_DOCUMENT_BYTES):
        if isinstance(frame, BrokenFrame):
            yield TraceBatch(path, number + len(messages), Encoding.PROTOBUF, [], *frame)
            break
        messages.append(frame)
        if (size := size + len(frame)) >= sizes.BATCH_BYTES:
            yield TraceBatch(path, number, Encoding.PROTOBUF, messages)
            number, size, messages = number + len(messages), 0, []
    yield TraceBatch(path, number, Encoding.PROTOBUF, messages)
    return number + len(messages)
