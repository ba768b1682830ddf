"""Splits any writer's summaries by UTC day, and by model, tool and version.

In a `Day`, what a summary does not split is estimated, and counts on the day that its session
began. In a `Part`, it is marked as unknown.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from ecp_tools.model.actions import NEGATIVE_FLAGS, PROVIDER_FAILURE_FLAGS, SessionKey
from ecp_tools.model.days import Component, Day
from ecp_tools.model.times import DAY_MS
from ecp_tools.model.totals import Group, Part, Totals, with_rows
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import (
    ModelTotals,
    OverallTotals,
    OwnSummary,
    SessionSummary,
    Summary,
)
from ecp_tools.protocol.summary_json import read_document, read_overall, write_in_full


def read_summary(line: SessionSummary) -> Summary:
    """Read any summary's totals. All of an external one's are unsplit."""
    document = line.to_dict()
    if isinstance(line, OwnSummary):
        return read_document(document)
    key, start, end = SessionKey(line.agent or "", ""), line.session_start, line.session_end
    return Summary(key, Grouping(), start, end, unsplit=read_overall(document))


def split_by_day(summary: Summary) -> Iterator[Summary]:
    """Yield a session's part of each day. Where it is cut, a part's times are the day's limits."""
    first_day = summary.start // DAY_MS
    if first_day == summary.end // DAY_MS:
        yield summary
        return
    rows: dict[int, dict[Group, Totals]] = defaultdict(dict)
    for group, totals in summary.breakdown.items():
        rows[group.day][group] = totals
    for day in sorted({*rows, first_day} if summary.unsplit else rows):
        yield summary._replace(
            start=max(summary.start, day * DAY_MS),
            end=min(summary.end, (day + 1) * DAY_MS - 1),
            breakdown=rows[day],
            unsplit=summary.unsplit if day == first_day else None,
        )


def joined(parts: Sequence[Summary]) -> Summary:
    """Add up sessions, or parts of them. The result has no digest to rely on."""
    if len(parts) == 1:
        return parts[0]
    unsplit = [part.unsplit for part in parts if part.unsplit]
    return parts[0]._replace(
        start=min(part.start for part in parts),
        end=max(part.end for part in parts),
        breakdown=with_rows({}, (row for part in parts for row in part.breakdown.items())),
        unsplit=OverallTotals.sum(unsplit) if unsplit else None,
        knows_runs=any(part.knows_runs for part in parts),
    )


def parts_by_day(history: Iterable[SessionSummary]) -> dict[int, list[Summary]]:
    """Return the sessions' parts of each day that has records, oldest day first."""
    parts = defaultdict(list)
    for line in history:
        for part in split_by_day(read_summary(line)):
            parts[part.start // DAY_MS].append(part)
    return dict(sorted(parts.items()))


def daily_summaries(agent: str, history: Sequence[SessionSummary]) -> Sequence[SessionSummary]:
    """Return a summary of each day, to be judged and never stored."""
    own_days = {
        line.session_start // DAY_MS
        for line in history
        if isinstance(line, OwnSummary) and line.grouping.by == "day"
        if line.session_start // DAY_MS == line.session_end // DAY_MS
    }
    if len(own_days) == len(history):
        return history
    key = SessionKey(agent, "")
    days = (joined(parts)._replace(key=key) for parts in parts_by_day(history).values())
    return [write_in_full(day._replace(grouping=day.grouping._replace(by="day"))) for day in days]


def restricted(line: SessionSummary, keeps_day: Callable[[int], bool]) -> SessionSummary | None:
    """Return a summary of a session's records on some days, or None if it has none on them.

    What is not split by day is kept whole if any of its days is, since its failures may lie there.
    """
    first_day = line.session_start // DAY_MS
    if first_day == line.session_end // DAY_MS:
        return line if keeps_day(first_day) else None
    summary = read_summary(line)
    parts = list(split_by_day(summary._replace(unsplit=None)))
    kept = [part for part in parts if keeps_day(part.start // DAY_MS)]
    unsplit = summary.unsplit
    if unsplit and any(map(keeps_day, range(first_day, unsplit.end // DAY_MS + 1))):
        kept.append(summary._replace(end=unsplit.end, breakdown={}))
    if len(kept) == len(parts) + bool(unsplit):
        return line
    return replace(write_in_full(joined(kept)), id=line.id) if kept else None


NOTABLE_PROVIDER_ERRORS = 0.01
TOLERABLE_PROVIDER_ERRORS = 0.1
"""With more of its calls lost at the provider, an agent's score says too little."""


def provider_error_rate(lines: Sequence[SessionSummary]) -> float:
    """Return the share of some sessions' calls that failed at the provider."""
    # Most have none, and searching a line is far quicker than reading it.
    text = "".join([line.to_json() for line in lines])
    if not any(flag in text for flag in PROVIDER_FAILURE_FLAGS):
        return 0.0
    totals = Totals.sum([read_summary(line).totals() for line in lines])
    return totals.provider_errors / (totals.calls or 1)


def days_of(line: SessionSummary, latest_ts: int) -> Iterator[Day]:
    """Yield a session's piece of each day. A time after `latest_ts` comes from a wrong clock."""
    summary = read_summary(line)
    for part in split_by_day(summary):
        day = pool_day(part.start // DAY_MS, [part])
        seen = part.end if summary.end <= latest_ts else part.start
        yield day._replace(last_seen=seen)
    if summary.unsplit and summary.end <= latest_ts:
        for number in range(summary.start // DAY_MS + 1, summary.unsplit.end // DAY_MS + 1):
            seen = min(summary.unsplit.end, (number + 1) * DAY_MS - 1)
            yield Day.of(number, {})._replace(last_seen=seen)


def pool_day(number: int, parts: Sequence[Summary]) -> Day:
    """Add up the sessions' parts of one day, with estimates for what has no breakdown."""
    rows = (row for part in parts for row in part.breakdown.items())
    day = Day.of(number, with_rows({}, rows))
    if unsplit := [_estimated(number, part.unsplit) for part in parts if part.unsplit]:
        day = Day.sum(number, [day, *unsplit])
    if day.totals.may_time_failed_calls:
        day = day.without_latency()
    return day._replace(sessions=sum([part.grouping.by != "day" for part in parts]))


def _estimated(number: int, unsplit: OverallTotals) -> Day:
    models = {
        Component("model", name): Totals(records, failures=failures)
        for name, (records, failures) in unsplit.models.items()
    }
    return Day(number, 0, unsplit.estimated(), models, is_split=False)


def parts_of(agent: str, line: SessionSummary) -> Iterator[Part]:
    """Yield a summary's parts. What has no breakdown stays whole."""
    summary = read_summary(line)
    for group, totals in summary.breakdown.items():
        yield _with_known_latency(Part.of(agent, group, totals))
    if unsplit := summary.unsplit:
        days = range(summary.start // DAY_MS, unsplit.end // DAY_MS + 1)
        whole = _of_unsplit(agent, unsplit, days)
        if isinstance(line, OwnSummary):
            whole = _with_known_latency(whole)
            yield whole._replace(model_parts=tuple(_by_model(whole, unsplit)))
        else:
            yield whole._replace(provider_errors=None, amounts=None)


def _with_known_latency(part: Part) -> Part:
    if part.amounts and part.amounts.may_time_failed_calls:
        return part._replace(amounts=part.amounts.without_latency(), is_latency_known=False)
    return part


def _of_unsplit(agent: str, unsplit: OverallTotals, days: range) -> Part:
    """Deduce the failures and the provider errors from the flags, where they leave no doubt."""
    totals, named = unsplit.totals, _with_any_model(unsplit)
    fewest, most = _records_with_any(NEGATIVE_FLAGS, totals)
    most_by_models = named.failures + totals.records - named.records
    return Part(
        agent=agent,
        days=days,
        records=totals.records,
        failures=_if_exact(max(fewest, named.failures), min(most, most_by_models)),
        negative_flags=totals.negative_flags,
        provider_errors=_if_exact(*_records_with_any(PROVIDER_FAILURE_FLAGS, totals)),
        amounts=totals,
    )


def _by_model(whole: Part, unsplit: OverallTotals) -> Iterator[Part]:
    """Yield each model's records and failures, and the amounts in a part that has no records."""
    named = _with_any_model(unsplit)
    counts: dict[str | None, tuple[int, int | None]] = dict(unsplit.models.items())
    if unnamed := whole.records - named.records:
        counts[None] = unnamed, None if whole.failures is None else whole.failures - named.failures
    if len(counts) == 1:
        yield whole._replace(model=next(iter(counts)))
        return
    has_one_flag_a_failure = whole.failures == whole.negative_flags
    for model, (records, failures) in counts.items():
        yield whole._replace(
            model=model,
            records=records,
            failures=failures,
            negative_flags=failures if has_one_flag_a_failure or failures == 0 else None,
            provider_errors=0 if whole.provider_errors == 0 else None,
            amounts=None,
        )
    yield whole._replace(records=0, failures=0, negative_flags=0)


def _with_any_model(unsplit: OverallTotals) -> ModelTotals:
    models = unsplit.models.values()
    return ModelTotals(sum(each.records for each in models), sum(each.failures for each in models))


def _records_with_any(flags: tuple[str, ...], totals: Totals) -> tuple[int, int]:
    """Return the fewest and the most records that can carry any of some flags."""
    counts = [totals.flags.get(flag, 0) for flag in flags]
    return min(totals.records, max(counts)), min(totals.records, sum(counts))


def _if_exact(fewest: int, most: int) -> int | None:
    return fewest if fewest == most else None
