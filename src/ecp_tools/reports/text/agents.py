"""Renders the ranking of agents."""

from collections.abc import Iterable, Iterator

from ecp_tools.api.ranking import AgentsResult
from ecp_tools.reports import phrases
from ecp_tools.reports.terminal import Line, Styled, table


def agents(result: AgentsResult) -> Iterator[Line]:
    """Yield a table with a row for each agent."""
    rows: Iterable[Line] = (
        [
            agent.agent,
            f"{agent.sessions:,}",
            f"{agent.avg_delivery_score:.3f}",
            Styled(phrases.slope(agent.delivery_trend, agent.sessions), "red" * agent.is_degrading),
            phrases.minute(agent.last_seen)[:10],
            Styled("yes" if agent.reliable else "no", "green" if agent.reliable else "red"),
            Styled("degrading" * agent.is_degrading, "red"),
        ]
        for agent in result.agents
    )
    figures = ("SESSIONS", "DELIVERY", "TREND")
    yield from table(("AGENT", *figures, "LAST SEEN", "RELIABLE", ""), rows, right=figures)


def agent_names(result: AgentsResult) -> Iterator[Line]:
    """Yield each agent's name on a line of its own."""
    return ([agent.agent] for agent in result.agents)
