"""A template reads many records of one form at once, column by column.

It is derived from the form's schema: objects become msgspec structs with their keys in canonical
order, and every other rule is applied, as written, to a whole column. It can only accept. What it
does not accept goes through the ordinary checks, which say why.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

import msgspec
import orjson
from msgspec import UNSET

from ecp_tools.model import JsonObject
from ecp_tools.protocol.forms import Form, compile_schema

Shape: TypeAlias = tuple[tuple[str, tuple[str, ...]], ...]
"""The objects that a record has, each with the keys that its writer has added."""
_Decode: TypeAlias = Callable[[bytes], Any]

_NESTING_IN_FREE_VALUES = 4
_MAX_ADDED_KEYS = 32
# allOf only forbids keys that are not among the properties, and so are in no struct.
_UNDERSTOOD = {"$schema", "title", "description", "type", "properties", "required"}
_UNDERSTOOD_AT_TOP = {*_UNDERSTOOD, "dependentRequired", "allOf"}
_SET_FOR_HASHING = ("chain", "hash", "sig")
_ABSENT: JsonObject = {"not": {}}
_ANYTHING: JsonObject = {}


class AwkwardFloatError(Exception):
    """The record has a float that msgspec would not spell as section 5 does."""


class Column(NamedTuple):
    """The rule for one field, applied to many values."""

    is_optional: bool
    accepts_all: Callable[[Sequence[Any]], bool]

    def misfits(self, values: Sequence[Any]) -> Iterator[int]:
        """The positions of the values that break the rule."""
        present = [value for value in values if value is not UNSET] if self.is_optional else values
        if not self.accepts_all(present):
            for position, value in enumerate(values):
                if value is not UNSET and not self.accepts_all([value]):
                    yield position


class Template:
    """The structs and the column rules for one form and shape."""

    def __init__(self, form: Form, shape: Shape) -> None:
        self.form = form
        self.is_chained = "chain" in dict(shape)
        self.columns: dict[str, Column] = {}
        self._keys: dict[str, list[str]] = {}
        required = {*form.schema["required"], *dict(shape)}
        # Hashing adds a sig, so there is room for one even where no record may have it.
        rules = {"sig": _ABSENT} | form.schema["properties"]
        rules |= dict.fromkeys(_objects(form), _ABSENT)
        for name, needed in form.schema.get("dependentRequired", {}).items():
            if not required.issuperset(needed):
                rules[name] = _ABSENT
        for name, added in shape:
            rule = form.schema["properties"][name]
            inner = dict.fromkeys(added, _ANYTHING) | rule["properties"]
            rules[name] = self._struct(f"{name}.", inner, set(rule.get("required", ())))
        record = self._struct("", rules, required)
        self.decode: _Decode = msgspec.json.Decoder(record, float_hook=_plain_float).decode
        self.decode_awkward: _Decode = msgspec.json.Decoder(record).decode

    def transpose(self, records: Sequence[Any], prefix: str = "") -> dict[str, Sequence[Any]]:
        """Decoded records as columns, by dotted field. A field that is absent is UNSET."""
        columns: dict[str, Sequence[Any]] = {}
        rows = map(msgspec.structs.astuple, records)
        for key, values in zip(self._keys[prefix], zip(*rows, strict=True), strict=True):
            is_object = not prefix and f"{key}." in self._keys
            columns |= self.transpose(values, f"{key}.") if is_object else {prefix + key: values}
        return columns

    def _struct(self, prefix: str, rules: JsonObject, required: set[str]) -> Any:
        """`rules` holds a schema for each field, or for an object its struct."""
        keys = self._keys[prefix] = sorted(rules)
        names = [key if key in _SET_FOR_HASHING else f"field_{i}" for i, key in enumerate(keys)]
        fields: list[Any] = []
        for name, key in zip(names, keys, strict=True):
            kind = rules[key]
            if isinstance(kind, dict):
                check = _column_check(orjson.dumps(kind))
                kind, self.columns[prefix + key] = Any, Column(key not in required, check)
            fields.append((name, kind) if key in required else (name, kind, UNSET))
        rename = dict(zip(names, keys, strict=True))
        return msgspec.defstruct(
            "Fields", fields, rename=rename, kw_only=True, forbid_unknown_fields=True, gc=False
        )


encode = msgspec.json.Encoder(order="deterministic").encode
"""The canonical JSON of a decoded record that has no awkward float."""


def template_for(record: JsonObject, form: Form) -> Template | None:
    """The template for records like this valid one, if there can be one."""
    shape = []
    for name in sorted(_objects(form).intersection(record)):
        rule = form.schema["properties"][name]
        added = tuple(sorted(record[name].keys() - rule["properties"].keys()))
        is_plain = len(added) <= _MAX_ADDED_KEYS and all(key.isidentifier() for key in added)
        # An anchor is no part of a fingerprint, so it has to be taken out record by record.
        if name == "anchor" or not (is_plain and _UNDERSTOOD.issuperset(rule)):
            return None
        shape.append((name, added))
    return _template(form, tuple(shape)) if _UNDERSTOOD_AT_TOP.issuperset(form.schema) else None


_template = lru_cache(maxsize=64)(Template)


def _objects(form: Form) -> set[str]:
    return {name for name, rule in form.schema["properties"].items() if "properties" in rule}


@cache
def _column_check(rule_text: bytes) -> Callable[[Sequence[Any]], bool]:
    rule = orjson.loads(rule_text)
    if rule.get("type", "object") == "object" and rule.keys().isdisjoint(
        ("const", "enum", "anyOf")
    ):
        rule = {"allOf": [rule, _no_deeper_than(_NESTING_IN_FREE_VALUES)]}
    return compile_schema({"items": rule}).is_valid


def _no_deeper_than(levels: int) -> JsonObject | bool:
    """Keeps a value that the schema leaves free well within the limit on nesting."""
    inner = _no_deeper_than(levels - 1) if levels else False
    return {"items": inner, "additionalProperties": inner}


def _plain_float(text: str) -> float:
    if 1e-4 <= abs(number := float(text)) < 1e16 or text == "0.0":
        return number
    raise AwkwardFloatError
