"""Renders the drift table."""

from collections.abc import Iterable, Iterator

from ecp_tools.analysis.trends.verdicts import Verdict
from ecp_tools.api.drift import DriftResult
from ecp_tools.reports import gates, phrases, prose
from ecp_tools.reports.terminal import Line, Styled, paragraph, table
from ecp_tools.reports.text.findings import outcome

_SPARKLINE_WIDTH = 12
_VERDICT_STYLES = {
    Verdict.DEGRADING: "bold red",
    Verdict.WATCH: "yellow",
    Verdict.RECOVERED: "cyan",
    Verdict.IMPROVING: "green",
    Verdict.STABLE: "green",
    Verdict.INSUFFICIENT_DATA: "dim",
    Verdict.RETIRED: "dim",
}


def drift(result: DriftResult) -> Iterator[Line]:
    """Yield a row for each agent, with a sentence under those that are not fine."""
    rows: Iterable[Line] = (
        [
            agent.agent,
            f"{agent.window:,}",
            prose.sparkline(agent, _SPARKLINE_WIDTH),
            phrases.number(agent.delivery, ".2f"),
            phrases.number(agent.avg_delivery_score, ".2f"),
            phrases.slope(agent.slope, agent.window),
            Styled(agent.verdict, _VERDICT_STYLES[agent.verdict]),
        ]
        for agent in result.agents
    )
    titles = ("AGENT", "SESSIONS", "DELIVERY", "NOW", "MEAN", "SLOPE", "VERDICT")
    header, *lines = table(titles, rows, right=("SESSIONS", "NOW", "MEAN", "SLOPE"))
    yield header
    for agent, line in zip(result.agents, lines, strict=True):
        yield line
        if sentences := prose.explanation(agent, result):
            yield from paragraph(sentences, "red" if agent.failed_gates else "dim", indent="  ")
    yield []
    yield from paragraph(prose.advice(result))
    yield from paragraph(gates.of_drift(result), "dim")
    yield [prose.drift_period(result)]
    yield outcome(prose.drift_outcome(result), prose.drift_tally(result))
