"""The arithmetic of a single session summary (rulings 14, 15 and 17)."""

from collections.abc import Iterator

from ecp_tools import rules
from ecp_tools.checks.fields import unknown_flags
from ecp_tools.findings import Problem, quote
from ecp_tools.model import NEGATIVE_FLAGS, JsonObject, own_meta
from ecp_tools.protocol.hashing import extend_digest, hash_bytes, hash_text, summary_id
from ecp_tools.protocol.schemas import standard_flags

RATE_DECIMALS = 6
_FEWEST_DECIMALS = 2
# A rate that lies exactly halfway may be rounded either way, and floats blur that point.
_FLOAT_NOISE = 1e-12


def rates(flag_totals: JsonObject, record_count: int) -> dict[str, float]:
    """Section 9's two rates, unrounded."""
    failures = sum([flag_totals.get(flag, 0) for flag in NEGATIVE_FLAGS])
    return {
        "delivery_score": max(0.0, 1 - failures / record_count),
        "calibration_flag_rate": flag_totals.get("hedged", 0) / record_count,
    }


def summary_problems(summary: JsonObject) -> Iterator[Problem]:
    """What is wrong with a summary that fits the schema."""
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
    if meta := own_meta(summary):
        yield from _meta_problems(meta, count)


def _rate_problems(summary: JsonObject) -> Iterator[Problem]:
    for field, exact in rates(summary["flag_totals"], summary["record_count"]).items():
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
    stated, session_id = summary["id"], summary.get("meta", {}).get("session_id")
    return bool(
        stated == summary_id(agent, start) or stated == summary_id(agent, start, session_id)
    )


def _meta_problems(meta: JsonObject, count: int) -> Iterator[Problem]:
    for field in _overcounted(meta, count):
        yield _inconsistent(f"meta.{field}", "counts more records than there are")
    end = map(hash_bytes, meta["end_fingerprints"])
    digest = extend_digest(hash_bytes(meta["digest_before_end"]), end)
    if hash_text(digest) != meta["records_digest"]:
        message = "does not follow from digest_before_end and end_fingerprints"
        yield _inconsistent("meta.records_digest", message)


def _overcounted(meta: JsonObject, count: int) -> Iterator[str]:
    for field in ("tool_calls", "timed_records", "records_at_start"):
        if meta[field] > count:
            yield field
    if len(meta["end_fingerprints"]) > count:
        yield "end_fingerprints"
    if (flags := meta["other_flags"]) and max(flags.values()) > count:
        yield "other_flags"
    unclaimed = count
    for model in meta["models"].values():
        unclaimed -= model["records"]
        if unclaimed < 0 or model["failures"] > model["records"]:
            yield "models"
            break
    if (stated := meta.get("confidence")) and not (
        max(stated["delivered"], stated["total_ppm"] / 10**6) <= stated["records"] <= count
    ):
        yield "confidence"


def _inconsistent(field: str, message: str) -> Problem:
    return Problem(rules.INCONSISTENT_SUMMARY, field, message)
