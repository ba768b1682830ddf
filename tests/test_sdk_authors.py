"""What the author of a new SDK relies on: vectors, findings that tell bugs apart, and the API."""

import json
from types import MappingProxyType

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import ecp_tools
from ecp_tools.protocol.hashing import content_hash, merkle_root
from tests.checks.builders import OTHER_KEY, did, not_checked, public, signed
from tests.support import (
    DAY,
    FIXTURES,
    FLEET,
    START,
    canonical,
    ecp,
    ecp_json,
    hashed,
    history,
    jsonl,
    loads,
    record,
    sealed,
    sound_chain,
    write,
)

VECTORS = json.loads((FIXTURES / "conformance/vectors.json").read_text("utf-8"))


def message(documents, *options):
    (finding,) = ecp_json("validate", "-", *options, stdin=jsonl(documents))["findings"]
    return finding["message"]


def test_the_vectors_are_what_the_tool_computes_and_accepts():
    records = jsonl(each["record"] for each in VECTORS["records"])
    report = ecp_json("validate", "-", "--key", VECTORS["key"]["public_key"], stdin=records)
    assert (report["rules"], report["hashes"]["verified"]) == ({}, len(VECTORS["records"]))
    printed = ecp("canonical", "-", stdin=records).stdout_bytes
    assert printed == b"".join(
        bytes.fromhex(v["canonical_hex"]) + b"\n" for v in VECTORS["records"]
    )
    assert all(content_hash(each["content"]) == each["hash"] for each in VECTORS["contents"])
    assert all(merkle_root(each["leaves"]) == each["merkle_root"] for each in VECTORS["batches"])


def test_another_library_gives_the_vectors_hashes_and_signatures():
    key = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(VECTORS["key"]["private_seed"]))
    assert key.public_key().public_bytes_raw().hex() == VECTORS["key"]["public_key"]
    for each in VECTORS["records"]:
        assert (each["canonical"].encode().hex(), hashed(each["canonical"])) == (
            each["canonical_hex"],
            each["hash"],
        )
    for each in (*VECTORS["records"], *VECTORS["batches"]):
        text = each.get("hash") or each["merkle_root"]
        assert each["sig"] == "ed25519:" + key.sign(text.encode()).hex()


@pytest.mark.parametrize("vector", VECTORS["rates"])
def test_rates_are_rounded_as_the_vectors_say(vector):
    flags = [["error", "hedged"] * (n < vector["flagged"]) for n in range(vector["records"])]
    (written,) = ecp_tools.summarize(record(n, flags=own) for n, own in enumerate(flags)).summaries
    assert written.delivery_score == vector["delivery_score"]
    assert written.calibration_flag_rate == vector["calibration_flag_rate"]


def compact(value, **options):
    return json.dumps(value, separators=(",", ":"), **options)


def but(document, key):
    return {name: value for name, value in document.items() if name != key}


BUGS = {
    "keys unsorted": lambda it: compact(it, ensure_ascii=False),
    "only the outer keys": lambda it: compact(dict(sorted(it.items())), ensure_ascii=False),
    "spaces": lambda it: json.dumps(it, sort_keys=True, ensure_ascii=False),
    "\\u escapes": lambda it: compact(it, sort_keys=True),
    'without "sig"': lambda it: canonical(but(it, "sig")),
    'without "hash"': lambda it: canonical(it | {"chain": {"prev": "genesis"}}),
    "without meta": lambda it: canonical(but(it, "meta")),
    "JavaScript's numbers": lambda it: canonical(it).replace("1e-05", "0.00001"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_mismatch_gives_the_right_hash_and_names_the_usual_bugs(bug):
    sound = sealed(record(0, model="<naïve>", cost_usd=0.00001))
    blank = sound | {"chain": {"prev": "genesis", "hash": ""}, "sig": ""}
    said = message([sound | {"chain": {"prev": "genesis", "hash": hashed(BUGS[bug](blank))}}])
    assert sound["chain"]["hash"] in said
    assert bug in said


def test_an_edit_is_blamed_on_no_bug():
    edited = sealed(record(0)) | {"agent": "other"}
    assert message([edited]).endswith(sealed(edited)["chain"]["hash"])


@pytest.mark.parametrize(("text", "cause"), [("{oops", ":2: "), ("[1]", "not an action record")])
def test_canonical_names_what_is_no_record(text, cause):
    run = ecp("canonical", "-", stdin=jsonl([record(0)]) + text + "\n")
    assert (run.exit_code, cause in run.stderr) == (2, True)


@pytest.mark.usefixtures("any_size")
def test_a_gap_names_the_missing_id():
    records = sound_chain(30)
    assert records.pop(20)["id"] in message(records, "--jobs=1")


@pytest.mark.parametrize("agent", ["bot", did()])
def test_a_bad_signature_names_the_did_of_the_key(agent):
    assert did(OTHER_KEY) in message([signed(record(0, agent))], "--key", public(OTHER_KEY))


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({'"tokens_in":7': '"tokens_in":9'}, "tokens_in is 9, but the records give 7"),
        ({'"large"': '"small"'}, "meta.models.large.records is 0, but the records give 1"),
        ({'"model_calls":1,': ""}, "(2026-03-01, large), model_calls is 0, but the records give 1"),
    ],
)
def test_an_audit_gives_the_field_with_both_values(edits, said, tmp_path):
    log = write(tmp_path / "log.jsonl", [record(0, tokens_in=7, model="large")])
    ((old, new),) = edits.items()
    (ledger := tmp_path / "ledger.jsonl").write_text(ecp("summarize", log).stdout.replace(old, new))
    assert said in " ".join(ecp("audit", ledger, log).stdout.split())


def test_a_null_link_is_read_as_absent(tmp_path):
    first, *rest = history([1] * 12)
    nulls = {"prev_session": None, "meta": None, "flag_totals": {"retried": 1, "error": None}}
    run = ecp("drift", write(tmp_path / "summaries.jsonl", [first | nulls, *rest]))
    assert (run.exit_code, run.stderr.count("warning[null-field]")) == (0, 3)


def test_a_ledger_with_a_null_link_can_gain_an_older_session(tmp_path):
    (line,) = loads(ecp("summarize", "-", stdin=jsonl([record(0)])).stdout)
    ledger = tmp_path / "ledger.jsonl"
    ledger.write_text(compact({"prev_session": None} | line) + "\n")
    ecp("summarize", "-", "--ledger", ledger, stdin=jsonl([record(1, ts=START - DAY)]))
    report = ecp_json("validate", ledger)
    assert (report["summaries"], report["rules"]) == (2, {})


def test_records_may_be_given_in_memory(tmp_path):
    records = sound_chain(4)
    assert ecp_tools.validate(records[0]).records == 1
    assert ecp_tools.validate(map(MappingProxyType, records)).hashes["verified"] == 4
    assert (
        ecp_tools.validate([write(tmp_path / "log.jsonl", records[:2]), *records[2:]]).rules == {}
    )
    (finding,) = ecp_tools.validate([records[0], records[1] | {"agent": "other"}]).findings
    assert (finding.rule, finding.path, finding.line) == ("hash-mismatch", "<records>", 2)
    assert ecp_tools.drift(history([1] * 12)).ok


@pytest.mark.parametrize(
    "given", [[record(0), record(1, when={1})], [record(0), 5], json.dumps(record(0))]
)
def test_what_is_no_json_is_refused(given):
    with pytest.raises(ecp_tools.InvalidValueError, match=r"record 2|or a dict"):
        ecp_tools.validate(given)


@pytest.mark.parametrize("format_name", ["text", "json", "github", "sarif", "junit"])
def test_every_format_says_what_keys_and_ignore_left_unchecked(format_name):
    ledger = FIXTURES / "formats/2/ledger.jsonl"
    run = ecp("validate", ledger, "--key", public(), "--ignore=summary-id", "--format", format_name)
    assert "Summaries are not signed" in run.stdout
    assert "ignored: summary-id" in run.stdout or json.loads(run.stdout)["ignored"] == [
        "summary-id"
    ]


@pytest.mark.parametrize(
    "words",
    [
        ["drift"],
        ["agents"],
        ["report"],
        ["compare", "--control=agent=researcher", "--candidate=agent=support-bot"],
        ["monitor", "--init", "--ledger=ledger.jsonl"],
    ],
    ids=lambda words: words[0],
)
def test_every_json_report_names_the_ignored_rules(words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert ecp_json(*words, FLEET, "--ignore=hash-mismatch")["ignored"] == ["hash-mismatch"]


@pytest.mark.usefixtures("any_size")
def test_a_record_s_anchor_is_said_to_be_unchecked():
    anchored = [each | {"anchor": {"chain": "base", "tx": "0x1"}} for each in sound_chain(3)]
    assert not_checked(ecp_json("validate", "-", "--jobs=1", stdin=jsonl(anchored))) == {
        "anchors": 3
    }
