import math

import pytest
from scipy import stats

from ecp_tools.analysis.stats import harmonic_mean, holm, quick_t_tail, t_quantile, t_tail


@pytest.mark.parametrize("freedom", [1, 2, 7, 58, 99_998])
def test_t_distribution_matches_scipy(freedom):
    for t in (-4, -0.5, 0, 0.01, 1, 2.99, 3, 12, 1e6, math.inf):
        assert t_tail(t, freedom) == pytest.approx(stats.t.sf(t, freedom), rel=1e-6, abs=0)
    assert t_quantile(0.025, freedom) == pytest.approx(stats.t.isf(0.025, freedom))


def test_a_tail_at_the_edge_of_what_a_float_can_hold():
    assert 0 < t_tail(38.0, 99_998) < 1e-300


@pytest.mark.parametrize("freedom", [4, 8, 58])
@pytest.mark.parametrize("t", [0.5, 2, 4, 6])
def test_quick_tail_errs_a_little_on_the_safe_side(t, freedom):
    assert 1 <= quick_t_tail(t, freedom) / stats.t.sf(t, freedom) < 1.2


@pytest.mark.parametrize(
    ("p_values", "expected"),
    [
        ([], []),
        ([0.009], [True]),
        ([0.009, 0.5], [False, False]),
        ([0.009, 0.001, 0.004], [True, True, True]),
        ([0.007, 0.001, 0.006], [False, True, False]),
    ],
)
def test_holm_steps_down_until_the_first_failure(p_values, expected):
    assert holm(p_values, alpha=0.01) == expected


def test_tests_that_agree_cost_nothing_to_combine():
    assert harmonic_mean([0.004, 0.004], [3, 1]) == pytest.approx(0.004)


def test_a_test_that_stands_alone_pays_for_its_share():
    assert harmonic_mean([1, 1e-5], [3, 1]) == pytest.approx(4e-5, rel=1e-3)


def test_a_p_value_of_zero_can_be_combined():
    assert harmonic_mean([0, 1], [1, 1]) < 1e-100
