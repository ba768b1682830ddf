"""Describes a rise as it now stands: its shape, any further step, and its present level."""

from collections.abc import Sequence
from typing import NamedTuple

from ecp_tools.analysis.monitoring.history import possible_starts
from ecp_tools.analysis.monitoring.onsets import Baseline
from ecp_tools.analysis.monitoring.outages import USUAL_DAYS, without_worst_days
from ecp_tools.analysis.monitoring.recovery import is_clearly_worse
from ecp_tools.analysis.monitoring.series import Observation, Scale, mean
from ecp_tools.analysis.monitoring.shapes import likeliest_shape, likeliest_step

_SLIDING_DAYS = 7
"""The days that stand for the present while the level still slides."""
_DAYS_FOR_SHAPE = 90
_DAYS_TO_SETTLE = 7
"""A level must have held this long for a further step to be news of its own."""


class Description(NamedTuple):
    """How a rise went."""

    is_slide: bool
    worsened_at: int | None
    """The position among the risen days of the latest further step up."""
    present: Sequence[Observation]
    """The latest days that share one level."""

    @property
    def level(self) -> float:
        """Return the present level."""
        return mean(self.present[-USUAL_DAYS:])


def describe(baseline: Baseline, risen: Sequence[Observation], scale: Scale) -> Description:
    """Fit a shape to a rise, and find since when its level has held."""
    worsened_at = find_worsening(baseline, risen, scale)
    days = [*baseline.days, *risen[:worsened_at][:_DAYS_FOR_SHAPE]]
    shape = likeliest_shape(days, possible_starts(len(days)), baseline.noise)
    present = risen[worsened_at:]
    if shape.is_slide:
        days_after_slide = len(baseline.days) + len(risen) - shape.start - shape.length
        present = present[-max(_SLIDING_DAYS, days_after_slide) :]
    while start := _further_step(present, baseline, scale):
        present = present[start:]
    return Description(shape.is_slide, worsened_at, present)


def find_worsening(baseline: Baseline, risen: Sequence[Observation], scale: Scale) -> int | None:
    """Return where a level that had risen and held last stepped up again, if it did."""
    found = None
    while starts := possible_starts(len(days := risen[found:]))[_DAYS_TO_SETTLE:]:
        start = likeliest_step(days, starts, direction=1)
        held, worse = days[:start][-USUAL_DAYS:], days[start:][:USUAL_DAYS]
        lasts = mean(without_worst_days(worse)) - mean(held) >= scale.min_rise
        if not (lasts and is_clearly_worse(worse, held, baseline, scale)):
            break
        around = [*held, *worse]
        if likeliest_shape(around, possible_starts(len(around)), baseline.noise).is_slide:
            break
        found = (found or 0) + start
    return found


def _further_step(days: Sequence[Observation], baseline: Baseline, scale: Scale) -> int | None:
    """Return the position at which the level of some days clearly moves again, either way."""
    if not (starts := possible_starts(len(days))):
        return None
    up, down = likeliest_step(days, starts, direction=1), likeliest_step(days, starts, direction=-1)
    if is_clearly_worse(days[up:], days[:up], baseline, scale):
        return up
    return down if is_clearly_worse(days[:down], days[down:], baseline, scale) else None
