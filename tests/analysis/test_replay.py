"""The method on simulated agents, and the benchmark that measures it."""

import math
from dataclasses import replace
from random import Random

import pytest
from scipy import linalg

import ecp_tools
from benchmarks.monitor import scenarios
from benchmarks.monitor.detectors import monitored
from benchmarks.monitor.summaries import ledger_lines
from ecp_tools.analysis.noise import Noise, NoiseModel
from ecp_tools.analysis.replay import replay
from ecp_tools.analysis.series import Observation
from ecp_tools.model.metrics import SUCCESS
from ecp_tools.model.times import to_datetime
from tests.analysis.fleet import calls, date
from tests.prototype import load_prototype
from tests.support import DAY


def simulated(name, seed, **changes):
    return list(scenarios.sessions(replace(scenarios.SCENARIOS[name], **changes), seed))


def dated(alarms, until=math.inf):
    """The nights on which alarms were raised and cleared, as known at a time."""
    return [
        (each.metric, each.raised, cleared)
        for each in alarms
        if each.raised <= until
        for cleared in [each.cleared if each.cleared and each.cleared <= until else None]
    ]


@pytest.mark.parametrize("name", ["mended_15", "long_outage", "outages_step_10", "minor_model_20"])
def test_until_gives_exactly_the_alarms_that_the_full_replay_dates_up_to_then(name, tmp_path):
    sessions = simulated(name, 1, days=150)
    del sessions[50:56]
    (ledger := tmp_path / "ledger").write_text("".join(ledger_lines("bot", sessions)))
    (agent,) = ecp_tools.monitor(ledger=ledger).agents
    assert dated(agent.alarms) == dated(monitored(sessions).alarms)
    assert {"silence", scenarios.SCENARIOS[name].change.metric} <= {a.metric for a in agent.alarms}
    turns = {time for each in agent.alarms for time in (each.raised, each.cleared) if time}
    for until in sorted({time + days * DAY for time in turns for days in (-1, 0)}):
        (then,) = ecp_tools.monitor(ledger=ledger, until=to_datetime(until)).agents
        assert dated(then.alarms) == dated(agent.alarms, until)
        for early, late in zip(then.alarms, agent.alarms, strict=False):
            if early.shape == late.shape == "step":
                assert (early.since, early.before) == (late.since, late.before)


@pytest.mark.parametrize("seed", range(1, 7))
def test_until_agrees_with_the_full_replay_on_erratic_agents(job, seed):
    rng, records = Random(seed), []
    for first in range(0, 48, 6):
        for model in rng.sample(["a", "b", "c"], rng.randint(0, 2)) if first > 12 else "ab":
            failure = rng.choice([["error"], ["error"], ["provider_error"]])
            failing = rng.choice([0.02, 0.02, 0.9]) if first > 6 else 0.02
            records += calls(range(first, first + 6), "bot", 10, failing, failure, model=model)
    job.add_event(kind="accepted", agent="bot", date=date(33), metrics=["model"])
    whole = job.alarms(records)
    assert whole
    for day in range(12, 48):
        expected = [
            (metric, raised, cleared if (cleared or 99) <= day else None)
            for metric, _, raised, cleared in whole
            if raised <= day
        ]
        then = job.alarms(None, f"--until={date(day)}")
        assert [(metric, raised, cleared) for metric, _, raised, cleared in then] == expected


@pytest.mark.parametrize("name", ["steady", "weekly", "near_perfect", "improves", "outages"])
def test_healthy_years_raise_nothing(name):
    alarms = (alarm for seed in range(4) for alarm in monitored(simulated(name, seed)).alarms)
    assert {alarm.metric for alarm in alarms} == ({"down"} if name == "outages" else set())


@pytest.mark.parametrize(
    "name", ["step_10", "weekly_step_10", "relapse_10", "latency_50", "price_doubles", "hedging_15"]
)
def test_a_change_is_found_and_dated_and_stays_open(name):
    change = scenarios.SCENARIOS[name].change
    for seed in range(3):
        alarms = monitored(simulated(name, seed)).alarms
        (alarm,) = (each for each in alarms if each.metric == change.metric)
        onset = scenarios.FIRST_DAY + change.onset * DAY
        assert (abs(alarm.since - onset) <= 6 * DAY, alarm.cleared) == (True, None)


def test_one_run_a_day_that_has_always_failed_now_and_then_raises_nothing():
    for rng in map(Random, range(30)):
        days = [Observation(day, 1, float(rng.random() < 0.3)) for day in range(60)]
        assert replay(days, SUCCESS.scale).rises == []


def test_the_filter_gives_the_residuals_of_generalised_least_squares():
    rng, size = Random(1), 25
    days = [Observation(day, rng.randint(1, 90), rng.random()) for day in range(size)]
    shape, model = [max(0, day - 14) / 10 for day in range(size)], NoiseModel(0.3, 1.7)
    covariance = model.swing * linalg.toeplitz([0.8**lag for lag in range(size)])
    covariance += linalg.block_diag(*(0.3 + 0.7 * 40 / day.records for day in days))
    whiten = linalg.inv(linalg.cholesky(covariance, lower=True))
    columns, values = whiten @ [[1, x] for x in shape], whiten @ [day.value for day in days]
    assert Noise(model, 40, 1.0).misfit(days, shape) == pytest.approx(
        linalg.lstsq(columns, values)[1]
    )


def test_the_benchmarks_agents_are_those_on_which_the_prototype_was_measured(monkeypatch):
    prototype = load_prototype(monkeypatch)
    for name, theirs in prototype.SCENARIOS.items():
        days = 3 if theirs.sizes is prototype.busy else theirs.days
        expected = list(prototype.sessions(replace(theirs, days=days), 7))
        assert [session[:-1] for session in simulated(name, 7, days=days)] == expected
