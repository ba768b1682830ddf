"""Opens compressed files with the standard library, and says why one cannot be read to its end."""

import re
import sys
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pkgutil import resolve_name
from typing import Any, BinaryIO, Literal, NamedTuple

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_UNPACKED_BYTES = 1 << 12  # few, since corrupt data takes the whole of a read with it


class PackingError(Exception):
    """The rest of a file cannot be unpacked."""


class Compression(NamedTuple):
    """A format that can be read and written. Its module is imported when a file needs it."""

    name: str
    magic: bytes
    """A pattern for its first bytes."""
    suffixes: tuple[str, ...]
    module: str
    error: str
    """The exception that corrupt data raises."""

    def open(self, file: "BinaryIO | _BlockFile", mode: Literal["rb", "wb"]) -> Any:
        """Wrap an open file. The same content is always written as the same bytes."""
        module = import_module(self.module)
        if self.name == "gzip":  # its header would hold a name and a time
            return module.GzipFile("", mode, fileobj=file, mtime=0)
        if self.name == "zstd" and mode == "rb":  # `zstd --long` needs more than the default
            longest_window = {module.DecompressionParameter.window_log_max: 31}
            return module.open(file, mode, options=longest_window)
        return module.open(file, mode)


COMPRESSIONS = (
    Compression("gzip", rb"\x1f\x8b", (".gz",), "gzip", "zlib:error"),
    # pzstd begins with a skippable frame.
    Compression(
        "zstd", rb"\(\xb5/\xfd|[P-_]\*M\x18", (".zst", ".zstd"), _ZSTD, f"{_ZSTD}:ZstdError"
    ),
    Compression("xz", rb"\xfd7zXZ\0", (".xz",), "lzma", "lzma:LZMAError"),
    Compression("bzip2", rb"BZh\d(1AY&SY|\x17rE8P)", (".bz2",), "bz2", "builtins:OSError"),
)
_OTHER_FORMATS = {
    b"PK\x03\x04": ("zip", "unzip"),
    b"\x04\x22\x4d\x18": ("lz4", "lz4 -d"),
    b"7z\xbc\xaf\x27\x1c": ("7-Zip", "7z x"),
    b"\x1f\x9d": ("compress", "gzip -d"),
}
"""Those that are not read, each with the command that unpacks it."""


def compression_named_by(path: str) -> Compression | None:
    """Return the format that a file's suffix asks for."""
    return next((each for each in COMPRESSIONS if path.lower().endswith(each.suffixes)), None)


def is_packed(head: bytes) -> bool:
    """Say whether a file that starts like this is compressed, in any format."""
    return bool(_compression_of(head)) or head.startswith(tuple(_OTHER_FORMATS))


def unpacked(head: bytes, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the content of a file that starts with `head`. Raises `PackingError` at damage."""
    for magic, (name, command) in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise PackingError(f"the file is compressed with {name}, which `{command}` unpacks")
    if not (compression := _compression_of(head)):
        yield from blocks
        return
    stored, data = _BlockFile(blocks), f"the {compression.name} data"
    try:
        with compression.open(stored, "rb") as file:
            yield from iter(partial(file.read1, _UNPACKED_BYTES), b"")
    except EOFError as error:
        raise PackingError(f"{data} is cut off") from error
    except (OSError, resolve_name(compression.error)) as error:
        if getattr(error, "errno", None):  # the fault is the disk's, and not the data's
            raise
        raise PackingError(f"{data} is corrupt") from error
    # The openers of xz and bzip2 stop without a word at what they do not understand.
    if not stored.was_read_past_its_end:
        raise PackingError(f"{data} is corrupt, or other data follows it")


def _compression_of(head: bytes) -> Compression | None:
    return next((each for each in COMPRESSIONS if re.match(each.magic, head)), None)


class _BlockFile:
    """Lends blocks to an opener. They may come from a pipe, which cannot be wound back."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._pending = filter(None, blocks), bytearray()
        self.was_read_past_its_end = False

    def read(self, size: int) -> bytes:
        while len(self._pending) < size and (block := next(self._blocks, None)):
            self._pending += block
        data = bytes(self._pending[:size])
        del self._pending[:size]
        self.was_read_past_its_end = not data
        return data
