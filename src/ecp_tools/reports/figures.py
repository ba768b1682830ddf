"""Words the cells of `ecp report`, and what its table does not show."""

from collections.abc import Iterator

from ecp_tools.analysis.parts import UNKNOWN
from ecp_tools.analysis.totals import ReportRow
from ecp_tools.api.report import ReportResult
from ecp_tools.model.text import Name, counted, printable
from ecp_tools.protocol.summaries import POOLED_NAME
from ecp_tools.reports import caveats, phrases

TITLES = (
    *("Records", "Failures", "Delivery", "Provider errors"),
    *("Tokens in", "Tokens out", "Cost", "Latency"),
)
NO_NAME = "(none)"


def cells(row: ReportRow, result: ReportResult) -> list[str]:
    """Format a row's figures: "?" if one is unknown, and "-" if the records state none."""
    at_least, lacking = ("≥", "?") if row.is_partial else ("", "-")
    decimals = _cost_decimals(result.total.cost_usd or 0)
    latency, has_tokens = row.mean_latency_ms, row.tokens_in or row.tokens_out
    cost_at_least = "≥" if row.unpriced_calls else at_least
    return [
        f"{row.records:,}",
        _known(row.failures, ","),
        _known(row.delivery_score, ".3f") if row.records else "-",
        _known(row.provider_errors, ","),
        f"{at_least}{row.tokens_in:,}" if has_tokens else lacking,
        f"{at_least}{row.tokens_out:,}" if has_tokens else lacking,
        lacking if row.cost_usd is None else f"{cost_at_least}${row.cost_usd:,.{decimals}f}",
        lacking if latency is None else f"{latency:,.{int(latency < 10)}f} ms",
    ]


def period(result: ReportResult) -> str:
    """Say how many records the table holds, and of which days."""
    if result.period is None:
        return "No records"
    held = f"{counted(result.total.records, 'record')} {phrases.days(*result.period)}, UTC"
    return "; ".join([held, *caveats.uncounted_input(result)])


def notes(result: ReportResult, name: Name = printable) -> Iterator[str]:
    """Yield what a reader must know before trusting the figures."""
    rows = (*result.rows, result.total)
    if result.unsplit_records and any(map(_has_unknowns, rows)):
        yield (
            f"Some names or figures are unknown for {counted(result.unsplit_records, 'record')}, "
            "whose summaries have no breakdown: they have format 1, or come from another writer. "
            "A report on the records alone, without those summaries, has everything."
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
    yield from caveats.left_out_by_settings(result, name)


def _has_unknowns(row: ReportRow) -> bool:
    counts = row.failures, row.provider_errors, row.delivery_score if row.records else 0
    return row.is_partial or UNKNOWN in row.group.values() or None in counts


def _known(figure: float | None, spec: str) -> str:
    return "?" if figure is None else format(figure, spec)


def _cost_decimals(total: float) -> int:
    """Give cents, and more places if the whole table comes to little."""
    return 2 if total >= 10 else 4 if total >= 0.01 else 6
