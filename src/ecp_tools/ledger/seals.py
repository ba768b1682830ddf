"""Selects the summaries that a seal signs, and writes and reads its payload (ruling 26)."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from ecp_tools.checks.fields import schema_problems
from ecp_tools.model import rules
from ecp_tools.model.actions import SessionKey
from ecp_tools.model.times import DAY_MS, span_ms
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.schemas import published_schema
from ecp_tools.protocol.summaries import OwnSummary, SessionSummary
from ecp_tools.protocol.summary_days import restricted
from ecp_tools.protocol.summary_json import summary_from

PAYLOAD_TYPE = "application/vnd.ecp-tools.seal+json"
MAX_SEAL_BYTES = 1 << 30
_FORMAT = "ecp-tools-seal/1"


class Period(NamedTuple):
    """The first and the last millisecond that a seal covers. It starts at midnight, UTC."""

    start: int
    end: int
    sealed_at: int

    @property
    def closed_days(self) -> range:
        """Return those of its days that had ended when it was sealed."""
        return range(self.days.start, min(self.days.stop, self.sealed_at // DAY_MS))

    @property
    def days(self) -> range:
        """Return all the days that it touches."""
        return range(self.start // DAY_MS, self.end // DAY_MS + 1)

    def has_records_of(self, summary: SessionSummary) -> bool:
        """Say whether a summary shows that its session has a record in the period."""
        start, end = summary.session_start, summary.session_end
        if start < self.start and end > self.end:
            return restricted(summary, self.closed_days.__contains__) is not None
        return start <= self.end and end >= self.start


class Span(NamedTuple):
    """Which session a summary is of, in a way that survives a change of its id."""

    key: SessionKey
    start: int
    end: int

    def overlaps(self, other: "Span") -> bool:
        """Say whether the two can only be the same session."""
        return self.key == other.key and self.start <= other.end and other.start <= self.end


class Seal(NamedTuple):
    """All the sessions that had records in a period, when it was sealed."""

    period: Period
    summaries: list[SessionSummary]
    unsettled: list[Span]
    """The sessions that were left out because they went on until shortly before sealing."""


def span_of(summary: SessionSummary) -> Span:
    """Return a summary's agent, session id and times."""
    session_id = summary.session_id if isinstance(summary, OwnSummary) else ""
    key = SessionKey(summary.agent or "", session_id)
    return Span(key, summary.session_start, summary.session_end)


def select(
    summaries: Iterable[SessionSummary], days: range, now: int, settle_ms: int
) -> tuple[Seal, int]:
    """Return the seal of some days, and how many of their sessions have not settled yet."""
    wanted = Period(*span_ms(days), sealed_at=now)
    settled_until = now - settle_ms
    period = wanted._replace(end=min(wanted.end, settled_until))
    candidates = list(filter(wanted.has_records_of, summaries))
    sealed = [each for each in candidates if each.session_end <= settled_until]
    left_out = [each for each in candidates if each.session_end > settled_until]
    unsettled = [span_of(each) for each in left_out if each.session_start <= period.end]
    return Seal(period, sealed, unsettled), len(left_out)


def write_payload(seal: Seal) -> bytes:
    """Write a seal as JSON, with each summary exactly as the ledger has it."""
    unsettled = [
        {"agent": agent, "session_id": session_id, "session_start": start, "session_end": end}
        for (agent, session_id), start, end in seal.unsettled
    ]
    start, end, sealed_at = seal.period
    head = {"format": _FORMAT, "sealed_at": sealed_at, "period": {"start": start, "end": end}}
    opening = canonical_json(head | {"unsettled": unsettled}, sort_keys=False).removesuffix(b"}")
    summaries = ",\n".join(summary.to_json() for summary in seal.summaries).encode()
    return opening + b',"summaries":[\n' + summaries + b"\n]}\n"


def read_payload(payload: bytes) -> Seal:
    """Read what `write_payload` wrote. Raise ValueError if the text is anything else."""
    document = json.loads(payload)
    _require_fit(document, "seal")
    summaries = []
    for summary in document["summaries"]:
        _require_fit(summary, "session-summary")
        summaries.append(summary_from(summary, canonical_json(summary, sort_keys=False)))
    unsettled = [
        Span(
            SessionKey(each["agent"], each["session_id"]),
            each["session_start"],
            each["session_end"],
        )
        for each in document["unsettled"]
    ]
    period = Period(document["period"]["start"], document["period"]["end"], document["sealed_at"])
    return Seal(period, summaries, unsettled)


def _require_fit(document: Any, schema_name: str) -> None:
    schema = published_schema(schema_name)
    try:
        problems = schema_problems(document, schema, surrogates=False)
    except ValueError:  # a lone surrogate, which only the slower engine takes
        problems = schema_problems(document, schema, surrogates=True)
    for rule, field, message, *_ in problems:
        if rule is rules.SCHEMA_VIOLATION:
            raise ValueError(f"{field}: {message}")
