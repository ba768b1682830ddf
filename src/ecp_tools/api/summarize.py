"""Provides `ecp summarize` as a function."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import Unpack

from ecp_tools.api.inputs import SessionOptions, SessionRun
from ecp_tools.api.ledgers import (
    EMPTY_LEDGER,
    Ledger,
    OpenLedger,
    groupings_of,
    opened_for_update,
    require_grouping,
    require_ledger_path,
    warn_of_missing_records,
)
from ecp_tools.api.run import Result, describe
from ecp_tools.api.validate import load_keys
from ecp_tools.checks.scan import Scan
from ecp_tools.ledger.old_memory import Memory
from ecp_tools.ledger.old_updating import update_histories
from ecp_tools.ledger.outcome import Update
from ecp_tools.ledger.update import UpdateOptions
from ecp_tools.model.actions import DEFAULT_SETTLE
from ecp_tools.model.errors import EcpError, InvalidValueError
from ecp_tools.model.not_counted import MemoryState, RecordTally
from ecp_tools.model.times import duration_ms
from ecp_tools.protocol.signatures import Keyring
from ecp_tools.protocol.summaries import Histories, SessionSummary
from ecp_tools.reading.discovery import Paths
from ecp_tools.reading.files import StrPath, excluding, user_path
from ecp_tools.reading.inputs import find_inputs


@dataclass(frozen=True, slots=True, kw_only=True)
class SummaryResult(Result):
    """The summaries by agent and time (with a ledger, all that it holds), and what changed."""

    summaries: tuple[SessionSummary, ...] = field(repr=False)
    added: int
    extended: int
    rebuilt: int
    unchanged: int
    pooled: int = 0
    """The new or changed summaries that had too many names, and so pool the rarest."""
    backup: Path | None = None
    """The copy of the old ledger, if a rebuild dropped records or may have."""
    is_new_ledger: bool = False
    """Whether the ledger had no history before this run."""

    @property
    def ok(self) -> bool:
        """Say whether the records agree with the ledger, if there is one."""
        return not self.conflicts


def summarize(
    paths: Paths,
    *,
    ledger: StrPath | None = None,
    rebuild: bool = False,
    settle: timedelta = DEFAULT_SETTLE,
    keys: Iterable[StrPath] = (),
    **options: Unpack[SessionOptions],
) -> SummaryResult:
    """Fold action records into linked summaries, and bring `ledger` up to date if given.

    The ledger remembers each agent's records for `settle` before its newest one. With `keys`, a
    record that none of them signed is an error. Raises `InvalidInputError`, and writes nothing,
    if the input or the ledger has errors.
    """
    run = SessionRun(options)
    settle_ms = duration_ms("settle", settle)
    trusted = load_keys(keys)
    checks = run.checks._replace(keyring=Keyring(trusted) if trusted else None)
    if ledger is None:
        if rebuild:
            raise InvalidValueError(
                "--rebuild recomputes a ledger's sessions, so it needs --ledger"
            )
        with run.scan_input(run.take(find_inputs(paths)), checks) as scan:
            no_memory = Memory(MemoryState.MISSING, {})
            return summary_result(_checked_update(scan, EMPTY_LEDGER, no_memory, run), scan, run)
    require_ledger_path(ledger := user_path(ledger))
    sources = run.take(find_inputs(paths))
    with opened_for_update(ledger, run) as old:
        require_grouping(run.grouping, groupings_of(old.histories), f"the summaries in {ledger}")
        checks = checks._replace(keep_identities=bool(old.memory.sessions))
        with run.scan_input(excluding(sources, old.sources), checks) as scan:
            known = Ledger(old.histories, old.entries)
            update = _checked_update(scan, known, old.memory, run, settle_ms, rebuild=rebuild)
            old.save(update)
    return summary_result(update, scan, run, old)


def _checked_update(
    scan: Scan,
    old: Ledger,
    memory: Memory,
    run: SessionRun,
    settle_ms: int | None = None,
    *,
    rebuild: bool = False,
) -> Update:
    """Compute the update, and raise if it must not be stored."""
    run.require_usable_input()
    run.require_no_failing_warnings()
    options = UpdateOptions(run.grouping, run.latest_ts, memory.is_in_use, settle_ms, rebuild)
    update = update_histories(scan, old.histories, memory.sessions, options, run.agents)
    warn_of_missing_records(update.lacking, old.entries, run)
    run.require_no_failing_warnings()
    run.require_agents(run.agents, update.agents_given)
    has_summaries = not update.agents_given.isdisjoint(update.histories)
    has_remarks = update.conflicts or update.tally != RecordTally()
    lack = f"no action records to summarize in {describe(scan.sources)}"
    run.require_some(has_summaries or has_remarks, lack)
    require_distinct_ids(update.histories)
    return update


def summary_result(
    update: Update, scan: Scan, run: SessionRun, ledger: OpenLedger | None = None
) -> SummaryResult:
    """Describe an update, of a ledger if one is given."""
    had_history = ledger and (ledger.entries or ledger.memory.state is not MemoryState.MISSING)
    summaries = tuple(chain.from_iterable(update.histories.values()))
    return SummaryResult(
        summaries=summaries,
        added=update.added,
        extended=update.extended,
        rebuilt=update.rebuilt,
        unchanged=len(summaries) - update.added - update.extended - update.rebuilt,
        is_new_ledger=ledger is not None and not ledger.entries,
        findings=run.log.findings(),
        pooled=update.pooled,
        not_counted=replace(
            run.not_counted(scan),
            conflicts=update.conflicts,
            tally=update.tally,
            summaries_in_input=len(scan.summaries),
            memory=ledger.memory.state if ledger and had_history else None,
            excluded_flags=run.grouping.exclude_flags,
        ),
        backup=ledger.backup if ledger else None,
    )


def require_distinct_ids(histories: Histories) -> None:
    """Ruling 15 joins a name and a time with nothing between, so two pairs can read alike."""
    owners: dict[str, SessionSummary] = {}
    for summary in chain.from_iterable(histories.values()):
        if (owner := owners.setdefault(summary.id, summary)) is not summary:
            names = (
                repr(each.agent) if each.agent else "no named agent" for each in (owner, summary)
            )
            raise EcpError(
                f"sessions of {' and of '.join(names)} would both get the id {summary.id}; keep "
                "them in separate ledgers, with --agent"
            )
