"""Regards summaries by UTC day, whoever wrote them.

What a summary does not split by day counts on the day that its session began.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from ecp_tools.model import SessionKey
from ecp_tools.summaries.formats import read_document, read_overall, write_in_full
from ecp_tools.summaries.grouping import Grouping
from ecp_tools.summaries.lines import OwnSummary, SessionSummary
from ecp_tools.summaries.summary import OverallTotals, Summary
from ecp_tools.summaries.totals import Group, Totals, with_rows
from ecp_tools.times import DAY_MS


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
    days = (joined(parts) for parts in parts_by_day(history).values())
    return [
        write_in_full(
            day._replace(key=SessionKey(agent, ""), grouping=day.grouping._replace(by="day"))
        )
        for day in days
    ]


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


def days_spanned_unsplit(line: SessionSummary) -> range:
    """Return the days after its first on which a session may have records that it does not show."""
    first_day = line.session_start // DAY_MS
    unsplit = line.session_end // DAY_MS > first_day and read_summary(line).unsplit
    return range(first_day + 1, unsplit.end // DAY_MS + 1) if unsplit else range(0)
