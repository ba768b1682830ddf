"""Cuts a file of traces into batches of whole documents, which any process can read apart."""

import re
from collections.abc import Generator, Iterator
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from ecp_tools.model import sizes
from ecp_tools.reading.frames import BrokenFrame, frames, has_compressed_messages, is_protobuf
from ecp_tools.reading.sources import Source, opened
from ecp_tools.reading.streams import Blocks, Decoder, as_utf8, peek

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
    batches = _messages(path, blocks) if is_protobuf(head) else _lines(path, as_utf8(blocks))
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


def _lines(path: str, blocks: Blocks) -> Generator[Batch, None, int]:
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
