"""Words what has begun or ended since the last night."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ecp_tools.analysis.monitor import AgentStatus, MonitoredAgent
from ecp_tools.api.monitor import MonitorResult
from ecp_tools.model.metrics import DOWN, label_of
from ecp_tools.model.text import counted, some_names
from ecp_tools.reports import changes
from ecp_tools.reports.report import Item, Note, State, marked


def news_of(result: MonitorResult, items: Iterable[Item]) -> Iterator[Note]:
    """Yield the new alarms of some items, and then what else has changed, once for all agents."""
    if result.lost_sessions:
        yield Note(f"The ledger has lost {counted(result.lost_sessions, 'session')}.", State.FAILED)
    for item in items:
        alarms = (alarm for incident in item.incidents for alarm in incident.alarms if alarm.is_new)
        yield from (
            each._replace(text=f"{item.name}: {each.text}", topic=item.name) for each in alarms
        )
    agents = defaultdict(list)
    for agent in result.agents:
        for note in (*_begun(agent), *_ended(agent)):
            agents[note].append(agent.agent)
    for note in sorted(agents, key=lambda each: not each.is_new):
        yield note._replace(text=f"{some_names(agents[note], marked)}: {note.text}")


def _begun(agent: MonitoredAgent) -> Iterator[Note]:
    for gate in agent.failed_gates:
        if gate not in agent.failed_gates_before:
            yield Note(changes.gate_sentence(gate, agent), State.FAILED, is_new=True)
    for notice in agent.notices:
        if notice.is_new:
            yield Note(changes.notice_sentence(notice), is_new=True)


def _ended(agent: MonitoredAgent) -> Iterator[Note]:
    labels = defaultdict(list)
    for metric in agent.cleared:
        label = "being down" if metric == DOWN.name else label_of(metric, marked)
        labels[_how_it_ended(metric, agent)].append(label)
    for (heading, why), own in labels.items():
        alarms = "alarm" if len(own) == 1 else "alarms"
        yield Note(f"{heading}: the {alarms} on {', '.join(own)}. {why}".strip(), State.PASSED)
    for gate in agent.failed_gates_before:
        if gate not in agent.failed_gates:
            yield Note(f"CLEARED: it no longer fails {changes.LIMITS[gate]}.", State.PASSED)


def _how_it_ended(metric: str, agent: MonitoredAgent) -> tuple[str, str]:
    """Tell a recovery from an event, after which the replay may not raise the alarm at all."""
    if agent.status is AgentStatus.RETIRED:
        return "CLOSED", "The agent is retired."
    outages = [event for event in agent.events if event.kind == "outage"]
    events = [*changes.acceptances(agent, metric), *outages]
    event = max(events, key=changes.start_of_event, default=None)
    ends = (alarm.cleared or 0 for alarm in agent.alarms if alarm.metric == metric)
    if event is None or max(ends, default=0) > changes.start_of_event(event):
        return "CLEARED", ""
    if event.kind == "outage":
        return "CLOSED", "An outage was declared."
    return "CLOSED", changes.acceptance_sentence(event)
