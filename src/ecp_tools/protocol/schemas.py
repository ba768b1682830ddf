"""Loads the published schemas, which are the only place where field rules are written."""

from functools import cache
from pathlib import Path
from typing import Any

import orjson

from ecp_tools.model.actions import JsonObject
from ecp_tools.model.errors import InvalidValueError

_SUFFIX = ".schema.json"
_PACKAGED = Path(__file__).parents[1] / "schemas"
# An editable install has no copy inside the package.
_FOLDER = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3] / "schemas"


def schema_names() -> list[str]:
    """Return the names that `load_schema` takes."""
    return sorted(path.name.removesuffix(_SUFFIX) for path in _FOLDER.glob("*" + _SUFFIX))


def load_schema(name: str) -> JsonObject:
    """Return a schema as it is published."""
    if name not in schema_names():
        raise InvalidValueError(f"no schema is named {name!r}; try {', '.join(schema_names())}")
    return dict(orjson.loads((_FOLDER / (name + _SUFFIX)).read_bytes()))


def inlined_schema(name: str) -> JsonObject:
    """Return a fresh copy with every `$ref` written out, so that a field's rule can be replaced."""
    schema = load_schema(name)
    definitions = schema.pop("$defs")

    def inline(node: Any) -> Any:
        if isinstance(node, list):
            return [inline(item) for item in node]
        if not isinstance(node, dict):
            return node
        target = definitions[node["$ref"].removeprefix("#/$defs/")] if "$ref" in node else {}
        return {key: inline(value) for key, value in (target | node).items() if key != "$ref"}

    return dict(inline(schema))


@cache
def standard_flags() -> tuple[str, ...]:
    """Return the flags of section 3, in the order that summaries list them."""
    return tuple(load_schema("session-summary")["properties"]["flag_totals"]["properties"])
