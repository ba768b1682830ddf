"""Words what a run did not count, once for every command and every format."""

import shlex
from collections.abc import Iterator, Sequence

from ecp_tools.api.run import Result
from ecp_tools.model.not_counted import Conflict, MemoryState, NotCounted, RecordTally
from ecp_tools.model.rules import DAMAGED_FILE
from ecp_tools.model.text import counted, some_names
from ecp_tools.reading.chunks import GAVE_UP
from ecp_tools.reports.report import Note, Omission, State, marked

_MOST_CONFLICTS = 10
_MEMORY_FAULTS: dict[MemoryState | None, str] = {
    MemoryState.MISSING: "is missing",
    MemoryState.STALE: "does not match the ledger",
    MemoryState.DAMAGED: "is damaged",
}


def describe_not_counted(result: Result, *, do_conflicts_fail: bool = False) -> list[Omission]:
    """Return every kind of omission, also those of which the run has none."""
    conflicts = len(result.conflicts)
    return [
        *_of_reading(result),
        Omission(
            "conflicts",
            conflicts,
            f"the records contradict {counted(conflicts, 'summary')}, and are left out there",
            State.FAILED if do_conflicts_fail else State.WARNING,
        ),
        *_of_valid_records(result.tally),
        *_of_memory(result.not_counted),
        *_of_settings(result.not_counted),
    ]


def describe_conflicts(
    conflicts: Sequence[Conflict], ledger: str | None = None, *, do_fail: bool = False
) -> Iterator[Note]:
    """Name the summaries that the records contradict, and say what to do."""
    state, shown = State.FAILED if do_fail else State.WARNING, conflicts[:_MOST_CONFLICTS]
    for each in shown:
        session = f"session {marked(each.id)} of {marked(each.agent)}"
        yield Note(f"Conflict in {session}: {marked(each.reason)}{_held_back(each)}.", state)
    if more := len(conflicts) - len(shown):
        yield Note(f"Not listed: {counted(more, 'more conflict')}.", state)
    if any(each.can_rebuild for each in conflicts):
        rebuild = f"ecp summarize LOGS --ledger {shlex.quote(ledger or 'FILE')} --rebuild"
        yield Note(
            "The ledger keeps what it had. If the logs are wrong, restore them. If they are right, "
            "give the logs of every host to this command, which drops the records that it is not "
            f"given: {marked(rebuild)}"
        )
    if not all(each.can_rebuild for each in conflicts):
        yield Note(
            "These records are not counted, so keep their logs. If you still have all logs of "
            "this session and the next, give them to `ecp summarize` with --rebuild. If not, move "
            "these records out of the input, and the run will pass without them."
        )


def other_files(paths: Sequence[str]) -> Omission:
    """Say which files of the input's folders were not read, and how to have one read."""
    files = f"{counted(len(paths), 'file')} of no known kind ({some_names(paths, marked)})"
    return Omission(
        "other_files", len(paths), f"not read: {files}. To read such a file, give its path"
    )


def _of_reading(result: Result) -> Iterator[Omission]:
    left_out, omissions = result.not_counted, result.omissions
    skipped = f"{counted(left_out.skipped, 'invalid record')} left out"
    skipped += f", {_failures_among(omissions.skipped_failures)}"
    if any(f.rule == DAMAGED_FILE.id or f.message == GAVE_UP.message for f in result.findings):
        skipped += ", and all that follows the damage in a file"
    yield Omission("skipped", left_out.skipped, skipped)
    yield Omission(
        "partly_counted",
        omissions.partly_counted,
        f"{counted(omissions.partly_counted, 'record')} counted without an invalid optional field",
    )
    yield from _of_traces(left_out)
    yield Omission(
        "summaries_in_input",
        left_out.summaries_in_input,
        f"{counted(left_out.summaries_in_input, 'summary')} in the input not counted, since only "
        "records are",
    )
    yield other_files(omissions.other_files)


def _of_traces(left_out: NotCounted) -> Iterator[Omission]:
    yield Omission(
        "damaged_traces",
        left_out.damaged_traces,
        f"{counted(left_out.damaged_traces, 'damaged part')} of the traces left out, with any "
        "number of calls",
    )
    yield Omission(
        "in_flight",
        left_out.in_flight,
        f"{counted(left_out.in_flight, 'call')} not counted until the rest of the trace arrives",
        State.INFO,
    )
    skipped = dict(left_out.skipped_in_traces)
    yield Omission(
        "skipped_in_traces",
        sum(skipped.values()),
        f"skipped in the traces: {_what_was_skipped(skipped)}" if skipped else "",
    )
    yield Omission(
        "unpriced_calls",
        left_out.unpriced_calls,
        f"no price is known for the model of {counted(left_out.unpriced_calls, 'call')}",
    )
    yield Omission(
        "lacking_agent_from",
        left_out.lacking_agent_from,
        f"the attribute of agent-from is missing for {counted(left_out.lacking_agent_from, 'call')}"
        ", so the usual agent's name is used",
    )


def _what_was_skipped(skipped: dict[str, int]) -> str:
    from ecp_tools.importing.calls import what_was_skipped  # a run over logs never loads it

    return what_was_skipped(skipped, {})


def _of_valid_records(tally: RecordTally) -> Iterator[Omission]:
    yield Omission(
        "unchecked",
        tally.unchecked,
        f"{counted(tally.unchecked, 'record')} in sessions without rows could not be checked",
    )
    yield Omission(
        "archived",
        tally.archived,
        f"{counted(tally.archived, 'record')} from the time of archived sessions left out",
    )
    yield Omission(
        "future",
        tally.future,
        f"{counted(tally.future, 'record')} dated in the future left out, "
        + _failures_among(tally.future_failures),
    )
    yield Omission(
        "possible_repeats",
        tally.possible_repeats,
        f"{counted(tally.possible_repeats, 'scanner record')} may repeat the last turn of a "
        "session without rows, and count twice",
    )
    yield Omission(
        "replaced",
        tally.replaced,
        f"{counted(tally.replaced, 'record')} came in two versions, and the later one counts",
        State.INFO,
    )
    dropped = f"{counted(tally.dropped, 'record')} dropped by the rebuild"
    yield Omission("dropped", tally.dropped, dropped)
    yield Omission(
        "may_have_dropped_more",
        int(tally.may_have_dropped_more),
        "the rebuild may have dropped more than is known, since a session had no rows",
    )


def _of_memory(left_out: NotCounted) -> Iterator[Omission]:
    fault, files = _MEMORY_FAULTS.get(left_out.memory), left_out.lost_files
    yield Omission(
        "memory",
        int(fault is not None),
        f"the ledger's .memory folder {fault}. The ledger's sessions keep their totals, but late "
        "records cannot join those without rows",
    )
    yield Omission(
        "lost_files",
        len(files),
        f"{counted(len(files), 'file')} of the ledger's memory could not be used "
        f"({some_names(files, marked)})",
    )


def _of_settings(left_out: NotCounted) -> Iterator[Omission]:
    flags, unknown, muted = left_out.excluded_flags, left_out.unknown_agents, left_out.muted_agents
    excluded = f"exclude-flag leaves out the records with {' or '.join(map(marked, flags))}"
    if left_out.hidden_flags:
        excluded += ", so calls that failed at the provider are hidden from every figure here"
    state = State.WARNING if left_out.hidden_flags else State.INFO
    yield Omission("excluded_flags", len(flags), excluded, state)
    ignored = f"ignored: {', '.join(left_out.ignored)}"
    yield Omission("ignored", len(left_out.ignored), ignored, State.INFO)
    yield Omission(
        "unknown_agents",
        len(unknown),
        f"an event names the unknown agent {' and '.join(map(marked, unknown))}, perhaps by a typo",
    )
    yield Omission(
        "muted_agents",
        len(muted),
        f"the newest records of {some_names(muted, marked)} are not judged: an event declares an "
        "outage, or a retirement before them",
    )


def _failures_among(failures: int) -> str:
    if not failures:
        return "none known to be a failure"
    return "1 of them a failure" if failures == 1 else f"{failures:,} of them failures"


def _held_back(conflict: Conflict) -> str:
    if not conflict.held_back:
        return ""
    if not conflict.negative_flags:
        return "; no failure is known to be left out"
    return f"; that leaves out at least {counted(conflict.negative_flags, 'failure')}"
