"""Words what every format says of drift and audits.

A `name` argument marks up users' text for the format at hand.
"""

from collections.abc import Iterator, Sequence

from ecp_tools.analysis.trends.assessment import AgentDrift
from ecp_tools.analysis.trends.causes import Cause
from ecp_tools.analysis.trends.changes import Change
from ecp_tools.analysis.trends.verdicts import Verdict
from ecp_tools.api.drift import DriftResult
from ecp_tools.model.text import Name, counted, printable
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.summaries import OwnSummary
from ecp_tools.protocol.summary_days import TOLERABLE_RATE
from ecp_tools.reports.phrases import day, day_and_time, not_seen, number

_BARS = "▁▂▃▄▅▆▇█"
# A sparkline spans at least this much of the score, so that noise does not look like a cliff.
_LEAST_SPAN = 0.3
_FEW_RECORDS = 8
NOTABLE_PROVIDER_ERRORS = 0.01
_LONG_GONE_MS = 28 * DAY_MS
_MOST_CAUSES = 3
_CHANGES = {
    Verdict.DEGRADING: "Delivery fell {}",
    Verdict.WATCH: "Delivery may have fallen, {}",
    Verdict.RECOVERED: "Delivery dipped {}, and has recovered",
    Verdict.IMPROVING: "Delivery rose {}",
}


def sparkline(agent: AgentDrift, width: int) -> str:
    """Draw delivery over the window, with neighbouring sessions averaged to fit."""
    scores = [summary.delivery_score for summary in agent.history]
    count, total = min(width, len(scores)), len(scores)
    groups = [scores[i * total // count : (i + 1) * total // count] for i in range(count)]
    return bars([sum(group) / len(group) for group in groups])


def bars(scores: Sequence[float]) -> str:
    """Draw each score as a bar."""
    top = max([*scores, _LEAST_SPAN])
    bottom = min([*scores, top - _LEAST_SPAN])
    return "".join(_BARS[round((s - bottom) / (top - bottom) * (len(_BARS) - 1))] for s in scores)


def explanation(agent: AgentDrift, result: DriftResult, name: Name = printable) -> str:
    """Say in plain words what happened to an agent, if anything did."""
    return " ".join(_sentences(agent, result, name))


def advice(result: DriftResult) -> str:
    """Say what to do about an agent that is long gone, or sessions too few or small to judge."""
    newest = max((agent.last_seen for agent in result.agents), default=0)
    if any(a.failed_gates and a.last_seen < newest - _LONG_GONE_MS for a in result.agents):
        return (
            "An agent that fails was last seen over four weeks before the others. If it is gone "
            'for good, an event in the settings with kind = "retired" stops it from failing.'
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


def cause_clause(cause: Cause, name: Name = printable) -> str:
    """Describe a cause, as in "retried rose from 3% to 17%"."""
    change = f"from {cause.before:.0%} to {cause.after:.0%}"
    if cause.kind == "model":
        return f"model {name(cause.name)} went {change} of records"
    return f"{name(cause.name)} rose {change}"


def when_changed(agent: AgentDrift, change: Change) -> str:
    """Date a change, with the time of day if it came about within one day."""
    told = change.slide or change
    before = agent.history[max(0, told.span.start - 1)].session_start
    is_quick = not change.slide or agent.history[told.span[-1]].session_start - before < DAY_MS
    is_within_day = is_quick and before // DAY_MS == told.time // DAY_MS
    return day_and_time(told.time) if is_within_day else day(told.time)


def _sentences(agent: AgentDrift, result: DriftResult, name: Name) -> Iterator[str]:
    if change := agent.change:
        when = _levels_and_time(agent, change)
        # A model is the likeliest thing to act on, so flags must not crowd it out.
        shown = sorted(agent.causes, key=lambda cause: cause.kind != "model")[:_MOST_CAUSES]
        causes = (cause_clause(cause, name) for cause in sorted(shown, key=lambda c: c.kind))
        yield "; ".join([_CHANGES[agent.verdict].format(when), *causes]) + "."
    if agent.provider_error_rate >= NOTABLE_PROVIDER_ERRORS:
        is_many = agent.provider_error_rate > TOLERABLE_RATE
        yield f"{agent.provider_error_rate:.0%} of its calls failed at the provider" + (
            ", so its score says little." if is_many else "."
        )
    if agent.latest_provider_error_rate > agent.provider_error_rate + TOLERABLE_RATE:
        yield (
            f"In its latest sessions, {agent.latest_provider_error_rate:.0%} of calls failed at "
            "the provider, which its delivery does not count."
        )
    if agent.verdict is Verdict.INSUFFICIENT_DATA:
        yield f"Too little to judge: {counted(agent.window, 'session')} in the period."
    if "delivery" in agent.failed_gates:
        average = number(agent.lowest_avg_delivery_score, ".3f")
        minimum = number(result.min_delivery, "g")
        lately = " lately" * (agent.lowest_avg_delivery_score != agent.avg_delivery_score)
        yield f"Average delivery of {average}{lately} is under the minimum of {minimum}."
    if "age" in agent.failed_gates:
        yield not_seen(agent.last_seen, result.max_age)
    if "data" in agent.failed_gates:
        yield "--strict fails an agent that cannot be judged."
    if "conflict" in agent.failed_gates:
        yield "It would fail a gate with the failed records that its summaries do not hold."


def _levels_and_time(agent: AgentDrift, change: Change) -> str:
    told = change.slide or change
    shape = "in a slide since about" if change.slide else "around"
    return f"from {told.before:.2f} to {told.after:.2f} {shape} {when_changed(agent, change)}"


def _is_by_day(agent: AgentDrift) -> bool:
    newest = agent.history[-1]
    return isinstance(newest, OwnSummary) and newest.grouping.by == "day"
