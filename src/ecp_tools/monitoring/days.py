"""Pools an agent's sessions into UTC days, with each day's totals by model, tool and version."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from ecp_tools.summaries.days import days_spanned_unsplit, parts_by_day
from ecp_tools.summaries.lines import SessionSummary
from ecp_tools.summaries.summary import Summary
from ecp_tools.summaries.totals import Group, Totals
from ecp_tools.times import DAY_MS
from ecp_tools.trends.selection import last_seen_by


class Component(NamedTuple):
    """A model, a tool or a version of the agent."""

    kind: Literal["model", "tool", "version"]
    name: str


class Day(NamedTuple):
    """What an agent did on one day, counted from 1 January 1970."""

    number: int
    sessions: int
    """Those that have records on the day; 0 where the ledger keeps days, and not sessions."""
    totals: Totals
    components: Mapping[Component, Totals]
    is_split: bool
    """False if some totals come from a summary with no breakdown, and so are estimates."""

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


def activity_of(history: Sequence[SessionSummary], until: int, future_ts: int) -> Activity:
    """Pool an agent's summaries up to a time. One after `future_ts` comes from a wrong clock."""
    last_day = until // DAY_MS
    days = [pool_day(day, parts) for day, parts in parts_by_day(history).items() if day <= last_day]
    spanned = (days_spanned_unsplit(line) for line in history if line.session_end <= future_ts)
    alive = sorted(day for day in {each.number for each in days}.union(*spanned) if day <= last_day)
    return Activity(days, alive, last_seen_by(history, until, future_ts))


def pool_day(number: int, parts: Sequence[Summary]) -> Day:
    """Add up the sessions' parts of one day."""
    everything: list[Totals] = []
    components: dict[Component, list[Totals]] = defaultdict(list)
    for part in parts:
        for group, totals in part.breakdown.items():
            everything.append(totals)
            for component in _components_of(group, totals):
                components[component].append(totals)
        if part.unsplit:
            everything.append(part.unsplit.estimated())
            for name, (records, failures) in part.unsplit.models.items():
                components[Component("model", name)].append(Totals(records, failures=failures))
    return Day(
        number,
        sum([part.grouping.by != "day" for part in parts]),
        Totals.sum(everything),
        {component: Totals.sum(rows) for component, rows in components.items()},
        is_split=not any(part.unsplit for part in parts),
    )


def _components_of(group: Group, totals: Totals) -> Iterator[Component]:
    """Yield what a row's records say something about. A tool's failure is not its model's."""
    if group.model is not None and totals.tool_calls < totals.records:
        yield Component("model", group.model)
    if group.tool is not None:
        yield Component("tool", group.tool)
    if group.version is not None:
        yield Component("version", group.version)
