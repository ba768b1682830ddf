"""Parses one record's text into a value, or says why it has none.

No message repeats the text, which could be anything, a private key included.
"""

import codecs
import json
import math
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import orjson

from ecp_tools.model import rules
from ecp_tools.model.actions import MAX_DEPTH, MAX_RECORD_BYTES, JsonObject
from ecp_tools.model.findings import Problem

TOO_DEEP = Problem(rules.LIMIT_EXCEEDED, None, f"the record is over {MAX_DEPTH} levels deep")
DISGUISED_QUOTE = rb"\u0022"

_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'"[{')
_BACKSLASH, _PLUS = b"\\+"  # as numbers, since a search for one byte is the quickest
# A pattern that a sound log never needs is left as text, since compiling slows every start.
_STRING = rb'(?s)"(?:[^"\\]++|\\.)*+"?'
_NOT_BRACKET = bytes(byte for byte in range(256) if byte not in b"[]{}")
_SURROGATE_ESCAPE = rb"\\u[dD][89a-fA-F]"
RECORD_START = re.compile(rb'\{\s*"(?:ecp|id|action|agent)"\s*:')
RECORD_END = re.compile(rb'\}(?=[ \t\0]*+\{\s*+"\w++"\s*+:)')
"""Where one object ends and another follows at once, which no valid JSON has within it."""
_NUL_RUN = rb"\0\0+"
mentions_ecp = re.compile(
    rb"""["'](?:ecp|ecp_proof|merkle_root|in_hash|out_hash|prev)\\?["']\s*:"""
    rb'|"id"\s*:\s*"(?:recT?|sess)_'
).search
_STRAY_TEXT = (
    (("```", "~~~"), "a code fence is not JSON"),
    (("//", "/*", "#"), "JSON has no comments"),
    (("NaN", "Infinity", "-Infinity", "nan", "inf"), "JSON has no NaN or Infinity"),
    (("'", "“", "”", "\u2018"), "JSON needs straight double quotes"),
    (("True", "False", "None"), "JSON spells these words true, false and null"),
    (("<<<<<<<", "=======", ">>>>>>>"), "a merge conflict marker is not JSON"),
    (("\0",), "NUL bytes, as a crash or the truncation of a live log leaves them, are not JSON"),
    (("\xa0",), "a no-break space is not JSON white space"),
    ((",",), "a trailing or stray comma is not allowed"),
)
_STRAY_MARKS = tuple(mark for marks, _ in _STRAY_TEXT for mark in marks)
_MAX_ENVELOPES, _MAX_ITEMS, _MAX_KEY_LENGTH = 3, 50, 80
_RECORD_IN_TEXT = r'[^{]{0,400}\{\s*(?=").{0,2000}"(?:ecp|in_hash)"\s*:'
_TIME_PREFIX = rb"[^{}]{0,80}?(?:\d\d:\d\d:\d\d|\b1\d{9})[^{}]{0,300}"


class Parsed(NamedTuple):
    """A JSON value, read exactly."""

    value: Any
    text: bytes
    repeated_keys: tuple[str, ...] = ()
    surrogates: bool = False
    """Whether its strings may hold lone surrogates."""


class Unreadable(NamedTuple):
    """Why there is no value."""

    problem: Problem
    lines_in: int = 0
    """How far into a record of several lines the fault lies."""
    is_loss: bool = True
    """False where the fault is only in how whole records were joined, and they are all read."""


_NO_LINE_BREAK = Unreadable(
    Problem(rules.INVALID_JSON, None, "the line holds several records; a line break is missing"),
    is_loss=False,
)


def too_long(limit: int) -> Problem:
    """Describe a text that is over a limit."""
    what = "the record" if limit == MAX_RECORD_BYTES else "the JSON object"
    return Problem(rules.LIMIT_EXCEEDED, None, f"{what} is over the limit of {limit >> 20} MiB")


def parse(text: bytes, limit: int = MAX_RECORD_BYTES) -> Iterator[Parsed | Unreadable]:
    """Yield a text's value or fault: none if it is blank, several if records ran together."""
    if _is_too_long(text, limit):
        yield from _parse_long_line(text, limit)
        return
    # Files that were joined with `cat` have a byte order mark in the middle too.
    text = text.removeprefix(codecs.BOM_UTF8).rstrip(b" \t\r\n")
    if not text:
        return
    result = _parse_one(text)
    if isinstance(result, Unreadable) and RECORD_START.search(text, 1):
        yield from _separate(text) or [result]
    else:
        yield result


def describe_stray_text(text: bytes, otherwise: str = "the text here is not a JSON object") -> str:
    """Name what stands where JSON should."""
    start = text[:16].decode(errors="replace")
    if not start.startswith(_STRAY_MARKS):
        return otherwise
    return next(message for marks, message in _STRAY_TEXT if start.startswith(marks))


def without_hole(line: bytes | bytearray) -> bytes:
    """Shorten each run of NUL bytes to one. Truncating a live log leaves megabytes of them."""
    return re.sub(_NUL_RUN, b"\0", line)


def _is_too_long(text: bytes, limit: int) -> bool:
    return len(text) > limit + text.endswith(b"\n") + text.endswith(b"\r\n")


def _parse_long_line(text: bytes, limit: int) -> Iterator[Parsed | Unreadable]:
    """Save the records from a line that is long only for its NUL bytes, or for holding many."""
    text = without_hole(text)
    ends = [match.end() for match in RECORD_END.finditer(text)]
    if ends:
        yield _NO_LINE_BREAK
    for start, end in zip([0, *ends], [*ends, None], strict=True):
        part = text[start:end]
        if _is_too_long(part, limit):
            yield Unreadable(too_long(limit))
        else:
            yield from parse(part, limit)


def _parse_one(text: bytes) -> Parsed | Unreadable:
    marks = text.translate(None, _NOT_STRUCTURE)
    quotes = marks.count(b'"')
    if len(marks) - quotes > MAX_DEPTH and _depth(text) > MAX_DEPTH:
        return Unreadable(TOO_DEEP)
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if re.search(_SURROGATE_ESCAPE, text):
            with suppress(ValueError):  # a lone surrogate is valid JSON, but orjson refuses it
                return _parse_exactly(text)._replace(surrogates=True)
        return _diagnose(text, error)
    # Written back, a repeated key has lost its quotes, and an integer past 64 bits, which orjson
    # reads as a float, has gained an exponent.
    rewritten = orjson.dumps(value)
    has_exponent = _PLUS in rewritten and b"e+" in rewritten
    has_disguised_quote = _BACKSLASH in text and DISGUISED_QUOTE in text
    if has_exponent or has_disguised_quote or rewritten.count(b'"') != quotes:
        return _parse_exactly(text)
    return Parsed(value, text)


def _depth(text: bytes) -> int:
    brackets = re.sub(_STRING, b"", text).translate(None, _NOT_BRACKET)
    return max(accumulate(1 if bracket in b"[{" else -1 for bracket in brackets), default=0)


def _parse_exactly(text: bytes) -> Parsed:
    repeated: list[str] = []

    def build_object(pairs: list[tuple[str, Any]]) -> JsonObject:
        if len(document := dict(pairs)) < len(pairs):
            repeated.extend(k for k, count in Counter(k for k, _ in pairs).items() if count > 1)
        return document

    value = json.loads(
        text.decode(),
        object_pairs_hook=build_object,
        parse_float=_finite,
        parse_int=_integer,
        parse_constant=_finite,
    )
    return Parsed(value, text, tuple(repeated))


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal} is not a finite number")
    return number


def _integer(literal: str) -> int:
    _finite(literal)
    return int(literal)


def _diagnose(text: bytes, error: orjson.JSONDecodeError) -> Unreadable:
    try:
        characters = text.decode()
    except UnicodeDecodeError as bad:
        if bad.end < len(text) or bad.reason != "unexpected end of data":
            message = f"byte 0x{text[bad.start]:02x} is not UTF-8; save the file as UTF-8"
            lines_in = text.count(b"\n", 0, bad.start)
            return Unreadable(Problem(rules.INVALID_JSON, None, message), lines_in)
        return _torn("the line ends in the middle of a character")
    is_object = characters.lstrip().startswith("{")
    if is_object and error.pos >= len(characters):
        return _torn("the line ends in the middle of a record")
    if not is_object and _is_end_of_record(text):
        return _torn("the line is the end of a record whose start is missing")
    cause = describe_stray_text(characters[error.pos : error.pos + 16].encode(), error.msg)
    message = f"{cause} (column {error.colno})"
    return Unreadable(Problem(rules.INVALID_JSON, None, message), error.lineno - 1)


def _is_end_of_record(text: bytes) -> bool:
    return text.endswith(b"}") and b'"' in text and not text.lstrip().startswith((b"//", b"#"))


def _torn(message: str) -> Unreadable:
    return Unreadable(Problem(rules.TRUNCATED_LINE, None, message))


def _separate(text: bytes) -> list[Parsed | Unreadable]:
    """Save the whole records from a line on which a writer began before the last had ended."""
    if b"\n" in text:
        return []
    starts = [match.start() for match in RECORD_START.finditer(text, 1)]
    # After a colon, an object is more likely a value inside the record than the next record.
    starts = [at for at in starts[:-1] if b":" not in text[at - 2 : at]] + starts[-1:]
    parts = [_parse_one(text[a:b]) for a, b in zip([0, *starts], [*starts, None], strict=True)]
    if isinstance(parts[-1], Unreadable) and isinstance(parts[0], Unreadable):
        return []
    if re.fullmatch(_TIME_PREFIX, text[: starts[0]]):
        message = 'a time and other text wrap the record; `jq -Rr \'sub("^[^{]*"; "")\'` unwraps it'
        parts[0] = Unreadable(Problem(rules.INVALID_JSON, None, message), is_loss=False)
    if any(isinstance(part, Unreadable) for part in parts):
        return parts
    return [_NO_LINE_BREAK, *parts]


def describe_envelope(value: Any) -> str | None:
    """Say where a JSON value that is no record holds one, and how to get it out."""
    if not (found := _find_record(value, _MAX_ENVELOPES)):
        return None
    path, record = found
    path = path if path.startswith(".") else f".{path}"
    # Docker splits a long line into several entries, and keeps the line break in the last.
    option = "-c" if isinstance(record, dict) else "-j" if record.endswith("\n") else "-r"
    command = f"jq {option} {shlex.quote(path)}"
    return f"the record is wrapped in the field {path}; `{command}` unwraps it"


def _find_record(value: Any, depth: int) -> tuple[str, str | dict[str, Any]] | None:
    """Return the `jq` path of the first record within a value, and that record."""
    if isinstance(value, str):
        return ("", value) if re.match(_RECORD_IN_TEXT, value) else None
    steps = []
    if isinstance(value, dict):
        if "id" in value and ("ecp" in value or "in_hash" in value):
            return "", value
        steps = [(_step(key), each) for key, each in value.items() if len(key) <= _MAX_KEY_LENGTH]
    elif isinstance(value, list):
        steps = [("[]", each) for each in value[:_MAX_ITEMS]]
    for step, inner in steps if depth else ():
        if found := _find_record(inner, depth - 1):
            return step + found[0], found[1]
    return None


def _step(key: str) -> str:
    return f".{key}" if key.isascii() and key.isidentifier() else f".{json.dumps(key)}"
