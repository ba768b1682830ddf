"""Opens a ledger whole or not at all, and refuses summaries that this run could not extend."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ecp_tools.api.run import Run, describe
from ecp_tools.checks.options import ScanOptions
from ecp_tools.checks.summaries import Located, histories
from ecp_tools.ledger.files import locked
from ecp_tools.ledger.old_memory import Memory, adopt_next_memory, opened_memory
from ecp_tools.ledger.old_saving import back_up, save_update
from ecp_tools.ledger.outcome import Update
from ecp_tools.model import rules
from ecp_tools.model.errors import EcpError, InvalidValueError, explaining_os_errors
from ecp_tools.model.findings import Problem
from ecp_tools.model.rules import Severity
from ecp_tools.model.text import counted
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import Histories, OwnSummary, checksum_of, lines_by_key
from ecp_tools.protocol.summary_json import require_known_format
from ecp_tools.reading.discovery import discover
from ecp_tools.reading.files import Source, StrPath, descriptor_named_by


class Ledger(NamedTuple):
    """A ledger's summaries, by agent and with their places."""

    histories: Histories
    entries: Sequence[Located]
    is_damaged: bool = False


class OpenLedger:
    """A ledger and its memory as they were, while this run alone may update them."""

    def __init__(
        self, path: StrPath, sources: list[Source], ledger: Ledger, memory: Memory
    ) -> None:
        self.path, self.sources, self.memory = path, sources, memory
        self.histories, self.entries = ledger.histories, ledger.entries
        self.saved: Histories | None = None
        self.backup: Path | None = None

    def save(self, update: Update) -> None:
        """Store an update, after a backup if it may lose records."""
        if update.tally.dropped or update.tally.may_have_dropped_more:
            self.backup = back_up(self.path)
        has_new_lines = not self.sources or update.histories != self.histories
        save_update(self.path, update, has_new_lines=has_new_lines)
        self.saved = update.histories


EMPTY_LEDGER = Ledger({}, ())


def require_ledger_path(path: StrPath) -> bool:
    """Refuse a path that cannot be a ledger's, and say whether there is a file at it."""
    with explaining_os_errors(f"read {os.fspath(path)}"):
        exists, is_stream = _exists(path), descriptor_named_by(path) is not None
    if Path(path) == Path("-") or is_stream or (exists and not Path(path).is_file()):
        raise InvalidValueError(f"a ledger is a file, which {os.fspath(path)!r} is not")
    return exists


def _exists(path: StrPath) -> bool:
    """Raise for a path that cannot be looked at, which `Path.exists` may take for a missing one."""
    try:
        Path(path).stat()
    except FileNotFoundError:
        return False
    return True


@contextmanager
def opened_for_update(path: StrPath, run: Run) -> Iterator[OpenLedger]:
    """Lock and read a ledger, which need not exist yet.

    Read the logs within the block too, or a slow run would contradict a quicker, later one.
    """
    with locked(path):
        sources = discover(Path(path)) if Path(path).exists() else []
        old = read_ledger(sources, run) if sources else EMPTY_LEDGER
        checksum = checksum_of(entry.summary for entry in old.entries)
        adopt_next_memory(path, checksum)
        with opened_memory(path, checksum, lines_by_key(old.histories)) as memory:
            yield (ledger := OpenLedger(path, sources, old, memory))
        if ledger.saved is not None:
            adopt_next_memory(path, checksum_of(chain.from_iterable(ledger.saved.values())))


def read_ledger(sources: list[Source], run: Run, *, may_be_damaged: bool = False) -> Ledger:
    """Read all of a ledger's summaries or raise, since a line that was skipped would be lost."""
    log = run.log.empty_copy(never_ignoring=rules.CONFLICTING_ID)
    with run.scan(sources, ScanOptions(tolerate_scores="external"), log) as scan:
        known = histories(scan.summaries, log)
    name = describe(sources)
    if scan.records:
        raise EcpError(f"found action records in {name}, which should be a ledger of summaries")
    run.log.merge(log)
    is_damaged = bool(log.by_severity[Severity.ERROR] or scan.left_out)
    if is_damaged and not may_be_damaged:
        raise run.refusal(
            f"the ledger {name} is damaged, and was left as it is. Restore a backup, or fix "
            "those lines"
        )
    for entry in scan.summaries:
        require_known_format(entry.summary)
    return Ledger(known, scan.summaries, is_damaged)


def groupings_of(known: Histories) -> set[Grouping]:
    """Return the options with which this package made these summaries."""
    summaries = chain.from_iterable(known.values())
    return {summary.grouping for summary in summaries if isinstance(summary, OwnSummary)}


def excluded_flags(known: Histories) -> tuple[str, ...]:
    """Return the flags whose records these summaries leave out."""
    return tuple(sorted({flag for each in groupings_of(known) for flag in each.exclude_flags}))


def require_grouping(grouping: Grouping, stated: set[Grouping], whose: str) -> None:
    """Refuse to mix sessions that were cut in different ways."""
    if len(stated) > 1:
        raise EcpError(
            f"{whose} were made with both `{min(stated)}` and `{max(stated)}`, so no records can "
            "be added to them. Keep each kind in a ledger of its own"
        )
    if others := stated - {grouping}:
        raise EcpError(
            f"{whose} were made with `{min(others)}`, but this run has `{grouping}`. To go on with "
            f"them, use exactly `{min(others)}`, and take any other such option out of the "
            "settings. To group records in the new way, start a second ledger, and keep the "
            "first for its history"
        )


def warn_of_missing_records(
    lacking: Mapping[str, int], entries: Iterable[Located], run: Run
) -> None:
    """Log a warning at each summary whose first record was given without all of the others."""
    for summary, place in entries if lacking else ():
        if records := lacking.get(summary.id):
            message = (
                f"the input has this session's first record, but lacks {records:,} of its "
                f"{counted(summary.record_count, 'record')}"
            )
            run.log.add(Problem(rules.MISSING_RECORDS, None, message, topic=""), place)
