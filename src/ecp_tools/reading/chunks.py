"""Cuts sources into chunks that can be checked apart, in any process.

Where the cuts fall depends on the content alone, so results do not depend on the number of jobs.
"""

import io
import os
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO, NamedTuple, TypeAlias

from ecp_tools.model import rules, sizes
from ecp_tools.model.findings import Problem
from ecp_tools.reading.lines import LONGEST_LINE, runs_of_lines
from ecp_tools.reading.parsing import RawRecords, mentions_ecp
from ecp_tools.reading.sources import Source, opened
from ecp_tools.reading.splitter import JsonSplitter, limit_for, needs_splitting
from ecp_tools.reading.streams import (
    HEAD_BYTES,
    Blocks,
    Decoder,
    is_plain_utf8,
    peek,
)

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
