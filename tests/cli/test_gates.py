"""No slip in the settings, a path or a variable may turn a gate off in silence."""

import json

import jsonschema
import pytest
from junitparser import JUnitXml

import ecp_tools
from tests.support import ecp, ecp_json, history, record, write

GATE = "min-delivery = 0.9\n"
REPORTS = {
    "text": "FAILED: the run could not be done: cannot read gone",
    "json": '"ok": false',
    "github": "::error title=ecp drift::the run could not be done: cannot read gone",
    "junit": '<failure message="the run could not be done: cannot read gone',
    "markdown": "### ecp drift: failed",
    "prometheus": "\necp_drift_ok 0\n",
    "html": "<title>ecp drift: failed</title>",
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name in (".git", "home"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    write(tmp_path / "half.jsonl", history([50] * 9))
    write(tmp_path / "log.jsonl", [record(0)])
    return tmp_path


@pytest.mark.parametrize(
    "table", ["tool.ecp_tools", "tool.ecp", "ecp-tools", "tool.ECP-Tools", "tools.ecp-tools"]
)
def test_a_misnamed_table_is_remarked_on_even_in_a_quiet_run(table, project):
    (project / "pyproject.toml").write_text(f"[{table}]\n{GATE}")
    run = ecp("drift", "half.jsonl", "--quiet")
    assert f"the settings under [{table}] have no effect" in run.stderr
    assert "No settings file." in run.stdout
    assert ecp("drift", "half.jsonl", "--config=pyproject.toml").exit_code == 2


def test_another_tool_named_ecp_is_no_near_miss(project):
    (project / "pyproject.toml").write_text('[project]\nname = "ecp"\n[tool.ecp]\ncurve = 1')
    assert ecp("drift", "half.jsonl").stderr == ""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_settings_apply_in_any_unicode_encoding(encoding, project):
    (project / "pyproject.toml").write_text(f"[tool.ecp-tools]\n{GATE}", encoding, newline="\r\n")
    assert ecp("drift", "half.jsonl").exit_code == 1


def test_the_top_of_a_config_file_applies_beside_our_table(project):
    (project / "ecp.toml").write_text(f"{GATE}max-ag = 1\n[tool.ecp-tools]\nmin-drop = 0.1")
    run = ecp("drift", "half.jsonl", "--config=ecp.toml", "--format=json")
    gates = json.loads(run.stdout)["gates"]
    assert (run.exit_code, gates["min_delivery"], gates["min_drop"]) == (1, 0.9, 0.1)
    assert "'max-ag' at the top of the file is not a setting" in run.stderr


@pytest.mark.parametrize("format_name", REPORTS)
@pytest.mark.parametrize("command", ["drift", "monitor --max-age=9999w --ledger"])
def test_a_passing_report_names_its_gates_and_their_file(command, format_name, project):
    (project / "pyproject.toml").write_text("[tool.ecp-tools]\nmin-delivery = 0.25")
    run = ecp(*command.split(), "half.jsonl", f"--format={format_name}")
    gate = '"min_delivery": 0.25' if format_name == "json" else "--min-delivery 0.25"
    assert run.exit_code == 0
    assert [each in " ".join(run.stdout.split()) for each in (gate, "pyproject.toml")] == [True] * 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["summarize", "", "--ledger=ledger"],
        ["summarize", "log.jsonl", "--ledger="],
        ["drift", "half.jsonl", "--config="],
        ["drift", "half.jsonl", "--output="],
        ["validate", "log.jsonl", "--key="],
        ["audit", "", "log.jsonl"],
    ],
    ids=" ".join,
)
def test_an_empty_path_is_an_error(arguments, project):
    run = ecp(*arguments)
    assert (run.exit_code, "is empty. Is a variable not set?" in run.stderr) == (2, True)
    assert not (project / "ledger").exists()


def test_an_empty_path_is_an_error_in_the_settings_and_in_python(project):
    (project / "pyproject.toml").write_text('[tool.ecp-tools]\nledger = ""')
    assert "ledger: a path is empty" in ecp("summarize", "log.jsonl").stderr
    with pytest.raises(ecp_tools.InvalidValueError, match="empty"):
        ecp_tools.summarize("log.jsonl", ledger="")


def test_a_tilde_is_the_home_folder_wherever_we_write(project):
    (project / "home" / "ecp.toml").write_text('ledger = "~/b"\nalso = ["json=~/c"]')
    ecp("summarize", "log.jsonl", "--ledger=~/a", "--output=~/d")
    ecp("monitor", "log.jsonl", "--init", "--config=~/ecp.toml")
    ecp_tools.summarize("log.jsonl", ledger="~/e")
    assert sorted(path.name for path in (project / "home").glob("?")) == list("abcde")
    assert not list(project.rglob("~"))


def test_summarize_says_when_it_starts_a_ledger_even_if_quiet():
    first, second = (ecp("summarize", "log.jsonl", "--ledger=ledger", "-q") for _ in range(2))
    assert ("started a new ledger" in first.stderr, second.stderr) == (True, "")


@pytest.mark.parametrize(("format_name", "failure"), REPORTS.items())
def test_a_run_that_cannot_be_done_replaces_a_passing_report(format_name, failure, project):
    options = (f"--format={format_name}", "-o", "report")
    assert [ecp("drift", path, *options).exit_code for path in ("half.jsonl", "gone")] == [0, 2]
    assert failure in (project / "report").read_text("utf-8")


@pytest.mark.parametrize(
    ("setting", "arguments"),
    [
        ("", ["--windo=3"]),
        ("", ["--window=x"]),
        ("", [""]),
        ("", ["--strict=true"]),
        ("typo = 1", []),
        ("alpha = 9", []),
    ],
)
def test_so_does_a_fault_in_the_options_or_the_settings(setting, arguments, project):
    table = '[tool.ecp-tools]\n{}\nformat = "json"\noutput = "report.json"'
    (project / "pyproject.toml").write_text(table.format(""))
    assert ecp("drift", "half.jsonl").exit_code == 0
    (project / "pyproject.toml").write_text(table.format(setting))
    assert ecp("drift", *arguments, "half.jsonl").exit_code == 2
    report = json.loads((project / "report.json").read_text())
    jsonschema.validate(report, ecp_tools.schema("failure-report"))


def test_every_report_of_the_monitor_shows_a_lost_ledger(project):
    also = ("--also=junit=a.xml", "--also=prometheus=a.prom")
    assert ecp("monitor", "log.jsonl", "--ledger=gone", *also).exit_code == 2
    assert JUnitXml.fromfile("a.xml").failures == 1
    assert "\necp_monitor_ok 0\n" in (project / "a.prom").read_text()


def test_a_failure_closes_no_alert_and_names_no_agent(project):
    ecp("validate", "gone", "--format=sarif", "-o", "a.sarif")
    (run,) = json.loads((project / "a.sarif").read_text())["runs"]
    assert (run["invocations"][0]["executionSuccessful"], "results" in run) == (False, False)
    for path in ("half.jsonl", "gone"):
        ecp("agents", path, "--format=names", "-o", "names")
    assert (project / "names").read_text() == ""


@pytest.mark.parametrize(
    "arguments",
    [
        "summarize gone -o half.jsonl",
        "summarize gone --ledger=half.jsonl",
        "import gone -o log.jsonl",
        "drift gone -o half.jsonl",
        "drift gone -o copy",
        "drift gone -o archive.zip",
        "drift --typo -o notes",
        "drift not* gone -o notes",
        "drift half.jsonl -o half.jsonl.memory",
        "drift half.jsonl -o half.jsonl",
        "drift half.jsonl --config=settings -o settings",
        "drift half.jsonl -o pyproject.toml",
    ],
)
def test_a_failure_never_replaces_data_or_settings(arguments, project):
    (project / "pyproject.toml").write_text("[tool.ecp-tools]\nmin-drop = 0.1")
    (project / "settings").write_text("min-drop = 0.1")
    for name, text in {
        "notes": "hi",
        "archive.zip": "PK\3\4",
        "half.jsonl.memory": "SQLite",
    }.items():
        (project / name).write_text(text)
    write(project / "copy", [record(0)])
    before = {path: path.read_bytes() for path in project.iterdir() if path.is_file()}
    assert ecp(*arguments.split()).exit_code == 2
    assert {path: path.read_bytes() for path in before} == before


def test_summarize_takes_keys_from_the_settings_only_on_request(project):
    key = "ab" * 32
    (project / "pyproject.toml").write_text(f'[tool.ecp-tools]\nkey = ["{key}"]')
    assert len(ecp_json("summarize", "log.jsonl")) == 1
    for option in (f"--key={key}", "--check-signatures"):
        assert "unsigned-record" in ecp("summarize", "log.jsonl", option).stderr


@pytest.mark.parametrize(
    "command",
    [
        *("validate", "validate --color=always", "drift --format=github", "agents", "report"),
        *("report --format=csv", "report --format=markdown", "validate --format=json"),
        *("audit half.jsonl --allow-empty --format=json", "audit half.jsonl --allow-empty"),
    ],
)
def test_a_usage_error_replaces_any_earlier_report_whatever_its_name(command, project):
    arguments, report = [*command.split(), "half.jsonl"], project / "a.jsonl.out"
    assert ecp(*arguments, "-o", report).exit_code < 2
    for typo in ("--first", "--second"):
        assert ecp(*arguments, typo, "-o", report).exit_code == 2
        assert typo in report.read_text("utf-8")


def test_one_bad_report_option_does_not_spare_the_others(project):
    ecp("monitor", "--ledger=half.jsonl", "--also=json=a.json", "--also=junit=")
    assert json.loads((project / "a.json").read_text())["ok"] is False
