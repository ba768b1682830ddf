"""Reads the input of the commands that take logs, traces and ledgers, and holds their options."""

import math
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, get_args

from ecp_tools.api.run import CommandRun, Options, as_tuple, name_of_input
from ecp_tools.checks.records import InvalidDetails, ScanOptions
from ecp_tools.checks.scan import Scan
from ecp_tools.checks.summaries import histories
from ecp_tools.model import rules
from ecp_tools.model.actions import Cache
from ecp_tools.model.errors import EcpError, InvalidValueError, explaining_os_errors
from ecp_tools.model.events import GivenEvents, Timeline, read_events
from ecp_tools.model.not_counted import NotCounted
from ecp_tools.model.rules import Severity
from ecp_tools.model.times import DAY_MS, MILLISECOND
from ecp_tools.protocol.sessions import DEFAULT_IDLE_GAP_MS, By, Grouping
from ecp_tools.protocol.summaries import Histories
from ecp_tools.protocol.summary_json import require_known_format
from ecp_tools.reading.discovery import Input, Paths, each_of
from ecp_tools.reading.file_kinds import MEMORY_SUFFIX
from ecp_tools.reading.files import Source, StrPath, descriptor_named_by, user_path
from ecp_tools.reading.inputs import find_inputs, holds_traces

if TYPE_CHECKING:
    from ecp_tools.importing.pipeline import Spool
    from ecp_tools.ledger.traces import StoredTraces

COLLECT_ACTIONS = ScanOptions(collect_actions=True)
_IMPORTED = "<records of traces>"


class InputOptions(Options, total=False):
    """The keyword arguments of every function that takes traces beside logs."""

    agent_name: str | None
    agent_from: str | None
    estimate_cost: bool


class SessionOptions(InputOptions, total=False):
    """The keyword arguments of every function that folds records into sessions."""

    by: By | None
    idle_gap: timedelta | None
    exclude_flags: Iterable[str]
    agents: Iterable[str]
    skip_invalid: bool
    count_partly: bool


class Inputs(NamedTuple):
    """What the paths of a command stand for."""

    sources: list[Source]
    other_ledgers: list[str]
    """The ledgers whose memory was named, so that their rows are input."""


class InputRun(CommandRun):
    """A run that takes traces beside logs."""

    def __init__(
        self, options: InputOptions, names: frozenset[str] = InputOptions.__optional_keys__
    ) -> None:
        super().__init__(options, names)
        self.import_options = (
            options.get("agent_name"),
            options.get("agent_from"),
            options.get("estimate_cost", False),
        )
        self.has_traces = False
        """Whether the input had traces. They give no records if a ledger has them all."""
        self._not_imported = NotCounted()

    @contextmanager
    def scan_input(
        self,
        sources: list[Source],
        options: ScanOptions,
        *,
        cache: Cache | None = None,
        stored: "StoredTraces | None" = None,
    ) -> Iterator[Scan]:
        """Scan the logs among the sources, and with them the records of the traces.

        With `stored`, those are the records that are new to a ledger's traces, or have changed.
        """
        traces = [source for source in sources if holds_traces(source)]
        are_traces = set(traces)
        logs = [source for source in sources if source not in are_traces]
        records = self._import(traces, stored, has_logs=bool(logs)) if traces else None
        imported = [records.as_source(_IMPORTED)] if records else []
        with self.scan([*logs, *imported], options, cache=cache) as scan:
            yield scan

    def _import(
        self, traces: list[Source], stored: "StoredTraces | None", *, has_logs: bool
    ) -> "Spool":
        # A run over logs alone should not pay for the readers of traces.
        from ecp_tools.importing.calls import what_was_skipped
        from ecp_tools.importing.in_flight import InFlight
        from ecp_tools.importing.pipeline import Spool, importing
        from ecp_tools.importing.records import ImportOptions

        options = ImportOptions(*self.import_options)
        options.require_valid()
        with importing(options, self.log, self.jobs) as run:
            run.read(traces, self.progress, stored.store if stored else None)
            in_flight = InFlight(run.tables, self.latest_ts)
            records = Spool(stored.update(run, in_flight) if stored else run.lines(in_flight))
        self.has_traces = True
        self.other_files += tuple(run.other_files)
        self._not_imported = run.not_counted()
        has_calls = run.writer.written or run.in_flight or run.has_known_batches
        lack = f"no model calls or tool calls in {name_of_input(traces)}"
        found = what_was_skipped(run.skipped, {}) or "nothing"
        self.require_some(has_calls or has_logs or self.errors, f"{lack}; found {found}")
        return records

    def not_counted(self, scan: Scan | None = None) -> NotCounted:
        """Return what the options, the import of traces and a scan left out."""
        others = super().not_counted(scan)
        return replace(
            self._not_imported,
            skipped=others.skipped,
            omissions=others.omissions,
            untied_scores=others.untied_scores,
            ignored=others.ignored,
        )


class SessionRun(InputRun):
    """A run that folds records into sessions."""

    def __init__(self, options: SessionOptions) -> None:
        super().__init__(options, SessionOptions.__optional_keys__)
        self.agents = as_tuple(options.get("agents", ()))
        self.skip_invalid = options.get("skip_invalid", False)
        invalid_details: InvalidDetails = "count" if options.get("count_partly") else "leave out"
        self.checks = COLLECT_ACTIONS._replace(invalid_details=invalid_details)
        by, idle_gap = options.get("by"), options.get("idle_gap")
        excluded = tuple(sorted(set(as_tuple(options.get("exclude_flags", ())))))
        if by is not None and by not in get_args(By):
            raise InvalidValueError(f"by must be one of {', '.join(get_args(By))}; got {by!r}")
        if idle_gap is not None and not (
            isinstance(idle_gap, timedelta) and idle_gap >= MILLISECOND
        ):
            raise InvalidValueError(f"idle_gap must be a duration of 1 ms or more; got {idle_gap}")
        # Days know no idle gap, so it must not make two ledgers by day differ.
        gap_ms = idle_gap // MILLISECOND if idle_gap and by != "day" else DEFAULT_IDLE_GAP_MS
        self.grouping = Grouping(by or "session", gap_ms, excluded)
        self.chose_grouping = bool(by or idle_gap or excluded)

    def timeline_of(self, events: GivenEvents, until: float = math.inf) -> Timeline:
        """Return the events that hold by a time, or by now, and follow their renames from here."""
        timeline = Timeline(read_events(events), today=int(min(self.latest_ts, until)) // DAY_MS)
        self.present_name = timeline.name_of
        return timeline

    def find(self, paths: Paths, *, with_batches: bool = False) -> Inputs:
        """Find the files to read, and the ledgers whose rows to take."""
        others: list[Input] = []
        ledgers = []
        for each in each_of(paths):
            path = Path(user_path(each)) if isinstance(each, str | os.PathLike) else None
            if path and path.suffix == MEMORY_SUFFIX and os.path.lexists(path):
                ledgers.append(os.fspath(path.with_suffix("")))
            else:
                others.append(each)
        return Inputs(self.take(find_inputs(others, with_batches=with_batches)), ledgers)

    def require_usable_input(self) -> None:
        """Refuse an input with errors, unless the faulty records are to be left out."""
        if not self.skip_invalid:
            self.require_no_errors()

    def grouping_for(self, stated: Collection[Grouping], whose: str) -> Grouping:
        """Return the options that the run chose, or else those with which summaries were made."""
        grouping = min(stated) if stated and not self.chose_grouping else self.grouping
        require_grouping(grouping, stated, whose)
        return grouping


def require_grouping(grouping: Grouping, stated: Collection[Grouping], whose: str) -> None:
    """Refuse to mix sessions that were cut in different ways."""
    if len(stated) > 1:
        raise EcpError(
            f"{whose} were made with both `{min(stated)}` and `{max(stated)}`, so no records can "
            "be added to them. Keep each kind in a ledger of its own"
        )
    if stated and grouping not in stated:
        raise EcpError(
            f"{whose} were made with `{min(stated)}`, but this run has `{grouping}`. To go on with "
            f"them, use exactly `{min(stated)}`, and take any other such option out of the "
            "settings. To group records in the new way, start a second ledger, and give it the "
            "first one's FILE.memory as input"
        )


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


class CheckedLedger(NamedTuple):
    """A ledger's summaries."""

    histories: Histories
    is_damaged: bool


def read_ledger(
    sources: list[Source], run: CommandRun, *, may_be_damaged: bool = False
) -> CheckedLedger:
    """Read all of a ledger's summaries or raise, since a line that was skipped would be lost."""
    log = run.log.empty_copy(never_ignoring=rules.CONFLICTING_ID)
    with run.scan(sources, ScanOptions(tolerate_scores="external"), log) as scan:
        known = histories(scan.summaries, log)
    name = name_of_input(sources)
    if scan.records:
        raise EcpError(f"found action records in {name}, which should be a ledger of summaries")
    run.log.merge(log)
    is_damaged = bool(log.by_severity[Severity.ERROR] or scan.left_out)
    if is_damaged and not may_be_damaged:
        raise run.refusal(
            f"the ledger {name} is damaged, and was left as it is. Restore a backup, or fix "
            "those lines"
        )
    for summary in chain.from_iterable(known.values()):
        require_known_format(summary)
    return CheckedLedger(known, is_damaged)
