"""The fast path may decline anything, but must never change a result."""

import json
import math

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.speed.generate import DIALECTS, records
from ecp_tools.checks.fast_path import check_fast
from ecp_tools.checks.records import Checker, ScanOptions
from ecp_tools.model.findings import FindingLog
from ecp_tools.protocol.canonical import GO_JSON, TYPESCRIPT_JSON
from ecp_tools.protocol.dialects import variant_of
from ecp_tools.reading.chunks import RawRecords
from tests.strategies import REAL_DOCUMENTS, json_values, mutated_documents, seeded
from tests.support import START, canonical, hashed, record, sealed, sound_chain


def outcome(texts, **options):
    log, by_agent = FindingLog(), {}
    checker = Checker("log", ScanOptions(**options), log, by_agent)
    checker.check(RawRecords(range(1, len(texts) + 1), texts))
    actions = sorted(
        (a, s, each[:2], repr(each))
        for a in by_agent
        for s in by_agent[a]
        for each in by_agent[a][s]
    )
    return (
        sorted(log.findings(), key=repr),
        log.by_rule,
        log.coverage,
        checker.rows.pack(),
        checker.checked.left_out,
        checker.checked.agents,
        actions,
    )


def assert_same_outcome(texts):
    for options in (
        {"check_links": True},
        {"collect_actions": True},
        {"collect_actions": True, "latest_ts": START},
    ):
        assert outcome(texts, use_fast_path=True, **options) == outcome(texts, **options)


def encoded(documents):
    return [json.dumps(each).encode() + b"\n" for each in documents]


def resealed(document):
    """With a right hash, so that only the schema stands between a mutant and acceptance."""
    chain = document.get("chain")
    is_link = isinstance(chain, dict) and chain.keys() == {"prev", "hash"} and chain["prev"]
    return sealed(document) if is_link else document


@seeded(300)
@given(st.data(), st.lists(mutated_documents().map(resealed), min_size=1, max_size=3))
def test_what_it_accepts_jsonschema_accepts(data, mutants):
    # The first record chooses the decoder, so a mutant must follow its unharmed kin.
    kin = [each for each in REAL_DOCUMENTS if each["id"] == mutants[0].get("id")]
    documents = [*map(resealed, kin), *mutants, data.draw(st.sampled_from(REAL_DOCUMENTS))]
    texts = encoded(documents)
    for accepted in check_fast(range(len(texts)), texts, math.inf)[0]:
        for index in accepted.positions:
            assert variant_of(documents[index]) is accepted.decoder.variant
            assert jsonschema.Draft202012Validator(accepted.decoder.variant.schema).is_valid(
                documents[index]
            )
    assert_same_outcome(texts)


@seeded(200)
@given(json_values)
def test_free_values_hash_as_section_5_says(value):
    assert_same_outcome(encoded([sealed(record(0, free=1)), sealed(record(1, free=value))]))


@seeded(300)
@given(st.data())
def test_damaged_text(data):
    first, text = encoded(sound_chain(2, flags=["error"], cost_usd=0.5, free="x"))
    at = data.draw(st.integers(0, len(text) - 1))
    filler = data.draw(st.binary(max_size=2) | st.sampled_from([b" ", b"0", b'"', b"\\", b"e9"]))
    assert_same_outcome([first, text[:at] + filler + text[at + data.draw(st.integers(0, 2)) :]])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"free": ', b'"free": 1, "free": '),
        (b'"free": ', b'"fr\\u0065e": 1, "free": '),
        (b'"free": "\\"\\""', b'"free": 1, "free": "\\u0022\\u0022"'),
        (b'"ts"', b'"sig": null, "ts"'),
        (b'"ts"', b" " * 2**20 + b'"ts"'),
    ],
    ids=["repeated key", "escaped key", "disguised quotes", "null", "too long"],
)
def test_it_declines_what_a_right_hash_could_hide(old, new):
    first, text = encoded(sound_chain(2, free='""'))
    assert old in text
    texts = [first, text.replace(old, new)]
    assert check_fast(range(len(texts)), texts, math.inf)[1] == [1]
    assert outcome(texts, use_fast_path=True)[0]


@pytest.mark.parametrize("field", ["tool", "version", "import_revision", "merged_ids"])
@pytest.mark.parametrize("value", ["search", 2, 2.5, True, None, [], ["a"], ["a", 1], 2**70])
def test_fields_that_may_hold_anything_are_read_alike(field, value):
    usual = {"tool": "search", "version": "1.0", "import_revision": 1, "merged_ids": ["rec_1"]}
    documents = [record(0, **usual), record(1, **usual | {field: value})]
    assert_same_outcome(encoded([*documents, *map(sealed, documents)]))


@pytest.mark.parametrize("field", ["tokens_in", "cost_usd", "free"])
def test_it_declines_numbers_that_no_parser_agrees_on(field):
    assert_same_outcome(encoded([sealed(record(n, **{field: 10 ** (400 * n)})) for n in (0, 1)]))


def test_it_declines_deep_nesting():
    deep = json.loads("[" * 70 + "]" * 70)
    texts = encoded([sealed(record(0, free=1)), sealed(record(1, free=deep))])
    assert [finding.rule for finding in outcome(texts, use_fast_path=True)[0]] == ["limit-exceeded"]


def test_it_takes_the_usual_output_of_every_sdk():
    texts = encoded(REAL_DOCUMENTS)
    verified = {
        line
        for line, text in enumerate(texts, 1)
        if b"session_summary" not in text
        and not outcome([text])[1].keys() & {"hash-partial", "hash-unverifiable", "hash-mismatch"}
    }
    taken = {line for line, text in enumerate(texts, 1) if check_fast([line], [text], math.inf)[0]}
    assert taken == verified
    assert len(taken) > 40


@pytest.mark.parametrize("dialect", DIALECTS)
def test_it_takes_every_dialect_of_the_benchmark(dialect):
    texts = encoded(records(60, dialect))
    assert check_fast(range(60), texts, math.inf)[1] == []
    assert_same_outcome(texts)


@pytest.mark.parametrize("is_hashed", [False, True])
@pytest.mark.parametrize(
    "anchor",
    [{}, {"tx": "<0x1>"}, {"batch_id": "b", "tx_hash": None}, {"ts": 5}, {"other": 1}, None, []],
)
def test_anchors_are_read_alike(anchor, is_hashed):
    def anchored(number, value):
        if is_hashed:
            return sealed(record(number) | {"anchor": value})
        return sealed(record(number)) | {"anchor": value}

    for first in ({"tx": "0x1"}, {"batch_id": "a"}):
        assert_same_outcome(encoded([anchored(0, first), anchored(1, anchor), sealed(record(2))]))


@seeded(200)
@given(json_values, st.floats(0, 1e-3), st.sampled_from([GO_JSON, TYPESCRIPT_JSON]))
def test_respelling_gives_what_the_sdk_hashes_or_nothing(value, cost, serialisation):
    for document in (record(0, cost_usd=cost, free=value), record(0) | {"meta": {}}):
        text = canonical(document).encode("utf-8", "backslashreplace")
        assert serialisation.of_canonical(text) in (None, serialisation.of_record(document))


def test_a_number_within_a_string_is_not_respelt():
    blank = record(0, model='x":1e-05,') | {"chain": {"prev": "genesis", "hash": ""}, "sig": ""}
    forged = hashed(canonical(blank).replace("1e-05", "0.00001"))
    text = encoded([record(0, model='x":1e-05,') | {"chain": {"prev": "genesis", "hash": forged}}])
    assert outcome(text, use_fast_path=True)[1] == {"hash-mismatch": 1}
