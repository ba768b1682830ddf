"""Tests whether the failure rate of some sessions has risen and stayed up.

A rise in failures is a fall in delivery. Given mirrored rates, the same tests find an improvement.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple, Self

from ecp_tools.analysis import stats
from ecp_tools.analysis.changes import step_fits
from ecp_tools.analysis.stats import weighted_mean

_OUTLIER_RATIO = 2.25
_MIN_STRETCH = 3

# Sessions that scatter less than independent records would are mostly just lucky.
_MIN_DISPERSION = 0.9
# Longer runs in the residuals come from a change of some other shape, and not from noise.
_MAX_AUTOCORRELATION = 0.4
_EDGE = 1e-9

# The slope gets the larger share, since the step test is only needed where it is far the stronger.
_SLOPE_WEIGHT, _STEP_WEIGHT = 2, 1
# A dip fits neither a slope nor a step well, so a hint of either is reason to look for its end.
_HINT = 0.2
# Each dip costs a pass over the chain, so their number is bounded to keep the time linear.
_MAX_DIPS = 10
_MIN_FREEDOM_FOR_DISPERSION = 10


class Sample(NamedTuple):
    """The sessions that a test sees, oldest first."""

    indexes: list[int]
    """Where each session stands in the whole series."""
    weights: list[float]
    rates: list[float]
    series_length: int

    def without(self, start: int, stop: int) -> Self:
        """Return the sample with the sessions `start:stop` left out."""
        return self._replace(
            indexes=self.indexes[:start] + self.indexes[stop:],
            weights=self.weights[:start] + self.weights[stop:],
            rates=self.rates[:start] + self.rates[stop:],
        )

    def rate_of(self, start: int, stop: int) -> float:
        """Return the mean rate of the sessions `start:stop`."""
        return weighted_mean(self.weights[start:stop], self.rates[start:stop])

    def mirrored(self) -> Self:
        """Return the sample with failure and success swapped, so that a fall becomes a rise."""
        return self._replace(rates=[1 - rate for rate in self.rates])


def weigh(sizes: Sequence[int], rates: Sequence[float]) -> Sample:
    """Leave out a lone outlier, so that one outage is no trend, and weigh the other sessions."""
    length = len(sizes)
    indexes, sizes, rates = list(range(length)), list(sizes), list(rates)
    if (outlier := _lone_outlier(sizes, rates)) is not None:
        del indexes[outlier], sizes[outlier], rates[outlier]
    return Sample(
        indexes, effective_sizes(sizes, stats.overdispersion(sizes, rates)), rates, length
    )


def effective_sizes(sizes: Sequence[int], correlation: float) -> list[float]:
    """Return how many independent records each session is worth."""
    return [size / (1 + (size - 1) * correlation) for size in sizes]


def _lone_outlier(sizes: list[int], rates: list[float]) -> int | None:
    """Find the session, if any, that is far more surprising than every other."""
    total, pooled = sum(sizes), weighted_mean(sizes, rates)
    sessions = list(zip(sizes, rates, strict=True))
    # The divisor allows for a large session having pulled the pooled rate towards itself.
    surprises = [(rate - pooled) ** 2 * size / (total - size) for size, rate in sessions]
    suspect = surprises.index(max(surprises))
    usual = (pooled * total - sizes[suspect] * rates[suspect]) / (total - sizes[suspect])
    distances = [abs(rate - usual) * math.sqrt(size) for size, rate in sessions]
    distance = distances.pop(suspect)
    return suspect if distance > _OUTLIER_RATIO * max(distances) else None


class Step(NamedTuple):
    """A change of rate in the sessions `at:until`."""

    at: int
    before: float
    after: float
    until: int

    def mirrored(self) -> Self:
        """Restate a rise in failures as a fall in delivery."""
        return self._replace(before=1 - self.before, after=1 - self.after)


def _test_steps(
    sample: Sample, min_rise: float, freedom: int, min_before: int = _MIN_STRETCH
) -> tuple[Step | None, float]:
    """Return the likeliest rise of at least `min_rise`, and the p-value for there being one."""
    weights, rates = sample.weights, sample.rates
    splits = range(min_before, len(rates) - _MIN_STRETCH + 1)
    strengths = _strengths(weights, rates, splits, min_rise)
    if not strengths:
        return None, 1.0
    at = max(strengths, key=strengths.__getitem__)
    step = Step(at, sample.rate_of(0, at), sample.rate_of(at, len(rates)), len(rates))
    memory = _autocorrelation(sample, step)
    discount = math.sqrt((1 - memory) / (1 + memory))
    p_values = [
        stats.quick_t_tail(strengths[split] * discount, freedom) if split in strengths else 1.0
        for split in splits
    ]
    # Recent splits get more of the weight: they have the least data, and they are the news.
    recency = [1 / math.sqrt(len(rates) - split) for split in splits]
    return step, stats.harmonic_mean(p_values, recency)


def plain_step(rates: Sequence[float], min_stretch: int = 1) -> Step:
    """Return the rise that fits best by least squares, with no weights and no test."""
    count = len(rates)
    fits = step_fits([1] * count, rates, range(min_stretch, count - min_stretch + 1))
    at = max(fits, key=fits.__getitem__)
    return Step(at, math.fsum(rates[:at]) / at, math.fsum(rates[at:]) / (count - at), count)


def _strengths(
    weights: Sequence[float], rates: Sequence[float], splits: range, min_rise: float
) -> dict[int, float]:
    """Give a t statistic, from the binomial likelihood ratio, to each split that rises enough."""
    weighted = list(map(mul, weights, rates))
    # Running sums make each split cost the same, however long the chain.
    weight = list(accumulate(weights, initial=0.0))
    first = list(accumulate(weighted, initial=0.0))
    second = list(accumulate(map(mul, weighted, rates), initial=0.0))
    unsplit, _ = _fit(weight[-1], first[-1], second[-1])
    strengths = {}
    for at in splits:
        weight_after, first_after = weight[-1] - weight[at], first[-1] - first[at]
        rise = first_after / weight_after - first[at] / weight[at]
        if rise <= 0 or rise < min_rise:
            continue
        fit_before, scatter_before = _fit(weight[at], first[at], second[at])
        fit_after, scatter_after = _fit(weight_after, first_after, second[-1] - second[at])
        dispersion = max(_MIN_DISPERSION, (scatter_before + scatter_after) / (len(rates) - 2))
        strengths[at] = math.sqrt(2 * max(0.0, fit_before + fit_after - unsplit) / dispersion)
    return strengths


def _fit(weight: float, first: float, second: float) -> tuple[float, float]:
    """Return the log-likelihood and Pearson's chi-square of one rate for a stretch of sessions.

    The arguments are its weighted sums: of 1, of the rates and of their squares.
    """
    rate = first / weight
    if not _EDGE < rate < 1 - _EDGE:
        return 0.0, 0.0
    log_likelihood = first * math.log(rate) + (weight - first) * math.log1p(-rate)
    return log_likelihood, (second - first * rate) / (rate * (1 - rate))


def _autocorrelation(sample: Sample, step: Step) -> float:
    """Estimate how much of a session's luck carries over to the next, once the step is removed."""
    fitted = [step.before] * step.at + [step.after] * (len(sample.rates) - step.at)
    residuals = [
        (rate - mean) * math.sqrt(weight / max(_EDGE, mean * (1 - mean)))
        for weight, rate, mean in zip(sample.weights, sample.rates, fitted, strict=True)
    ]
    scatter = max(_MIN_DISPERSION * len(residuals), math.hypot(*residuals) ** 2)
    carried = sum(one * other for one, other in pairwise(residuals))
    return min(max(0.0, carried / scatter), _MAX_AUTOCORRELATION)


class RiseEvidence(NamedTuple):
    """The case for a lasting rise. Its steps are placed by index in the whole series."""

    p_value: float
    step: Step | None
    """Where the rate rose, if it did so significantly."""
    dip: Step | None = None
    """The latest rise that ended, and was set aside."""


def find_lasting_rise(sample: Sample, alpha: float, min_rise: float) -> RiseEvidence:
    """Test for a slope or a step, setting aside any rise that a significant rebound follows."""
    dips: list[Step] = []
    step, p_value = _test_slope_and_step(sample, min_rise)
    while step and p_value < max(alpha, _HINT) and len(dips) < _MAX_DIPS:
        end = _find_rebound(sample, step.at, alpha, min_rise)
        if end is None:
            break
        depth = sample.rate_of(step.at, end)
        dips.append(Step(sample.indexes[step.at], step.before, depth, sample.indexes[end]))
        sample = sample.without(step.at, end)
        step, p_value = _test_slope_and_step(sample, min_rise)
    latest_dip = max(dips, key=lambda dip: dip.until, default=None)
    if p_value >= alpha:
        return RiseEvidence(p_value, None, latest_dip)
    # Small sessions can tilt the slope although no weighted split rises enough.
    step = step or plain_step(sample.rates, _MIN_STRETCH)
    step = step._replace(at=sample.indexes[step.at], until=sample.series_length)
    return RiseEvidence(p_value, step, latest_dip)


def rises_steeply(rates: Sequence[float], steep: float, min_rise: float) -> bool:
    """Say whether a short chain rises steeply, and half as steeply without its worst session."""
    others = list(rates)
    others.remove(max(rates))
    rise, rise_of_others = stats.slope(rates) or 0.0, stats.slope(others) or 0.0
    return rise > steep and rise_of_others > steep / 2 and rise * (len(rates) - 1) >= min_rise


def trend_p_value(sizes: Sequence[int], rates: Sequence[float], dispersion: float = 1.0) -> float:
    """Test for a rising rate by Cochran-Armitage, which needs no scatter between sessions."""
    z = _trend_z(sizes, rates)
    return 1.0 if z is None else stats.normal_tail(z / math.sqrt(dispersion))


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
    step, p_step = _test_steps(sample, min_rise, freedom=len(sample.rates) - 2)
    p_slope = stats.slope_p_value(sample.rates, min_rise)
    return step, stats.harmonic_mean((p_slope, p_step), (_SLOPE_WEIGHT, _STEP_WEIGHT))


def _find_rebound(sample: Sample, start: int, alpha: float, min_rise: float) -> int | None:
    """Return the position after `start` at which the rate fell again significantly, if any."""
    since = sample.without(0, start).mirrored()
    rebound, p_value = _test_steps(since, min_rise, freedom=len(sample.rates) - 2, min_before=1)
    # A false rebound would hide a real decline, so it must clear a higher bar.
    return start + rebound.at if rebound and p_value < alpha / 2 else None
