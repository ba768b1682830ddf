"""Recognises the usual mistakes in a new writer's `chain.hash`, so that a finding can name them."""

import json
from collections.abc import Iterator
from hashlib import sha256

from ecp_tools.model.actions import JsonObject
from ecp_tools.protocol.canonical import canonical_json, utf8
from ecp_tools.protocol.hashing import hash_text, hashed_form, without
from ecp_tools.protocol.serialisations import typescript_json


def mistake_behind(record: JsonObject, stated_hash: str) -> str | None:
    """Say how a record's JSON was written wrongly, if that gives the hash that it states."""
    for mistake, text in _wrong_texts(hashed_form(record)):
        if hash_text(sha256(text).digest()) == stated_hash:
            return mistake
    return None


def _wrong_texts(hashed: JsonObject) -> Iterator[tuple[str, bytes]]:
    unsigned = without(hashed, "sig")
    yield 'without "sig":""', canonical_json(unsigned)
    yield 'without "hash":""', canonical_json(without(hashed, "chain.hash"))
    yield 'without "hash":"" and "sig":""', canonical_json(without(unsigned, "chain.hash"))
    yield "without meta", canonical_json(without(hashed, "meta"))
    yield "with keys unsorted", canonical_json(hashed, sort_keys=False)
    top_sorted = dict(sorted(hashed.items()))
    yield "with only the outer keys sorted", canonical_json(top_sorted, sort_keys=False)
    yield "with spaces", utf8(json.dumps(hashed, sort_keys=True, ensure_ascii=False))
    yield "with \\u escapes", utf8(json.dumps(hashed, sort_keys=True, separators=(",", ":")))
    yield "with JavaScript's numbers or order of keys", typescript_json(hashed)
