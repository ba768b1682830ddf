"""Derives from a field's schema the quickest check of many values.

A check may be stricter than the schema, but never looser. A rule with a keyword that is not
understood here is applied by the schema engine itself.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Annotated, Any, Literal, NamedTuple

import orjson
from msgspec import Meta

from ecp_tools.model.actions import JsonObject
from ecp_tools.protocol.variants import compile_schema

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
        return FieldCheck(str if isinstance(rule["examples"][0], str) else Annotated[int, bounds])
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
