"""The fast path: takes, by the block, records that the ordinary checks would find no error in.

It does the same checks (schema, repeated keys, limits, hash) on every record that it takes.
"""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import chain, compress, count, repeat
from operator import ne
from typing import Any, NamedTuple, TypeAlias

import msgspec
from msgspec import UNSET

from ecp_tools.checks import fields
from ecp_tools.checks.table import Row
from ecp_tools.findings import Problem
from ecp_tools.model import MAX_RECORD_BYTES, Action, HashStatus
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.forms import form_of
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.protocol.templates import AwkwardFloatError, Template, encode, template_for
from ecp_tools.reading.parsing import DISGUISED_QUOTE, Parsed, parse

_Pieces: TypeAlias = list[tuple[int, bytes]]

_TEMPLATES_PER_BLOCK = 8
_NO_CHAIN = {"hash": ""}
_QUOTES_OF_SIG, _QUOTES_OF_CHAIN = 4, 6
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)


class Accepted(NamedTuple):
    """Sound records of one template, as columns."""

    template: Template
    lines: Sequence[int]
    fingerprints: list[bytes]
    columns: dict[str, Sequence[Any]]

    def rows(self) -> Iterator[Row]:
        """What the checks across records need."""
        columns, is_chained = self.columns, self.template.is_chained
        return zip(
            self.lines,
            columns["id"],
            self.fingerprints,
            repeat(HashStatus.VERIFIED if is_chained else HashStatus.ABSENT),
            columns["chain.hash"] if is_chained else repeat(""),
            columns["chain.prev"] if is_chained else repeat(""),
            map(int, columns["ts"]),
            columns["agent"],
        )

    def actions(self) -> Iterator[tuple[str, str, Action]]:
        """Each record's agent and session id, and what its session needs."""
        dialect = self.template.form.dialect
        actions: Iterator[Any] = zip(
            map(int, self.columns["ts"]),
            self.fingerprints,
            self._detail("model", None),
            map(tuple, self._detail("flags", ())),
            map("tool_call".__eq__, self.columns[dialect.action]),
            self._detail(dialect.latency, 0),
            self._detail("tokens_in", 0),
            self._detail("tokens_out", 0),
            self._detail("cost_usd", 0),
            self._detail("confidence", None),
            strict=True,
        )
        return zip(self.columns["agent"], self._detail("session_id", ""), actions, strict=True)

    def warnings(self) -> Iterator[tuple[Problem, int, int]]:
        """Each warning, the position of the first record that earns it, and how many do."""
        form = self.template.form
        for problem in fields.departures(form):
            yield problem, 0, len(self.lines)
        flags = self._detail("flags", ())
        for flag in sorted(set(chain.from_iterable(flags)).difference(standard_flags())):
            carriers = [flag in each for each in flags]
            for problem in fields.unknown_flags([flag], form.flags_field):
                yield problem, carriers.index(True), sum(carriers)

    def _detail(self, name: str, default: Any) -> list[Any]:
        details = self.template.form.dialect.details
        values = self.columns.get(f"{details}.{name}" if details else name)
        if values is None:
            return [default] * len(self.lines)
        return [default if value is UNSET else value for value in values]


def sift(pieces: _Pieces) -> tuple[list[Accepted], _Pieces]:
    """The records that were accepted, and the pieces that are left for the ordinary checks."""
    accepted, left, tried = [], [], set()
    for _ in range(_TEMPLATES_PER_BLOCK):
        if not pieces:
            break
        template = _template_of(pieces[0][1])
        if template is None or template in tried:
            left.append(pieces.pop(0))
            continue
        tried.add(template)
        taken, pieces = _sift_with(template, pieces)
        if taken:
            accepted.append(taken)
    return accepted, left + pieces


def _template_of(text: bytes) -> Template | None:
    sample = next(parse(text), None)
    if not isinstance(sample, Parsed) or sample.surrogates or not isinstance(sample.value, dict):
        return None
    form = form_of(sample.value)
    return template_for(sample.value, form) if form.accepts(sample.value) else None


def _sift_with(template: Template, pieces: _Pieces) -> tuple[Accepted | None, _Pieces]:
    records, awkward, read, left = _decode(template, pieces)
    if not read:
        return None, left
    lines, texts = zip(*read, strict=True)
    columns = template.transpose(records)
    rejected = {i for name, each in template.columns.items() for i in each.misfits(columns[name])}

    canonical = _blank_and_encode(records, template)
    for position in awkward:
        canonical[position] = canonical_json(msgspec.to_builtins(records[position]))
    fingerprints = [sha256(text).digest() for text in canonical]
    if template.is_chained:
        computed = ["sha256:" + digest.hex() for digest in fingerprints]
        rejected.update(compress(count(), map(ne, computed, columns["chain.hash"])))
    rejected.update(_unfaithful(texts, canonical, columns["sig"], template))

    if not rejected:
        return Accepted(template, lines, fingerprints, columns), left
    kept = [position not in rejected for position in range(len(read))]
    columns = {name: list(compress(values, kept)) for name, values in columns.items()}
    taken = Accepted(template, [*compress(lines, kept)], [*compress(fingerprints, kept)], columns)
    return taken if taken.lines else None, sorted(left + [read[position] for position in rejected])


def _decode(template: Template, pieces: _Pieces) -> tuple[list[Any], list[int], _Pieces, _Pieces]:
    """The records, the positions of those with awkward floats, their pieces, and the rest."""
    records: list[Any] = []
    read: _Pieces = []
    awkward, left = [], []
    decode = template.decode
    for piece in pieces:
        try:
            try:
                records.append(decode(piece[1]))
            except AwkwardFloatError:
                records.append(template.decode_awkward(piece[1]))
                awkward.append(len(read))
        except _UNREADABLE:
            left.append(piece)
        else:
            read.append(piece)
    return records, awkward, read, left


def _blank_and_encode(records: Sequence[Any], template: Template) -> list[bytes]:
    for record in records:
        record.sig = ""
        if template.is_chained:
            record.chain.hash = ""
        else:
            record.chain = _NO_CHAIN
    return list(map(encode, records))


def _unfaithful(
    texts: Sequence[bytes], canonical: list[bytes], signatures: Sequence[Any], template: Template
) -> Iterator[int]:
    """The positions of texts that are too long, or that lose quotes, as a repeated key does."""
    added = 0 if template.is_chained else _QUOTES_OF_CHAIN
    block = b"".join(texts)
    expected = block.count(b'"') + added * len(texts) + _QUOTES_OF_SIG * signatures.count(UNSET)
    # No text can gain quotes but in disguise, so equal totals mean that none has lost any.
    is_plain = (b"\\" not in block or DISGUISED_QUOTE not in block) and (
        len(block) <= MAX_RECORD_BYTES or max(map(len, texts)) <= MAX_RECORD_BYTES
    )
    if is_plain and expected == b"".join(canonical).count(b'"'):
        return
    for position, text in enumerate(texts):
        expected = text.count(b'"') + added + _QUOTES_OF_SIG * (signatures[position] is UNSET)
        if (
            expected != canonical[position].count(b'"')
            or DISGUISED_QUOTE in text
            or len(text) > MAX_RECORD_BYTES
        ):
            yield position
