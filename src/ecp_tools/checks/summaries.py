"""Checks session summaries: the arithmetic of each, and the links among them (rulings 14 to 19)."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from operator import attrgetter
from typing import Literal, NamedTuple, TypeAlias

from ecp_tools.checks import fields
from ecp_tools.checks.chains import find_roots
from ecp_tools.checks.repeats import repeat_problem
from ecp_tools.model import rules
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.findings import FindingLog, Place, Problem, quote
from ecp_tools.model.times import DAY_MS
from ecp_tools.model.totals import RECORD_COUNTS, Totals
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.hashing import hash_text, summary_id, without
from ecp_tools.protocol.schemas import published_schema, standard_flags
from ecp_tools.protocol.summaries import POOLED_NAME, OverallTotals, SessionSummary, Summary
from ecp_tools.protocol.summary_json import (
    RATE_DECIMALS,
    has_own_format,
    read_document,
    read_overall,
    stated_digest,
    stated_session_id,
    summary_from,
)
from ecp_tools.reading.parsing import Parsed

ToleratedScores: TypeAlias = Literal["none", "external", "all"]

_counts_in = attrgetter(*RECORD_COUNTS)
_OPTIONAL_FIELDS = ("agent", "prev_session", "meta")
_FEWEST_DECIMALS = 2
# A rate that lies exactly halfway may be rounded either way, and floats blur that point.
_FLOAT_NOISE = 1e-12

_LINK = "prev_session"
_START = Problem(rules.SESSION_START, _LINK, "the agent's history begins before the input does")
_UNLINKED = Problem(rules.SESSION_UNLINKED, _LINK, "is absent, so time gives the order")
_CYCLE = Problem(rules.SESSION_CYCLE, _LINK, "leads back to this summary")


class LocatedSummary(NamedTuple):
    """A summary and its place in the input."""

    summary: SessionSummary
    place: Place


def read_checked_summary(
    parsed: Parsed,
    place: Place,
    log: FindingLog,
    *,
    latest_ts: float,
    tolerate_scores: ToleratedScores,
    refuse_errors: bool,
) -> SessionSummary | None:
    """Log a summary's problems, and return it unless they keep it from being used."""
    document, nulls = _without_nulls(parsed.value)
    schema = published_schema("session-summary")
    problems = fields.schema_problems(document, schema, surrogates=parsed.surrogates)
    is_readable = not problems or all(each.rule is rules.TIMESTAMP_UNIT for each in problems)
    if is_readable:
        problems += fields.future_time(document, "session_end", latest_ts, problems)
        problems += _summary_problems(document)
        is_readable = not problems or _has_readable_rows(document)
    problems += nulls
    problems += fields.repeated_keys(parsed.repeated_keys)
    problems += fields.unknown_fields(document, schema)
    if tolerate_scores == "all" or (tolerate_scores == "external" and not has_own_format(document)):
        problems = [p.as_warning() if p.rule is rules.SCORE_MISMATCH else p for p in problems]
    has_error = log.add_all(problems, place)
    if not is_readable or (has_error and refuse_errors):
        return None
    text = parsed.text.lstrip()
    if nulls or ord("\n") in text or ord("\r") in text:
        text = canonical_json(document, sort_keys=False)
    summary = summary_from(document, text)
    if tolerate_scores == "all" and any(map(_is_wrong_score, problems)):
        # A score that is only claimed must not hide the failures that are counted beside it.
        counted = read_overall(document).totals.delivery_score
        return replace(summary, delivery_score=min(summary.delivery_score, counted))
    return summary


def _is_wrong_score(problem: Problem) -> bool:
    return problem.rule is rules.SCORE_MISMATCH and problem.field == "delivery_score"


def _without_nulls(summary: JsonObject) -> tuple[JsonObject, list[Problem]]:
    """Take out the optional fields that are null, and return a warning for each (ruling 19)."""
    nulls = [field for field in _OPTIONAL_FIELDS if summary.get(field, "") is None]
    totals = summary.get("flag_totals")
    if isinstance(totals, dict) and None in totals.values():
        nulls += [f"flag_totals.{flag}" for flag in standard_flags() if totals.get(flag, 0) is None]
    message = "is null, and was read as absent"
    warnings = [Problem(rules.NULL_FIELD, field, message) for field in nulls]
    return reduce(without, nulls, summary), warnings


def _summary_problems(summary: JsonObject) -> Iterator[Problem]:
    """Find what is wrong with a summary that fits the schema."""
    count, totals = summary["record_count"], summary["flag_totals"]
    if summary["session_end"] < summary["session_start"]:
        yield _inconsistent("session_end", "is before session_start")
    elif _count_all(summary) == 1 and summary["session_end"] > summary["session_start"]:
        yield _inconsistent("session_end", "differs from session_start, but there is one record")
    if totals and max(totals.values()) > count:
        for flag in (flag for flag, total in totals.items() if total > count):
            message = f"counts {quote(totals[flag])} records of {count}; a flag counts once each"
            yield _inconsistent(f"flag_totals.{flag}", message)
    else:
        yield from _rate_problems(summary)
    if tuple(totals) != standard_flags():
        yield from fields.unknown_flags(totals, "flag_totals")
    if "agent" in summary and not _has_derived_id(summary):
        yield Problem(rules.SUMMARY_ID, "id", "is not derived from agent and session_start")
    if has_own_format(summary):
        yield from _meta_problems(summary)


def _count_all(summary: JsonObject) -> int:
    """Count a summary's records that have a time of their own, as a score has not."""
    count: int = summary["record_count"]
    return read_overall(summary).totals.all_records if count <= 1 else count


def _has_readable_rows(document: JsonObject) -> bool:
    """Say whether each row of a summary that fits the schema has a real date, and some records."""
    if not has_own_format(document):
        return True
    try:
        summary = read_document(document)
    except ValueError:
        return False
    parts = [*summary.breakdown.values(), *([summary.unsplit.totals] if summary.unsplit else [])]
    return bool(parts) and all(part.all_records for part in parts)


def _rate_problems(summary: JsonObject) -> Iterator[Problem]:
    totals = Totals(summary["record_count"], flags=summary["flag_totals"])
    if not totals.records:
        totals = read_overall(summary).totals
    for field in ("delivery_score", "calibration_flag_rate"):
        stated, exact = summary[field], getattr(totals, field)
        if abs(stated - exact) <= 0.5 * 10**-RATE_DECIMALS:
            continue
        fewer = range(_FEWEST_DECIMALS, RATE_DECIMALS)
        decimals = next((n for n in fewer if round(stated, n) == stated), RATE_DECIMALS)
        if abs(stated - exact) > 0.5 * 10**-decimals + _FLOAT_NOISE:
            message = f"is {stated}, but the summary's counts give {round(exact, RATE_DECIMALS)}"
            yield Problem(rules.SCORE_MISMATCH, field, message, topic="")


def _has_derived_id(summary: JsonObject) -> bool:
    agent, start, stated = summary["agent"], int(summary["session_start"]), str(summary["id"])
    session_id = stated_session_id(summary)
    return stated == summary_id(agent, start) or stated == summary_id(agent, start, session_id)


def _meta_problems(document: JsonObject) -> Iterator[Problem]:
    try:
        summary = read_document(document)
    except ValueError as error:
        yield _inconsistent("meta.breakdown", f"has a day that is not a date: {error}")
        return
    stated = read_overall(document)
    overcounted = _overcounted(summary, stated)
    for field in overcounted:
        yield _inconsistent(f"meta.{field}", "counts more records than there are")
    if hash_text(summary.digest.value) != stated_digest(document):
        message = "does not follow from digest_before_end and end_fingerprints"
        yield _inconsistent("meta.records_digest", message)
    if not overcounted and summary.overall() != stated:
        yield _inconsistent("meta.breakdown", "does not add up to the summary's totals")
    days = range(summary.start // DAY_MS, summary.end // DAY_MS + 1)
    if days and not all(group.day in days for group in summary.breakdown):
        yield _inconsistent("meta.breakdown", "has a day outside the session")


def _overcounted(summary: Summary, stated: OverallTotals) -> list[str]:
    """Name the parts of `meta` that count more records than the session or their row has."""
    totals, models = stated.totals, stated.models.values()
    other_flags = totals.flags.keys() - standard_flags() - {POOLED_NAME}
    counts = {
        "tool_calls": totals.tool_calls,
        "timed_records": totals.timed_records,
        "other_flags": max(map(totals.flags.__getitem__, other_flags), default=0),
        "models": sum([model.records for model in models]),
        "confidence": totals.confidence_records,
    }
    too_many = {field for field, count in counts.items() if count > totals.records}
    of_any_kind = {
        "records_at_start": summary.records_at_start,
        "end_fingerprints": summary.digest.records_at_end,
    }
    everything = summary.totals().all_records if summary.knows_runs else totals.records
    too_many.update(field for field, count in of_any_kind.items() if count > everything)
    if any(map(_overcounts_runs, [totals, *summary.breakdown.values()])):
        too_many.add("runs")
    if any(model.failures > model.records for model in models):
        too_many.add("models")
    if max(totals.confidence_delivered, totals.confidence_ppm / 10**6) > totals.confidence_records:
        too_many.add("confidence")
    if any(max(_counts_in(row)) > row.records for row in summary.breakdown.values()):
        too_many.add("breakdown")
    return sorted(too_many)


def _overcounts_runs(totals: Totals) -> bool:
    return totals.failed_runs + totals.cancelled_runs + totals.timed_runs > totals.runs


def _inconsistent(field: str, message: str) -> Problem:
    return Problem(rules.INCONSISTENT_SUMMARY, field, message)


def distinct_summaries(
    entries: Iterable[LocatedSummary], log: FindingLog
) -> tuple[list[LocatedSummary], set[str]]:
    """Return the first summary with each id, and the ids whose conflict counts as an error."""
    firsts: dict[str, LocatedSummary] = {}
    disputed = set()
    for entry in entries:
        if (first := firsts.setdefault(entry.summary.id, entry)) is not entry:
            same = first.summary.to_dict() == entry.summary.to_dict()
            if log.add(repeat_problem(first.place, same_content=same), entry.place):
                disputed.add(entry.summary.id)
    return list(firsts.values()), disputed


def histories(entries: list[LocatedSummary], log: FindingLog) -> dict[str, list[SessionSummary]]:
    """Return each agent's summaries, oldest first, with agents in order of code point."""
    entries = sorted(entries, key=lambda entry: (entry.summary.session_start, entry.summary.id))
    by_agent = sorted(_by_agent(entries).items())
    return {agent: _follow_links(members, log) for agent, members in by_agent}


def _parents(entries: list[LocatedSummary]) -> list[int]:
    positions = {entry.summary.id: index for index, entry in enumerate(entries)}
    return [positions.get(entry.summary.prev_session or "", -1) for entry in entries]


def _by_agent(entries: list[LocatedSummary]) -> dict[str, list[LocatedSummary]]:
    """Group summaries by agent. One that names no agent takes the agent of its chain.

    Those with neither an agent nor any link make up one group.
    """
    roots: list[int] = []
    names: dict[int, str] = {}
    if not all(entry.summary.agent for entry in entries):
        roots = list(find_roots(_parents(entries))[0])
        for root, entry in zip(roots, entries, strict=True):
            if entry.summary.agent:
                names.setdefault(root, entry.summary.agent)
        sizes = Counter(roots)
        unnamed = [root for root in sizes if root not in names]
        lone = [r for r in unnamed if sizes[r] == 1 and not entries[r].summary.prev_session]
        names |= {root: entries[root].summary.id for root in unnamed}
        names |= dict.fromkeys(lone, entries[lone[0]].summary.id if lone else "")
    groups = defaultdict(list)
    for index, entry in enumerate(entries):
        groups[entry.summary.agent or names[roots[index]]].append(entry)
    return groups


def _follow_links(entries: list[LocatedSummary], log: FindingLog) -> list[SessionSummary]:
    """Put one agent's summaries in the order of their links, and log the links' problems.

    They arrive in order of time, and keep that order unless the links make a single chain.
    """
    parents = _parents(entries)
    for index in find_roots(parents)[1]:
        log.add(_CYCLE, entries[index].place)
    heads: list[int] = []
    successors: dict[int, int] = {}
    for index, (summary, place) in enumerate(entries):
        if (parent := parents[index]) < 0:
            heads.append(index)
        elif (rival := successors.setdefault(parent, index)) != index:
            message = f"names the same summary as {entries[rival].place} does"
            log.add(Problem(rules.SESSION_FORK, _LINK, message), place)
        # Overlap is no fault: sessions interleave, and a writer may link them as they close.
        elif entries[parent].summary.session_start > summary.session_end:
            message = "names a session that starts after this one has ended"
            log.add(_inconsistent(_LINK, message), place)
    _report_heads([entries[index] for index in heads], log)
    order = list(_walk(heads[0], successors)) if len(heads) == 1 else []
    summaries = [entry.summary for entry in entries]
    return [summaries[index] for index in order] if len(order) == len(entries) else summaries


def _report_heads(heads: list[LocatedSummary], log: FindingLog) -> None:
    if heads and heads[0].summary.prev_session:
        log.add(_START, heads[0].place)
    for summary, place in heads[1:]:
        if summary.prev_session:
            message = f"{quote(summary.prev_session)} is not among this agent's summaries"
            log.add(Problem(rules.SESSION_GAP, _LINK, message), place)
        else:
            log.add(_UNLINKED, place)


def _walk(index: int | None, successors: dict[int, int]) -> Iterator[int]:
    while index is not None:
        yield index
        index = successors.get(index)
