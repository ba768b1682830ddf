"""Opens the files that users name, and gives their content as UTF-8, however it is stored."""

import codecs
import glob
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, Literal, NamedTuple, TextIO, TypeAlias

from ecp_tools.model import sizes
from ecp_tools.model.errors import EcpError, InvalidValueError, explaining_os_errors

StrPath: TypeAlias = str | os.PathLike[str]
Blocks: TypeAlias = Iterator[bytes]

ZSTD_MODULE = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
HEAD_BYTES = 1 << 16
_UNPACKED_BYTES = 1 << 12  # few, since corrupt data takes the whole of a read with it
_MOST_LINKS = 40  # as many as Linux follows
# What is invalid in a wide encoding becomes invalid UTF-8, to be reported on its line.
_KEEP_INVALID = "ecp-tools-keep-invalid"
codecs.register_error(_KEEP_INVALID, lambda error: ("\udcff", error.end))


def each_path(paths: StrPath | Iterable[StrPath]) -> list[StrPath]:
    """Take a lone path for a list of one."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def user_path(path: StrPath) -> str:
    """Refuse an empty path, and expand `~`. A file that exists as typed is taken as typed."""
    if not (text := os.fspath(path)):
        raise InvalidValueError("a path is empty. Is a variable not set?")
    if "\0" in text:
        raise InvalidValueError(f"the path {text!r} has a NUL character")
    return text if os.path.lexists(text) else os.path.expanduser(text)  # noqa: PTH111


def is_pattern(path: str) -> bool:
    """Say whether a path has wildcards, and is not itself the name of a file."""
    return any(wildcard in path for wildcard in "*?[") and not os.path.lexists(path)


def matches_of(pattern: str) -> list[Path]:
    """Return what a pattern matches, in order of name. `**` stands for any depth of folders."""
    if not (matches := glob.glob(pattern, recursive=True)):  # noqa: PTH207 - it may be absolute
        raise EcpError(f"cannot read {pattern}: no file matches this pattern")
    return sorted(map(Path, matches))


def descriptor_named_by(path: StrPath) -> int | None:
    """Return the open file that a path such as /dev/stdout stands for, if it stands for one."""
    present, descriptors = Path(path), os.path.realpath("/dev/fd")
    for _ in range(_MOST_LINKS):
        folder = os.path.realpath(present.parent)
        if folder == descriptors and present.name.isdecimal():
            return int(present.name)
        if not present.is_symlink():
            break
        present = Path(folder, present.readlink())
    return None


class Source(NamedTuple):
    """One file, standard input, or the records that were given in memory."""

    name: str
    size: int | None
    """None for a pipe, which can be read only once and from its start."""
    identity: tuple[int, int] | str | None
    content: bytes | BinaryIO | None = None
    """The records that were given in memory or made of traces, as JSON Lines."""
    is_trace: bool = False


STDIN = Source("<stdin>", None, None)


def excluding(sources: list[Source], others: list[Source]) -> list[Source]:
    """Return the sources that are not among the others, under whatever name."""
    identities = {other.identity for other in others}
    # Another run may have replaced a ledger between the listing and the lock.
    paths = {os.path.realpath(other.name) for other in others}
    return [
        source
        for source in sources
        if source.identity not in identities and os.path.realpath(source.name) not in paths
    ]


def total_size(sources: list[Source]) -> int | None:
    """Return the bytes of all sources, unless some come from a pipe."""
    sizes = [source.size for source in sources if source.size is not None]
    return sum(sizes) if len(sizes) == len(sources) else None


def identify_file(path: StrPath, status: os.stat_result) -> tuple[int, int] | str:
    """Return what all names of one file share. Some network drives have no inode numbers."""
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)


@contextmanager
def opened(source: Source) -> Iterator[BinaryIO]:
    """Open a source. Raise if the file has lost, by the block's end, what it had when listed."""
    with explaining_os_errors(f"read {source.name}"):
        if isinstance(source.content, bytes):
            yield io.BytesIO(source.content)
        elif source.content is not None:
            source.content.seek(0)
            yield source.content
        elif source == STDIN:
            if sys.stdin is None:
                raise EcpError("cannot read standard input: it is closed")
            with blocking(sys.stdin):
                yield sys.stdin.buffer
        else:
            with (path := _present_path(source)).open("rb") as file:
                yield file
                status = os.fstat(file.fileno())
            is_same = identify_file(path, status) == source.identity
            if source.size is not None and (not is_same or status.st_size < source.size):
                raise _rotated(source)


@contextmanager
def blocking(stream: TextIO | None) -> Iterator[None]:
    """Make a standard stream wait for the other end. A Node parent hands over ones that do not."""
    try:
        descriptor = stream.fileno() if stream and os.name == "posix" else None
    except io.UnsupportedOperation:  # it is in memory, and never has to wait
        descriptor = None
    if descriptor is None or os.get_blocking(descriptor):
        yield
        return
    os.set_blocking(descriptor, True)
    try:
        yield
    finally:
        os.set_blocking(descriptor, False)  # the parent shares this setting


def _present_path(source: Source) -> Path:
    """Return where a file is now. A rotation by renaming leaves it in its folder."""
    listed = Path(source.name)
    if source.size is None or _is_at(source, listed):
        return listed
    for sibling in listed.parent.iterdir():
        if _is_at(source, sibling):
            return sibling
    raise _rotated(source)


def _is_at(source: Source, path: Path) -> bool:
    return path.is_file() and identify_file(path, path.stat()) == source.identity


def _rotated(source: Source) -> EcpError:
    return EcpError(f"{source.name} was replaced or cut short while it was being read; run again")


class PackingError(Exception):
    """The rest of a file cannot be unpacked."""


class Compression(NamedTuple):
    """A format that can be read and written. Its module is imported when a file needs it."""

    name: str
    magic: bytes
    """A pattern for its first bytes."""
    suffixes: tuple[str, ...]
    module: str
    error: tuple[str, str]
    """The module and the name of the exception that corrupt data raises."""

    def open(self, file: "BinaryIO | _BlockFile", mode: Literal["rb", "wb"]) -> Any:
        """Wrap an open file. The same content is always written as the same bytes."""
        module = import_module(self.module)
        if self.name == "gzip":  # its header would hold a name and a time
            return module.GzipFile("", mode, fileobj=file, mtime=0)
        if self.name == "zstd" and mode == "rb":  # `zstd --long` needs more than the default
            longest_window = {module.DecompressionParameter.window_log_max: 31}
            return module.open(file, mode, options=longest_window)
        return module.open(file, mode)


_ZSTD_MAGIC = rb"\(\xb5/\xfd|[P-_]\*M\x18"  # pzstd begins with a skippable frame
COMPRESSIONS = (
    Compression("gzip", rb"\x1f\x8b", (".gz",), "gzip", ("zlib", "error")),
    Compression("zstd", _ZSTD_MAGIC, (".zst", ".zstd"), ZSTD_MODULE, (ZSTD_MODULE, "ZstdError")),
    Compression("xz", rb"\xfd7zXZ\0", (".xz",), "lzma", ("lzma", "LZMAError")),
    Compression("bzip2", rb"BZh\d(1AY&SY|\x17rE8P)", (".bz2",), "bz2", ("builtins", "OSError")),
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


def unpacked(head: bytes, blocks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the content of a file that starts with `head`. Raises `PackingError` at damage."""
    for magic, (name, command) in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise PackingError(f"the file is compressed with {name}, which `{command}` unpacks")
    if not (compression := _compression_of(head)):
        yield from blocks
        return
    stored, data = _BlockFile(blocks), f"the {compression.name} data"
    module, name = compression.error
    try:
        with compression.open(stored, "rb") as file:
            yield from iter(partial(file.read1, _UNPACKED_BYTES), b"")
    except EOFError as error:
        raise PackingError(f"{data} is cut off") from error
    except (OSError, getattr(import_module(module), name)) as error:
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


class Decoder:
    """Unpacks a file's blocks, and notes whether they ended in damage."""

    def __init__(self) -> None:
        self.damage: str | None = None

    def decompress(self, blocks: Blocks) -> Blocks:
        """Return a file's content in blocks, whether it is compressed or not."""
        head, blocks = peek(blocks)
        try:
            yield from unpacked(head, blocks)
        except PackingError as error:
            self.damage = str(error)


def blocks_of(file: BinaryIO) -> Blocks:
    """Return the rest of an open file, in blocks."""
    return iter(partial(file.read, sizes.BLOCK_BYTES), b"")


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
        for block in as_utf8(Decoder().decompress(blocks_of(file))):
            text += block
            if len(text) > limit + len(codecs.BOM_UTF8):
                break
    return bytes(text.removeprefix(codecs.BOM_UTF8))


def is_plain_utf8(head: bytes) -> bool:
    """Say whether a file that starts like this needs no decoding, so any part can be read."""
    is_packed = _compression_of(head) or head.startswith(tuple(_OTHER_FORMATS))
    return not (is_packed or _wide_encoding(head) or _ends_lines_with_cr(head))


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
