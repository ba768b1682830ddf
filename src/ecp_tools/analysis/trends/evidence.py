"""Tests whether a failure rate has risen and stayed up.

A rise in failures is a fall in delivery. Given mirrored rates, the same tests find an improvement.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ecp_tools.analysis.trends.regression import slope, slope_p_value
from ecp_tools.analysis.trends.significance import harmonic_mean, normal_tail
from ecp_tools.analysis.trends.steps import MIN_STRETCH, Step, find_step, plain_step
from ecp_tools.analysis.trends.weighting import Sample, weighted_mean

# The slope gets the larger share, since the step test is only needed where it is far the stronger.
_SLOPE_WEIGHT, _STEP_WEIGHT = 2, 1
# A dip fits neither a slope nor a step well, so a hint of either is reason to look for its end.
_HINT = 0.2
# Each dip costs a pass over the chain, so their number is bounded to keep the time linear.
_MAX_DIPS = 10
_MIN_FREEDOM_FOR_DISPERSION = 10


class Dip(NamedTuple):
    """A rise in failures that ended; `until` is the index of the first session after it."""

    start: Step
    until: int


class Evidence(NamedTuple):
    """The case for a lasting rise. Its steps are placed by index in the whole series."""

    p_value: float
    step: Step | None
    """Where the rate rose, if it did so significantly."""
    dip: Dip | None
    """The latest dip that was set aside."""


def find_lasting_rise(sample: Sample, alpha: float, min_rise: float) -> Evidence:
    """Test for a slope or a step, setting aside any rise that a significant rebound follows."""
    dips: list[Dip] = []
    step, p_value = _test_slope_and_step(sample, min_rise)
    while step and p_value < max(alpha, _HINT) and len(dips) < _MAX_DIPS:
        end = _find_rebound(sample, step.at, alpha, min_rise)
        if end is None:
            break
        depth = weighted_mean(sample.weights[step.at : end], sample.rates[step.at : end])
        dips.append(Dip(Step(sample.indexes[step.at], step.before, depth), sample.indexes[end]))
        sample = sample.without(step.at, end)
        step, p_value = _test_slope_and_step(sample, min_rise)
    latest_dip = max(dips, key=lambda dip: dip.until, default=None)
    if p_value >= alpha:
        return Evidence(p_value, None, latest_dip)
    # Small sessions can tilt the slope although no weighted split rises enough.
    step = step or plain_step(sample.rates, MIN_STRETCH)
    return Evidence(p_value, step._replace(at=sample.indexes[step.at]), latest_dip)


def rises_steeply(rates: Sequence[float], steep: float, min_rise: float) -> bool:
    """Say whether a short chain rises steeply, and half as steeply without its worst session."""
    others = list(rates)
    others.remove(max(rates))
    rise, rise_of_others = slope(rates) or 0.0, slope(others) or 0.0
    return rise > steep and rise_of_others > steep / 2 and rise * (len(rates) - 1) >= min_rise


def trend_p_value(sizes: Sequence[int], rates: Sequence[float], dispersion: float = 1.0) -> float:
    """Test for a rising rate by Cochran-Armitage, which needs no scatter between sessions."""
    return (
        normal_tail(z / math.sqrt(dispersion)) if (z := _trend_z(sizes, rates)) is not None else 1.0
    )


def shared_dispersion(chains: Iterable[tuple[Sequence[int], Sequence[float]]]) -> float:
    """Return how many times more short chains scatter around their trends than luck explains.

    One short chain cannot show that, but a fleet of them can.
    """
    chi_square, freedom = 0.0, 0
    for sizes, rates in chains:
        if (z := _trend_z(sizes, rates)) is not None:
            pooled = weighted_mean(sizes, rates)
            scatter = sum(sizes) * weighted_mean(sizes, [(rate - pooled) ** 2 for rate in rates])
            chi_square += scatter / (pooled * (1 - pooled)) - z * z
            freedom += len(sizes) - 2
    return max(1.0, chi_square / freedom) if freedom >= _MIN_FREEDOM_FOR_DISPERSION else 1.0


def _trend_z(sizes: Sequence[int], rates: Sequence[float]) -> float | None:
    """Return the Cochran-Armitage statistic, or None if all records are alike."""
    pooled, middle = weighted_mean(sizes, rates), weighted_mean(sizes, range(len(sizes)))
    moment = spread = 0.0
    for index, (size, rate) in enumerate(zip(sizes, rates, strict=True)):
        moment += size * (index - middle) * (rate - pooled)
        spread += size * (index - middle) ** 2
    variance = pooled * (1 - pooled) * spread
    return moment / math.sqrt(variance) if variance > 0 else None


def _test_slope_and_step(sample: Sample, min_rise: float) -> tuple[Step | None, float]:
    freedom = len(sample.rates) - 2
    step, p_step = find_step(sample.weights, sample.rates, min_rise=min_rise, freedom=freedom)
    p_slope = slope_p_value(sample.rates, min_rise)
    return step, harmonic_mean((p_slope, p_step), (_SLOPE_WEIGHT, _STEP_WEIGHT))


def _find_rebound(sample: Sample, start: int, alpha: float, min_rise: float) -> int | None:
    """Return the position after `start` at which the rate fell again significantly, if any."""
    since = sample.without(0, start).mirrored()
    freedom = len(sample.rates) - 2
    rebound, p_value = find_step(
        since.weights, since.rates, min_rise=min_rise, freedom=freedom, min_before=1
    )
    # A false rebound would hide a real decline, so it must clear a higher bar.
    return start + rebound.at if rebound and p_value < alpha / 2 else None
