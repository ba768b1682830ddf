"""Gets the ledger that `ecp monitor` judges, after one pass that checks and counts any logs."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ecp_tools.api.inputs import COLLECT_ACTIONS, SessionRun, grouping_for
from ecp_tools.api.ledgers import (
    OpenLedger,
    groupings_of,
    opened_for_update,
    read_ledger,
    require_grouping,
    require_ledger_path,
    warn_of_missing_records,
)
from ecp_tools.api.run import describe
from ecp_tools.api.summarize import SummaryResult, require_distinct_ids, summary_result
from ecp_tools.api.validate import (
    ValidationResult,
    load_keys,
    reporting_links_meanwhile,
    validation_result,
)
from ecp_tools.checks.spilling import unpack_actions
from ecp_tools.checks.workers import Workers
from ecp_tools.ledger.old_memory import Memory, opened_memory
from ecp_tools.ledger.old_updating import update_histories
from ecp_tools.ledger.outcome import Update
from ecp_tools.ledger.update import UpdateOptions
from ecp_tools.model.actions import DEFAULT_SETTLE, Action
from ecp_tools.model.errors import EcpError, InvalidValueError
from ecp_tools.model.times import MILLISECOND
from ecp_tools.protocol.signatures import Keyring
from ecp_tools.protocol.summaries import (
    Histories,
    checksum_of,
    lines_by_key,
    lines_from,
    newest_record,
)
from ecp_tools.reading.discovery import discover
from ecp_tools.reading.files import Source, StrPath, excluding


class Intake(NamedTuple):
    """A ledger's histories, and what the logs of this run showed and added, if there were any."""

    histories: Histories
    workers: Workers
    lost_sessions: int
    """How many recent sessions the memory knew, and the ledger no longer holds."""
    save: Callable[[], None] = lambda: None
    """Stores the update. It is a step of its own, so that workers can judge meanwhile."""
    validation: ValidationResult | None = None
    update: SummaryResult | None = None

    @property
    def is_whole(self) -> bool:
        """Say whether the ledger has lost no session, and no record contradicts it."""
        return not self.lost_sessions and (self.update is None or self.update.ok)


class IntakeOptions(NamedTuple):
    """How logs are taken in."""

    init: bool
    keys: Iterable[StrPath]
    settle_ms: int
    agents: Collection[str]


@contextmanager
def read_only(ledger: StrPath, run: SessionRun, *, init: bool) -> Iterator[Intake]:
    """Read a ledger, and write nothing."""
    if init:
        raise InvalidValueError("--init starts a ledger from logs, so name them, or - for a pipe")
    _require_existence(ledger, init=False)
    known = read_ledger(discover(Path(ledger)), run).histories
    if run.chose_grouping:
        require_grouping(run.grouping, groupings_of(known), f"the summaries in {ledger}")
    with opened_recent_records(ledger, known) as memory:
        lost = _count_lost(memory, known, run)
    with Workers(run.jobs) as workers:
        yield Intake(known, workers, lost)


@contextmanager
def taking_in(
    sources: list[Source], ledger: StrPath, run: SessionRun, options: IntakeOptions
) -> Iterator[Intake]:
    """Check the logs, and count all of their valid records, with the ledger locked."""
    trusted = load_keys(options.keys)
    checks = COLLECT_ACTIONS._replace(
        keyring=Keyring(trusted) if trusted else None, check_links=True, invalid_details="count"
    )
    _require_existence(ledger, init=options.init)
    with opened_for_update(ledger, run) as old:
        _require_existence(ledger, init=options.init)  # another run may have held the lock
        if old.sources:
            run.require_some(
                old.entries, f"{ledger} is empty. Restore it, or remove it and use --init"
            )
        grouping = grouping_for(old.histories, run, f"the summaries in {ledger}")
        how = UpdateOptions(grouping, run.latest_ts, old.memory.is_in_use, options.settle_ms)
        checks = checks._replace(keep_identities=bool(old.memory.sessions))
        with run.scan_input(excluding(sources, old.sources), checks) as scan:
            lack = f"no action records in {describe(scan.sources)}"
            run.require_some(scan.records or scan.left_out, lack)
            with reporting_links_meanwhile(scan, run):
                remembered = old.memory.sessions
                update = update_histories(scan, old.histories, remembered, how, options.agents)
            warn_of_missing_records(update.lacking, old.entries, run)
            require_distinct_ids(update.histories)
            yield Intake(
                update.histories,
                scan.workers,
                _count_lost(old.memory, update.histories, run),
                partial(_save, old, update),
                validation_result(scan, run, len(trusted)),
                summary_result(update, scan, run, old),
            )


@contextmanager
def opened_recent_records(ledger: StrPath, histories: Histories) -> Iterator[Memory]:
    """Open the memory of a ledger that holds these histories."""
    checksum = checksum_of(chain.from_iterable(histories.values()))
    with opened_memory(ledger, checksum, lines_by_key(histories)) as memory:
        yield memory


def recent_actions(memory: Memory, agents: Collection[str]) -> Iterator[Action]:
    """Yield the remembered actions of some agents."""
    for key, session in memory.sessions.items():
        if key.agent in agents:
            yield from chain.from_iterable(map(unpack_actions, session.blocks))


def _save(ledger: OpenLedger, update: Update) -> None:
    if update.histories or ledger.sources:  # an empty ledger would refuse the next --init
        ledger.save(update)


def _count_lost(memory: Memory, histories: Histories, run: SessionRun) -> int:
    """Count the lost sessions. Old ones are not lost but archived, as those of a retired agent."""
    if not memory.lost:
        return 0
    lines = lines_by_key(histories)
    newest = newest_record(histories, run.latest_ts)
    recent = [(key, ts) for key, ts in memory.lost if ts >= newest - DEFAULT_SETTLE // MILLISECOND]
    return sum(not lines_from(lines.get(key, ()), ts) for key, ts in recent)


def _require_existence(ledger: StrPath, *, init: bool) -> None:
    """Refuse a lost ledger, and an `init` that could one day replace a lost one unnoticed."""
    exists = require_ledger_path(ledger)
    if exists and init:
        raise EcpError(
            f"{ledger} exists already. --init is for the first run alone, so take it out"
        )
    if not (exists or init):
        raise EcpError(
            f"there is no ledger at {ledger}. If it was lost, restore it; if this is the first "
            "run, add --init"
        )
