"""Decodes many records of one schema variant into structs whose keys are in canonical order.

A decoder is derived from the variant's schema. It may be stricter, but never looser: a rule with a
keyword that is not understood here is applied by the schema engine itself.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import compress, count
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

import msgspec
import orjson
from msgspec import Meta

from ecp_tools.model.actions import IMPORT_REVISION, MERGED_IDS, JsonObject
from ecp_tools.protocol.dialects import SchemaVariant
from ecp_tools.protocol.schemas import compile_schema

Layout: TypeAlias = tuple[tuple[str, tuple[str, ...]], ...]
"""The objects that a record has, each with the keys that its writer has added."""
Values: TypeAlias = dict[str, Sequence[Any]]
"""The values of each dotted field, with None where a record lacks it."""

_MAX_ADDED_KEYS = 32
_UNDERSTOOD = {"$schema", "title", "description", "type", "properties", "required"}
# allOf only forbids keys that are not among the properties, and so are in no struct.
_UNDERSTOOD_AT_TOP = {*_UNDERSTOOD, "$id", "dependentRequired", "allOf"}
_SET_FOR_HASHING = ("anchor", "chain", "hash", "sig")
_ABSENT: JsonObject = {"not": {}}
_ANYTHING: JsonObject = {}
_MERGED_IDS = f"meta.{MERGED_IDS}"
_NO_CHAIN = {"hash": ""}
_PLAIN_FROM, _PLAIN_BELOW = 1e-4, 1e16  # the floats that msgspec spells as section 5 does
_NESTING_IN_FREE_VALUES = 4
_LARGEST = 2**63 - 1  # beyond it, parsers part ways
_HEX_PATTERN = re.compile(r"\^([A-Za-z0-9_:]*)\[0-9a-f\]\{([0-9]+)\}\$")
_HEX_TO_ZERO = bytes.maketrans(b"0123456789abcdef", b"0" * 16)


class FieldCheck(NamedTuple):
    """A type for the decoder to enforce, and whatever is then left to check in a column."""

    type: Any
    accepts_all: Callable[[Sequence[Any]], bool] | None = None
    has_floats: bool = False
    may_be_object: bool = False


class FastDecoder:
    """The structs and the column rules for one variant and layout."""

    def __init__(self, variant: SchemaVariant, layout: Layout, is_anchored: bool) -> None:
        self.variant = variant
        self.is_chained = "chain" in dict(layout)
        self.is_anchored = is_anchored
        self._attributes: dict[str, str] = {}
        self._keys: dict[str, list[str]] = {}
        self._checks: dict[str, FieldCheck] = {}
        self._optional: set[str] = set()
        # An anchor is no part of a fingerprint, and only an optional field can be left out.
        required = {*variant.schema["required"], *dict(layout)} - {"anchor"}
        # Hashing adds a sig, so there is room for one even where no record may have it.
        rules = {"sig": _ABSENT} | variant.schema["properties"]
        rules |= dict.fromkeys(_objects(variant), _ABSENT)
        if not is_anchored:
            rules["anchor"] = _ABSENT
        for name, needed in variant.schema.get("dependentRequired", {}).items():
            if not required.issuperset(needed):
                rules[name] = _ABSENT
        for name, added in layout:
            rule = variant.schema["properties"][name]
            inner = dict.fromkeys(added, _ANYTHING) | rule["properties"]
            rules[name] = self._struct(f"{name}.", inner, set(rule.get("required", ())))
        structs = msgspec.json.Decoder(self._struct("", rules, required), float_hook=_free_float)
        self.decode: Callable[[bytes], Any] = structs.decode
        # Sorting slows every record, and only a value that is itself an object needs it.
        may_nest = any(check.may_be_object for check in self._checks.values())
        self._encode = msgspec.json.Encoder(order="deterministic" if may_nest else None).encode

    def transpose(self, records: Sequence[Any], prefix: str = "") -> Values:
        """Turn one or more decoded records into columns."""
        columns: Values = {}
        rows = map(msgspec.structs.astuple, records)
        for key, values in zip(self._keys[prefix], zip(*rows, strict=True), strict=True):
            is_field = prefix + key in self._checks
            columns |= {prefix + key: values} if is_field else self.transpose(values, f"{key}.")
        return columns

    def invalid_rows(self, columns: Values) -> Iterator[int]:
        """Yield the positions of records that break a rule which decoding does not enforce."""
        if self.is_anchored:
            yield from (i for i, anchor in enumerate(columns["anchor"]) if anchor is None)
        for field, check in self._checks.items():
            # A chain.hash is compared with the fingerprint, which is the stricter check.
            if (accepts_all := check.accepts_all) is None or field == "chain.hash":
                continue
            values = present = columns[field]
            if field in self._optional:
                present = [value for value in values if value is not None]
            if not accepts_all(present):
                yield from (
                    i for i, v in enumerate(values) if v is not None and not accepts_all([v])
                )

    def blank_and_encode(self, records: Sequence[Any], columns: Values) -> list[bytes]:
        """Blank the records as ruling 5 says, and return their canonical JSON."""
        for record in records:
            record.sig = ""
            if self.is_chained:
                record.chain.hash = ""
            else:
                record.chain = _NO_CHAIN
        for field in (field for field, check in self._checks.items() if check.has_floats):
            numbers = columns[field]
            for position in compress(count(), numbers):  # those that are neither absent nor 0
                if not _PLAIN_FROM <= numbers[position] < _PLAIN_BELOW:
                    self._set(records[position], field, msgspec.Raw(repr(numbers[position])))
        return list(map(self._encode, records))

    def encode_for_fingerprints(
        self, records: Sequence[Any], columns: Values, whole: list[bytes]
    ) -> list[bytes]:
        """Return the JSON that the fingerprints cover, given that of the blanked records."""
        if self.is_anchored:
            for record in records:
                record.anchor = None
            whole = list(map(self._encode, records))
        if self.is_chained or _MERGED_IDS not in columns:
            return whole
        covered, revisions = whole.copy(), columns[f"meta.{IMPORT_REVISION}"]
        for position, merged_ids in enumerate(columns[_MERGED_IDS]):
            if merged_ids is not None and revisions[position] is not None:
                self._set(records[position], _MERGED_IDS, None)
                covered[position] = self._encode(records[position])
        return covered

    def _set(self, record: Any, field: str, value: Any) -> None:
        holder = field.rpartition(".")[0]
        target = getattr(record, self._attributes[holder]) if holder else record
        setattr(target, self._attributes[field], value)

    def _struct(self, prefix: str, rules: JsonObject, required: set[str]) -> Any:
        """Define a struct from `rules`: a schema for each field, or a struct for an object."""
        fields: list[Any] = []
        rename = {}
        self._keys[prefix] = sorted(rules)
        for index, key in enumerate(self._keys[prefix]):
            name = key if key in _SET_FOR_HASHING else f"field_{index}"
            rename[name], kind = key, rules[key]
            self._attributes[prefix + key] = name
            if isinstance(kind, dict):
                self._checks[prefix + key] = check = check_for(kind)
                kind = check.type
            if key not in required:
                self._optional.add(prefix + key)
            fields.append((name, kind) if key in required else (name, kind, None))
        # A null that a record does have is left out when encoding, and so shows as lost quotes.
        return msgspec.defstruct(
            "Fields",
            fields,
            rename=rename,
            kw_only=True,
            forbid_unknown_fields=True,
            omit_defaults=True,
            gc=False,
        )


def decoder_for(record: JsonObject, variant: SchemaVariant) -> FastDecoder | None:
    """Return the decoder for records like this valid one, or None if there can be none."""
    layout = []
    for name in sorted(_objects(variant).intersection(record)):
        rule = variant.schema["properties"][name]
        added = tuple(sorted(record[name].keys() - rule["properties"].keys()))
        is_plain = len(added) <= _MAX_ADDED_KEYS and all(key.isidentifier() for key in added)
        if not (is_plain and _UNDERSTOOD.issuperset(rule)):
            return None
        layout.append((name, added))
    is_anchored = "anchor" in record
    is_understood = _UNDERSTOOD_AT_TOP.issuperset(variant.schema)
    if not is_understood or (is_anchored and "anchor" not in variant.fields):
        return None
    return _decoder(variant, tuple(layout), is_anchored)


_decoder = lru_cache(maxsize=64)(FastDecoder)


def _objects(variant: SchemaVariant) -> set[str]:
    """Return the fields that get a struct. An anchor is checked as a whole instead."""
    rules = variant.schema["properties"]
    return {name for name, rule in rules.items() if "properties" in rule} - {"anchor"}


def _free_float(text: str) -> float:
    """Read a float that has no column of its own, unless msgspec would respell it."""
    if _PLAIN_FROM <= abs(number := float(text)) < _PLAIN_BELOW or text == "0.0":
        return number
    raise ValueError("msgspec would spell this float in its own way")


def check_for(schema: JsonObject) -> FieldCheck:
    """Return the check that applies a field's schema."""
    return _check_for(
        orjson.dumps({k: v for k, v in schema.items() if k not in ("title", "description")})
    )


@cache
def _check_for(schema_text: bytes) -> FieldCheck:
    rule = orjson.loads(schema_text)
    kind, others = rule.get("type"), rule.keys() - {"type"}
    bounds = Meta(ge=rule.get("minimum", -_LARGEST), le=rule.get("maximum", _LARGEST))
    if rule.keys() in ({"const"}, {"enum"}):
        return FieldCheck(Literal[tuple(rule.get("enum", [rule.get("const")]))])
    if rule.keys() == {"examples"}:  # any value is valid, but only the usual kind is quick
        usual = {str: str, int: Annotated[int, bounds], list: tuple[str, ...]}
        return FieldCheck(usual[type(rule["examples"][0])])
    if kind == "integer" and others <= {"minimum", "maximum"}:
        return FieldCheck(Annotated[int, bounds])
    if kind == "number":
        is_plain = others <= {"minimum", "maximum"}
        rest = None if is_plain else compile_schema({"items": rule}).is_valid
        return FieldCheck(Annotated[int, bounds] | Annotated[float, bounds], rest, has_floats=True)
    if kind == "string" and others <= {"minLength"}:
        return FieldCheck(Annotated[str, Meta(min_length=rule.get("minLength"))])
    if rule == {"type": "array", "items": {"type": "string"}}:
        return FieldCheck(tuple[str, ...])
    if kind == "string" and others == {"pattern", "maxLength"}:
        match = _HEX_PATTERN.fullmatch(rule["pattern"])
        if match and len(example := match[1] + "0" * int(match[2])) <= rule["maxLength"]:
            return FieldCheck(str, partial(_are_hex, match[1].encode(), f"{example}\n".encode()))
    if kind in ("object", "array") or (kind is None and rule.keys().isdisjoint(("anyOf", "not"))):
        limited = {"allOf": [rule, _depth_limit_schema(_NESTING_IN_FREE_VALUES)]}
        return FieldCheck(Any, compile_schema({"items": limited}).is_valid, may_be_object=True)
    return FieldCheck(int if kind == "integer" else str, compile_schema({"items": rule}).is_valid)


def _are_hex(prefix: bytes, example: bytes, values: Sequence[str]) -> bool:
    """Say whether each value is the prefix followed by as many hex digits as the example has.

    With every hex digit turned to 0, such values are the example over and over.
    """
    text, times = "\n".join([*values, ""]).encode(), len(values)
    return text.translate(_HEX_TO_ZERO) == example.translate(_HEX_TO_ZERO) * times and all(
        text[at :: len(example)] == prefix[at : at + 1] * times
        for at, byte in enumerate(prefix.translate(_HEX_TO_ZERO))
        if byte == ord("0")
    )


def _depth_limit_schema(levels: int) -> JsonObject | bool:
    """Return a schema that keeps a free value well within the limits on nesting and numbers."""
    inner = _depth_limit_schema(levels - 1) if levels else False
    return {
        "items": inner,
        "additionalProperties": inner,
        "minimum": -_LARGEST,
        "maximum": _LARGEST,
    }
