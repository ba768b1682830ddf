"""Draws the scale of scores up a chart, and the dates along it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from ecp_tools.reports.html import svg
from ecp_tools.reports.html.markup import Markup
from ecp_tools.reports.html.series import place_of_session
from ecp_tools.summaries.lines import SessionSummary
from ecp_tools.times import DAY_MS, to_datetime

# Few scales, so that agents compare; none narrow, so that noise does not look like a cliff.
_FLOORS = (0.6, 0.4, 0.2, 0.0)
_GRID_HEIGHTS = (0, 0.25, 0.5, 0.75, 1)
_ROOM_FOR_DATE = 0.15
_FEW_SESSIONS = 20


class ScoreAxis(NamedTuple):
    """Delivery from `floor` up to 1."""

    floor: float

    @classmethod
    def reaching(cls, lowest: float) -> Self:
        """Return the narrowest scale that shows this score."""
        return cls(next(floor for floor in _FLOORS if floor <= lowest))

    def height(self, score: float) -> float:
        """Return how far up the chart a score goes, as a share of its height."""
        return (score - self.floor) / (1 - self.floor)

    def grid(self) -> Iterator[Markup]:
        """Draw a line across the chart for each label."""
        return (svg.line([(0, height), (1, height)], "grid") for height in _GRID_HEIGHTS)

    def labels(self) -> Iterator[Markup]:
        """Draw the scores at the left edge."""
        for height in _GRID_HEIGHTS:
            score = self.floor + height * (1 - self.floor)
            yield svg.label(f"{score:.2f}", (0, height), "score")


def date_labels(history: Sequence[SessionSummary]) -> Iterator[Markup]:
    """Label the starts of the first and last sessions, and of the middle one if there is room."""
    first, last = history[0].session_start, history[-1].session_start
    if abs(last - first) < 3 * DAY_MS:
        layout = "{0.day} {0:%b %H:%M}"
    elif to_datetime(first).year == to_datetime(last).year:
        layout = "{0.day} {0:%b}"
    else:
        layout = "{0.day} {0:%b %Y}"
    total = len(history)
    # Few sessions stand far from the edges, which leaves a phone no room for a third label.
    indexes = [0, total // 2, total - 1] if total > _FEW_SESSIONS else sorted({0, total - 1})
    for index in indexes:
        place = place_of_session(index, total)
        text = layout.format(to_datetime(history[index].session_start))
        yield svg.label(text, (place, 0), f"date {alignment(place, _ROOM_FOR_DATE)}")


def change_marker(place: float) -> Markup:
    """Draw the vertical line that marks an agent's change on each of its charts."""
    return svg.line([(place, 0), (place, 1)], "marker")


def alignment(place: float, room: float) -> str:
    """Centre a label that needs `room` on either side, unless it would stick out of the chart."""
    if place < room:
        return "start"
    return "end" if place > 1 - room else "middle"
