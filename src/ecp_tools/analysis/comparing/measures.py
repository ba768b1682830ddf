"""Says how each metric of a comparison is read from a part of a session."""

from collections.abc import Iterable

from ecp_tools.analysis.comparing.arms import Session
from ecp_tools.analysis.comparing.estimates import Count
from ecp_tools.analysis.monitoring.measures import MEASURES
from ecp_tools.analysis.parts import Part
from ecp_tools.model.errors import parse_choices
from ecp_tools.model.metrics import MetricKind

METRICS = (MetricKind.DELIVERY, MetricKind.LATENCY, MetricKind.TOKENS, MetricKind.COST)


def parse_metrics(texts: Iterable[str]) -> tuple[MetricKind, ...]:
    """Read metrics, of which one text may hold several with commas."""
    return parse_choices(texts, METRICS, "cannot compare")


def count_of(metric: MetricKind, part: Part, *, per_call: bool) -> Count:
    """Return a part's failures or its amount. `per_call` gives amounts the units of format 1."""
    if metric is MetricKind.DELIVERY:
        flags = part.failures if part.negative_flags is None else part.negative_flags
        return Count(part.records, min((flags or 0) + unserved_calls(part), part.records))
    if (totals := part.amounts) is None:
        return Count()
    is_free = metric is MetricKind.COST and totals.priced_records > 0
    records, total = MEASURES[metric].read(totals.per_call() if per_call else totals)
    # The SDKs write 0 for what they do not know.
    return Count(records, total) if total > 0 or is_free else Count()


def has_unsplit_parts(arms: Iterable[Iterable[Session]]) -> bool:
    """Say whether any part lacks a breakdown, so that all amounts must be counted per call."""
    return any(part.is_unsplit for arm in arms for session in arm for part in session.parts)


def as_level(metric: MetricKind, mean: float) -> float:
    """Turn the mean of a count into the metric's level."""
    return 1 - mean if metric is MetricKind.DELIVERY else mean


def unstated_calls(metric: MetricKind, part: Part) -> int:
    """Count the served calls that should state an amount and do not, as far as is known."""
    totals = part.amounts
    if metric is MetricKind.DELIVERY or totals is None or part.is_unsplit:
        return 0
    calls = totals.records if metric is MetricKind.LATENCY else totals.model_calls
    stated = count_of(metric, part, per_call=False).records
    return max(0, calls - totals.provider_errors - round(stated))


def unserved_calls(part: Part) -> int:
    """Count the calls, at least, that failed at the provider and carry no negative flag."""
    errors = part.provider_errors
    if errors is None:
        errors = part.amounts.fewest_provider_errors if part.amounts else 0
    failures = part.negative_flags if part.failures is None else part.failures
    return max(0, errors - (failures or 0))
