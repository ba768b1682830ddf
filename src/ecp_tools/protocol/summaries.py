"""Holds a session's summary: as totals that more actions can extend, and as the line that it is."""

import json
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

from ecp_tools.model.actions import PROVIDER_FAILURE_FLAGS, Action, SessionKey, time_of
from ecp_tools.model.totals import (
    Breakdown,
    Group,
    Mean,
    ScoreTotals,
    Totals,
    break_down,
    sum_by_key,
    sum_counts,
    with_rows,
)
from ecp_tools.protocol.actions import is_imported_beside_runs
from ecp_tools.protocol.hashing import EMPTY_DIGEST, extend_digest
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.protocol.sessions import Grouping

_Value = TypeVar("_Value")


class RecordsDigest(NamedTuple):
    """The digest of the records before a session's last millisecond, and those within it."""

    before_end: bytes = EMPTY_DIGEST
    end_fingerprints: tuple[bytes, ...] = ()
    records_at_end: int = 0
    """More than `end_fingerprints` lists, if there were too many to write out."""

    @property
    def value(self) -> bytes:
        """Return the digest of all the records."""
        return extend_digest(self.before_end, self.end_fingerprints)

    @property
    def lists_whole_end(self) -> bool:
        """Say whether every record of the last millisecond is listed, so that more can join."""
        return len(self.end_fingerprints) == self.records_at_end

    def extended(self, end: int, actions: Sequence[Action]) -> Self:
        """Take in new actions, which are in order and no earlier than the session's `end`."""
        fingerprints = [action.fingerprint for action in actions]
        tied = bisect_right(actions, end, key=time_of)
        at_old_end = sorted([*self.end_fingerprints, *fingerprints[:tied]])
        if tied == len(actions):
            return type(self)(self.before_end, tuple(at_old_end), self.records_at_end + tied)
        last = bisect_left(actions, actions[-1].ts, key=time_of)
        before_end = extend_digest(self.before_end, [*at_old_end, *fingerprints[tied:last]])
        return type(self)(before_end, tuple(fingerprints[last:]), len(actions) - last)

    def listing_at_most(self, limit: int) -> Self:
        """Return the same digest with only the last `limit` fingerprints listed."""
        before_end = extend_digest(self.before_end, self.end_fingerprints[:-limit])
        return type(self)(before_end, self.end_fingerprints[-limit:], self.records_at_end)


POOLED_NAME = "(other)"


class ModelTotals(NamedTuple):
    """How many records name a model, and how many of those failed."""

    records: int = 0
    failures: int = 0


class OverallTotals(NamedTuple):
    """A session's totals up to `end`, with no breakdown. They are all that format 1 kept.

    It did not count model calls, failures, provider errors, or the records that state tokens or
    a cost. Those fields of `totals` are 0 here, and mean "unknown".
    """

    end: int
    totals: Totals
    models: Mapping[str, ModelTotals]

    @classmethod
    def sum(cls, parts: Sequence[Self]) -> Self:
        """Add up the totals of one or more sessions."""
        models = _by_model(model for part in parts for model in part.models.items())
        totals = Totals.sum([part.totals for part in parts])
        return cls(max(part.end for part in parts), totals, models)

    def estimated(self) -> Totals:
        """Return the totals, with what is unknown filled in as the flags suggest."""
        totals = self.totals
        return totals._replace(
            failures=min(totals.records, totals.negative_flags),
            provider_errors=totals.fewest_provider_errors,
        ).per_call()


class Summary(NamedTuple):
    """What one session's records add up to. Each is counted in `breakdown` or in `unsplit`."""

    key: SessionKey
    grouping: Grouping
    start: int
    end: int
    records_at_start: int = 0
    digest: RecordsDigest = RecordsDigest()
    breakdown: Breakdown = {}  # noqa: RUF012 - a Mapping, which nothing changes
    unsplit: OverallTotals | None = None
    is_pooled: bool = False
    """Whether its rarest names have been replaced by `POOLED_NAME`."""
    knows_runs: bool = False
    """Whether it needs format 3: it has a record of section 10, or one imported beside them."""

    def extended(self, actions: Sequence[Action]) -> Self:
        """Add new actions, which are in order and no earlier than the session's end."""
        extended = self._replace(
            end=actions[-1].ts,
            records_at_start=self.records_at_start + bisect_right(actions, self.start, key=time_of),
            digest=self.digest.extended(self.end, actions),
            breakdown=with_rows(self.breakdown, break_down(actions).items()),
            knows_runs=self.knows_runs
            or any(a.kind or (a.revision and is_imported_beside_runs(a)) for a in actions),
        )
        # A name that is new here may have been pooled before, so its count would be too low.
        return extended.keeping_only(self.names()) if self.is_pooled else extended

    def overall(self) -> OverallTotals:
        """Return what format 1 would say of the whole session."""
        parts = list(self.breakdown.values())
        models = _by_model((group.model, totals) for group, totals in self.breakdown.items())
        if self.unsplit:
            parts.append(self.unsplit.totals)
            models = _by_model([*self.unsplit.models.items(), *models.items()])
        known = Totals.sum(parts)._replace(
            model_calls=0, failures=0, provider_errors=0, token_records=0, priced_records=0
        )
        return OverallTotals(self.end, known._replace(reasons={}, scores={}), models)

    def totals(self) -> Totals:
        """Add up the whole session, with estimates where it is unsplit."""
        estimates = [self.unsplit.estimated()] if self.unsplit else []
        return Totals.sum([*self.breakdown.values(), *estimates])

    def names(self) -> Counter[str]:
        """Count the records with each name of a model, a tool, a version, a flag and so on."""
        overall = self.overall()
        records = Counter(overall.totals.flags)
        records.update({name: model.records for name, model in overall.models.items()})
        for group, totals in self.breakdown.items():
            for name in (group.tool, group.version):
                if name is not None:
                    records[name] += totals.all_records
            records.update(totals.reasons)
            records.update({name: each.scores for name, each in totals.scores.items()})
        return records

    def keeping_only(self, names: Container[str]) -> Self:
        """Pool all other names under `POOLED_NAME`. Flags that bear on a total always stay."""

        def kept(name: str | None) -> str | None:
            return name if name is None or name in names else POOLED_NAME

        rows = (
            (Group(day, kept(model), kept(tool), kept(version)), _pool_names(totals, names))
            for (day, model, tool, version), totals in self.breakdown.items()
        )
        if unsplit := self.unsplit:
            models = _by_model((kept(name), model) for name, model in unsplit.models.items())
            unsplit = OverallTotals(unsplit.end, _pool_names(unsplit.totals, names), models)
        return self._replace(breakdown=with_rows({}, rows), unsplit=unsplit, is_pooled=True)


def _by_model(parts: Iterable[tuple[str | None, Totals | ModelTotals]]) -> dict[str, ModelTotals]:
    models: dict[str, ModelTotals] = {}
    for name, part in parts:
        if name is not None and part.records:
            records, failures = models.get(name, (0, 0))
            models[name] = ModelTotals(records + part.records, failures + part.failures)
    return models


def _pool_names(totals: Totals, names: Container[str]) -> Totals:
    flags: Counter[str] = Counter()
    for flag, records in totals.flags.items():
        is_kept = flag in names or flag in standard_flags() or flag in PROVIDER_FAILURE_FLAGS
        flags[flag if is_kept else POOLED_NAME] += records

    def pooled(by_name: Mapping[str, _Value]) -> Iterator[dict[str, _Value]]:
        return ({name if name in names else POOLED_NAME: each} for name, each in by_name.items())

    return totals._replace(
        flags=dict(flags),
        reasons=sum_counts(pooled(totals.reasons)),
        scores=sum_by_key(pooled(totals.scores), ScoreTotals.sum),
    )


MAX_LISTED_FINGERPRINTS = 1000
MAX_KEY_LENGTH = 100_000
"""The characters of an agent's name and a session id together, which cannot be pooled."""

_NAME_LIMITS = (1000, 300, 100, 30, 10, 3, 0)
_LONGEST_KEPT_NAME = 1000


def ever_smaller(summary: Summary) -> Iterator[Summary]:
    """Yield the summary, then versions with fewer and fewer names, and last one with no rows."""
    if len(summary.digest.end_fingerprints) > MAX_LISTED_FINGERPRINTS:
        summary = summary._replace(digest=summary.digest.listing_at_most(MAX_LISTED_FINGERPRINTS))
    yield summary
    records = summary.names()
    names = (name for name in records if len(name) <= _LONGEST_KEPT_NAME)
    commonest = sorted(names, key=lambda name: (-records[name], name))
    for limit in _NAME_LIMITS:
        summary = summary.keeping_only(set(commonest[:limit]))
        yield summary
    yield summary._replace(breakdown={}, unsplit=summary.overall())


@dataclass(frozen=True, slots=True)
class SessionSummary:
    """A section 9 summary, as read or computed by this package. Times are Unix milliseconds."""

    id: str
    agent: str | None
    session_start: int
    session_end: int
    record_count: int
    delivery_score: float
    calibration_flag_rate: float
    prev_session: str | None
    # The rest stays as text, which is a quarter of the size.
    _line: bytes = field(repr=False)

    @property
    def flag_totals(self) -> dict[str, int]:
        """Return how many records carry each flag."""
        return {flag: int(total) for flag, total in self.to_dict()["flag_totals"].items()}

    @property
    def meta(self) -> dict[str, Any]:
        """Return the writer's additions. Ruling 17 lists ours."""
        return dict(self.to_dict().get("meta", {}))

    @property
    def run_failures(self) -> Mean:
        """Return the failed runs among those that completed or failed."""
        return Mean()

    def to_dict(self) -> dict[str, Any]:
        """Return the whole summary as a JSON object."""
        return dict(json.loads(self._line))

    def to_json(self) -> str:
        """Return the whole summary as one line of JSON."""
        return self._line.decode()

    def __reduce__(self) -> tuple[Any, ...]:
        # Several times as fast as the pickling that a frozen dataclass comes with.
        return type(self), tuple(map(self.__getattribute__, self.__match_args__))


@dataclass(frozen=True, slots=True, repr=False)
class OwnSummary(SessionSummary):
    """A summary in one of this package's formats. Any other is external, and is never extended."""

    session_id: str
    grouping: Grouping
    knows_runs: bool
    _run_failures: Mean

    @property
    def run_failures(self) -> Mean:
        """Return the failed runs among those that completed or failed."""
        return self._run_failures


start_of: Callable[[SessionSummary], int] = attrgetter("session_start")
end_of: Callable[[SessionSummary], int] = attrgetter("session_end")

Histories: TypeAlias = Mapping[str, Sequence[SessionSummary]]
"""Each agent's summaries, oldest first."""


def last_seen(history: Iterable[SessionSummary], latest_ts: float) -> int:
    """Return the time of an agent's newest known record. One after `latest_ts` does not count."""
    times = chain.from_iterable((each.session_start, each.session_end) for each in history)
    return max((ts for ts in times if ts <= latest_ts), default=0)


def inherited_until(history: Iterable[SessionSummary]) -> int:
    """Return the end of an agent's first summaries that know nothing of runs (ruling 30)."""
    own = [summary for summary in history if isinstance(summary, OwnSummary)]
    last_end = max((each.session_end for each in own if not each.knows_runs), default=0)
    return min([last_end, *(each.session_start - 1 for each in own if each.knows_runs)])


def groupings_of(histories: Histories) -> set[Grouping]:
    """Return the options with which this package made some summaries."""
    summaries = chain.from_iterable(histories.values())
    return {summary.grouping for summary in summaries if isinstance(summary, OwnSummary)}
