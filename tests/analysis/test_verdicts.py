from collections import Counter
from statistics import median

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.drift.scenarios import HEALTHY, SCENARIOS, chain, flat, ramp, step
from ecp_tools.analysis.verdicts import Criteria, Judgement, SessionScores, Verdict, judge_fleet

ALONE = Criteria(fleet_correction=False)


def series(scores, size=50):
    return SessionScores([size] * len(scores), scores)


def judge(scores, size=50, **criteria):
    (judgement,) = judge_fleet([series(scores, size)], Criteria(**criteria))
    return judgement


def simulate(name, runs=100):
    return judge_fleet([chain(SCENARIOS[name], seed) for seed in range(runs)], ALONE)


@pytest.mark.parametrize(
    ("scores", "verdict"),
    [
        pytest.param([], "insufficient_data", id="no sessions"),
        pytest.param([1.0, 0.1], "insufficient_data", id="two sessions"),
        pytest.param(ramp(0.94, 0.71, 30), "degrading", id="ramp"),
        pytest.param(step(0.92, 0.72, last=3), "degrading", id="step"),
        pytest.param([0.95, 0.8, 0.6], "degrading", id="short and steep"),
        pytest.param(step(0.95, 0.0, last=1), "watch", id="outage just now"),
        pytest.param(step(0.95, 0.0, last=1, sessions=5), "watch", id="short, with an outage"),
        pytest.param(flat(0.92, 42) + flat(0.7, 8) + flat(0.92, 10), "recovered", id="dip"),
        pytest.param(flat(0.92, 40) + flat(0.5, 10) + flat(0.8, 10), "degrading", id="half mended"),
        pytest.param(ramp(0.71, 0.94, 30), "improving", id="rising ramp"),
        pytest.param([0.6, 0.8, 0.95], "improving", id="short and rising"),
        pytest.param([0.92, 0.9, 0.91], "stable", id="short and flat"),
        pytest.param(flat(0.92, 30) + flat(0.0, 1) + flat(0.92, 29), "stable", id="old outage"),
        pytest.param(flat(0.0, 1) + flat(0.92, 29), "stable", id="outage first"),
    ],
)
def test_verdict(scores, verdict):
    judgement = judge(scores)
    assert judgement.verdict == verdict
    assert (judgement.shift is None) == (verdict in {"stable", "insufficient_data"})


@pytest.mark.parametrize("score", [0.0, 0.93, 1.0])
@pytest.mark.parametrize("size", [1, 50])
@pytest.mark.parametrize("count", [3, 8, 60])
def test_constant_scores_are_stable(score, size, count):
    assert judge(flat(score, count), size, min_drop=0).verdict is Verdict.STABLE


def test_one_record_sessions_can_show_a_decline():
    judgement = judge(flat(1.0, 40) + (0.0, 0.0, 1.0, 0.0) * 5, size=1)
    assert judgement.verdict is Verdict.DEGRADING
    assert judgement.shift == pytest.approx((40, 1.0, 0.25, 60))


def test_a_short_steep_chain_of_few_records_is_only_watched():
    assert judge([1.0, 0.75, 0.5], size=4).verdict is Verdict.WATCH


@pytest.mark.parametrize(
    ("scores", "shift"),
    [
        (step(0.9, 0.7, last=10), (50, 0.9, 0.7, 60)),
        (step(0.7, 0.9, last=10), (50, 0.7, 0.9, 60)),
        (step(0.95, 0.0, last=1), (59, 0.95, 0.0, 60)),
        (flat(0.9, 42) + flat(0.6, 8) + flat(0.9, 10), (42, 0.9, 0.6, 50)),
        (flat(0.0, 1) + step(0.9, 0.8, last=20), (41, 0.9, 0.8, 61)),
    ],
)
def test_shift_says_where_and_how_far(scores, shift):
    assert judge(scores).shift == pytest.approx(shift)


def test_a_drop_under_the_minimum_does_not_count_however_certain():
    scores = step(0.92, 0.905, last=20)
    assert judge(scores, size=100_000).verdict is Verdict.STABLE
    assert judge(scores, size=100_000, min_drop=0.01).verdict is Verdict.DEGRADING


@pytest.mark.parametrize("scores", [step(0.92, 0.84, last=5), [0.95, 0.85, 0.75]])
def test_alpha_sets_how_much_evidence_is_needed(scores):
    assert judge(scores, size=100).verdict is Verdict.DEGRADING
    assert judge(scores, size=100, alpha=1e-9).verdict is not Verdict.DEGRADING


def test_the_fleet_correction_turns_weak_evidence_into_a_watch():
    weak = next(
        candidate
        for candidate in (chain(SCENARIOS["step_10_last5"], seed) for seed in range(100))
        if 0.001 < judge_fleet([candidate], ALONE)[0].p_value < 0.01
    )
    fleet = [weak, series(step(0.9, 0.5, last=10)), *[series(flat(0.9, 60))] * 48]
    corrected, alone = judge_fleet(fleet, Criteria()), judge_fleet(fleet, ALONE)
    assert [judgement.verdict for judgement in corrected[:3]] == ["watch", "degrading", "stable"]
    assert alone[0] == corrected[0]._replace(verdict=Verdict.DEGRADING)


def test_judgements_keep_the_order_of_the_fleet():
    fleet = [series([0.9]), series(ramp(0.9, 0.5, 20)), series([0.9] * 4), series(ramp(0.5, 1, 9))]
    verdicts = [judgement.verdict for judgement in judge_fleet(fleet, Criteria())]
    assert verdicts == ["insufficient_data", "degrading", "stable", "improving"]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([1.0], Judgement(Verdict.INSUFFICIENT_DATA, None, None)),
        ([1.0, 0.5], Judgement(Verdict.DEGRADING, None, (1, 1.0, 0.5, 2))),
        ([1.0, 0.75], Judgement(Verdict.STABLE, None, None)),
        ([0.5, 1.0], Judgement(Verdict.IMPROVING, None, (1, 0.5, 1.0, 2))),
    ],
)
def test_max_decline_replaces_the_test_with_a_limit_on_the_slope(scores, expected):
    assert judge(scores, max_decline=0.25) == expected


def test_a_window_of_100_000_sessions():
    wobble = [score + 0.02 * (-1) ** index for index, score in enumerate(flat(0.9, 99_000))]
    judgement = judge([*wobble, *flat(0.7, 1000)])
    assert judgement.verdict is Verdict.DEGRADING
    assert judgement.shift.at == 99_000


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    st.lists(st.tuples(st.integers(1, 10**9), st.floats(0, 1)), max_size=30),
    st.sampled_from([Criteria(), Criteria(alpha=0.5, min_drop=0), Criteria(max_decline=0)]),
)
def test_any_series_gets_a_coherent_judgement(sessions, criteria):
    sizes, scores = [size for size, _ in sessions], [score for _, score in sessions]
    ((_, p_value, shift),) = judge_fleet([SessionScores(sizes, scores)], criteria)
    assert p_value is None or 0 <= p_value <= 1
    if shift:
        assert 0 < shift.at < shift.until <= len(sessions)
        assert 0 <= shift.before <= 1
        assert 0 <= shift.after <= 1


def test_healthy_agents_rarely_raise_an_alarm():
    verdicts = Counter(each.verdict for case in HEALTHY for each in simulate(case.name))
    assert verdicts[Verdict.DEGRADING] <= 0.015 * verdicts.total()


@pytest.mark.parametrize(
    ("name", "verdict", "at_least"),
    [
        ("spec_example", "degrading", 99),
        ("step_10_last5", "degrading", 75),
        ("heavy_tailed_step", "degrading", 75),
        ("old_outage_then_step", "degrading", 95),
        ("recovered", "recovered", 90),
        ("improving", "improving", 95),
    ],
)
def test_noisy_changes_are_found(name, verdict, at_least):
    assert sum(judgement.verdict == verdict for judgement in simulate(name)) >= at_least


def test_a_noisy_step_is_dated_well():
    shifts = [judgement.shift for judgement in simulate("step_10_mid") if judgement.shift]
    assert median(abs(shift.at - 30) for shift in shifts) <= 1
