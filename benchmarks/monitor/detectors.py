"""The detectors under comparison. Each looks at one agent after every day."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from benchmarks.monitor.scenarios import DAY, Session
from benchmarks.monitor.summaries import summary_of
from ecp_tools import MonitoredAgent, SessionSummary
from ecp_tools.analysis.monitor import MonitorOptions, assess_agent
from ecp_tools.analysis.verdicts import Criteria, Verdict, default_window, judge_windows
from ecp_tools.model.days import Activity
from ecp_tools.model.events import Timeline
from ecp_tools.protocol.summary_days import pool_day

_CUSUM_WARM_UP_DAYS = 14
_CUSUM_SLACK, _CUSUM_LIMIT = 0.5, 10.0  # the limit gives `steady` about 2% of false alarms a year
_SESSIONS_IN_REACH = 3000


class Spell(NamedTuple):
    """An alarm, by the days since 1970 on which it was raised and cleared."""

    metric: str
    raised: int
    cleared: int | None = None


def by_day(sessions: Sequence[Session]) -> Iterator[tuple[int, list[Session]]]:
    return ((day, list(group)) for day, group in groupby(sessions, lambda each: each.start // DAY))


def monitored(sessions: Sequence[Session]) -> MonitoredAgent:
    """Judge an agent as `ecp monitor` does once it has read the ledger."""
    days = [
        pool_day(day, [summary_of("agent", session) for session in group])
        for day, group in by_day(sessions)
    ]
    activity = Activity(days, [day.number for day in days], sessions[-1].start)
    last_day = days[-1].number
    return assess_agent(
        "agent", activity, MonitorOptions(last_day, (last_day + 1) * DAY, Timeline((), last_day))
    )


def ecp_monitor(sessions: Sequence[Session], _from_day: int) -> list[Spell]:
    return [
        Spell(alarm.metric, alarm.raised // DAY, alarm.cleared and alarm.cleared // DAY)
        for alarm in monitored(sessions).alarms
    ]


def drift_test(sessions: Sequence[Session], from_day: int) -> list[Spell]:
    """The first night from a day on at which the test of `ecp drift` fails, with its defaults."""
    history: list[SessionSummary] = []
    for day, group in by_day(sessions):
        history += [
            SessionSummary(
                "", "", s.start, s.start, s.records, 1 - s.failures / s.records, 0, "", b""
            )
            for s in group
        ]
        if day >= from_day:
            window = default_window(history[-_SESSIONS_IN_REACH:], math.inf)
            if judge_windows([window], Criteria(), pool=True)[0].verdict is Verdict.DEGRADING:
                return [Spell("delivery", day)]
    return []


def cusum(sessions: Sequence[Session], _from_day: int) -> list[Spell]:
    """A one-sided CUSUM of daily failure rates, standardised by all days before each."""
    rates: list[float] = []
    spells, total = [], 0.0
    for day, group in by_day(sessions):
        rate = sum(each.failures for each in group) / sum(each.records for each in group)
        if len(rates) >= _CUSUM_WARM_UP_DAYS:
            mean = fmean(rates)
            deviation = math.dist(rates, [mean] * len(rates)) / math.sqrt(len(rates) - 1)
            total = max(0.0, total + (rate - mean) / max(deviation, 1e-3) - _CUSUM_SLACK)
        if total > _CUSUM_LIMIT:
            spells.append(Spell("delivery", day))
            total = 0.0
        rates.append(rate)
    return spells


DETECTORS: dict[str, Callable[[Sequence[Session], int], list[Spell]]] = {
    "monitor": ecp_monitor,
    "drift": drift_test,
    "cusum": cusum,
}
