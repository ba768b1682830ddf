"""Replays the agents of a ledger, in parallel if it is large."""

from collections.abc import Callable, Sequence
from functools import partial

from ecp_tools.analysis.monitoring.assessment import Look, assess_agent
from ecp_tools.analysis.monitoring.results import MonitoredAgent
from ecp_tools.checks.workers import Workers
from ecp_tools.model import sizes
from ecp_tools.protocol.summaries import Histories, SessionSummary
from ecp_tools.protocol.summary_days import activity_of


def start_judging(
    histories: Histories, look: Look, until: int, future_ts: int, workers: Workers
) -> list[Callable[[], MonitoredAgent]]:
    """Start to judge each agent as of a time. One after `future_ts` comes from a wrong clock."""
    if len(histories) > 1 and sum(map(len, histories.values())) > sizes.SUMMARIES_WITHOUT_WORKERS:
        workers.scale_up()
    work = partial(_judge, look, until, future_ts)
    return [workers.start(work, history) for history in histories.items()]


def _judge(
    look: Look, until: int, future_ts: int, history: tuple[str, Sequence[SessionSummary]]
) -> MonitoredAgent:
    agent, summaries = history
    return assess_agent(agent, activity_of(summaries, until, future_ts), look)
