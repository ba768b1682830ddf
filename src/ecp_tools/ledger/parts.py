"""Splits any summary as far as it allows, and marks what it does not tell. Nothing is estimated."""

from collections.abc import Iterator

from ecp_tools.model.actions import NEGATIVE_FLAGS, PROVIDER_FAILURE_FLAGS
from ecp_tools.model.times import DAY_MS
from ecp_tools.model.totals import Part, Totals
from ecp_tools.protocol.summaries import ModelTotals, OverallTotals, OwnSummary, SessionSummary
from ecp_tools.protocol.summary_days import read_summary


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
