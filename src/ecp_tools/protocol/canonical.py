"""Canonical JSON (section 5), quickly where that is provably the same."""

import json
import re
from typing import Any

import orjson

_SORTED = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":"))
_AS_GIVEN = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)
# Starts with a literal, which lets the regex engine skip ahead.
_NEGATIVE_EXPONENT = re.compile(rb"-(?<=[0-9]e-)[0-9]{1,3}(?:[,\]}]|\Z)").search
_POSITIVE_EXPONENT = re.compile(rb"\+(?<=[0-9]e\+)[0-9]{1,3}(?:[,\]}]|\Z)").search
_PLUS = ord("+")


def utf8(text: str) -> bytes:
    """Encode text for hashing; a lone surrogate becomes its lower-case escape (ruling 5)."""
    return text.encode("utf-8", "backslashreplace")


def quick_canonical_json(value: Any) -> bytes | None:
    """Canonical JSON by way of orjson, or None where orjson might get it wrong.

    orjson spells tiny floats differently from the standard library and refuses lone surrogates
    and integers past 64 bits. It also *reads* such integers as floats, so a huge float is suspect.
    """
    try:
        text = orjson.dumps(value, None, orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        return None
    if _NEGATIVE_EXPONENT(text) or text.find(b".0000") >= 0:
        return None
    return None if _PLUS in text and _POSITIVE_EXPONENT(text) else text


def canonical_json(value: Any) -> bytes:
    """The bytes that section 5 hashes for a JSON value."""
    return quick_canonical_json(value) or utf8(_SORTED.encode(value))


def json_line(value: Any) -> bytes:
    """Compact JSON with keys in the order given, spelt the same on every installation."""
    return utf8(_AS_GIVEN.encode(value))
