"""Imports what a real instrumented client writes while its calls run in parallel."""

import os
import subprocess
import sys

import pytest

from tests.importing.mock_provider import TOKENS_IN, TOKENS_OUT
from tests.importing.traces import CANARY, counts
from tests.support import ROOT, ecp, loads


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spans")
    client = [sys.executable, "-m", "tests.importing.instrumented_client", folder]
    environment = {k: v for k, v in os.environ.items() if not k.upper().endswith("_PROXY")}
    subprocess.run(client, cwd=ROOT, env=environment, check=True, timeout=120)
    return folder


@pytest.mark.parametrize("name", ["traces.pb", "console.txt", ""])
def test_parallel_calls_are_each_counted_once(written, name):
    assert CANARY in (written / "console.txt").read_text()
    run = ecp("import", written / name, "--strict")
    records = [each for each in loads(run.stdout) if "action" in each]
    assert (run.exit_code, CANARY in run.output) == (0, False)
    # Anthropic's client traces itself too, and only its own span shows a retry.
    for agent, retried in (("support-bot", 2), ("billing-bot", 0)):
        assert counts([each for each in records if each["agent"] == agent]) == {
            "llm_calls": 12,
            "tool_calls": 4,
            "llm_errors": 2,
            "tool_errors": 2,
            "incomplete": 2,
            "retried_then_succeeded": retried,
            "tokens_in": 10 * TOKENS_IN,
            "tokens_out": 10 * TOKENS_OUT,
        }
    assert len(records) == 32
    assert sum("provider_error" in each["meta"]["flags"] for each in records) == 4
    assert ecp("validate", "-", "--strict", stdin=run.stdout).exit_code == 0
