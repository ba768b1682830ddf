"""Renders what `ecp monitor` found: the stories first, then the fleet, then the run."""

from collections.abc import Iterable, Iterator

from ecp_tools.analysis.monitoring.results import AgentStatus, MonitoredAgent
from ecp_tools.api.monitor_result import MonitorResult
from ecp_tools.reports import monitor_tally, phrases, prose, stories
from ecp_tools.reports.event_settings import settings_lines
from ecp_tools.reports.terminal import Line, Styled, paragraph, table
from ecp_tools.reports.text.findings import findings, outcome

_SPARKLINE_DAYS = 21
_STATUS_STYLES = {
    AgentStatus.ALARM: "yellow",
    AgentStatus.LEARNING: "yellow",
    AgentStatus.OK: "green",
    AgentStatus.RETIRED: "dim",
}


def monitor(result: MonitorResult) -> Iterator[Line]:
    """Yield the whole report."""
    for agent in result.agents:
        if lines := list(_agent(agent, result)):
            yield [Styled(agent.agent, "bold red" if agent.fails else "bold")]
            yield from lines
            yield []
    if result.agents:
        yield from _fleet(result.agents)
        yield []
    yield from findings(monitor_tally.notable_findings(result), hints=False)
    for sentence in monitor_tally.coverage(result):
        yield from paragraph(sentence, "dim")
    for note in monitor_tally.notes(result):
        yield from paragraph(note.text, "red" if note.fails else "yellow")
    yield outcome(monitor_tally.outcome(result), monitor_tally.tally(result))


def _agent(agent: MonitoredAgent, result: MonitorResult) -> Iterator[Line]:
    if agent.failed_gates:
        yield from paragraph(" ".join(stories.standing(agent, result)), "red", indent="  ")
    for story in agent.stories:
        for telling in stories.tell(story):
            style = "bold" * telling.alarm.is_new
            yield from paragraph(telling.marked, style, indent="  ")
        yield ["  ", Styled(stories.invitation(story, result), "dim")]
        for line in settings_lines(story.event):
            yield ["    ", Styled(line, "cyan")]
    for sentence in stories.recent_history(agent, result, str):
        yield from paragraph(sentence, indent="  ")


def _fleet(agents: Iterable[MonitoredAgent]) -> list[Line]:
    rows: Iterable[Line] = (
        [
            agent.agent,
            Styled(agent.status, "bold red" if agent.fails else _STATUS_STYLES[agent.status]),
            f"{agent.days:,}",
            prose.bars(list(agent.daily_levels.get("delivery", {}).values())[-_SPARKLINE_DAYS:]),
            phrases.number(agent.delivery, ".2f"),
            phrases.minute(agent.last_seen)[:10],
        ]
        for agent in agents
    )
    titles = ("AGENT", "STATUS", "DAYS", "DELIVERY", "NOW", "LAST SEEN")
    return table(titles, rows, right=("DAYS", "NOW"))
