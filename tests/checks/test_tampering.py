"""Damage one thing in the real output of each SDK."""

import copy

import pytest

from tests.support import FIXTURES, ecp_json, found, jsonl, loads, record, sealed

DIALECTS = FIXTURES / "conformance" / "dialects"
VERIFIABLE = [
    *("python-nested", "python-nested-0.1.0", "python-unsigned", "python-proxy"),
    *("python-floats", "python-autogen", "typescript", "go-chained"),
]
pytestmark = pytest.mark.usefixtures("any_size")


def real(name):
    return loads((DIALECTS / name / "input.jsonl").read_text("utf-8"))


def validate(records):
    return ecp_json("validate", "-", "--jobs=1", stdin=jsonl(records))


def with_flag_toggled(original):
    edited = copy.deepcopy(original)
    details = edited.get("step", edited)
    details = details if "flags" in details else details.setdefault("meta", {})
    details["flags"] = sorted(set(details.get("flags", [])) ^ {"error"})
    return edited


def middles(records):
    """The positions of records between two of one agent's. Ruling 9 promises no more."""
    by_name = {name: each for each in records for name in (each["id"], each["chain"]["hash"])}
    return [
        records.index(middle)
        for after in records
        if (middle := by_name.get(after["chain"]["prev"]))
        and by_name.get(middle["chain"]["prev"], {}).get("agent") == after["agent"]
    ]


@pytest.mark.parametrize("name", VERIFIABLE)
def test_a_changed_flag_fails_in_every_record(name):
    report = validate([with_flag_toggled(each) for each in real(name)])
    assert report["hashes"]["failed"] == report["rules"]["hash-mismatch"] == report["records"]


@pytest.mark.parametrize("name", ["python-scanner", "python-demo"])
def test_a_changed_flag_is_never_verified_where_hashes_prove_nothing(name):
    report = validate([with_flag_toggled(each) for each in real(name)])
    assert report["hashes"]["unverifiable"] == report["records"]


@pytest.mark.parametrize("name", VERIFIABLE)
def test_a_deleted_middle_record_is_a_gap(name):
    records = real(name)
    assert middles(records)
    for index in middles(records):
        report = validate(records[:index] + records[index + 1 :])
        assert (report["ok"], report["rules"].get("chain-gap")) == (False, 1)


@pytest.mark.parametrize("fields", [["chain"], ["chain", "sig"]])
@pytest.mark.parametrize("name", VERIFIABLE)
def test_a_stripped_chain_is_a_gap(name, fields):
    records = real(name)
    for index in middles(records):
        stripped = {key: value for key, value in records[index].items() if key not in fields}
        report = validate([*records[:index], stripped, *records[index + 1 :]])
        assert (report["ok"], report["rules"].get("chain-gap")) == (False, 1)


def test_flags_in_an_unhashed_field_are_not_read():
    original = real("python-nested")[0]
    edited = original | {"metadata": {"flags": ["error"]}}
    (summary,) = ecp_json("summarize", "-", stdin=jsonl([edited]))
    assert (summary["flag_totals"]["error"], validate([edited])["hashes"]["partial"]) == (0, 1)


@pytest.mark.parametrize(
    "disguise",
    [
        {"action": "autogen_reply"},
        {"action": "conversation"},
        {"id": "recT_0000000000000000"},
        {"metadata": {}},
    ],
)
def test_half_a_disguise_excuses_no_edit(disguise):
    original = sealed(record(0, flags=["error"]))
    assert ("hash-mismatch", 1) in found(validate([original | {"meta": {}} | disguise]))


def test_a_dialect_does_not_lend_its_serialisation_to_another():
    tiny_cost = real("typescript")[0]
    assert tiny_cost["cost_usd"] == 0.00001
    assert validate([tiny_cost])["hashes"]["verified"] == 1
    assert validate([tiny_cost | {"ecp": "0.1"}])["hashes"]["failed"] == 1


@pytest.mark.parametrize("name", ["python-proxy", "go-chained", "typescript"])
def test_a_whole_number_that_was_retyped_as_a_float_is_an_edit(name):
    original = real(name)[0]
    assert validate([original | {"ts": float(original["ts"])}])["hashes"]["failed"] == 1
