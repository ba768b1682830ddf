"""Decides whether a level that rose has returned to its baseline."""

import math
from collections.abc import Sequence

from ecp_tools.monitoring.history import WINDOWS
from ecp_tools.monitoring.noise import Noise
from ecp_tools.monitoring.outages import USUAL_DAYS, without_worst_days
from ecp_tools.monitoring.series import BAD_DAYS_FOR_ALARM, Observation, Scale, mean, records_in

_CLEAR_DEVIATIONS = 3.9
_DAYS_TO_SPARE_THE_WORST = 7
_MOST_EXTRA_NOISE = 1.5
"""A higher rate scatters more than its baseline did, but not all of its noise grows with it."""


def recovered_days(risen: Sequence[Observation], before: float, noise: Noise, scale: Scale) -> int:
    """Count the latest days that are back at `before` and clearly better than those they follow."""
    for window in WINDOWS:
        if window > min(USUAL_DAYS, len(risen) - BAD_DAYS_FOR_ALARM):
            break
        latest, earlier = risen[-window:], risen[-window - USUAL_DAYS : -window]
        if mean(latest) - before < scale.min_rise and _is_better(
            latest, earlier, before, noise, scale
        ):
            return window
    # A false alarm leaves no worse level to be clearly better than.
    if len(risen) >= USUAL_DAYS + BAD_DAYS_FOR_ALARM:
        return USUAL_DAYS if mean(risen[-USUAL_DAYS:]) - before < scale.min_rise / 3 else 0
    return 0


def _is_better(
    latest: Sequence[Observation],
    earlier: Sequence[Observation],
    before: float,
    noise: Noise,
    scale: Scale,
) -> bool:
    if len(earlier) >= _DAYS_TO_SPARE_THE_WORST:
        earlier = without_worst_days(earlier)
    better, worse = mean(latest), mean(earlier)
    variance = noise.variance_of_mean(latest) + noise.variance_of_mean(earlier)
    if scale.is_rate:
        halfway = scale.record_variance((better + worse) / 2)
        counting = halfway * (1 / records_in(latest) + 1 / records_in(earlier))
        variance = max(
            counting, variance * min(_MOST_EXTRA_NOISE, halfway / scale.record_variance(before))
        )
    return worse - better >= _CLEAR_DEVIATIONS * math.sqrt(variance)
