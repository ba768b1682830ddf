from random import Random

import pytest

from ecp_tools.analysis.trends.causes import Cause, SessionCounts, find_causes


def flagged(count, records=100, **flags):
    return [SessionCounts(records, flags, {})] * count


def served(count, **models):
    return [SessionCounts(sum(records for records, _ in models.values()), {}, models)] * count


def names(causes):
    return [cause.name for cause in causes]


def restless_session(rng):
    """A session with its own failure rates and its own model, as real ones tend to have."""
    records = rng.choice([2, 10, 50, 400])
    flags = {name: round(records * rng.betavariate(1, 9)) for name in ("retried", "error")}
    return SessionCounts(
        records, flags, {rng.choice(["large", "small"]): (records, flags["error"])}
    )


def test_flags_that_rose_are_listed_largest_first():
    before = flagged(20, retried=3, error=2, incomplete=9, timeout=4)
    after = flagged(10, retried=17, error=30, incomplete=1, timeout=4)
    assert find_causes(before, after) == [
        Cause("flag", "error", 0.02, 0.30),
        Cause("flag", "retried", 0.03, 0.17),
    ]


def test_a_flag_may_be_new():
    assert find_causes(flagged(5), flagged(5, error=20)) == [Cause("flag", "error", 0, 0.2)]


def test_a_rise_in_few_records_is_not_blamed():
    assert find_causes(flagged(4, records=5), flagged(3, records=5, error=1)) == []


def test_a_trifling_rise_is_not_blamed_however_certain():
    assert find_causes(flagged(30, 10**6, error=30_000), flagged(30, 10**6, error=32_000)) == []


@pytest.mark.parametrize(("before", "after"), [(30, 30), (55, 5), (5, 3)])
def test_chance_is_not_blamed(before, after):
    rng = Random(0)
    runs = [[restless_session(rng) for _ in range(before + after)] for _ in range(300)]
    blamed = sum(bool(find_causes(run[:before], run[before:])) for run in runs)
    assert blamed <= 3


@pytest.mark.parametrize("count", [3, 30])
def test_a_complete_switch_to_a_worse_model(count):
    causes = find_causes(served(count, large=(50, 3)), served(count, small=(50, 15)))
    assert causes == [Cause("model", "small", 0, 1)]


def test_a_partial_switch_to_a_worse_model():
    before, after = served(20, large=(50, 3)), served(10, large=(2, 0), small=(48, 12))
    assert find_causes(before, after) == [Cause("model", "small", 0, 0.96)]


def test_a_new_model_that_fails_no_more_is_not_blamed():
    assert find_causes(served(20, large=(50, 5)), served(20, small=(50, 5))) == []


def test_a_new_model_is_not_blamed_when_every_model_got_worse():
    before, after = served(20, large=(50, 2)), served(20, large=(10, 3), small=(40, 12))
    assert find_causes(before, after) == []


def test_only_the_worse_of_two_new_models_is_blamed():
    before, after = served(20, old=(50, 3)), served(20, good=(25, 1), bad=(25, 10))
    assert names(find_causes(before, after)) == ["bad"]


def test_models_that_went_unrecorded_before_are_not_new():
    assert find_causes(flagged(20), served(20, large=(50, 1), small=(50, 20))) == []


@pytest.mark.parametrize(("before", "after"), [(0, 0), (0, 5), (5, 0), (1, 1)])
def test_too_few_sessions_give_no_causes(before, after):
    assert find_causes(flagged(before), flagged(after, error=90)) == []
