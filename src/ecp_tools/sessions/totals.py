"""A summary as a running total: start one, extend it, compare two (rulings 13 to 18).

Totals are kept in the summary's own JSON object, so fields unknown to us survive an update.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Any

from ecp_tools.checks.summaries import RATE_DECIMALS, rates
from ecp_tools.model import META_FORMAT, NEGATIVE_FLAGS, Action, JsonObject, own_meta
from ecp_tools.protocol.hashing import EMPTY_DIGEST, extend_digest, hash_bytes, hash_text
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.sessions.grouping import Grouping

_is_delivered = frozenset(NEGATIVE_FLAGS).isdisjoint
# Beyond any real value. It keeps totals within what every JSON parser can read.
_LARGEST_VALUE = 10**18
_COMPARED_FIELDS = ("record_count", "session_start", "session_end")


def bare_summary(agent: str, start: int) -> JsonObject:
    """Section 9's fields for a session that is about to get its first record, but for its id."""
    return {
        "ecp": "1.0",
        "id": "",
        "type": "session_summary",
        "agent": agent,
        "session_start": start,
        "session_end": start,
        "record_count": 0,
        "flag_totals": dict.fromkeys(standard_flags(), 0),
        "delivery_score": 1.0,
        "calibration_flag_rate": 0.0,
    }


def empty_summary(agent: str, session_id: str, grouping: Grouping, start: int) -> JsonObject:
    """The same with our totals."""
    return bare_summary(agent, start) | {
        "meta": {
            "format": META_FORMAT,
            "grouping": grouping.to_json(),
            **({"session_id": session_id} if session_id else {}),
            "records_digest": hash_text(EMPTY_DIGEST),
            "models": {},
            "other_flags": {},
            "tool_calls": 0,
            "timed_records": 0,
            "latency_us": 0,
            "tokens_in": 0,
            "tokens_out": 0,
            "cost_nano_usd": 0,
            "records_at_start": 0,
            "end_fingerprints": [],
            "digest_before_end": hash_text(EMPTY_DIGEST),
        },
    }


def extend(summary: JsonObject, actions: Sequence[Action]) -> None:
    """Add actions that are in order, new, and no earlier than the summary's end."""
    times, fingerprints, models, flags, tools, latencies, sent, returned, costs, confidences = zip(
        *actions, strict=True
    )
    meta = summary["meta"]
    _extend_digest(meta, summary["session_end"], times, fingerprints)
    _count_outcomes(summary, models, flags)
    summary["session_end"] = times[-1]
    summary["record_count"] += len(actions)
    update_rates(summary)
    meta["records_at_start"] += bisect_right(times, summary["session_start"])
    meta["tool_calls"] += sum(tools)
    meta["timed_records"] += len(list(filter(None, latencies)))
    meta["latency_us"] += _exact_total(latencies, 10**3)
    meta["tokens_in"] += _exact_total(sent, 1)
    meta["tokens_out"] += _exact_total(returned, 1)
    meta["cost_nano_usd"] += _exact_total(costs, 10**9)
    if confidences.count(None) < len(confidences):
        stated = [confidence is not None for confidence in confidences]
        totals = meta.setdefault("confidence", {"records": 0, "total_ppm": 0, "delivered": 0})
        totals["records"] += sum(stated)
        totals["total_ppm"] += _exact_total(confidences, 10**6)
        totals["delivered"] += sum(map(_is_delivered, compress(flags, stated)))


def update_rates(summary: JsonObject) -> None:
    """Set both rates from the counts."""
    for field, rate in rates(summary["flag_totals"], summary["record_count"]).items():
        summary[field] = round(rate, RATE_DECIMALS)


def first_difference(stated: JsonObject, recomputed: JsonObject) -> str | None:
    """How the records contradict a summary, if they do."""
    pairs: list[tuple[str, Any, Any]] = [(f, stated[f], recomputed[f]) for f in _COMPARED_FIELDS]
    pairs += [
        (f"flag_totals.{flag}", stated["flag_totals"].get(flag, 0), total)
        for flag, total in recomputed["flag_totals"].items()
    ]
    for field, claim, fact in pairs:
        if claim != fact:
            return f"{field} is {claim}, but the records give {fact}"
    if stated_digest(stated) not in (None, recomputed["meta"]["records_digest"]):
        return "the counts agree, but the records' content has changed"
    if meta := own_meta(stated):
        for field in [*recomputed["meta"], "confidence"]:
            if field != "grouping" and meta.get(field) != recomputed["meta"].get(field):
                return f"meta.{field} is not what the records give"
    return None


def stated_digest(summary: JsonObject) -> object:
    """A summary's `records_digest`, which another writer may give too."""
    return summary.get("meta", {}).get("records_digest")


def _extend_digest(
    meta: JsonObject, end: int, times: Sequence[int], fingerprints: Sequence[bytes]
) -> None:
    """The last millisecond stays open, since a later run may bring more of its records."""
    carried = [hash_bytes(text) for text in meta["end_fingerprints"]]
    tied = bisect_right(times, end)
    ordered = [*sorted([*carried, *fingerprints[:tied]]), *fingerprints[tied:]]
    closed = len(carried) + bisect_left(times, times[-1]) if times[-1] > end else 0
    before_end = extend_digest(hash_bytes(meta["digest_before_end"]), ordered[:closed])
    meta["records_digest"] = hash_text(extend_digest(before_end, ordered[closed:]))
    meta["end_fingerprints"] = [hash_text(each) for each in ordered[closed:]]
    meta["digest_before_end"] = hash_text(before_end)


def _count_outcomes(
    summary: JsonObject, models: Sequence[str | None], flags: Sequence[tuple[str, ...]]
) -> None:
    meta, standard = summary["meta"], standard_flags()
    by_model = meta["models"]
    # Records come in few kinds, so each kind is looked at once.
    for (model, kind), records in Counter(zip(models, flags, strict=True)).items():
        if model is not None:
            totals = by_model.setdefault(model, {"records": 0, "failures": 0})
            totals["records"] += records
            totals["failures"] += 0 if _is_delivered(kind) else records
        for flag in set(kind):
            totals = summary["flag_totals"] if flag in standard else meta["other_flags"]
            totals[flag] = totals.get(flag, 0) + records
    meta["models"] = dict(sorted(by_model.items()))
    meta["other_flags"] = dict(sorted(meta["other_flags"].items()))


def _exact_total(values: Sequence[Any], scale: int) -> int:
    """Each value is rounded by itself, so the total is the same however the values are split."""
    stated = list(filter(None, values))
    if stated and max(stated) > _LARGEST_VALUE:
        stated = [min(value, _LARGEST_VALUE) for value in stated]
    if isinstance(total := sum(stated), int):
        return total * scale
    return sum([round(value * scale) for value in stated])
