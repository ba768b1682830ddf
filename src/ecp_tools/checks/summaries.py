"""Checks the arithmetic of a single session summary (rulings 14, 15 and 17)."""

from collections.abc import Iterator
from functools import reduce
from operator import attrgetter

from ecp_tools.checks.fields import unknown_flags
from ecp_tools.model import rules
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.findings import Problem, quote
from ecp_tools.model.times import DAY_MS
from ecp_tools.model.totals import RECORD_COUNTS, Totals
from ecp_tools.protocol.hashing import hash_text, summary_id, without
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.protocol.summaries import POOLED_NAME, OverallTotals, Summary
from ecp_tools.protocol.summary_json import (
    RATE_DECIMALS,
    has_own_format,
    read_document,
    read_overall,
    stated_digest,
    stated_session_id,
)

_counts_in = attrgetter(*RECORD_COUNTS)
_OPTIONAL_FIELDS = ("agent", "prev_session", "meta")
_FEWEST_DECIMALS = 2
# A rate that lies exactly halfway may be rounded either way, and floats blur that point.
_FLOAT_NOISE = 1e-12


def without_nulls(summary: JsonObject) -> tuple[JsonObject, list[Problem]]:
    """Take out the optional fields that are null, and return a warning for each (ruling 19)."""
    nulls = [field for field in _OPTIONAL_FIELDS if summary.get(field, "") is None]
    totals = summary.get("flag_totals")
    if isinstance(totals, dict) and None in totals.values():
        nulls += [f"flag_totals.{flag}" for flag in standard_flags() if totals.get(flag, 0) is None]
    warnings = [
        Problem(rules.NULL_FIELD, field, "is null, and was read as absent") for field in nulls
    ]
    return reduce(without, nulls, summary), warnings


def summary_problems(summary: JsonObject) -> Iterator[Problem]:
    """Find what is wrong with a summary that fits the schema."""
    count, totals = summary["record_count"], summary["flag_totals"]
    if summary["session_end"] < summary["session_start"]:
        yield _inconsistent("session_end", "is before session_start")
    elif count == 1 and summary["session_end"] > summary["session_start"]:
        yield _inconsistent("session_end", "differs from session_start, but there is one record")
    if totals and max(totals.values()) > count:
        for flag in (flag for flag, total in totals.items() if total > count):
            message = f"counts {quote(totals[flag])} records of {count}; a flag counts once each"
            yield _inconsistent(f"flag_totals.{flag}", message)
    else:
        yield from _rate_problems(summary)
    if tuple(totals) != standard_flags():
        yield from unknown_flags(totals, "flag_totals")
    if "agent" in summary and not _has_derived_id(summary):
        yield Problem(rules.SUMMARY_ID, "id", "is not derived from agent and session_start")
    if has_own_format(summary):
        yield from _meta_problems(summary)


def has_readable_rows(document: JsonObject) -> bool:
    """Say whether each row of a summary that fits the schema has a real date, and some records."""
    if not has_own_format(document):
        return True
    try:
        summary = read_document(document)
    except ValueError:
        return False
    parts = [*summary.breakdown.values(), *([summary.unsplit.totals] if summary.unsplit else [])]
    return bool(parts) and all(part.records for part in parts)


def _rate_problems(summary: JsonObject) -> Iterator[Problem]:
    totals = Totals(summary["record_count"], flags=summary["flag_totals"])
    rates = {
        "delivery_score": totals.delivery_score,
        "calibration_flag_rate": totals.calibration_flag_rate,
    }
    for field, exact in rates.items():
        stated = summary[field]
        if abs(stated - exact) <= 0.5 * 10**-RATE_DECIMALS:
            continue
        decimals = next(
            (n for n in range(_FEWEST_DECIMALS, RATE_DECIMALS) if round(stated, n) == stated),
            RATE_DECIMALS,
        )
        if abs(stated - exact) > 0.5 * 10**-decimals + _FLOAT_NOISE:
            message = f"is {stated}, but the summary's counts give {round(exact, RATE_DECIMALS)}"
            yield Problem(rules.SCORE_MISMATCH, field, message, topic="")


def _has_derived_id(summary: JsonObject) -> bool:
    agent, start = summary["agent"], int(summary["session_start"])
    stated, session_id = summary["id"], stated_session_id(summary)
    return bool(
        stated == summary_id(agent, start) or stated == summary_id(agent, start, session_id)
    )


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
        "records_at_start": summary.records_at_start,
        "end_fingerprints": summary.digest.records_at_end,
        "other_flags": max(map(totals.flags.__getitem__, other_flags), default=0),
        "models": sum([model.records for model in models]),
        "confidence": totals.confidence_records,
    }
    too_many = {field for field, count in counts.items() if count > totals.records}
    if any(model.failures > model.records for model in models):
        too_many.add("models")
    if max(totals.confidence_delivered, totals.confidence_ppm / 10**6) > totals.confidence_records:
        too_many.add("confidence")
    if any(max(_counts_in(row)) > row.records for row in summary.breakdown.values()):
        too_many.add("breakdown")
    return sorted(too_many)


def _inconsistent(field: str, message: str) -> Problem:
    return Problem(rules.INCONSISTENT_SUMMARY, field, message)
