"""Counts the calls that failed at the provider, which a delivery score takes for delivered."""

from collections.abc import Sequence

from ecp_tools.protocol.dialects import PROVIDER_FAILURE_FLAGS
from ecp_tools.summaries.days import read_summary
from ecp_tools.summaries.lines import SessionSummary
from ecp_tools.summaries.totals import Totals

TOLERABLE_RATE = 0.1
"""With more of its calls lost at the provider, an agent's score says too little."""


def provider_error_rate(lines: Sequence[SessionSummary]) -> float:
    """Return the share of some sessions' calls that failed at the provider."""
    # Most have none, and searching a line is far quicker than reading it.
    text = "".join([line.to_json() for line in lines])
    if not any(flag in text for flag in PROVIDER_FAILURE_FLAGS):
        return 0.0
    totals = Totals.sum([read_summary(line).totals() for line in lines])
    return totals.provider_errors / (totals.calls or 1)
