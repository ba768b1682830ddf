"""Recognises records that a log shipper has wrapped, and gives the `jq` filter that frees them."""

import json
import re
import shlex
from typing import Any

_MAX_DEPTH, _MAX_ITEMS, _MAX_KEY_LENGTH = 3, 50, 80
_holds_record = re.compile(r'[^{]{0,400}\{\s*(?=").{0,2000}"(?:ecp|in_hash)"\s*:').match
_is_time_prefix = re.compile(rb"[^{}]{0,80}?(?:\d\d:\d\d:\d\d|\b1\d{9})[^{}]{0,300}").fullmatch


def describe_envelope(value: Any) -> str | None:
    """Say where a JSON value that is no record holds one, and how to get it out."""
    if not (found := _find_record(value, _MAX_DEPTH)):
        return None
    path, record = found
    path = path if path.startswith(".") else f".{path}"
    # Docker splits a long line into several entries, and keeps the line break in the last.
    option = "-c" if isinstance(record, dict) else "-j" if record.endswith("\n") else "-r"
    command = f"jq {option} {shlex.quote(path)}"
    return f"the record is wrapped in the field {path}; `{command}` unwraps it"


def describe_prefix(text: bytes) -> str | None:
    """Say how to remove the text before a record, if it is a log's prefix with a time."""
    if not _is_time_prefix(text):
        return None
    return 'a time and other text wrap the record; `jq -Rr \'sub("^[^{]*"; "")\'` unwraps it'


def _find_record(value: Any, depth: int) -> tuple[str, str | dict[str, Any]] | None:
    """Return the `jq` path of the first record within a value, and that record."""
    if isinstance(value, str):
        return ("", value) if _holds_record(value) else None
    if (
        isinstance(value, dict)
        and "id" in value
        and not value.keys().isdisjoint(("ecp", "in_hash"))
    ):
        return "", value
    steps = []
    if isinstance(value, dict):
        steps = [(_step(key), each) for key, each in value.items() if len(key) <= _MAX_KEY_LENGTH]
    elif isinstance(value, list):
        steps = [("[]", each) for each in value[:_MAX_ITEMS]]
    for step, inner in steps if depth else ():
        if found := _find_record(inner, depth - 1):
            return step + found[0], found[1]
    return None


def _step(key: str) -> str:
    return f".{key}" if key.isascii() and key.isidentifier() else f".{json.dumps(key)}"
