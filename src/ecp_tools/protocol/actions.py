"""Reads what sessions need from a record, wherever its dialect keeps it."""

from collections.abc import Collection

from ecp_tools.model.actions import (
    IMPORT_REVISION,
    MERGED_IDS,
    RUN,
    SCORE,
    USAGE,
    Action,
    JsonObject,
    Revision,
    RunOutcome,
    has_failure_flag,
)
from ecp_tools.model.totals import LARGEST_AMOUNT
from ecp_tools.protocol.dialects import FLAT, SCANNER, Dialect, value_at

MODEL_CALL = "llm_call"
TOOL_CALL = "tool_call"
PROVIDER_ERROR = "provider_error"

_OPTIONAL_DETAILS = (
    *("session_id", "model", "confidence", "latency_ms", "duration_ms"),
    *("tokens_in", "tokens_out", "cost_usd"),
)
_READ_FIELDS = frozenset({"id", "ts", "agent", "meta", "step", "flags", *_OPTIONAL_DETAILS})
_OPTIONAL_IN_A_RUN = ("reason", "duration_ms")
# Any other key in their `meta` is the writer's own, and may hold anything.
_DETAILS_OF_RUN = frozenset({"session_id", "model", "version", "trace_id"})
_DETAILS_OF_KIND = {
    RUN: _DETAILS_OF_RUN,
    USAGE: _DETAILS_OF_RUN | {"run_id", "tokens_in", "tokens_out", "tokens_cached", "cost_usd"},
}


def action_of(record: JsonObject, dialect: Dialect, fingerprint: bytes) -> tuple[str, str, Action]:
    """Return a valid record's agent, its session id, and what its session needs of it."""
    details, kind = _details_of(record, dialect), value_at(record, dialect.action)
    if dialect.kind:
        details = {name: details[name] for name in _DETAILS_OF_KIND[dialect.kind] & details.keys()}
    action = Action(
        ts=int(record["ts"]),
        fingerprint=fingerprint,
        record_id=record["id"],
        is_model_call=kind == MODEL_CALL,
        is_tool_call=kind == TOOL_CALL,
        model=details.get("model"),
        tool=_as_name(details.get("tool")),
        version=_as_name(details.get("version")),
        flags=tuple(details.get("flags", ())),
        latency_ms=details.get(dialect.latency),
        tokens_in=details.get("tokens_in"),
        tokens_out=details.get("tokens_out"),
        cost_usd=details.get("cost_usd"),
        confidence=details.get("confidence"),
        revision=revision_of(record, dialect),
        merged_ids=_merged_ids_of(record, dialect),
        kind=dialect.kind,
        run_id=_as_text(details.get("run_id")),
        trace_id=_as_text(details.get("trace_id")),
        response_id=_as_text(details.get("response_id")),
        response_model=_as_text(details.get("response_model")),
        tokens_cached=as_count(details.get("tokens_cached")),
    )
    if dialect.kind == RUN:
        action = action._replace(
            run_id=record["id"],
            latency_ms=record.get("duration_ms"),
            outcome=record["outcome"],
            reason=record.get("reason") if record["outcome"] == RunOutcome.FAILED else None,
        )
    return record["agent"], details.get("session_id", ""), action


def revision_of(record: JsonObject, dialect: Dialect) -> Revision | None:
    """Return which version a valid record is, if its writer may rewrite it (ruling 20)."""
    details = _details_of(record, dialect)
    if dialect.kind == SCORE:
        return (int(record["ts"]),)
    if dialect is SCANNER:
        growing = (record["ts"], details.get("tokens_out", 0), details.get("latency_ms", 0))
        return tuple(map(int, growing))
    return (details[IMPORT_REVISION],) if is_imported(record, dialect) else None


def _merged_ids_of(record: JsonObject, dialect: Dialect) -> tuple[str, ...]:
    """Return the other ids of the call that an imported record describes (ruling 20)."""
    stated = value_at(record, dialect.detail_field(MERGED_IDS))
    if not (isinstance(stated, list) and is_imported(record, dialect)):
        return ()
    return tuple(each for each in stated if isinstance(each, str))


def is_imported(record: JsonObject, dialect: Dialect) -> bool:
    """Say whether any record, valid or not, was converted from another log (ruling 20)."""
    if not (dialect is FLAT or dialect.kind) or "chain" in record:
        return False
    return type(value_at(record, dialect.detail_field(IMPORT_REVISION))) is int


def can_be_read(invalid_fields: Collection[str], dialect: Dialect) -> bool:
    """Say whether a record can still be read, in which these fields break the schema."""
    if dialect.kind:
        return not invalid_fields
    names = (field.partition("[")[0].rpartition(".")[2] for field in invalid_fields)
    return _READ_FIELDS.isdisjoint(names)


def is_dispensable(field: str, record: JsonObject, dialect: Dialect) -> bool:
    """Say whether a record can be counted, with all of its flags, without one of its fields."""
    if dialect.kind == RUN and field in _OPTIONAL_IN_A_RUN:
        return True
    if field in (dialect.detail_field("flags"), "meta"):
        return dialect.details == "meta" and value_at(record, field) is None
    return field in map(dialect.detail_field, _OPTIONAL_DETAILS)


def flags_of(record: JsonObject, field: str) -> list[str]:
    """Return the flags that can be made out in any record, valid or not."""
    flags = value_at(record, field)
    return [flag for flag in flags if isinstance(flag, str)] if isinstance(flags, list) else []


def content_hashes_of(record: JsonObject, dialect: Dialect) -> tuple[object, object]:
    """Return what any record, valid or not, states as the hashes of its input and output."""
    in_field, out_field = dialect.content_hash_fields
    return value_at(record, in_field), value_at(record, out_field)


def _details_of(record: JsonObject, dialect: Dialect) -> JsonObject:
    details: JsonObject = record.get(dialect.details, {}) if dialect.details else record
    return details


def is_imported_beside_runs(action: Action) -> bool:
    """Say whether a record is from an import that makes runs too, as one since 0.2.0 does."""
    links = action.run_id, action.trace_id, action.response_model, action.tokens_cached
    return bool(action.revision) and any(each is not None for each in links)


def has_failed(action: Action) -> bool:
    """Say whether a record is a failed run, or has a flag of failure."""
    return action.outcome == RunOutcome.FAILED or has_failure_flag(action.flags)


def as_count(value: object) -> int | None:
    """Return a value that the schema leaves free, if it is a whole number of 0 or more."""
    return min(value, LARGEST_AMOUNT) if type(value) is int and value >= 0 else None


def _as_text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _as_name(value: object) -> str | None:
    """Take a number for a name too, since a version is often written as one."""
    return str(value) if type(value) in (str, int, float) else None


def is_other_import(first: tuple[str, Action], second: tuple[str, Action]) -> bool:
    """Say whether two agents' actions are one call, imported with other options or prices."""
    imports = [
        (*divmod(action.revision[0], 4), agent, action.cost_usd)
        for agent, action in (first, second)
        if action.revision and len(action.revision) == 1
    ]
    if len(imports) < 2 or imports[0] == imports[1]:
        return False
    # `ecp import` counts from 4, so smaller revisions are another writer's plain numbers.
    return imports[0][0] == imports[1][0] > 0 or imports[0][:2] == imports[1][:2]


def version_rank(action: Action) -> tuple[object, ...]:
    """Order the versions of a record, whatever the order of their arrival."""
    return tuple(action.revision or ()), action.fingerprint, len(action.merged_ids or ())
