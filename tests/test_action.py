"""The body of the GitHub Action, run as a runner would run it."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.analysis.fleet import calls
from tests.support import FLEET, ROOT, loads, posix_only, record, sealed, write

pytestmark = posix_only
ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
both_modes = pytest.mark.parametrize("monitor", ["false", "true"], ids=["drift", "monitor"])


def bash(folder, *arguments, **variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | variables | {"PATH": path}
    return subprocess.run(
        ["bash", *arguments],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )


def run_action(folder, **inputs):
    given = {name.replace("_", "-"): str(value) for name, value in inputs.items()}
    values = {name: each.get("default") for name, each in ACTION["inputs"].items()} | given
    variables = {
        variable: values[re.fullmatch(r"\$\{\{ inputs\.(\S+) }}", expression)[1]]
        for variable, expression in ACTION["runs"]["steps"][-1]["env"].items()
    }
    (summary := folder / "summary.md").write_text("")
    return bash(folder, ROOT / "scripts/action.sh", GITHUB_STEP_SUMMARY=summary, **variables)


def counted_records(ledger):
    return sum(each["record_count"] for each in loads(ledger.read_text()))


def test_a_degrading_agent_fails_the_job_and_leaves_its_reports(tmp_path):
    shutil.copytree(FLEET, tmp_path / "-my logs; $(touch ran)")
    run = run_action(
        tmp_path,
        paths="-my logs; $(touch ran)\n",
        ledger="ledger",
        html_report="r.html",
    )
    assert run.returncode == 1
    assert "::error title=support-bot%3A degrading::support-bot: Delivery fell" in run.stdout
    assert "**degrading**" in (tmp_path / "summary.md").read_text("utf-8")
    assert [(tmp_path / name).exists() for name in ("ledger", "r.html", "ran")] == [
        True,
        True,
        False,
    ]


def test_sound_logs_pass_unless_a_key_is_required(tmp_path):
    paths = f"{FLEET / 'researcher.jsonl'}\n{FLEET / 'code-reviewer.jsonl'}"
    assert run_action(tmp_path, paths=paths).returncode == 0
    run = run_action(tmp_path, paths=paths, keys="ab" * 32)
    assert (run.returncode, "title=unsigned-record" in run.stdout) == (1, True)


def test_no_input_is_written_into_a_script():
    scripts = re.findall(r"run: (?:\|\n(?: {8}.*\n)+|.*)", (ROOT / "action.yml").read_text())
    assert (len(scripts), [script for script in scripts if "${{" in script]) == (2, [])


@both_modes
def test_a_bad_record_and_a_conflict_fail_the_job_but_skip_nothing(monitor, tmp_path):
    (tmp_path / "ecp.toml").write_text('ledger = "ledger.jsonl"\nmax-age = "9999w"')
    inputs = {"paths": "logs/*.jsonl\r\n", "config": "ecp.toml", "html_report": "new/r.html"}
    log = tmp_path / "logs" / "a.jsonl"
    write(log, first := calls(range(5)))
    assert run_action(tmp_path, **inputs, monitor=monitor, init="true").returncode == 0

    edited = first[-1] | {"meta": first[-1]["meta"] | {"model": "other"}}
    bad = record(10**9, action="other", flags=["error"])
    write(log, [*first[:-1], edited, bad, *calls([5])])
    assert run_action(tmp_path, **inputs, monitor=monitor).returncode == 1
    assert counted_records(tmp_path / "ledger.jsonl") == 240
    for report in ("summary.md", "new/r.html"):
        text = (tmp_path / report).read_text("utf-8")
        assert "1 invalid record left out, 1 of them a failure" in text
        assert re.search("[Cc]onflict|contradict", text)


@both_modes
def test_a_key_of_several_lines_keeps_unsigned_records_out_of_the_ledger(monitor, tmp_path):
    key, signed = Ed25519PrivateKey.generate(), sealed(record(0))
    signed["sig"] = "ed25519:" + key.sign(signed["chain"]["hash"].encode()).hex()
    pem = key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    inputs = {"keys": f"{'ab' * 32}\r\n{pem.decode()}", "ledger": "ledger", "init": "true"}
    log = write(tmp_path / "log", [signed, record(1)])
    run = run_action(tmp_path, paths=log, monitor=monitor, **inputs)
    assert (run.returncode, counted_records(tmp_path / "ledger")) == (1, 1)


@both_modes
def test_missing_logs_show_in_the_summary_and_the_report(monitor, tmp_path):
    run = run_action(tmp_path, paths="gone", ledger="l", html_report="r.html", monitor=monitor)
    assert run.returncode == 2
    for report in ("summary.md", "r.html"):
        assert "cannot read gone" in (tmp_path / report).read_text("utf-8")


def test_the_example_workflow_runs_through_a_failing_month(tmp_path):
    workflow = yaml.safe_load((ROOT / "examples/workflow.yml").read_text())
    _, fetch, action, save, *_ = workflow["jobs"]["monitor"]["steps"]
    identity = "-c user.name=test -c user.email="
    bash(tmp_path, "-ec", f"git init remote; git -C remote {identity} commit --allow-empty -m a")

    messages = []

    def night(records, init=""):
        """Run on a fresh machine, and return the exit code and the job's summary."""
        shutil.rmtree(runner := tmp_path / "runner", ignore_errors=True)
        bash(tmp_path, "-ec", "git clone --single-branch file://$PWD/remote runner")
        if code := bash(runner, "-ec", fetch["run"], INIT=init).returncode:
            return code, "no ledger"
        write(runner / "logs" / "today.jsonl", records)
        (runner / "pyproject.toml").write_text('[tool.ecp-tools]\nmax-age = "9999w"')
        code = run_action(runner, **action["with"] | {"init": init}).returncode
        assert bash(runner / save["working-directory"], "-ec", save["run"]).returncode == 0
        assert (runner / "report.html").exists()
        messages.append((runner / "slack.json").exists())
        return code, (runner / "summary.md").read_text("utf-8")

    assert night(calls(range(20)), init="true")[0] == 0
    month = [night(calls([day], failing=0.4)) for day in range(20, 50)]
    first_alarm = [code for code, _ in month].index(1)
    assert first_alarm <= 3
    assert (messages[0], messages[1 + first_alarm], messages[-1]) == (False, True, False)
    assert {(code, "Delivery fell" in text) for code, text in month[first_alarm:]} == {(1, True)}
    assert counted_records(tmp_path / "runner/state/ledger.jsonl") == 50 * 40

    bash(tmp_path, "-ec", "git -C remote branch -D ecp-ledger")
    assert night(calls([50])) == (128, "no ledger")


# Stands in for curl, with a file for GitLab's package registry.
REGISTRY = """
curl() {
  if [[ $* == *--upload-file* ]]; then cp state.tar.gz ../registry
  elif cp ../registry state.tar.gz; then echo 200; else echo 404; fi
}
"""


def test_the_gitlab_recipe_keeps_its_ledger_and_fails_without_one(tmp_path):
    (script,) = yaml.safe_load((ROOT / "examples/gitlab-ci.yml").read_text())["agent-health"][
        "script"
    ]
    codes = []
    for day, init in enumerate(["", "true", ""]):
        runner = write(tmp_path / str(day) / "logs/a.jsonl", calls([day])).parents[1]
        codes.append(bash(runner, "-ec", REGISTRY + script, ECP_INIT=init).returncode)
    # The last night fails, since its records are old, and is stored all the same.
    assert codes == [2, 0, 1]
    assert counted_records(runner / "ledger.jsonl") == 80
    assert (tmp_path / "registry").read_bytes() == (runner / "state.tar.gz").read_bytes()


def told_to_slack(folder, script, **variables):
    """What a job's last step would post, with a function in the place of curl."""
    script = f"curl() {{ cat slack.json; }}\n{script}"
    posted = bash(folder, "-ec", script, SLACK_WEBHOOK_URL="unused", **variables).stdout
    return posted and json.loads(posted)["text"]


@pytest.mark.parametrize(
    ("saved", "has_run"),
    [("success", True), ("success", False), ("skipped", False), ("failure", True)],
)
def test_the_workflow_tells_slack_if_ecp_did_not_run_or_the_ledger_was_not_kept(
    saved, has_run, tmp_path
):
    workflow = yaml.safe_load((ROOT / "examples/workflow.yml").read_text())
    *_, save, _, tell = workflow["jobs"]["monitor"]["steps"]
    assert tell["env"]["SAVED"] == f"${{{{ steps.{save['id']}.outcome }}}}"
    if has_run:
        (tmp_path / "report.html").touch()
    told = told_to_slack(tmp_path, tell["run"], SAVED=saved)
    assert told.startswith("ecp monitor: failed") == (saved != "success" or not has_run)


@pytest.mark.parametrize(
    ("registry", "is_told"), [(REGISTRY, False), ("curl() { echo 500; }\n", True)]
)
def test_the_gitlab_recipe_tells_slack_if_the_registry_fails(registry, is_told, tmp_path):
    job = yaml.safe_load((ROOT / "examples/gitlab-ci.yml").read_text())["agent-health"]
    runner = write(tmp_path / "runner/logs/a.jsonl", calls([0])).parents[1]
    bash(runner, "-ec", registry + job["script"][0], ECP_INIT="true")
    assert told_to_slack(runner, *job["after_script"]).startswith("ecp monitor: failed") == is_told


def test_a_null_cost_keeps_no_failure_out_of_the_ledger(tmp_path):
    log = write(tmp_path / "log", [record(0), record(1, flags=["error"], cost_usd=None)])
    assert run_action(tmp_path, paths=log, ledger="ledger").returncode == 1
    assert [each["delivery_score"] for each in loads((tmp_path / "ledger").read_text())] == [0.5]


def test_a_key_in_the_settings_keeps_unsigned_records_out_of_the_ledger(tmp_path):
    (tmp_path / "pyproject.toml").write_text(f'[tool.ecp-tools]\nkey = ["{"ab" * 32}"]')
    run = run_action(tmp_path, paths=write(tmp_path / "log", [record(0)]), ledger="ledger")
    assert (run.returncode, counted_records(tmp_path / "ledger")) == (1, 0)
