"""Offers `ecp summarize` as a function."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from ecp_tools.api.inputs import (
    Inputs,
    SessionOptions,
    SessionRun,
    require_grouping,
    require_ledger_path,
)
from ecp_tools.api.run import Result, name_of_input
from ecp_tools.api.validate import load_keyring
from ecp_tools.checks.records import ScanOptions
from ecp_tools.checks.scan import Scan
from ecp_tools.ledger.summarizing import count_failures, summarize_scan
from ecp_tools.model.errors import InvalidValueError
from ecp_tools.model.not_counted import RecordTally
from ecp_tools.model.times import duration_ms
from ecp_tools.protocol.summaries import SessionSummary
from ecp_tools.reading.discovery import Paths
from ecp_tools.reading.files import StrPath, user_path

if TYPE_CHECKING:
    from ecp_tools.ledger.ledger import Ledger


@dataclass(frozen=True, slots=True, kw_only=True)
class SummaryResult(Result):
    """The summaries, and what the run did to a ledger's."""

    added: int
    extended: int = 0
    rebuilt: int = 0
    unchanged: int = 0
    pooled: int
    """The new or changed summaries that had too many names, and so pool the rarest."""
    backup: Path | None = None
    """The copy of the old ledger, if a rebuild dropped records or may have."""
    is_new_ledger: bool = False
    """Whether the ledger had no history before this run."""
    _summaries: Callable[[], tuple[SessionSummary, ...]] = field(repr=False, compare=False)

    @property
    def summaries(self) -> tuple[SessionSummary, ...]:
        """Return the summaries by agent and time. A ledger's are all read when first asked for."""
        return self._summaries()

    @property
    def ok(self) -> bool:
        """Say whether the records agree with the ledger, if there is one."""
        return not self.conflicts


def summarize(
    paths: Paths,
    *,
    ledger: StrPath | None = None,
    rebuild: bool = False,
    settle: timedelta | None = None,
    keys: Iterable[StrPath] = (),
    **options: Unpack[SessionOptions],
) -> SummaryResult:
    """Fold action records into linked summaries, and bring `ledger` up to date if given.

    The ledger keeps a row for every record, or with `settle` only for so long. With `keys`, a
    record that none of them signed is an error. Raises `InvalidInputError`, and writes nothing,
    if the input or the ledger has errors.
    """
    run = SessionRun(options)
    settle_ms = None if settle is None else duration_ms("settle", settle)
    checks = run.checks._replace(keyring=load_keyring(keys))
    inputs = run.find(paths)
    if ledger is not None:
        return _update(user_path(ledger), inputs, run, checks, settle_ms, rebuild=rebuild)
    if rebuild:
        raise InvalidValueError("--rebuild recomputes a ledger's sessions, so it needs --ledger")
    if inputs.other_ledgers:
        raise InvalidValueError("a ledger's rows can only go into another ledger, so add --ledger")
    return _summarize(inputs, run, checks)


def _summarize(inputs: Inputs, run: SessionRun, checks: ScanOptions) -> SummaryResult:
    with run.scan_input(inputs.sources, checks) as scan:
        _require_usable(run)
        scan.tie_scores()
        histories, pooled, conflicts, future = summarize_scan(
            scan, run.grouping, run.agents, run.latest_ts
        )
    tally = RecordTally(
        future=len(future), future_failures=count_failures(future), replaced=scan.replaced
    )
    run.require_agents(run.agents, scan.agents)
    run.require_some(histories or conflicts or future, _lack_of_records(inputs))
    summaries = tuple(chain.from_iterable(histories.values()))
    return SummaryResult(
        added=len(summaries),
        pooled=pooled,
        findings=run.log.findings(),
        not_counted=replace(
            run.not_counted(scan),
            conflicts=tuple(conflicts),
            tally=tally,
            summaries_in_input=len(scan.summaries),
            excluded_flags=run.grouping.exclude_flags,
        ),
        _summaries=lambda: summaries,
    )


def _update(
    path: str,
    inputs: Inputs,
    run: SessionRun,
    checks: ScanOptions,
    settle_ms: int | None,
    *,
    rebuild: bool,
) -> SummaryResult:
    # DuckDB takes longer to load than a small log takes to summarize.
    from ecp_tools.api.ledgers import add_input, open_ledger, without_ledger
    from ecp_tools.ledger.update import UpdateOptions

    require_ledger_path(path)
    with open_ledger(path, run, for_update=True) as ledger:
        require_grouping(run.grouping, ledger.groupings, f"the summaries in {path}")
        ledger.group_by(run.grouping)
        inputs, options = without_ledger(inputs, path), UpdateOptions(run.agents, rebuild)
        scan = add_input(ledger, inputs, run, checks, options, lambda _: _require_usable(run))
        run.require_no_failing_warnings()
        has_other_input = run.has_traces or bool(inputs.other_ledgers)
        run.require_agents(
            run.agents, {*scan.agents, *(ledger.agents() if has_other_input else ())}
        )
        has_result = ledger.count_sessions() or ledger.outcome.uncounted or run.has_traces
        run.require_some((scan.records or has_other_input) and has_result, _lack_of_records(inputs))
        return update_result(ledger, scan, run, ledger.save(settle_ms))


def update_result(
    ledger: "Ledger", scan: Scan, run: SessionRun, backup: Path | None
) -> SummaryResult:
    """Describe what a scan of the input did to a ledger."""
    from ecp_tools.api.ledgers import not_counted_by
    from ecp_tools.ledger.lines import read_summaries

    changes, not_counted = ledger.changes, not_counted_by(ledger, run, scan)
    summaries_in_input = not_counted.summaries_in_input + len(scan.summaries)
    changed = changes.added + changes.extended + changes.rebuilt
    return SummaryResult(
        added=changes.added,
        extended=changes.extended,
        rebuilt=changes.rebuilt,
        unchanged=max(0, ledger.count_sessions() - changed),
        pooled=changes.pooled,
        backup=backup,
        is_new_ledger=ledger.is_new,
        findings=run.log.findings(),
        not_counted=replace(not_counted, summaries_in_input=summaries_in_input),
        _summaries=cache(partial(read_summaries, Path(ledger.path or "").absolute())),
    )


def _require_usable(run: SessionRun) -> None:
    run.require_usable_input()
    run.require_no_failing_warnings()


def _lack_of_records(inputs: Inputs) -> str:
    return f"no action records to summarize in {name_of_input(inputs.sources)}"
