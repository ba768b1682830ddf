"""The detectors under comparison. Each says whether one agent is degrading."""

from collections.abc import Callable

from otava.analysis import compute_change_points
from scipy import stats

from ecp_tools.analysis.trends.regression import slope
from ecp_tools.analysis.trends.verdicts import STEEP_DECLINE, Criteria, Series, Verdict, judge_fleet

_ALPHA = Criteria().alpha


def ecp_drift(series: Series) -> bool:
    """The gate of `ecp drift`, with its defaults."""
    (judgement,) = judge_fleet([series], Criteria())
    return judgement.verdict is Verdict.DEGRADING


def steep_slope(series: Series) -> bool:
    """A slope under -0.05 over the last 10 sessions."""
    return (slope(series.scores[-10:]) or 0.0) < -STEEP_DECLINE


def t_test(series: Series) -> bool:
    """A one-sided t-test on the least-squares slope."""
    result = stats.linregress(range(len(series.scores)), series.scores, alternative="less")
    return bool(result.pvalue < _ALPHA)


def mann_kendall(series: Series) -> bool:
    """A one-sided test of Kendall's tau between score and time, corrected for ties."""
    result = stats.kendalltau(range(len(series.scores)), series.scores, alternative="less")
    return bool(result.pvalue < _ALPHA)


def otava(series: Series) -> bool:
    """Apache Otava with its defaults. Only its latest change counts, so a mended dip passes."""
    changes, _ = compute_change_points(list(series.scores))
    latest = max(changes, key=lambda change: change.index, default=None)
    return latest is not None and bool(latest.stats.mean_2 < latest.stats.mean_1)


DETECTORS: dict[str, Callable[[Series], bool]] = {
    "ecp drift": ecp_drift,
    "-0.05 rule": steep_slope,
    "t-test": t_test,
    "Mann-Kendall": mann_kendall,
    "Otava": otava,
}
