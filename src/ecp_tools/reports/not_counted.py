"""Words what a run did not count, once for every command and every format."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from ecp_tools.api.run import Result
from ecp_tools.model.not_counted import Conflict, MemoryState
from ecp_tools.model.rules import DAMAGED_FILE
from ecp_tools.model.text import counted, some_names
from ecp_tools.reports.report import Note, Omission, State, marked


class _Kind(NamedTuple):
    """A clause, in which {count} is a number of the noun, and {names} a few of the names."""

    noun: str
    clause: str
    state: State = State.WARNING


_KINDS = {
    "skipped": _Kind("invalid record", "{count} left out, {skipped_failures}{cut_off}"),
    "partly_counted": _Kind("record", "{count} counted without an invalid optional field"),
    "damaged_traces": _Kind("damaged part", "{count} of traces left out, with any calls in there"),
    "in_flight": _Kind("call", "{count} not counted until the whole trace has come", State.INFO),
    "skipped_in_traces": _Kind("", "skipped in the traces: {skipped_in_traces}"),
    "unpriced_calls": _Kind("call", "no price is known for the model of {count}"),
    "lacking_agent_from": _Kind(
        "call", "the attribute of agent-from is missing for {count}, so the usual name is used"
    ),
    "untied_scores": _Kind("score", "{count} could not be tied to any run, call or session"),
    "summaries_in_input": _Kind(
        "summary", "{count} in the input not counted, since only records are"
    ),
    "other_files": _Kind(
        "file", "not read: {count} of no known kind ({names}). To read such a file, give its path"
    ),
    "conflicts": _Kind("summary", "the records contradict {count}, and are left out there"),
    "unchecked": _Kind("record", "{count} in sessions without rows could not be checked"),
    "archived": _Kind("record", "{count} from the time of archived sessions left out"),
    "future": _Kind("record", "{count} dated in the future left out, {future_failures}"),
    "possible_repeats": _Kind(
        "scanner record",
        "{count} may repeat the last turn of a session without rows, and count twice",
    ),
    "replaced": _Kind(
        "record", "{count} came in two versions, and the later one counts", State.INFO
    ),
    "dropped": _Kind("record", "{count} dropped by the rebuild"),
    "may_have_dropped_more": _Kind(
        "", "the rebuild may have dropped more than is known, since a session had no rows"
    ),
    "memory": _Kind(
        "",
        "the ledger's .memory folder {memory}. The ledger's sessions keep their totals, but late "
        "records cannot join those without rows",
    ),
    "lost_files": _Kind("file", "{count} of the ledger's memory could not be used ({names})"),
    "archived_sessions": _Kind("session", "{count} left the ledger, taken as archived", State.INFO),
    "lost_sessions": _Kind(
        "session",
        "the ledger has lost {count} that its memory knew: it was cut, edited, or put back from an "
        "older copy. An update restores them, unless it sets their rows aside",
    ),
    "set_aside": _Kind(
        "",
        "rows that the ledger may lack are set aside in {names}. To count them, give that folder "
        "as input. Otherwise delete it",
    ),
    "excluded_flags": _Kind("", "exclude-flag leaves out the records with {flags}", State.INFO),
    "hidden_flags": _Kind(
        "", "calls that failed at the provider are hidden from every figure, by excluding {names}"
    ),
    "ignored": _Kind("", "ignored: {rules}", State.INFO),
    "unknown_agents": _Kind("", "the settings name the unknown agent {names}, perhaps by a typo"),
    "muted_agents": _Kind(
        "",
        "the newest records of {names} are not judged: an event declares an outage, or a "
        "retirement before them",
    ),
}
_MOST_CONFLICTS = 10
_MEMORY_FAULTS: dict[MemoryState | None, str] = {
    MemoryState.MISSING: "is missing",
    MemoryState.STALE: "does not match the ledger",
    MemoryState.DAMAGED: "is damaged",
}


def describe_not_counted(result: Result, *, do_conflicts_fail: bool = False) -> list[Omission]:
    """Return every kind of omission, also those of which the run has none."""
    left_out, details = result.not_counted, _details(result)
    amounts: dict[str, Any] = {
        **asdict(left_out),
        **asdict(left_out.omissions),
        **asdict(left_out.tally),
        "conflicts": len(left_out.conflicts),
        "skipped_in_traces": sum(number for _, number in left_out.skipped_in_traces),
        "memory": left_out.memory in _MEMORY_FAULTS,
        "hidden_flags": left_out.hidden_flags,
    }
    omissions = []
    for kind, (noun, clause, state) in _KINDS.items():
        names = amounts[kind] if isinstance(amounts[kind], tuple) else ()
        number = len(names) if names else int(amounts[kind] or 0)
        text = clause.format(
            count=counted(number, noun), names=some_names(names, marked), **details
        )
        fails = kind == "conflicts" and do_conflicts_fail
        omissions.append(Omission(kind, number, text, State.FAILED if fails else state))
    return omissions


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


def _details(result: Result) -> dict[str, str]:
    """Return what fills the clauses' other gaps."""
    left_out = result.not_counted
    is_cut = any(finding.rule == DAMAGED_FILE.id for finding in result.findings)
    return {
        "skipped_failures": _failures_among(left_out.omissions.skipped_failures),
        "future_failures": _failures_among(left_out.tally.future_failures),
        "cut_off": ", and all that follows the damage in a file" if is_cut else "",
        "skipped_in_traces": _skipped_in_traces(dict(left_out.skipped_in_traces)),
        "memory": _MEMORY_FAULTS.get(left_out.memory, ""),
        "flags": " or ".join(map(marked, left_out.excluded_flags)),
        "rules": ", ".join(left_out.ignored),
    }


def _skipped_in_traces(skipped: dict[str, int]) -> str:
    if not skipped:
        return ""
    from ecp_tools.importing.calls import what_was_skipped  # a run over logs never loads it

    return what_was_skipped(skipped, {})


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
