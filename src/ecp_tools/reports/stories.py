"""Words an agent's alarms, gates and outages, for every format.

A `name` argument marks up users' text for the format at hand.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ecp_tools.analysis.monitoring.kinds import MetricKind
from ecp_tools.analysis.monitoring.results import (
    AgentStatus,
    Alarm,
    AlarmCause,
    MonitoredAgent,
    Story,
)
from ecp_tools.analysis.monitoring.series import DAYS_TO_LEARN
from ecp_tools.api.monitor_result import MonitorResult
from ecp_tools.model.text import Name, counted, printable
from ecp_tools.model.times import DAY_MS
from ecp_tools.reports.levels import level, subject
from ecp_tools.reports.phrases import capitalized, day, not_seen

_RECENT_MS = 7 * DAY_MS
_MOST_CAUSES = 3
_WHOLES = {"model": "model calls", "tool": "tool calls", "version": "records"}


class Telling(NamedTuple):
    """What is said of one alarm."""

    alarm: Alarm
    text: str

    @property
    def marked(self) -> str:
        """Return the text, after a mark if the alarm is new."""
        return f"NEW: {self.text}" if self.alarm.is_new else self.text


def tell(story: Story, name: Name = printable) -> Iterator[Telling]:
    """Yield each alarm with its causes and its failed records, none of which is told twice."""
    told_causes: set[tuple[str, str]] = set()
    has_told_records = False
    for alarm in story.alarms:
        causes = [each for each in alarm.causes if (each.kind, each.name) not in told_causes]
        told_causes.update((each.kind, each.name) for each in causes)
        sentences = [_what_moved(alarm, name), *_causes(alarm, causes, name)]
        if alarm.failed_records and not has_told_records:
            has_told_records = True
            sentences.append(f"Failed records: {', '.join(map(name, alarm.failed_records))}.")
        if not alarm.fails:
            sentences.append("This does not fail the run.")
        yield Telling(alarm, " ".join(sentences))


def invitation(story: Story, result: MonitorResult, name: Name = printable) -> str:
    """Introduce the lines of settings that would close a story."""
    case = (
        "it is meant to have stopped" if story.event.kind == "retired" else "this is the new normal"
    )
    return f"If {case}, add this to the end of {name(result.settings_file or 'pyproject.toml')}:"


def standing(agent: MonitoredAgent, result: MonitorResult) -> Iterator[str]:
    """Yield a sentence for each gate that an agent fails, and one if it is still learning."""
    if "delivery" in agent.failed_gates:
        yield f"Delivery is now {agent.delivery:.3f}, under the minimum of {result.min_delivery:g}."
    if "age" in agent.failed_gates:
        yield not_seen(agent.last_seen, result.max_age)
    if agent.status is AgentStatus.LEARNING:
        yield (
            f"Not judged yet: it needs {DAYS_TO_LEARN} days with records, from its start or from "
            "an accepted change."
        )


def recent_history(agent: MonitoredAgent, result: MonitorResult, name: Name) -> Iterator[str]:
    """Yield a sentence for each outage and each cleared alarm of the last week."""
    since = (result.last_seen or 0) - _RECENT_MS
    if agent.status is AgentStatus.RETIRED:
        return
    for outage in (each for each in agent.outages if each.last_day >= since):
        days = " and ".join(day(each) for each in sorted({outage.first_day, outage.last_day}))
        if outage.last_day - outage.first_day > DAY_MS:
            days = days.replace(" and ", " to ")
        shown = list(outage.levels.items())[:_MOST_CAUSES]
        levels = ", ".join(f"{subject(m, name)} {level(m, value)}" for m, value in shown)
        is_over = outage.last_day + DAY_MS <= agent.last_seen
        verdict = "It raised no alarm." if is_over else "It raises an alarm if it lasts three days."
        yield f"Outage on {days}: {levels}. {verdict}"
    for alarm in agent.alarms:
        if alarm.cleared is not None and alarm.cleared >= since:
            metric = subject(alarm.metric, name)
            yield f"The alarm on {metric} of {day(alarm.raised)} cleared on {day(alarm.cleared)}."


def _what_moved(alarm: Alarm, name: Name) -> str:
    if alarm.metric == MetricKind.SILENCE:
        usual = f"It had never paused for over {counted(int(alarm.before), 'day')}"
        return (
            f"Silent for {counted(int(alarm.after), 'day')}, since {day(alarm.since)}. "
            f"{usual if alarm.before else 'It had run every day'}."
        )
    words = subject(alarm.metric, name)
    verb = "fell" if alarm.metric == MetricKind.DELIVERY else "rose"
    levels = f"from {level(alarm.metric, alarm.before)} to {level(alarm.metric, alarm.after)}"
    shape = "in a slide since about" if alarm.shape == "slide" else "in a step on"
    again = f" and again on {day(alarm.worsened)}" if alarm.worsened else ""
    return f"{capitalized(words)} {verb} {levels}, {shape} {day(alarm.since)}{again}."


def _causes(alarm: Alarm, causes: list[AlarmCause], name: Name) -> Iterator[str]:
    components = [cause for cause in causes if cause.kind != "flag"]
    yield from (_component(alarm, cause, name) for cause in components[:_MOST_CAUSES])
    flags = [
        f"{name(cause.name)} from {cause.share_before:.0%} to {cause.share_after:.0%}"
        for cause in causes
        if cause.kind == "flag"
    ]
    if flags:
        yield f"Flags that rose: {', '.join(flags[:_MOST_CAUSES])}."


def _component(alarm: Alarm, cause: AlarmCause, name: Name) -> str:
    who, whole = f"{cause.kind.capitalize()} {name(cause.name)}", _WHOLES[cause.kind]
    share = f"had {cause.share_after:.0%} of {whole}"
    if abs(cause.share_after - cause.share_before) >= 0.1:
        share = f"went from {cause.share_before:.0%} to {cause.share_after:.0%} of {whole}"
    if cause.level_after is None:
        return f"{who} {share}."
    is_failure = alarm.metric == MetricKind.DELIVERY
    metric = MetricKind.MODEL if is_failure else alarm.metric
    what = "failures" if is_failure else subject(alarm.metric)
    was = "" if cause.level_before is None else f" (before: {level(metric, cause.level_before)})"
    return f"{who} {share}, with {what} at {level(metric, cause.level_after)}{was}."
