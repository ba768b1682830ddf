"""Tests a change of level against the noise that the same days show.

A day's mean scatters for three reasons: the luck of its records, luck that the whole day shares,
and a slow swing that lasts for days. A short history cannot tell their sizes. So the test is made
under several models of noise, and each p-value counts by how well its model fits.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from ecp_tools.analysis.series import Observation, mean, records_in, typical_records
from ecp_tools.analysis.stats import quick_t_tail, weighted_mean
from ecp_tools.model.metrics import Scale

_USUAL_MEMORY, _LONG_MEMORY = 0.8, 0.95
# For each size and memory of a swing, its prior probability.
_SWING_PRIORS = {
    (0.0, _USUAL_MEMORY): 0.72,
    (0.1, _USUAL_MEMORY): 0.12,
    (0.3, _USUAL_MEMORY): 0.1,
    (0.8, _USUAL_MEMORY): 0.05,
    (2.5, _USUAL_MEMORY): 0.005,
    (10.0, _USUAL_MEMORY): 0.001,
    (0.5, _LONG_MEMORY): 0.004,
}
_SHARED_LUCK_PRIORS = {0.1: 0.6, 0.8: 0.4}
# Failures that come in bursts have a far longer tail than independent ones.
_TAIL_OF_BURSTS = 4
# Most scores crowd at one end of their range, so the mean of a few has a long tail too.
_TAIL_OF_SCORES = 1
# How much the expected variance weighs against the scatter that the days show.
_DAYS_A_GUESS_IS_WORTH, _DAYS_A_COUNT_IS_WORTH = 2, 6


class NoiseModel(NamedTuple):
    """The makeup of the noise, in units of the variance of a typical day's luck."""

    shared_luck: float
    """The part of a typical day's luck that more records would not average out."""
    swing: float
    memory: float = _USUAL_MEMORY
    """The share of a swing that is left on the next day."""

    def luck(self, records: int, typical: int) -> float:
        """Return the variance of the luck of a day with so many records."""
        return self.shared_luck + (1 - self.shared_luck) * typical / records


class Noise(NamedTuple):
    """A model of noise, scaled to a series."""

    model: NoiseModel
    typical_records: int
    unit_variance: float

    def misfit(self, days: Sequence[Observation], shape: Sequence[float]) -> float:
        """Return the squared residuals that a rise of some shape leaves, beside this noise."""
        return _regress(days, shape, self.model, self.typical_records).squared_residuals

    def variance_of_mean(self, days: Sequence[Observation]) -> float:
        """Return the variance of the mean of some days in a row."""
        luck = math.fsum(
            [day.records**2 * self.model.luck(day.records, self.typical_records) for day in days]
        )
        swing = self.model.swing * swing_inflation(len(days), self.model.memory) / len(days)
        return self.unit_variance * (luck / records_in(days) ** 2 + swing)


class Significance(NamedTuple):
    """The chance that noise alone gives such a rise, with the rise and noise that fit best."""

    p_value: float
    rise: float
    noise: Noise


class _Fit(NamedTuple):
    """A regression on a constant and a shape. Variances are in the model's units."""

    rise: float
    rise_variance: float
    squared_residuals: float
    log_determinant: float


def significance(days: Sequence[Observation], shape: Sequence[float], scale: Scale) -> Significance:
    """Test whether the days follow `shape`, which gives each a value from 0 to 1."""
    typical = typical_records(days)
    # No real agent is steadier from day to day than a fraction of the rise that matters.
    expected_variance = scale.record_variance(mean(days)) / typical + (scale.min_rise / 3) ** 2
    trust = _DAYS_A_GUESS_IS_WORTH if scale.is_amount else _DAYS_A_COUNT_IS_WORTH
    freedom = len(days) - 2 + trust
    skew, least_variance = (1.0, 0.0) if scale.is_amount else _known_of_counts(days, shape, scale)
    changed_records = sum(day.records * share for day, share in zip(days, shape, strict=True))
    long_tail = 1 + _TAIL_OF_SCORES / math.sqrt(changed_records) * (scale.kind == "difference")
    results, log_weights = [], []
    # More traffic averages luck out, but does not calm a swing.
    swing_unit = max(1.0, scale.min_rise**2 / expected_variance)
    for shared_luck, (swing, memory) in product(_SHARED_LUCK_PRIORS, _SWING_PRIORS):
        prior = _SHARED_LUCK_PRIORS[shared_luck] * _SWING_PRIORS[swing, memory]
        model = NoiseModel(shared_luck, swing * swing_unit, memory)
        fit = _regress(days, shape, model, typical)
        variance = (fit.squared_residuals + trust * expected_variance) / freedom
        burstiness = max(0.0, 1 - expected_variance / variance)
        rise_variance = max(variance * fit.rise_variance, least_variance)
        rise_variance *= skew ** (1 + _TAIL_OF_BURSTS * burstiness) * long_tail
        p_value = quick_t_tail(max(0.0, fit.rise) / math.sqrt(rise_variance), freedom)
        results.append(Significance(p_value, fit.rise, Noise(model, typical, variance)))
        misfit = fit.log_determinant + freedom * math.log(variance)
        log_weights.append(math.log(prior) - misfit / 2)
    best = max(log_weights)
    weights = [math.exp(log_weight - best) for log_weight in log_weights]
    p_value = weighted_mean(weights, [result.p_value for result in results])
    return results[log_weights.index(best)]._replace(p_value=p_value)


@cache
def swing_inflation(days: int, memory: float = _USUAL_MEMORY) -> float:
    """Return how much more the mean of some days in a row varies by a swing than by equal luck."""
    fading = (1 - memory**days) / (days * (1 - memory))
    return 1 + 2 * memory / (1 - memory) * (1 - fading)


def _known_of_counts(
    days: Sequence[Observation], shape: Sequence[float], scale: Scale
) -> tuple[float, float]:
    """Return how much more a record varies on the way up, and the least variance of the rise."""
    level = mean(days)
    changed = [day.records * share for day, share in zip(days, shape, strict=True)]
    changed_level = weighted_mean(changed, [day.value for day in days])
    # The variance a third of the way up makes the test agree with a likelihood ratio.
    on_the_way = scale.record_variance(level + (changed_level - level) / 3)
    spread = sum(changed) * (weighted_mean(changed, shape) - sum(changed) / records_in(days))
    variance = scale.record_variance(level)
    return max(1.0, on_the_way / variance), variance / spread


def _regress(
    days: Sequence[Observation], shape: Sequence[float], model: NoiseModel, typical: int
) -> _Fit:
    """Fit by generalised least squares, with a Kalman filter that takes the swing out.

    The filter runs on three columns at once: the constant c, the shape x and the values y. Names
    of two letters are the sums of their products.
    """
    swing_c = swing_x = swing_y = cc = cx = cy = xx = xy = yy = log_determinant = 0.0
    uncertainty, memory, origin = model.swing, model.memory, days[0].value
    fresh_swing = model.swing * (1 - memory**2)
    for day, share in zip(days, shape, strict=True):
        variance = uncertainty + model.luck(day.records, typical)
        c, x, y = 1 - swing_c, share - swing_x, day.value - origin - swing_y
        cc += c * c / variance
        cx += c * x / variance
        cy += c * y / variance
        xx += x * x / variance
        xy += x * y / variance
        yy += y * y / variance
        log_determinant += math.log(variance)
        gain = uncertainty / variance
        swing_c = memory * (swing_c + gain * c)
        swing_x = memory * (swing_x + gain * x)
        swing_y = memory * (swing_y + gain * y)
        uncertainty = memory**2 * uncertainty * (1 - gain) + fresh_swing
    xx, xy, yy = xx - cx * cx / cc, xy - cx * cy / cc, yy - cy * cy / cc
    return _Fit(xy / xx, 1 / xx, max(0.0, yy - xy * xy / xx), log_determinant + math.log(cc * xx))
