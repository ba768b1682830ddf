"""Describes a rise as it now stands: its shape, and the days that show its present level."""

from collections.abc import Sequence
from typing import NamedTuple

from ecp_tools.monitoring.history import possible_starts
from ecp_tools.monitoring.onsets import Baseline
from ecp_tools.monitoring.outages import USUAL_DAYS
from ecp_tools.monitoring.recovery import is_clearly_worse
from ecp_tools.monitoring.replay import Rise
from ecp_tools.monitoring.series import Observation, Scale, mean
from ecp_tools.monitoring.shapes import likeliest_shape, likeliest_step

_SLIDING_DAYS = 7
"""The days that stand for the present while the level still slides."""
_DAYS_FOR_SHAPE = 90


class Description(NamedTuple):
    """How a rise went."""

    is_slide: bool
    present: Sequence[Observation]
    """The latest days that share one level."""

    @property
    def level(self) -> float:
        """Return the present level."""
        return mean(self.present[-USUAL_DAYS:])


def describe(rise: Rise, scale: Scale) -> Description:
    """Fit a shape to a rise, and find since when its level has held."""
    baseline = rise.baseline
    days = [*baseline.days, *rise.risen[:_DAYS_FOR_SHAPE]]
    shape = likeliest_shape(days, possible_starts(len(days)), baseline.noise)
    present = rise.risen
    if shape.is_slide:
        days_after_slide = len(baseline.days) + len(present) - shape.start - shape.length
        present = present[-max(_SLIDING_DAYS, days_after_slide) :]
    while start := _further_step(present, baseline, scale):
        present = present[start:]
    return Description(shape.is_slide, present)


def _further_step(days: Sequence[Observation], baseline: Baseline, scale: Scale) -> int | None:
    """Return the position at which the level of some days clearly moves again, either way."""
    if not (starts := possible_starts(len(days))):
        return None
    up, down = likeliest_step(days, starts, direction=1), likeliest_step(days, starts, direction=-1)
    if is_clearly_worse(days[up:], days[:up], baseline, scale):
        return up
    return down if is_clearly_worse(days[:down], days[down:], baseline, scale) else None
