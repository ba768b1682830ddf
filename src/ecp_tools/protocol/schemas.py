"""Loads and applies the published schemas, the only place where field rules are written."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import jsonschema_rs
import orjson

from ecp_tools.model.actions import JsonObject
from ecp_tools.model.errors import InvalidValueError

_SUFFIX = ".schema.json"
_PACKAGED = Path(__file__).parents[1] / "schemas"
# An editable install has no copy inside the package.
_FOLDER = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[3] / "schemas"
_MOST_INVALID_ITEMS = 100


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


class Violation(NamedTuple):
    """A keyword of a schema that a value breaks."""

    path: Sequence[str | int]
    value: Any
    keyword: str
    rule: JsonObject
    """The part of the schema that holds the keyword."""


class CompiledSchema:
    """A schema without references, ready to judge objects."""

    def __init__(self, schema: JsonObject) -> None:
        self.schema = schema
        self.fields = frozenset(schema["properties"])
        self._validator = compile_schema(schema)
        self.accepts: Callable[[JsonObject], bool] = self._validator.is_valid
        """Takes only objects without lone surrogates."""

    def violations(self, document: JsonObject, *, surrogates: bool) -> Iterator[Violation]:
        """Yield what is wrong with an object. Set `surrogates` if it may hold lone ones."""
        if surrogates:
            found = self._reference_validator.iter_errors(document)
            for error in islice(found, _MOST_INVALID_ITEMS):
                yield Violation([*error.path], error.instance, error.validator, error.schema)
            return
        # An object that lacks several fields breaks `required` once.
        errors = self._validator.iter_errors(_shortened(document, self.schema))
        places = dict.fromkeys((tuple(e.instance_path), tuple(e.schema_path)) for e in errors)
        for path, (*steps, keyword) in places:
            rule = _follow(self.schema, steps)
            yield Violation(path, _follow(document, path), str(keyword), rule)

    @cached_property
    def _reference_validator(self) -> Any:
        # Rust strings cannot hold lone surrogates. This engine can, but is slow to import and run.
        import jsonschema

        return jsonschema.Draft202012Validator(self.schema)


@cache
def published_schema(name: str) -> CompiledSchema:
    """Return a schema that has no variants."""
    return CompiledSchema(inlined_schema(name))


def compile_schema(schema: JsonObject) -> jsonschema_rs.Draft202012Validator:
    """Return a validator whose patterns match in linear time."""
    return jsonschema_rs.Draft202012Validator(schema, pattern_options=jsonschema_rs.RegexOptions())


def _follow(value: Any, steps: Sequence[str | int]) -> Any:
    for step in steps:
        value = value[step]
    return value


def _shortened(value: Any, rule: JsonObject) -> Any:
    """Cut long arrays and maps after their first invalid items. The engine keeps every error."""
    if not isinstance(value, list | dict):
        return value
    named = rule.get("properties", {})
    item_rule = rule.get("items" if isinstance(value, list) else "additionalProperties")
    item_rule = item_rule if isinstance(item_rule, dict) else {}
    keys = range(len(value)) if isinstance(value, list) else [k for k in value if k not in named]
    if item_rule and len(keys) > _MOST_INVALID_ITEMS:
        accepts = _validator_of(json.dumps(item_rule)).is_valid
        invalid = (at for at, key in enumerate(keys) if not accepts(value[key]))
        keys = keys[: next(islice(invalid, _MOST_INVALID_ITEMS, None), None)]
    if isinstance(value, list):
        return [_shortened(item, item_rule) for item in value[: len(keys)]] if item_rule else value
    rules = dict.fromkeys(keys, item_rule) | named
    return {key: _shortened(item, rules[key]) for key, item in value.items() if key in rules}


@cache
def _validator_of(schema_text: str) -> jsonschema_rs.Draft202012Validator:
    return compile_schema(json.loads(schema_text))
