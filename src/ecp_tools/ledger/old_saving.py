"""Stores an update, in an order that leaves ledger and memory usable wherever it stops."""

import os
import shutil
from contextlib import ExitStack
from itertools import chain, count
from pathlib import Path

from ecp_tools.ledger.files import replace_file, staged, temporary_beside
from ecp_tools.ledger.old_memory import write_next_memory
from ecp_tools.ledger.outcome import Update
from ecp_tools.model.errors import explaining_os_errors
from ecp_tools.protocol.summaries import checksum_of, lines_by_key
from ecp_tools.reading.files import StrPath


def save_update(ledger: StrPath, update: Update, *, has_new_lines: bool) -> None:
    """Write both new files in full, and only then replace the ledger."""
    summaries = list(chain.from_iterable(update.histories.values()))
    lines = (f"{summary.to_json()}\n".encode() for summary in summaries)
    with explaining_os_errors(f"write {os.fspath(ledger)}"), ExitStack() as stack:
        new_ledger = stack.enter_context(staged(ledger, lines)) if has_new_lines else None
        by_key = lines_by_key(update.histories)
        write_next_memory(ledger, checksum_of(summaries), by_key, update.remembered)
        if new_ledger:
            replace_file(new_ledger, ledger)


def back_up(ledger: StrPath) -> Path:
    """Copy a ledger to FILE.1.bak, or to the first such name that is free."""
    names = (Path(f"{os.path.realpath(ledger)}.{number}.bak") for number in count(1))
    backup = next(name for name in names if not os.path.lexists(name))
    with explaining_os_errors(f"write {backup}"), temporary_beside(ledger) as temporary:
        shutil.copyfile(ledger, temporary)
        replace_file(temporary, backup)
    return backup
