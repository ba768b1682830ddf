"""Builds the report of `ecp monitor`, with what has begun or ended since the last night."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum

from ecp_tools.analysis.monitor import AgentStatus, MonitoredAgent, Unjudged
from ecp_tools.analysis.stories import SharedStory, Story
from ecp_tools.api.monitor import STOPPED_AFTER, MonitorResult
from ecp_tools.model.metrics import DOWN, FAIL_ON_BY_DEFAULT, SHOWN_WITHOUT_FAILING, label_of
from ecp_tools.model.text import counted, some_names
from ecp_tools.reports import changes, phrases
from ecp_tools.reports.ledgers import ledger_update, update_notes
from ecp_tools.reports.not_counted import describe_not_counted
from ecp_tools.reports.report import Cell, Incident, Item, Note, Report, State, Table, marked
from ecp_tools.reports.validate import not_checked, validation_tally

_SPARKLINE_DAYS, _SPARKLINE_DAYS_BESIDE_SUCCESS = 21, 14
_MOST_NAMES, _MOST_METRICS = 5, 8
_REASONS = {
    Unjudged.LEARNING: "Too few days to judge",
    Unjudged.NOT_STATED: "Not in the records, so not judged",
    Unjudged.UNSERVED: "Most calls failed at the provider, so not judged",
    Unjudged.NO_RHYTHM: "No regular schedule is known, so only a long pause raises an alarm on",
}
_STATUS_STATES = {
    AgentStatus.ALARM: State.WARNING,
    AgentStatus.LEARNING: State.SKIPPED,
    AgentStatus.OK: State.PASSED,
    AgentStatus.RETIRED: State.SKIPPED,
}


class Standing(StrEnum):
    """The groups in which a report counts the monitor's agents."""

    FAILING = "failing"
    ALARM = "with an alarm that does not fail"
    LEARNING = "still learning"
    OK = "ok"
    RETIRED = "retired"


def standing_of(agent: MonitoredAgent) -> Standing:
    """Return the one group in which an agent is counted."""
    return Standing.FAILING if agent.fails else Standing[agent.status.name]


def monitor_report(result: MonitorResult, ledger: str | None = None) -> Report:
    """Describe each agent's alarms, then the fleet, then the run."""
    items = [_monitored_agent(agent, result) for agent in result.agents]
    shared = [_shared_item(story, result) for story in result.shared_stories]
    outcome = _outcome(result)
    return Report(
        command="monitor",
        title="Agent monitor",
        result=result,
        shared=shared,
        items=items,
        news=list(_news(result, [*shared, *items])),
        table=_table(result, items) if items else None,
        findings=phrases.notable(result.findings, do_warnings_fail=result.strict),
        is_strict=result.strict,
        details=list(_details(result)),
        notes=list(_notes(result, ledger)),
        not_counted=describe_not_counted(result, do_conflicts_fail=True),
        outcome=outcome,
        state=State.of(outcome),
        summary=_tally(result),
    )


def _monitored_agent(agent: MonitoredAgent, result: MonitorResult) -> Item:
    standing = list(changes.gate_sentences(agent))
    history = list(changes.recent_history(agent, result))
    return Item(
        name=marked(agent.agent),
        status=agent.status,
        state=State.FAILED if agent.fails else _STATUS_STATES[agent.status],
        text=" ".join([*standing, *history] if agent.failed_gates else history),
        incidents=[_incident(story, agent, result) for story in _own_stories(agent, result)],
        why_skipped="" if agent.failed_gates else " ".join(standing),
    )


def _incident(story: Story, agent: MonitoredAgent, result: MonitorResult) -> Incident:
    alarms = list(changes.story_notes(story, agent, result.trace_url))
    return Incident(alarms, changes.how_to_close(story.event, result), changes.closing_lines(story))


def _own_stories(agent: MonitoredAgent, result: MonitorResult) -> list[Story]:
    shared = (each for each in result.shared_stories if agent.agent in each.agents)
    told = {alarm for each in shared for alarm in each.alarms}
    return [story for story in agent.stories if story.alarms[0] not in told]


def _shared_item(story: SharedStory, result: MonitorResult) -> Item:
    name, note = counted(len(story.agents), "agent"), changes.shared_note(story, result)
    if not story.alarms:
        return Item(name, "outage", note.state, note.text)
    advice = changes.how_to_close(story.event, result)
    incident = Incident([note], advice, phrases.settings_lines(story.event))
    return Item(name, AgentStatus.ALARM, note.state, incidents=[incident])


def _table(result: MonitorResult, items: Sequence[Item]) -> Table:
    """List the agents. Many that have nothing but a shared story get one row."""
    has_runs = any(agent.success is not None for agent in result.agents)
    figures = ("Trend", "Success", "Delivery") if has_runs else ("Delivery", "Now")
    days = _SPARKLINE_DAYS_BESIDE_SUCCESS if has_runs else _SPARKLINE_DAYS
    pairs = list(zip(result.agents, items, strict=True))
    folded = [item for agent, item in pairs if agent.stories and not (item.incidents or item.text)]
    rows: list[list[str | Cell]] = []
    if len(folded) > _MOST_NAMES:
        state = min((item.state for item in folded), key=list(State).index)
        status = Cell(AgentStatus.ALARM, state)
        rows.append([f"{len(folded):,} agents, as above", status, *["-"] * (len(figures) + 2)])
        pairs = [(agent, item) for agent, item in pairs if item not in folded]
    for agent, item in pairs:
        levels = (agent.success, agent.delivery) if has_runs else (agent.delivery,)
        trend = phrases.sparkline(agent.daily_headline[-days:], days)
        figures_now = (phrases.number(each, ".2f") for each in levels)
        seen, status = phrases.minute(agent.last_seen)[:10], Cell(item.status, item.state)
        rows.append([item.name, status, f"{agent.days:,}", trend, *figures_now, seen])
    return Table(("Agent", "Status", "Days", *figures, "Last seen"), rows, ("Days", *figures[1:]))


def _outcome(result: MonitorResult) -> str:
    """Say whether the run failed or passed, or "learning" if no agent could be judged yet."""
    if not result.ok:
        return "failed"
    statuses = {agent.status for agent in result.agents}
    if AgentStatus.ALARM in statuses:
        return "passed, with alarms"
    if AgentStatus.OK in statuses:
        return "passed"
    return "learning" if AgentStatus.LEARNING in statuses else "nothing judged"


def _tally(result: MonitorResult) -> str:
    """Say how the agents stand, and what else fails the run."""
    counts = Counter(map(standing_of, result.agents))
    listed = ", ".join(f"{counts[each]:,} {each}" for each in Standing if counts[each])
    parts = [counted(len(result.agents), "agent") + (f" ({listed})" if listed else "")]
    if alarms := [alarm for agent in result.agents for alarm in agent.open_alarms]:
        new = sum(alarm.is_new for alarm in alarms)
        parts.append(f"{counted(len(alarms), 'open alarm')}, {new:,} new")
    for gate, option in changes.LIMITS.items():
        if agents := sum(gate in agent.failed_gates for agent in result.agents):
            parts.append(f"{agents:,} {'not seen within' if gate == 'age' else 'under'} {option}")
    if result.validation and result.validation.errors:
        parts.append(f"{counted(result.validation.errors, 'error')} in the logs")
    if result.update and result.update.conflicts:
        parts.append(counted(len(result.update.conflicts), "conflict"))
    if result.failing_warnings:
        parts.append(f"--strict fails on {counted(result.failing_warnings, 'warning')}")
    if result.lost_sessions:
        parts.append(f"{counted(result.lost_sessions, 'session')} lost")
    if result.has_stopped:
        parts.append(f"no record in the last {STOPPED_AFTER.days} days")
    if result.last_seen:
        parts.append(f"newest record {phrases.day(result.last_seen)}")
    return "; ".join(parts)


def _notes(result: MonitorResult, ledger: str | None) -> Iterator[Note]:
    """Yield what a reader must know before trusting the agents' statuses."""
    if result.has_stopped:
        yield Note(
            f"The ledger has no record from the last {STOPPED_AFTER.days} days: the agents, or the "
            "upload of their logs, have stopped. --max-age sets another limit, and --until judges "
            "an earlier day.",
            State.FAILED,
        )
    if warnings := result.failing_warnings:
        yield Note(f"--strict fails on {counted(warnings, 'warning')}.", State.FAILED)
    if result.validation and result.validation.errors:
        yield Note(f"The logs have {counted(result.validation.errors, 'error')}.", State.FAILED)
    if result.update:
        yield from update_notes(result.update, ledger)
    for metric in result.unknown_metrics:
        yield Note(f"--fail-on or a setting names {marked(metric)}, which no agent has.")
    if without_runs := [
        a.agent
        for a in result.agents
        if a.limits.min_success and a.success is None and "success" not in a.failed_gates
    ]:
        names = some_names(without_runs, marked)
        yield Note(f"--min-success cannot be held against {names}, for lack of runs.")


def _details(result: MonitorResult) -> Iterator[str]:
    """Yield sentences on what was read, which gates held, and which metrics were not judged."""
    if result.validation and result.update:
        yield f"Logs: {validation_tally(result.validation, is_brief=True)}."
        yield from (each.sentence for each in not_checked(result.validation))
        yield f"Ledger: {ledger_update(result.update)}."
    else:
        yield "No logs were given, so the ledger was judged as it is."
    metrics = ", ".join(map(marked, result.fail_on))
    if result.fail_on == FAIL_ON_BY_DEFAULT:
        metrics = f"all but {', '.join(map(marked, SHOWN_WITHOUT_FAILING))}"
    yield changes.gates_sentence([f"alarms on {metrics}"] if metrics else [], result)
    yield from _unjudged(result)


def _unjudged(result: MonitorResult) -> Iterator[str]:
    """Name, for each reason, the metrics of which some agents' statuses say nothing."""
    agents: dict[Unjudged, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for agent in result.agents:
        if agent.status in (AgentStatus.OK, AgentStatus.ALARM):
            for metric, reason in agent.unjudged.items():
                agents[reason][metric].append(agent.agent)
    for reason, words in _REASONS.items():
        metrics_by_agents: dict[str, list[str]] = defaultdict(list)
        for metric, names in agents[reason].items():
            is_all = len(names) == len(result.agents) > 1
            metrics_by_agents["every agent" if is_all else some_names(names, marked)].append(metric)
        listed = [
            f"{some_names(metrics, marked, _MOST_METRICS)} of {whose}"
            for whose, metrics in metrics_by_agents.items()
        ]
        if len(listed) > _MOST_NAMES:
            listed[_MOST_NAMES:] = ["and more, which --format json lists"]
        if listed:
            yield f"{words}: {'; '.join(listed)}."


def _news(result: MonitorResult, items: Iterable[Item]) -> Iterator[Note]:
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
