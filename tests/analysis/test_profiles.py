import pytest

import ecp_tools
from ecp_tools import AgentBehavioralProfile, SessionBehavioralSnapshot, get_reliable_agents
from tests.support import FLEET, START, history, record, write


def profile(scores, name="bot", deltas=None, **options):
    pairs = enumerate(zip(scores, deltas or [None] * len(scores), strict=True))
    snapshots = [SessionBehavioralSnapshot(f"s{n}", n, score, delta) for n, (score, delta) in pairs]
    return AgentBehavioralProfile(name, snapshots, **options)


def test_a_profile_without_history():
    empty = AgentBehavioralProfile("new")
    assert (empty.delivery_trend, empty.calibration_trend, empty.avg_delivery_score) == (None,) * 3
    assert (empty.is_degrading, get_reliable_agents([empty], min_delivery=0)) == (False, [])
    assert empty.snapshots is not AgentBehavioralProfile("other").snapshots


def test_only_the_newest_sessions_are_kept():
    kept = profile([0.1, 0.2, 0.3], window_sessions=2)
    kept.record_session(SessionBehavioralSnapshot("newest", 9, 0.5, None))
    assert [snapshot.session_id for snapshot in kept.snapshots] == ["s2", "newest"]
    assert (kept.avg_delivery_score, kept.delivery_trend) == pytest.approx((0.4, 0.2))


@pytest.mark.parametrize(
    ("scores", "is_degrading"),
    [([1.0], False), ([1.0, 0.95, 0.9], False), ([1.0, 0.94, 0.88], True)],
)
def test_degrading_means_below_the_threshold(scores, is_degrading):
    assert profile(scores).is_degrading is is_degrading


def test_the_calibration_trend_is_per_session_even_across_unknown_values():
    assert profile([1, 1, 1], deltas=[0.1, None, 0.3]).calibration_trend == pytest.approx(0.1)
    assert profile([1, 1], deltas=[0.1, None]).calibration_trend is None


def test_reliable_agents_come_best_first():
    fleet = [profile([0.7, 0.9], "edge"), profile([0.79], "poor"), profile([0.95], "best")]
    assert [each.agent_id for each in get_reliable_agents(fleet)] == ["best", "edge"]


@pytest.mark.parametrize(
    "change",
    [
        {"delivery_score": 1.1},
        {"delivery_score": float("nan")},
        {"delivery_score": "1"},
        {"calibration_delta": -0.1},
        {"timestamp": START},
        {"avg_latency_ms": float("inf")},
        {"tool_call_count": 1.5},
        {"error_count": True},
    ],
    ids=str,
)
def test_values_out_of_range_are_refused_by_name(change):
    sound = {"session_id": "s", "timestamp": 1, "delivery_score": 1, "calibration_delta": None}
    with pytest.raises(ValueError, match=next(iter(change))):
        SessionBehavioralSnapshot(**sound | change)


def test_a_snapshot_from_our_summary(tmp_path):
    records = [
        record(0, confidence=0.9, latency_ms=100),
        record(1, action="tool_call", confidence=0.7, latency_ms=300, flags=["error"]),
        record(2, flags=["hedged"]),
    ]
    (summary,) = ecp_tools.summarize(write(tmp_path / "log", records)).summaries
    assert SessionBehavioralSnapshot.from_summary(summary) == SessionBehavioralSnapshot(
        summary.id, START / 1000 + 2, 0.666667, 0.3, 200, 1, 1
    )


def test_another_writers_summary_has_no_calibration(tmp_path):
    (loaded,) = ecp_tools.load_profiles(write(tmp_path / "log", history([10]))).values()
    (snapshot,) = loaded.snapshots
    assert (snapshot.delivery_score, snapshot.calibration_delta, snapshot.tool_call_count) == (
        0.9,
        None,
        None,
    )


def test_profiles_are_the_same_from_a_ledger_and_from_records(tmp_path):
    ecp_tools.summarize(FLEET, ledger=tmp_path / "ledger")
    profiles = ecp_tools.load_profiles(FLEET)
    assert profiles == ecp_tools.load_profiles(tmp_path / "ledger")
    assert [each.agent_id for each in get_reliable_agents(profiles)] == [
        "code-reviewer",
        "researcher",
    ]


def test_a_snapshot_has_no_latency_that_includes_calls_that_failed_at_the_provider():
    served = record(0, model="a", latency_ms=1000)
    timed_out = record(1, model="b", latency_ms=30_000, flags=["provider_error"])
    for records, latency in (([served], 1000), ([served, timed_out], None)):
        (snapshot,) = ecp_tools.load_profiles(records)["bot"].snapshots
        assert snapshot.avg_latency_ms == latency
