import pytest

from ecp_tools import InvalidValueError
from ecp_tools.integrations.openagents.sessions import ModSettings


def test_a_config_overrides_only_what_it_names():
    settings = ModSettings.from_config({"idle_gap": "90s"})
    assert (settings.idle_gap_ms, settings.tasks_per_session) == (90_000, 20)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"task_per_session": 5}, "'task_per_session' is not a setting; use history, tasks_per"),
        ({"tasks_per_session": 0}, "tasks_per_session must be a whole number of 1 or more"),
        ({"window_sessions": "10"}, "window_sessions must be a whole number"),
        ({"keep_sessions": 10}, "keep_sessions must be a whole number of 11 or more"),
        ({"keep_agents": True}, "keep_agents must be a whole number"),
        ({"idle_gap": 30}, "idle_gap must be a duration above 0"),
        ({"idle_gap": "0s"}, "idle_gap must be a duration above 0"),
        ({"idle_gap": "soon"}, "'soon' is not a duration"),
        ({"history": ""}, "history must be the path of a file"),
        ({"history": 7}, "history must be the path of a file"),
    ],
)
def test_a_bad_setting_is_refused(config, message):
    with pytest.raises(InvalidValueError, match=message):
        ModSettings.from_config(config)
