"""Draws an agent's flags, session by session."""

from collections.abc import Sequence
from math import ceil

from ecp_tools.reports.html import svg
from ecp_tools.reports.html.axes import change_marker
from ecp_tools.reports.html.markup import Markup, element, isolated
from ecp_tools.reports.html.series import (
    FAILURE_FLAGS,
    Column,
    FlagSeries,
    flag_series,
    place_of_change,
)
from ecp_tools.trends.assessment import AgentDrift

_BAR_SHARE_OF_COLUMN = 0.7
_WIDEST_BAR = 0.05


def flag_chart(agent: AgentDrift, columns: Sequence[Column]) -> Markup:
    """Draw a strip of bars for each flag, on one scale and in line with the delivery chart."""
    flags = flag_series(agent, columns)
    if not flags:
        return element("figure", _caption("None in these sessions"))
    ceiling = ceil(max(max(flag.shares) for flag in flags) * 10) / 10
    change = place_of_change(agent)
    return element(
        "figure",
        _caption(f"Share of records, each from 0 to {ceiling:.0%}"),
        *(_strip(flag, columns, ceiling, change) for flag in flags),
    )


def _caption(remark: str) -> Markup:
    return element("figcaption", element("b", "Flags"), element("span", remark))


def _strip(
    flag: FlagSeries, columns: Sequence[Column], ceiling: float, change: float | None
) -> Markup:
    tops = [
        (column.middle, share / ceiling) for column, share in zip(columns, flag.shares, strict=True)
    ]
    style = "failure" if flag.name in FAILURE_FLAGS else "neutral"
    bars = svg.bars(tops, min(_BAR_SHARE_OF_COLUMN / len(columns), _WIDEST_BAR), style)
    overall = f"{flag.overall:.1%}"
    picture = svg.picture(
        f"On {overall} of records, and {max(flag.shares):.1%} at the peak",
        svg.layer(bars, None if change is None else change_marker(change)),
        style="strip",
    )
    name = element("p", isolated(flag.name), " ", element("small", overall), title=flag.name)
    return element("div", name, picture, class_="flag")
