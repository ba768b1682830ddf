"""Adds up records into the rows of `ecp report`, in which a figure is either true or None."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple, TypeAlias

from ecp_tools.analysis.parts import UNKNOWN, Part, parts_of
from ecp_tools.model.errors import parse_choices
from ecp_tools.model.times import DAY_MS, overlap, to_datetime
from ecp_tools.model.totals import Totals
from ecp_tools.protocol.summaries import Histories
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
    return parse_choices(texts, tuple(Key), "cannot group by")


def value_of(key: Key, agent: str, part: Part) -> str | None:
    """Return what some of an agent's records have for a key."""
    match key:
        case Key.AGENT:
            return agent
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


class Column(NamedTuple):
    """A figure of each row."""

    name: str
    title: str
    unit: Literal["count", "score", "tokens", "usd", "ms"]


COLUMNS = (
    Column("records", "Records", "count"),
    Column("failures", "Failures", "count"),
    Column("delivery_score", "Delivery", "score"),
    Column("provider_errors", "Provider errors", "count"),
    Column("tokens_in", "Tokens in", "tokens"),
    Column("tokens_out", "Tokens out", "tokens"),
    Column("cost_usd", "Cost", "usd"),
    Column("mean_latency_ms", "Latency", "ms"),
)
"""The columns that follow the keys."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ReportRow:
    """What the records of one group add up to. A figure is None if it is unknown or not stated."""

    group: Mapping[str, str | None]
    """The value of each key: None if the records have none, or "(unknown)"."""
    records: int
    failures: int | None
    """The records with a retried, incomplete or error flag."""
    delivery_score: float | None
    provider_errors: int | None
    tokens_in: int | None
    tokens_out: int | None
    cost_usd: float | None
    mean_latency_ms: float | None
    is_partial: bool
    """Whether the tokens, cost and latency of some of its records are unknown, and left out."""
    unpriced_calls: int
    """Model calls that were served and state no cost, so that `cost_usd` leaves them out."""


@dataclass(slots=True)
class RunningTotal:
    """A row while parts are added to it. One count that is unknown makes the sum unknown."""

    records: int = 0
    failures: int | None = 0
    negative_flags: int | None = 0
    provider_errors: int | None = 0
    amounts: Totals | None = None
    is_partial: bool = False
    unpriced_calls: int = 0

    def add(self, part: Part) -> None:
        """Count a part."""
        self.records += part.records
        self.failures = _plus(self.failures, part.failures)
        self.negative_flags = _plus(self.negative_flags, part.negative_flags)
        self.provider_errors = _plus(self.provider_errors, part.provider_errors)
        if part.amounts is None:
            self.is_partial = True
        else:
            self.amounts = Totals.sum([self.amounts or Totals(), part.amounts])
            self.unpriced_calls += 0 if part.is_unsplit else part.amounts.unpriced_calls

    def row(self, group: Mapping[str, str | None]) -> ReportRow:
        """Return the figures so far."""
        amounts = self.amounts or Totals()
        has_tokens = self.amounts is not None or not self.is_partial
        # Format 1 did not count the records that state a cost, so there only a sum shows any.
        is_priced = amounts.priced_records or amounts.cost_nano_usd
        timed = amounts.timed_records
        return ReportRow(
            group=group,
            records=self.records,
            failures=self.failures,
            delivery_score=self._delivery_score(),
            provider_errors=self.provider_errors,
            tokens_in=amounts.tokens_in if has_tokens else None,
            tokens_out=amounts.tokens_out if has_tokens else None,
            cost_usd=amounts.cost_nano_usd / 10**9 if is_priced else None,
            mean_latency_ms=round(amounts.latency_us / (1000 * timed), 3) if timed else None,
            is_partial=self.is_partial,
            unpriced_calls=self.unpriced_calls,
        )

    def _delivery_score(self) -> float | None:
        if self.negative_flags is None or not self.records:
            return None
        return round(1 - min(self.negative_flags, self.records) / self.records, RATE_DECIMALS)


def _plus(count: int | None, more: int | None) -> int | None:
    return None if count is None or more is None else count + more


_Values: TypeAlias = tuple[str | None, ...]


@dataclass(slots=True)
class Coverage:
    """Which days a table covers, and the records of which it cannot tell everything."""

    days: range | None = None
    unsplit_records: int = 0
    overlapping_records: int = 0

    def add(self, part: Part, period: range) -> None:
        """Take note of a part that reaches into the period."""
        known = self.days or part.days
        self.days = range(min(known.start, part.days.start), max(known.stop, part.days.stop))
        if overlap(part.days, period) != part.days:
            self.overlapping_records += part.records
        if part.is_unsplit:
            self.unsplit_records += part.records


class Table(NamedTuple):
    """Rows in the order of their keys, and their total."""

    rows: list[ReportRow]
    total: ReportRow
    coverage: Coverage


def tabulate(histories: Histories, keys: Sequence[Key], period: range) -> Table:
    """Group the records of some days. What cannot be split by day counts if it reaches them."""
    groups: dict[_Values, RunningTotal] = defaultdict(RunningTotal)
    total, coverage = RunningTotal(), Coverage()
    for agent, whole, split in _sessions(histories, period, by_model=Key.MODEL in keys):
        for part in whole:
            total.add(part)
            coverage.add(part, period)
        for part in split:
            groups[tuple(value_of(key, agent, part) for key in keys)].add(part)
    rows = (
        groups[values].row(dict(zip(map(str, keys), values, strict=True)))
        for values in sorted(groups, key=_names_first)
    )
    return Table([row for row in rows if _says_anything(row)], total.row({}), coverage)


def _sessions(
    histories: Histories, period: range, *, by_model: bool
) -> Iterator[tuple[str, list[Part], list[Part]]]:
    """Yield each session's parts for the total, which knows more figures, and for the rows."""
    for agent, history in histories.items():
        for line in history:
            if overlap(range(line.session_start // DAY_MS, line.session_end // DAY_MS + 1), period):
                whole = split = list(parts_of(line, by_model=False))
                if by_model and any(part.is_unsplit for part in whole):
                    split = list(parts_of(line, by_model=True))
                yield agent, _reaching(whole, period), _reaching(split, period)


def _reaching(parts: list[Part], period: range) -> list[Part]:
    return [part for part in parts if overlap(part.days, period)]


def _names_first(values: _Values) -> list[tuple[bool, bool, str]]:
    return [(value == UNKNOWN, value is None, value or "") for value in values]


def _says_anything(row: ReportRow) -> bool:
    """Spare the reader a row for amounts that belong to no known model, if there are none."""
    amounts = row.tokens_in, row.tokens_out, row.cost_usd, row.mean_latency_ms
    return any([row.records, row.provider_errors, *amounts])
