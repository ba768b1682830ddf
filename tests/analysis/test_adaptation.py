import pytest

from ecp_tools import AgentBehavioralProfile, InvalidValueError, SessionBehavioralSnapshot
from tests.support import DAY, START, ecp, ecp_json, jsonl, record


def score(*sessions, window=10):
    profile = AgentBehavioralProfile("bot", window_sessions=window)
    for at, models in enumerate(sessions):
        profile.record_session(SessionBehavioralSnapshot(f"s{at}", at, 1.0, None, models=models))
    return profile.adaptation_score


def test_it_is_1_less_the_widest_gap():
    assert score({"a": (100, 5), "b": (40, 4), "c": (50, 20)}) == pytest.approx(0.65)


def test_it_needs_two_models_with_30_records_in_the_window():
    assert score() is None
    assert score({"a": (100, 5), "b": (29, 29)}) is None
    assert score({"a": (30, 0), "b": (29, 2)}, {"b": (1, 1)}) == pytest.approx(0.9)
    assert score({"a": (30, 0)}, {"b": (30, 0)}, window=1) is None


@pytest.mark.parametrize("models", [[], {"a": 3}, {"a": (3, 4)}, {"a": (3, -1)}])
def test_counts_that_cannot_be(models):
    with pytest.raises(InvalidValueError, match="models"):
        score(models)


def test_the_command_counts_a_record_with_two_flags_as_one_failure():
    large = [record(n, model="large") for n in range(40)]
    small = [
        record(100 + n, ts=START + DAY + n, model="small", flags=["error", "retried"] * (n < 10))
        for n in range(40)
    ]
    records = jsonl([*large, *small, record(200, "other")])
    agents = ecp_json("agents", stdin=records)["agents"]
    assert {each["agent"]: each["adaptation_score"] for each in agents} == {
        "bot": 0.75,
        "other": None,
    }
    assert "0.750" in ecp("agents", stdin=records).stdout
