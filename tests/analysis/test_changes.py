"""When and how a fall is said to have come about, and the order in which agents are listed."""

from random import Random

import pytest

from tests.analysis.fleet import Job, calls, date
from tests.support import DAY, HOUR, START, ecp, ecp_json, history, jsonl, summary

FLEET = [
    *history([2] * 40 + [10] * 20, "fell-a-little"),
    *history([2] * 56 + [100] * 4, "collapsed"),
    *history([4] * 60, "fine"),
    *history([71] * 60, "low"),
    *history([9] * 60, "middling"),
]


def told(summaries, *options):
    return " ".join(ecp("drift", *options, stdin=jsonl(summaries)).stdout.split())


def hourly(failures):
    return [summary(START + at * HOUR, failed=failed) for at, failed in enumerate(failures)]


@pytest.mark.parametrize("command", ["drift", "monitor"])
def test_agents_rank_by_their_fall_and_then_by_their_present_level(command, tmp_path):
    (ledger := tmp_path / "ledger").write_text(jsonl(FLEET))
    agents = ecp_json(command, *["--ledger"] * (command == "monitor"), ledger)["agents"]
    fallen, low = ("fell-a-little", 0.9), ("low", 0.29)  # to the monitor, that one is down
    assert [(each["agent"], round(each["delivery"], 2)) for each in agents] == [
        ("collapsed", 0),
        *((fallen, low) if command == "drift" else (low, fallen)),
        ("middling", 0.91),
        ("fine", 0.96),
    ]


def test_the_table_shows_the_present_level_beside_the_mean():
    assert "0.00 0.91" in told(FLEET).partition("Delivery fell")[0]


def test_a_slide_is_dated_from_its_start():
    sliding = history([3] * 25 + [3 + day for day in range(1, 36)])
    (agent,) = ecp_json("drift", stdin=jsonl(sliding))["agents"]
    assert abs(agent["change"]["slide"]["time"] - (START + 25 * DAY)) <= DAY
    assert "to 0.63 (27 to 29 April), in a slide since about 2" in told(sliding)


def test_a_step_is_no_slide():
    (agent,) = ecp_json("drift", stdin=jsonl(history([3, 5] * 15 + [20, 23] * 15)))["agents"]
    assert (agent["change"]["time"], agent["change"]["slide"]) == (START + 30 * DAY, None)


def test_a_fall_within_a_day_has_its_time():
    assert "around 2 March 2026, 14:00 UTC" in told(hourly([3] * 29 + [40] * 8))


def test_a_fall_between_daily_sessions_has_no_time_of_day():
    assert "in a step on 15 March 2026." in told(history([3] * 14 + [40] * 4))


def test_a_slide_that_raises_no_alarm_is_dated_from_its_start_too():
    sliding = history([3] * 25 + [3 + day for day in range(1, 36)])
    (agent,) = ecp_json("drift", "--window=60", stdin=jsonl(sliding))["agents"]
    assert agent["alarm_raised"] is None
    assert abs(agent["change"]["slide"]["time"] - (START + 25 * DAY)) <= 3 * DAY


def test_a_fall_in_the_stated_scores_alone_is_told_by_them():
    scores = [0.97] * 20 + [0.6] * 10
    sessions = [
        each | {"delivery_score": s} for each, s in zip(history([3] * 30), scores, strict=True)
    ]
    assert "fell from 0.97 (1 to 20 March) to 0.60 (21 to 30 March)" in told(sessions)


def test_days_in_another_year_are_given_with_it():
    text = told(history([3] * 310 + [40] * 4))
    assert (
        "0.97 (8 December 2026 to 4 January 2027) to 0.60 (6 to 8 January), in a step on 5" in text
    )


def test_later_days_date_a_slide_earlier_than_its_alarm_could(tmp_path):
    rng = Random(1)
    rates = [0.02 + 0.007 * max(0, day - 15) for day in range(60)]
    failures = [sum(rng.random() < rate for _ in range(60)) for rate in rates]
    job = Job(tmp_path)
    job.ledger.write_text(jsonl(history(failures, count=60)))
    ((_, since, raised, _),) = job.alarms()
    assert job.alarms(None, f"--until={date(raised)}")[0][1] > 22
    assert 10 <= since <= 20


def test_a_providers_failure_of_the_last_days_is_not_lost_in_the_window():
    records = calls(range(57), failing=0) + calls(range(57, 60), failing=1, failure=["http_5xx"])
    assert "On its latest days (27 to 29 April 2026), 100% of calls failed" in told(records)
    assert "<span>Provider errors</span>" in told(records, "--format=html")
