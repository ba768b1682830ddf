import json
import shutil

import pytest

from ecp_tools.protocol.hashing import merkle_root
from tests.checks.builders import (
    OTHER_KEY,
    REAL,
    REAL_KEY,
    batch,
    did,
    errors,
    not_checked,
    package,
    public,
    receipt,
    root_of,
    signature,
    signed,
)
from tests.support import (
    DAY,
    START,
    chained,
    ecp,
    ecp_json,
    hashed,
    jsonl,
    record,
    sealed,
    sound_chain,
    write,
)

pytestmark = pytest.mark.usefixtures("any_size")
RECORDS = sound_chain(5, flags=["hedged"])


def validate(documents, *options):
    return ecp_json("validate", "-", "--jobs=1", *options, stdin=jsonl(documents))


def store(folder, days, batches):
    write(folder / "upload_queue.jsonl", batches)
    write(folder / "index.json", [{}])
    for number, records in enumerate(days):
        write(folder / "records" / f"{number}.jsonl", records)
    return folder


def three_days(first=0, agent="bot"):
    records = chained(record(first + n, agent, ts=START + n // 3 * DAY + n) for n in range(9))
    return [records[start : start + 3] for start in (0, 3, 6)], records


def test_the_root_of_upstream_s_own_vector():
    leaves = ["sha256:" + letter * 64 for letter in "abcd"]
    assert merkle_root(leaves).endswith(
        "11e2d886a0a4e03b80fd00abbe0345a5b0d87b58168b43ba42863d82d9d93790"
    )
    assert (merkle_root(leaves[:1]), merkle_root([])) == (leaves[0], hashed("empty"))


@pytest.mark.parametrize("keys", [[], ["--key", REAL_KEY]])
def test_the_real_store_passes_with_its_overlapping_batches(keys):
    report = ecp_json("validate", REAL / "store", "--jobs=1", *keys)
    assert (report["ok"], report["records"]) == (True, 11)
    assert (report["checked"]["batches"], report["checked"]["listed_records"]) == (2, 11)
    alone = ecp_json(
        "validate", REAL / "store" / "upload_queue.jsonl", "--jobs=1", "--strict", *keys
    )
    assert (alone["ok"], not_checked(alone)["records_of_batches"]) == (True, 11)


@pytest.mark.parametrize("kept", [1, 5, 10])
def test_the_real_store_fails_when_it_is_cut_off(kept, tmp_path):
    copy = shutil.copytree(REAL / "store", tmp_path / "store")
    (log,) = (copy / "records").iterdir()
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:kept]))
    report = ecp_json("validate", copy, "--jobs=1", "--key", REAL_KEY)
    assert (errors(report), report["rules"]["batch-record-missing"]) == (
        {"batch-record-missing"},
        11 - kept,
    )
    nightly = ecp("monitor", copy, "--jobs=1", "--init", "--ledger", tmp_path / "ledger.jsonl")
    assert (nightly.exit_code, "batch-record-missing" in nightly.output) == (1, True)


EDITS = {
    "root": (lambda it: it.update(merkle_root=hashed("other")), "merkle-mismatch"),
    "order": (lambda it: it["record_hashes"].reverse(), "merkle-mismatch"),
    "count up": (lambda it: it.update(record_count=6), "inconsistent-batch"),
    "count down": (lambda it: it.update(record_count=4), "inconsistent-batch"),
    "flag count": (lambda it: it.update(flag_counts={}), "inconsistent-batch"),
    "flag made up": (lambda it: it["flag_counts"].update(error=1), "inconsistent-batch"),
    "last leaf twice": (
        lambda it: it.update(
            record_hashes=it["record_hashes"] + it["record_hashes"][-1:],
            record_count=6,
            flag_counts=None,
        ),
        "inconsistent-batch",
    ),
    "no count": (lambda it: it.pop("record_count"), "schema-violation"),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_batch_alone_must_agree_with_itself(name):
    edit, rule = EDITS[name]
    edit(edited := batch(RECORDS))
    assert errors(validate([edited])) == {rule}


def test_signatures_are_checked_with_a_key():
    sound, key = batch(RECORDS), f"--key={public()}"
    typescript = sound | {"sig": sound["sig"].removeprefix("ed25519:")}
    assert validate([sound, typescript], key)["rules"] == {}
    forged = sound | {"sig": signature(sound["merkle_root"], OTHER_KEY)}
    assert validate([forged])["ok"]
    assert errors(validate([forged], key)) == {"bad-signature"}
    assert errors(validate([batch(RECORDS, OTHER_KEY)], key)) == {"bad-signature"}
    assert errors(validate([sound | {"sig": "unverified"}], key)) == {"unsigned-record"}


def test_a_record_that_was_edited_and_signed_again_differs_from_its_batch():
    edited = signed(RECORDS[-1] | {"meta": {"flags": ["hedged"], "model": "other"}})
    assert errors(validate([batch(RECORDS), *RECORDS[:-1], edited])) == {"batch-record-changed"}


def test_a_record_that_lost_its_chain_differs_from_its_batch():
    stripped = {key: value for key, value in RECORDS[-1].items() if key != "chain"}
    assert errors(validate([batch(RECORDS), *RECORDS[:-1], stripped])) == {"batch-record-changed"}


@pytest.mark.parametrize(
    "claim", [{"flags": []}, {"in_hash": hashed("x")}, {"out_hash": hashed("x")}]
)
def test_the_unsigned_parts_of_a_list_are_held_against_the_logs(claim):
    edited = batch(RECORDS, flag_counts=None)
    edited["record_hashes"][2] |= claim
    assert errors(validate([*RECORDS, edited])) == {"batch-record-changed"}


@pytest.mark.parametrize("expired", [1, 2])
def test_expired_days_pass_and_are_counted(expired, tmp_path):
    days, records = three_days()
    batches = [batch(records[:end]) for end in (2, 5, 9)]
    report = ecp_json("validate", store(tmp_path, days[expired:], batches), "--jobs=1", "--strict")
    assert (report["ok"], not_checked(report)) == (True, {"records_of_batches": 3 * expired})


@pytest.mark.parametrize("listed_from", [0, 3, 6])
def test_a_removed_last_day_fails_whatever_the_batch_begins_with(listed_from, tmp_path):
    days, records = three_days()
    report = ecp_json(
        "validate", store(tmp_path, days[:2], [batch(records[listed_from:])]), "--jobs=1"
    )
    assert report["rules"] == {"batch-record-missing": 3}


def test_the_start_of_a_batch_is_missed_if_older_logs_are_there(tmp_path):
    runs = [[sealed(record(n))] for n in range(3)]
    listing = batch(runs[1] + runs[2])
    report = ecp_json("validate", store(tmp_path, [runs[0], runs[2]], [listing]), "--jobs=1")
    assert report["rules"] == {"batch-record-missing": 1}


def test_a_full_batch_of_a_backlog_may_have_expired_whole(tmp_path):
    backlog = sound_chain(1001)
    listing = batch(backlog[:1000], batch_ts=START + 30 * DAY)
    assert ecp_json("validate", store(tmp_path, [backlog[1000:]], [listing]), "--jobs=1")["ok"]


def test_another_host_s_older_logs_do_not_make_expiry_a_removal(tmp_path):
    days, records = three_days()
    store(tmp_path / "a", days[2:], [batch(records[:3]), batch(records)])
    store(tmp_path / "b", [[sealed(record(100, ts=START - DAY))]], [])
    assert "batch-record-missing" not in ecp_json("validate", tmp_path, "--jobs=1")["rules"]


def scanner_record(number, ts):
    return sealed(record(number, ts=ts, action="conversation")) | {"id": f"recT_{number:016x}"}


def test_scanner_records_complete_the_root_until_they_are_rewritten(tmp_path):
    sent, turn = scanner_record(49, START - 5), scanner_record(50, START + 1500)
    listing = batch([*RECORDS[:2], turn, *RECORDS[2:]])
    report = ecp_json("validate", store(tmp_path, [[sent, *RECORDS, turn]], [listing]), "--jobs=1")
    assert (report["ok"], "batch-unverifiable" in report["rules"]) == (True, False)
    rewritten = [sent, *RECORDS, scanner_record(50, START + DAY)]
    report = ecp_json("validate", store(tmp_path, [rewritten], [listing]), "--jobs=1")
    assert (report["ok"], report["rules"]["batch-unverifiable"]) == (True, 1)
    assert not_checked(report) == {"batch_roots": 1}


def test_a_batch_without_a_list_says_that_its_root_was_not_checked():
    report = validate([batch(RECORDS, record_hashes=None, flag_counts=None)])
    assert (report["rules"], not_checked(report)) == ({"batch-unverifiable": 1}, {"batch_roots": 1})


def test_the_go_sdk_s_batches_pass():
    unchained, leaves = [record(n) for n in range(3)], [hashed(f"leaf {n}") for n in range(3)]
    common = {"record_count": 3, "batch_ts": START + DAY}
    listed = [
        {"id": r["id"], "hash": h, "flags": []} for r, h in zip(unchained, leaves, strict=True)
    ]
    report = validate(
        [common | {"merkle_root": root_of(leaves), "record_hashes": listed}, *unchained]
    )
    assert (report["rules"], not_checked(report)) == ({}, {"unchained_leaves": 3})
    assert leaves != sorted(leaves)
    old = common | {"merkle_root": root_of(sorted(leaves)), "record_hashes": leaves}
    assert validate([old])["rules"] == {"sdk-dialect": 1}


def test_a_torn_queue_does_not_stop_a_summary(tmp_path):
    folder = store(tmp_path, [RECORDS], [])
    (folder / "upload_queue.jsonl").write_text(json.dumps(batch(RECORDS))[:300])
    assert errors(ecp_json("validate", folder, "--jobs=1")) == {"truncated-line"}
    assert ecp("summarize", folder, "--jobs=1").exit_code == 0


def test_a_receipt_is_checked_and_the_chain_is_said_not_to_be():
    anchored = batch(RECORDS)
    run = ecp(
        "validate", "-", "--strict", "--jobs=1", stdin=json.dumps(receipt(anchored), indent=2)
    )
    assert (run.exit_code, "The chain was not consulted" in run.stdout) == (0, True)
    lone = receipt(anchored)
    del lone["inclusion_proof"]
    assert errors(validate([lone])) == {"schema-violation"}
    del lone["super_merkle_root"]
    assert not_checked(validate([lone])) == {"inclusion_proofs": 1, "anchors": 1}


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"super_merkle_root": hashed("other")}, "merkle-mismatch"),
        ({"inclusion_proof": []}, "merkle-mismatch"),
        ({"inclusion_proof": [{"hash": hashed("x"), "position": "up"}]}, "schema-violation"),
        ({"record_count": 50}, "inconsistent-batch"),
        ({"agent_did": did(OTHER_KEY)}, "inconsistent-batch"),
        ({"attestation_uid": "stub_0123456789abcdef"}, "stub-anchor"),
    ],
)
def test_a_faulty_receipt_is_reported(fields, rule):
    anchored = batch(RECORDS)
    assert validate([anchored, receipt(anchored, **fields)])["rules"] == {rule: 1}


@pytest.mark.parametrize(
    "disguise", [lambda entry: entry["hash"], lambda entry: entry | {"id": "x" + entry["id"]}]
)
def test_a_cut_shows_whatever_is_done_to_the_unsigned_ids(disguise):
    listing = batch(RECORDS, batch_ts=1, flag_counts=None)
    listing["record_hashes"] = list(map(disguise, listing["record_hashes"]))
    report = validate([*RECORDS[:3], listing])
    assert (report["rules"]["batch-record-missing"], report["not_checked"]) == (2, [])


def test_a_package_s_records_are_held_against_a_batch():
    edited = sealed(RECORDS[3] | {"meta": {}})
    report = validate([batch(RECORDS), package([RECORDS[1], edited])])
    assert (report["rules"], report["checked"]["listed_records"]) == (
        {"batch-record-changed": 1},
        2,
    )
