"""The arithmetic of a single session summary (rulings 14, 15 and 17)."""

from collections.abc import Iterator

from ecp_tools import rules
from ecp_tools.checks.fields import unknown_flags
from ecp_tools.findings import Problem, quote
from ecp_tools.model import NEGATIVE_FLAGS, JsonObject, own_meta
from ecp_tools.protocol.hashing import extend_digest, hash_bytes, summary_id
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
    if max(totals.values(), default=0) > count:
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
        if stated == round(exact, RATE_DECIMALS):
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
    confidence = meta.get("confidence", {"records": 0, "delivered": 0, "total_ppm": 0})
    models = meta["models"].values()
    within_bounds = {
        "models": sum([model["records"] for model in models]) <= count
        and all(model["failures"] <= model["records"] for model in models),
        "other_flags": max(meta["other_flags"].values(), default=0) <= count,
        "tool_calls": meta["tool_calls"] <= count,
        "timed_records": meta["timed_records"] <= count,
        "confidence": confidence["delivered"] <= confidence["records"] <= count
        and confidence["total_ppm"] <= confidence["records"] * 10**6,
        "records_at_start": meta["records_at_start"] <= count,
        "end_fingerprints": len(meta["end_fingerprints"]) <= count,
    }
    for field, holds in within_bounds.items():
        if not holds:
            yield _inconsistent(f"meta.{field}", "counts more records than there are")
    end = map(hash_bytes, meta["end_fingerprints"])
    if extend_digest(hash_bytes(meta["digest_before_end"]), end) != hash_bytes(
        meta["records_digest"]
    ):
        yield _inconsistent(
            "meta.records_digest", "does not follow from digest_before_end and end_fingerprints"
        )


def _inconsistent(field: str, message: str) -> Problem:
    return Problem(rules.INCONSISTENT_SUMMARY, field, message)
