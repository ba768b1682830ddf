import json
import os

import pytest

from tests.support import FIXTURES, ecp, ecp_process, history, jsonl, record, write

SHOW_IMPORTS = {"PYTHONPROFILEIMPORTTIME": "1"}
WARNS = jsonl([record(0, flags=["typo"])])


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name in (".git", "sub"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "sub")
    return tmp_path


def settings(project, text):
    (project / "pyproject.toml").write_text(f"[tool.other]\nx = 1\n[tool.ecp-tools]\n{text}")


def test_settings_apply_and_flags_win(project):
    settings(project, 'strict = true\nformat = "json"\nmin-drop = 0.1')
    run = ecp("validate", stdin=WARNS)
    assert (run.exit_code, json.loads(run.stdout)["ok"]) == (1, False)
    assert (
        ecp("validate", "--no-strict", "--format=text", stdin=WARNS).stdout.splitlines()[-1][:2]
        == "OK"
    )


def test_a_commands_own_table_wins(project):
    settings(project, "window = 9\nno-fleet-correction = true\n[tool.ecp-tools.drift]\nwindow = 4")
    log = jsonl(history([1] * 20))
    drift, ranking = (
        json.loads(ecp(c, "--format=json", stdin=log).stdout) for c in ("drift", "agents")
    )
    assert (drift["agents"][0]["window"], ranking["agents"][0]["sessions"]) == (4, 9)


@pytest.mark.parametrize("heading", ["", "[tool.ecp-tools]\n"])
@pytest.mark.parametrize("value", ['["unknown-flag"]', '"unknown-flag"'])
def test_config_replaces_pyproject(heading, value, project):
    settings(project, "nonsense = 1")
    (project / "ecp.toml").write_text(f"{heading}strict = true\nignore = {value}", "utf-8-sig")
    assert ecp("validate", "--config", project / "ecp.toml", stdin=WARNS).exit_code == 0


def test_paths_are_relative_to_the_settings(project):
    settings(project, 'ledger = "ledger.jsonl"\nkey = ["bot=bot.key"]')
    (project / "bot.key").write_text("ab" * 32)
    ecp("summarize", log := write(project / "log", [record(0)]))
    assert (project / "ledger.jsonl").exists()
    assert "unsigned-record" in ecp("validate", log).stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_findings = 1", "unknown setting 'max_findings'; did you mean 'max-findings'?"),
        (
            "[tool.ecp-tools.drift]\nledger = 'x'",
            "in the table for drift: unknown setting 'ledger'",
        ),
        ('strict = "yes"', "strict must be true or false"),
        ("jobs = 1.5", "jobs: '1.5' is not a valid integer"),
        ("jobs = [1]", "jobs must be a string or a number"),
        ('ignore = ["nope"]', "ignore: 'nope' is not one of"),
        ("strict = ", "is not valid TOML"),
    ],
)
def test_a_bad_setting_names_its_file_and_key(text, message, project):
    settings(project, text)
    run = ecp("validate", stdin=WARNS)
    assert run.exit_code == 2
    assert run.stderr.startswith(f"error: {project / 'pyproject.toml'}")
    assert message in run.stderr


def test_a_project_that_only_depends_on_us_loads_no_other_command(project):
    (project / "pyproject.toml").write_text('[project]\ndependencies = ["ecp-tools"]\n[tool.ruff]')
    write(project / "log.jsonl", [record(0)])
    run = ecp_process("validate", project / "log.jsonl", env=os.environ | SHOW_IMPORTS)
    assert run.returncode == 0
    assert b"ecp_tools.api.validate" in run.stderr
    assert b"ecp_tools.api.monitor" not in run.stderr


@pytest.mark.parametrize("command", ["summarize", "drift", "report", "agents"])
def test_a_flag_that_names_agents_overrides_either_setting(command, project):
    settings(project, 'agent-name = "set-bot"')
    traces = FIXTURES / "traces/openllmetry"
    assert "set-bot" in ecp(command, traces).stdout
    assert "flag-bot" in ecp(command, traces, "--agent-name=flag-bot").stdout
    run = ecp(command, traces, "--agent-from=service.name")
    assert (run.exit_code < 2, "set-bot" in run.stdout) == (True, False)
