import json
from random import Random

import pytest

from ecp_tools.model import sizes
from tests.support import (
    DAY,
    START,
    chained,
    ecp_json,
    found,
    history,
    jsonl,
    record,
    sealed,
    sound_chain,
    summary,
    write,
)

pytestmark = pytest.mark.usefixtures("any_size")


def validate(documents):
    return ecp_json("validate", "-", "--jobs=1", "--ignore=sdk-dialect", stdin=jsonl(documents))


@pytest.mark.parametrize("by_hash", [False, True])
def test_links_resolve_in_any_order_and_in_many_passes(by_hash, monkeypatch):
    monkeypatch.setattr(sizes, "IDS_PER_PASS", 1)
    records = chained(map(record, range(200)), by_hash=by_hash)
    after_gap = records[101]
    Random(1).shuffle(records)
    assert validate(records)["rules"] == {}
    records = [each for each in records if each["id"] != record(100)["id"]]
    assert found(validate(records)) == [("chain-gap", records.index(after_gap) + 1)]


def test_links_cross_files(tmp_path):
    records = sound_chain(6)
    write(tmp_path / "a.jsonl", records[::2])
    write(tmp_path / "b.jsonl", records[1::2])
    assert ecp_json("validate", tmp_path, "--jobs=1")["rules"] == {}
    assert ecp_json("validate", tmp_path / "b.jsonl")["rules"] == {"chain-gap": 2, "chain-start": 1}


def test_overlapping_copies_count_once_and_make_no_fork(monkeypatch):
    monkeypatch.setattr(sizes, "IDS_PER_PASS", 1)
    records = sound_chain(40)
    report = validate(records[:30] + records[10:])
    assert (report["records"], report["hashes"]["verified"]) == (40, 40)
    assert report["rules"] == {"duplicate-record": 20}
    assert found(report) == [("duplicate-record", 31)]


def test_a_copy_does_not_hide_a_gap():
    records = sound_chain(5)
    assert validate(records[:2] * 2 + records[3:])["rules"]["chain-gap"] == 1


def test_another_agents_loose_end_makes_no_gap():
    finished = chained(record(n, "other") for n in range(3))
    rotated = chained((record(n) for n in range(10, 13)), prev="rec_" + "f" * 16)
    assert validate(finished + rotated)["rules"] == {"chain-start": 1}


def write_runs(folder, names, runs):
    for name, run in zip(names.split(), runs, strict=True):
        write(folder / name, run)
    return ecp_json("validate", folder, "--jobs=1")["rules"]


@pytest.mark.parametrize(
    "names",
    [
        "a/log.jsonl.1 a/log.jsonl b/log.jsonl.1 b/log.jsonl",
        "1/2026-03-01.jsonl 1/2026-03-02.jsonl 3/2026-03-03.jsonl 3/2026-03-04.jsonl",
        "web-1-20260301.jsonl web-1-20260302.jsonl web-3-20260303.jsonl web-3.jsonl",
        "2026/03/01/eu.jsonl 2026/03/02/eu.jsonl 2026/03/03/us.jsonl 2026/03/04/us.jsonl",
        "host1.jsonl.1 host1.jsonl host2.jsonl.1 host2.jsonl",
        "a/monday.jsonl a/tuesday.jsonl b/thursday.jsonl b/friday.jsonl",
    ],
)
@pytest.mark.parametrize("is_first_rotated", [False, True])
def test_another_hosts_loose_end_makes_no_gap(names, is_first_rotated, tmp_path):
    retired = sound_chain(5)[is_first_rotated:]
    rotated = chained(map(record, range(10, 16)), prev="rec_" + "f" * 16)
    runs = [retired[:2], retired[2:], rotated[:3], rotated[3:]]
    starts = {"chain-start": 1 + is_first_rotated}
    assert write_runs(tmp_path, names, runs) == starts
    runs[-1] = [rotated[3], rotated[5]]
    assert write_runs(tmp_path, names, runs) == starts | {"chain-gap": 1}


@pytest.mark.parametrize(
    "names",
    [
        "2026-03-01.jsonl 2026-03-03.jsonl",
        "bot-2026-03-01T09:00:00Z.ndjson bot.ndjson",
        "bot.jsonl.2 bot.jsonl",
        "bot.jsonl-20260301 bot.jsonl",
        "1772355600.jsonl 1772555600.jsonl",
        "2026/02/28/bot.jsonl 2026/03/02/bot.jsonl",
        "dt=2026-03-01/bot.jsonl dt=2026-03-03/bot.jsonl",
        "part-1.jsonl part-3.jsonl",
        "aa.jsonl ac.jsonl",
        "monday.jsonl wednesday.jsonl thursday.jsonl",
        "x/7f3a.jsonl y/c01d.jsonl z/52be.jsonl",
    ],
)
def test_a_deleted_file_of_one_log_is_a_gap(names, tmp_path):
    records = sound_chain(8)
    runs = [records[:2], records[4:6], records[6:]][: len(names.split())]
    assert write_runs(tmp_path, names, runs) == {"chain-gap": 1}


def test_a_copy_in_another_folder_does_not_hide_a_gap(tmp_path):
    records = sound_chain(5)
    runs = [records[:2], records[:2] + records[3:]]
    assert write_runs(tmp_path, "backup/log.jsonl live/log.jsonl", runs)["chain-gap"] == 1


def test_a_later_run_makes_no_gap():
    assert validate(sound_chain(3)[1:] + chained(map(record, (7, 8))))["rules"] == {
        "chain-start": 1
    }


def test_a_chains_own_end_in_the_same_millisecond_makes_no_gap():
    records = chained(record(n, ts=START) for n in range(4))
    assert validate(records[1:])["rules"] == {"chain-start": 1}


def test_a_faulty_record_keeps_its_place_in_the_chain():
    records = chained([record(0), record(1) | {"ts": "soon"}, record(2)])
    assert found(validate(records)) == [("schema-violation", 2)]


def test_a_long_cycle_is_one_finding():
    records = chained(map(record, range(3000)), prev=record(2999)["id"])
    assert found(validate([*records, sealed(record(5000))])) == [("chain-cycle", 1)]


def test_a_link_to_another_agents_summary_is_a_gap():
    first, second = history([0, 0])
    other = summary(START, "other")
    report = validate([first, other, second | {"prev_session": other["id"]}])
    assert found(report) == [("session-gap", 3)]


def test_a_link_to_the_future_is_inconsistent():
    later = summary(START + DAY)
    report = validate([later, summary(START, prev_session=later["id"])])
    assert found(report) == [("inconsistent-summary", 2)]


def test_summaries_repeat_and_conflict_as_records_do():
    first = summary(START)
    report = validate([first, first, summary(START, failed=1)])
    assert found(report) == [("duplicate-record", 2), ("conflicting-id", 3)]
    assert report["summaries"] == 1


def test_on_one_line_the_first_of_two_rivals_is_still_the_first():
    rivals = [sealed(record(0)) | {"ts": START + 1}, sealed(record(0))]
    report = ecp_json("validate", "-", "--jobs=1", stdin=json.dumps(rivals))
    assert (report["hashes"]["failed"], report["hashes"]["verified"]) == (1, 0)
