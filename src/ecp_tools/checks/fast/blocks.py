"""The fast path: takes, by the block, records that the ordinary checks would find no error in.

It does the same checks (schema, repeated keys, limits, hash) on every record that it takes.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, count
from operator import ne
from typing import Any, NamedTuple

import msgspec

from ecp_tools.checks import fields
from ecp_tools.checks.fast.decoders import FastDecoder, Values, decoder_for
from ecp_tools.checks.table import Columns
from ecp_tools.findings import Problem
from ecp_tools.model import MAX_RECORD_BYTES, Action, HashStatus
from ecp_tools.protocol.hashing import sha256_of_each
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.protocol.variants import variant_of
from ecp_tools.reading.parsing import DISGUISED_QUOTE, Parsed, parse

_DECODERS_PER_BLOCK = 8
_QUOTES_OF_SIG, _QUOTES_OF_CHAIN = 4, 6
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)


class Accepted(NamedTuple):
    """Sound records of one decoder."""

    decoder: FastDecoder
    positions: Sequence[int]
    fingerprints: Sequence[bytes]
    values: Values

    def rows(self, *, with_links: bool) -> Columns:
        """What the checks across records need, but for the lines."""
        values, size = self.values, len(self.positions)
        statuses = [HashStatus.VERIFIED if self.decoder.is_chained else HashStatus.ABSENT] * size
        columns = [values["id"], self.fingerprints, statuses]
        if with_links:
            columns += [values.get(field, [""] * size) for field in ("chain.hash", "chain.prev")]
            columns += [values["ts"], values["agent"]]
        return columns

    def actions(self) -> Iterator[tuple[str, str, Action]]:
        """Each record's agent and session id, and what its session needs."""
        dialect = self.decoder.variant.dialect
        actions: Iterator[Any] = zip(
            self.values["ts"],
            self.fingerprints,
            self._detail("model"),
            [flags or () for flags in self._detail("flags")],
            [action == "tool_call" for action in self.values[dialect.action]],
            *map(
                self._detail, (dialect.latency, "tokens_in", "tokens_out", "cost_usd", "confidence")
            ),
            strict=True,
        )
        session_ids = [session_id or "" for session_id in self._detail("session_id")]
        return zip(self.values["agent"], session_ids, actions, strict=True)

    def warnings(self) -> Iterator[tuple[Problem, int, int]]:
        """Each warning, the index of the first record that earns it, and how many do."""
        variant = self.decoder.variant
        for problem in fields.quirks(variant):
            yield problem, 0, len(self.positions)
        flags = self._detail("flags")
        for flag in sorted(
            set(chain.from_iterable(filter(None, flags))).difference(standard_flags())
        ):
            carriers = [flag in (each or ()) for each in flags]
            for problem in fields.unknown_flags([flag], variant.flags_field):
                yield problem, carriers.index(True), sum(carriers)

    def _detail(self, name: str) -> Sequence[Any]:
        field = self.decoder.variant.dialect.detail_field(name)
        return self.values.get(field) or [None] * len(self.positions)


def check_fast(positions: Sequence[int], texts: list[bytes]) -> tuple[list[Accepted], list[int]]:
    """The records that were accepted, and the positions left for the ordinary checks."""
    accepted, left, tried = [], [], set()
    for _ in range(_DECODERS_PER_BLOCK):
        if not texts:
            break
        decoder = _decoder_of(texts[0])
        if decoder is None or decoder in tried:
            left.append(positions[0])
            positions, texts = positions[1:], texts[1:]
            continue
        tried.add(decoder)
        taken, declined = _check_with(decoder, positions, texts)
        accepted += [taken] if taken else []
        positions, texts = [positions[i] for i in declined], [texts[i] for i in declined]
    return accepted, [*left, *positions]


def _decoder_of(text: bytes) -> FastDecoder | None:
    sample = next(parse(text), None)
    if not isinstance(sample, Parsed) or sample.surrogates or not isinstance(sample.value, dict):
        return None
    variant = variant_of(sample.value)
    return decoder_for(sample.value, variant) if variant.accepts(sample.value) else None


def _check_with(
    decoder: FastDecoder, positions: Sequence[int], texts: list[bytes]
) -> tuple[Accepted | None, Sequence[int]]:
    """What one decoder accepts, and the indexes of the rest."""
    everything = range(len(texts))
    read: Sequence[int] = everything
    try:
        records = list(map(decoder.decode, texts))
    except _UNREADABLE:
        attempts = [_decode_or_none(decoder, text) for text in texts]
        read = [index for index in everything if attempts[index] is not None]
        records, texts = [attempts[i] for i in read], [texts[i] for i in read]
    if not records:
        return None, everything

    values = decoder.transpose(records)
    canonical = decoder.blank_and_encode(records, values)
    fingerprints = sha256_of_each(canonical)
    rejected = {
        *decoder.invalid_rows(values),
        *_lines_needing_full_check(texts, canonical, values["sig"], decoder),
    }
    if decoder.is_chained:
        rejected.update(_mismatches(fingerprints, values["chain.hash"]))

    if len(read) == len(positions) and not rejected:
        return Accepted(decoder, positions, fingerprints, values), []
    kept = [index not in rejected for index in range(len(read))]
    if not (taken := list(compress(read, kept))):
        return None, everything
    values = {field: list(compress(column, kept)) for field, column in values.items()}
    accepted = Accepted(
        decoder, [positions[i] for i in taken], [*compress(fingerprints, kept)], values
    )
    return accepted, sorted(set(everything).difference(taken))


def _decode_or_none(decoder: FastDecoder, text: bytes) -> Any:
    try:
        return decoder.decode(text)
    except _UNREADABLE:
        return None


def _mismatches(fingerprints: list[bytes], stated: Sequence[str]) -> Iterable[int]:
    """The indexes of hashes that are not the fingerprint. Usually one comparison shows none."""
    expected = "sha256:" + b"".join(fingerprints).hex(" ", 32).replace(" ", " sha256:")
    if expected == " ".join(stated):
        return ()
    return compress(count(), map(ne, expected.split(" "), stated))


def _lines_needing_full_check(
    texts: Sequence[bytes], canonical: list[bytes], signatures: Sequence[Any], decoder: FastDecoder
) -> Iterator[int]:
    """The indexes of texts that are too long, or that lose quotes, as a repeated key does."""
    added = 0 if decoder.is_chained else _QUOTES_OF_CHAIN
    block = b"".join(texts)
    expected = block.count(b'"') + added * len(texts) + _QUOTES_OF_SIG * signatures.count(None)
    # No text can gain quotes but in disguise, so equal totals mean that none has lost any.
    is_plain = (b"\\" not in block or DISGUISED_QUOTE not in block) and (
        len(block) <= MAX_RECORD_BYTES or max(map(len, texts)) <= MAX_RECORD_BYTES
    )
    if is_plain and expected == b"".join(canonical).count(b'"'):
        return
    for index, text in enumerate(texts):
        expected = text.count(b'"') + added + _QUOTES_OF_SIG * (signatures[index] is None)
        if (
            expected != canonical[index].count(b'"')
            or DISGUISED_QUOTE in text
            or len(text) > MAX_RECORD_BYTES
        ):
            yield index
