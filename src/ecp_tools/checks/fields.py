"""Words what is wrong with a record's fields, hash and signature, so that a person can act."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from ecp_tools.model import rules
from ecp_tools.model.actions import SCORE, HashStatus, JsonObject
from ecp_tools.model.findings import Problem, quote
from ecp_tools.model.times import to_datetime
from ecp_tools.protocol.actions import PROVIDER_ERROR, flags_of, is_imported
from ecp_tools.protocol.dialects import SDK_FLAGS, SchemaVariant, value_at
from ecp_tools.protocol.hashing import HashOutcome, hash_text, mistake_behind
from ecp_tools.protocol.schemas import CompiledSchema, Violation, standard_flags
from ecp_tools.protocol.scores import REFERENCES
from ecp_tools.protocol.signatures import Keyring, is_signature

_TYPE_NAMES = {"string": "a string", "object": "an object", "array": "an array"}
_NUMBER_TYPES = ("integer", "number")
_TIME_UNITS = ((10**17, "nanoseconds"), (10**14, "microseconds"), (0, "seconds"))
_ACTION_FIELDS = ("action", "step.type")
_MOST_SUGGESTIONS = 100  # for one record, since each takes a search


def schema_problems(
    document: JsonObject,
    schema: CompiledSchema,
    *,
    surrogates: bool,
    show: Callable[[Any], str] = quote,
) -> list[Problem]:
    """Return one problem for each field that breaks the schema, in order of field.

    `show` words the value that was found.
    """
    if not surrogates and schema.accepts(document):
        return []
    by_field: dict[str | None, Problem] = {}
    # A value can break several keywords of one rule, and each engine has its own order.
    for violation in schema.violations(document, surrogates=surrogates):
        for problem in _explain(violation, show):
            by_field.setdefault(problem.field, problem)
    return sorted(by_field.values(), key=lambda problem: problem.field or "")


def remarks(record: JsonObject, variant: SchemaVariant) -> Iterator[Problem]:
    """Yield the warnings on a record's unknown fields, its SDK's quirks and its flags."""
    yield from unknown_fields(record, variant)
    yield from quirks(variant)
    if variant.dialect.kind == SCORE and record.keys().isdisjoint(REFERENCES):
        yield Problem(rules.UNTIED_SCORE, "run_id", "is missing, and so is any other reference")
    flags = flags_of(record, variant.flags_field)
    if PROVIDER_ERROR in flags and is_imported(record, variant.dialect):
        flags = [flag for flag in flags if flag != PROVIDER_ERROR]
    yield from unknown_flags(flags, variant.flags_field)


def unknown_fields(document: JsonObject, schema: CompiledSchema) -> Iterator[Problem]:
    """Yield a warning for each top-level field that the schema does not name."""
    if not schema.fields.issuperset(document):
        unknown = [name for name in document if name not in schema.fields]
        may_suggest = len(unknown) <= _MOST_SUGGESTIONS
        yield from (_unknown_field(name, schema, may_suggest) for name in unknown)


def quirks(variant: SchemaVariant) -> Iterator[Problem]:
    """Yield a warning for each SDK quirk that the records of this variant have."""
    if variant.dialect.remark:
        yield Problem(rules.SDK_DIALECT, *variant.dialect.remark)
    for quirk in variant.quirks:
        yield Problem(rules.SDK_DIALECT, quirk.field, quirk.message)


def unknown_flags(flags: Iterable[str], field: str) -> Iterator[Problem]:
    """Yield a warning for each flag outside section 3."""
    for number, flag in enumerate(dict.fromkeys(flags)):
        if flag in SDK_FLAGS:
            message = f"{quote(flag)} is an SDK's flag, outside section 3"
            yield Problem(rules.SDK_DIALECT, field, message)
        elif flag not in standard_flags():
            known = (*standard_flags(), *sorted(SDK_FLAGS))
            suggestion = _suggestion(flag, known) if number < _MOST_SUGGESTIONS else ""
            message = f"{quote(flag)} is not a known flag{suggestion}"
            yield Problem(rules.UNKNOWN_FLAG, field, message)


def repeated_keys(keys: Iterable[str]) -> list[Problem]:
    """Return an error for each key that an object has twice."""
    message = "appears more than once in the same object"
    return [Problem(rules.DUPLICATE_KEY, key[:80], message) for key in keys]


def as_name(value: Any) -> str:
    """Return a value that can serve as an id or a link, or "" if it cannot."""
    return value if isinstance(value, str) and len(value) <= 80 and value.isprintable() else ""


def future_time(
    document: JsonObject, field: str, latest_ts: float, known: Iterable[Problem]
) -> list[Problem]:
    """Warn of a time in the future, unless the field is already known to be at fault."""
    ts = document.get(field)
    if not isinstance(ts, int | float) or ts <= latest_ts or any(p.field == field for p in known):
        return []
    message = f"is {to_datetime(int(ts)):%Y-%m-%d %H:%M} UTC, more than a day in the future"
    return [Problem(rules.FUTURE_TIMESTAMP, field, message, topic="")]


def hash_problems(record: JsonObject, digest: bytes, outcome: HashOutcome) -> Iterator[Problem]:
    """Yield a problem for a hash that does not recompute as section 5 says.

    `digest` is the record's fingerprint.
    """
    status, detail = outcome
    if status is HashStatus.VERIFIED and detail:
        yield other_spelling(detail)
    elif status is HashStatus.PARTIAL:
        yield Problem(rules.HASH_PARTIAL, detail, "is not covered by the record's hash")
    elif status is HashStatus.UNVERIFIABLE:
        yield Problem(rules.HASH_UNVERIFIABLE, "chain.hash", f"cannot be verified: {detail}")
    # A hash that is missing or no string is the schema's to report.
    elif status is HashStatus.FAILED and isinstance(stated := value_at(record, "chain.hash"), str):
        message = f"does not match the record, which hashes to {hash_text(digest)}"
        if mistake := mistake_behind(record, stated):
            message += f"; it is the hash of the record's JSON {mistake}"
        yield Problem(rules.HASH_MISMATCH, "chain.hash", message)


def other_spelling(language: str) -> Problem:
    """Warn of a hash that is right for the JSON of one language's SDK."""
    message = f"verified over the {language} SDK's JSON, which differs from section 5's"
    return Problem(rules.SDK_DIALECT, "chain.hash", message)


def signature_problems(
    record: JsonObject, status: HashStatus, keyring: Keyring | None
) -> Iterator[Problem]:
    """Yield the reason why the keys, if any were given, do not vouch for a record (ruling 10)."""
    if keyring is None:
        return
    signature, agent = record.get("sig"), record.get("agent")
    if not is_signature(signature):
        yield Problem(rules.UNSIGNED_RECORD, "sig", "the record is not signed")
    elif status not in (HashStatus.VERIFIED, HashStatus.PARTIAL):
        message = "signs only the hash, and the hash does not vouch for the record's content"
        yield Problem(rules.BAD_SIGNATURE, "sig", message)
    elif fault := keyring.why_not_signed(str(agent), signature, record["chain"]["hash"]):
        yield Problem(rules.BAD_SIGNATURE, "sig", fault)


@lru_cache(maxsize=1024)
def _unknown_field(name: str, schema: CompiledSchema, may_suggest: bool) -> Problem:
    for home, rule in schema.schema["properties"].items():
        if home in ("meta", "step") and name in rule.get("properties", ()):
            return Problem(rules.UNKNOWN_FIELD, name, f"is not read here; it belongs in {home}")
    suggestion = _suggestion(name, tuple(schema.schema["properties"])) if may_suggest else ""
    return Problem(rules.UNKNOWN_FIELD, name[:80], f"is not a known field{suggestion}")


def _explain(violation: Violation, show: Callable[[Any], str]) -> list[Problem]:
    path, value, keyword, rule = violation
    if keyword == "required":
        rules_of, holder = rule["properties"], tuple(path)
        return [
            _missing(holder, name, _expectation(rules_of.get(name, {})))
            for name in rule[keyword]
            if name not in value
        ]
    if keyword == "dependentRequired":
        return [
            _violation([*path, needed], f"is missing, although {name} depends on it")
            for name in rule[keyword].keys() & value.keys()
            for needed in rule[keyword][name]
            if needed not in value
        ]
    return [_explain_value(violation, show)]


def _explain_value(violation: Violation, show: Callable[[Any], str]) -> Problem:
    path, value, keyword, rule = violation
    if keyword == "not" and not rule["not"]:
        where = rule["title"]
        return _violation(path, f"is in the wrong place and would be missed; put it {where}")
    if keyword == "not":
        unit = next(unit for least, unit in _TIME_UNITS if value >= least)
        message = f"{quote(value)} looks like {unit}; expected Unix milliseconds"
        return Problem(rules.TIMESTAMP_UNIT, _field_name(path), message)
    if _field_name(path) in _ACTION_FIELDS and isinstance(value, str):
        message = f"{quote(value)} is not a known action; expected {_expectation(rule)}"
        return Problem(rules.UNKNOWN_ACTION, _field_name(path), message)
    if rule.get("type") in _NUMBER_TYPES and _is_number_as_text(value):
        return _violation(path, f"{quote(value)} is a number written as text; remove the quotes")
    found = "other fields" if keyword == "additionalProperties" else show(value)
    return _violation(path, f"expected {_expectation(rule)}, found {found}")


@lru_cache(maxsize=1024)
def _missing(holder: tuple[str | int, ...], name: str, expected: str) -> Problem:
    return _violation([*holder, name], f"is missing; expected {expected}")


def _violation(path: Sequence[str | int], message: str) -> Problem:
    return Problem(rules.SCHEMA_VIOLATION, _field_name(path), message)


def _field_name(path: Sequence[str | int]) -> str:
    return "".join([f"[{step}]" if isinstance(step, int) else f".{step}" for step in path])[1:]


def _expectation(rule: JsonObject) -> str:
    if "title" in rule:
        return str(rule["title"])
    if "const" in rule:
        return f'"{rule["const"]}"'
    if "enum" in rule:
        return "one of " + ", ".join(rule["enum"])
    return _TYPE_NAMES.get(rule.get("type", ""), "a value")


def _is_number_as_text(value: Any) -> bool:
    return isinstance(value, str) and value.strip().replace(".", "", 1).isdecimal()


@lru_cache(maxsize=1024)
def _suggestion(name: str, known: tuple[str, ...]) -> str:
    from difflib import get_close_matches  # not needed for valid logs, and slow to import

    nearest = get_close_matches(name[:80].lower(), known, n=1)
    return f'; did you mean "{nearest[0]}"?' if nearest else ""
