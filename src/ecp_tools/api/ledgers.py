"""Opens a ledger, and adds a command's input to it.

A command that only reads goes the same way without saving, so it sees what an update would store.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from ecp_tools.analysis.periods import renamed
from ecp_tools.api.inputs import Inputs, SessionRun, read_ledger
from ecp_tools.api.run import name_of_input
from ecp_tools.checks.records import ScanOptions
from ecp_tools.checks.scan import Scan
from ecp_tools.checks.summaries import histories
from ecp_tools.ledger import queries
from ecp_tools.ledger.comparison import with_uncounted_failures
from ecp_tools.ledger.files import memory_path
from ecp_tools.ledger.ledger import Ledger, opened_for_reading, opened_for_update
from ecp_tools.ledger.traces import StoredTraces
from ecp_tools.ledger.update import UpdateOptions
from ecp_tools.model import rules
from ecp_tools.model.days import Activity, Day
from ecp_tools.model.events import Timeline
from ecp_tools.model.findings import Place, Problem
from ecp_tools.model.not_counted import MemoryState, NotCounted
from ecp_tools.model.text import counted
from ecp_tools.model.totals import Part
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import Histories, groupings_of
from ecp_tools.protocol.summary_days import daily_summaries
from ecp_tools.protocol.summary_json import require_known_format
from ecp_tools.reading.discovery import Paths, discover
from ecp_tools.reading.files import Source, StrPath, excluding
from ecp_tools.reading.inputs import holds_traces


@contextmanager
def open_ledger(path: StrPath, run: SessionRun, *, for_update: bool) -> Iterator[Ledger]:
    """Open a ledger. Its lines are read and checked only if they are not as an update left them."""
    with (opened_for_update if for_update else opened_for_reading)(path, run.latest_ts) as ledger:
        if ledger.store.is_current:
            ledger.recover()
            run.note_agents(ledger.agents())
        elif not ledger.is_new:
            ledger.take_lines(read_ledger(discover(Path(path)), run).histories)
        yield ledger


def add_input(
    ledger: Ledger,
    inputs: Inputs,
    run: SessionRun,
    checks: ScanOptions,
    options: UpdateOptions,
    inspect: Callable[[Scan], object],
) -> Scan:
    """Scan the input, let `inspect` refuse it, and add its records and rows."""
    ledger.count_with((sorted(options.agents), run.import_options))
    if options.rebuild:
        ledger.store.forget_cache()
    cache = ledger.store
    traces = StoredTraces(ledger.store) if any(map(holds_traces, inputs.sources)) else None
    with run.scan_input(inputs.sources, checks, cache=cache, stored=traces) as scan:
        inspect(scan)
        for other in inputs.other_ledgers:
            ledger.add_rows_of(other, options)
        ledger.add(scan, options, traces.withdrawn() if traces else None)
        scan.remember(cache, ledger.outcome.uncounted)
    _warn_of_missing_records(ledger, run)
    return scan


def without_ledger(inputs: Inputs, ledger: StrPath) -> Inputs:
    """Leave a ledger out of its own input, since it may lie among the logs."""
    if not Path(ledger).exists():
        return inputs
    others = [each for each in inputs.other_ledgers if memory_path(each) != memory_path(ledger)]
    return Inputs(excluding(inputs.sources, discover(Path(ledger))), others)


def not_counted_by(ledger: Ledger, run: SessionRun, scan: Scan | None = None) -> NotCounted:
    """Return all that the options, a scan and a ledger's update left out."""
    # With no records to add, a memory that is whole or absent is no news.
    has_records = scan is not None and (scan.records > 0 or run.has_traces)
    is_news = has_records or ledger.memory in (MemoryState.STALE, MemoryState.DAMAGED)
    return replace(
        run.not_counted(scan),
        conflicts=tuple(sorted(ledger.outcome.conflicts, key=lambda conflict: conflict.agent)),
        tally=ledger.outcome.tally,
        untied_scores=ledger.scores.count_untied(),
        summaries_in_input=ledger.outcome.sessions_without_rows,
        memory=ledger.memory if is_news else None,
        lost_files=tuple(ledger.lost_files),
        archived_sessions=ledger.archived_sessions,
        lost_sessions=ledger.lost_sessions,
        set_aside=(os.fspath(ledger.set_aside),) if ledger.set_aside else (),
        excluded_flags=tuple(sorted({f for each in ledger.groupings for f in each.exclude_flags})),
    )


def days_by_present_name(ledger: Ledger, timeline: Timeline) -> dict[str, list[Day]]:
    """Return the pieces of each agent's days, with those of its earlier names."""
    pieces: dict[str, list[Day]] = defaultdict(list)
    for agent, days in queries.days_by_agent(ledger.tables).items():
        pieces[timeline.name_of(agent)] += days
    return dict(sorted(pieces.items()))


class CombinedInput(NamedTuple):
    """Any mix of ledgers, summaries, logs and traces, as one ledger that is not saved."""

    ledger: Ledger
    agents: Collection[str]
    """All the names of those that were asked for. None are named if all are wanted."""
    not_counted: NotCounted

    def parts(self, days: range, *, by_session: bool = False) -> Iterator[Part]:
        """Yield the totals of the wanted agents that reach into some days."""
        parts = queries.parts(self.ledger.tables, days, by_session=by_session)
        return (part for part in parts if not self.agents or part.agent in self.agents)


@contextmanager
def open_records(
    paths: Paths,
    run: SessionRun,
    timeline: Timeline,
    limited: Iterable[str] = (),
    *,
    needs_lines: bool = False,
) -> Iterator[CombinedInput]:
    """Read a command's input. A lone ledger's lines stay unread, unless the command needs them.

    `limited` names the agents that have limits of their own.
    """
    names, inputs = timeline.all_names(run.agents), run.find(paths)
    with_memory = [each.name for each in inputs.sources if _has_memory(each)]
    other_ledgers = [each for each in inputs.other_ledgers if each not in with_memory]
    inputs = Inputs(inputs.sources, other_ledgers)
    is_lone = len([*inputs.sources, *other_ledgers]) == 1
    with opened_for_reading(next(iter(with_memory), None), run.latest_ts) as ledger:
        scan = None
        if is_lone and ledger.store.is_current and not needs_lines:
            ledger.recover()
            _grouping_to_fold_by(ledger.groupings, run, has_records=False)
        else:
            ledger.store.forget_cache()  # the ledger may be among the input, beside other summaries

            def take_summaries(scan: Scan) -> None:
                _take_summaries(ledger, scan, run, names, with_memory[1:])

            checks = run.checks._replace(tolerate_scores="all")
            scan = add_input(ledger, inputs, run, checks, UpdateOptions(names), take_summaries)
        agents = ledger.agents()
        selected = {timeline.name_of(each) for each in agents if not names or each in names}
        run.require_agents(map(timeline.name_of, run.agents), selected)
        run.require_some(
            selected, f"no records or summaries to use in {name_of_input(inputs.sources)}"
        )
        unknown = timeline.unknown_agents([*agents, *(scan.agents if scan else ())], limited)
        not_counted = replace(not_counted_by(ledger, run, scan), unknown_agents=unknown)
        yield CombinedInput(ledger, names, not_counted)


class LoadedHistories(NamedTuple):
    """Histories under the agents' present names, and what was passed over on the way."""

    histories: Histories
    at_worst: Histories
    """The same, with the failures that conflicts hold back."""
    activities: Mapping[str, Activity]
    """What each agent did on each day."""
    not_counted: NotCounted


def load_histories(
    paths: Paths, run: SessionRun, timeline: Timeline, limited: Iterable[str] = ()
) -> LoadedHistories:
    """Read a command's input as each agent's sessions, or as its days if the run asks for days."""
    with open_records(paths, run, timeline, limited, needs_lines=True) as records:
        everything, names = records.ledger.histories(), records.agents
        days = days_by_present_name(records.ledger, timeline)

    def to_judge(stored: Histories) -> Histories:
        by_name = renamed(stored, timeline)
        if run.grouping.by != "day":
            return by_name
        return {agent: daily_summaries(agent, history) for agent, history in by_name.items()}

    stored, conflicts = _selected(everything, names), records.not_counted.conflicts
    at_worst = judged = to_judge(stored)
    if conflicts:
        at_worst = to_judge(with_uncounted_failures(stored, conflicts))
    activities = {agent: Activity.of(days[agent], run.latest_ts) for agent in judged}
    return LoadedHistories(judged, at_worst, activities, records.not_counted)


def _has_memory(source: Source) -> bool:
    return source.size is not None and os.path.lexists(memory_path(source.name))


def _take_summaries(
    ledger: Ledger, scan: Scan, run: SessionRun, agents: Collection[str], others: Iterable[str]
) -> None:
    known: Histories = histories(scan.summaries, run.log)
    # A gap that no skipped line explains means that summaries were removed, failures and all.
    if (gaps := run.log.by_rule[rules.SESSION_GAP.id]) > scan.left_out_among_summaries:
        raise run.refusal(
            f"the chains of summaries have {counted(gaps, 'gap')}, which --skip-invalid cannot "
            "leave out. Restore the missing summaries, or accept that with --ignore session-gap"
        )
    run.require_usable_input()
    if len(groupings_of(known)) > 1:
        known = _selected(known, agents)
    for summary in chain.from_iterable(known.values()) if scan.records else ():
        require_known_format(summary)
    ledger.take_lines(known, others)
    if grouping := _grouping_to_fold_by(ledger.groupings, run, has_records=scan.records > 0):
        ledger.group_by(grouping)


def _grouping_to_fold_by(
    stated: Collection[Grouping], run: SessionRun, *, has_records: bool
) -> Grouping | None:
    """Days can be made of any sessions afterwards, so for them the summaries' own cuts stay."""
    if not (has_records or run.chose_grouping):
        return None
    if run.grouping.by == "day" and len(stated) == 1:
        (grouping,) = stated
        if run.grouping.exclude_flags in ((), grouping.exclude_flags):
            return grouping
    return run.grouping_for(stated, "the summaries in the input")


def _selected(known: Histories, names: Collection[str]) -> Histories:
    return {agent: each for agent, each in known.items() if not names or agent in names}


def _warn_of_missing_records(ledger: Ledger, run: SessionRun) -> None:
    """Log a warning for each session whose first record was given without all of the others."""
    if lacking := ledger.outcome.lacking:
        first = min(lacking, key=lambda each: (each.key.agent, each.start, each.key.session_id))
        message = (
            f"the input has this session's first record, but lacks {first.absent:,} of its "
            f"{counted(first.records, 'record')}"
        )
        place = Place(os.fspath(ledger.path or "<summaries>"), *ledger.locate(first))
        run.log.add(Problem(rules.MISSING_RECORDS, None, message, topic=""), place, len(lacking))
