"""Words what happened to an agent: its changes, their causes, and the gates that it fails."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ecp_tools.analysis.alarms import DAYS_TO_LEARN, Alarm
from ecp_tools.analysis.causes import NOTABLE_CHANGE_OF_SHARE, Cause
from ecp_tools.analysis.changes import Change
from ecp_tools.analysis.drift import AgentDrift
from ecp_tools.analysis.monitor import AgentStatus, MonitoredAgent, Outage, Story
from ecp_tools.analysis.series import DateRange
from ecp_tools.analysis.verdicts import Verdict
from ecp_tools.api.drift import DriftResult
from ecp_tools.api.monitor import MonitorResult
from ecp_tools.model.metrics import DELIVERY, METRICS, SILENCE, label_of, metric_of
from ecp_tools.model.text import counted
from ecp_tools.model.times import DAY_MS, to_datetime
from ecp_tools.protocol.summaries import OwnSummary
from ecp_tools.protocol.summary_days import TOLERABLE_RATE
from ecp_tools.reports.phrases import capitalized, day, day_and_time, days, not_seen, number
from ecp_tools.reports.report import marked

NOTABLE_PROVIDER_ERRORS = 0.01
_RECENT_MS, _LONG_GONE_MS = 7 * DAY_MS, 28 * DAY_MS
_MOST_NAMED = 3
_FEW_RECORDS = 8
_BARS = "▁▂▃▄▅▆▇█"
# A sparkline spans at least this much of the score, so that noise does not look like a cliff.
_LEAST_SPAN = 0.3
_WHOLES = {"model": "model calls", "tool": "tool calls", "version": "records"}
_VERBS = {Verdict.WATCH: "may have fallen", Verdict.RECOVERED: "dipped", Verdict.IMPROVING: "rose"}


def story_sentences(story: Story, agent: MonitoredAgent) -> Iterator[tuple[Alarm, str]]:
    """Yield each alarm with its words. No cause is named twice, and only one alarm has examples."""
    named: set[tuple[str, str]] = set()
    has_examples = False
    for alarm in story.alarms:
        causes = [each for each in alarm.causes if (each.kind, each.name) not in named]
        named.update((each.kind, each.name) for each in causes)
        is_silence = alarm.metric == SILENCE
        sentences = [_silence(alarm)] if is_silence else [*_change(alarm, causes, agent)]
        if alarm.failed_records and not has_examples:
            has_examples = True
            sentences.append(f"Failed records: {', '.join(map(marked, alarm.failed_records))}.")
        if not alarm.fails:
            sentences.append("This does not fail the run.")
        yield alarm, " ".join(sentences)


def how_to_close(story: Story, result: MonitorResult) -> str:
    """Introduce the lines of settings that would close a story."""
    is_silence = story.event.kind == "retired"
    case = "it is meant to have stopped" if is_silence else "this is the new normal"
    return f"If {case}, add this to the end of {marked(result.settings_file or 'pyproject.toml')}:"


def gate_sentences(agent: MonitoredAgent, result: MonitorResult) -> Iterator[str]:
    """Yield a sentence for each gate that an agent fails, and one if it is still learning."""
    if "delivery" in agent.failed_gates and agent.delivery_days:
        yield (
            f"Delivery is now {agent.delivery:.3f} ({date_range(agent.delivery_days)}), under the "
            f"minimum of {result.min_delivery:g}."
        )
    if "age" in agent.failed_gates:
        yield not_seen(agent.last_seen, result.max_age)
    if agent.status is AgentStatus.LEARNING:
        yield (
            f"Not judged yet: it needs {DAYS_TO_LEARN} days with records, from its start or from "
            "an accepted change."
        )


def recent_history(agent: MonitoredAgent, result: MonitorResult) -> Iterator[str]:
    """Yield a sentence for each outage and each cleared alarm of the last week."""
    if agent.status is AgentStatus.RETIRED:
        return
    since = (result.last_seen or 0) - _RECENT_MS
    for outage in (each for each in agent.outages if each.last_day >= since):
        is_over = outage.last_day + DAY_MS <= agent.last_seen
        verdict = "It raised no alarm." if is_over else "It raises an alarm if it lasts three days."
        when = days(outage.first_day, outage.last_day)
        yield f"Outage {when}: {outage_levels(outage, _MOST_NAMED)}. {verdict}"
    for alarm in agent.alarms:
        if alarm.cleared is not None and alarm.cleared >= since:
            label = label_of(alarm.metric, marked)
            yield f"The alarm on {label} of {day(alarm.raised)} cleared on {day(alarm.cleared)}."


def outage_levels(outage: Outage, most: int | None = None) -> str:
    """List the worst level of each metric that an outage hit."""
    return ", ".join(
        f"{label_of(name, marked)} {metric_of(name).unit.format(level)}"
        for name, level in list(outage.levels.items())[:most]
    )


def drift_sentences(agent: AgentDrift, result: DriftResult) -> Iterator[str]:
    """Say in plain words what happened to an agent, if anything did."""
    if agent.change:
        yield from _change(agent.change, agent.causes, agent, _VERBS.get(agent.verdict))
    if agent.verdict is Verdict.RECOVERED:
        yield "It has recovered."
    if agent.open_alarm:
        yield f"This is an open alarm of ecp monitor, raised on {day(agent.open_alarm.raised)}."
    yield from _provider_errors(agent)
    if agent.verdict is Verdict.INSUFFICIENT_DATA:
        yield f"Too little to judge: {counted(agent.window, 'session')} in the period."
    if "delivery" in agent.failed_gates:
        average = number(agent.lowest_avg_delivery_score, ".3f")
        lately = "" if agent.lowest_avg_delivery_score == agent.avg_delivery_score else " lately"
        minimum = number(result.min_delivery, "g")
        yield f"Average delivery of {average}{lately} is under the minimum of {minimum}."
    if "age" in agent.failed_gates:
        yield not_seen(agent.last_seen, result.max_age)
    if "data" in agent.failed_gates:
        yield "--strict fails an agent that cannot be judged."
    if "conflict" in agent.failed_gates:
        yield "It would fail a gate with the failed records that its summaries do not hold."


def drift_advice(result: DriftResult) -> str:
    """Say what to do about an old failure, or about sessions too few or small to judge."""
    newest = max((agent.last_seen for agent in result.agents), default=0)
    if any(a.failed_gates and a.last_seen < newest - _LONG_GONE_MS for a in result.agents):
        return (
            "An agent that fails was last seen over four weeks before the others. If it is gone "
            'for good, an event in the settings with kind = "retired" stops it from failing.'
        )
    if any(a.open_alarm and a.open_alarm.raised < newest - _LONG_GONE_MS for a in result.agents):
        return (
            "An alarm stays open until delivery is back. If the new level is fine, an event in the "
            'settings with kind = "accepted" closes it.'
        )
    for agent in result.agents:
        if not agent.history or agent.verdict in (Verdict.DEGRADING, Verdict.RETIRED):
            continue
        typical = sorted(summary.record_count for summary in agent.history)[agent.window // 2]
        if agent.verdict is Verdict.INSUFFICIENT_DATA:
            if _is_by_day(agent):
                return "A verdict needs at least 3 days of records."
            return (
                "A verdict needs at least 3 sessions. If one session runs on and on, cut it up: "
                "use --by day on the records."
            )
        if typical <= _FEW_RECORDS and not _is_by_day(agent):
            return "Sessions of only a few records can hide a decline. To pool them, use --by day."
    return ""


def ends_at_present(change: Change, agent: AgentDrift | MonitoredAgent) -> bool:
    """Say whether the level after a change in delivery is the one that is shown as "now"."""
    return change.after_days == agent.delivery_days and change.after == agent.delivery


def start_of(change: Change) -> str:
    """Give a change's shape and date, as in "a step on 12 March 2026"."""
    when = day_and_time(change.time) if change.has_time_of_day else day(change.since)
    if change.shape == "slide":
        return f"a slide since about {when}"
    return f"a step around {when}" if change.has_time_of_day else f"a step on {when}"


def date_range(dates: DateRange, known_year: int | None = None) -> str:
    """Give days as in "3 to 9 March 2026", without a year that the sentence has already."""
    first, last = to_datetime(dates.first_day), to_datetime(dates.last_day)
    end = day(dates.last_day, year=not first.year == last.year == known_year)
    if first == last:
        return end
    if (first.year, first.month) == (last.year, last.month):
        return f"{first.day} to {end}"
    return f"{day(dates.first_day, year=first.year != last.year)} to {end}"


def sparkline(scores: Sequence[float], width: int) -> str:
    """Draw scores as bars."""
    means = averaged(scores, width)
    top = max([*means, _LEAST_SPAN])
    bottom = min([*means, top - _LEAST_SPAN])
    return "".join(_BARS[round((m - bottom) / (top - bottom) * (len(_BARS) - 1))] for m in means)


def averaged(scores: Sequence[float], most: int) -> list[float]:
    """Average neighbouring scores, so that they fit a sparkline."""
    count, total = min(most, len(scores)), len(scores)
    groups = (scores[at * total // count : (at + 1) * total // count] for at in range(count))
    return [sum(group) / len(group) for group in groups]


def _change(
    change: Change,
    causes: Sequence[Cause],
    agent: AgentDrift | MonitoredAgent,
    verb: str | None = None,
) -> Iterator[str]:
    """Yield what moved, between which days and why. The verb is that of a change for the worse."""
    metric, year = metric_of(change.metric), to_datetime(change.since).year
    verb = verb or ("fell" if metric.unit.is_score else "rose")
    before = date_range(change.before_days, year) if change.before_days else "assumed"
    again = f" and again on {day(change.worsened)}" if change.worsened else ""
    yield (
        f"{capitalized(label_of(change.metric, marked))} {verb} from "
        f"{metric.unit.format(change.before)} ({before}) to {metric.unit.format(change.after)} "
        f"({date_range(change.after_days, year)}), in {start_of(change)}{again}."
    )
    by_days = defaultdict(list)
    for is_flag in (False, True):
        for cause in [each for each in causes if (each.kind == "flag") == is_flag][:_MOST_NAMED]:
            by_days[cause.before_days, cause.after_days].append(_cause(cause, change))
    same_days = change.before_days, change.after_days
    for dates in sorted(by_days, key=lambda dates: dates != same_days):
        first, second = (date_range(each, year) for each in dates)
        when = "Between the same days" if dates == same_days else f"Between {first} and {second}"
        yield f"{when}, {'; '.join(by_days[dates])}."
    if metric is DELIVERY and agent.delivery_days and not ends_at_present(change, agent):
        latest = date_range(agent.delivery_days, year)
        yield f"Its latest days together ({latest}) have {agent.delivery:.2f}."


def _cause(cause: Cause, change: Change) -> str:
    """Describe a cause, as in "model small went from 3% to 74% of model calls"."""
    moved = f"from {cause.share_before:.0%} to {cause.share_after:.0%}"
    if cause.kind == "flag":
        return f"flag {marked(cause.name)} rose {moved}"
    has_moved = abs(cause.share_after - cause.share_before) >= NOTABLE_CHANGE_OF_SHARE
    share = f"went {moved}" if has_moved else f"had {cause.share_after:.0%}"
    text = f"{cause.kind} {marked(cause.name)} {share} of {_WHOLES[cause.kind]}"
    if cause.level_after is None:
        return text
    own = METRICS[metric_of(change.metric).explained_by]
    was = "" if cause.level_before is None else f" (before: {own.unit.format(cause.level_before)})"
    return f"{text}, with {own.label} at {own.unit.format(cause.level_after)}{was}"


def _provider_errors(agent: AgentDrift) -> Iterator[str]:
    if agent.provider_error_rate >= NOTABLE_PROVIDER_ERRORS:
        effect = ", so its score says little" if agent.provider_error_rate > TOLERABLE_RATE else ""
        yield f"{agent.provider_error_rate:.0%} of its calls failed at the provider{effect}."
    is_worse_lately = agent.latest_provider_error_rate > agent.provider_error_rate + TOLERABLE_RATE
    if is_worse_lately and agent.delivery_days:
        yield (
            f"On its latest days ({date_range(agent.delivery_days)}), "
            f"{agent.latest_provider_error_rate:.0%} of calls failed at the provider."
        )


def _silence(alarm: Alarm) -> str:
    usual = "It had run every day"
    if alarm.before:
        usual = f"It had never paused for over {counted(int(alarm.before), 'day')}"
    return f"Silent for {counted(int(alarm.after), 'day')}, since {day(alarm.since)}. {usual}."


def _is_by_day(agent: AgentDrift) -> bool:
    newest = agent.history[-1]
    return isinstance(newest, OwnSummary) and newest.grouping.by == "day"
