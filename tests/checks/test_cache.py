"""A scan that skips what a ledger has counted must find what a whole scan does."""

import gzip
import json
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecp_tools.api.run import CommandRun
from ecp_tools.api.validate import check_links, load_keyring, validation_result
from ecp_tools.checks.records import ScanOptions
from ecp_tools.protocol.hashing import fingerprint
from ecp_tools.reading import chunks
from ecp_tools.reading.discovery import discover
from tests.strategies import REAL_DOCUMENTS, seeded
from tests.support import DAY, FIXTURES, START, chained, jsonl, record, sound_chain, write

pytestmark = pytest.mark.usefixtures("as_if_large")

MONITOR = ScanOptions(check_links=True, collect_actions=True)
STORE = FIXTURES / "evidence" / "store"
SAVED_AS = {
    "lines": lambda records: jsonl(records).encode(),
    "gzip": lambda records: gzip.compress(jsonl(records).encode(), mtime=0),
    "array": lambda records: json.dumps(records, indent=1).encode(),
    "unfinished": lambda records: jsonl(records).encode()[:-20],
}


class Cache(dict):
    put = dict.__setitem__


class Night(NamedTuple):
    findings: tuple
    """All that must not depend on the cache."""
    collected: set
    skipped: int


def night(paths, cache, checks=MONITOR, uncounted=(), **options):
    run = CommandRun(options)
    with run.scan(discover(paths), checks, cache=cache) as scan:
        check_links(scan, run)
        parts = [each.load() for each in chain.from_iterable(scan.spilled.values())]
        actions = [each for part in parts for own in part.values() for each in own.values()]
        collected = {action.fingerprint for action in chain.from_iterable(actions)}
        if cache is not None:
            scan.remember(cache, set(uncounted))
        result = validation_result(scan, run, None)
        result = replace(result, findings=sorted(result.findings, key=repr))
        findings = (result, run.not_counted(scan), scan.agents, scan.dropped)
        return Night(findings, collected - scan.dropped, scan.skipped_records)


FIRST, SECOND = (
    chained((record(n, agent, flags=["error"] * (n % 3 == 0)) for n in numbers), by_hash=by_hash)
    for agent, numbers, by_hash in (("bot", range(20), False), ("Bot", range(20, 30), True))
)
ODD = [
    *REAL_DOCUMENTS[::9],
    FIRST[3] | {"agent": "edited"},
    record(3, flags=["typo"]),
    record(40, import_revision=1),
    record(40, import_revision=2, flags=["error"]),
    record(41, ts=START + 9000 * DAY),
    record(42, cost_usd="much"),
    record(43, "\ud800"),
    record(44, import_revision=2**70),
    {"not": "a record"},
]
ALL = FIRST + SECOND
files = st.tuples(
    st.sampled_from(list(SAVED_AS)),
    st.sampled_from([0, 10, 20]),
    st.integers(0, 20),
    st.lists(st.sampled_from(ODD), max_size=2),
)


@seeded(60)
@given(
    st.lists(st.lists(files, min_size=1, max_size=3), min_size=1, max_size=3),
    st.sampled_from([(), ("conflicting-id", "future-timestamp"), ("hash-mismatch", "not-ecp")]),
    st.sampled_from(["leave out", "count", "count and warn"]),
)
def test_the_cache_changes_no_finding_and_loses_no_record(nights, ignore, invalid_details):
    cache, counted, checks = Cache(), set(), MONITOR._replace(invalid_details=invalid_details)
    for logs in [*nights, nights[0]]:
        with TemporaryDirectory() as folder:
            for number, (form, start, length, odd) in enumerate(logs):
                content = SAVED_AS[form](ALL[start : start + length] + odd)
                Path(folder, f"log.jsonl.{number}").write_bytes(content)
            whole, short = (night(folder, each, checks, ignore=ignore) for each in (None, cache))
        counted |= short.collected
        assert short.findings == whole.findings
        assert short.collected <= whole.collected <= counted


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("form", ["lines", "gzip", "array"])
def test_an_unchanged_log_is_skipped_whole_under_any_name(form, jobs, tmp_path):
    (log := tmp_path / "a.jsonl").write_bytes(SAVED_AS[form](ALL))
    cache = Cache()
    assert len(night(tmp_path, cache, jobs=jobs).collected) == 30
    log.rename(tmp_path / "a.jsonl.1")
    assert night(tmp_path, cache, jobs=jobs) == (night(tmp_path, None).findings, set(), 30)


def test_a_compressed_log_is_unpacked_only_once(tmp_path, monkeypatch):
    log, cache = write(tmp_path / "a.jsonl", ALL), Cache()
    night(log, cache)
    log.write_bytes(gzip.compress(log.read_bytes()))
    assert night(log, cache).skipped == 30
    monkeypatch.delattr(chunks, "Decoder")
    assert night(log, cache).skipped == 30


def test_a_log_that_grows_costs_its_last_chunk_and_shows_a_gap_after_the_rest(tmp_path):
    records, cache = sound_chain(40), Cache()
    night(write(tmp_path / "log", records[:30]), cache)
    later = night(write(tmp_path / "log", records[:30] + records[31:]), cache)
    assert (later.findings[0].rules, later.skipped) == ({"chain-gap": 1}, 30)


def test_a_record_that_the_ledger_refused_is_offered_again(tmp_path):
    log, cache, refused = write(tmp_path / "log", ALL), Cache(), fingerprint(ALL[7])
    night(log, cache, uncounted=[refused])
    again = night(log, cache)
    assert (refused in again.collected, again.skipped) == (True, 27)


def test_other_rules_or_keys_skip_nothing():
    cache = Cache()
    night(STORE, cache)
    keyring = load_keyring(STORE / "identity.json")
    assert night(STORE, cache).skipped
    assert not night(STORE, cache, ignore=["sdk-dialect"]).skipped
    assert not night(STORE, cache, MONITOR._replace(keyring=keyring)).skipped


def test_a_batch_is_held_against_skipped_records():
    cache, paths = Cache(), [STORE, STORE / "upload_queue.jsonl"]
    first, second = night(paths, cache), night(paths, cache)
    assert second.findings == first.findings
    assert second.skipped >= second.findings[0].checked["listed_records"] > 0


def test_fingerprints_are_found_among_skipped_records(tmp_path):
    log, cache = write(tmp_path / "log", ALL), Cache()
    night(log, cache)
    with CommandRun({}).scan(discover(log), MONITOR, cache=cache) as scan:
        assert scan.has_fingerprints({fingerprint(ALL[7]), bytes(32)}) == {fingerprint(ALL[7])}
        assert (scan.records, list(scan.agents), scan.spilled) == (30, ["bot", "Bot"], {})
