"""The detectors under comparison. Each says whether one agent is degrading."""

from collections.abc import Callable

from otava.analysis import compute_change_points
from scipy import stats

from ecp_tools.analysis.replay import replay
from ecp_tools.analysis.series import Observation
from ecp_tools.analysis.stats import slope
from ecp_tools.analysis.verdicts import STEEP_DECLINE, Criteria, SessionScores, Verdict, judge_fleet
from ecp_tools.model.metrics import DELIVERY, SUCCESS

_ALPHA = Criteria().alpha


def drift_test(series: SessionScores) -> bool:
    """The test of `ecp drift`, with its defaults."""
    (judgement,) = judge_fleet([series], Criteria())
    return judgement.verdict is Verdict.DEGRADING


def has_open_alarm(series: SessionScores) -> bool:
    """The alarm of `ecp monitor`, with each session on a day of its own."""
    assert SUCCESS.scale == DELIVERY.scale, "a series may be of either"
    sessions = enumerate(zip(series.sizes, series.scores, strict=True))
    days = [Observation(day, size, 1 - score) for day, (size, score) in sessions]
    return any(rise.cleared is None for rise in replay(days, DELIVERY.scale).rises)


def ecp_drift(series: SessionScores) -> bool:
    """The whole gate of `ecp drift`."""
    return drift_test(series) or has_open_alarm(series)


def steep_slope(series: SessionScores) -> bool:
    """A slope under -0.05 over the last 10 sessions."""
    return (slope(series.scores[-10:]) or 0.0) < -STEEP_DECLINE


def t_test(series: SessionScores) -> bool:
    """A one-sided t-test on the least-squares slope."""
    result = stats.linregress(range(len(series.scores)), series.scores, alternative="less")
    return bool(result.pvalue < _ALPHA)


def mann_kendall(series: SessionScores) -> bool:
    """A one-sided test of Kendall's tau between score and time, corrected for ties."""
    result = stats.kendalltau(range(len(series.scores)), series.scores, alternative="less")
    return bool(result.pvalue < _ALPHA)


def otava(series: SessionScores) -> bool:
    """Apache Otava with its defaults. Only its latest change counts, so a mended dip passes."""
    changes, _ = compute_change_points(list(series.scores))
    latest = max(changes, key=lambda change: change.index, default=None)
    return latest is not None and bool(latest.stats.mean_2 < latest.stats.mean_1)


DETECTORS: dict[str, Callable[[SessionScores], bool]] = {
    "ecp drift": ecp_drift,
    "its test": drift_test,
    "-0.05 rule": steep_slope,
    "t-test": t_test,
    "Mann-Kendall": mann_kendall,
    "Otava": otava,
}
