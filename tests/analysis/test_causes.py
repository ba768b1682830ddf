from random import Random

import pytest

from ecp_tools.analysis.causes import find_causes
from ecp_tools.model.days import Component, Day
from ecp_tools.model.metrics import DELIVERY
from ecp_tools.model.totals import Totals


def flagged(count, records=100, **flags):
    return [Day(0, 1, Totals(records, flags=flags), {}, is_split=True)] * count


def served(count, **models):
    """Days on which each model made so many records, of which so many failed."""
    own = {
        Component("model", name): Totals(records, model_calls=records, failures=failures)
        for name, (records, failures) in models.items()
    }
    return [Day(0, 1, Totals.sum(own.values()), own, is_split=True)] * count


def causes(before, after, latest=None):
    found = find_causes(DELIVERY, before, after, latest or after)
    return [(cause.kind, cause.name, cause.before, cause.after) for cause in found]


def restless_day(rng):
    """A day with failure rates of its own, as real ones tend to have."""
    records = rng.choice([2, 10, 50, 400])
    flags = {name: round(records * rng.betavariate(1, 9)) for name in ("retried", "error")}
    return flagged(1, records, **flags)[0]


def test_flags_that_rose_are_listed_largest_first():
    before = flagged(20, retried=3, error=2, incomplete=9, timeout=4)
    after = flagged(10, retried=17, error=30, incomplete=1, timeout=40)
    assert causes(before, after) == [("flag", "error", 0.02, 0.30), ("flag", "retried", 0.03, 0.17)]


def test_a_flag_may_be_new():
    assert causes(flagged(5), flagged(5, error=20)) == [("flag", "error", 0, 0.2)]


def test_a_rise_in_few_records_is_not_blamed():
    assert causes(flagged(4, records=5), flagged(3, records=5, error=1)) == []


def test_a_trifling_rise_is_not_blamed_however_certain():
    assert causes(flagged(30, 10**6, error=30_000), flagged(30, 10**6, error=32_000)) == []


@pytest.mark.parametrize(("before", "after", "most"), [(28, 28, 0.03), (28, 5, 0.05), (5, 3, 0.07)])
def test_chance_is_rarely_blamed(before, after, most):
    rng = Random(0)
    runs = [[restless_day(rng) for _ in range(before + after)] for _ in range(300)]
    blamed = sum(bool(causes(run[:before], run[before:])) for run in runs)
    assert blamed <= most * len(runs)


@pytest.mark.parametrize("count", [3, 30])
def test_a_complete_switch_to_a_worse_model(count):
    before, after = served(count, large=(50, 3)), served(count, small=(50, 15))
    assert causes(before, after) == [("model", "small", 0, 1)]


def test_a_partial_switch_to_a_worse_model():
    before, after = served(20, large=(50, 3)), served(10, large=(2, 0), small=(48, 12))
    assert causes(before, after) == [("model", "small", 0, 0.96)]


def test_a_cause_has_its_latest_share_unless_it_has_faded():
    before, first = served(20, large=(50, 3)), served(3, large=(30, 2), small=(20, 10))
    assert causes(before, first, served(3, small=(50, 25))) == [("model", "small", 0, 1)]
    assert causes(before, first, served(3, third=(50, 25))) == [("model", "small", 0, 0.4)]


def test_a_new_model_that_fails_no_more_is_not_blamed():
    assert causes(served(20, large=(50, 5)), served(20, small=(50, 5))) == []


def test_a_new_model_is_not_blamed_when_every_model_got_worse():
    before, after = served(20, large=(50, 2)), served(20, large=(10, 3), small=(40, 12))
    assert causes(before, after) == []


def test_only_the_worse_of_two_new_models_is_blamed():
    before, after = served(20, old=(50, 3)), served(20, good=(25, 1), bad=(25, 10))
    assert causes(before, after) == [("model", "bad", 0, 0.5)]


def test_models_that_went_unrecorded_before_are_not_new():
    assert causes(flagged(20), served(20, large=(50, 1), small=(50, 20))) == []


def test_nothing_is_blamed_without_days_before():
    assert causes([], flagged(5, error=90)) == []
