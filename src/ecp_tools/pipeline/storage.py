"""Writes files so that a reader, or a crash, finds the old content or the new and never half."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from ecp_tools.errors import EcpError, explaining_os_errors
from ecp_tools.reading.paths import StrPath

LOCK_WAIT_SECONDS = 600


def write_atomically(path: StrPath, blocks: Iterable[bytes]) -> None:
    """Replace a file's content, keeping its permissions. A name that ends in .gz is compressed."""
    with explaining_os_errors(f"write {os.fspath(path)}"):
        if Path(path).exists() and not Path(path).is_file():  # such as /dev/null
            with Path(path).open("wb") as device:
                device.writelines(blocks)
        else:
            with staged(path, blocks) as temporary:
                replace_file(temporary, path)


@contextmanager
def staged(path: StrPath, blocks: Iterable[bytes]) -> Iterator[Path]:
    """Write a file's new content to a temporary file, for `replace_file` to put in place."""
    with temporary_beside(path) as temporary:
        with temporary.open("wb") as file:
            _write(file, blocks, compress=os.path.realpath(path).lower().endswith(".gz"))
        yield temporary


@contextmanager
def temporary_beside(path: StrPath) -> Iterator[Path]:
    """Make an empty file that no one may read who may not read `path`, and remove it after."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    temporary.touch(exist_ok=False)
    try:
        if target.exists():
            temporary.chmod(stat.S_IMODE(target.stat().st_mode) | stat.S_IWUSR)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def replace_file(source: Path, path: StrPath) -> None:
    """Rename a finished file, in a way that survives a power cut."""
    target = Path(os.path.realpath(path))
    with source.open("rb+") as file:
        os.fsync(file.fileno())
    if target.exists():
        source.chmod(stat.S_IMODE(target.stat().st_mode))
    source.replace(target)
    _sync_folder(target.parent)


@contextmanager
def locked(path: StrPath) -> Iterator[None]:
    """Be the only updater of a file. The system releases the lock if the process dies."""
    from filelock import FileLock, Timeout  # slow to import, and only ledgers need it

    target = Path(os.path.realpath(path))
    with ExitStack() as stack:
        with explaining_os_errors(f"lock {os.fspath(path)}"):
            try:
                stack.enter_context(FileLock(f"{target}.lock", timeout=LOCK_WAIT_SECONDS))
            except Timeout:
                raise EcpError(
                    f"another run has been updating {os.fspath(path)} for {LOCK_WAIT_SECONDS} "
                    "seconds; try again when it has finished"
                ) from None
            _remove_leftovers(target)
        yield


def _write(file: BinaryIO, blocks: Iterable[bytes], *, compress: bool) -> None:
    if not compress:
        file.writelines(blocks)
        return
    import gzip

    # No name and no time in the header, so that the same content gives the same bytes.
    with gzip.GzipFile(filename="", mode="wb", fileobj=file, mtime=0) as compressed:
        compressed.writelines(blocks)


def _sync_folder(folder: Path) -> None:
    """Make the rename itself survive a power cut. Windows cannot open a folder."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove_leftovers(target: Path) -> None:
    """Under the lock, a temporary file can only be that of a run that was killed."""
    is_leftover = re.compile(rf"\.{re.escape(target.name)}\.[0-9a-f]{{8}}\.tmp").fullmatch
    for sibling in target.parent.iterdir():
        if is_leftover(sibling.name):
            sibling.unlink()
