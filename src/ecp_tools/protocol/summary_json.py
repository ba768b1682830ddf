"""Reads and writes summaries as JSON (section 9, ruling 17). Only this module knows our keys.

Every released format is read. Format 3 is written only where format 2 would not do.
Readers take documents that the schema has accepted.
A summary that replaces another keeps that one's unknown fields.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date
from functools import lru_cache
from itertools import repeat

from ecp_tools.model.actions import MAX_RECORD_BYTES, JsonObject, SessionKey
from ecp_tools.model.errors import EcpError
from ecp_tools.model.findings import quote
from ecp_tools.model.text import printable_json
from ecp_tools.model.times import date_of_day, day_of_date
from ecp_tools.model.totals import NUMBERS, RUN_TOTALS, Group, Mean, ScoreTotals, Totals, with_rows
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.hashing import hash_bytes, hash_text, summary_id
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import (
    ModelTotals,
    OverallTotals,
    OwnSummary,
    RecordsDigest,
    SessionSummary,
    Summary,
    ever_smaller,
)

_FORMAT_1, _FORMAT_2, NEWEST_FORMAT = _FORMATS = "ecp-tools/1", "ecp-tools/2", "ecp-tools/3"
RATE_DECIMALS = 6

# Our keys are the names of the fields of `Totals`, `ModelTotals`, `Group` and `Grouping`.
_ROW_NAMES = Group._fields[1:]
_TOTALS = ("tool_calls", "timed_records", "latency_us", "tokens_in", "tokens_out", "cost_nano_usd")
_META_KEYS = {
    *("session_id", "confidence", "records_at_end", "unsplit", "pooled"),
    *("format", "grouping", "records_digest", "models", "other_flags", *_TOTALS, "breakdown"),
    *("records_at_start", "end_fingerprints", "digest_before_end", *RUN_TOTALS),
}
_TOP_KEYS = {
    *("ecp", "id", "type", "agent", "session_start", "session_end", "record_count"),
    *("flag_totals", "delivery_score", "calibration_flag_rate", "prev_session", "meta"),
}
_NO_RUNS = Mean()
_ROOM_FOR_LINK = 100
_START_OF_META = b',"meta":{"format":"ecp-tools/'


def summary_from(document: JsonObject, line: bytes) -> SessionSummary:
    """Wrap a summary that the schema accepts. `line` is its JSON text."""
    shared = (
        document["id"],
        document.get("agent"),
        int(document["session_start"]),
        int(document["session_end"]),
        int(document["record_count"]),
        float(document["delivery_score"]),
        float(document["calibration_flag_rate"]),
        document.get("prev_session"),
        line,
    )
    if "agent" not in document or not has_own_format(document):
        return SessionSummary(*shared)
    meta = document["meta"]
    knows_runs = meta["format"] == NEWEST_FORMAT
    failures = Totals(**_read_numbers(meta, RUN_TOTALS)).run_failures if knows_runs else _NO_RUNS
    session = meta.get("session_id", ""), _read_grouping(meta["grouping"])
    return OwnSummary(*shared, *session, knows_runs, failures)


def has_own_format(document: JsonObject) -> bool:
    """Say whether a summary is in a format of this package that this release knows."""
    meta = document.get("meta")
    return isinstance(meta, dict) and str(meta.get("format")) in _FORMATS


def require_known_format(summary: SessionSummary) -> None:
    """Refuse a summary that a later release wrote, rather than take it for an external one."""
    if not isinstance(summary, OwnSummary):
        name = str(summary.meta.get("format"))
        if name.startswith("ecp-tools/") and name not in _FORMATS:
            raise EcpError(
                f"summary {summary.id} has the format {quote(name)}, and this release knows "
                f'those up to "{NEWEST_FORMAT}"; upgrade ecp-tools'
            )


def read_line(text: str) -> SessionSummary:
    """Wrap a line that has been checked before, or that this package wrote."""
    return summary_from(json.loads(text), text.encode())


def has_added_fields(document: JsonObject) -> bool:
    """Say whether a summary in one of our formats has fields that we did not write."""
    return not (
        document.keys() <= _TOP_KEYS
        and document["meta"].keys() <= _META_KEYS
        and document["flag_totals"].keys() <= set(standard_flags())
    )


def read_document(document: JsonObject) -> Summary:
    """Read a document that has one of our formats. Raise ValueError if a day is not a date."""
    meta = document["meta"]
    listed = tuple(map(hash_bytes, meta["end_fingerprints"]))
    summary = Summary(
        key=SessionKey(document.get("agent", ""), meta.get("session_id", "")),
        grouping=_read_grouping(meta["grouping"]),
        start=int(document["session_start"]),
        end=int(document["session_end"]),
        records_at_start=int(meta["records_at_start"]),
        digest=RecordsDigest(hash_bytes(meta["digest_before_end"]), listed, len(listed)),
        knows_runs=meta["format"] == NEWEST_FORMAT,
    )
    if meta["format"] == _FORMAT_1:
        return summary._replace(unsplit=read_overall(document))
    rows = (
        (Group(_read_day(row["day"]), *map(row.get, _ROW_NAMES)), _read_row(row))
        for row in meta["breakdown"]
    )
    if part := meta.get("unsplit"):
        unsplit = OverallTotals(int(part["until"]), _read_row(part), _read_models(part["models"]))
        summary = summary._replace(unsplit=unsplit)
    if "records_at_end" in meta:
        digest = summary.digest._replace(records_at_end=int(meta["records_at_end"]))
        summary = summary._replace(digest=digest)
    return summary._replace(breakdown=with_rows({}, rows), is_pooled=meta.get("pooled", False))


def read_overall(document: JsonObject) -> OverallTotals:
    """Read what any summary states of its whole session. An external one has only counts."""
    end, records = int(document["session_end"]), int(document["record_count"])
    # The schema lets another writer claim more flags than records.
    flags = {flag: min(n, records) for flag, n in _read_counts(document["flag_totals"]).items()}
    if not has_own_format(document):
        return OverallTotals(end, Totals(records, flags=flags), {})
    meta = document["meta"]
    confidence = meta.get("confidence", {})
    standard = {flag: flags[flag] for flag in flags if flag in standard_flags()}
    totals = Totals(
        records=records,
        confidence_records=int(confidence.get("records", 0)),
        confidence_ppm=int(confidence.get("total_ppm", 0)),
        confidence_delivered=int(confidence.get("delivered", 0)),
        flags=_read_counts(meta["other_flags"]) | standard,
        **_read_numbers(meta, _TOTALS),
        **_read_numbers(meta, RUN_TOTALS if meta["format"] == NEWEST_FORMAT else ()),
    )
    return OverallTotals(end, totals, _read_models(meta["models"]))


def stated_digest(document: JsonObject) -> object:
    """Return a summary's digest of its records as text. An external one may state it too."""
    return document.get("meta", {}).get("records_digest")


def stated_session_id(document: JsonObject) -> str | None:
    """Return the session id in any summary's `meta`, if it has one."""
    session_id = document.get("meta", {}).get("session_id")
    return None if session_id is None else str(session_id)


def write_summary(summary: Summary, replaces: SessionSummary | None) -> tuple[OwnSummary, bool]:
    """Write a summary within the limit of a line, and say whether names had to be pooled."""
    for candidate in ever_smaller(summary):
        written = write_in_full(candidate, replaces)
        if len(written._line) <= MAX_RECORD_BYTES - _ROOM_FOR_LINK:
            return written, candidate.is_pooled
    raise EcpError(
        f"the fields that were added to summary {written.id} take it over the limit of 1 MiB; "
        "shorten them"
    )


def write_in_full(summary: Summary, replaces: SessionSummary | None = None) -> OwnSummary:
    """Write a summary however long it gets."""
    overall = summary.overall()
    document = _write_section_9(summary.key.agent, summary.start, summary.end, overall.totals)
    written = _to_line(document | {"meta": _write_meta(summary, overall)}, replaces)
    assert isinstance(written, OwnSummary)
    return written


def write_counts(
    agent: str, start: int, end: int, totals: Totals, writer: str, replaces: SessionSummary | None
) -> SessionSummary:
    """Write section 9's counts alone, under the name of a writer that has no records to digest."""
    document = _write_section_9(agent, start, end, totals)
    return _to_line(document | {"meta": {"writer": writer}}, replaces)


def writer_of(summary: SessionSummary) -> object:
    """Return the name that `write_counts` put in a summary, if any."""
    return summary.meta.get("writer")


def with_links(summary: SessionSummary, own_id: str, prev_session: str | None) -> SessionSummary:
    """Give a summary this id and predecessor. If it has them already, its bytes stay."""
    if (own_id, prev_session) == (summary.id, summary.prev_session):
        return summary
    gains_link_only = own_id == summary.id and summary.prev_session is None
    if gains_link_only and summary._line.count(_START_OF_META) == 1:
        # Every new line comes here, and this gives the bytes below in a tenth of the time.
        link = f',"prev_session":"{prev_session}"'.encode()
        line = summary._line.replace(_START_OF_META, link + _START_OF_META)
        return replace(summary, prev_session=prev_session, _line=line)
    document = summary.to_dict() | {"id": own_id, "prev_session": prev_session}
    if prev_session is None:
        del document["prev_session"]
    return _to_line(document, None)


_shared_grouping = lru_cache(maxsize=64)(Grouping)  # one object for all of a ledger's lines


def _read_grouping(stated: JsonObject) -> Grouping:
    excluded = tuple(stated["exclude_flags"])
    return _shared_grouping(stated["by"], int(stated["idle_gap_ms"]), excluded)


def _read_row(row: JsonObject) -> Totals:
    numbers = map(int, map(row.get, NUMBERS, repeat(0)))
    counts = (_read_counts(row.get(key, {})) for key in ("flags", "reasons"))
    scores = {
        name: ScoreTotals._make(int(stated.get(key, 0)) for key in ScoreTotals._fields)
        for name, stated in row.get("scores", {}).items()
    }
    return Totals._make([*numbers, *counts, scores])


def _read_numbers(meta: JsonObject, names: Iterable[str]) -> JsonObject:
    return {name: int(meta.get(name, 0)) for name in names}


def _read_counts(counts: JsonObject) -> dict[str, int]:
    return {name: int(count) for name, count in counts.items() if count}


def _read_models(models: JsonObject) -> dict[str, ModelTotals]:
    return {
        name: ModelTotals(int(model["records"]), int(model["failures"]))
        for name, model in models.items()
    }


def _read_day(text: str) -> int:
    return day_of_date(date.fromisoformat(text))


def _write_section_9(agent: str, start: int, end: int, totals: Totals) -> JsonObject:
    return {
        "ecp": "1.0",
        "id": summary_id(agent, start),
        "type": "session_summary",
        "agent": agent,
        "session_start": start,
        "session_end": end,
        "record_count": totals.records,
        "flag_totals": {flag: totals.flags.get(flag, 0) for flag in standard_flags()},
        "delivery_score": round(totals.delivery_score, RATE_DECIMALS),
        "calibration_flag_rate": round(totals.calibration_flag_rate, RATE_DECIMALS),
    }


def _write_meta(summary: Summary, overall: OverallTotals) -> JsonObject:
    totals, digest = overall.totals, summary.digest
    other_flags = sorted(totals.flags.keys() - standard_flags())
    meta: JsonObject = {
        "format": NEWEST_FORMAT if summary.knows_runs else _FORMAT_2,
        "grouping": summary.grouping._asdict(),
        **({"session_id": summary.key.session_id} if summary.key.session_id else {}),
        "records_digest": hash_text(digest.value),
        "models": _write_models(overall.models),
        "other_flags": {flag: totals.flags[flag] for flag in other_flags},
        **{name: getattr(totals, name) for name in _TOTALS},
        "records_at_start": summary.records_at_start,
        "end_fingerprints": list(map(hash_text, digest.end_fingerprints)),
        "digest_before_end": hash_text(digest.before_end),
    }
    if summary.knows_runs:
        meta |= _without_zeros({name: getattr(totals, name) for name in RUN_TOTALS})
    if totals.confidence_records:
        meta["confidence"] = {
            "records": totals.confidence_records,
            "total_ppm": totals.confidence_ppm,
            "delivered": totals.confidence_delivered,
        }
    if not digest.lists_whole_end:
        meta["records_at_end"] = digest.records_at_end
    if summary.is_pooled:
        meta["pooled"] = True
    if part := summary.unsplit:
        models = _write_models(part.models)
        meta["unsplit"] = {"until": part.end, **_write_row(part.totals), "models": models}
    meta["breakdown"] = [
        _write_group(group) | _write_row(summary.breakdown[group])
        for group in sorted(summary.breakdown, key=_row_order)
    ]
    return meta


def _row_order(group: Group) -> tuple[int, list[tuple[bool, str]]]:
    """Sort by day and then by the names, with a name that is absent first."""
    return group.day, [(name is not None, name or "") for name in group[1:]]


def _write_group(group: Group) -> JsonObject:
    names = zip(_ROW_NAMES, group[1:], strict=True)
    day = date_of_day(group.day).isoformat()
    return {"day": day} | {key: name for key, name in names if name is not None}


def _write_row(totals: Totals) -> JsonObject:
    row = _without_zeros(totals._asdict())
    for key in row.keys() & {"flags", "reasons"}:
        row[key] = dict(sorted(row[key].items()))
    if scores := sorted(totals.scores.items()):
        row["scores"] = {name: _without_zeros(each._asdict()) for name, each in scores}
    return row


def _without_zeros(totals: JsonObject) -> JsonObject:
    """Leave out every 0, to keep the ledger small."""
    return {key: value for key, value in totals.items() if value}


def _write_models(models: Mapping[str, ModelTotals]) -> JsonObject:
    return {name: model._asdict() for name, model in sorted(models.items())}


def _to_line(document: JsonObject, replaces: SessionSummary | None) -> SessionSummary:
    if replaces:
        document = _with_kept_fields(document, replaces.to_dict())
    if "meta" in document:  # section 9's fields read best before ours
        document["meta"] = document.pop("meta")
    line = printable_json(canonical_json(document, sort_keys=False).decode()).encode()
    return summary_from(document, line)


def _with_kept_fields(new: JsonObject, old: JsonObject) -> JsonObject:
    """Add the old summary's link and unknown fields, and its id if the start has not moved."""
    merged = old | new
    merged["flag_totals"] = old["flag_totals"] | new["flag_totals"]
    ours = {*new["meta"], *_META_KEYS}
    unknown = {key: value for key, value in old.get("meta", {}).items() if key not in ours}
    merged["meta"] = new["meta"] | unknown
    if old["session_start"] == new["session_start"]:
        merged["id"] = old["id"]
    return merged
