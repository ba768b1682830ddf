"""Checks the records of a large input quickly, a block at a time.

It does the ordinary checks (schema, repeated keys, limits, hash), and can only accept. Whatever it
declines takes the ordinary path, so it changes no result.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from hashlib import sha256
from itertools import chain, compress, count
from operator import ne
from typing import Any, NamedTuple

import msgspec

from ecp_tools.checks import fields
from ecp_tools.checks.fast_decoders import FastDecoder, Values, decoder_for
from ecp_tools.checks.table import RowColumns
from ecp_tools.model.actions import (
    IMPORT_REVISION,
    MAX_RECORD_BYTES,
    MERGED_IDS,
    Action,
    HashStatus,
    Revision,
)
from ecp_tools.model.findings import Problem
from ecp_tools.protocol.actions import MODEL_CALL, PROVIDER_ERROR, TOOL_CALL, as_count
from ecp_tools.protocol.dialects import FLAT, SCANNER, variant_of
from ecp_tools.protocol.hashing import hash_lines, hash_text, sha256_of_each
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.reading.parsing import DISGUISED_QUOTE, Parsed, parse

_DECODERS_PER_BLOCK = 8
_QUOTES_OF_SIG, _QUOTES_OF_CHAIN = 4, 6
_ONLY_IN_OTHER_KINDS = ("kind", "outcome", "reason", "score_name", "score_value")
_UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)
# `Action._make`, without its call into Python for every record.
_as_action: Callable[[Iterable[Any]], Action] = partial(tuple.__new__, Action)


class AcceptedRecords(NamedTuple):
    """The valid records that one decoder took."""

    decoder: FastDecoder
    positions: Sequence[int]
    fingerprints: Sequence[bytes]
    values: Values
    respelt: Sequence[int]
    """The positions of those whose hash is over their SDK's own JSON."""

    def rows(self, *, with_links: bool) -> RowColumns:
        """Return what the checks across records need, but for the lines."""
        values, size = self.values, len(self.positions)
        statuses = [HashStatus.VERIFIED if self.decoder.is_chained else HashStatus.ABSENT] * size
        columns = [values["id"], self.fingerprints, statuses, self._detail("flags")]
        if with_links:
            columns += [values.get(field, [""] * size) for field in ("chain.hash", "chain.prev")]
            columns += [values["ts"], values["agent"]]
            for field in self.decoder.variant.dialect.content_hash_fields:
                stated = values.get(field, [""] * size)
                columns.append(stated if all(stated) else [each or "" for each in stated])
        return columns

    def actions(self) -> Iterator[tuple[str, str, Action]]:
        """Yield each record's agent, its session id, and what its session needs of it."""
        dialect = self.decoder.variant.dialect
        kinds, revisions = self.values[dialect.action], self.revisions()
        columns: Values = {
            "ts": self.values["ts"],
            "fingerprint": self.fingerprints,
            "record_id": self.values["id"],
            "is_model_call": [kind == MODEL_CALL for kind in kinds],
            "is_tool_call": [kind == TOOL_CALL for kind in kinds],
            "flags": [flags or () for flags in self._detail("flags")],
            "latency_ms": self._detail(dialect.latency),
            "revision": list(map(revisions.get, self.fingerprints)),
            "merged_ids": self._merged_ids() if revisions else [()] * len(kinds),
        }
        columns["tokens_cached"] = list(map(as_count, self._detail("tokens_cached")))
        columns |= dict.fromkeys(_ONLY_IN_OTHER_KINDS, [None] * len(kinds))
        ordered = (columns.get(field) or self._detail(field) for field in Action._fields)
        actions = map(_as_action, zip(*ordered, strict=True))
        session_ids = [session_id or "" for session_id in self._detail("session_id")]
        return zip(self.values["agent"], session_ids, actions, strict=True)

    def revisions(self) -> dict[bytes, Revision]:
        """Return the revision of each imported record, by its fingerprint."""
        if self.decoder.is_chained or self.decoder.variant.dialect is not FLAT:
            return {}
        stated = zip(self.fingerprints, self._detail(IMPORT_REVISION), strict=True)
        return {fingerprint: (number,) for fingerprint, number in stated if number is not None}

    def warnings(self) -> Iterator[tuple[Problem, int, int]]:
        """Yield each warning, the index of the first record that earns it, and how many do."""
        variant = self.decoder.variant
        for problem in fields.quirks(variant):
            yield problem, 0, len(self.positions)
        if self.respelt and variant.dialect.serialisation:
            problem = fields.other_spelling(variant.dialect.serialisation.language)
            yield problem, self.positions.index(self.respelt[0]), len(self.respelt)
        flags = self._detail("flags")
        present = set(chain.from_iterable(filter(None, flags)))
        for flag in sorted(present.difference(standard_flags())):
            exempt = self.revisions() if flag == PROVIDER_ERROR else {}
            carriers = [
                flag in (own or ()) and fingerprint not in exempt
                for own, fingerprint in zip(flags, self.fingerprints, strict=True)
            ]
            if any(carriers):
                for problem in fields.unknown_flags([flag], variant.flags_field):
                    yield problem, carriers.index(True), sum(carriers)

    def _merged_ids(self) -> list[tuple[str, ...]]:
        stated = zip(self._detail(MERGED_IDS), self._detail(IMPORT_REVISION), strict=True)
        return [ids if ids and revision is not None else () for ids, revision in stated]

    def _detail(self, name: str) -> Sequence[Any]:
        field = self.decoder.variant.dialect.detail_field(name)
        return self.values.get(field) or [None] * len(self.positions)


def check_fast(
    positions: Sequence[int], texts: list[bytes], latest_ts: float
) -> tuple[list[AcceptedRecords], list[int]]:
    """Return the records that were accepted, and the positions left for the ordinary checks."""
    accepted, left, tried = [], list[int](), set()
    for _ in range(_DECODERS_PER_BLOCK):
        if not texts:
            break
        decoder = _decoder_of(texts[0])
        declined: Sequence[int] = range(1, len(texts))
        if decoder is None or decoder in tried:
            left.append(positions[0])
        else:
            tried.add(decoder)
            taken, declined = _check_with(decoder, positions, texts, latest_ts)
            accepted += [taken] if taken else []
        # Runs and scores would use up the attempts.
        actions = [i for i in declined if b'"in_hash"' in texts[i] or b'"step"' in texts[i]]
        left += (positions[i] for i in set(declined).difference(actions))
        positions, texts = [positions[i] for i in actions], [texts[i] for i in actions]
    return accepted, sorted([*left, *positions])


def _decoder_of(text: bytes) -> FastDecoder | None:
    sample = next(parse(text), None)
    if not isinstance(sample, Parsed) or sample.surrogates or not isinstance(sample.value, dict):
        return None
    variant = variant_of(sample.value)
    if variant.dialect is SCANNER or variant.dialect.kind or not variant.accepts(sample.value):
        return None  # a scanner record's hash never matches, so decoding it would be in vain
    return decoder_for(sample.value, variant)


def _check_with(
    decoder: FastDecoder, positions: Sequence[int], texts: list[bytes], latest_ts: float
) -> tuple[AcceptedRecords | None, Sequence[int]]:
    """Return what one decoder accepts, and the indexes of the rest."""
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
    whole = decoder.blank_and_encode(records, values)
    canonical = decoder.encode_for_fingerprints(records, values, whole)
    fingerprints = sha256_of_each(canonical)
    rejected = {
        *decoder.invalid_rows(values),
        *_lines_needing_full_check(texts, whole, values["sig"], decoder),
    }
    if max(values["ts"]) > latest_ts:
        rejected.update(index for index, ts in enumerate(values["ts"]) if ts > latest_ts)
    respelt = []
    for index in _mismatches(fingerprints, values["chain.hash"]) if decoder.is_chained else ():
        stated = values["chain.hash"][index]
        if index in rejected or (decoder.is_anchored and _is_hash_of(whole[index], stated)):
            continue
        if _is_hash_of_other_spelling({whole[index], canonical[index]}, stated, decoder):
            respelt.append(positions[read[index]])
        else:
            rejected.add(index)

    if len(read) == len(positions) and not rejected:
        return AcceptedRecords(decoder, positions, fingerprints, values, respelt), []
    kept = [index not in rejected for index in range(len(read))]
    if not (taken := list(compress(read, kept))):
        return None, everything
    values = {field: list(compress(column, kept)) for field, column in values.items()}
    accepted = AcceptedRecords(
        decoder, [positions[i] for i in taken], [*compress(fingerprints, kept)], values, respelt
    )
    return accepted, sorted(set(everything).difference(taken))


def _is_hash_of(text: bytes | None, stated: str) -> bool:
    return text is not None and hash_text(sha256(text).digest()) == stated


def _is_hash_of_other_spelling(texts: set[bytes], stated: str, decoder: FastDecoder) -> bool:
    serialisation = decoder.variant.dialect.serialisation
    return serialisation is not None and any(
        _is_hash_of(serialisation.of_canonical(text), stated) for text in texts
    )


def _decode_or_none(decoder: FastDecoder, text: bytes) -> Any:
    try:
        return decoder.decode(text)
    except _UNREADABLE:
        return None


def _mismatches(fingerprints: list[bytes], stated: Sequence[str]) -> Iterable[int]:
    """Find the hashes that are not the fingerprint. Usually one comparison shows none."""
    expected = hash_lines(b"".join(fingerprints))
    if expected == "\n".join(stated):
        return ()
    return compress(count(), map(ne, expected.split("\n"), stated))


def _lines_needing_full_check(
    texts: Sequence[bytes], canonical: list[bytes], signatures: Sequence[Any], decoder: FastDecoder
) -> Iterator[int]:
    """Find the texts that are too long, or that lose quotes, as a repeated key does."""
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
