"""Adds up records into the rows of `ecp report`, in which a figure is either true or None."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum
from operator import attrgetter
from typing import Any, Literal, NamedTuple, TypeAlias

from ecp_tools.model.errors import InvalidValueError
from ecp_tools.model.events import Timeline
from ecp_tools.model.text import comma_separated
from ecp_tools.model.times import DAY_MS, to_datetime
from ecp_tools.model.totals import NANO, UNKNOWN, Part, Totals
from ecp_tools.protocol.summary_json import RATE_DECIMALS


class Key(StrEnum):
    """What the records of one row can share."""

    AGENT = "agent"
    MODEL = "model"
    TOOL = "tool"
    VERSION = "version"
    DAY = "day"
    WEEK = "week"
    MONTH = "month"


_DATE_LAYOUTS = {Key.DAY: "%Y-%m-%d", Key.WEEK: "%G-W%V", Key.MONTH: "%Y-%m"}


def parse_keys(texts: Iterable[str]) -> tuple[Key, ...]:
    """Read keys, of which one text may hold several with commas."""
    words = comma_separated(texts)
    for word in words or [""]:
        if word.lower() not in list(Key):
            given = repr(word) if word else "nothing"
            raise InvalidValueError(f"cannot group by {given}; use any of {', '.join(Key)}")
    return tuple(dict.fromkeys(Key(word.lower()) for word in words))


def group_value(key: Key, part: Part, timeline: Timeline) -> str | None:
    """Return what some records have for a key. An agent has its present name."""
    match key:
        case Key.AGENT:
            return timeline.name_of(part.agent)
        case Key.MODEL:
            return part.model
        case Key.TOOL:
            return part.tool
        case Key.VERSION:
            return part.version
    first, last = (_spell_day(day, key) for day in (part.days[0], part.days[-1]))
    return first if first == last else UNKNOWN


def _spell_day(day: int, key: Key) -> str:
    return format(to_datetime(day * DAY_MS), _DATE_LAYOUTS[key])


PERCENTS = 50, 95
Percentiles: TypeAlias = Callable[
    [Sequence[Sequence[Part]], Sequence[int]], Mapping[int, Sequence[float]]
]
"""Gives percentiles of the latency in each set of parts, by its position, if it has any."""
ColumnUnit: TypeAlias = Literal[
    "count", "score", "tokens", "usd", "ms", "percentile", "runs", "success", "usd per run"
]
_Values: TypeAlias = tuple[str | None, ...]


class _Sums(NamedTuple):
    """What the parts of one row add up to."""

    parts: Sequence[Part]
    amounts: Totals
    """Of the parts that tell any."""
    percentiles: Mapping[int, float]

    def total(self, count_of: Callable[[Part], int | None]) -> int | None:
        """Add up a count. One that is unknown makes the sum unknown."""
        known = [count for count in map(count_of, self.parts) if count is not None]
        return sum(known) if len(known) == len(self.parts) else None

    def if_told(self, amount: int) -> int | None:
        """Return a sum of amounts, unless no part tells any."""
        return None if self.parts and not any(part.amounts for part in self.parts) else amount


class Column(NamedTuple):
    """A figure of each row."""

    name: str
    title: str
    unit: ColumnUnit
    compute: Callable[[_Sums], float | None]


def _column(title: str, unit: ColumnUnit, compute: Callable[[_Sums], float | None]) -> Any:
    return field(metadata={"column": (title, unit, compute)})


def _delivery_score(sums: _Sums) -> float | None:
    flags, records = sums.total(attrgetter("negative_flags")), sums.total(attrgetter("records"))
    if flags is None or not records:
        return None
    return round(max(0.0, 1 - flags / records), RATE_DECIMALS)


def _cost_usd(sums: _Sums) -> float | None:
    # Format 1 did not count the records that state a cost, so there only a sum shows any.
    cost = sums.amounts.cost_nano_usd
    return cost / NANO if cost or sums.amounts.priced_records else None


def _success_rate(sums: _Sums) -> float | None:
    failures = sums.amounts.run_failures
    return round(1 - failures.value, RATE_DECIMALS) if failures.size else None


def _cost_per_run_usd(sums: _Sums) -> float | None:
    cost, runs = _cost_usd(sums), sums.amounts.runs
    return round(cost / runs, 9) if runs and cost is not None else None


def _mean_latency_ms(sums: _Sums) -> float | None:
    # A mean of only some calls would mislead, since the calls of a row differ.
    timed = sums.amounts.timed_records if all(part.is_latency_known for part in sums.parts) else 0
    return round(sums.amounts.latency_us / (1000 * timed), 3) if timed else None


@dataclass(frozen=True, slots=True, kw_only=True)
class ReportRow:
    """What the records of one group add up to. A figure is None if it is unknown or not stated."""

    group: Mapping[str, str | None]
    """The value of each key: None if the records have none, or "(unknown)"."""
    records: int = _column("Calls", "count", lambda sums: sums.total(attrgetter("records")))
    failures: int | None = _column(
        "Failures", "count", lambda sums: sums.total(attrgetter("failures"))
    )
    """The records with a retried, incomplete or error flag."""
    delivery_score: float | None = _column("Delivery", "score", _delivery_score)
    provider_errors: int | None = _column(
        "Provider errors", "count", lambda sums: sums.total(attrgetter("provider_errors"))
    )
    tokens_in: int | None = _column(
        "Tokens in", "tokens", lambda sums: sums.if_told(sums.amounts.tokens_in)
    )
    tokens_out: int | None = _column(
        "Tokens out", "tokens", lambda sums: sums.if_told(sums.amounts.tokens_out)
    )
    cost_usd: float | None = _column("Cost", "usd", _cost_usd)
    mean_latency_ms: float | None = _column("Latency", "ms", _mean_latency_ms)
    """Like the percentiles, it leaves out the calls that failed at the provider."""
    p50_latency_ms: float | None = _column(
        "P50", "percentile", lambda sums: sums.percentiles.get(50)
    )
    p95_latency_ms: float | None = _column(
        "P95", "percentile", lambda sums: sums.percentiles.get(95)
    )
    runs: int = _column("Runs", "runs", lambda sums: sums.amounts.runs)
    failed_runs: int = _column("Failed runs", "runs", lambda sums: sums.amounts.failed_runs)
    success_rate: float | None = _column("Success", "success", _success_rate)
    """The completed runs among those that completed or failed."""
    cost_per_run_usd: float | None = _column("Per run", "usd per run", _cost_per_run_usd)
    scores: Mapping[str, float]
    """The mean of each name."""
    is_partial: bool
    """Whether the tokens, cost and latency of some of its records are unknown, and left out."""
    has_rows: bool
    """Whether all of its records have rows. Summaries alone give no percentiles."""
    unpriced_calls: int
    """Model calls that were served and state no cost, so that `cost_usd` leaves them out."""


COLUMNS = tuple(
    Column(each.name, *each.metadata["column"]) for each in fields(ReportRow) if each.metadata
)
"""The columns that follow the keys."""


def tabulate(
    parts: Sequence[Part], keys: Sequence[Key], timeline: Timeline, percentiles: Percentiles
) -> tuple[list[ReportRow], ReportRow]:
    """Return a row for each group of parts, in the order of their keys, and the row of all."""
    groups: dict[_Values, list[Part]] = defaultdict(list)
    for whole in parts:
        for part in whole.by_model() if Key.MODEL in keys else [whole]:
            groups[tuple(group_value(key, part, timeline) for key in keys)].append(part)
    ordered = sorted(groups, key=_names_first)
    names = [*(dict(zip(map(str, keys), values, strict=True)) for values in ordered), {}]
    members = [*map(groups.__getitem__, ordered), parts]
    found = percentiles([each if _have_rows(each) else [] for each in members], PERCENTS)
    *rows, total = (_row(names[at], each, found.get(at, ())) for at, each in enumerate(members))
    return list(filter(_says_anything, rows)), total


def _row(
    group: Mapping[str, str | None], parts: Sequence[Part], percentiles: Sequence[float]
) -> ReportRow:
    amounts = [part.amounts for part in parts if part.amounts]
    sums = _Sums(parts, Totals.sum(amounts), dict(zip(PERCENTS, percentiles, strict=False)))
    figures: dict[str, Any] = {column.name: column.compute(sums) for column in COLUMNS}
    split = (part.amounts for part in parts if part.amounts and not part.is_unsplit)
    return ReportRow(
        group=group,
        scores={name: each.mean.value for name, each in sorted(sums.amounts.scores.items())},
        is_partial=len(amounts) < len(parts),
        has_rows=_have_rows(parts),
        unpriced_calls=sum(each.unpriced_calls for each in split),
        **figures,
    )


def _have_rows(parts: Iterable[Part]) -> bool:
    return all(part.has_rows for part in parts)


def _names_first(values: _Values) -> list[tuple[bool, bool, str]]:
    return [(value == UNKNOWN, value is None, value or "") for value in values]


def _says_anything(row: ReportRow) -> bool:
    """Spare the reader a row for amounts that belong to no known model, if there are none."""
    amounts = row.tokens_in, row.tokens_out, row.cost_usd, row.mean_latency_ms
    return any([row.records, row.runs, row.scores, row.provider_errors, *amounts])
