"""Builds the reports of `ecp report` and `ecp agents`."""

from collections.abc import Iterator

from ecp_tools.analysis.totals import COLUMNS, Column, ReportRow
from ecp_tools.api.agents import AgentsResult, RankedAgent
from ecp_tools.api.report import ReportResult
from ecp_tools.model.metrics import DOLLARS, METRICS
from ecp_tools.model.text import counted
from ecp_tools.model.totals import UNKNOWN
from ecp_tools.protocol.summaries import POOLED_NAME
from ecp_tools.protocol.summary_days import NOTABLE_PROVIDER_ERRORS
from ecp_tools.reports import phrases
from ecp_tools.reports.not_counted import describe_conflicts, describe_not_counted
from ecp_tools.reports.report import Cell, Item, Note, Report, State, Table, marked

_OF_RUNS = {"runs": "{:,}".format, "success": "{:.3f}".format, "usd per run": DOLLARS.format}


def totals_report(result: ReportResult) -> Report:
    """Describe each group, the total, and what they do not show."""
    cost = result.total.cost_usd or 0
    decimals = 2 if cost >= 10 else 4 if cost >= 0.01 else 6  # cents, or more for a small total
    columns = _columns(result.total)

    def figures(row: ReportRow) -> list[str]:
        scores = (row.scores.get(name) for name in result.total.scores)
        means = ["-" if mean is None else METRICS["score"].unit.format(mean) for mean in scores]
        return [*(_figure(row, column, decimals) for column in columns), *means]

    rows = [[*map(_name, row.group.values()), *figures(row)] for row in result.rows]
    keys = [key.capitalize() for key in result.group_by]
    titles = [*(each.title for each in columns), *map(marked, result.total.scores)]
    total = ["Total", *("" for _ in keys[1:]), *figures(result.total)]
    summary = "No records"
    if result.period:
        work = phrases.runs_and_calls(result.total.runs, result.total.records)
        summary = f"{work} {phrases.days(*result.period)}, UTC"
    return Report(
        command="report",
        title="Totals",
        result=result,
        table=Table([*keys, *titles], rows, numeric=titles, total=total),
        notes=[*describe_conflicts(result.conflicts), *map(Note, _notes(result))],
        not_counted=describe_not_counted(result),
        summary=summary,
    )


def _columns(total: ReportRow) -> list[Column]:
    """Put the figures of runs first, and leave out those of runs or of calls if there are none."""
    of_runs = [each for each in COLUMNS if each.unit in _OF_RUNS] if total.runs else []
    if of_runs and not (total.records or total.tokens_in or total.cost_usd):
        return of_runs
    return [*of_runs, *(each for each in COLUMNS if each.unit not in _OF_RUNS)]


def _name(name: str | None) -> str | Cell:
    return Cell("(none)", State.SKIPPED) if name is None else marked(name)


def _figure(row: ReportRow, column: Column, cost_decimals: int) -> str:
    """Format a figure: "?" if it is unknown, and "-" if the records state none."""
    value: float | None = getattr(row, column.name)
    at_least, lacking = ("≥", "?") if row.is_partial else ("", "-")
    if column.unit in _OF_RUNS:
        prefix = "≥" if column.unit == "usd per run" and row.unpriced_calls else ""
        return "-" if value is None else prefix + _OF_RUNS[column.unit](value)
    match column.unit:
        case "count":
            return "?" if value is None else f"{value:,}"
        case "score" if not row.records:
            return "-"
        case "score":
            return "?" if value is None else f"{value:.3f}"
        case "ms" | "percentile" if value is None and not row.has_rows:
            return "?"
        case _ if value is None:
            return lacking
        case "tokens":
            return f"{at_least}{value:,}" if row.tokens_in or row.tokens_out else lacking
        case "usd":
            return f"{'≥' if row.unpriced_calls else at_least}${value:,.{cost_decimals}f}"
        case _:
            return f"{value:,.{1 if (value or 0) < 10 else 0}f} ms"


def _notes(result: ReportResult) -> Iterator[str]:
    """Yield what a reader must know before trusting the figures."""
    rows = (*result.rows, result.total)
    if result.unsplit_records and any(map(_has_unknowns, rows)):
        yield (
            f"Some names or figures are unknown for {counted(result.unsplit_records, 'record')}, "
            "whose summaries have no breakdown: they have format 1, or come from another writer. "
            "A report on the records alone, without those summaries, has everything."
        )
    if not result.total.has_rows and not result.unsplit_records:
        yield (
            "Percentiles are unknown where a session has only its summary, and no rows in a "
            "ledger's .memory folder. So is the mean, if calls failed at the provider. Give the "
            "logs too."
        )
    if result.overlapping_records:
        yield (
            f"Some of {counted(result.overlapping_records, 'record')} may lie outside --since and "
            "--until. All are counted, since their summaries cannot be split by day."
        )
    if any(POOLED_NAME in row.group.values() for row in rows):
        yield f'"{POOLED_NAME}" stands for the rarest names of sessions that had too many to keep.'
    if result.total.unpriced_calls and result.total.cost_usd is not None:
        unpriced = counted(result.total.unpriced_calls, "model call")
        yield f"The cost leaves out {unpriced} for which none is stated."


def _has_unknowns(row: ReportRow) -> bool:
    counts = row.failures, row.provider_errors, row.delivery_score if row.records else 0
    return row.is_partial or UNKNOWN in row.group.values() or None in counts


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


def _ranking_row(agent: RankedAgent) -> list[str | Cell]:
    remarks = ["degrading"] if agent.is_degrading else []
    if agent.provider_error_rate >= NOTABLE_PROVIDER_ERRORS:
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
