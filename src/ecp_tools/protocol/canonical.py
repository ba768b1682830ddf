"""Writes the JSON that is hashed: section 5's, and the TypeScript and Go SDKs' (ruling 6)."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

from ecp_tools.model.actions import JsonObject

_SORTED = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":"))
_AS_GIVEN = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
# Starts with a literal, which lets the regex engine skip ahead.
_has_negative_exponent = re.compile(rb"-(?<=[0-9]e-)[0-9]{1,3}(?:[,\]}]|\Z)").search
_string = json.JSONEncoder(ensure_ascii=False).encode
_PADDED_EXPONENT = b"e-0"  # in every number that JavaScript spells differently
# Only the end of a key can put a letter before a quote and a colon.
_SMALL_NUMBER = re.compile(rb'(?<=\w":)[0-9.]+e-0[0-9]')
_has_small_number = re.compile(rb"e-0(?<=[0-9]e-0)[0-9][,\]}]").search
_has_astral_character = re.compile(rb"[\xf0-\xf4]").search
_needs_html_escape = re.compile(rb"[<>&]|\xe2\x80[\xa8\xa9]").search


def utf8(text: str) -> bytes:
    """Encode text for hashing; a lone surrogate becomes its lower-case escape (ruling 5)."""
    return text.encode("utf-8", "backslashreplace")


def canonical_json(value: Any, *, sort_keys: bool = True) -> bytes:
    """Return the bytes that section 5 hashes for a value, or the same with keys left unsorted."""
    try:
        text = orjson.dumps(value, None, orjson.OPT_SORT_KEYS if sort_keys else 0)
    except orjson.JSONEncodeError:
        pass  # a lone surrogate, or an integer past 64 bits
    else:
        # Floats under 1e-4 are all that orjson spells differently.
        if text.find(b".0000") < 0 and not _has_negative_exponent(text):
            return text
    return utf8((_SORTED if sort_keys else _AS_GIVEN).encode(value))


class Serialisation(NamedTuple):
    """The JSON that one language's SDK hashes."""

    language: str
    of_record: Callable[[JsonObject], bytes]
    of_canonical: Callable[[bytes], bytes | None]
    """Respells the canonical JSON of a record with no unknown field. In doubt it gives None."""


def typescript_json(record: JsonObject) -> bytes:
    """Serialise with JavaScript's numbers, and keys in the order of their UTF-16 units."""
    if (text := canonical_json(record)).isascii() and _PADDED_EXPONENT not in text:
        return text
    return utf8(_serialise(record, lambda key: key.encode("utf-16-be", "surrogatepass")))


def go_json(record: JsonObject) -> bytes:
    """Serialise with JavaScript's numbers, strings escaped for HTML, and no empty `meta`."""
    kept = {key: value for key, value in record.items() if key != "meta" or value != {}}
    if _PADDED_EXPONENT in (text := canonical_json(kept)):
        text = utf8(_serialise(kept, str))
    return _escaped_for_html(text)


def _respelt_by_typescript(canonical: bytes) -> bytes | None:
    may_sort_otherwise = not canonical.isascii() and _has_astral_character(canonical)
    return None if may_sort_otherwise else _with_javascript_numbers(canonical)


def _respelt_by_go(canonical: bytes) -> bytes | None:
    if canonical.count(b'"meta":') == 1:
        canonical = canonical.replace(b',"meta":{}', b"")
    elif b'"meta":{}' in canonical:
        return None
    text = _with_javascript_numbers(canonical)
    return text and _escaped_for_html(text)


TYPESCRIPT_JSON = Serialisation("TypeScript", typescript_json, _respelt_by_typescript)
GO_JSON = Serialisation("Go", go_json, _respelt_by_go)


def _escaped_for_html(text: bytes) -> bytes:
    for character in "<>&\u2028\u2029" if _needs_html_escape(text) else "":
        text = text.replace(character.encode(), b"\\u%04x" % ord(character))
    return text


def _with_javascript_numbers(canonical: bytes) -> bytes | None:
    """Respell the numbers that are values of plain keys, or return None if there may be others."""
    parts, done = [], 0
    while found := _has_small_number(canonical, done):
        start = canonical.rfind(b":", done, found.start()) + 1
        if not (number := _SMALL_NUMBER.fullmatch(canonical, start, found.end() - 1)):
            return None
        parts += [canonical[done:start], _javascript_number(float(number[0])).encode()]
        done = number.end()
    return b"".join([*parts, canonical[done:]])


def _serialise(value: Any, key_order: Callable[[str], Any]) -> str:
    if isinstance(value, dict):
        keys = sorted(value, key=key_order)
        members = (f"{_string(key)}:{_serialise(value[key], key_order)}" for key in keys)
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_serialise(item, key_order) for item in value) + "]"
    return _javascript_number(value) if isinstance(value, float) else _string(value)


def _javascript_number(number: float) -> str:
    """Spell a float with Python's digits, but with no exponent down to 1e-6 and none padded.

    These SDKs write a whole number without a point. So 12.0 was retyped later, and stays 12.0.
    """
    mantissa, _, power = repr(number).partition("e-")
    if not power:
        return mantissa
    if int(power) > 6:
        return f"{mantissa}e-{int(power)}"
    sign, digits = "-" if number < 0 else "", mantissa.lstrip("-").replace(".", "")
    return f"{sign}0.{'0' * (int(power) - 1)}{digits}"
