"""A form is a dialect with one set of its departures, compiled into a single schema.

A record that fits a form is valid and earns exactly the form's warnings. A log has few forms, so
SDK output is checked as quickly as the specification's.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import jsonschema_rs

from ecp_tools.model import JsonObject
from ecp_tools.protocol.dialects import Departure, Dialect, identify
from ecp_tools.protocol.schemas import inlined_schema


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
        """All that is wrong with an object. `surrogates` says that it may hold lone ones."""
        if surrogates:
            for error in self._reference_validator.iter_errors(document):
                yield Violation([*error.path], error.instance, error.validator, error.schema)
            return
        # An object that lacks several fields breaks `required` once.
        errors = self._validator.iter_errors(document)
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


class Form(CompiledSchema):
    """The schema of the records that make exactly these departures."""

    def __init__(self, dialect: Dialect, departures: tuple[Departure, ...]) -> None:
        schema = dialect.schema()
        for departure in departures:
            _impose(departure, schema)
        super().__init__(schema)
        self.dialect = dialect
        self.departures = departures
        self.flags_field = dialect.detail_field("flags")


def form_of(record: JsonObject) -> Form:
    """The form that an action record must fit."""
    dialect = identify(record)
    return _form(dialect, tuple([each for each in dialect.departures if _departs(record, each)]))


@cache
def summary_schema() -> CompiledSchema:
    """The schema that a session summary must fit."""
    return CompiledSchema(inlined_schema("session-summary"))


def value_at(document: Any, field: str) -> Any:
    """The value of a dotted field, or None if it is not there."""
    for key in field.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


_form = cache(Form)


def _follow(value: Any, steps: Sequence[str | int]) -> Any:
    for step in steps:
        value = value[step]
    return value


def compile_schema(schema: JsonObject) -> jsonschema_rs.Draft202012Validator:
    """A validator whose patterns match in linear time."""
    return jsonschema_rs.Draft202012Validator(schema, pattern_options=jsonschema_rs.RegexOptions())


@cache
def _matcher(departure: Departure) -> Callable[[Any], bool]:
    return compile_schema(departure.rule).is_valid


def _departs(record: JsonObject, departure: Departure) -> bool:
    value = value_at(record, departure.field)
    try:
        return value is not None and _matcher(departure)(value)
    except ValueError:  # a lone surrogate, which no departure allows where it looks
        return False


def _impose(departure: Departure, schema: JsonObject) -> None:
    """Require the departure's value in place of the specification's."""
    *parents, name = departure.field.split(".")
    for key in (*parents, name):
        schema["required"] = list(dict.fromkeys([*schema.get("required", ()), key]))
        holder, schema = schema["properties"], schema["properties"].get(key)
    holder[name] = departure.rule
