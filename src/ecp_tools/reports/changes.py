"""Words what happened to an agent: its changes, their causes, and the gates that it fails."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from ecp_tools.analysis.alarms import DAYS_TO_LEARN, Alarm
from ecp_tools.analysis.causes import NOTABLE_CHANGE_OF_SHARE, Cause
from ecp_tools.analysis.changes import Change
from ecp_tools.analysis.drift import AgentDrift
from ecp_tools.analysis.monitor import RECENT_MS, AgentStatus, MonitoredAgent
from ecp_tools.analysis.notices import Notice
from ecp_tools.analysis.series import DateRange
from ecp_tools.analysis.stories import Outage, SharedStory, Story
from ecp_tools.api.drift import DriftResult
from ecp_tools.api.monitor import MonitorResult
from ecp_tools.model.events import Event
from ecp_tools.model.metrics import (
    DELIVERY,
    DOLLARS,
    DOWN,
    METRICS,
    MILLISECONDS,
    NUMBER,
    SILENCE,
    SUCCESS,
    is_among,
    label_of,
    metric_of,
)
from ecp_tools.model.text import counted, some_names
from ecp_tools.model.times import DAY_MS, MILLISECOND, day_of_date, format_duration, to_datetime
from ecp_tools.reports import phrases
from ecp_tools.reports.examples import note_with_examples
from ecp_tools.reports.phrases import (
    capitalized,
    date_range,
    day,
    day_and_time,
    days,
    direction_line,
    not_seen,
    settings_lines,
)
from ecp_tools.reports.report import Note, State, marked

LIMITS = {"success": "--min-success", "delivery": "--min-delivery", "age": "--max-age"}
"""The option that sets each gate of the monitor."""
LEARNING = (
    f"Not judged yet, but for being down: it needs {DAYS_TO_LEARN} days with records, from its "
    "start or from an accepted change."
)
_STILL_COMPLETE = 0.9
_MOST_NAMED = 3
_CASES = {
    "accepted": "this is the new normal",
    "retired": "it is meant to have stopped",
    "outage": "these days should be left out",
}
_OR_DIRECTIONS = (
    "# Or, if the change is for the better, add to this table, or start it:",
    "# [tool.ecp-tools.scores]",
)
_WHOLES = {"model": "model calls", "tool": "tool calls", "version": "records"}
_MOVES = {
    "flag": "flag {name} rose {moved}",
    "reason": "{name} went {moved} of runs",
    "cache": "the cached share of input tokens of model {name} fell {moved}",
    "response_model": "answers by response model {name} rose {moved}",
}
_UNITS_OF_A_TASK = {"cost": DOLLARS, "duration": MILLISECONDS}


def story_notes(story: Story, agent: MonitoredAgent, trace_url: str | None) -> Iterator[Note]:
    """Yield a note for each alarm. Neither a cause nor a list of examples is given twice."""
    named: set[tuple[str, str]] = set()
    listed: list[Sequence[str]] = []
    has_records = False
    for alarm in story.alarms:
        causes = [each for each in alarm.causes if _topic(each) not in named]
        named.update(map(_topic, causes))
        sentences = list(_alarm(alarm, causes, agent))
        has_trace = any(each.trace_id for each in alarm.examples)
        if alarm.failed_records and not (has_records or has_trace):
            has_records = True
            sentences.append(f"Failed records: {', '.join(map(marked, alarm.failed_records))}.")
        state = State.FAILED if alarm.fails else State.WARNING
        note = Note(" ".join(sentences), state, alarm.metric, alarm.is_new)
        illustrated = note_with_examples(note, alarm.examples, trace_url)
        yield note if illustrated.examples in listed else illustrated
        listed.append(illustrated.examples)


def closing_lines(story: Story) -> list[str]:
    """Spell the settings that would close a story."""
    directions = [
        f"# {direction_line(alarm.metric, has_risen=alarm.after > alarm.before)}"
        for alarm in story.alarms
        if not alarm.is_direction_known
    ]
    return [*settings_lines(story.event), *(_OR_DIRECTIONS if directions else ()), *directions]


def how_to_close(event: Event, result: MonitorResult) -> str:
    """Introduce the lines of settings that would close a story."""
    case = _CASES[event.kind] + ("" if event.agent else " for every agent")
    return f"If {case}, add this to the end of {marked(result.settings_file or 'pyproject.toml')}:"


def shared_note(story: SharedStory, result: MonitorResult) -> Note:
    """Tell once what several agents have in common, with the examples of one of them."""
    level = metric_of(story.metric).unit.format(story.level)
    text = (
        f"{capitalized(label_of(story.metric, marked))} were at {level} "
        f"{days(story.first_day, story.last_day)}, for {counted(len(story.agents), 'agent')}: "
        f"{some_names(story.agents, marked, _MOST_NAMED)}."
    )
    if not story.alarms:
        return Note(f"{text} It has no open alarm.", State.INFO)
    metrics = list(dict.fromkeys(alarm.metric for alarm in story.alarms))
    alarms = counted(len(story.alarms), "open alarm")
    text += f" That is {alarms}, on {some_names(metrics, marked, 2 * _MOST_NAMED)}."
    state = State.FAILED if any(alarm.fails for alarm in story.alarms) else State.WARNING
    note = Note(text, state, story.metric, any(alarm.is_new for alarm in story.alarms))
    for agent in (each for each in result.agents if each.agent in story.agents):
        for alarm in (each for each in agent.open_alarms if each.examples and each in story.alarms):
            note = note._replace(text=f"{text} The examples are from {marked(agent.agent)}.")
            return note_with_examples(note, alarm.examples, result.trace_url)
    return note


def gate_sentences(agent: MonitoredAgent) -> Iterator[str]:
    """Yield a sentence for each gate that an agent fails, and one if it is still learning."""
    yield from (gate_sentence(gate, agent) for gate in agent.failed_gates)
    if agent.status is AgentStatus.LEARNING:
        yield LEARNING


def gate_sentence(gate: str, agent: MonitoredAgent) -> str:
    """Say how an agent fails a gate."""
    if gate == "success":
        return under_minimum("Success", agent.success, agent.success_days, agent.limits.min_success)
    if gate == "delivery":
        return under_minimum(
            "Delivery", agent.delivery, agent.delivery_days, agent.limits.min_delivery
        )
    return not_seen(agent.last_seen, agent.limits.max_age)


def under_minimum(
    label: str, level: float | None, dates: DateRange | None, minimum: float | None
) -> str:
    """Say that a level is under its minimum, or is no longer known."""
    if dates is None:
        return f"{label} is no longer known, so it does not reach the minimum of {minimum:g}."
    return f"{label} is now {level:.3f} ({date_range(dates)}), under the minimum of {minimum:g}."


def gates_sentence(own: list[str], result: DriftResult | MonitorResult) -> str:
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


def notice_sentence(notice: Notice) -> str:
    """Tell a change that is no alarm."""
    since = day(notice.since)
    if notice.kind == "response_model":
        return (
            f"Since {since}, requests for model {marked(notice.model or '')} are answered by "
            f"{marked(str(notice.after))}, and no longer by {marked(str(notice.before))}."
        )
    if notice.metric:
        label = capitalized(label_of(notice.metric, marked))
        return f"{label} is no longer judged: the records have not stated it since {since}."
    if not (notice.before_days and notice.after_days):
        return f"Its cost is no longer known: most model calls have stated none since {since}."
    before, after = float(notice.before or 0), float(notice.after or 0)
    metric, year = metric_of(notice.kind), to_datetime(notice.since).year
    return (
        f"{capitalized(metric.label)} {'rose' if after > before else 'fell'} from "
        f"{metric.unit.format(before)} ({date_range(notice.before_days, year)}) to "
        f"{metric.unit.format(after)} ({date_range(notice.after_days, year)}), around {since}."
    )


def recent_history(agent: MonitoredAgent, result: MonitorResult) -> Iterator[str]:
    """Yield the notices, and the last week's own bad days and cleared alarms."""
    if agent.status is AgentStatus.RETIRED:
        return
    yield from map(notice_sentence, agent.notices)
    since = (result.last_seen or 0) - RECENT_MS
    for outage in (each for each in agent.outages if each.last_day >= since):
        has_alarm = any(outage.first_day <= each.since <= outage.last_day for each in agent.alarms)
        if not (has_alarm or is_shared(agent, outage.first_day, result)):
            is_over = outage.last_day + DAY_MS <= agent.last_seen
            verdict = (
                "It raised no alarm." if is_over else "It raises an alarm if it lasts three days."
            )
            when = days(outage.first_day, outage.last_day)
            yield f"{_outage_name(outage)} {when}: {outage_levels(outage, _MOST_NAMED)}. {verdict}"
    for alarm in agent.alarms:
        if alarm.cleared and alarm.cleared >= since and not is_shared(agent, alarm.since, result):
            label = alarm_label(alarm)
            yield f"The alarm on {label} of {day(alarm.raised)} {ending_of(alarm, agent)}."


def ending_of(alarm: Alarm, agent: MonitoredAgent) -> str:
    """Say how and when an alarm ended."""
    assert alarm.cleared is not None
    is_accepted = alarm.cleared in map(start_of_event, acceptances(agent, alarm.metric))
    return f"{'was accepted' if is_accepted else 'cleared'} on {day(alarm.cleared)}"


def acceptances(agent: MonitoredAgent | AgentDrift, metric: str | None = None) -> list[Event]:
    """Return the events that accept an agent's level of a metric, or of any, oldest first."""
    names = (DOWN.name, SUCCESS.name, DELIVERY.name) if metric == DOWN.name else (metric,)
    accepting = (
        event
        for event in agent.events
        if event.kind == "accepted"
        if any(not (name and event.metrics) or is_among(name, event.metrics) for name in names)
    )
    return sorted(accepting, key=start_of_event)


def acceptance_sentence(event: Event) -> str:
    """Say what was accepted, from when, and why."""
    labels = [label_of(name, marked) for name in event.metrics or ()] or ["every metric"]
    reason = f"Reason: {marked(event.reason)}" if event.reason else "No reason was given."
    return f"Accepted from {day(start_of_event(event))}: the level of {', '.join(labels)}. {reason}"


def start_of_event(event: Event) -> int:
    """Return the first millisecond of an event's date, or 0 if it has always held."""
    return day_of_date(event.date) * DAY_MS if event.date else 0


def is_shared(agent: MonitoredAgent, since: int, result: MonitorResult) -> bool:
    """Say whether a shared story tells of what began for an agent at some time."""
    return any(story.tells_of(agent.agent, since) for story in result.shared_stories)


def alarm_label(change: Change) -> str:
    """Name what changed, as in "latency of model small"."""
    if change.metric == DOWN.name:
        return "being down"
    kind, name = change.component or ("", "")
    whose = f" of {kind} {marked(name)}" if name else f" of unnamed {kind}s" if kind else ""
    return label_of(change.metric, marked) + whose


def _outage_name(outage: Outage) -> str:
    """Call bad days an outage only if something failed on them."""
    return (
        "Outage" if any(metric_of(name).family == "failures" for name in outage.levels) else "Spike"
    )


def outage_levels(outage: Outage, most: int | None = None) -> str:
    """List the worst level of each metric that an outage hit."""
    return ", ".join(
        f"{label_of(name, marked)} {metric_of(name).unit.format(level)}"
        for name, level in list(outage.levels.items())[:most]
    )


def beginning_of(change: Change) -> str:
    """Give a change's shape and date, as in "a step on 12 March 2026"."""
    when = day_and_time(change.time) if change.has_time_of_day else day(change.since)
    if change.shape == "slide":
        return f"a slide since about {when}"
    return f"a step around {when}" if change.has_time_of_day else f"a step on {when}"


def _topic(cause: Cause) -> tuple[str, str]:
    return cause.kind, "" if cause.kind == "median" else cause.name


def _alarm(alarm: Alarm, causes: Sequence[Cause], agent: MonitoredAgent) -> Iterator[str]:
    if alarm.metric == SILENCE:
        yield _silence(alarm)
    elif alarm.metric == DOWN.name:
        usual = (
            f", against {alarm.before:.0%} ({date_range(alarm.before_days)})"
            if alarm.before_days
            else ""
        )
        yield (
            f"Down since {day(alarm.since)}: {alarm.after:.0%} of its {alarm.counts} failed "
            f"({date_range(alarm.after_days, to_datetime(alarm.since).year)}){usual}."
        )
        yield from _cause_sentences(causes, alarm)
    else:
        yield from change_sentences(alarm, causes, agent)
    if not alarm.is_direction_known:
        yield "It is not known which way this score is better, so a change either way counts."
    if alarm.metric.startswith("tool:") and _runs_still_complete(agent):
        yield f"Its runs still complete: success is {agent.success:.2f}."
    if not alarm.fails:
        yield "This does not fail the run."


def _runs_still_complete(agent: MonitoredAgent) -> bool:
    has_alarm = any(each.metric in (SUCCESS.name, DOWN.name) for each in agent.open_alarms)
    return (agent.success or 0) >= _STILL_COMPLETE and not has_alarm


def change_sentences(
    change: Change,
    causes: Sequence[Cause],
    agent: AgentDrift | MonitoredAgent,
    verb: str | None = None,
) -> Iterator[str]:
    """Yield what moved, between which days and why. The verb is that of a change for the worse."""
    metric, year = metric_of(change.metric), to_datetime(change.since).year
    verb = verb or ("fell" if change.after < change.before else "rose")
    counts = f" {change.counts}" if isinstance(change, Alarm) and change.counts else ""
    before = date_range(change.before_days, year) if change.before_days else "assumed"
    again = f" and again on {day(change.worsened)}" if change.worsened else ""
    yield (
        f"{capitalized(alarm_label(change))} {verb} from "
        f"{metric.unit.format(change.before)}{counts} ({before}) to "
        f"{metric.unit.format(change.after)} "
        f"({date_range(change.after_days, year)}), in {beginning_of(change)}{again}."
    )
    yield from _cause_sentences(causes, change)
    if (
        metric is DELIVERY
        and agent.delivery_days
        and (change.after, change.after_days) != (agent.delivery, agent.delivery_days)
    ):
        latest = date_range(agent.delivery_days, year)
        yield f"Its latest days together ({latest}) have {agent.delivery:.2f}."


def _silence(alarm: Alarm) -> str:
    usual = "It had run every day"
    if alarm.before:
        usual = f"It had never paused for over {counted(int(alarm.before), 'day')}"
    return f"Silent for {counted(int(alarm.after), 'day')}, since {day(alarm.since)}. {usual}."


def _cause_sentences(causes: Sequence[Cause], change: Change) -> Iterator[str]:
    """Yield a sentence for the causes of each pair of periods, with a few of each kind."""
    year, by_days = to_datetime(change.since).year, defaultdict(list)
    for _, alike in groupby(causes, lambda each: each.kind in _WHOLES or each.kind):
        for cause in islice(alike, _MOST_NAMED):
            by_days[cause.before_days, cause.after_days].append(_cause(cause, change))
    same_days = change.before_days, change.after_days
    for dates in sorted(by_days, key=lambda dates: dates != same_days):
        first, second = (date_range(each, year) for each in dates)
        when = "Between the same days" if dates == same_days else f"Between {first} and {second}"
        yield f"{when}, {'; '.join(by_days[dates])}."


def _cause(cause: Cause, change: Change) -> str:
    """Describe a cause, as in "model small went from 3% to 74% of model calls"."""
    moved = f"from {cause.share_before:.0%} to {cause.share_after:.0%}"
    if cause.kind == "median":
        unit = _UNITS_OF_A_TASK.get(cause.name, NUMBER)
        levels = (unit.format(each or 0) for each in (cause.level_before, cause.level_after))
        figures = f"{cause.name} {', then '.join(levels)}"
        return f"the median run is unchanged ({figures}), so the rise comes from a few large runs"
    if cause.kind in _MOVES:
        return _MOVES[cause.kind].format(name=marked(cause.name), moved=moved)
    has_moved = abs(cause.share_after - cause.share_before) >= NOTABLE_CHANGE_OF_SHARE
    share = f"went {moved}" if has_moved else f"had {cause.share_after:.0%}"
    text = f"{cause.kind} {marked(cause.name)} {share} of {_WHOLES[cause.kind]}"
    if cause.level_after is None:
        return text
    own = METRICS[metric_of(change.metric).explained_by or ""]
    was = "" if cause.level_before is None else f" (before: {own.unit.format(cause.level_before)})"
    return f"{text}, with {own.label} at {own.unit.format(cause.level_after)}{was}"
