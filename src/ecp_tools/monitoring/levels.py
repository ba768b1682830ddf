"""Describes a rise as it now stands: its shape, and the days that show its present level."""

from collections.abc import Sequence
from typing import NamedTuple

from ecp_tools.monitoring.history import History, possible_starts
from ecp_tools.monitoring.outages import USUAL_DAYS
from ecp_tools.monitoring.replay import Rise
from ecp_tools.monitoring.series import Observation, Scale, mean
from ecp_tools.monitoring.shapes import likeliest_shape

_SLIDING_DAYS = 7
"""The days that stand for the present while the level still slides."""
_DAYS_FOR_SHAPE = 90
_CLEARLY_OTHER = 4.5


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
    days = [*rise.baseline, *rise.risen[:_DAYS_FOR_SHAPE]]
    shape = likeliest_shape(days, possible_starts(len(days)), rise.noise)
    present = rise.risen
    if shape.is_slide:
        days_after_slide = len(rise.baseline) + len(rise.risen) - shape.start - shape.length
        present = present[-max(_SLIDING_DAYS, days_after_slide) :]
    return Description(shape.is_slide, _latest_stretch(present, scale))


def _latest_stretch(days: Sequence[Observation], scale: Scale) -> Sequence[Observation]:
    """Drop the days before any further change of level."""
    while splits := History(scale, days).splits():
        split = max(splits, key=lambda each: abs(each.strength))
        if abs(split.strength) < _CLEARLY_OTHER:
            break
        days = days[split.at :]
    return days
