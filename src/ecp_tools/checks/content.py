"""Holds an agent's input and output against a record's hashes (rulings 21 and 25).

No message repeats any of the content.
"""

import ast
import warnings
from collections.abc import Iterator

from ecp_tools.model import rules
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.findings import Problem
from ecp_tools.protocol.hashing import content_hash

_KNOWN_FIELDS = {"record_id", "input", "output", "input_hash_verified", "output_hash_verified"}
_AS_PYTHON_WRITES_IT = "the Python SDK kept this content in Python's notation, and hashed its JSON"


def content_problems(content: JsonObject, in_hash: object, out_hash: object) -> Iterator[Problem]:
    """Yield a problem for the `input` and for the `output`, unless it is what was hashed."""
    for field, hash_field, stated in (
        ("input", "in_hash", in_hash),
        ("output", "out_hash", out_hash),
    ):
        if field not in content:
            yield Problem(rules.CONTENT_MISMATCH, field, "is missing")
        elif content_hash(content[field]) == stated:
            continue
        elif _is_python_notation_of(content[field], stated):
            yield Problem(rules.SDK_DIALECT, field, _AS_PYTHON_WRITES_IT)
        else:
            yield Problem(
                rules.CONTENT_MISMATCH, field, f"does not match the record's {hash_field}"
            )


def has_unhashed_fields(content: JsonObject) -> bool:
    """Say whether content comes with more than its record's hashes cover."""
    return not _KNOWN_FIELDS.issuperset(content)


def _is_python_notation_of(text: object, stated: object) -> bool:
    """Say whether a text is exactly what `str` makes of the value that was hashed."""
    if not isinstance(text, str):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):  # they would quote the content
            value = ast.literal_eval(text)
        return str(value) == text and content_hash(value) == stated
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return False  # each is a way in which literal_eval says that the text is no literal
