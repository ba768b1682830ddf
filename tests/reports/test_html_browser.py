"""What only a browser can tell: how the report is laid out under its own security policy."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import escape, unescape
from pathlib import Path

import pytest

import ecp_tools
from ecp_tools.reports import html
from tests.monitoring.fleet import calls
from tests.support import write

FLEET = Path(__file__).parents[2] / "fixtures" / "fleet"
HOSTILE_NAME = '"><img src=x></svg><script>document.body.remove()</script>' + "W" * 300
PHONE_WIDTH = 375
OFFLINE_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)
# The report allows no script and Chromium no window this narrow, so it is measured in a frame.
MEASURE = """
onload = () => {
  const page = frames[0].document;
  const all = selector => [...page.querySelectorAll(selector)];
  const box = node => node.getBoundingClientRect();
  document.querySelector("output").textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    plots: all(".plot").map(plot => [box(plot).width, box(plot).height]),
    lineShares: all(".plot .delivery").map(line =>
      box(line).width / box(line.closest(".plot")).width),
    labelHeights: all("text").map(label => box(label).height),
    strayLabels: all("text").filter(label => {
      const card = box(label.closest(".card"));
      return box(label).left < card.left || box(label).right > card.right;
    }).map(label => label.textContent),
    injected: all("img, script").length,
    firstName: page.querySelector(".card h2").textContent,
  });
};
"""


@pytest.fixture
def chromium(tmp_path):
    """The command that starts the browser."""
    program = shutil.which("chromium")
    if program is None:
        give_up = pytest.fail if os.environ.get("ECP_REQUIRE_BROWSER") == "1" else pytest.skip
        give_up("chromium is not on PATH")
    # Chromium refuses to start its sandbox as root.
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    return [program, *OFFLINE_FLAGS, *as_root, f"--user-data-dir={tmp_path / 'profile'}"]


def measure_on_a_phone(report, chromium, folder):
    harness = folder / "phone.html"
    harness.write_text(
        f'<!DOCTYPE html><meta charset="utf-8"><output></output><script>{MEASURE}</script>'
        f'<iframe width="{PHONE_WIDTH}" height="700" srcdoc="{escape(report)}"></iframe>',
        encoding="utf-8",
    )
    command = [*chromium, "--dump-dom", harness.as_uri()]
    run = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=False)
    measured = re.search("<output>(.+?)</output>", run.stdout)
    assert measured, run.stderr
    return json.loads(unescape(measured[1]))


def test_the_report_fits_a_phone_whatever_the_names(chromium, tmp_path):
    result = ecp_tools.drift(FLEET)
    worst, *others = result.agents
    causes = tuple(replace(cause, name=HOSTILE_NAME) for cause in worst.causes)
    agents = (replace(worst, agent=HOSTILE_NAME, causes=causes), *others)

    seen = measure_on_a_phone(html.drift(replace(result, agents=agents)), chromium, tmp_path)

    assert seen["overflow"] == 0
    assert [width > 240 and height > 160 for width, height in seen["plots"]] == [True] * 3
    # Thirty sessions, each in the middle of its slot.
    assert seen["lineShares"] == pytest.approx([29 / 30] * 3, abs=0.02)
    assert min(seen["labelHeights"]) >= 12
    assert seen["strayLabels"] == []
    assert seen["injected"] == 0
    assert seen["firstName"] == HOSTILE_NAME


def test_the_monitors_page_fits_a_phone_whatever_the_names(chromium, tmp_path):
    records = calls(range(20), HOSTILE_NAME, cost_usd=0.002, model="m")
    records += calls(range(20, 25), HOSTILE_NAME, failing=0.5, cost_usd=0.01, model=HOSTILE_NAME)
    result = ecp_tools.monitor(write(tmp_path / "log", records), ledger=tmp_path / "new", init=True)

    seen = measure_on_a_phone(html.monitor(result), chromium, tmp_path)

    assert (seen["overflow"], seen["strayLabels"], seen["injected"]) == (0, [], 0)
    assert [width > 200 for width, _ in seen["plots"]] == [True] * 2
    assert seen["firstName"] == HOSTILE_NAME
