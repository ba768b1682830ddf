"""Files as they really arrive."""

import gzip
import json

import pytest

from tests.support import chained, ecp, ecp_json, found, jsonl, record

RECORDS = chained(record(n, "研究\u2028\x85{[", flags=["error"], free=[{}]) for n in range(12))
LINES = [json.dumps(each, ensure_ascii=False) + "\n" for each in RECORDS]
TEXT = "".join(LINES)
PRETTY = [json.dumps(each, indent=2) + "\n" for each in RECORDS]
PRETTY_LINES = PRETTY[0].count("\n")
pytestmark = pytest.mark.usefixtures("any_size")

SAME = {
    "bom": TEXT.encode("utf-8-sig"),
    "joined files with boms": b"".join(line.encode("utf-8-sig") for line in LINES),
    "utf-16 from powershell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian without a mark": TEXT.encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "blank lines": "\n \t\n" + TEXT.replace("\n", "\n\r\n"),
    "no final newline": TEXT[:-1],
    "gzip": gzip.compress(TEXT.encode()),
    "gzip of many members": b"".join(gzip.compress(line.encode()) for line in LINES) + bytes(9),
    "gzip of a utf-16 array": gzip.compress(json.dumps(RECORDS, indent=1).encode("utf-16")),
    "array on one line": json.dumps(RECORDS),
    "array of lines": "[\n" + ",".join(LINES) + "]",
    "pretty array with a bom": json.dumps(RECORDS, indent=2).encode("utf-8-sig"),
    "array without indents": json.dumps(RECORDS, indent=0),
    "two arrays": json.dumps(RECORDS[:4]) + "\n" + json.dumps(RECORDS[4:]),
    "jq": "".join(PRETTY),
    "compact then pretty": "".join(LINES[:3] + PRETTY[3:]),
}


def saved(tmp_path, content):
    path = tmp_path / "log"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def validate(tmp_path, content):
    return ecp_json("validate", saved(tmp_path, content), "--jobs=1")


@pytest.mark.parametrize("name", SAME)
def test_it_reads_as_the_clean_file_does(name, tmp_path):
    path = saved(tmp_path, SAME[name])
    for command in ("validate", "summarize"):
        clean = ecp(command, "-", "--jobs=1", stdin=jsonl(RECORDS))
        for run in (
            ecp(command, path, "--jobs=1"),
            ecp(command, "--jobs=1", stdin=path.read_bytes()),
        ):
            assert (run.exit_code, run.output) == (0, clean.output)


def with_line(number, text):
    return "".join([*LINES[: number - 1], text, *LINES[number - 1 :]])


SPARE = json.dumps(record(99, cost_usd=0.5))
FAULTS = {
    "torn first": (with_line(1, SPARE[50:] + "\n"), "truncated-line", 1, "start is missing"),
    "torn at a bracket": (with_line(1, '[], "a": 1}}\n'), "truncated-line", 1, "start is missing"),
    "torn in the middle": (with_line(9, SPARE[:70] + "\n"), "truncated-line", 9, "in the middle"),
    "torn and run into": (with_line(9, SPARE[:70]), "truncated-line", 9, "in the middle"),
    "torn after a key": (with_line(9, '{"ecp": "1.0", "id": '), "truncated-line", 9, "middle"),
    "torn last": (TEXT + SPARE[:70], "truncated-line", 13, "in the middle"),
    "torn character": (TEXT.encode() + b'{"agent": "\xe7\xa0', "truncated-line", 13, "character"),
    "no line break": (TEXT.replace("\n", "", 1), "invalid-json", 1, "line break is missing"),
    "nul bytes": (with_line(9, "\0" * 99), "invalid-json", 9, "NUL bytes"),
    "fence": (with_line(1, "```json\n"), "invalid-json", 1, "code fence"),
    "comment": (with_line(9, "// " + SPARE + "\n"), "invalid-json", 9, "no comments"),
    "hash comment": (with_line(9, "# note\n"), "invalid-json", 9, "no comments"),
    "comma inside": (with_line(9, SPARE[:-1] + ",}\n"), "invalid-json", 9, "trailing"),
    "comma after": (with_line(9, SPARE + ",\n"), "invalid-json", 9, "trailing"),
    "nan": (with_line(9, SPARE.replace("0.5", "NaN") + "\n"), "invalid-json", 9, "no NaN"),
    "-infinity": (with_line(9, SPARE.replace("0.5", "-Infinity") + "\n"), "invalid-json", 9, "NaN"),
    "overflow": (with_line(9, SPARE.replace("0.5", "1e999") + "\n"), "invalid-json", 9, "infinity"),
    "python repr": (with_line(9, f"{record(99)}\n"), "invalid-json", 9, "double quotes"),
    "latin-1": (TEXT.encode() + b'{"agent": "caf\xe9"}\n', "invalid-json", 13, "0xe9 is not UTF-8"),
    "odd utf-16": ((TEXT + "{").encode("utf-16") + b"x", "invalid-json", 13, "not UTF-8"),
    "other json": (with_line(9, '{"level": "info"}\n'), "not-ecp", 9, "neither"),
    "cut gzip": (gzip.compress(TEXT.encode())[:-3], "damaged-file", 12, "cut off"),
    "bad checksum": (gzip.compress(TEXT.encode())[:-8] + bytes(8), "damaged-file", 12, "corrupt"),
    "text after gzip": (gzip.compress(TEXT.encode()) + b"hello", "damaged-file", 12, "corrupt"),
    "array's comma": ("[\n" + ",".join(LINES) + ",]", "invalid-json", 14, "trailing comma"),
    "array's missing comma": (
        "[" + LINES[0] + ",".join(LINES[1:]) + "]",
        "invalid-json",
        2,
        "comma",
    ),
    "array's end": ("[\n" + ",".join(LINES), "truncated-line", 13, "before its array"),
    "array's comment": ("[ // all\n" + ",".join(LINES) + "]", "invalid-json", 1, "no comments"),
    "array's number": ("[" + ",".join(LINES) + ", 7]", "invalid-json", 13, "not a JSON object"),
    "pretty comma": ('{\n  "id": 1,\n}\n' + "".join(PRETTY), "invalid-json", 2, "trailing"),
    "pretty torn": ('{\n  "ecp": "1.0",\n' + "".join(PRETTY), "truncated-line", 1, "breaks off"),
    "pretty torn in a string": (
        PRETTY[0][:30] + "".join(PRETTY),
        "truncated-line",
        1,
        "breaks off",
    ),
    "pretty torn last": (
        "".join(PRETTY) + PRETTY[0][:30],
        "truncated-line",
        12 * PRETTY_LINES + 1,
        "file ends",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_and_the_rest_is_read(name, tmp_path):
    content, rule, line, cause = FAULTS[name]
    report = validate(tmp_path, content)
    assert found(report) == [(rule, line)]
    assert cause in report["findings"][0]["message"]
    assert report["hashes"]["verified"] == len(RECORDS)


def test_a_fenced_array_is_still_read(tmp_path):
    report = validate(tmp_path, f"```json\n{json.dumps(RECORDS)}\n```\n")
    assert (found(report), report["records"]) == ([("invalid-json", 1), ("invalid-json", 3)], 12)


def test_lines_in_a_pretty_file_are_the_files(tmp_path):
    edited = [*PRETTY[:9], PRETTY[9].replace('"error"', '"hedged"'), *PRETTY[10:]]
    assert found(validate(tmp_path, "".join(edited))) == [("hash-mismatch", 9 * PRETTY_LINES + 1)]


@pytest.mark.parametrize(
    "content",
    [
        "id,ts,agent\n" + "rec_0123456789abcdef,1,bot\n" * 3000,
        "[INFO] started {ok}\n" * 3000,
        jsonl({"level": "info", "id": n} for n in range(3000)) + '{"level": "in',
        json.dumps({"name": "package", "files": ["a"] * 3000}, indent=2),
        json.dumps([{"row": n} for n in range(3000)]),
        json.dumps(list(range(3000))),
        bytes(range(256)) * 300,
        "hello",
    ],
    ids=["csv", "text log", "other jsonl", "object", "array", "numbers", "binary", "one word"],
)
def test_a_file_that_is_not_ecp_gets_one_finding(content, tmp_path):
    assert validate(tmp_path, content)["rules"] == {"not-ecp": 1}


@pytest.mark.parametrize(
    ("content", "rule"),
    [
        ('{"ec', "truncated-line"),
        (SPARE[:-1] + ",}\n", "invalid-json"),
        (PRETTY[0][:60], "truncated-line"),
        (gzip.compress(TEXT.encode())[:12], "damaged-file"),
    ],
)
def test_a_lone_faulty_record_is_not_mistaken_for_a_foreign_file(content, rule, tmp_path):
    assert validate(tmp_path, content)["rules"] == {rule: 1}
