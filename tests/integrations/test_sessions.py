import random

import pytest

import ecp_tools
from ecp_tools.integrations.openagents.sessions import (
    EndedTask,
    ModSettings,
    closed_sessions,
    with_tasks,
)
from ecp_tools.integrations.openagents.tracker import HistoryFile

NOON = 1_773_316_800_000
OUTCOMES = ["completed", "failed", "rejected", "timeout"]
SETTINGS = ModSettings(tasks_per_session=4, idle_gap="1s", window_sessions=2, keep_sessions=3)


def history_at(*offsets):
    tasks = [EndedTask("worker", "completed", NOON + offset) for offset in offsets]
    return with_tasks({}, tasks, SETTINGS)["worker"]


def spans(history):
    return [(s.session_start - NOON, s.session_end - NOON, s.record_count) for s in history]


def test_delivery_is_tasks_completed_over_tasks_requested():
    tasks = [EndedTask("worker", outcome, NOON) for outcome in OUTCOMES]
    (session,) = with_tasks({}, tasks, SETTINGS)["worker"]
    assert (session.record_count, session.delivery_score) == (4, 0.25)
    assert {flag: n for flag, n in session.flag_totals.items() if n} == {
        "error": 1,
        "incomplete": 2,
    }
    assert session.meta == {"writer": "ecp-tools/openagents"}


@pytest.mark.parametrize(
    ("offsets", "expected"),
    [
        pytest.param([0, 1, 2, 3, 9], [(0, 3, 4), (9, 9, 1)], id="full"),
        pytest.param([0, 1000, 2001], [(0, 1000, 2), (2001, 2001, 1)], id="idle"),
        pytest.param([0] * 9, [(0, 0, 4), (1, 1, 4), (2, 2, 1)], id="one millisecond"),
        pytest.param([50, 60, 7, 8, 9], [(50, 60, 4), (61, 61, 1)], id="clock goes back"),
    ],
)
def test_where_sessions_are_cut(offsets, expected):
    assert spans(history_at(*offsets)) == expected


def test_a_session_closes_when_it_is_full_or_idle():
    assert spans(closed_sessions(history_at(0, 5), NOON + 1005, SETTINGS)) == []
    assert spans(closed_sessions(history_at(0, 5), NOON + 1006, SETTINGS)) == [(0, 5, 2)]
    assert spans(closed_sessions(history_at(0, 0, 0, 0), NOON, SETTINGS)) == [(0, 0, 4)]


def test_the_oldest_sessions_are_dropped():
    kept = history_at(0, 2000, 4000, 6000)
    assert [session.session_start - NOON for session in kept] == [2000, 4000, 6000]


def test_the_agent_that_has_been_quiet_longest_is_dropped():
    tasks = [EndedTask(agent, "completed", NOON + at) for at, agent in enumerate("abac")]
    assert set(with_tasks({}, tasks, ModSettings(keep_agents=2))) == {"a", "c"}


def test_a_new_agent_is_kept_though_the_clock_went_back():
    tasks = [EndedTask("old", "completed", NOON), EndedTask("new", "completed", NOON - 5)]
    assert set(with_tasks({}, tasks, ModSettings(keep_agents=1))) == {"new"}


@pytest.mark.parametrize("seed", range(5))
def test_any_clock_gives_a_valid_history(tmp_path, seed):
    chance, path = random.Random(seed), tmp_path / "history.jsonl"
    agents = ["did:ecp:a1b2", "wörker", "line\nbreak"]
    tasks, now = [], NOON
    for _ in range(200):
        now += chance.choice([0, 0, 0, 1, 5000, -5000])
        tasks.append(EndedTask(chance.choice(agents), chance.choice(OUTCOMES), now))
    for start in range(0, len(tasks), 70):
        stored = HistoryFile(path, SETTINGS).add(tasks[start : start + 70])
    assert stored == with_tasks({}, tasks, SETTINGS)
    assert ecp_tools.validate(path, strict=True).ok
    assert {each.agent for each in ecp_tools.drift(path).agents} == set(agents)
