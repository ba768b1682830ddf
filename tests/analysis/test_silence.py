import pytest

from benchmarks.monitor import scenarios
from ecp_tools.analysis.silence import PauseEvents, find_silences
from tests.analysis.fleet import calls, date

WEEKDAYS = [day for day in range(84) if day % 7 < 5]


def with_clock(days, last_day):
    """An agent that runs on these days, beside one that keeps the ledger's time."""
    return calls(days, size=2) + calls([last_day], "clock", size=1)


@pytest.mark.parametrize(
    ("days", "raised_after"),
    [
        pytest.param(range(10), 3, id="daily"),
        pytest.param(WEEKDAYS, 6, id="weekdays"),
        pytest.param(range(0, 28, 7), 14, id="weekly"),
        pytest.param([day for day in range(42) if day % 7 in (0, 3)], 8, id="twice a week"),
        pytest.param([0, 31, 59, 90, 120], 62, id="monthly"),
        pytest.param([hour // 24 for hour in range(0, 1200, 36)], 4, id="every 36 hours"),
    ],
)
def test_silence_is_judged_by_the_agents_own_rhythm(job, days, raised_after):
    raised = days[-1] + raised_after
    assert job.alarms(with_clock(days, raised - 1)) == []
    assert job.alarms(with_clock([], raised)) == [("silence", days[-1] + 1, raised, None)]


def test_a_long_weekend_is_no_silence(job):
    assert job.alarms(with_clock([day for day in WEEKDAYS if day not in (39, 42)], 83)) == []


def test_a_silence_clears_and_does_not_become_the_rhythm(job):
    days = [*range(20), *range(40, 50)]
    assert job.alarms(with_clock(days, 52)) == [("silence", 20, 22, 40), ("silence", 50, 52, None)]


def test_a_late_upload_takes_the_silence_back(job):
    assert job.alarms(with_clock(range(20), 23)) == [("silence", 20, 22, None)]
    assert job.alarms(calls(range(20, 24), size=2)) == []


def test_an_agent_without_a_rhythm_is_missed_after_two_months(job):
    days = [0, 1, 5, 6, 8, 14, 15, 18, 23, 24, 26, 32]
    records = calls(days, size=5) + calls(range(100), "other", size=5)
    assert job.alarms(records) == [("silence", 33, 93, None)]


def test_an_agent_that_a_person_drives_has_no_rhythm_and_the_run_says_so(job):
    days = [0, 1, 3, 4, 5, 8, 10, 11, 15, 16, 17, 19, 23, 24, 26]
    agent = job.agents(with_clock(days, 60))["bot"]
    assert (agent["alarms"], agent["unjudged"]["silence"]) == ([], "no_rhythm")
    assert "No regular schedule is known" in job.text()


def test_the_holidays_of_simulated_people_raise_nothing():
    def is_silent(seed):
        sessions = scenarios.sessions(scenarios.PERSON, seed)
        days = sorted({session.start // scenarios.DAY for session in sessions})
        return bool(find_silences(days, days[-1], PauseEvents()).silences)

    assert sum(map(is_silent, range(50))) <= 1


def test_the_days_of_an_outage_are_not_silent(job):
    job.add_event(kind="outage", date=date(20), until=date(27))
    assert job.alarms(with_clock(range(20), 29)) == []
    assert job.alarms(with_clock([], 30)) == [("silence", 20, 30, None)]


def test_a_slower_schedule_can_be_accepted(job):
    job.add_event(kind="accepted", agent="bot", date=date(20), metrics=["silence"])
    assert job.alarms(with_clock([*range(20), *range(26, 120, 7)], 120)) == []


def test_accepting_a_deployment_does_not_accept_the_death_that_follows_it(job):
    job.add_event(kind="accepted", agent="bot", date=date(20))
    assert job.alarms(with_clock(range(20), 40)) == [("silence", 20, 22, None)]
    job.add_event(kind="accepted", agent="bot", date=date(30))
    assert job.alarms() == [("silence", 20, 22, 30)]
