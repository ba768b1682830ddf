"""Adds up the last week and the one before it, for the fleet and for each agent."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from ecp_tools.analysis.series import DateRange
from ecp_tools.api.monitor import MonitorResult
from ecp_tools.model.days import Day
from ecp_tools.model.metrics import DOLLARS
from ecp_tools.model.times import DAY_MS, WEEK_DAYS
from ecp_tools.model.totals import NANO, Totals
from ecp_tools.reports.phrases import success

_NOTABLE_FACTOR, _FEWEST_RECORDS = 2, 20


class Figure(NamedTuple):
    """A total of the last week, beside that of the week before."""

    label: str
    now: str
    before: str
    sign: str
    """An arrow if it has at least halved or doubled."""


class Weeks(NamedTuple):
    """The latest seven days of a ledger that are over, and the seven before them."""

    last: range
    first_day: int
    """The ledger's first."""
    has_runs: bool

    @classmethod
    def of(cls, result: MonitorResult) -> Self:
        """Leave out today, which would look like a fall, unless there is no other day."""
        days = [day for agent in result.agents for day in agent.activity.days]
        first, newest = min(day.number for day in days), max(day.number for day in days)
        end = max(first + 1, min(newest + 1, (result.now + 1) // DAY_MS))
        has_runs = any(day.totals.runs for day in days if day.number >= end - 2 * WEEK_DAYS)
        return cls(range(end - WEEK_DAYS, end), first, has_runs)

    @property
    def dates(self) -> list[DateRange]:
        """Return the days of the last week, and those of the one before."""
        return [DateRange(week[0] * DAY_MS, week[-1] * DAY_MS) for week in self._both]

    @property
    def late_start(self) -> int | None:
        """Return when the records begin, if that is within the two weeks."""
        return self.first_day * DAY_MS if self.first_day > self.last.start - WEEK_DAYS else None

    def figures(self, days: Sequence[Day]) -> list[Figure]:
        """Return the runs and success if the fleet has any, and the calls and spending."""
        now, before = (
            Totals.sum([day.totals for day in days if day.number in week]) for week in self._both
        )
        is_busy = max(now.all_records, before.all_records) >= _FEWEST_RECORDS

        def figure(label: str, text: Callable[[Totals], str], amounts: Sequence[int]) -> Figure:
            can_compare = is_busy and not self.late_start and "-" not in (text(now), text(before))
            earlier = text(before) if self.first_day < self.last.start else "-"
            return Figure(label, text(now), earlier, _sign(*amounts) if can_compare else "")

        def count(label: str, of: Callable[[Totals], int]) -> Figure:
            has_any = any(of(day.totals) for day in days)
            return figure(label, lambda t: f"{of(t):,}" if has_any else "-", (of(now), of(before)))

        of_runs = [
            count("Runs", lambda totals: totals.runs),
            figure("Success", lambda totals: success(totals.run_failures), (0, 0)),
        ]
        return [
            *(of_runs if self.has_runs else ()),
            count("Calls", lambda totals: totals.records),
            figure("Spending", _spending, (now.cost_nano_usd, before.cost_nano_usd)),
        ]

    @property
    def _both(self) -> tuple[range, range]:
        return self.last, range(self.last.start - WEEK_DAYS, self.last.start)


def _spending(totals: Totals) -> str:
    if not (totals.priced_records or totals.cost_nano_usd):
        return "-"
    dollars = totals.cost_nano_usd / NANO
    amount = f"${dollars:,.2f}" if 0.01 <= dollars < 1000 else DOLLARS.format(dollars)
    return f"≥\xa0{amount}" if totals.unpriced_calls else amount


def _sign(now: int, before: int) -> str:
    if now == before or max(now, before) < _NOTABLE_FACTOR * min(now, before):
        return ""
    return "▲" if now > before else "▼"
