import gzip
import json

import pytest

from ecp_tools.reading import splitter
from tests.checks.builders import (
    OTHER_KEY,
    REAL,
    REAL_KEY,
    did,
    errors,
    not_checked,
    package,
    public,
    signed,
)
from tests.support import chained, ecp, ecp_json, found, hashed, record, sealed, sound_chain, write

CANARY = "CANARY-7f3a"
FORMATS = ["text", "json", "github", "sarif", "junit"]


def real(name="with-content"):
    return json.loads((REAL / f"proof-{name}.json").read_text("utf-8"))


def validate(document, *options):
    return ecp_json("validate", "-", *options, stdin=json.dumps(document, indent=2))


def in_both_copies(document, edit):
    for copy in ("entries", "records"):
        edit(document[copy][0])
    return document


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("keys", [[], ["--key", REAL_KEY]])
@pytest.mark.parametrize(
    ("name", "records", "contents"),
    [("with-content", 11, 11), ("redacted", 11, 0), ("one-session", 5, 5)],
)
def test_real_packages_pass_and_count_each_record_once(name, records, contents, keys):
    report = ecp_json("validate", REAL / f"proof-{name}.json", "--jobs=1", *keys)
    assert (report["ok"], report["records"], report["hashes"]["verified"]) == (
        True,
        records,
        records,
    )
    assert set(report["rules"]) <= {"sdk-dialect"}
    assert report["checked"]["contents"] == contents
    assert not_checked(report).get("package_contents", 0) == records - contents
    assert ("package_keys" in not_checked(report)) == (not keys)


@pytest.mark.parametrize("format_name", FORMATS)
def test_every_format_says_that_the_key_proves_nothing(format_name):
    shown = ecp("validate", REAL / "proof-redacted.json", "--format", format_name).stdout
    assert "proves nothing by itself" in shown


ENTRY_EDITS = {
    "prompt": (lambda entry: entry["content"].update(input=CANARY), "content-mismatch"),
    "answer": (lambda entry: entry["content"].update(output=CANARY), "content-mismatch"),
    "no answer": (lambda entry: entry["content"].pop("output"), "content-mismatch"),
    "structure": (lambda entry: entry["content"].update(input=[CANARY]), "content-mismatch"),
    "bare content": (lambda entry: entry.update(content=CANARY), "schema-violation"),
    "status as content": (lambda entry: entry.update(content_status=CANARY), "schema-violation"),
    "flag": (lambda entry: entry["record"]["step"]["flags"].append("error"), "hash-mismatch"),
    "content dropped": (lambda entry: entry.update(content=None), "inconsistent-package"),
    "status": (lambda entry: entry.update(content_status="redacted"), "inconsistent-package"),
    "claim": (lambda entry: entry.update(chain_hash_verified=False), "inconsistent-package"),
}


@pytest.mark.parametrize("name", ENTRY_EDITS)
def test_an_edit_of_both_copies_fails_and_shows_no_content(name):
    edit, rule = ENTRY_EDITS[name]
    document = in_both_copies(real(), edit)
    assert errors(validate(document)) == {rule}
    for format_name in FORMATS:
        run = ecp("validate", "-", "--format", format_name, stdin=json.dumps(document))
        assert (run.exit_code, CANARY in run.output) == (1, False)


PACKAGE_EDITS = {
    "second copy": lambda it: it["records"][3]["content"].update(input="other"),
    "second copy, retyped": lambda it: it["records"][3].update(chain_hash_verified=1),
    "second copy, shorter": lambda it: it["records"].pop(),
    "second copy, longer": lambda it: it["records"].append(it["records"][0]),
    "entry dropped": lambda it: (it["entries"].pop(), it["records"].pop()),
    "count": lambda it: it["summary"].update(content_redacted=1),
    "session": lambda it: it["summary"].update(session_id="invoice-1"),
    "did": lambda it: it["agent"].update(did=did()),
}


@pytest.mark.parametrize("name", PACKAGE_EDITS)
def test_a_package_must_agree_with_itself(name):
    PACKAGE_EDITS[name](document := real())
    assert errors(validate(document)) == {"inconsistent-package"}


def test_a_finding_points_at_its_record():
    document = in_both_copies(real(), ENTRY_EDITS["prompt"][0])
    (finding,) = (f for f in validate(document)["findings"] if f["severity"] == "error")
    lines = json.dumps(document, indent=2).splitlines()
    assert finding["record_id"] == document["entries"][0]["record"]["id"]
    assert finding["record_id"] in lines[finding["line"] + 1]


def test_a_package_that_was_signed_anew_fails_only_a_pinned_key():
    document = real()
    document["agent"] = {"did": did(OTHER_KEY), "public_key": public(OTHER_KEY)}
    for entry in (*document["entries"], *document["records"]):
        entry["record"] = signed(entry["record"] | {"agent": did(OTHER_KEY)}, OTHER_KEY)
    assert validate(document)["ok"]
    assert errors(validate(document, "--key", REAL_KEY)) == {"bad-signature"}


def test_a_record_that_was_hashed_again_fails_the_key_inside():
    def edit(entry):
        entry["record"]["step"]["flags"] = []
        entry["record"] = sealed(entry["record"] | {"ts": entry["record"]["ts"] + 1})

    assert errors(validate(in_both_copies(real(), edit))) == {"bad-signature"}


def test_the_outdated_key_of_a_migrated_identity_is_only_a_warning():
    document = package([signed(record(n, agent=did()), OTHER_KEY) for n in range(2)])
    report = validate(document)
    assert (report["ok"], report["rules"]) == (True, {"bad-signature": 2})
    assert validate(document, f"--key={did()}={public(OTHER_KEY)}")["rules"] == {}


def test_gaps_are_normal():
    assert validate(package(sound_chain(9)[1::3]), "--strict")["rules"] == {}


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("order", [1, -1])
def test_a_package_neither_makes_nor_hides_a_gap_in_logs(order, tmp_path):
    records = sound_chain(9)
    (proof := tmp_path / "proof.json").write_text(json.dumps(package([records[1], *records[4:6]])))
    rotated, cut = records[5:], records[:4] + records[5:]
    for logs, gaps in ((rotated, set()), (cut, {"chain-gap"})):
        paths = [proof, write(tmp_path / "log.jsonl", logs)][::order]
        assert errors(ecp_json("validate", *paths, "--jobs=1")) == gaps


def large_package():
    prompts = [f"{n} " + "long prompt\n" * 40_000 for n in range(4)]
    records = chained(record(n) | {"in_hash": hashed(text)} for n, text in enumerate(prompts))
    return package(
        records, [{"input": text, "output": f"out {n}"} for n, text in enumerate(prompts)]
    )


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(
    "save",
    [
        lambda it: json.dumps(it, indent=2).encode(),
        lambda it: json.dumps(it).encode(),
        lambda it: json.dumps(it, sort_keys=True, indent=1).replace("\n", "\r\n").encode("utf-16"),
        lambda it: gzip.compress(json.dumps([it]).encode()),
    ],
)
def test_a_package_may_be_far_larger_than_a_record(save, tmp_path):
    (path := tmp_path / "proof.json").write_bytes(save(large_package()))
    report = ecp_json("validate", path, "--strict", "--jobs=1")
    assert (report["ok"], report["records"], report["checked"]["contents"]) == (True, 4, 4)


def test_a_package_past_its_limit_is_refused(monkeypatch):
    monkeypatch.setattr(splitter, "MAX_EVIDENCE_BYTES", 2 << 20)
    (finding,) = validate(large_package())["findings"]
    assert (finding["rule"], "2 MiB" in finding["message"]) == ("limit-exceeded", True)


def test_a_record_beside_a_package_keeps_its_own_limit(tmp_path):
    log = write(tmp_path / "log.jsonl", [package(sound_chain(1)), record(5, pad="x" * (1 << 20))])
    assert found(ecp_json("validate", log)) == [("limit-exceeded", 2)]


def test_other_commands_count_a_package_s_records_once():
    summaries = ecp_json("summarize", REAL / "proof-with-content.json", REAL / "store")
    assert summaries == ecp_json("summarize", REAL / "store")
    assert summaries == ecp_json("summarize", REAL / "proof-redacted.json")


def test_content_that_no_hash_covers_is_counted():
    document = in_both_copies(real(), lambda entry: entry["content"].update(system_prompt="x"))
    assert not_checked(validate(document))["content_fields"] == 1


def test_the_hashed_bytes_of_a_package_s_records_can_be_printed():
    lines = ecp("canonical", REAL / "proof-with-content.json").stdout.splitlines()
    assert list(map(hashed, lines)) == [
        each["record"]["chain"]["hash"] for each in real()["entries"]
    ]
