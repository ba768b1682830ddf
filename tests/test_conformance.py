import json

import pytest

from ecp_tools.model.rules import RULES
from scripts import make_fleet
from tests.support import FIXTURES, FLEET, ecp, ecp_json, loads

CASES = {
    path.parent: json.loads(path.read_text("utf-8"))
    for path in sorted(FIXTURES.glob("conformance/**/case.json"))
}


def cases_with(key):
    return [
        pytest.param(folder / case["input"], case, id=f"{folder.parent.name}/{folder.name}")
        for folder, case in CASES.items()
        if key in case
    ]


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(("path", "case"), cases_with("valid"))
def test_validation(path, case):
    keys = [f"--key={key}" for key in case.get("keys", ())]
    run = ecp("validate", path, *keys, "--jobs=1", "--format=json")
    report = json.loads(run.stdout)
    report["valid"] = report["ok"]
    report["findings"] = [
        {key: finding[key] for key in ("severity", "rule", "line", "field")}
        for finding in report["findings"]
    ]
    expected = {key: case[key] for key in ("valid", "records", "findings") if key in case}
    assert {key: report[key] for key in expected} == expected
    assert run.exit_code == (0 if case["valid"] else 1)


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(("path", "case"), cases_with("summaries"))
def test_summaries(path, case):
    options = [f"--{name}={value}" for name, value in case.get("options", {}).items()]
    written = ecp("summarize", path, *options, "--jobs=1").stdout
    assert [
        each | {"meta": {"records_digest": each["meta"]["records_digest"]}}
        for each in loads(written)
    ] == case["summaries"]
    assert ecp_json("validate", "-", "--strict", stdin=written)["rules"] == {}


def test_every_rule_has_a_failing_case():
    covered = {finding["rule"] for case in CASES.values() for finding in case.get("findings", ())}
    # These take a ledger or a trace, which no case has.
    assert set(RULES) - covered == {"missing-records", "damaged-trace"}


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("formats/*")), ids=lambda path: path.name)
def test_every_released_format_still_opens(folder, tmp_path):
    ledger, records = tmp_path / "ledger.jsonl", folder / "records.jsonl"
    ledger.write_bytes((folder / "ledger.jsonl").read_bytes())
    assert ecp("validate", ledger, "--strict").exit_code == 0
    assert ecp("audit", ledger, records, "--strict", "--ignore=sdk-dialect").exit_code == 0
    assert ecp("drift", ledger).exit_code == 0
    assert ecp("summarize", records, "--ledger", ledger).exit_code == 0
    assert ledger.read_bytes() == (folder / "ledger.jsonl").read_bytes()


@pytest.mark.parametrize("version", ["2", "3"])
def test_the_current_formats_are_what_is_written(version):
    folder = FIXTURES / "formats" / version
    written = ecp("summarize", folder / "records.jsonl").stdout_bytes
    assert written == (folder / "ledger.jsonl").read_bytes()


def test_the_fleet_is_what_its_script_writes():
    stored = {path.stem: path.read_text("utf-8") for path in FLEET.iterdir()}
    assert stored == {agent: make_fleet.log(agent) for agent in make_fleet.FAILURE_RATES}
