"""Replays the agents of a ledger, in parallel if it is large."""

from collections.abc import Sequence
from functools import partial

from ecp_tools.monitoring.assessment import Look, assess_agent
from ecp_tools.monitoring.days import activity_of
from ecp_tools.monitoring.results import MonitoredAgent
from ecp_tools.pipeline.workers import Workers
from ecp_tools.summaries.lines import Histories, SessionSummary

_SUMMARIES_WITHOUT_WORKERS = 3000


def judge_agents(
    histories: Histories, look: Look, until: int, future_ts: int, jobs: int
) -> list[MonitoredAgent]:
    """Judge each agent as of a time. One after `future_ts` comes from a wrong clock."""
    with Workers(jobs) as workers:
        is_large = sum(map(len, histories.values())) > _SUMMARIES_WITHOUT_WORKERS
        if is_large and jobs > 1 and len(histories) > 1:
            workers.scale_up()
        return list(workers.map(partial(_judge, look, until, future_ts), histories.items()))


def _judge(
    look: Look, until: int, future_ts: int, history: tuple[str, Sequence[SessionSummary]]
) -> MonitoredAgent:
    agent, summaries = history
    return assess_agent(agent, activity_of(summaries, until, future_ts), look)
