"""Shows the fleet at a glance. Agents come keyed by the anchors of their cards, worst first."""

from collections.abc import Mapping

from ecp_tools.reports import phrases
from ecp_tools.reports.html.badges import gates_badge, verdict_badge
from ecp_tools.reports.html.delivery_chart import sparkline
from ecp_tools.reports.html.markup import Markup, element, isolated
from ecp_tools.trends.assessment import AgentDrift
from ecp_tools.trends.verdicts import Verdict


def verdict_counts(agents: Mapping[str, AgentDrift]) -> Markup:
    """List how many agents have each verdict, with a link to the first of them."""
    counts = (_count(verdict, agents) for verdict in Verdict if verdict is not Verdict.RETIRED)
    return element("ul", *counts, class_="counts", aria_label="Agents by verdict")


def tiles(agents: Mapping[str, AgentDrift]) -> Markup | None:
    """Return a small link to each agent's card, or None if there are no agents."""
    if not agents:
        return None
    items = (element("li", _tile(agent, anchor)) for anchor, agent in agents.items())
    title = element("h2", "Agents and their mean delivery, worst first")
    return element("nav", title, element("ol", *items, class_="tiles"))


def _count(verdict: Verdict, agents: Mapping[str, AgentDrift]) -> Markup:
    anchors = [anchor for anchor, agent in agents.items() if agent.verdict is verdict]
    number = element("b", f"{len(anchors):,}")
    target = f"#{anchors[0]}" if anchors else None
    return element("li", element("a", number, " ", verdict_badge(verdict), href=target))


def _tile(agent: AgentDrift, anchor: str) -> Markup:
    return element(
        "a",
        element("span", isolated(agent.agent), class_="name", title=agent.agent),
        element("b", phrases.number(agent.avg_delivery_score, ".2f")),
        sparkline(agent),
        element("span", verdict_badge(agent.verdict), gates_badge(agent), class_="status"),
        href=f"#{anchor}",
        class_=f"{agent.verdict} failing" if agent.failed_gates else agent.verdict,
    )
