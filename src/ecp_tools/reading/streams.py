"""Turns stored bytes into blocks of UTF-8, undoing compression and wide encodings."""

import codecs
import json
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeAlias

from ecp_tools.model import sizes
from ecp_tools.model.errors import explaining_os_errors
from ecp_tools.reading.compression import PackingError, is_packed, unpacked

Blocks: TypeAlias = Iterator[bytes]

HEAD_BYTES = 1 << 16
# What is invalid in a wide encoding becomes invalid UTF-8, to be reported on its line.
_KEEP_INVALID = "ecp-tools-keep-invalid"
codecs.register_error(_KEEP_INVALID, lambda error: ("\udcff", error.end))


class Decoder:
    """Turns a file's blocks into UTF-8, and notes whether they ended in damage."""

    def __init__(self) -> None:
        self.damage: str | None = None

    def decode(self, blocks: Blocks) -> Blocks:
        """Return a file's text in blocks, whatever its compression, encoding and line ends."""
        return as_utf8(self.decompress(blocks))

    def decompress(self, blocks: Blocks) -> Blocks:
        """Return a file's content in blocks, whether it is compressed or not."""
        head, blocks = peek(blocks)
        try:
            yield from unpacked(head, blocks)
        except PackingError as error:
            self.damage = str(error)


def as_utf8(blocks: Blocks) -> Blocks:
    """Return a text in UTF-8, whatever its encoding and line ends."""
    head, blocks = peek(blocks)
    if encoding := _wide_encoding(head):
        texts = codecs.iterdecode(blocks, encoding, _KEEP_INVALID)
        head, blocks = peek(text.encode("utf-8", "surrogatepass") for text in texts)
    if _ends_lines_with_cr(head):
        return (block.replace(b"\r", b"\n") for block in blocks)
    return blocks


def read_text(path: str | Path, limit: int) -> bytes:
    """Return a small file's text in UTF-8, or so much of it as shows that it is over `limit`."""
    text = bytearray()
    with explaining_os_errors(f"read {path}"), Path(path).open("rb") as file:
        for block in Decoder().decode(iter(partial(file.read, sizes.BLOCK_BYTES), b"")):
            text += block
            if len(text) > limit + len(codecs.BOM_UTF8):
                break
    return bytes(text.removeprefix(codecs.BOM_UTF8))


def is_plain_utf8(head: bytes) -> bool:
    """Say whether a file that starts like this needs no decoding, so any part can be read."""
    return not (is_packed(head) or _wide_encoding(head) or _ends_lines_with_cr(head))


def peek(blocks: Blocks) -> tuple[bytes, Blocks]:
    """Return the first bytes, and all the blocks again."""
    head = bytearray()
    for block in blocks:
        head += block
        if len(head) >= HEAD_BYTES:
            break
    return bytes(head[:HEAD_BYTES]), chain([bytes(head)], blocks)


def _wide_encoding(head: bytes) -> str | None:
    encoding = json.detect_encoding(head)
    # Without a byte order mark, the NUL bytes of a truncated log can look like a wide encoding.
    start = head[:8].decode(encoding, "replace")[:2]
    is_doubtful = encoding.endswith(("-le", "-be")) and ("\0" in start or not start.isascii())
    return None if encoding.startswith("utf-8") or is_doubtful else encoding


def _ends_lines_with_cr(head: bytes) -> bool:
    return b"\r" in head[:-1] and b"\n" not in head
