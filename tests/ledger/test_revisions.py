"""Records that their writer rewrites, and records from the future (ruling 20)."""

import time
from itertools import permutations

import pytest

from ecp_tools.api import run as common
from tests.ledger.steps import FIRST, counts, lose_memory, one_run, said, stored, update
from tests.support import (
    DAY,
    HOUR,
    START,
    ecp,
    ecp_json,
    hashed,
    jsonl,
    loads,
    record,
    summary,
    write,
)

pytestmark = pytest.mark.usefixtures("any_size")

YEAR_2099 = 4_070_908_800_000


def scanned(version, agent="bot"):
    turn = record(7, agent, START + HOUR * version, "conversation", session_id="first")
    return turn | {"id": "recT_" + "7" * 16}


def imported(version, agent="bot"):
    return record(7, agent, START + HOUR, session_id=f"s{version}", import_revision=version)


@pytest.mark.parametrize("version_of", [scanned, imported])
@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_the_later_version_counts_in_any_order_and_under_any_agent(order, version_of, ledger):
    versions = [version_of(1), version_of(2, "other"), version_of(3, "third")]
    update(ledger, FIRST)
    runs = [
        update(ledger, [versions[index]], "--ignore=sdk-dialect", "--strict") for index in order
    ]
    assert [run.exit_code for run in runs] == [0, 0, 0]
    assert ["two versions, and the later one counts" in said(run) for run in runs] == [
        False,
        True,
        True,
    ]
    assert ledger.read_bytes() == one_run(FIRST + versions) == one_run([*FIRST, versions[2]])


@pytest.mark.parametrize("version_of", [scanned, imported])
def test_equal_revisions_are_decided_by_fingerprint_in_any_order(version_of, tmp_path):
    versions = [version_of(4) | {"out_hash": hashed(text)} for text in "abc"]
    winner = max(versions, key=lambda each: stored_digest([each]))
    for number, order in enumerate(permutations(versions)):
        ledger = tmp_path / f"{number}.jsonl"
        assert [update(ledger, [each]).exit_code for each in order] == [0, 0, 0]
        assert ledger.read_bytes() == one_run(versions) == one_run([winner])


def stored_digest(records):
    return loads(one_run(records).decode())[0]["meta"]["end_fingerprints"]


@pytest.mark.parametrize(
    "imports",
    [
        [("service", 4, None), ("bot", 6, None), ("service", 4, None)],
        [("one", 6, None), ("two", 6, None), ("one", 6, None), ("three", 6, None)],
        [("bot", 5, 0.5), ("bot", 5, 0.25), ("bot", 5, 0.5), ("bot", 4, None)],
    ],
    ids=["agent-from", "agent-name", "price"],
)
def test_an_import_with_other_options_replaces_the_earlier_one_at_any_age(
    imports, ledger, tmp_path
):
    for agent, revision, cost in imports:
        meta = {"import_revision": revision} | ({"cost_usd": cost} if cost else {})
        calls = [record(n, agent, START + 20 * n * DAY, **meta) for n in range(12)]
        run = ecp("summarize", write(tmp_path / "log.jsonl", calls), "--ledger", ledger)
        assert (run.exit_code, ledger.read_bytes()) == (0, one_run(calls))


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_a_call_and_its_parts_count_once_in_any_order(order, ledger):
    parts = [record(n, import_revision=4) for n in (1, 2)]
    whole = record(1, import_revision=12, merged_ids=[parts[1]["id"]], flags=["retried"])
    for index in order:
        update(ledger, [[*parts, whole][index]])
    assert ledger.read_bytes() == one_run([whole])
    given = [[*parts, whole][index] for index in order]
    assert one_run(given) == one_run([whole])
    assert ecp("audit", ledger, "-", stdin=jsonl(given)).exit_code == 0


def test_a_version_that_leaves_a_settled_session_takes_nothing_else_with_it(ledger):
    update(ledger, [*FIRST, scanned(1)], "--settle=1m")
    update(ledger, [scanned(2, "other")], "--settle=1m")
    assert ledger.read_bytes() == one_run([*FIRST, scanned(2, "other")])


def test_an_imported_record_replaces_no_other_kind(ledger):
    update(ledger, [record(7)])
    assert (update(ledger, [imported(9)]).exit_code, ledger.read_bytes()) == (
        1,
        one_run([record(7)]),
    )


def test_a_future_record_waits_until_its_time_has_come(ledger, monkeypatch):
    now = int(time.time() * 1000)
    records = [*FIRST, record(8, ts=now + 12 * HOUR), record(9, ts=now + 2 * DAY)]
    run = update(ledger, records)
    assert (run.exit_code, counts(ledger)) == (0, [4, 1])
    assert "warning[future-timestamp]" in run.stderr
    assert "1 record dated in the future left out, none known to be a failure" in said(run)
    monkeypatch.setattr(common, "to_milliseconds", lambda _: now + 2 * DAY)
    assert (update(ledger, records, "--strict").exit_code, counts(ledger)) == (0, [4, 1, 1])


def test_a_future_record_settles_nothing_and_is_mentioned_even_if_ignored(ledger):
    future = record(9, ts=YEAR_2099, session_id="first")
    run = update(ledger, [*FIRST[::3], future], "--ignore=future-timestamp", "--quiet")
    assert "1 record dated in the future left out" in run.stderr
    assert (update(ledger, FIRST[1:3]).exit_code, stored(ledger)[0]["session_end"]) == (
        0,
        FIRST[3]["ts"],
    )
    assert counts(ledger) == [4]


@pytest.mark.parametrize("future", [record(9, ts=YEAR_2099), summary(YEAR_2099)])
def test_the_future_is_no_sign_of_life(future):
    options, log = ("-", "--max-age=7d", "--jobs=1"), jsonl([*FIRST, future])
    (agent,) = ecp_json("drift", *options, stdin=log)["agents"]
    assert (agent["failed_gates"], agent["last_seen"]) == (["age"], FIRST[3]["ts"])
    assert ecp("agents", *options, "--reliable", "--format=names", stdin=log).stdout == ""
    assert ecp_json("validate", "-", "--jobs=1", stdin=log)["rules"] == {"future-timestamp": 1}


def test_an_earlier_version_in_a_whole_log_is_no_missing_record(ledger):
    update(ledger, [*FIRST, scanned(2)])
    assert update(ledger, [*FIRST, scanned(1)], "--strict", "--ignore=sdk-dialect").exit_code == 0


def test_a_version_from_the_future_replaces_none(ledger):
    present, future = scanned(1), scanned(1) | {"ts": YEAR_2099}
    update(ledger, [present])
    update(ledger, [future])
    assert ledger.read_bytes() == one_run([present, future]) == one_run([present])


def test_a_rewritten_turn_of_a_settled_session_is_a_conflict_until_a_rebuild(ledger):
    first_turn = scanned(0) | {"id": "recT_" + "1" * 16}
    update(ledger, [first_turn, scanned(1)])
    lose_memory(ledger)
    log = [first_turn, scanned(2)]
    assert [update(ledger, log).exit_code for _ in range(2)] == [1, 1]
    assert (update(ledger, log, "--rebuild").exit_code, ledger.read_bytes()) == (0, one_run(log))


def test_a_turn_that_may_repeat_a_settled_one_is_reported_once(ledger):
    update(ledger, [scanned(0) | {"id": "recT_" + "1" * 16}, scanned(1)])
    lose_memory(ledger)
    judged = ecp_json("agents", ledger, "-", "--jobs=1", stdin=jsonl([scanned(2)]))
    assert judged["possible_repeats"] == 1
    first, second = (update(ledger, [scanned(2)]) for _ in range(2))
    assert (first.exit_code, counts(ledger)) == (0, [3])
    assert "1 scanner record may repeat the last turn of a session without rows" in said(first)
    assert "may repeat" not in second.stderr


@pytest.mark.parametrize("is_memory_kept", [True, False])
def test_a_turn_that_is_provably_new_is_not_called_a_repeat(ledger, is_memory_kept):
    old, new = scanned(0) | {"id": "recT_" + "1" * 16}, scanned(1)
    update(ledger, [old])
    if not is_memory_kept:
        lose_memory(ledger)
    result = update(ledger, [new] if is_memory_kept else [old, new])
    assert (result.exit_code, counts(ledger)) == (0, [2])
    assert "may repeat" not in result.stderr


def test_a_future_record_that_was_once_counted_is_no_conflict_and_a_rebuild_takes_it_out(
    ledger, monkeypatch
):
    log = [*FIRST, record(9, ts=YEAR_2099, session_id="first")]
    with monkeypatch.context() as patch:
        patch.setattr(common, "to_milliseconds", lambda _: YEAR_2099)
        update(ledger, log)
    lose_memory(ledger)
    assert (update(ledger, log).exit_code, counts(ledger)) == (0, [5])
    assert "1 record dropped" in update(ledger, log, "--rebuild").stderr
    assert ledger.read_bytes() == one_run(FIRST)
