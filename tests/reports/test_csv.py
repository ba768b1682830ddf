import csv
import io

import pytest

from tests.support import FLEET, ecp, ecp_json, jsonl, record


def csv_of(records, *options):
    return ecp("report", "--format=csv", *options, stdin=jsonl(records)).stdout_bytes


def parsed(content):
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def test_it_has_the_columns_and_the_figures_of_the_json():
    arguments = "report", FLEET, "--group-by=month,agent,model,tool"
    expected = [
        {key: "" if value is None else str(value) for key, value in row.items() if key != "scores"}
        for row in ecp_json(*arguments)["rows"]
    ]
    rows = parsed(ecp(*arguments, "--format=csv").stdout_bytes)
    assert [list(row.items()) for row in rows] == [list(row.items()) for row in expected]


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        *((name, f"'{name}") for name in ("=1+1", "+1", "-1", "@A1", " =1", "1.10", "007", "12e3")),
        ("a;=1+1", "a;'=1+1"),
        ("\t=1", r"\t=1"),
        *((name, name) for name in ('a,"b"', "gpt-4.1", "1.9", "研究")),
    ],
)
def test_a_name_stays_text(name, cell):
    (row,) = parsed(csv_of([record(0, name, model=name)], "--group-by=agent,model"))
    assert (row["agent"], row["model"]) == (cell, cell)


def test_only_text_beyond_ascii_gets_a_byte_order_mark():
    assert csv_of([record(0, "é")]).startswith(b"\xef\xbb\xbfagent,")
    assert csv_of([record(0, "e")]).startswith(b"agent,")


def test_a_small_cost_has_no_exponent():
    assert parsed(csv_of([record(0, cost_usd=1e-7)]))[0]["cost_usd"] == "0.0000001"
