"""Defines what an agent did on each UTC day, which is all that the monitor sees of it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Literal, NamedTuple, Self

from ecp_tools.model.examples import (
    FIGURES_OF_COMPONENTS,
    FIGURES_OF_SCORES,
    FIGURES_OF_TOTALS,
    Example,
    Ranking,
)
from ecp_tools.model.times import DAY_MS
from ecp_tools.model.totals import Breakdown, Group, Mean, Totals, sum_by_key, sum_counts

BINS_PER_DOUBLING = 8


class Component(NamedTuple):
    """A model, a tool or a version of the agent."""

    kind: Literal["model", "tool", "version"]
    name: str
    """Empty for the calls that name none."""


class Details(NamedTuple):
    """What only rows can tell of a model or a tool."""

    latencies: Mapping[int, int] = {}
    """The served calls by `BINS_PER_DOUBLING` times the binary logarithm of their milliseconds."""
    tasks: int = 0
    """Those of the day's tasks that used it."""
    tokens_in: int = 0
    tokens_cached: int = 0
    answered_by: Mapping[str, int] = {}
    """The calls of each response model."""

    @classmethod
    def sum(cls, parts: Iterable[Self]) -> Self:
        """Add up details."""
        latencies, *counts, answered_by = zip(cls(), *parts, strict=True)
        return cls._make([sum_counts(latencies), *map(sum, counts), sum_counts(answered_by)])

    def latency_at(self, share: float) -> Mean:
        """Return the latency that a share of the calls do not exceed, to within a twentieth."""
        calls = left = sum(self.latencies.values())
        for step in sorted(self.latencies, reverse=True):
            if (left := left - self.latencies[step]) < share * calls:
                return Mean(calls * 2 ** (step / BINS_PER_DOUBLING), calls)
        return Mean()


class Day(NamedTuple):
    """What an agent did on one day, counted from 1 January 1970."""

    number: int
    sessions: int
    """Those that have records on the day; 0 where the ledger keeps days, and not sessions."""
    totals: Totals
    """Its latency is that of the calls which did not fail at the provider, as in `components`."""
    components: Mapping[Component, Totals]
    is_split: bool
    """False if some totals come from a summary with no breakdown, and so are estimates."""
    examples: Sequence[Example] = ()
    """The worst few of each ranking. They take room, so a day has them only on request."""
    last_seen: int = 0
    is_latency_known: bool = True
    """False if a summary mixes it with that of failed calls. The day then states none at all."""
    tasks: int = 0
    """The runs that have calls with rows, and the sessions of the calls that are in no run."""
    medians: Mapping[str, Mean] = {}
    """The median task's `cost`, `tokens`, `steps` and `duration`, times the number of tasks."""
    details: Mapping[Component, Details] = {}

    @classmethod
    def of(cls, number: int, breakdown: Breakdown) -> Self:
        """Add up one day's totals by model, tool and version."""
        components = defaultdict(list)
        for group, totals in breakdown.items():
            for component in _components_of(group, totals):
                components[component].append(totals)
        by_component = {each: Totals.sum(parts) for each, parts in components.items()}
        return cls(number, 0, Totals.sum(breakdown.values()), by_component, is_split=True)

    @classmethod
    def of_totals(cls, totals: Totals) -> Self:
        """Let any totals stand for a day, and for its unnamed model and tool, to be measured."""
        components = {Component("model", ""): totals, Component("tool", ""): totals}
        return cls(0, 0, totals, components, is_split=True)

    @classmethod
    def sum(cls, number: int, pieces: Sequence[Self]) -> Self:
        """Add up pieces of a day, such as those of several sessions."""
        components = sum_by_key((piece.components for piece in pieces), Totals.sum)
        day = cls(
            number=number,
            sessions=sum(piece.sessions for piece in pieces),
            totals=Totals.sum([piece.totals for piece in pieces]),
            components=dict(sorted(components.items())),
            is_split=all(piece.is_split for piece in pieces),
            last_seen=max((piece.last_seen for piece in pieces), default=0),
            tasks=sum(piece.tasks for piece in pieces),
            medians=sum_by_key((piece.medians for piece in pieces), Mean.pooled),
            details=sum_by_key((piece.details for piece in pieces), Details.sum),
        )
        return day if all(piece.is_latency_known for piece in pieces) else day.without_latency()

    @classmethod
    def joined(cls, pieces: Iterable[Self]) -> list[Self]:
        """Add up the pieces of each day, oldest day first."""
        by_number = groupby(sorted(pieces, key=attrgetter("number")), attrgetter("number"))
        return [cls.sum(number, list(its_pieces)) for number, its_pieces in by_number]

    def only(self, component: Component) -> Self:
        """Return the day as if all of its records were those of one model, tool or version."""
        return self._replace(
            totals=self.components.get(component, Totals()),
            details={component: self.details[component]} if component in self.details else {},
        )

    def as_examples(self, summary_id: str, session_id: str) -> Iterator[Example]:
        """Yield one session's piece of a day as an example in each ranking that it enters."""
        values = {Ranking(name): of(self.totals) for name, of in FIGURES_OF_TOTALS.items()}
        for component, totals in self.components.items():
            for name in FIGURES_OF_COMPONENTS if component.kind != "version" else ():
                values[Ranking(name, *component)] = FIGURES_OF_TOTALS[name](totals)
        values = {ranking: value for ranking, value in values.items() if value > 0}
        for score, each in self.totals.scores.items():
            values |= {Ranking(name, "score", score): each.mean.value for name in FIGURES_OF_SCORES}
        for ranking, value in values.items():
            yield Example(
                ranking, float(value), self.last_seen, None, session_id or None, summary_id
            )

    def without_latency(self) -> Self:
        """Give up the latency, since that of only some calls could not be compared with another."""
        components = {each: totals.without_latency() for each, totals in self.components.items()}
        return self._replace(
            totals=self.totals.without_latency(), components=components, is_latency_known=False
        )

    @property
    def unserved_calls(self) -> int:
        """Count the calls, at least, that failed at the provider and yet count as delivered."""
        return max(0, self.totals.provider_errors - self.totals.failures)

    @property
    def is_mostly_unserved(self) -> bool:
        """Say whether so many calls were not served that every other metric reads as good news."""
        return self.unserved_calls > self.totals.calls / 2


class Activity(NamedTuple):
    """What an agent did, up to the time as of which it is judged."""

    days: Sequence[Day]
    """Those that have records, oldest first."""
    alive: Sequence[int]
    """Their numbers, and those of the days that a session spans without being split by them."""
    last_seen: int

    @classmethod
    def of(cls, pieces: Iterable[Day], until: int) -> Self:
        """Join pieces of days up to a time. One without records only shows a sign of life."""
        days = Day.joined(piece for piece in pieces if piece.number <= until // DAY_MS)
        return cls(
            days=[day for day in days if day.totals.all_records],
            alive=[day.number for day in days],
            last_seen=max((day.last_seen for day in days if day.last_seen <= until), default=0),
        )


class LastReport(NamedTuple):
    """What one night's report said of an agent."""

    last_day: int
    alarms: dict[str, int]
    """For each metric with an open alarm, the time of its latest step."""
    notices: list[str]
    failed_gates: list[str]


def _components_of(group: Group, totals: Totals) -> Iterator[Component]:
    """Yield what a group's records say something about. A tool's failure is not its model's."""
    if totals.tool_calls < totals.all_records and (group.model is not None or group.tool is None):
        yield Component("model", group.model or "")
    if group.tool is not None or totals.tool_calls:
        yield Component("tool", group.tool or "")
    if group.version is not None:
        yield Component("version", group.version)
