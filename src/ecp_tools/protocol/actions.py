"""Reads what sessions need from a record, wherever its dialect keeps it."""

from collections.abc import Iterable

from ecp_tools.model import Action, JsonObject
from ecp_tools.protocol.dialects import Dialect
from ecp_tools.protocol.variants import value_at

_READ_FIELDS = frozenset(
    {
        *("id", "ts", "agent", "meta", "step", "session_id", "model", "flags", "confidence"),
        *("latency_ms", "duration_ms", "tokens_in", "tokens_out", "cost_usd"),
    }
)


def action_of(record: JsonObject, dialect: Dialect, digest: bytes) -> tuple[str, str, Action]:
    """A valid record's agent and session id, and what its session needs."""
    get = (record.get(dialect.details, {}) if dialect.details else record).get
    action = (
        int(record["ts"]),
        digest,
        get("model"),
        tuple(get("flags", ())),
        value_at(record, dialect.action) == "tool_call",
        get(dialect.latency),
        get("tokens_in"),
        get("tokens_out"),
        get("cost_usd"),
        get("confidence"),
    )
    return record["agent"], get("session_id", ""), action


def can_be_read(invalid_fields: Iterable[str]) -> bool:
    """Whether `action_of` can still read a record in which these fields break the schema."""
    names = (field.partition("[")[0].rpartition(".")[2] for field in invalid_fields)
    return _READ_FIELDS.isdisjoint(names)


def flags_of(record: JsonObject, field: str) -> list[str]:
    """The flags that can be made out in any record, valid or not."""
    flags = value_at(record, field)
    return [flag for flag in flags if isinstance(flag, str)] if isinstance(flags, list) else []
