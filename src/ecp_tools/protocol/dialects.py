"""Describes all that the official SDKs do differently from the specification (rulings 1, 6 to 8).

A dialect is a published schema plus the quirks of one family of writers. Nothing outside this
module and `canonical` knows one SDK from another.

A variant is a dialect's schema, changed by one set of its quirks. A record that fits a variant is
valid, and earns exactly that variant's warnings. A log has few variants, so SDK output is checked
as quickly as the specification's.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from hashlib import sha256
from typing import Any

from ecp_tools.model.actions import PROVIDER_FAILURE_FLAGS, RUN, SCORE, USAGE, JsonObject
from ecp_tools.protocol.canonical import GO_JSON, TYPESCRIPT_JSON, Serialisation, go_json, utf8
from ecp_tools.protocol.schemas import CompiledSchema, compile_schema, inlined_schema

UNSIGNED = "unverified"
GENESIS_LINKS = ("genesis", "")
SDK_FLAGS = frozenset(
    {
        *PROVIDER_FAILURE_FLAGS,
        *("empty_input", "empty_output", "has_tool_calls", "heartbeat", "low_confidence"),
        *("provenance", "streaming", "tool_continuation"),
    }
)
is_reused_session_id = re.compile(r"sess_[0-9a-f]{12}|unknown").fullmatch
"""The proxy's session ids name a configuration, and so never end (ruling 12)."""

_SCANNER_ACTIONS = ("conversation", "subagent")
_AUTOGEN_ACTIONS = ("autogen_reply", "autogen_handoff")
_AUTOGEN_META = {"duration_ms", "session_id", "handoff", "source_agent", "target_agent"}
_CORE_FIELDS = ("ecp", "id", "ts", "agent", "action", "in_hash", "out_hash")
_DEMO_AGENT = "did:ecp:demo_"
_is_typescript_id = re.compile(r"rec_[0-9a-f]{12}").fullmatch


@dataclass(frozen=True, eq=False)
class Quirk:
    """A value that an SDK may put in a field, where the specification does not allow it."""

    field: str
    rule: JsonObject
    message: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Dialect:
    """How one family of writers lays out and hashes its records."""

    schema: Callable[[], JsonObject]
    quirks: tuple[Quirk, ...] = ()
    remark: tuple[str, str] | None = None
    """The field and the message for a quirk that all of its records have."""
    kind: str | None = None
    """The `type` of its records, if they are not action records (section 10)."""
    details: str | None = "meta"
    """The object that holds flags, session id and the like; None for the record itself."""
    action: str = "action"
    latency: str = "latency_ms"
    serialisation: Serialisation | None = None
    unhashed_fields: Callable[[JsonObject], tuple[str, ...]] = lambda _: ()
    why_unverifiable: Callable[[JsonObject], str | None] = lambda _: None

    def detail_field(self, name: str) -> str:
        """Return the dotted field in which this dialect keeps a detail, such as "flags"."""
        return f"{self.details}.{name}" if self.details else name

    @property
    def content_hash_fields(self) -> tuple[str, str]:
        """Return the dotted fields that hold the hashes of the input and of the output."""
        is_nested = self.details == "step"
        return ("step.in_hash", "step.out_hash") if is_nested else ("in_hash", "out_hash")


def _hex_text(prefix: str, digits: int) -> JsonObject:
    return {
        "title": f"{digits} lower-case hex digits" + (f' after "{prefix}"' if prefix else ""),
        "type": "string",
        "pattern": f"^{prefix}[0-9a-f]{{{digits}}}$",
        "maxLength": len(prefix) + digits,
    }


def _sdk_actions(field: str, *actions: str) -> tuple[Quirk, ...]:
    return tuple(
        Quirk(field, {"const": action}, f'"{action}" is an SDK\'s action, outside section 6')
        for action in actions
    )


def _flat_schema(**replaced: JsonObject) -> JsonObject:
    schema = inlined_schema("action-record")
    schema["properties"] |= replaced
    return schema


def _autogen_schema() -> JsonObject:
    schema = _flat_schema(action={"enum": list(_AUTOGEN_ACTIONS)})
    details = schema["properties"]["meta"]["properties"]
    details["duration_ms"] = details["latency_ms"]
    return schema


def _typescript_schema() -> JsonObject:
    record_id = _hex_text("rec_", 12)
    schema = _flat_schema(id=record_id, sig=_hex_text("", 128), metadata={"type": "object"})
    fields = schema["properties"]
    fields |= fields.pop("meta")["properties"]
    fields["chain"]["properties"]["prev"]["anyOf"] = [{"const": "genesis"}, record_id]
    del fields["ecp"]
    schema["required"] = [*schema["required"][1:], "flags", "chain"]
    misplaced = {"title": "at the top level of a TypeScript record", "not": {}}
    elsewhere = {"properties": {"flags": misplaced, "session_id": misplaced}}
    schema["allOf"] = [{"properties": {"meta": elsewhere, "step": elsewhere}}]
    return schema


def _demo_schema() -> JsonObject:
    schema = inlined_schema("action-record-0.1")
    fields = schema["properties"]
    del fields["ecp"], fields["sig"]
    schema["required"] = ["id", "ts", "agent", "step", "chain"]
    fields["agent"]["pattern"] = "^" + _DEMO_AGENT
    fields["step"]["required"] = ["type", "action", "latency_ms", "flags", "confidence"]
    fields["chain"]["properties"]["prev"]["anyOf"][0] = {"const": ""}
    return schema


def _autogen_unhashed(record: JsonObject) -> tuple[str, ...]:
    meta = record.get("meta")
    return ("meta",) if isinstance(meta, dict) and meta.keys() <= _AUTOGEN_META else ()


def _demo_unverifiable(record: JsonObject) -> str | None:
    chain = record["chain"]
    digest = sha256(utf8(f"{record.get('id')}:{chain.get('prev')}:{record.get('ts')}"))
    if chain["hash"] == "sha256:" + digest.hexdigest():
        return "the SDK's demo hashes only a record's id, link and time"
    return None


def _old_go_unverifiable(record: JsonObject) -> str | None:
    core = {field: record.get(field) for field in _CORE_FIELDS}
    if record["chain"]["hash"] == "sha256:" + sha256(go_json(core)).hexdigest():
        return "the Go SDK 0.1.0 hashes only the seven core fields, and so no flag and no link"
    return None


def _id_of_other_length(field: str) -> Quirk:
    rule = {"type": "string", "pattern": "^rec_([0-9a-f]{12,15}|[0-9a-f]{17,32})$"}
    return Quirk(field, rule, "upstream's schema allows 12 to 32 digits, where its prose has 16")


_LINK_BY_HASH = "the Python SDK links by hash, where the specification has an id"
_NO_CRYPTOGRAPHY = f'the Python SDK writes "{UNSIGNED}" when `cryptography` is not installed'
_PYTHON_SDK = (
    Quirk("chain.prev", _hex_text("sha256:", 64), _LINK_BY_HASH),
    Quirk("sig", {"const": UNSIGNED}, _NO_CRYPTOGRAPHY),
)
_PYTHON_ANCHOR = Quirk(
    "anchor",
    inlined_schema("action-record-0.1")["properties"]["anchor"]
    | {"anyOf": [{"required": ["batch_id"]}, {"required": ["tx_hash"]}]},
    "the Python SDK writes batch_id and tx_hash, where the specification has batch and tx",
)

FLAT = Dialect(
    schema=_flat_schema,
    quirks=(
        *_PYTHON_SDK,
        _PYTHON_ANCHOR,
        *_sdk_actions("action", "agent.provenance", "session", *_SCANNER_ACTIONS),
        *map(_id_of_other_length, ("id", "chain.prev")),
    ),
    serialisation=GO_JSON,
    why_unverifiable=_old_go_unverifiable,
)
SCANNER = Dialect(
    schema=lambda: _flat_schema(id=_hex_text("recT_", 16), action={"enum": [*_SCANNER_ACTIONS]}),
    quirks=(*_PYTHON_SDK, _PYTHON_ANCHOR),
    remark=("id", "the transcript scanner writes recT_ ids, and actions outside section 6"),
    why_unverifiable=lambda _: "the transcript scanner replaces a record's id after hashing it",
)
AUTOGEN = Dialect(
    schema=_autogen_schema,
    quirks=(*_PYTHON_SDK, _PYTHON_ANCHOR),
    remark=("action", "the AutoGen adapter writes actions outside section 6"),
    latency="duration_ms",
    unhashed_fields=_autogen_unhashed,
)
NESTED = Dialect(
    schema=lambda: inlined_schema("action-record-0.1"),
    quirks=(
        *_PYTHON_SDK,
        *_sdk_actions("step.type", "decision"),
        Quirk("metadata", {"type": "object"}, "the Python SDK adds this field of its own"),
    ),
    details="step",
    action="step.type",
    unhashed_fields=lambda _: ("metadata", "step.parent_agent"),
)
TYPESCRIPT = Dialect(
    schema=_typescript_schema,
    quirks=(
        *_sdk_actions("action", "decision", "custom"),
        Quirk(
            "latency_ms",
            {"type": "number", "minimum": 0, "not": {"type": "integer"}},
            "the TypeScript SDK writes fractions of a millisecond",
        ),
    ),
    remark=(
        "ecp",
        "the TypeScript SDK omits the version, shortens ids and keeps meta's fields at the top",
    ),
    details=None,
    serialisation=TYPESCRIPT_JSON,
)
DEMO = Dialect(
    schema=_demo_schema,
    remark=("ecp", "the SDK's demo omits the version and the content hashes"),
    details="step",
    action="step.type",
    why_unverifiable=_demo_unverifiable,
)


_OTHER_KINDS = {
    kind: Dialect(schema=partial(inlined_schema, f"{kind}-record"), kind=kind)
    for kind in (RUN, SCORE, USAGE)
}


def is_of_other_kind(record: JsonObject) -> bool:
    """Say whether a record is a run, a score or a usage record. An action may have any `type`."""
    return record.get("type") in (RUN, SCORE, USAGE) and record.keys().isdisjoint(
        ("action", "step")
    )


def identify(record: JsonObject) -> Dialect:
    """Return the dialect whose rules a record is held to."""
    if is_of_other_kind(record):
        return _OTHER_KINDS[record["type"]]
    if record.keys().isdisjoint(("action", "step", "in_hash")):
        # Its `type` is then what is wrong, and not its lack of an action.
        for field, kind in (("outcome", RUN), ("value", SCORE)):
            if field in record:
                return _OTHER_KINDS[kind]
    if "ecp" not in record and "chain" in record:
        if "step" in record and str(record.get("agent")).startswith(_DEMO_AGENT):
            return DEMO
        if "flags" in record and _is_typescript_id(str(record.get("id"))):
            return TYPESCRIPT
    version = record.get("ecp")
    if version == "0.1" or (version != "1.0" and "step" in record):
        return NESTED
    action = record.get("action")
    if action in _SCANNER_ACTIONS and is_scanner_id(str(record.get("id"))):
        return SCANNER
    return AUTOGEN if action in _AUTOGEN_ACTIONS else FLAT


def is_scanner_id(record_id: str) -> bool:
    """Say whether an id is from the transcript scanner, which rewrites history as it goes."""
    return record_id.startswith("recT_")


class SchemaVariant(CompiledSchema):
    """The schema of the records that have exactly these quirks."""

    def __init__(self, dialect: Dialect, quirks: tuple[Quirk, ...]) -> None:
        schema = dialect.schema()
        for quirk in quirks:
            _impose(quirk, schema)
        super().__init__(schema)
        self.dialect = dialect
        self.quirks = quirks
        self.flags_field = dialect.detail_field("flags")


def variant_of(record: JsonObject) -> SchemaVariant:
    """Return the variant that an action record must fit."""
    dialect = identify(record)
    return _variant(dialect, tuple([each for each in dialect.quirks if _has_quirk(record, each)]))


def value_at(document: Any, field: str) -> Any:
    """Return the value of a dotted field, or None if it is not there."""
    for key in field.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


_variant = cache(SchemaVariant)


@cache
def _matcher(quirk: Quirk) -> Callable[[Any], bool]:
    return compile_schema(quirk.rule).is_valid


def _has_quirk(record: JsonObject, quirk: Quirk) -> bool:
    value = value_at(record, quirk.field)
    try:
        return value is not None and _matcher(quirk)(value)
    except ValueError:  # a lone surrogate, which no quirk allows where it looks
        return False


def _impose(quirk: Quirk, schema: JsonObject) -> None:
    """Require the quirk's value in place of the specification's."""
    *parents, name = quirk.field.split(".")
    for key in (*parents, name):
        schema["required"] = list(dict.fromkeys([*schema.get("required", ()), key]))
        holder, schema = schema["properties"], schema["properties"].get(key)
    holder[name] = quirk.rule
