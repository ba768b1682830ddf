"""Alarms that need no test: down, a dropped tool, lost traffic, spending and a slow tail."""

from random import Random

import pytest

from tests.analysis.fleet import FIRST_DAY, calls, date, tasks

BEFORE, AFTER = range(28), range(28, 36)


def spending(sizes, cost=0.01):
    return [
        c
        for day, size in enumerate(sizes)
        for c in calls([day], size=size, failing=0, cost_usd=cost)
    ]


def is_weekend(day):
    return (FIRST_DAY + day + 3) % 7 >= 5


def notices(job, records=None):
    return [each["kind"] for each in job.agents(records)["bot"]["notices"]]


@pytest.mark.parametrize(
    "records", [calls([0], failing=1), tasks([0], failing=0.8)], ids=["calls", "runs"]
)
def test_an_agent_is_down_on_its_first_night_and_clears_by_itself(job, records):
    assert not job.report(records)["ok"]
    assert "Down since 1 March 2026" in job.text()
    assert job.alarms(tasks([1], failing=0)) == [("down", 0, 0, 1)]


@pytest.mark.parametrize(
    ("failed", "size", "is_down"),
    [(3, 3, False), (4, 4, True), (7, 10, True), (13, 24, False), (60, 100, True)],
)
def test_down_needs_more_than_a_few_unlucky_calls(job, failed, size, is_down):
    records = calls([0], size=failed, failing=1) + calls([0], size=size - failed, failing=0)
    assert ("down" in job.open_alarms(records)) == is_down


def test_down_does_not_flap_while_about_half_fail(job):
    def day(number, failed):
        return calls([number], size=failed, failing=1) + calls(
            [number], size=100 - failed, failing=0
        )

    records = [c for each in enumerate([60, 48, 61, 47, 45, 46]) for c in day(*each)]
    assert job.alarms(records) == [("down", 0, 0, 5)]


def test_a_daily_job_that_never_failed_is_down_on_its_fourth_failure(job):
    records = tasks(range(30), size=1, failing=0) + tasks(range(30, 35), size=1, failing=1)
    assert job.alarms(records, but=["success"]) == [("down", 30, 33, None)]


def test_tools_that_work_do_not_hide_a_model_that_is_down(job):
    records = calls([0], failing=1, model="m") + calls([0], size=90, action="tool_call", tool="t")
    assert "100% of its model calls failed" in job.text(records)


def test_no_acceptance_excuses_an_agent_that_always_fails(job):
    (agent,) = job.report(tasks(range(4), failing=1))["agents"]
    assert 'kind = "outage"' in agent["stories"][0]["settings"]
    job.add_event(kind="accepted", agent="bot", date=date(0))
    assert list(job.open_alarms()) == ["down"]


def test_cut_offs_are_not_down_while_runs_complete(job):
    assert job.alarms(tasks([0], failing=0, steps=lambda _: [{"flags": ["incomplete"]}])) == []


def test_a_declared_outage_is_not_down(job):
    job.add_event(kind="outage", date=date(3))
    assert job.alarms(calls(range(3)) + calls([3], failing=1)) == []


def test_an_accepted_share_of_failures_is_not_down_until_it_gets_far_worse(job):
    (agent,) = job.report(tasks(range(12), size=60, failing=0.65))["agents"]
    job.add_settings(agent["stories"][0]["settings"])
    assert job.report()["ok"]
    assert list(job.open_alarms(tasks([12], failing=1))) == ["down"]


def with_tool(share):
    return lambda rng: [{}, *([{"tool": "search"}] if rng.random() < share else [])]


@pytest.mark.parametrize(
    ("before", "after", "raised"), [(0.9, 0, 30), (0.15, 0, 32), (0.9, 0.4, None), (0.02, 0, None)]
)
def test_a_tool_in_steady_use_is_missed(job, before, after, raised):
    records = tasks(BEFORE, steps=with_tool(before)) + tasks(AFTER, steps=with_tool(after))
    found = [alarm for alarm in job.alarms(records) if alarm[0] == "usage:search"]
    assert found == ([("usage:search", 28, raised, None)] if raised else [])


def test_a_tool_that_is_used_in_spells_is_not_missed(job):
    days = (tasks([day], size=10, steps=with_tool(day % 12 < 6)) for day in range(36))
    assert "usage:search" not in job.open_alarms([each for day in days for each in day])


def test_a_trickle_fails_and_half_is_only_told(job):
    records = spending([100] * 28 + [50] * 8) + [
        c | {"agent": "gone", "id": f"rec_{n + 2**60:016x}"}
        for n, c in enumerate(spending([100] * 28 + [5] * 8))
    ]
    assert job.alarms(records, agent="gone") == [("traffic", 28, 30, None)]
    agent = job.agents()["bot"]
    assert (agent["status"], notices(job)) == ("ok", ["traffic", "spend"])
    assert "Traffic per day fell from 100" in job.text()


@pytest.mark.parametrize(
    "size",
    [
        lambda day, _: 10 if is_weekend(day) else 100,
        lambda day, _: 10 if is_weekend(day) or day in (32, 33) else 100,
        lambda day, _: round(10 * 1.08**day),
        lambda _, rng: round(15 * rng.lognormvariate(0, 1.3)) * (rng.random() < 0.6),
    ],
    ids=["weekends", "holidays", "growth", "bursts"],
)
def test_the_usual_rhythms_raise_and_tell_nothing(job, size):
    rng = Random(1)
    alarms = job.alarms(spending([size(day, rng) for day in range(42)]))
    assert [each for each in alarms if each[0] != "steps"] == []  # each day is one session
    assert notices(job) == []


def test_several_times_the_spending_fails_on_its_third_day(job):
    alarms = job.alarms(spending([20] * 28 + [100] * 5))
    assert [each for each in alarms if each[0] != "steps"] == [("spend", 28, 30, None)]


def test_one_day_at_fifty_times_fails_at_once_and_is_no_outage(job):
    records = spending([20] * 20) + calls([20], size=20, failing=0, cost_usd=0.5)
    assert job.alarms(records) == [("spend", 20, 20, None)]
    assert "utage" not in job.text(calls(range(21, 24), size=20, failing=0, cost_usd=0.01))
    assert job.report()["ok"]


def test_a_smaller_spike_in_cost_is_called_one(job):
    records = spending([20] * 20) + calls([20], size=20, failing=0, cost_usd=0.04)
    assert "Spike on 21 March 2026: cost per call $0.0400" in job.text(records)


def test_a_slow_tail_alarms_although_the_mean_holds(job):
    def timed(slow_share, usual):
        def steps(rng):
            is_slow = rng.random() < slow_share
            return [
                {
                    "model": "m",
                    "latency_ms": 6000 if is_slow else round(usual * rng.uniform(0.7, 1.3)),
                }
            ]

        return steps

    records = tasks(BEFORE, size=80, steps=timed(0, 1200)) + tasks(
        AFTER, size=80, steps=timed(0.08, 800)
    )
    alarms = job.open_alarms(records)
    assert list(alarms) == ["latency_p95"]
    assert alarms["latency_p95"]["component"] == {"kind": "model", "name": "m"}
    assert alarms["latency_p95"]["before"] == pytest.approx(1520, rel=0.06)
