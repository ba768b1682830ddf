"""Offers `ecp report` as a function."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from typing import Unpack

from ecp_tools.analysis.totals import ReportRow, parse_keys, tabulate
from ecp_tools.api.inputs import SessionOptions, SessionRun
from ecp_tools.api.ledgers import open_records
from ecp_tools.api.run import Result, as_tuple
from ecp_tools.ledger.queries import latency_percentiles
from ecp_tools.model.events import GivenEvents
from ecp_tools.model.times import days_between, overlap, span_ms
from ecp_tools.reading.discovery import Paths


@dataclass(frozen=True, slots=True, kw_only=True)
class ReportResult(Result):
    """A row for each group, in the order of their keys."""

    group_by: tuple[str, ...]
    rows: tuple[ReportRow, ...]
    total: ReportRow
    period: tuple[int, int] | None
    """The start of the first day with records, and the end of the last."""
    unsplit_records: int
    """Those in summaries without a breakdown, of which some names and figures are unknown."""
    overlapping_records: int
    """Those of them that were counted, although some may lie outside `since` and `until`."""


def report(
    paths: Paths,
    *,
    group_by: Iterable[str] = "agent",
    since: date | timedelta | None = None,
    until: date | timedelta | None = None,
    events: GivenEvents = (),
    **options: Unpack[SessionOptions],
) -> ReportResult:
    """Add up ledgers, records or both by agent, model, tool, version, day, week or month.

    `since` and `until` select whole UTC days. Of the events, only renames apply.
    """
    run = SessionRun(options)
    keys, period = parse_keys(as_tuple(group_by)), days_between(since, until)
    timeline = run.timeline_of(events)
    with open_records(paths, run, timeline) as records:
        run.require_clean_if_strict(records.not_counted)
        parts = list(records.parts(period))
        rows, total = tabulate(
            parts, keys, timeline, partial(latency_percentiles, records.ledger.tables)
        )
    run.require_some(rows, "no record lies in the days that --since and --until select")
    first = min((part.days.start for part in parts), default=0)
    stop = max((part.days.stop for part in parts), default=0)
    return ReportResult(
        group_by=tuple(map(str, keys)),
        rows=tuple(rows),
        total=total,
        period=span_ms(range(first, stop)) if parts else None,
        unsplit_records=sum(part.records for part in parts if part.is_unsplit),
        overlapping_records=sum(
            part.records for part in parts if overlap(part.days, period) != part.days
        ),
        findings=run.log.findings(),
        not_counted=records.not_counted,
    )
