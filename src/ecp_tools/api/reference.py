"""Offers `ecp explain`, `ecp schema` and `ecp canonical` as functions."""

from collections.abc import Iterator
from typing import Any

from ecp_tools.checks.evidence import PACKAGE, evidence_kind
from ecp_tools.model import sizes
from ecp_tools.model.errors import EcpError, InvalidValueError
from ecp_tools.model.rules import RULES, Rule
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.dialects import value_at
from ecp_tools.protocol.hashing import hashed_form
from ecp_tools.protocol.schemas import load_schema
from ecp_tools.reading.chunks import chunks_of
from ecp_tools.reading.discovery import Paths, discover
from ecp_tools.reading.files import Source
from ecp_tools.reading.parsing import Parsed, Unreadable, parse


def explain(rule: str) -> Rule:
    """Return a rule, with its severity, cause and remedy."""
    if rule not in RULES:
        raise InvalidValueError(f"no rule is named {rule!r}; `ecp explain` lists them")
    return RULES[rule]


def schema(name: str) -> dict[str, Any]:
    """Return a self-contained JSON Schema, such as "action-record" or "session-summary"."""
    return load_schema(name)


def canonical_records(paths: Paths) -> Iterator[bytes]:
    """Yield for each record the bytes whose SHA-256 its `chain.hash` should be (ruling 5).

    The records need not be valid. Raises `EcpError` at the first text that is no record at all.
    """
    for source in discover(paths):
        for line, result in _parsed_lines(source):
            if isinstance(result, Unreadable):
                raise EcpError(f"{source.name}:{line + result.lines_in}: {result.problem.message}")
            for record in _records_in(result.value):
                if not isinstance(record, dict) or record.keys().isdisjoint(("id", "chain")):
                    raise EcpError(f"{source.name}:{line}: this is JSON, but not an action record")
                yield canonical_json(hashed_form(record))


def _records_in(value: Any) -> list[Any]:
    """Return the records of a proof package, or else the value itself."""
    if evidence_kind(value) == PACKAGE and isinstance(value.get("entries"), list):
        return [value_at(entry, "record") for entry in value["entries"]]
    return [value]


def _parsed_lines(source: Source) -> Iterator[tuple[int, Parsed | Unreadable]]:
    offset = 0
    for chunk in chunks_of(source, sizes.CHUNK_BYTES):
        texts = chunk.read()
        yield from ((offset + line, Unreadable(problem)) for line, problem in texts.faults)
        for line, text in zip(texts.lines, texts.texts, strict=True):
            yield from ((offset + line, result) for result in parse(text, texts.limit))
        offset += texts.lines_added
