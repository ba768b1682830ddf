import re
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path

import pytest

import ecp_tools
from tests.support import FLEET, record, write


def test_every_export_loads_and_nothing_else_does():
    source = Path(ecp_tools.__file__).read_text("utf-8")
    typed = re.findall(r"from (\S+) import (\w+) as \2", source)
    assert sorted(name for _, name in typed) == sorted(ecp_tools.__all__)
    for module, name in typed:
        assert getattr(ecp_tools, name) is getattr(import_module(module), name)
    assert not hasattr(ecp_tools, "Checker")


def test_a_path_may_stand_alone_or_in_any_iterable():
    results = [ecp_tools.validate(paths) for paths in (FLEET, str(FLEET), FLEET.iterdir())]
    assert [result.records for result in results] == [2234] * 3


def test_times_may_be_moments_or_ages():
    result = ecp_tools.drift(FLEET, since=datetime(2026, 3, 21, tzinfo=UTC), until=timedelta(0))
    assert {agent.window for agent in result.agents} == {10}


def test_invalid_input_carries_its_findings(tmp_path):
    with pytest.raises(ecp_tools.InvalidInputError) as caught:
        ecp_tools.summarize(write(tmp_path / "log", [record(0, action="deploy")]))
    assert [(each.rule, each.line) for each in caught.value.findings] == [("unknown-action", 1)]


@pytest.mark.parametrize(
    "options",
    [
        {"by": "week"},
        {"idle_gap": 30},
        {"jobs": 0},
        {"ignore": ["x"]},
        {"window": 2.5},
        {"since": "30d"},
        {"max_age": 7},
    ],
    ids=str,
)
def test_a_bad_argument_is_refused(options):
    with pytest.raises(ecp_tools.InvalidValueError):
        ecp_tools.drift(FLEET, **options)


def test_a_misspelt_argument_is_refused():
    with pytest.raises(TypeError, match="stirct"):
        ecp_tools.validate(FLEET, stirct=True)
