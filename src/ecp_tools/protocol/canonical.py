"""Writes canonical JSON (section 5) in the standard library's spelling, at orjson's speed."""

import json
import re
from typing import Any

import orjson

_SORTED = json.JSONEncoder(sort_keys=True, ensure_ascii=False, separators=(",", ":"))
_AS_GIVEN = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
# Starts with a literal, which lets the regex engine skip ahead.
_has_negative_exponent = re.compile(rb"-(?<=[0-9]e-)[0-9]{1,3}(?:[,\]}]|\Z)").search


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
