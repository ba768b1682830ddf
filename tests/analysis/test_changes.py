"""When and how a fall is said to have come about, and the order in which agents are listed."""

import re
from random import Random

import pytest

from tests.analysis.fleet import Job, calls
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
    assert [(each["agent"], round(each["delivery"], 2)) for each in agents] == [
        ("collapsed", 0),
        ("fell-a-little", 0.9),
        ("low", 0.29),
        ("middling", 0.91),
        ("fine", 0.96),
    ]


def test_the_table_shows_the_present_level_beside_the_mean():
    assert "0.00 0.91" in told(FLEET).partition("Delivery fell")[0]


def test_a_slide_is_dated_from_its_start():
    sliding = history([3] * 25 + [3 + day for day in range(1, 36)])
    (agent,) = ecp_json("drift", stdin=jsonl(sliding))["agents"]
    assert abs(agent["change"]["slide"]["time"] - (START + 25 * DAY)) <= DAY
    assert "from 0.97 to 0.62 in a slide since about 26 March 2026" in told(sliding)


def test_a_step_is_no_slide():
    (agent,) = ecp_json("drift", stdin=jsonl(history([3, 5] * 15 + [20, 23] * 15)))["agents"]
    assert (agent["change"]["time"], agent["change"]["slide"]) == (START + 30 * DAY, None)


def test_a_fall_within_a_day_has_its_time():
    assert "around 2 March 2026, 14:00 UTC" in told(hourly([3] * 29 + [40] * 8))


def test_the_monitors_page_gives_the_time_of_a_fall_that_the_sessions_date(tmp_path):
    job = Job(tmp_path)
    job.ledger.write_text(jsonl(hourly([3] * (14 * 24 + 5) + [40] * 96)))
    assert "The fall came at about 15 March 2026, 14:00 UTC." in job.text(None, "--format=html")
    job.ledger.write_text(jsonl(history([3] * 14 + [40] * 4)))
    page = job.text(None, "--format=html")
    assert "in a step on 15 March 2026" in page
    assert "The fall came" not in page


def test_the_monitors_page_dates_a_slide_in_hindsight(tmp_path):
    rng = Random(11)
    rates = [0.02 + 0.007 * max(0, day - 15) for day in range(60)]
    failures = [sum(rng.random() < rate for _ in range(60)) for rate in rates]
    job = Job(tmp_path)
    job.ledger.write_text(jsonl(history(failures, count=60)))
    assert job.alarms()[0][1] > 22
    assert re.search("a slide that began about 1[3-9] March", job.text(None, "--format=html"))


def test_a_providers_failure_of_the_last_days_is_not_lost_in_the_window():
    records = calls(range(57), failing=0) + calls(range(57, 60), failing=1, failure=["http_5xx"])
    assert "In its latest sessions, 100% of calls failed at the provider" in told(records)
    assert "Needs attention" in told(records, "--format=html")
