import gzip
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ecp_tools
from ecp_tools.reading.parsing import Parsed, parse
from tests.strategies import REAL_DOCUMENTS, json_values, seeded
from tests.support import ecp, ecp_json, found, jsonl, record, sound_chain

MIB = 1 << 20


def of_size(size):
    return record(1, pad="x" * (size - len(json.dumps(record(1, pad="")))))


def nested(levels):
    return record(1, free=json.loads("[" * (levels - 2) + "]" * (levels - 2)))


LAYOUTS = {
    "lines": jsonl,
    "crlf": lambda records: jsonl(records).replace("\n", "\r\n"),
    "array": lambda records: "[" + ",\n".join(map(json.dumps, records)) + "]",
}


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(
    ("middle", "is_over"),
    [
        (of_size(MIB), False),
        (of_size(MIB + 1), True),
        (of_size(6 * MIB), True),
        (nested(64), False),
        (nested(65), True),
        (record(1, brackets="[" * 99), False),
    ],
    ids=["1 MiB", "a byte more", "6 MiB", "64 levels", "65 levels", "brackets in a string"],
)
def test_limits_are_exact_and_the_rest_is_read(middle, is_over, piped, layout, tmp_path):
    path = tmp_path / "log.jsonl"
    path.write_bytes(LAYOUTS[layout]([record(0), middle, record(2, flags=["typo"])]).encode())
    report = ecp_json("validate", "-" if piped else path, "--jobs=1", stdin=path.read_bytes())
    assert found(report) == [("limit-exceeded", 2)] * is_over + [("unknown-flag", 3)]
    assert report["records"] == 3 - is_over


@pytest.mark.parametrize("opening", [b'{"ecp": "', b'[{"ecp": "', b'[{"ecp": ', b'{"ecp": '])
def test_a_huge_line_in_a_small_gzip_takes_little_memory(opening, tmp_path):
    path = tmp_path / "bomb.jsonl.gz"
    ending = b"\n" + jsonl([record(0)]).encode() + b"]" * opening.startswith(b"[")
    parts = [gzip.compress(part) for part in (opening, b"[" * MIB, ending)]
    path.write_bytes(parts[0] + parts[1] * 100 + parts[2])
    tracemalloc.start()
    result = ecp_tools.validate(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (result.rules, result.records) == ({"limit-exceeded": 1}, 1)
    assert peak < 40 * MIB


def test_many_bad_lines_are_counted_and_few_are_shown():
    run = ecp("validate", "-", stdin=jsonl([record(0)]) + "oops\n" * 5000)
    assert run.stdout.count("error[invalid-json]") == 100
    assert "... and 4,900 more of invalid-json" in run.stdout
    assert "5,000 errors" in run.stdout


@seeded(300)
@given(json_values)
def test_parsing_equals_the_standard_library(value):
    text = json.dumps([value])
    (parsed,) = parse(text.encode())
    assert isinstance(parsed, Parsed)
    assert repr(parsed.value) == repr(json.loads(text))


SAMPLES = [
    encode(documents)
    for documents in (sound_chain(3, flags=[]), REAL_DOCUMENTS[::17], REAL_DOCUMENTS[-2:])
    for encode in (
        lambda each: jsonl(each).encode(),
        lambda each: jsonl(each).encode("utf-16"),
        lambda each: jsonl(each).encode("utf-32"),
        lambda each: gzip.compress(jsonl(each).encode(), mtime=0),
        lambda each: json.dumps(each).encode(),
        lambda each: "\n".join(json.dumps(one, indent=2) for one in each).encode(),
    )
]
FRAGMENTS = [b"{", b"}", b"[", b"]", b'"', b"\\", b",", b":", b"\n", b"\\ud83d", b"/*", b"9" * 5000]


@seeded(300)
@given(st.sampled_from(SAMPLES), st.data())
def test_no_damage_crashes_a_command(sample, data):
    for _ in range(data.draw(st.integers(1, 4))):
        at = data.draw(st.integers(0, len(sample)))
        filler = data.draw(st.binary(max_size=3) | st.sampled_from(FRAGMENTS))
        sample = sample[:at] + filler + sample[at + data.draw(st.sampled_from([0, 1, 9, 9999])) :]
    assert ecp("validate", "-", stdin=sample).exit_code in (0, 1, 2)
    assert ecp("drift", "-", "--skip-invalid", stdin=sample).exit_code in (0, 1, 2)


def test_a_flood_of_faults_in_an_array_is_skipped():
    text = f"[{json.dumps(record(0))}," + '{"' * 100_000 + f"\n{json.dumps(record(1))}]"
    report = ecp_json("validate", "-", stdin=text)
    assert (report["records"], sum(report["rules"].values())) == (2, 1000)
