"""The body of the GitHub Action, run as a runner would run it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import FLEET, ROOT, posix_only

pytestmark = posix_only


def run_action(folder, **inputs):
    names = re.findall(r"(ECP_\w+): \$\{\{ inputs", (ROOT / "action.yml").read_text())
    environment = os.environ | dict.fromkeys(names, "") | inputs
    environment["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment["GITHUB_STEP_SUMMARY"] = str(folder / "summary.md")
    command = ["bash", ROOT / "scripts" / "action.sh"]
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )


def test_a_degrading_agent_fails_the_job_and_leaves_its_reports(tmp_path):
    shutil.copytree(FLEET, tmp_path / "-my logs; $(touch ran)")
    run = run_action(
        tmp_path,
        ECP_PATHS="-my logs; $(touch ran)\n",
        ECP_LEDGER="ledger",
        ECP_HTML_REPORT="r.html",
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
    assert run_action(tmp_path, ECP_PATHS=paths).returncode == 0
    run = run_action(tmp_path, ECP_PATHS=paths, ECP_KEYS="ab" * 32)
    assert (run.returncode, "title=unsigned-record" in run.stdout) == (1, True)


def test_no_input_is_written_into_a_script():
    scripts = re.findall(r"run: (?:\|\n(?: {8}.*\n)+|.*)", (ROOT / "action.yml").read_text())
    assert (len(scripts), [script for script in scripts if "${{" in script]) == (2, [])
