"""Builds one agent's section: what happened, the charts, the figures and the causes."""

from collections.abc import Iterator, Sequence

from ecp_tools.reports import phrases, prose
from ecp_tools.reports.html.badges import gates_badge, verdict_badge
from ecp_tools.reports.html.delivery_chart import delivery_chart
from ecp_tools.reports.html.flag_chart import flag_chart
from ecp_tools.reports.html.markup import Markup, element, isolated
from ecp_tools.reports.html.series import pool
from ecp_tools.trends.assessment import AgentDrift
from ecp_tools.trends.causes import Cause

_MOST_COLUMNS = 90
_SMALLEST_P_VALUE = 0.0001


def card(agent: AgentDrift, anchor: str) -> Markup:
    """Return the section that shows everything about one agent."""
    explanation = prose.explanation(agent)
    header = element(
        "header",
        element("h2", isolated(agent.agent)),
        verdict_badge(agent.verdict),
        gates_badge(agent),
        element("a", "↑ Overview", href="#top"),
    )
    return element(
        "section",
        header,
        element("p", explanation, class_="explanation") if explanation else None,
        _charts(agent) if agent.history else None,
        element("div", _causes(agent.causes), element("dl", *_figures(agent)), class_="facts"),
        id=anchor,
        class_=f"card {agent.verdict}",
    )


def _charts(agent: AgentDrift) -> Markup:
    columns = pool(agent.history, _MOST_COLUMNS)
    charts = delivery_chart(agent, columns), flag_chart(agent, columns)
    return element("div", *charts, class_="charts")


def _causes(causes: Sequence[Cause]) -> Markup | None:
    if not causes:
        return None
    titles = (element("th", title, scope="col") for title in ("Likely cause", "Before", "After"))
    rows = (
        element(
            "tr",
            element("th", element("small", cause.kind), " ", isolated(cause.name), scope="row"),
            element("td", f"{cause.before:.0%}"),
            element("td", f"{cause.after:.0%}"),
        )
        for cause in causes
    )
    return element(
        "table",
        element("thead", element("tr", *titles)),
        element("tbody", *rows),
        aria_label="Likely causes, as shares of the records before and after the change",
    )


def _figures(agent: AgentDrift) -> Iterator[Markup]:
    if agent.avg_delivery_score is not None:
        yield _figure("Mean delivery", f"{agent.avg_delivery_score:.3f}")
    if agent.slope is not None:
        yield _figure("Slope per session", phrases.slope(agent.slope, agent.window))
    if agent.slope_interval is not None:
        ends = (phrases.slope(end, agent.window) for end in agent.slope_interval)
        yield _figure("95% interval", " to ".join(ends))
    if agent.p_value is not None:
        yield _figure("p-value of a decline", _p_value(agent.p_value))
    out_of = f" of {agent.sessions:,}" if agent.sessions > agent.window else ""
    yield _figure("Sessions judged", f"{agent.window:,}{out_of}")
    yield _figure("Records", f"{sum(summary.record_count for summary in agent.history):,}")
    yield _figure("Last seen", phrases.minute(agent.last_seen))


def _figure(term: str, value: str) -> Markup:
    return element("div", element("dt", term), element("dd", value))


def _p_value(p_value: float) -> str:
    return f"< {_SMALLEST_P_VALUE}" if p_value < _SMALLEST_P_VALUE else f"{p_value:.2g}"
