"""Defines examples: the runs or sessions that are worst by some figure."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ecp_tools.model.totals import NANO, Totals

MOST_EXAMPLES = 3


class Ranking(NamedTuple):
    """A figure of runs or sessions, taken over all of their records or over some."""

    figure: str
    kind: str = ""
    """`model`, `tool` or `score`, if only the records of the one with `name` count."""
    name: str = ""


class Example(NamedTuple):
    """A run, or the calls of a session that are in no run, as far as they lie on one day."""

    ranking: Ranking
    value: float
    ts: int
    """The time of its last record."""
    run_id: str | None = None
    session_id: str | None = None
    summary_id: str | None = None
    """That of its line in the ledger, if it is a session."""
    trace_id: str | None = None
    """Of a session's traces, the one that adds most to the value."""
    reason: str | None = None
    """Why the run failed."""

    @property
    def badness(self) -> tuple[float, int]:
        """Sort by value, and of equals take the newer for worse, since its trace is still kept."""
        return -self.value if self.ranking.figure == "lowest" else self.value, self.ts


FIGURES_OF_TOTALS: dict[str, Callable[[Totals], float]] = {
    "latest": lambda totals: bool(totals.runs or totals.records),
    "failed_runs": lambda totals: totals.failed_runs,
    "cancelled_runs": lambda totals: totals.cancelled_runs,
    "failures": lambda totals: totals.failures,
    "provider_errors": lambda totals: totals.provider_errors,
    "failed_calls": lambda totals: max(totals.failures, totals.provider_errors),
    "hedged": lambda totals: totals.flags.get("hedged", 0),
    "overconfidence": lambda totals: totals.confidence_ppm / 1e6 - totals.confidence_delivered,
    "cost": lambda totals: totals.cost_nano_usd / NANO,
    "tokens": lambda totals: totals.tokens_in + totals.tokens_out,
    "latency": lambda totals: totals.latency_us / 1e3 / (totals.timed_records or 1),
    "duration": lambda totals: totals.run_duration_ms / (totals.timed_runs or 1),
    "steps": lambda totals: totals.records,
}
"""What a summary tells of each. Only a value above 0 makes an example."""
FIGURES_OF_COMPONENTS = ("failures", "cost", "tokens", "latency")
FIGURES_OF_SCORES = ("lowest", "highest")


def worst_of_each(examples: Iterable[Example]) -> list[Example]:
    """Keep the worst few of each ranking."""
    kept: dict[Ranking, list[Example]] = {}
    for example in sorted(examples, key=lambda each: each.badness, reverse=True):
        if len(own := kept.setdefault(example.ranking, [])) < MOST_EXAMPLES:
            own.append(example)
    return [example for own in kept.values() for example in own]
