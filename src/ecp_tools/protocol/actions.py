"""Reads what sessions need from a record, wherever its dialect keeps it."""

from collections.abc import Iterable

from ecp_tools.model import Action, JsonObject
from ecp_tools.protocol.dialects import Dialect
from ecp_tools.protocol.forms import value_at

_READ_FIELDS = frozenset(
    {
        *("id", "ts", "agent", "meta", "step", "session_id", "model", "flags", "confidence"),
        *("latency_ms", "duration_ms", "tokens_in", "tokens_out", "cost_usd"),
    }
)
_NOTHING: JsonObject = {}


def details_of(record: JsonObject, dialect: Dialect) -> JsonObject:
    """The object that holds a valid record's flags, session id and the like."""
    return record.get(dialect.details, _NOTHING) if dialect.details else record


def action_of(record: JsonObject, details: JsonObject, dialect: Dialect, digest: bytes) -> Action:
    """A valid record, whose fingerprint is `digest`, as sessions see it."""
    get = details.get
    return (
        int(record["ts"]),
        digest,
        get("model"),
        tuple(get("flags", ())),
        (get("type") if dialect.details == "step" else record.get("action")) == "tool_call",
        get(dialect.latency, 0),
        get("tokens_in", 0),
        get("tokens_out", 0),
        get("cost_usd", 0),
        get("confidence"),
    )


def can_be_read(invalid_fields: Iterable[str]) -> bool:
    """Whether `action_of` can still read a record in which these fields break the schema."""
    names = (field.partition("[")[0].rpartition(".")[2] for field in invalid_fields)
    return _READ_FIELDS.isdisjoint(names)


def flags_of(record: JsonObject, field: str) -> list[str]:
    """The flags that can be made out in any record, valid or not."""
    flags = value_at(record, field)
    return [flag for flag in flags if isinstance(flag, str)] if isinstance(flags, list) else []
