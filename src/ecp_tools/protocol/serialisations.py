"""Writes the JSON that the TypeScript and Go SDKs hash in place of section 5's (ruling 6)."""

import json
from collections.abc import Callable
from typing import Any

from ecp_tools.model import JsonObject
from ecp_tools.protocol.canonical import canonical_json, utf8

_string = json.JSONEncoder(ensure_ascii=False).encode
_PADDED_EXPONENT = b"e-0"  # in every number that JavaScript spells differently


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
    for character in "<>&\u2028\u2029":
        text = text.replace(character.encode(), b"\\u%04x" % ord(character))
    return text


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
    sign, digits = "-" * (number < 0), mantissa.lstrip("-").replace(".", "")
    return f"{sign}0.{'0' * (int(power) - 1)}{digits}"
