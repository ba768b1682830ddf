"""Decides whether a level that rose has moved again, and whether it is back at its baseline."""

import math
from collections.abc import Sequence

from ecp_tools.analysis.monitoring.history import WINDOWS
from ecp_tools.analysis.monitoring.onsets import Baseline
from ecp_tools.analysis.monitoring.outages import USUAL_DAYS, without_worst_days
from ecp_tools.analysis.monitoring.series import (
    BAD_DAYS_FOR_ALARM,
    Observation,
    Scale,
    mean,
    records_in,
)

_CLEAR_DEVIATIONS = 3.9
_DAYS_TO_SPARE_THE_WORST = 7
_MOST_EXTRA_NOISE = 1.5
"""A higher rate scatters more than its baseline did, but not all of its noise grows with it."""


def recovered_days(risen: Sequence[Observation], baseline: Baseline, scale: Scale) -> int:
    """Count the latest days that are back at the baseline, and clearly better than those before."""
    for window in WINDOWS:
        if window > min(USUAL_DAYS, len(risen) - BAD_DAYS_FOR_ALARM):
            break
        latest, earlier = risen[-window:], risen[-window - USUAL_DAYS : -window]
        is_back = mean(latest) - baseline.level < scale.min_rise
        if is_back and is_clearly_worse(earlier, latest, baseline, scale):
            return window
    # A false alarm leaves no worse level to be clearly better than.
    if len(risen) >= USUAL_DAYS + BAD_DAYS_FOR_ALARM:
        return USUAL_DAYS if mean(risen[-USUAL_DAYS:]) - baseline.level < scale.min_rise / 3 else 0
    return 0


def is_clearly_worse(
    days: Sequence[Observation], others: Sequence[Observation], baseline: Baseline, scale: Scale
) -> bool:
    """Say whether some days are worse than others by more than the baseline's noise explains."""
    if len(days) >= _DAYS_TO_SPARE_THE_WORST:
        days = without_worst_days(days)
    worse, better = mean(days), mean(others)
    variance = baseline.noise.variance_of_mean(days) + baseline.noise.variance_of_mean(others)
    if scale.is_rate:
        halfway = scale.record_variance((better + worse) / 2)
        variance *= min(_MOST_EXTRA_NOISE, halfway / scale.record_variance(baseline.level))
        variance = max(variance, halfway * (1 / records_in(days) + 1 / records_in(others)))
    return worse - better >= _CLEAR_DEVIATIONS * math.sqrt(variance)
