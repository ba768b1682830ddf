from statistics import fmean

import pytest

from benchmarks.drift.scenarios import SCENARIOS, chain
from ecp_tools.analysis.stats import overdispersion
from ecp_tools.analysis.trend import effective_sizes, weigh


@pytest.mark.parametrize("size", [50, 1_000_000])
def test_a_lone_outage_is_left_out(size):
    sample = weigh([50] * 8 + [size], [0.06, 0.1] * 4 + [1.0])
    assert sample.indexes == list(range(8))


def test_two_outages_are_kept():
    sample = weigh([50] * 10, [0.06, 0.1] * 4 + [1.0, 1.0])
    assert sample.indexes == list(range(10))


@pytest.mark.parametrize("name", ["steady", "overdispersed"])
def test_overdispersion_recovers_the_simulated_correlation(name):
    scenario = SCENARIOS[name]
    estimate = fmean(overdispersion(*chain(scenario, seed)) for seed in range(30))
    assert estimate == pytest.approx(scenario.correlation, abs=0.015)


def test_a_session_is_worth_between_one_record_and_all_of_them():
    assert effective_sizes([1, 50], correlation=0) == [1, 50]
    assert effective_sizes([1, 50], correlation=1) == [1, 1]
