"""Draws an agent's delivery, session by session."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from ecp_tools.reports import phrases
from ecp_tools.reports.html import svg
from ecp_tools.reports.html.axes import ScoreAxis, alignment, change_marker, date_labels
from ecp_tools.reports.html.markup import Markup, element
from ecp_tools.reports.html.series import Column, place_of_change, place_of_session, pool
from ecp_tools.text import counted
from ecp_tools.trends.assessment import AgentDrift

_SPARKLINE_COLUMNS = 20
_ROOM_FOR_CHANGE = 0.35


def sparkline(agent: AgentDrift) -> Markup | None:
    """Draw the shape of delivery, or return None if there are too few sessions to have one."""
    if agent.window < 2:
        return None
    columns = pool(agent.history, _SPARKLINE_COLUMNS)
    axis = ScoreAxis.reaching(min(fmean(column.scores) for column in columns))
    shape = svg.layer(svg.line(_means(columns, axis), "delivery"))
    return element("svg", shape, class_="sparkline", aria_hidden="true")


def delivery_chart(agent: AgentDrift, columns: Sequence[Column]) -> Markup:
    """Draw the scores of one or more sessions, with the fitted line and the change."""
    axis = ScoreAxis.reaching(min(summary.delivery_score for summary in agent.history))
    means = _means(columns, axis)
    is_pooled = len(columns) < agent.window
    scores = svg.layer(
        _range(columns, axis) if is_pooled else svg.dots(means, "sessions"),
        svg.line(means, "delivery"),
    )
    first, last = (phrases.day(agent.history[end].session_start) for end in (0, -1))
    picture = svg.picture(
        f"Delivery in {counted(agent.window, 'session')} from {first} to {last}",
        svg.layer(*axis.grid()),
        *_change(agent, axis),
        scores,
        _fitted_line(agent, axis),
        *axis.labels(),
        *date_labels(agent.history),
        style="plot",
    )
    caption = element("figcaption", element("b", "Delivery"), *_legend(agent, columns))
    return element("figure", caption, picture)


def _legend(agent: AgentDrift, columns: Sequence[Column]) -> Iterator[Markup]:
    size = max(len(column.sessions) for column in columns)
    points = f"Mean and range of up to {size:,} sessions" if size > 1 else "Session"
    yield element("span", points, class_="key delivery")
    if agent.slope is not None:
        yield element("span", "Fitted line", class_="key fit")
    if agent.change:
        yield element("span", "Before and after", class_="key level")


def _means(columns: Sequence[Column], axis: ScoreAxis) -> list[svg.Point]:
    return [(column.middle, axis.height(fmean(column.scores))) for column in columns]


def _range(columns: Sequence[Column], axis: ScoreAxis) -> Markup:
    """Draw a band from each column's worst session to its best, so that no outage is hidden."""
    best = [(column.middle, axis.height(max(column.scores))) for column in columns]
    worst = [(column.middle, axis.height(min(column.scores))) for column in columns]
    return svg.line([*best, *reversed(worst)], "range")


def _fitted_line(agent: AgentDrift, axis: ScoreAxis) -> Markup | None:
    if agent.slope is None or agent.avg_delivery_score is None:
        return None
    # A least-squares line passes through the mean at the middle session.
    last = agent.window - 1
    ends = [
        (
            place_of_session(index, agent.window),
            axis.height(agent.avg_delivery_score + agent.slope * (index - last / 2)),
        )
        for index in (0, last)
    ]
    # Unlike a score, the line can leave the scale.
    return svg.layer(svg.line(ends, "fit"), style="clipped")


def _change(agent: AgentDrift, axis: ScoreAxis) -> Iterator[Markup]:
    change, place = agent.change, place_of_change(agent)
    if change is None or place is None:
        return
    before, after = axis.height(change.before), axis.height(change.after)
    end = change.span.stop / agent.window
    yield svg.layer(
        change_marker(place),
        svg.line([(0, before), (place, before)], "level"),
        svg.line([(place, after), (end, after)], "level"),
    )
    text = f"{phrases.day(change.time, year=False)}: {change.before:.2f} → {change.after:.2f}"
    yield svg.label(text, (place, 1), f"change {alignment(place, _ROOM_FOR_CHANGE)}")
