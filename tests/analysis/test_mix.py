"""Amounts are judged like with like, and their causes point at the fix."""

import pytest

from tests.analysis.fleet import calls, tasks

BEFORE, AFTER, ALL = range(20), range(20, 26), range(26)
MAIN = {"model": "main", "latency_ms": 2000, "tokens_in": 2000, "cost_usd": 0.01}
CHEAP = {"model": "tiny", "latency_ms": 200, "tokens_in": 100, "cost_usd": 0.0001}


def cheap_calls(days):
    return calls(days, size=120, failing=0, **CHEAP)


def failing_alarms(job, records):
    return {name: alarm for name, alarm in job.open_alarms(records).items() if alarm["fails"]}


def causes(alarm):
    return [(cause["kind"], cause["name"]) for cause in alarm["causes"]]


@pytest.mark.parametrize("days", [BEFORE, AFTER], ids=["stop", "arrive"])
def test_cheap_calls_raise_nothing(job, days):
    assert failing_alarms(job, calls(ALL, failing=0.1, **MAIN) + cheap_calls(days)) == {}


def test_cheap_calls_do_not_hide_a_doubled_cost(job):
    main = calls(BEFORE, **MAIN) + calls(AFTER, **MAIN | {"cost_usd": 0.02})
    alarms = failing_alarms(job, main + cheap_calls(AFTER))
    assert list(alarms) == ["cost"]
    assert alarms["cost"]["component"] == {"kind": "model", "name": "main"}
    assert "Cost per call of model main rose from $0.0100" in job.text()


def test_a_slow_tool_does_not_hide_a_slower_model(job):
    main = calls(BEFORE, **MAIN) + calls(AFTER, **MAIN | {"latency_ms": 3500})
    tool = calls(ALL, action="tool_call", tool="build", latency_ms=30_000)
    assert list(failing_alarms(job, main + tool)) == ["latency"]


def test_a_tool_that_adds_next_to_nothing_may_slow_down(job):
    tool = [
        c
        for days, ms in ((BEFORE, 1), (AFTER, 4))
        for c in calls(days, action="tool_call", tool="add", latency_ms=ms)
    ]
    assert failing_alarms(job, calls(ALL, **MAIN) + tool) == {}


@pytest.mark.parametrize("was_in_use", [False, True])
def test_a_move_to_a_dearer_model_is_still_an_alarm(job, was_in_use):
    records = cheap_calls(BEFORE) + calls(AFTER, size=120, failing=0, **MAIN)
    records += calls(ALL, size=20, failing=0, **MAIN) if was_in_use else []
    alarms = failing_alarms(job, records)
    assert alarms.keys() >= {"cost", "tokens", "latency"}
    assert ("model", "main") in causes(alarms["cost"])


def test_a_new_tool_that_fails_is_no_mere_shift(job):
    tool = calls(AFTER, action="tool_call", tool="new", failing=0.6)
    assert "delivery" in failing_alarms(job, calls(ALL, **MAIN) + tool)


def changing(before, after):
    return tasks(BEFORE, steps=lambda _: [MAIN | before]) + tasks(
        AFTER, steps=lambda _: [MAIN | after]
    )


def test_a_lost_cache_is_named(job):
    alarms = failing_alarms(job, changing({"tokens_cached": 1500}, {"cost_usd": 0.02}))
    assert causes(alarms["cost"]) == [("cache", "main")]
    assert "cached share of input tokens of model main fell from 75% to 0%" in job.text()


def test_another_response_model_is_a_cause(job):
    records = changing({"response_model": "v1"}, {"response_model": "v2", "latency_ms": 3500})
    assert causes(failing_alarms(job, records)["latency"]) == [("response_model", "v2")]


def test_another_response_model_and_an_unknown_cost_are_told_when_nothing_is_worse(job):
    unpriced = {key: value for key, value in MAIN.items() if key != "cost_usd"}
    records = calls(BEFORE, **MAIN, response_model="v1") + calls(
        AFTER, **unpriced, response_model="v2"
    )
    assert job.report(records)["ok"]
    assert "model main are answered by v2, and no longer by v1" in job.text()
    assert "cost is no longer known" in job.text()


def test_a_few_large_runs_are_told_from_a_rise_in_all(job):
    def sometimes_large(rng):
        return [MAIN | {"cost_usd": 0.05 if rng.random() < 0.25 else 0.01}]

    records = tasks(BEFORE, steps=lambda _: [MAIN]) + tasks(AFTER, steps=sometimes_large)
    assert causes(failing_alarms(job, records)["run_cost"]) == [("median", "cost")]
    assert "the median run is unchanged" in job.text()


def test_an_alarm_on_a_tool_says_that_runs_still_complete(job):
    def steps(share):
        return lambda rng: [
            {},
            {"tool": "search", "flags": ["error"] if rng.random() < share else []},
        ]

    records = tasks(BEFORE, failing=0, steps=steps(0.02)) + tasks(
        AFTER, failing=0, steps=steps(0.5)
    )
    assert "Its runs still complete: success is 1.00." in job.text(records)


def test_a_large_rise_is_found_on_its_third_day_after_a_bad_spell(job):
    latencies = [2000] * 2 + [30_000, 9000, 60_000, 2000, 40_000] + [2000] * 20 + [9000] * 3
    records = [
        c for day, ms in enumerate(latencies) for c in calls([day], failing=0, latency_ms=ms)
    ]
    assert ("latency", 27, 29, None) in job.alarms(records)
