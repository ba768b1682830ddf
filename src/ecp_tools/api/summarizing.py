"""`ecp summarize` as a function."""

from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from ecp_tools.api.common import describe
from ecp_tools.api.histories import (
    SessionOptions,
    SessionRun,
    groupings_of,
    read_ledger,
    require_grouping,
)
from ecp_tools.checks.records import Policy
from ecp_tools.errors import EcpError, InvalidValueError
from ecp_tools.findings import Finding
from ecp_tools.model import SessionSummary
from ecp_tools.pipeline.partitions import fold_all
from ecp_tools.pipeline.storage import locked, write_atomically
from ecp_tools.reading.discovery import Paths, StrPath, discover, excluding
from ecp_tools.sessions.ledger import Conflict, OnConflict


@dataclass(frozen=True, slots=True, kw_only=True)
class SummaryResult:
    """The summaries by agent and time (with a ledger, all that it holds), and what changed."""

    summaries: tuple[SessionSummary, ...] = field(repr=False)
    added: int
    extended: int
    rebuilt: int
    unchanged: int
    conflicts: tuple[Conflict, ...]
    skipped: int
    """Invalid records and lines that were left out."""
    findings: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        """Whether the records agree with the ledger, if there is one."""
        return not self.conflicts


def summarize(
    paths: Paths,
    *,
    ledger: StrPath | None = None,
    rebuild: bool = False,
    **options: Unpack[SessionOptions],
) -> SummaryResult:
    """Fold action records into linked summaries, and bring `ledger` up to date if given.

    Raises `InvalidInputError`, and writes nothing, if the input or the ledger has errors.
    """
    run = SessionRun(options)
    if rebuild and ledger is None:
        raise InvalidValueError("--rebuild recomputes sessions of a ledger, so it needs --ledger")
    if ledger is not None and (Path(ledger) == Path("-") or Path(ledger).is_dir()):
        raise InvalidValueError(f"a ledger is a file, which {ledger} is not")
    sources = discover(paths)
    # Logs are read under the lock too, or a slow run would contradict a quicker, later one.
    with nullcontext() if ledger is None else locked(ledger):
        stored = discover(Path(ledger)) if ledger is not None and Path(ledger).exists() else []
        known = read_ledger(stored, run) if stored else {}
        require_grouping(run.grouping, groupings_of(known), f"the summaries in {ledger}")
        logs = excluding(sources, stored)
        with run.scan(logs, Policy(folding=True)) as scan:
            run.require_usable_input()
            run.require_no_failing_warnings()
            on_conflict: OnConflict = "rebuild" if rebuild else "keep"
            folded = fold_all(scan, known, run.grouping, on_conflict, run.agents)
        run.require_agents(run.agents, folded)
        found = any(each.summaries for each in folded.values())
        run.require_some(found, f"no action records to summarize in {describe(logs)}")
        updated = known | {agent: each.summaries for agent, each in folded.items()}
        summaries = tuple(summary for agent in sorted(updated) for summary in updated[agent])
        _require_distinct_ids(summaries)
        if ledger is not None and (not stored or updated != known):
            write_atomically(ledger, (f"{each.to_json()}\n".encode() for each in summaries))
    changes = sum((each.changes for each in folded.values()), Counter[str]())
    return SummaryResult(
        summaries=summaries,
        added=changes["added"],
        extended=changes["extended"],
        rebuilt=changes["rebuilt"],
        unchanged=len(summaries) - changes["added"] - changes["extended"] - changes["rebuilt"],
        conflicts=tuple(conflict for each in folded.values() for conflict in each.conflicts),
        skipped=scan.left_out,
        findings=run.log.findings(),
    )


def _require_distinct_ids(summaries: tuple[SessionSummary, ...]) -> None:
    """Ruling 15 joins a name and a time with nothing between, so two pairs can read alike."""
    owners: dict[str, SessionSummary] = {}
    for summary in summaries:
        if (owner := owners.setdefault(summary.id, summary)) is not summary:
            names = (
                repr(each.agent) if each.agent else "no named agent" for each in (owner, summary)
            )
            raise EcpError(
                f"sessions of {' and of '.join(names)} would both get the id {summary.id}; keep "
                "them in separate ledgers, with --agent"
            )
