"""Lets a ledger skip the chunks that it has counted before, with the same findings.

A chunk is known by a hash of its text and of all else that decides its outcome. Its entry holds
that outcome without the actions, which the ledger has, but with the rows, so that ids and links are
still checked across the whole input.
"""

import sys
from array import array
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from hashlib import sha256
from importlib import import_module
from itertools import islice
from typing import NamedTuple, TypeVar

from ecp_tools.checks.records import CheckedChunk, ScanOptions
from ecp_tools.checks.table import PackedRows, RowDetails, StoredRows
from ecp_tools.checks.workers import Put
from ecp_tools.model.actions import Cache
from ecp_tools.model.findings import Checked, FindingLog, NotChecked, Place, Problem
from ecp_tools.model.rules import RULES, Severity
from ecp_tools.protocol.hashing import hash_lines
from ecp_tools.reading.chunks import Chunk, RawRecords, has_plain_lines
from ecp_tools.reading.files import ZSTD_MODULE, Source, blocks_of, opened
from ecp_tools.version import __version__

T = TypeVar("T")

_LAYOUT = 2
"""Raise it with any change to what an entry holds, rows included."""
_AS_FINGERPRINTS = "\t"  # which no stated hash can be

_zstd = partial(import_module, ZSTD_MODULE)


class _Remark(NamedTuple):
    """A warning or a note, apart from its path, since a log is renamed when it is rotated."""

    line: int
    record_id: str | None
    occurrences: int
    rule: str
    field: str | None
    message: str
    topic: str | None
    severity: Severity | None


class _Entry(NamedTuple):
    """The outcome of a chunk of valid records."""

    lines: int
    remarks: list[_Remark]
    anchors: int
    agents: dict[str, int]
    partly_counted: set[bytes]
    rows: bytes | None
    details: bytes


class _ListedChunk(NamedTuple):
    """What a packed file's index says of one chunk."""

    key: bytes
    size: int
    progress: int


class ChunkCache:
    """A ledger's cache, as seen by one scan."""

    def __init__(self, cache: Cache, options: ScanOptions, log: FindingLog) -> None:
        ignored = [rule.id for rule in RULES.values() if log.is_ignored(rule)]
        keys = options.keyring.keys if options.keyring else ()
        # The clock is left out, since no chunk with a time in the future is kept.
        others = options._replace(keyring=None, latest_ts=0)
        self._settings = repr((__version__, _LAYOUT, sys.byteorder, ignored, keys, others)).encode()
        self._cache = cache
        self.indexes: dict[bytes, bytes] = {}
        """The keys and sizes of the chunks of each packed file that had to be unpacked."""

    def look_up(
        self, source: Source, chunks: Iterator[Chunk]
    ) -> Iterator[tuple[Chunk, bytes, bytes | None]]:
        """Yield each chunk of a source with its key, and with its entry in place of its text.

        Unpacking a file would cost more than all else, so its own hash leads to its chunks' keys.
        """
        file_key = self._key_of_packed_file(source)
        parts: list[_ListedChunk] = []
        if file_key and (index := self._cache.get(file_key)):
            for part in _decode(index, list[_ListedChunk]):
                if not (entry := self._cache.get(part.key)):
                    break
                parts.append(part)
                yield Chunk(source, b"", part.size, part.progress), part.key, entry
            else:
                return
        for chunk in map(Chunk.loaded, islice(chunks, len(parts), None)):
            entry = self._cache.get(key := self._key_of(chunk))
            parts.append(_ListedChunk(key, chunk.size, chunk.progress))
            yield chunk._replace(content=b"") if entry else chunk, key, entry
        if file_key and file_key == self._key_of_packed_file(source):  # else it has just grown
            self.indexes[file_key] = _encode(parts)

    def _key_of(self, chunk: Chunk) -> bytes:
        if isinstance(content := chunk.content, bytes):
            return self._key(b"lines", [content])
        assert isinstance(content, RawRecords)
        layout = (content._replace(texts=[]), list(map(len, content.texts)))
        return self._key(repr(layout).encode(), content.texts)

    def _key_of_packed_file(self, source: Source) -> bytes | None:
        if not source.size:
            return None
        with opened(source) as file:
            return None if has_plain_lines(file) else self._key(b"file", blocks_of(file))

    def _key(self, kind: bytes, content: Iterable[bytes]) -> bytes:
        state = sha256(self._settings + kind)
        for part in content:
            state.update(part)
        return state.digest()


def entry_of(checked: CheckedChunk, packed: tuple[PackedRows, RowDetails] | None) -> bytes | None:
    """Pack a chunk's outcome, unless the chunk must be checked again in every run."""
    log = checked.log
    remarks = [
        _Remark(place.line, place.record_id, occurrences, problem.rule.id, *problem[1:])
        for place, problem, occurrences in log.entries()
    ]
    has_faults = checked.left_out or checked.not_ecp or log.by_severity[Severity.ERROR]
    has_more_than_records = (
        checked.summaries or checked.batches or checked.receipts or log.coverage[Checked.PACKAGES]
    )
    has_lost_remarks = sum(each.occurrences for each in remarks) != log.by_rule.total()
    if has_faults or has_more_than_records or has_lost_remarks or checked.is_provisional:
        return None
    try:
        entry = _Entry(
            lines=checked.lines,
            remarks=remarks,
            anchors=log.coverage[NotChecked.ANCHORS],
            agents=checked.agents,
            partly_counted=checked.partly_counted,
            rows=_zstd().compress(_encode(_without_hashes(packed[0])), 1) if packed else None,
            details=_zstd().compress(_encode(packed[1]), 1) if packed else b"",
        )
        return _encode(entry)
    except (OverflowError, UnicodeEncodeError):
        return None  # MessagePack holds no lone surrogate, and no integer past 64 bits


def restore(stored: bytes, path: str, log: FindingLog, put: Put) -> CheckedChunk:
    """Return the outcome that an entry holds, with its findings in `log`."""
    entry = _decode(stored, _Entry)
    for line, record_id, occurrences, rule, *problem in entry.remarks:
        log.add(Problem._make([RULES[rule], *problem]), Place(path, line, record_id), occurrences)
    log.coverage[NotChecked.ANCHORS] += entry.anchors
    checked = CheckedChunk(
        log, entry.lines, agents=entry.agents, partly_counted=entry.partly_counted
    )
    if entry.rows:
        rows = _with_hashes(_decode(_zstd().decompress(entry.rows), PackedRows))
        checked.rows = StoredRows(put(rows), partial(_load_details, put(entry.details)))
        checked.has_ecp, checked.cached_records = True, len(rows.lines)
    return checked


def _without_hashes(rows: PackedRows) -> PackedRows:
    """Leave out the stated hashes if they are the fingerprints, as most are."""
    if rows.links and rows.links.hashes == hash_lines(rows.fingerprints):
        return rows._replace(links=rows.links._replace(hashes=_AS_FINGERPRINTS))
    return rows


def _with_hashes(rows: PackedRows) -> PackedRows:
    if rows.links and rows.links.hashes == _AS_FINGERPRINTS:
        return rows._replace(links=rows.links._replace(hashes=hash_lines(rows.fingerprints)))
    return rows


def _load_details(load: Callable[[], bytes]) -> RowDetails:
    return _decode(_zstd().decompress(load()), RowDetails)


def _encode(value: object) -> bytes:
    from msgspec import msgpack  # slow to import, and a run without a ledger has no cache

    return msgpack.encode(value, enc_hook=lambda numbers: (numbers.typecode, bytes(numbers)))


def _decode(packed: bytes, kind: type[T]) -> T:
    from msgspec import msgpack

    return msgpack.decode(packed, type=kind, dec_hook=lambda _, numbers: array(*numbers))
