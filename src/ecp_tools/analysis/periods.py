"""Selects the sessions that are judged, by a period and by the events."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from math import inf
from typing import NamedTuple

from ecp_tools.model.events import Timeline
from ecp_tools.model.metrics import Metric
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.summaries import Histories, SessionSummary, start_of
from ecp_tools.protocol.summary_days import restricted


class Period(NamedTuple):
    """The times from `since` to `until`, both included."""

    since: float = -inf
    until: float = inf

    def touches(self, day: int) -> bool:
        """Say whether any of a UTC day lies in the period."""
        return day * DAY_MS <= self.until and self.since < (day + 1) * DAY_MS


def renamed(histories: Histories, timeline: Timeline) -> Histories:
    """Put the histories of an agent's old names together with that of its new one."""
    parts = defaultdict(list)
    for agent, history in histories.items():
        parts[timeline.name_of(agent)].append(history)
    return {
        agent: each[0] if len(each) == 1 else sorted(chain.from_iterable(each), key=start_of)
        for agent, each in sorted(parts.items())
    }


def sessions_in(
    history: Sequence[SessionSummary], period: Period, outages: Sequence[range]
) -> list[SessionSummary]:
    """Return the sessions that reach into a period, less their days outside it or in an outage."""

    def keeps_day(day: int) -> bool:
        return period.touches(day) and not any(day in outage for outage in outages)

    selected = []
    for line in history:
        if period.since <= line.session_start and line.session_end <= period.until and not outages:
            selected.append(line)
        elif period.since <= line.session_end and line.session_start <= period.until:
            selected += filter(None, [restricted(line, keeps_day)])
    return selected


def since_accepted(period: Period, agent: str, timeline: Timeline, metric: Metric) -> Period:
    """Shorten a period to the time since an agent's metric was last accepted."""
    days = timeline.accepted_days(agent, metric.name)
    return period._replace(since=max([period.since, *(day * DAY_MS for day in days)]))
