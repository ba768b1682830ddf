"""The examples in the docs are run, and the spec's are validated."""

import doctest
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import ecp_tools
from ecp_tools.protocol.dialects import SDK_FLAGS
from scripts import demo, make_rules_page
from scripts.doc_examples import PAGES, with_real_output
from tests.support import FIXTURES, FLEET, ROOT, ecp_json, posix_only

REFERENCE = ROOT / "docs" / "reference"


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL
    )


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, language)]


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    shutil.copytree(FIXTURES, tmp_path / "fixtures")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", pages_with("console"))
def test_commands_print_what_the_docs_show(page):
    assert with_real_output(page).replace(os.sep, "/") == page.read_text("utf-8").replace(
        os.sep, "/"
    )


@posix_only
def test_the_nightly_job_runs_as_the_docs_set_it_up(tmp_path):
    page = ROOT / "docs" / "nightly.md"
    first_night, script, _ = blocks(page, "sh")
    shutil.copytree(FIXTURES / "traces" / "openllmetry", tmp_path / "traces")
    (tmp_path / "pyproject.toml").write_text(blocks(page, "toml")[0])
    (tmp_path / "nightly.sh").write_text(script)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    runs = [
        subprocess.run(
            ["bash", *each], cwd=tmp_path, env=environment, capture_output=True, check=False
        )
        for each in (["nightly.sh"], ["-c", first_night], ["nightly.sh"])
    ]
    assert [run.returncode for run in runs] == [2, 1, 1]
    assert "under the minimum of 0.8" in (tmp_path / "report.html").read_text("utf-8")


def test_the_demo_finds_what_delivery_misses(tmp_path, capfd):
    demo.main(tmp_path)
    _, gate = blocks(ROOT / "README.md", "sh")
    assert f"$ {gate}" in capfd.readouterr().out.replace("\r", "")
    report = ecp_json("monitor", "--ledger", tmp_path / "ledger.jsonl", "--until=2026-03-30")
    metrics = {alarm["metric"] for agent in report["agents"] for alarm in agent["alarms"]}
    assert metrics == {"success", "score:resolved"}


def test_the_architecture_page_names_files_that_exist():
    text = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    named = set(re.findall(r"`((?!tests/)\w+/[\w/]+\.py)`", text))
    assert {name for name in named if (ROOT / "src/ecp_tools" / name).exists()} == named != set()


@pytest.mark.usefixtures("in_a_clone")
@pytest.mark.parametrize("page", pages_with("pycon"))
def test_python_examples(page):
    outcome = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert (outcome.failed, outcome.attempted > 0) == (0, True)


def test_the_example_settings_apply(tmp_path):
    settings, _ = blocks(REFERENCE / "settings.md", "toml")
    (path := tmp_path / "pyproject.toml").write_text(settings)
    agents = ecp_json("drift", FLEET, "--config", path)["agents"]
    assert all("age" in agent["failed_gates"] for agent in agents)
    assert [each["agent"] for each in agents if "delivery" in each["failed_gates"]] == [
        "researcher"
    ]


def test_the_example_events_apply(tmp_path):
    _, events = blocks(REFERENCE / "settings.md", "toml")
    (path := tmp_path / "pyproject.toml").write_text(events)
    report = ecp_json("monitor", FLEET, "--init", "--ledger", tmp_path / "ledger", "--config", path)
    assert (report["ok"], {agent["days"] for agent in report["agents"]}) == (True, {27})


@pytest.mark.parametrize(
    "example", blocks(ROOT / "ECP-SPEC.md", "json"), ids=lambda text: text[19:48]
)
def test_every_example_of_the_spec_is_valid(example):
    assert ecp_json("validate", "--strict", stdin=example)["rules"] == {}
    document = json.loads(example)
    kind = document.get("type", "action")
    name = "session-summary" if kind == "session_summary" else f"{kind}-record"
    jsonschema.validate(document, ecp_tools.schema(f"{name}-0.1" if "step" in document else name))


def test_the_spec_lists_the_sdks_flags():
    text = (ROOT / "ECP-SPEC.md").read_text("utf-8")
    listed = text.partition("tolerated everywhere:")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", listed)) == SDK_FLAGS


def test_the_rules_page_is_current():
    assert make_rules_page.PAGE.read_text("utf-8") == make_rules_page.page()


def test_every_export_is_documented():
    text = (REFERENCE / "python.md").read_text("utf-8")
    assert [name for name in ecp_tools.__all__ if name not in text] == ["__version__"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub("[`',]", "", each).replace(" ", "-") for each in headings]
