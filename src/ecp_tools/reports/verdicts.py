"""Builds the reports of `ecp monitor`, `ecp drift` and `ecp agents`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import StrEnum

from ecp_tools.analysis.drift import AgentDrift
from ecp_tools.analysis.monitor import AgentStatus, MonitoredAgent, Unjudged
from ecp_tools.analysis.stories import SharedStory, Story
from ecp_tools.analysis.verdicts import Verdict
from ecp_tools.api.agents import AgentsResult, RankedAgent
from ecp_tools.api.drift import DriftResult
from ecp_tools.api.monitor import STOPPED_AFTER, MonitorResult
from ecp_tools.model.metrics import FAIL_ON_BY_DEFAULT, SHOWN_WITHOUT_FAILING
from ecp_tools.model.text import counted, some_names
from ecp_tools.model.times import MILLISECOND, format_duration
from ecp_tools.reports import changes, phrases
from ecp_tools.reports.ledgers import ledger_update, update_notes
from ecp_tools.reports.news import news_of
from ecp_tools.reports.not_counted import describe_conflicts, describe_not_counted
from ecp_tools.reports.report import Cell, Incident, Item, Note, Report, State, Table, marked
from ecp_tools.reports.validate import not_checked, validation_tally

_SPARKLINE_DAYS, _SPARKLINE_DAYS_BESIDE_SUCCESS, _SPARKLINE_WIDTH = 21, 14, 12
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
_VERDICT_STATES = {
    Verdict.DEGRADING: State.FAILED,
    Verdict.WATCH: State.WARNING,
    Verdict.RECOVERED: State.PASSED,
    Verdict.IMPROVING: State.PASSED,
    Verdict.STABLE: State.PASSED,
    Verdict.INSUFFICIENT_DATA: State.SKIPPED,
    Verdict.RETIRED: State.SKIPPED,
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
    outcome = _monitor_outcome(result)
    return Report(
        command="monitor",
        title="Agent monitor",
        result=result,
        shared=shared,
        items=items,
        news=list(news_of(result, [*shared, *items])),
        table=_monitor_table(result, items) if items else None,
        findings=phrases.notable(result.findings, do_warnings_fail=result.strict),
        is_strict=result.strict,
        details=list(_monitor_details(result)),
        notes=list(_monitor_notes(result, ledger)),
        not_counted=describe_not_counted(result, do_conflicts_fail=True),
        outcome=outcome,
        state=State.of(outcome),
        summary=_monitor_tally(result),
    )


def drift_report(result: DriftResult) -> Report:
    """Describe each agent's trend, with a sentence for those that are not fine."""
    items = [
        Item(
            name=marked(agent.agent),
            status="down" if "down" in agent.failed_gates else agent.verdict,
            state=State.FAILED if agent.failed_gates else _VERDICT_STATES[agent.verdict],
            text=" ".join(changes.drift_sentences(agent)),
        )
        for agent in result.agents
    ]
    figures = ("Success", "Delivery", "Now", "Mean", "Slope")
    rows = [_drift_row(agent, item) for agent, item in zip(result.agents, items, strict=True)]
    numeric = {"Sessions", *figures} - {"Delivery"}  # which is drawn
    table = Table(("Agent", "Sessions", *figures, "Verdict"), rows, numeric, explains_rows=True)
    judged = "success or delivery" if any(a.success_window for a in result.agents) else "delivery"
    decline = f"a fall in {judged} of {result.min_drop:g} or more"
    if result.max_decline is not None:
        decline = f"--max-decline {result.max_decline:g}"
    gates = [decline, f"an open alarm on {judged}"] if result.fails_on_alarms else [decline]
    notes = list(describe_conflicts(result.conflicts, do_fail=result.strict))
    if advice := changes.drift_advice(result):
        notes.append(Note(advice, State.INFO))
    outcome = "passed" if result.ok else "failed"
    if result.ok and all(item.state is State.SKIPPED for item in items):
        outcome = "nothing judged"
    return Report(
        command="drift",
        title="Agent drift",
        result=result,
        items=items,
        table=table.without_blank(*figures),
        details=[_gates(gates, result)],
        notes=notes,
        not_counted=describe_not_counted(result, do_conflicts_fail=result.strict),
        coverage=[Note(_drift_period(result), State.INFO)],
        outcome=outcome,
        state=State.of(outcome),
        summary=_drift_tally(result),
    )


def agents_report(result: AgentsResult) -> Report:
    """Describe the ranking of agents."""
    figures = ("Sessions", "Success", "Delivery", "Trend", "Adaptation")
    titles = ("Agent", *figures, "Last seen", "Reliable", "")
    return Report(
        command="agents",
        title="Agents",
        result=result,
        items=[Item(marked(agent.agent), "ranked", State.INFO) for agent in result.agents],
        table=Table(titles, list(map(_ranking_row, result.agents)), figures).without_blank(
            "Success"
        ),
        notes=list(describe_conflicts(result.conflicts)),
        not_counted=describe_not_counted(result),
    )


def _gates(own: list[str], result: DriftResult | MonitorResult) -> str:
    """Say what would fail a run, and where its settings came from."""
    gates = list(own)
    if result.min_success is not None:
        gates.append(f"--min-success {result.min_success:g}")
    if result.min_delivery is not None:
        gates.append(f"--min-delivery {result.min_delivery:g}")
    if result.max_age is not None:
        gates.append(f"--max-age {format_duration(result.max_age // MILLISECOND)}")
    if result.strict:
        gates.append("--strict")
    origin = phrases.settings_origin(result.settings_file)
    return f"Set to fail on: {'; '.join(gates) or 'no alarm'}. {origin}"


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


def _monitor_table(result: MonitorResult, items: Sequence[Item]) -> Table:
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


def _monitor_outcome(result: MonitorResult) -> str:
    """Say whether the run failed or passed, or "learning" if no agent could be judged yet."""
    if not result.ok:
        return "failed"
    statuses = {agent.status for agent in result.agents}
    if AgentStatus.ALARM in statuses:
        return "passed, with alarms"
    if AgentStatus.OK in statuses:
        return "passed"
    return "learning" if AgentStatus.LEARNING in statuses else "nothing judged"


def _monitor_tally(result: MonitorResult) -> str:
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


def _monitor_notes(result: MonitorResult, ledger: str | None) -> Iterator[Note]:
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


def _monitor_details(result: MonitorResult) -> Iterator[str]:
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
    yield _gates([f"alarms on {metrics}"] if metrics else [], result)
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


def _drift_row(agent: AgentDrift, item: Item) -> list[str | Cell]:
    has_calls = agent.avg_delivery_score is not None
    scores = [each.delivery_score for each in agent.history] if has_calls else []
    return [
        item.name,
        f"{agent.window:,}",
        phrases.number(agent.success, ".2f"),
        phrases.sparkline(scores, _SPARKLINE_WIDTH) or "-",
        phrases.number(agent.delivery, ".2f"),
        phrases.number(agent.avg_delivery_score, ".2f"),
        phrases.slope(agent.slope, agent.window),
        Cell(item.status, item.state),
    ]


def _drift_tally(result: DriftResult) -> str:
    """Say how many agents failed, and over what period."""
    failed = sum(bool(agent.failed_gates) for agent in result.agents)
    unjudged = sum(agent.verdict is Verdict.INSUFFICIENT_DATA for agent in result.agents)
    parts = [f"{failed:,} of {counted(len(result.agents), 'agent')} failed a gate"]
    parts += [f"{unjudged:,} had too little data to judge"] if unjudged else []
    if retired := sum(agent.verdict is Verdict.RETIRED for agent in result.agents):
        parts.append(f"{retired:,} retired")
    if not (result.ok or failed):
        cause = "conflicts" if result.conflicts else "warnings"
        parts.append(f"--strict fails on {cause} in the input")
    return "; ".join(parts)


def _drift_period(result: DriftResult) -> str:
    """Describe the period that a report covers."""
    if result.period is None:
        return "No sessions"
    sessions = counted(sum(agent.window for agent in result.agents), "session")
    return f"{sessions} {phrases.days(*result.period)}, UTC"


def _ranking_row(agent: RankedAgent) -> list[str | Cell]:
    remarks = ["degrading"] if agent.is_degrading else []
    if agent.provider_error_rate >= changes.NOTABLE_PROVIDER_ERRORS:
        remarks.append(f"{agent.provider_error_rate:.0%} provider errors")
    trend = phrases.slope(agent.delivery_trend, agent.sessions)
    return [
        marked(agent.agent),
        f"{agent.sessions:,}",
        phrases.number(agent.success_rate, ".3f"),
        phrases.number(agent.avg_delivery_score, ".3f"),
        Cell(trend, State.FAILED) if agent.is_degrading else trend,
        phrases.number(agent.adaptation_score, ".2f"),
        phrases.minute(agent.last_seen)[:10],
        Cell("yes", State.PASSED) if agent.reliable else Cell("no", State.FAILED),
        Cell("retired", State.SKIPPED) if agent.retired else Cell(", ".join(remarks), State.FAILED),
    ]
