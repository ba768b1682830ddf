"""A template decodes many records of one form into structs whose keys are in canonical order.

It is derived from the form's schema, and can only accept. What it does not accept goes through
the ordinary checks, which say why.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec

from ecp_tools.model import JsonObject
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.forms import Form
from ecp_tools.protocol.leaves import Leaf, leaf_for

Shape: TypeAlias = tuple[tuple[str, tuple[str, ...]], ...]
"""The objects that a record has, each with the keys that its writer has added."""
Values: TypeAlias = dict[str, Sequence[Any]]
"""The values of each dotted field, with None where a record lacks it."""

_MAX_ADDED_KEYS = 32
_UNDERSTOOD = {"$schema", "title", "description", "type", "properties", "required"}
# allOf only forbids keys that are not among the properties, and so are in no struct.
_UNDERSTOOD_AT_TOP = {*_UNDERSTOOD, "dependentRequired", "allOf"}
_SET_FOR_HASHING = ("chain", "hash", "sig")
_ABSENT: JsonObject = {"not": {}}
_ANYTHING: JsonObject = {}
_NO_CHAIN = {"hash": ""}
_PLAIN_FROM, _PLAIN_BELOW = 1e-4, 1e16  # the floats that msgspec spells as section 5 does


class Template:
    """The structs and the column rules for one form and shape."""

    def __init__(self, form: Form, shape: Shape) -> None:
        self.form = form
        self.is_chained = "chain" in dict(shape)
        self._keys: dict[str, list[str]] = {}
        self._leaves: dict[str, Leaf] = {}
        self._optional: set[str] = set()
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
        decoder = msgspec.json.Decoder(self._struct("", rules, required), float_hook=_free_float)
        self.decode: Callable[[bytes], Any] = decoder.decode
        # Sorting slows every record, and only a value that is itself an object needs it.
        may_nest = any(leaf.may_be_object for leaf in self._leaves.values())
        self._encode = msgspec.json.Encoder(order="deterministic" if may_nest else None).encode

    def transpose(self, records: Sequence[Any], prefix: str = "") -> Values:
        """One or more decoded records as columns."""
        columns: Values = {}
        rows = map(msgspec.structs.astuple, records)
        for key, values in zip(self._keys[prefix], zip(*rows, strict=True), strict=True):
            is_leaf = prefix + key in self._leaves
            columns |= {prefix + key: values} if is_leaf else self.transpose(values, f"{key}.")
        return columns

    def misfits(self, columns: Values) -> Iterator[int]:
        """The positions of records that break a rule which decoding does not enforce."""
        for field, leaf in self._leaves.items():
            # A chain.hash is compared with the fingerprint, which is the stricter check.
            if (accepts_all := leaf.accepts_all) is None or field == "chain.hash":
                continue
            values = present = columns[field]
            if field in self._optional:
                present = [value for value in values if value is not None]
            if not accepts_all(present):
                yield from (
                    i for i, v in enumerate(values) if v is not None and not accepts_all([v])
                )

    def blank_and_encode(self, records: Sequence[Any], columns: Values) -> list[bytes]:
        """Blank the records as ruling 5 says, and give their canonical JSON."""
        for record in records:
            record.sig = ""
            if self.is_chained:
                record.chain.hash = ""
            else:
                record.chain = _NO_CHAIN
        texts = list(map(self._encode, records))
        for field in (field for field, leaf in self._leaves.items() if leaf.has_floats):
            for position, number in enumerate(columns[field]):
                if number and not _PLAIN_FROM <= number < _PLAIN_BELOW:
                    texts[position] = canonical_json(msgspec.to_builtins(records[position]))
        return texts

    def _struct(self, prefix: str, rules: JsonObject, required: set[str]) -> Any:
        """`rules` holds a schema for each field, or for an object its struct."""
        fields: list[Any] = []
        rename = {}
        self._keys[prefix] = sorted(rules)
        for index, key in enumerate(self._keys[prefix]):
            name = key if key in _SET_FOR_HASHING else f"field_{index}"
            rename[name], kind = key, rules[key]
            if isinstance(kind, dict):
                self._leaves[prefix + key] = leaf = leaf_for(kind)
                kind = leaf.type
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


def _free_float(text: str) -> float:
    """Reads the floats that have no column of their own."""
    if _PLAIN_FROM <= abs(number := float(text)) < _PLAIN_BELOW or text == "0.0":
        return number
    raise ValueError("msgspec would spell this float in its own way")
