"""Builds the report of `ecp drift`."""

from collections.abc import Iterator
from statistics import median_high

from ecp_tools.analysis.drift import AgentDrift
from ecp_tools.analysis.verdicts import Verdict
from ecp_tools.api.drift import DriftResult
from ecp_tools.model.metrics import SUCCESS
from ecp_tools.model.text import counted
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.summaries import OwnSummary
from ecp_tools.protocol.summary_days import NOTABLE_PROVIDER_ERRORS, TOLERABLE_PROVIDER_ERRORS
from ecp_tools.reports import phrases
from ecp_tools.reports.changes import change_sentences, gates_sentence, under_minimum
from ecp_tools.reports.not_counted import describe_conflicts, describe_not_counted
from ecp_tools.reports.report import Cell, Item, Note, Report, State, Table, marked

_SPARKLINE_WIDTH = 12
_VERDICT_STATES = {
    Verdict.DEGRADING: State.FAILED,
    Verdict.WATCH: State.WARNING,
    Verdict.RECOVERED: State.PASSED,
    Verdict.IMPROVING: State.PASSED,
    Verdict.STABLE: State.PASSED,
    Verdict.INSUFFICIENT_DATA: State.SKIPPED,
    Verdict.RETIRED: State.SKIPPED,
}
_LONG_GONE_MS = 28 * DAY_MS
_FEW_RECORDS = 8
_VERBS = {Verdict.WATCH: "may have fallen", Verdict.RECOVERED: "dipped", Verdict.IMPROVING: "rose"}


def drift_report(result: DriftResult) -> Report:
    """Describe each agent's trend, with a sentence for those that are not fine."""
    items = [
        Item(
            name=marked(agent.agent),
            status="down" if "down" in agent.failed_gates else agent.verdict,
            state=State.FAILED if agent.failed_gates else _VERDICT_STATES[agent.verdict],
            text=" ".join(_sentences(agent)),
        )
        for agent in result.agents
    ]
    figures = ("Success", "Delivery", "Now", "Mean", "Slope")
    rows = [_row(agent, item) for agent, item in zip(result.agents, items, strict=True)]
    numeric = {"Sessions", *figures} - {"Delivery"}  # which is drawn
    table = Table(("Agent", "Sessions", *figures, "Verdict"), rows, numeric, explains_rows=True)
    judged = "success or delivery" if any(a.success_window for a in result.agents) else "delivery"
    decline = f"a fall in {judged} of {result.min_drop:g} or more"
    if result.max_decline is not None:
        decline = f"--max-decline {result.max_decline:g}"
    gates = [decline, f"an open alarm on {judged}"] if result.fails_on_alarms else [decline]
    notes = list(describe_conflicts(result.conflicts, do_fail=result.strict))
    if advice := _advice(result):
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
        details=[gates_sentence(gates, result)],
        notes=notes,
        not_counted=describe_not_counted(result, do_conflicts_fail=result.strict),
        coverage=[Note(_period(result), State.INFO)],
        outcome=outcome,
        state=State.of(outcome),
        summary=_tally(result),
    )


def _row(agent: AgentDrift, item: Item) -> list[str | Cell]:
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


def _tally(result: DriftResult) -> str:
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


def _period(result: DriftResult) -> str:
    """Describe the period that a report covers."""
    if result.period is None:
        return "No sessions"
    sessions = counted(sum(agent.window for agent in result.agents), "session")
    return f"{sessions} {phrases.days(*result.period)}, UTC"


def _sentences(agent: AgentDrift) -> Iterator[str]:
    """Say in plain words what happened to an agent, if anything did."""
    if agent.change:
        yield from change_sentences(agent.change, agent.causes, agent, _VERBS.get(agent.verdict))
    if agent.change and agent.change.metric == SUCCESS.name:
        yield f"Its slope is {phrases.slope(agent.success_slope, agent.success_window)} a session."
    if agent.verdict is Verdict.RECOVERED:
        yield "It has recovered."
    if alarm := agent.open_alarm:
        yield f"This is an open alarm of ecp monitor, raised on {phrases.day(alarm.raised)}."
    yield from _provider_errors(agent)
    if agent.verdict is Verdict.INSUFFICIENT_DATA:
        yield f"Too little to judge: {counted(agent.window, 'session')} in the period."
    yield from _failed_gates(agent)


def _failed_gates(agent: AgentDrift) -> Iterator[str]:
    if "down" in agent.failed_gates:
        yield "It is down: most of its latest runs or calls failed."
    if "success" in agent.failed_gates:
        yield under_minimum("Success", agent.success, agent.success_days, agent.limits.min_success)
    if "delivery" in agent.failed_gates:
        average = phrases.number(agent.lowest_avg_delivery_score, ".3f")
        lately = "" if agent.lowest_avg_delivery_score == agent.avg_delivery_score else " lately"
        minimum = phrases.number(agent.limits.min_delivery, "g")
        yield f"Average delivery of {average}{lately} is under the minimum of {minimum}."
    if "age" in agent.failed_gates:
        yield phrases.not_seen(agent.last_seen, agent.limits.max_age)
    if "data" in agent.failed_gates:
        yield "--strict fails an agent that cannot be judged."
    if "conflict" in agent.failed_gates:
        yield "It would fail a gate with the failed records that its summaries do not hold."


def _advice(result: DriftResult) -> str:
    """Say what to do about an old failure, or about sessions too few or small to judge."""
    newest = max((agent.last_seen for agent in result.agents), default=0)
    if any(a.failed_gates and a.last_seen < newest - _LONG_GONE_MS for a in result.agents):
        return (
            "An agent that fails was last seen over four weeks before the others. If it is gone "
            'for good, an event in the settings with kind = "retired" stops it from failing.'
        )
    if any(a.open_alarm and a.open_alarm.raised < newest - _LONG_GONE_MS for a in result.agents):
        return (
            "An alarm stays open until the level is back. If the new one is fine, an event in the "
            'settings with kind = "accepted" closes it.'
        )
    for agent in result.agents:
        if not agent.history or agent.verdict in (Verdict.DEGRADING, Verdict.RETIRED):
            continue
        typical = median_high(summary.record_count for summary in agent.history)
        if agent.verdict is Verdict.INSUFFICIENT_DATA:
            if _is_by_day(agent):
                return "A verdict needs at least 3 days of records."
            return (
                "A verdict needs at least 3 sessions. If one session runs on and on, cut it up: "
                "use --by day on the records."
            )
        if typical <= _FEW_RECORDS and not agent.success_window and not _is_by_day(agent):
            return "Sessions of only a few records can hide a decline. To pool them, use --by day."
    return ""


def _provider_errors(agent: AgentDrift) -> Iterator[str]:
    if agent.provider_error_rate >= NOTABLE_PROVIDER_ERRORS:
        effect = (
            ", so its score says little"
            if agent.provider_error_rate > TOLERABLE_PROVIDER_ERRORS
            else ""
        )
        yield f"{agent.provider_error_rate:.0%} of its calls failed at the provider{effect}."
    is_worse_lately = (
        agent.latest_provider_error_rate > agent.provider_error_rate + TOLERABLE_PROVIDER_ERRORS
    )
    if is_worse_lately and agent.delivery_days:
        yield (
            f"On its latest days ({phrases.date_range(agent.delivery_days)}), "
            f"{agent.latest_provider_error_rate:.0%} of calls failed at the provider."
        )


def _is_by_day(agent: AgentDrift) -> bool:
    newest = agent.history[-1]
    return isinstance(newest, OwnSummary) and newest.grouping.by == "day"
