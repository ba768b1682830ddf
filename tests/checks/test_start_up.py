"""Most of a short run is start-up, so a command loads only what it uses."""

import subprocess
import sys

import pytest

from tests.support import sound_chain, write

LISTING = """
import atexit, sys
import click, jsonschema_rs, orjson
before = set(sys.modules)
atexit.register(lambda: print(*set(sys.modules) - before, file=sys.stderr))
from ecp_tools.cli.main import main
main()
"""
SLOW = {"asyncio", "concurrent", "difflib", "multiprocessing", "sqlite3", "tempfile", "tomllib"}


def loaded_by(command, tmp_path):
    log = write(tmp_path / "log.jsonl", sound_chain(100))
    words = [sys.executable, "-c", LISTING, command, log]
    run = subprocess.run(words, capture_output=True, check=True, text=True, cwd=tmp_path)
    return set(run.stderr.splitlines()[-1].split())


@pytest.mark.parametrize("command", ["validate", "summarize"])
def test_a_small_log_needs_no_further_library(command, tmp_path):
    packages = {name.partition(".")[0] for name in loaded_by(command, tmp_path)}
    assert packages - sys.stdlib_module_names == {"ecp_tools"}


def test_validate_loads_no_later_stage(tmp_path):
    later = tuple(f"ecp_tools.{name}." for name in ("importing", "ledger", "analysis", "api"))
    loaded = loaded_by("validate", tmp_path)
    assert not loaded & SLOW
    assert {name for name in loaded if name.startswith(later)} == {
        "ecp_tools.ledger.files",
        "ecp_tools.api.reference",
        "ecp_tools.api.run",
        "ecp_tools.api.validate",
    }
