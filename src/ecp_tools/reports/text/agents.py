"""Renders the ranking of agents."""

from collections.abc import Iterable, Iterator

from ecp_tools.api.agents import AgentsResult, RankedAgent
from ecp_tools.reports import phrases, prose
from ecp_tools.reports.terminal import Line, Styled, table


def agents(result: AgentsResult) -> Iterator[Line]:
    """Yield a table with a row for each agent."""
    rows: Iterable[Line] = (
        [
            agent.agent,
            f"{agent.sessions:,}",
            f"{agent.avg_delivery_score:.3f}",
            Styled(phrases.slope(agent.delivery_trend, agent.sessions), "red" * agent.is_degrading),
            phrases.number(agent.adaptation_score, ".2f"),
            phrases.minute(agent.last_seen)[:10],
            Styled("yes" if agent.reliable else "no", "green" if agent.reliable else "red"),
            _remark(agent),
        ]
        for agent in result.agents
    )
    figures = ("SESSIONS", "DELIVERY", "TREND", "ADAPTATION")
    yield from table(("AGENT", *figures, "LAST SEEN", "RELIABLE", ""), rows, right=figures)


def _remark(agent: RankedAgent) -> Styled:
    if agent.retired:
        return Styled("retired", "dim")
    remarks = ["degrading"] * agent.is_degrading
    if agent.provider_error_rate >= prose.NOTABLE_PROVIDER_ERRORS:
        remarks.append(f"{agent.provider_error_rate:.0%} provider errors")
    return Styled(", ".join(remarks), "red")


def agent_names(result: AgentsResult) -> Iterator[Line]:
    """Yield each agent's name on a line of its own."""
    return ([agent.agent] for agent in result.agents)
