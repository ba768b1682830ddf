"""The help, the hints and the log are followed as a user would follow them."""

import logging
import re
import shlex
import shutil
import subprocess
import sys
import time

import pytest

import ecp_tools
from ecp_tools.analysis.totals import Key
from tests.checks.builders import private_pem
from tests.support import (
    DAY,
    FIXTURES,
    FLEET,
    ROOT,
    START,
    chained,
    ecp,
    ecp_json,
    history,
    jsonl,
    record,
    write,
)

EXAMPLES = re.findall(r"^ +\$ (.*)", ecp("--help").stdout, re.MULTILINE)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


def words(run):
    return " ".join(run.output.split())


def test_the_help_groups_every_command_and_fits_a_terminal():
    text = ecp("--help").stdout
    assert re.search(r"Show an auditor:\n  seal .*\n.*\n  audit ", text)
    assert (len(EXAMPLES), max(map(len, text.splitlines())) <= 80) == (14, True)


@pytest.mark.parametrize("example", EXAMPLES)
def test_each_example_runs_and_ends_its_commands_help(example, project):
    shutil.copytree(FLEET, project / "logs")
    shutil.copytree(FIXTURES / "traces/openllmetry", project / "traces")
    write(project / "record.json", [record(0)])
    (project / "key.pem").write_text(private_pem())
    if "--init" not in example:
        ecp("summarize", "logs", "--ledger=ledger.jsonl")
    arguments = shlex.split(re.search(r"ecp ([^|)]*)", example)[1])
    assert ecp(*arguments).exit_code in (0, 1)
    assert ecp(arguments[0], "--help").stdout.endswith(f"Example: {example}\n")


def test_an_sdks_known_differences_take_one_line_and_keep_their_count():
    log = jsonl(chained((record(n, flags=["streaming"]) for n in range(3)), by_hash=True))
    first, last = ecp("validate", stdin=log).stdout.splitlines()
    assert first.startswith("warning[sdk-dialect] 5 known differences")
    assert "0 errors, 5 warnings" in last
    assert len(ecp_json("validate", stdin=log)["findings"]) == 2
    for option, code in (("--verbose", 0), ("--strict", 1)):
        run = ecp("validate", option, stdin=log)
        assert (run.exit_code, run.stdout.count("warning[sdk-dialect]")) == (code, 2)


@pytest.mark.usefixtures("as_if_large")
def test_verbose_logs_files_settings_and_code_paths_but_no_key(project):
    write(project / "logs/a.jsonl", [record(0)])
    (project / "logs/notes.txt").touch()
    (project / "pyproject.toml").write_text("[tool.ecp-tools]\nmin-delivery = 0.5")
    log = ecp("monitor", "logs", "--ledger=ledger", "--init", "--jobs=1", "-v").stderr
    for line in (
        r"settings file: .*pyproject.toml",
        r"--min-delivery is 0.5, from the settings",
        r"passed over logs.notes.txt",
        r"read logs.a.jsonl: records 1 \(on the fast path 1\)",
        r"1 of the given records have no row yet",
    ):
        assert re.search(line, log)
    sealing = ecp("seal", "ledger", "-v", env={"ECP_SIGNING_KEY": private_pem()})
    assert "--signing-key is (not shown), from the environment" in sealing.stderr
    assert ecp("validate", FLEET, "--jobs=1").stderr == ""


def test_a_program_gets_the_same_log_through_logging(caplog):
    with caplog.at_level(logging.INFO, "ecp_tools"):
        ecp_tools.validate(FLEET)
    assert "the fast path is off, since the input is small" in caplog.messages


@pytest.mark.parametrize("made_with", ["--by=day", "--idle-gap=5m", "--exclude-flag=heartbeat"])
def test_the_hint_on_grouping_works_without_the_old_records(made_with):
    ecp("summarize", "--ledger=ledger", made_with, stdin=jsonl([record(0)]))
    tonight = jsonl([record(1, ts=START + DAY)])
    options = re.search(
        "use exactly `(.*?)`", ecp("summarize", "--ledger=ledger", stdin=tonight).stderr
    )
    assert ecp("summarize", "--ledger=ledger", *options[1].split(), stdin=tonight).exit_code == 0


@pytest.mark.parametrize(
    "log",
    [
        jsonl([record(0), record(1, action="x"), record(2, cost_usd=None)]) + "oops\n",
        jsonl([record(0), record(1), record(1, model="m")]),
        jsonl(history([1] * 5)[::2]),
    ],
)
def test_each_option_that_a_refusal_offers_works(log):
    refusal = ecp("drift", stdin=log).stderr.splitlines()[-1]
    offers = re.findall(r"with (--skip-invalid|--ignore .*)", refusal)
    assert {ecp("drift", *offer.split(), stdin=log).exit_code for offer in offers} == {0}


def test_the_hint_on_a_conflict_works(project):
    ecp("summarize", write(project / "LOGS", [record(0), record(1)]), "--ledger=my ledger")
    write(project / "LOGS", [record(0), record(1, flags=["error"])])
    night = ("monitor", "LOGS", "--ledger=my ledger", "--max-age=9999w")
    command = re.search("given: ecp (.*? --rebuild)", words(ecp(*night)))[1]
    assert [ecp(*shlex.split(command)).exit_code, ecp(*night).exit_code] == [0, 0]


def test_the_demo_raises_alarms_that_its_own_lines_accept(project):
    command = [sys.executable, "-m", "scripts.demo", project / "demo"]
    demo = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", check=True)
    assert "2 open alarms" in demo.stdout
    assert "model small went from 0% to 100%" in " ".join(demo.stdout.split())
    event = re.search(r"to the end of pyproject.toml:\n((?:    .*\n)+)", demo.stdout)[1]
    (project / "pyproject.toml").write_text(event)
    assert ecp("monitor", "--ledger=demo/ledger.jsonl", "--until=2026-03-30").exit_code == 0


def test_a_rebuild_undoes_an_import_with_the_wrong_names(project):
    traces = FIXTURES / "traces/openllmetry/traces.jsonl"
    usual, renamed = (ecp("import", traces, *each).stdout for each in ([], ["--agent-name=x"]))
    ecp("summarize", "--ledger=ledger", stdin=usual)
    before = (project / "ledger").read_bytes()
    ecp("summarize", "--ledger=ledger", stdin=renamed)
    assert (project / "ledger").read_bytes() != before
    assert ecp("summarize", "--ledger=ledger", "--rebuild", stdin=usual).exit_code == 0
    assert (project / "ledger").read_bytes() == before


def test_a_new_ledger_beside_an_old_memory_is_not_called_harmless(project):
    ecp("summarize", "--ledger=ledger", stdin=jsonl([record(0)]))
    (project / "ledger").unlink()
    run = ecp("monitor", "-", "--ledger=ledger", "--init", stdin=jsonl([record(0)]))
    assert "that the ledger may lack are set aside" in words(run)


def test_the_last_line_of_the_monitor_names_each_limit_that_fails():
    limits = ("--min-delivery=0.9", "--max-age=1d")
    last = ecp("monitor", FLEET, "--ledger=ledger", "--init", *limits).stdout.splitlines()[-1]
    assert "2 under --min-delivery; 3 not seen within --max-age" in last


def test_the_hint_on_a_period_that_is_too_recent_to_seal_works():
    ecp_tools.summarize([record(0, ts=int(time.time() * 1000) - 60_000)], ledger="ledger")
    key = {"ECP_SIGNING_KEY": private_pem()}
    options = re.search("give (.*)$", ecp("seal", "ledger", env=key).stderr)[1]
    assert "Sealed 1 session" in ecp("seal", "ledger", *options.split(), env=key).stderr


def test_the_help_of_report_names_every_key():
    keys = re.search(r"Any of (.*?), separated", words(ecp("report", "--help")))[1]
    assert re.split(", | and ", keys) == list(Key)
