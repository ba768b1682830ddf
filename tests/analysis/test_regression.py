import statistics
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ecp_tools.analysis.stats import slope, slope_interval, slope_p_value


def noisy_line(count, rise):
    rng = Random(count)
    return [0.5 + rise * index / count + rng.gauss(0, 0.05) for index in range(count)]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(0, 1), min_size=2, max_size=80))
def test_slope_is_the_standard_librarys(values):
    expected = statistics.linear_regression(range(len(values)), values)
    assert slope(values) == pytest.approx(expected.slope, abs=1e-14)


@pytest.mark.parametrize("count", [3, 4, 10, 61, 100_000])
def test_slope_and_interval_match_scipy(count):
    values = noisy_line(count, rise=-0.2)
    expected = stats.linregress(range(count), values)
    margin = expected.stderr * stats.t.isf(0.025, count - 2)
    rise = slope(values)
    assert rise == pytest.approx(expected.slope, rel=1e-9)
    assert slope_interval(values) == pytest.approx((rise - margin, rise + margin), rel=1e-7)


@pytest.mark.parametrize("count", [5, 10, 60])
def test_p_value_matches_scipy(count):
    values = noisy_line(count, rise=0.3)
    expected = stats.linregress(range(count), values, alternative="greater").pvalue
    assert slope_p_value(values, min_rise=0) == pytest.approx(expected, rel=1e-7, abs=0)


def test_a_rise_under_the_minimum_is_not_tested():
    assert slope_p_value([0.10, 0.11, 0.12], min_rise=0.03) == 1


@pytest.mark.parametrize("values", [[], [0.9]])
def test_no_line_through_fewer_than_two_values(values):
    assert slope_interval(values) is None
    assert slope(values) is None


def test_two_values_have_a_slope_but_no_interval():
    assert slope([1.0, 0.5]) == -0.5
    assert slope_interval([1.0, 0.5]) is None


@pytest.mark.parametrize("value", [0.0, 0.1, 0.93, 1.0])
def test_constant_values_have_a_slope_of_exactly_zero(value):
    values = [value] * 37
    assert slope(values) == 0
    assert slope_interval(values) == pytest.approx((0, 0))
