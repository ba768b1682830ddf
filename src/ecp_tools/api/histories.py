"""Gets agents' histories, from a ledger or from any mix of summaries and records."""

from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple, get_args

from ecp_tools import rules
from ecp_tools.api.common import Options, Run, as_tuple, describe
from ecp_tools.checks.records import Policy
from ecp_tools.checks.summary_links import histories
from ecp_tools.errors import EcpError, InvalidValueError
from ecp_tools.findings import quote
from ecp_tools.model import META_FORMAT, SessionSummary, own_meta
from ecp_tools.pipeline.partitions import fold_all
from ecp_tools.reading.discovery import Paths, Source, discover
from ecp_tools.rules import Severity
from ecp_tools.sessions.grouping import DEFAULT_IDLE_GAP_MS, By, Grouping
from ecp_tools.sessions.ledger import Conflict, Histories
from ecp_tools.times import MILLISECOND


class SessionOptions(Options, total=False):
    """The keyword arguments of every function that folds records into sessions."""

    by: By | None
    idle_gap: timedelta | None
    exclude_flags: Iterable[str]
    agents: Iterable[str]
    skip_invalid: bool


class SessionRun(Run):
    """A run that folds records into sessions."""

    def __init__(self, options: SessionOptions) -> None:
        super().__init__(options, SessionOptions.__optional_keys__)
        self.agents = as_tuple(options.get("agents", ()))
        self.skip_invalid = options.get("skip_invalid", False)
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

    def require_usable_input(self) -> None:
        """Refuse an input with errors, unless the faulty records are to be left out."""
        if not self.skip_invalid:
            self.require_no_errors()


class Loaded(NamedTuple):
    """Histories, and what was passed over on the way."""

    histories: Histories
    skipped: int
    conflicts: tuple[Conflict, ...]


def load_histories(paths: Paths, run: SessionRun) -> Loaded:
    """Summaries in order, with any records folded onto them as a ledger update would."""
    sources = discover(paths)
    with run.scan(sources, Policy(folding=True, excuse_scores="all")) as scan:
        known = histories(scan.summaries, run.log)
        run.require_usable_input()
        if run.agents:
            known = {agent: history for agent, history in known.items() if agent in run.agents}
        grouping = run.grouping
        if scan.records or run.chose_grouping:
            stated = groupings_of(known)
            if len(stated) == 1 and not run.chose_grouping:
                (grouping,) = stated
            require_grouping(grouping, stated, "the summaries in the input")
        # Unlike a ledger, a verdict must not wait for a conflict to be settled.
        folded = fold_all(scan, known, grouping, "believe-worse", run.agents)
    known |= {agent: each.summaries for agent, each in folded.items() if each.summaries}
    run.require_agents(run.agents, known)
    run.require_some(known, f"no records or summaries to use in {describe(sources)}")
    conflicts = tuple(conflict for each in folded.values() for conflict in each.conflicts)
    return Loaded(dict(sorted(known.items())), scan.left_out, conflicts)


def read_ledger(sources: list[Source], run: Run) -> dict[str, list[SessionSummary]]:
    """A ledger's summaries, all of them or none: a line that was skipped would be lost."""
    log = run.log.empty_copy(heeding=rules.CONFLICTING_ID)
    with run.scan(sources, Policy(excuse_scores="foreign"), log) as scan:
        known = histories(scan.summaries, log)
    name = describe(sources)
    if scan.records:
        raise EcpError(f"found action records in {name}, which should be a ledger of summaries")
    run.log.merge(log)
    if log.by_severity[Severity.ERROR] or scan.left_out:
        raise run.refusal(
            f"the ledger {name} is damaged, and was left as it is. Restore it, or mend those lines"
        )
    return known


def groupings_of(known: Histories) -> set[Grouping]:
    """The options with which this package made these summaries."""
    stated = set()
    for summary in (summary for history in known.values() for summary in history):
        document = summary.to_dict()
        if meta := own_meta(document):
            stated.add(Grouping.from_json(meta["grouping"]))
        elif str(format_ := document.get("meta", {}).get("format")).startswith("ecp-tools/"):
            raise EcpError(
                f"summary {summary.id} has the format {quote(format_)}, and this release knows "
                f'"{META_FORMAT}"; upgrade ecp-tools'
            )
    return stated


def require_grouping(grouping: Grouping, stated: set[Grouping], whose: str) -> None:
    """Refuse to mix sessions that were cut in different ways."""
    if others := stated - {grouping}:
        raise EcpError(
            f"{whose} were made with `{min(others)}`, but this run has `{grouping}`. Use the "
            "same options, or summarize the records anew"
        )
