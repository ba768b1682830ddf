"""Writes files so that a reader, or a crash, finds the old content or the new and never half."""

import errno
import logging
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from ecp_tools.model.errors import EcpError, explaining_os_errors
from ecp_tools.reading.file_kinds import MEMORY_SUFFIX
from ecp_tools.reading.files import StrPath, compression_named_by, descriptor_named_by

_logger = logging.getLogger(__name__)

LOCK_WAIT_SECONDS = 600


def memory_path(ledger: StrPath) -> Path:
    """Return where a ledger's memory is kept."""
    return Path(os.path.realpath(ledger) + MEMORY_SUFFIX)


def write_atomically(path: StrPath, blocks: Iterable[bytes]) -> None:
    """Replace a file's content, keeping its owner and mode. A name such as .gz is compressed."""
    with explaining_os_errors(f"write {os.fspath(path)}"):
        if (descriptor := descriptor_named_by(path)) is not None:
            # Opened by its name, a file that the shell appends to would be replaced.
            with open(descriptor, "wb", closefd=False) as stream:
                stream.writelines(blocks)
        elif Path(path).exists() and not Path(path).is_file():  # such as /dev/null
            with Path(path).open("wb") as device:
                device.writelines(blocks)
        else:
            with staged(path, blocks) as temporary:
                replace_file(temporary, path)


@contextmanager
def staged(path: StrPath, blocks: Iterable[bytes]) -> Iterator[Path]:
    """Write a file's new content to a temporary file, for `replace_file` to put in place."""
    with _temporary_beside(path) as temporary:
        compression = compression_named_by(os.path.realpath(path))
        with temporary.open("wb") as file, ExitStack() as stack:
            target = stack.enter_context(compression.open(file, "wb")) if compression else file
            target.writelines(blocks)
        yield temporary


@contextmanager
def _temporary_beside(path: StrPath) -> Iterator[Path]:
    """Make an empty file that no one may read who may not read `path`, and remove it after."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.name}.{os.urandom(4).hex()}.tmp")
    temporary.touch(exist_ok=False)
    try:
        share(temporary, like=target)
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def replace_file(source: Path, path: StrPath) -> None:
    """Rename a finished file, in a way that survives a power cut."""
    target = Path(os.path.realpath(path))
    sync(source)
    if target.exists():
        source.chmod(stat.S_IMODE(target.stat().st_mode))
    try:
        source.replace(target)
    except OSError as error:
        if error.errno not in (errno.EBUSY, errno.EXDEV):
            raise
        raise EcpError(
            f"cannot replace {os.fspath(path)}: it is mounted as a single file, and was left as it "
            "is. Mount the folder that holds it instead"
        ) from error
    _logger.info("wrote %s", target)
    sync(target.parent)


def sync(path: Path) -> None:
    """Make a file's content, or a folder's names, survive a power cut. Windows opens no folder."""
    if os.name == "posix" or path.is_file():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(folder: Path, *, like: StrPath) -> None:
    """Make a folder, unless it is there, for those who may use the file `like`."""
    if not folder.is_dir():
        folder.mkdir()
        share(folder, like=like)


def share(path: Path, *, like: StrPath) -> None:
    """Give a new file or folder the owner and the readers of another file, if that exists."""
    if (model := Path(like)).exists():
        _give_to_owner(model, path)
        mode = stat.S_IMODE(model.stat().st_mode) | stat.S_IWUSR
        may_enter = (mode & 0o444) >> 2 if path.is_dir() else 0
        path.chmod(mode | may_enter)


def free_backup_name(ledger: StrPath) -> Path:
    """Return FILE.1.bak, or the first such name that is not taken, nor that of its memory."""
    names = (Path(f"{os.path.realpath(ledger)}.{number}.bak") for number in count(1))
    return next(name for name in names if not (name.exists() or memory_path(name).exists()))


def back_up(ledger: StrPath) -> Path:
    """Copy a ledger, and return the copy's path."""
    backup = free_backup_name(ledger)
    with explaining_os_errors(f"write {backup}"), _temporary_beside(ledger) as temporary:
        shutil.copyfile(ledger, temporary)
        replace_file(temporary, backup)
    return backup


@contextmanager
def locked(path: StrPath) -> Iterator[None]:
    """Be the only updater of a file. The system releases the lock if the process dies."""
    from filelock import FileLock, Timeout  # slow to import, and only ledgers need it

    target = Path(os.path.realpath(path))
    _logger.info("taking the lock %s.lock", target)
    with ExitStack() as stack:
        with explaining_os_errors(f"lock {os.fspath(path)}"):
            try:
                stack.enter_context(FileLock(f"{target}.lock", timeout=LOCK_WAIT_SECONDS))
            except Timeout:
                raise EcpError(
                    f"another run has been updating {os.fspath(path)} for {LOCK_WAIT_SECONDS} "
                    "seconds; try again when it has finished"
                ) from None
            _give_to_owner(target, Path(f"{target}.lock"))
            _remove_leftovers(target)
        yield


def _give_to_owner(target: Path, new_file: Path) -> None:
    """Keep a run by root, or by a member of the group, from locking a file's owner out."""
    if os.name == "posix" and target.exists():
        status = target.stat()
        owner = status.st_uid if os.geteuid() == 0 else -1
        # Only root may give a file away, and some file systems refuse even that.
        with suppress(OSError):
            os.chown(new_file, owner, status.st_gid, follow_symlinks=False)


def _remove_leftovers(target: Path) -> None:
    """Under the lock, a temporary file can only be that of a run that was killed."""
    is_leftover = re.compile(rf"\.{re.escape(target.name)}\.[0-9a-f]{{8}}\.tmp").fullmatch
    for sibling in target.parent.iterdir():
        if is_leftover(sibling.name):
            sibling.unlink()
