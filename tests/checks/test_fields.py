import pytest

from tests.support import FIXTURES, START, ecp_json, jsonl, loads, record, sealed


def messages(document):
    report = ecp_json("validate", "-", stdin=jsonl([document]))
    return [f"{finding['field']}: {finding['message']}" for finding in report["findings"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ts": str(START)}, f'ts: "{START}" is a number written as text; remove the quotes'),
        ({"ts": 1772355600}, "ts: 1772355600 looks like seconds; expected Unix milliseconds"),
        ({"ts": 10**15}, f"ts: {10**15} looks like microseconds; expected Unix milliseconds"),
        ({"ts": 10**30}, f"ts: {10**30} looks like nanoseconds; expected Unix milliseconds"),
        (
            {"ts": 1772355600.5},
            "ts: expected a whole number of Unix milliseconds, found 1772355600.5",
        ),
        ({"ecp": 1.0}, 'ecp: expected "1.0", found 1.0'),
        ({"agent": ""}, 'agent: expected a name or DID that is not empty, found ""'),
        ({"id": "x" * 30}, f'id: expected "rec_" and 16 lower-case hex digits, found "{"x" * 30}"'),
        ({"meta": None}, "meta: expected an object, found null"),
        (
            {"meta": {"flags": "error"}},
            'meta.flags: expected an array of flag names, found "error"',
        ),
        ({"meta": {"flags": [1]}}, "meta.flags[0]: expected a string, found 1"),
        (
            {"meta": {"tokens_in": -1}},
            "meta.tokens_in: expected a whole number, 0 or more, found -1",
        ),
        (
            {"meta": {"flags": ["Retried"]}},
            'meta.flags: "Retried" is not a known flag; did you mean "retried"?',
        ),
        ({"mata": {}}, 'mata: is not a known field; did you mean "meta"?'),
        ({"model": "m"}, "model: is not read here; it belongs in meta"),
        ({"chain": []}, "chain: expected an object with prev and hash, found an array"),
    ],
)
@pytest.mark.parametrize("agent", ["bot", "half \ud83d"], ids=["jsonschema-rs", "jsonschema"])
def test_a_message_says_what_to_change(change, message, agent):
    assert messages(record(0, agent) | change) == [message]


def test_every_problem_of_a_record_is_reported():
    faulty = sealed(record(0)) | {"ts": None, "action": "deploy"}
    assert [message.split(":")[0] for message in messages(faulty)] == ["ts", "action", "chain.hash"]


@pytest.mark.parametrize("holder", ["step", "metadata"])
def test_flags_in_the_wrong_object_are_an_error(holder):
    expected = f"{holder}.flags: is in the wrong place and would be missed; put it inside meta"
    assert expected in messages(record(0) | {holder: {"flags": ["error"]}})


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("models", {"m": {"records": 9, "failures": 0}}),
        ("models", {"m": {"records": 1, "failures": 2}}),
        ("tool_calls", 9),
        ("records_at_start", 9),
        ("confidence", {"records": 1, "total_ppm": 1_000_001, "delivered": 0}),
        ("records_digest", "sha256:" + "0" * 64),
        ("tokens_in", "many"),
    ],
)
def test_our_totals_must_add_up(field, value):
    summary = loads((FIXTURES / "formats/1/ledger.jsonl").read_text("utf-8"))[0]
    summary["meta"][field] = value
    assert [message.split(":")[0] for message in messages(summary)] == [f"meta.{field}"]
