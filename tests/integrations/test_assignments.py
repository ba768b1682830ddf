from ecp_tools.integrations.openagents import sessions
from ecp_tools.integrations.openagents.sessions import Assignments


def test_a_task_ends_once():
    tasks = Assignments()
    tasks.open("t1", assignee="worker", delegator="router")
    assert [tasks.close("t1"), tasks.close("t1"), tasks.close("t2")] == ["worker", None, None]


def test_a_task_that_an_agent_sets_itself_does_not_count():
    tasks = Assignments()
    tasks.open("t1", assignee="worker", delegator="worker")
    assert tasks.close("t1") is None


def test_the_oldest_open_task_makes_room(monkeypatch, caplog):
    monkeypatch.setattr(sessions, "MAX_OPEN_TASKS", 2)
    tasks, ids = Assignments(), ["t1", "t2", "t3"]
    for task_id in ids:
        tasks.open(task_id, assignee="worker", delegator="router")
    assert [tasks.close(task_id) for task_id in ids] == [None, "worker", "worker"]
    assert caplog.messages == ["Over 2 tasks are open; t1 will not count"]
