"""Opens a file that was listed earlier, and notices if it has been rotated since."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

from ecp_tools.model.errors import EcpError, explaining_os_errors
from ecp_tools.reading.paths import StrPath


class Source(NamedTuple):
    """One file, standard input, or the records that were given in memory."""

    name: str
    size: int | None
    """None for a pipe, which can be read only once and from its start."""
    identity: tuple[int, int] | str | None
    content: bytes | None = None
    """The records that were given in memory, as JSON Lines."""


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
        if source.content is not None:
            yield io.BytesIO(source.content)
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
