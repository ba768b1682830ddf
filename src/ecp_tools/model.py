"""The values that pass between stages."""

import json
from dataclasses import dataclass, field, fields
from enum import StrEnum
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

JsonObject: TypeAlias = dict[str, Any]

MAX_RECORD_BYTES = 1 << 20
MAX_DEPTH = 64

NEGATIVE_FLAGS = ("retried", "incomplete", "error")
META_FORMAT = "ecp-tools/1"

DER_PREFIX = bytes.fromhex("302a300506032b6570032100")
"""What precedes the 32 bytes of an Ed25519 key in SubjectPublicKeyInfo (RFC 8410)."""

# What a session needs from one record. A plain tuple, because millions are built, sorted and
# pickled; its first two items give the order of ruling 17.
Action: TypeAlias = tuple[
    int,  # ts
    bytes,  # fingerprint
    str | None,  # model
    tuple[str, ...],  # flags
    bool,  # is a tool call
    float | None,  # latency in ms
    int | None,  # tokens in
    int | None,  # tokens out
    float | None,  # cost in USD
    float | None,  # confidence
]
Streams: TypeAlias = dict[str, list[Action]]
"""One agent's actions by session id, which is "" for records without one."""
Page: TypeAlias = dict[str, Streams]
"""Actions by agent."""


class HashStatus(StrEnum):
    """How much of a record its hash was found to vouch for."""

    VERIFIED = "verified"
    PARTIAL = "partial"
    UNVERIFIABLE = "unverifiable"
    FAILED = "failed"
    ABSENT = "absent"


class PublicKey(NamedTuple):
    """An Ed25519 public key and the agents that it was given for."""

    raw: bytes
    identity: tuple[str, ...] = ()
    """The DID and agent id that its identity file states."""
    bound_to: str | None = None


@dataclass(frozen=True, slots=True)
class SessionSummary:
    """A section 9 summary, as read or computed by this package. Times are Unix milliseconds."""

    id: str
    agent: str | None
    session_start: int
    session_end: int
    record_count: int
    delivery_score: float
    calibration_flag_rate: float
    prev_session: str | None
    # The rest stays as text: it is a quarter of the size, and unknown fields survive in it.
    _line: bytes = field(repr=False)

    @property
    def flag_totals(self) -> dict[str, int]:
        """Records that carry each flag."""
        return {flag: int(total) for flag, total in self.to_dict()["flag_totals"].items()}

    @property
    def meta(self) -> dict[str, Any]:
        """The writer's additions; ruling 17 lists ours."""
        return dict(self.to_dict().get("meta", {}))

    def to_dict(self) -> dict[str, Any]:
        """The whole summary as a JSON object."""
        return dict(json.loads(self._line))

    def to_json(self) -> str:
        """The whole summary as one line of JSON."""
        return self._line.decode()

    def __reduce__(self) -> tuple[Any, ...]:
        # Several times as fast as the pickling that a frozen dataclass comes with.
        return SessionSummary, _summary_fields(self)


_summary_fields = attrgetter(*(each.name for each in fields(SessionSummary)))


def summary_from(document: JsonObject, line: bytes) -> SessionSummary:
    """Wrap a summary that the schema accepts; `line` is its JSON text."""
    return SessionSummary(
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


def own_meta(document: JsonObject) -> JsonObject | None:
    """A summary's ruling 17 totals, or None if another writer made it."""
    meta = document.get("meta")
    return meta if isinstance(meta, dict) and meta.get("format") == META_FORMAT else None
