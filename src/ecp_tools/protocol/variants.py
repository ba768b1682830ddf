"""Compiles each schema variant: a dialect's schema, changed by one set of its SDK's quirks.

A record that fits a variant is valid, and earns exactly that variant's warnings. A log has few
variants, so SDK output is checked as quickly as the specification's.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from itertools import islice
from typing import Any, NamedTuple

import jsonschema_rs

from ecp_tools.model.actions import JsonObject
from ecp_tools.protocol.dialects import Dialect, Quirk, identify
from ecp_tools.protocol.schemas import inlined_schema

_MOST_INVALID_ITEMS = 100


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
            for error in islice(
                self._reference_validator.iter_errors(document), _MOST_INVALID_ITEMS
            ):
                yield Violation([*error.path], error.instance, error.validator, error.schema)
            return
        # An object that lacks several fields breaks `required` once.
        errors = self._validator.iter_errors(_shortened(document, self.schema))
        places = dict.fromkeys((tuple(e.instance_path), tuple(e.schema_path)) for e in errors)
        for path, (*steps, keyword) in places:
            yield Violation(
                path, _follow(document, path), str(keyword), _follow(self.schema, steps)
            )

    @cached_property
    def _reference_validator(self) -> Any:
        # Rust strings cannot hold lone surrogates. This engine can, but is slow to import and run.
        import jsonschema

        return jsonschema.Draft202012Validator(self.schema)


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


@cache
def published_schema(name: str) -> CompiledSchema:
    """Return a schema that has no variants."""
    return CompiledSchema(inlined_schema(name))


def summary_schema() -> CompiledSchema:
    """Return the schema that a session summary must fit."""
    return published_schema("session-summary")


def value_at(document: Any, field: str) -> Any:
    """Return the value of a dotted field, or None if it is not there."""
    for key in field.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


_variant = cache(SchemaVariant)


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


def compile_schema(schema: JsonObject) -> jsonschema_rs.Draft202012Validator:
    """Return a validator whose patterns match in linear time."""
    return jsonschema_rs.Draft202012Validator(schema, pattern_options=jsonschema_rs.RegexOptions())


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
