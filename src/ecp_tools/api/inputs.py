"""Gets agents' histories from any mix of ledgers, summaries and records, and writes nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import chain
from typing import NamedTuple, get_args

from ecp_tools.analysis.periods import renamed
from ecp_tools.api.ledgers import (
    excluded_flags,
    groupings_of,
    require_grouping,
    warn_of_missing_records,
)
from ecp_tools.api.run import InputOptions, Run, as_tuple, describe
from ecp_tools.checks.options import InvalidDetails, ScanOptions
from ecp_tools.checks.scan import Scan
from ecp_tools.checks.summaries import histories
from ecp_tools.ledger.conflicts import with_uncounted_failures
from ecp_tools.ledger.old_memory import Memory, opened_memory
from ecp_tools.ledger.old_updating import update_histories
from ecp_tools.ledger.update import UpdateOptions
from ecp_tools.model import rules
from ecp_tools.model.days import Activity
from ecp_tools.model.errors import InvalidValueError
from ecp_tools.model.events import Timeline
from ecp_tools.model.not_counted import Conflict, MemoryState, NotCounted, RecordTally
from ecp_tools.model.text import counted
from ecp_tools.model.times import MILLISECOND
from ecp_tools.protocol.sessions import DEFAULT_IDLE_GAP_MS, By, Grouping
from ecp_tools.protocol.summaries import Histories, OwnSummary, checksum_of, lines_by_key
from ecp_tools.protocol.summary_days import activity_of, daily_summaries
from ecp_tools.protocol.summary_json import require_known_format
from ecp_tools.reading.discovery import Paths
from ecp_tools.reading.inputs import find_inputs

COLLECT_ACTIONS = ScanOptions(collect_actions=True, allow_unfinished_last_line=True)
# An archive has no memory, so a missing one is reported only if no file has one.
_STATES_TO_REPORT = (
    MemoryState.DAMAGED,
    MemoryState.STALE,
    MemoryState.CURRENT,
    MemoryState.MISSING,
)


class SessionOptions(InputOptions, total=False):
    """The keyword arguments of every function that folds records into sessions."""

    by: By | None
    idle_gap: timedelta | None
    exclude_flags: Iterable[str]
    agents: Iterable[str]
    skip_invalid: bool
    count_partly: bool


class SessionRun(Run):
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

    def require_usable_input(self) -> None:
        """Refuse an input with errors, unless the faulty records are to be left out."""
        if not self.skip_invalid:
            self.require_no_errors()


class Loaded(NamedTuple):
    """Histories under the agents' present names, and what was passed over on the way."""

    histories: Histories
    at_worst: Histories
    """The same, with the failures that conflicts hold back."""
    activities: Mapping[str, Activity]
    """What each agent did on each day."""
    not_counted: NotCounted


class _Folded(NamedTuple):
    histories: Histories
    conflicts: tuple[Conflict, ...] = ()
    tally: RecordTally = RecordTally()
    memory: MemoryState | None = None


def load_histories(
    paths: Paths, run: SessionRun, timeline: Timeline, *, may_pool_days: bool = True
) -> Loaded:
    """Put summaries in order, and fold any records onto them as an update of a ledger would."""
    run.present_name = timeline.name_of
    sources, names = run.take(find_inputs(paths)), timeline.all_names(run.agents)
    # Any input may prove to be a ledger with a memory.
    checks = run.checks._replace(tolerate_scores="all", keep_identities=True)
    with run.scan_input(sources, checks) as scan:
        known = histories(scan.summaries, run.log)
        _require_whole_chains(scan, run)
        run.require_usable_input()
        folded = _Folded(known)
        if scan.records or run.chose_grouping:
            grouping = _grouping_to_fold_by(_selected(known, names), run)
            if scan.records:
                folded = _with_records(known, scan, grouping, run, names)
    stored = _selected(folded.histories, names)
    to_judge = partial(_to_judge, timeline, by_day=may_pool_days and run.grouping.by == "day")
    selected = at_worst = to_judge(stored)
    if folded.conflicts:
        at_worst = to_judge(with_uncounted_failures(stored, folded.conflicts))
    run.require_agents(map(timeline.name_of, run.agents), selected)
    run.require_some(selected, f"no records or summaries to use in {describe(sources)}")
    present = {*known, *(key.agent for key in scan.newest_times)}
    return Loaded(
        selected,
        at_worst,
        {
            agent: activity_of(each, run.latest_ts, run.latest_ts)
            for agent, each in renamed(stored, timeline).items()
        },
        replace(
            run.not_counted(scan),
            conflicts=folded.conflicts,
            tally=folded.tally,
            memory=folded.memory,
            excluded_flags=excluded_flags(stored),
            unknown_agents=tuple(timeline.unknown_agents(present)),
        ),
    )


def grouping_for(known: Histories, run: SessionRun, whose: str) -> Grouping:
    """Return the options that the run chose, or else those with which the summaries were made."""
    for summary in chain.from_iterable(known.values()):
        require_known_format(summary)
    stated = groupings_of(known)
    grouping = min(stated) if len(stated) == 1 and not run.chose_grouping else run.grouping
    require_grouping(grouping, stated, whose)
    return grouping


def _grouping_to_fold_by(known: Histories, run: SessionRun) -> Grouping:
    """Days can be made of any sessions afterwards, so for them the summaries' own cuts stay."""
    if run.grouping.by == "day" and len(stated := groupings_of(known)) == 1:
        (grouping,) = stated
        if run.grouping.exclude_flags in ((), grouping.exclude_flags):
            return grouping
    return grouping_for(known, run, "the summaries in the input")


def _require_whole_chains(scan: Scan, run: SessionRun) -> None:
    """Refuse a gap that no skipped line explains: summaries were removed, failures and all."""
    if (gaps := run.log.by_rule[rules.SESSION_GAP.id]) > scan.left_out_among_summaries:
        raise run.refusal(
            f"the chains of summaries have {counted(gaps, 'gap')}, which --skip-invalid cannot "
            "leave out. Restore the missing summaries, or accept that with --ignore session-gap"
        )


def _selected(known: Histories, names: Collection[str]) -> Histories:
    return {agent: each for agent, each in known.items() if not names or agent in names}


def _to_judge(timeline: Timeline, known: Histories, *, by_day: bool) -> Histories:
    by_name = renamed(known, timeline)
    if not by_day:
        return by_name
    return {agent: daily_summaries(agent, history) for agent, history in by_name.items()}


def _with_records(
    known: Histories, scan: Scan, grouping: Grouping, run: SessionRun, agents: Collection[str]
) -> _Folded:
    with ExitStack() as stack:
        memories = _open_memories(known, scan, stack)
        remembered = {key: each for memory in memories for key, each in memory.sessions.items()}
        has_memory = any(memory.is_in_use for memory in memories)
        options = UpdateOptions(grouping, run.latest_ts, has_memory)
        update = update_histories(scan, known, remembered, options, agents)
    warn_of_missing_records(update.lacking, scan.summaries, run)
    states = {memory.state for memory in memories}
    state = next((state for state in _STATES_TO_REPORT if state in states), None)
    return _Folded(update.histories, update.conflicts, update.tally, state)


def _open_memories(known: Histories, scan: Scan, stack: ExitStack) -> list[Memory]:
    """Open the memory beside each file that holds summaries of ours."""
    by_file = defaultdict(list)
    for summary, place in scan.summaries:
        by_file[place.path].append(summary)
    lines = lines_by_key(known)
    return [
        stack.enter_context(opened_memory(path, checksum_of(summaries), lines))
        for path, summaries in by_file.items()
        if any(isinstance(summary, OwnSummary) for summary in summaries)
    ]
