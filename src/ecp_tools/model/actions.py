"""Defines what is kept of a record, and the limits that several stages share."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from enum import StrEnum
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeAlias

JsonObject: TypeAlias = dict[str, Any]

MAX_RECORD_BYTES = 1 << 20
MAX_EVIDENCE_BYTES = 256 << 20
"""The limit for a proof package, a batch or a vault file."""
MAX_DEPTH = 64
DEFAULT_SETTLE = timedelta(days=14)

IMPORT_REVISION = "import_revision"
MERGED_IDS = "merged_ids"

NEGATIVE_FLAGS = ("retried", "incomplete", "error")
PROVIDER_FAILURE_FLAGS = ("infra_error", "provider_error", "client_error", "http_4xx", "http_5xx")
FAILURE_FLAGS = (*NEGATIVE_FLAGS, *PROVIDER_FAILURE_FLAGS)

RUN, SCORE, USAGE = "run", "score", "usage"
PASS, FAIL = "pass", "fail"
DER_PREFIX = bytes.fromhex("302a300506032b6570032100")
"""What precedes the 32 bytes of an Ed25519 key in SubjectPublicKeyInfo (RFC 8410)."""

Revision: TypeAlias = tuple[int, ...]
"""Orders the versions of a record that its writer may rewrite. Greater is later (ruling 20)."""


def has_failure_flag(flags: Sequence[str]) -> bool:
    """Say whether any of a record's flags marks a failure."""
    return any(flag in FAILURE_FLAGS for flag in flags)


class RunOutcome(StrEnum):
    """How a run ended."""

    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Action(NamedTuple):
    """What is kept of one valid record, whichever SDK wrote it. None means "not stated".

    Actions sort by time and then by fingerprint, which is the order of ruling 17. A memory in
    SQLite has the fields by position, so a new one goes last and needs a default.
    """

    ts: int
    fingerprint: bytes
    record_id: str
    is_model_call: bool
    is_tool_call: bool
    model: str | None
    tool: str | None
    version: str | None
    flags: tuple[str, ...]
    latency_ms: int | float | None
    tokens_in: int | float | None
    tokens_out: int | float | None
    cost_usd: int | float | None
    confidence: int | float | None
    revision: Revision | None
    merged_ids: tuple[str, ...] = ()
    """The other ids that the parts of an imported call would have alone (ruling 20)."""
    kind: str | None = None
    """`RUN`, `SCORE` or `USAGE` for a record of section 10, and None for an action record."""
    run_id: str | None = None
    trace_id: str | None = None
    response_id: str | None = None
    response_model: str | None = None
    tokens_cached: int | float | None = None
    outcome: str | None = None
    """That of a run, whose duration is in `latency_ms`, or the label of a score."""
    reason: str | None = None
    score_name: str | None = None
    score_value: int | float | None = None


time_of: Callable[[Action], int] = attrgetter("ts")

ActionsBySession: TypeAlias = dict[str, list[Action]]
"""One agent's actions by session id, which is "" for records without one."""
ActionsByAgent: TypeAlias = dict[str, ActionsBySession]


class SessionKey(NamedTuple):
    """An agent and a session id. They name one session, or a run of sessions cut by time."""

    agent: str
    session_id: str


class Cache(Protocol):
    """Where a ledger keeps the outcome of input that it has counted, by a hash of that input."""

    def get(self, key: bytes) -> bytes | None:
        """Return what an earlier run put, unless the ledger has since had to forget it."""

    def put(self, key: bytes, value: bytes) -> None:
        """Keep a value, if this run's update is stored."""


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
