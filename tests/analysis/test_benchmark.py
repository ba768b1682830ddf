"""The benchmark measures what the command does, on the canaries that it claims."""

from dataclasses import replace
from itertools import islice

import pytest

from benchmarks.compare.trials import TRIALS, nightly_verdicts, sessions_of
from benchmarks.monitor.scenarios import DAY, FIRST_DAY
from benchmarks.monitor.summaries import ledger_lines
from ecp_tools.model.times import date_of_day
from tests.prototype import load_prototype
from tests.support import ecp_json


def shortened(name, days):
    return TRIALS[name]._replace(scenario=replace(TRIALS[name].scenario, days=days))


def test_its_canaries_are_those_of_the_prototype(monkeypatch):
    prototype = load_prototype(monkeypatch)
    for name, theirs in prototype.CANARIES.items():
        assert theirs.days == TRIALS[name.removeprefix("canary_")].scenario.days
        ours = sessions_of(shortened(name.removeprefix("canary_"), 3), 7).values()
        expected = prototype.canary_trial(replace(theirs, days=3), 7)
        assert tuple([session[:-1] for session in arm] for arm in ours) == expected


@pytest.mark.parametrize("name", ["same", "worse_10"])
def test_its_verdicts_are_those_of_the_command(name, tmp_path):
    trial, ledger = shortened(name, 6), tmp_path / "ledger"
    arms = sessions_of(trial, 1).items()
    ledger.write_text("".join(line for arm in arms for line in ledger_lines(*arm)))
    command = "compare", ledger, "--control=agent=control", "--candidate=agent=canary"
    nights = (date_of_day(FIRST_DAY // DAY + night) for night in range(6))
    verdicts = [ecp_json(*command, f"--until={night}")["verdict"] for night in nights]
    assert verdicts == list(islice(nightly_verdicts(trial, 1), 6))
    assert ("worse" in verdicts) == (name == "worse_10")
