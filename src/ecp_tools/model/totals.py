"""Adds up actions in whole numbers, so that no order or split of them changes a total."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Self, TypeAlias, TypeVar

from ecp_tools.model.actions import (
    FAIL,
    NEGATIVE_FLAGS,
    PASS,
    PROVIDER_FAILURE_FLAGS,
    USAGE,
    Action,
    RunOutcome,
)
from ecp_tools.model.times import DAY_MS

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_is_delivered = frozenset(NEGATIVE_FLAGS).isdisjoint
_was_served = frozenset(PROVIDER_FAILURE_FLAGS).isdisjoint
# Beyond any real value. It keeps totals within what every JSON parser can read.
LARGEST_AMOUNT = 10**18
_EXACT_IN_A_DOUBLE = 2**53

RECORD_COUNTS = (
    *("model_calls", "tool_calls", "failures", "provider_errors", "token_records"),
    *("timed_records", "priced_records", "confidence_records", "confidence_delivered"),
)
"""The fields of `Totals` that count some of its records."""
RUN_TOTALS = (
    *("runs", "failed_runs", "cancelled_runs", "timed_runs", "run_duration_ms", "usage_records"),
)
"""The numbers of `Totals` that only the records of section 10 add to."""
NANO = 10**9
AMOUNTS = ("tokens_in", "tokens_out", "latency_us", "cost_nano_usd", "confidence_ppm")


class Mean(NamedTuple):
    """A total, and the number of records or sessions over which it is spread."""

    total: float = 0
    size: float = 0

    @classmethod
    def pooled(cls, means: Iterable[Self]) -> Self:
        """Return the mean of all their records together."""
        return cls(*map(math.fsum, zip(*means, strict=True)))

    @property
    def value(self) -> float:
        """Return the total per record."""
        return self.total / self.size

    def plus(self, other: "Mean") -> "Mean":
        """Add more records."""
        return Mean(self.total + other.total, self.size + other.size)

    def minus(self, part: "Mean") -> "Mean":
        """Leave out some of the records."""
        return Mean(self.total - part.total, self.size - part.size)


class ScoreTotals(NamedTuple):
    """What the scores of one name add up to. Sums are in billionths."""

    scores: int = 0
    total_nano: int = 0
    binary: int = 0
    """Those that are 0 or 1."""
    passes: int = 0
    passes_nano: int = 0
    fails: int = 0
    fails_nano: int = 0

    @classmethod
    def of(cls, value: float, label: str | None) -> Self:
        """Return the totals of one score."""
        nano = round(float(value) * NANO)
        passed, failed = ((1, nano) if label == each else (0, 0) for each in (PASS, FAIL))
        return cls(1, nano, int(value in (0, 1)), *passed, *failed)

    @classmethod
    def sum(cls, parts: Iterable[Self]) -> Self:
        """Add up totals."""
        return cls(*map(sum, zip(*parts, strict=True)))

    @property
    def mean(self) -> Mean:
        """Return the mean score."""
        return Mean(self.total_nano / NANO, self.scores)

    @property
    def is_higher_better(self) -> bool | None:
        """Say which way the labels show that the score is better, if they do."""
        # Where scores are 0 or 1, a label that has not occurred stands for the other value.
        middle = NANO / 2 if self.binary == self.scores else None
        passed = self.passes_nano / self.passes if self.passes else middle
        failed = self.fails_nano / self.fails if self.fails else middle
        return None if passed is None or failed is None or passed == failed else passed > failed


class Totals(NamedTuple):
    """What some records add up to. Each amount comes with the number of records that state it."""

    records: int = 0
    """The action records, which are all that section 9 counts."""
    model_calls: int = 0
    tool_calls: int = 0
    failures: int = 0
    """Records with at least one negative flag."""
    provider_errors: int = 0
    token_records: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    timed_records: int = 0
    """Records with a latency above 0, since the SDKs write 0 when they do not know it."""
    latency_us: int = 0
    priced_records: int = 0
    cost_nano_usd: int = 0
    confidence_records: int = 0
    confidence_ppm: int = 0
    confidence_delivered: int = 0
    """Records that state a confidence and have no negative flag."""
    runs: int = 0
    failed_runs: int = 0
    cancelled_runs: int = 0
    timed_runs: int = 0
    """Completed runs with a duration above 0. One that fails early must not pass for quick."""
    run_duration_ms: int = 0
    usage_records: int = 0
    flags: Mapping[str, int] = {}
    """The records that carry each flag. A flag that none carries is absent."""
    reasons: Mapping[str, int] = {}
    """The failed runs that state each reason."""
    scores: Mapping[str, ScoreTotals] = {}

    @classmethod
    def of(cls, actions: Sequence[Action]) -> Self:
        """Add up records of any kind."""
        if not (others := [action for action in actions if action.kind]):
            return cls._of_action_records(actions)
        calls = cls._of_action_records([action for action in actions if not action.kind])
        return cls.sum([calls, *map(cls._of_other_record, others)])

    @classmethod
    def _of_other_record(cls, record: Action) -> Self:
        if record.score_name is not None:
            score = ScoreTotals.of(record.score_value or 0, record.outcome)
            return cls(scores={record.score_name: score})
        if record.kind == USAGE:
            spent = cls._of_action_records([record])
            return cls(usage_records=1, **{name: getattr(spent, name) for name in AMOUNTS})
        duration = record.latency_ms if record.outcome == RunOutcome.COMPLETED else None
        return cls(
            runs=1,
            failed_runs=int(record.outcome == RunOutcome.FAILED),
            cancelled_runs=int(record.outcome == RunOutcome.CANCELLED),
            timed_runs=int(bool(duration)),
            run_duration_ms=_exact_sum([duration or 0]),
            reasons={record.reason: 1} if record.reason else {},
        )

    @classmethod
    def _of_action_records(cls, actions: Sequence[Action]) -> Self:
        flagged = [action.flags for action in actions if action.flags]
        with_tokens = [a for a in actions if a.tokens_in is not None or a.tokens_out is not None]
        latencies = [action.latency_ms for action in actions if action.latency_ms]
        costs = [action.cost_usd for action in actions if action.cost_usd is not None]
        confident = [action for action in actions if action.confidence is not None]
        return cls(
            records=len(actions),
            model_calls=sum([action.is_model_call for action in actions]),
            tool_calls=sum([action.is_tool_call for action in actions]),
            failures=len(flagged) - sum(map(_is_delivered, flagged)),
            provider_errors=len(flagged) - sum(map(_was_served, flagged)),
            token_records=len(with_tokens),
            tokens_in=_exact_sum([action.tokens_in or 0 for action in with_tokens]),
            tokens_out=_exact_sum([action.tokens_out or 0 for action in with_tokens]),
            timed_records=len(latencies),
            latency_us=_exact_sum(latencies, scale=10**3),
            priced_records=len(costs),
            cost_nano_usd=_exact_sum(costs, scale=NANO),
            confidence_records=len(confident),
            confidence_ppm=_exact_sum([a.confidence or 0 for a in confident], scale=10**6),
            confidence_delivered=sum([_is_delivered(action.flags) for action in confident]),
            # A record counts once for a flag, even if it repeats it (ruling 13).
            flags=dict(Counter([flag for flags in flagged for flag in set(flags)])),
        )

    @classmethod
    def sum(cls, parts: Collection[Self]) -> Self:
        """Add up totals."""
        if len(parts) < 2:
            return next(iter(parts), cls())
        *numbers, flags, reasons, scores = zip(*parts, strict=True)
        by_name = sum_by_key(filter(None, scores), ScoreTotals.sum) if any(scores) else {}
        return cls._make([*map(sum, numbers), sum_counts(flags), sum_counts(reasons), by_name])

    @property
    def all_records(self) -> int:
        """Count the records of every kind."""
        scores = sum([each.scores for each in self.scores.values()])
        return self.records + self.runs + self.usage_records + scores

    @property
    def run_failures(self) -> Mean:
        """Return the failed runs among those that completed or failed."""
        return Mean(self.failed_runs, self.runs - self.cancelled_runs)

    @property
    def may_time_failed_calls(self) -> bool:
        """Say whether a summary's latency may include calls that failed at the provider."""
        return bool(self.timed_records and (self.provider_errors or self.fewest_provider_errors))

    def without_latency(self) -> Self:
        """Return the same totals with no latency stated."""
        return self._replace(timed_records=0, latency_us=0)

    def per_call(self) -> Self:
        """Spread tokens and cost over all calls, as if it were unknown which state them."""
        calls = self.calls or self.records
        return self._replace(token_records=calls, priced_records=calls)

    @property
    def calls(self) -> int:
        """Count the records that could have failed at a provider: all but those of tools."""
        return max(self.records - self.tool_calls, self.provider_errors)

    @property
    def unpriced_calls(self) -> int:
        """Count the model calls, at least, that were served and state no cost."""
        return max(0, self.model_calls - self.provider_errors - self.priced_records)

    @property
    def is_mostly_unpriced(self) -> bool:
        """Say whether so many model calls state no cost that the total says little."""
        return self.unpriced_calls > self.priced_records

    @property
    def fewest_provider_errors(self) -> int:
        """Count the provider errors that the flags alone prove. One often has two of them."""
        return min(self.records, max([self.flags.get(flag, 0) for flag in PROVIDER_FAILURE_FLAGS]))

    @property
    def negative_flags(self) -> int:
        """Count the negative flags, of which one record can carry several."""
        return sum([self.flags.get(flag, 0) for flag in NEGATIVE_FLAGS])

    @property
    def delivery_score(self) -> float:
        """Return section 9's score, unrounded and no lower than 0 (ruling 14)."""
        if not self.records:  # ruling 28
            return 1 - self.failed_runs / (self.run_failures.size or 1)
        return max(0.0, 1 - self.negative_flags / self.records)

    @property
    def calibration_flag_rate(self) -> float:
        """Return the share of hedged records, unrounded."""
        return self.flags.get("hedged", 0) / (self.records or 1)


NUMBERS = Totals._fields[:-3]
"""The fields of `Totals` that are one number."""


class Group(NamedTuple):
    """What the records in one row of a breakdown share. A name is None if they state none."""

    day: int
    """The UTC day, counted from 1 January 1970."""
    model: str | None
    tool: str | None
    version: str | None


Breakdown: TypeAlias = Mapping[Group, Totals]


UNKNOWN = "(unknown)"


class Part(NamedTuple):
    """Some of an agent's records, which lie within `days`.

    A name is None if the records state none, and `UNKNOWN` if the summary does not tell. A figure
    is None if the summary does not tell.
    """

    agent: str
    days: range
    records: int
    failures: int | None
    negative_flags: int | None
    provider_errors: int | None
    amounts: Totals | None
    """The source of tokens, cost, and the latency of the calls that were served."""
    model: str | None = UNKNOWN
    tool: str | None = UNKNOWN
    version: str | None = UNKNOWN
    is_unsplit: bool = True
    """Whether it comes from a summary without a breakdown."""
    is_latency_known: bool = True
    has_rows: bool = False
    """Whether it comes from rows, which can tell percentiles too."""
    session: tuple[str, int, int] = ("", 0, 0)
    """The id, the start and the end of its session, if parts were asked for by session."""
    run_id: str | None = None
    """Likewise the id of its run, if it comes from rows that name one."""
    model_parts: tuple["Part", ...] = ()
    """The same records by model, where a summary tells less of each than of the whole."""

    @classmethod
    def of(cls, agent: str, group: Group, totals: Totals) -> Self:
        """Make the part of records of which everything is known."""
        counts = totals.records, totals.failures, totals.negative_flags, totals.provider_errors
        days = range(group.day, group.day + 1)
        return cls(agent, days, *counts, totals, *group[1:], is_unsplit=False)

    def by_model(self) -> Sequence["Part"]:
        """Return the parts of it that each have one model."""
        parts = [each._replace(agent=self.agent, session=self.session) for each in self.model_parts]
        return parts or [self]


def break_down(actions: Iterable[Action]) -> Breakdown:
    """Add up actions by day, model, tool and version."""
    members = defaultdict(list)
    for action in actions:
        members[action.ts // DAY_MS, action.model, action.tool, action.version].append(action)
    return {Group(*shared): Totals.of(group) for shared, group in members.items()}


def with_rows(breakdown: Breakdown, rows: Iterable[tuple[Group, Totals]]) -> Breakdown:
    """Return a breakdown with more rows, where rows of the same group are added together."""
    merged = dict(breakdown)
    for group, totals in rows:
        merged[group] = Totals.sum((merged[group], totals)) if group in merged else totals
    return merged


def sum_counts(counts: Iterable[Mapping[_Key, int]]) -> dict[_Key, int]:
    """Add up counts by their key."""
    sums: dict[_Key, int] = {}
    for each in counts:
        for key, count in each.items():
            sums[key] = sums.get(key, 0) + count
    return sums


def sum_by_key(
    parts: Iterable[Mapping[_Key, _Value]], add_up: Callable[[list[_Value]], _Value]
) -> dict[_Key, _Value]:
    """Add up the values that several mappings have for each key."""
    values = defaultdict(list)
    for part in parts:
        for key, value in part.items():
            values[key].append(value)
    return {key: add_up(each) for key, each in values.items()}


def _exact_sum(values: list[float], scale: int = 1) -> int:
    """Round each value to the unit before adding it, so that no split changes the sum."""
    if values and max(values) * scale > _EXACT_IN_A_DOUBLE:
        # A row holds a double, so a whole number must count the same however it was written.
        doubles = [float(min(value, LARGEST_AMOUNT)) for value in values]
        values = [int(value) if value.is_integer() else value for value in doubles]
    if isinstance(total := sum(values), int):
        return total * scale
    return sum([round(value * scale) for value in values])
