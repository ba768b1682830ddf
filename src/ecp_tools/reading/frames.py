"""Splits a stream of OTLP protobuf into messages, so that no file has to be parsed whole."""

from collections.abc import Iterator
from typing import NamedTuple

from ecp_tools.reading.streams import Blocks

_FIRST_FIELD = 0x0A  # the tag of `resource_spans`, with which every request begins
_SECOND_FIELD = 0x12  # no text has this byte, and every request does
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_PREFIX_BYTES = 4
_LONGEST_HEADER = 6


class BrokenFrame(NamedTuple):
    """Why no more messages can be found."""

    cause: str
    is_unfinished: bool = False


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
