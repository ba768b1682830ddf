"""Offers `ecp monitor` as a function."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import partial
from typing import Unpack

from ecp_tools.analysis.monitor import (
    MonitoredAgent,
    Options,
    assess_agent,
    days_to_date,
    with_details,
    worst_first,
)
from ecp_tools.analysis.periods import renamed
from ecp_tools.api.inputs import SessionOptions, SessionRun
from ecp_tools.api.intake import (
    Intake,
    IntakeOptions,
    opened_recent_records,
    read_only,
    recent_actions,
    taking_in,
)
from ecp_tools.api.ledgers import excluded_flags
from ecp_tools.api.monitor_result import STOPPED_AFTER, MonitorResult
from ecp_tools.api.run import as_tuple
from ecp_tools.model import sizes
from ecp_tools.model.actions import DEFAULT_SETTLE
from ecp_tools.model.errors import require_number
from ecp_tools.model.events import Event, GivenEvents, Timeline, read_events
from ecp_tools.model.metrics import FAIL_ON_BY_DEFAULT, component_of, parse_metric
from ecp_tools.model.times import DAY_MS, duration_ms, end_of_day
from ecp_tools.protocol.summaries import Histories, SessionSummary, newest_record
from ecp_tools.protocol.summary_days import activity_of
from ecp_tools.reading.discovery import Paths, each_of
from ecp_tools.reading.files import StrPath, user_path
from ecp_tools.reading.inputs import find_inputs

NEW_DAYS = 3


def monitor(
    paths: Paths = (),
    *,
    ledger: StrPath,
    init: bool = False,
    keys: Iterable[StrPath] = (),
    settle: timedelta = DEFAULT_SETTLE,
    until: date | datetime | timedelta | None = None,
    min_delivery: float | None = None,
    max_age: timedelta | None = None,
    fail_on: Iterable[str] = FAIL_ON_BY_DEFAULT,
    events: GivenEvents = (),
    **options: Unpack[SessionOptions],
) -> MonitorResult:
    """Validate the logs, bring the ledger up to date with them, and replay it for alarms.

    Invalid records are reported and left out. Without paths, it only judges and writes nothing.
    """
    run, ledger = SessionRun(options), user_path(ledger)
    require_number("min_delivery", min_delivery or 0, 0, 1)
    max_age_ms = duration_ms("max_age", STOPPED_AFTER if max_age is None else max_age)
    failing, known_events = tuple(map(parse_metric, as_tuple(fail_on))), read_events(events)
    latest_ts = run.latest_ts if until is None else min(run.latest_ts, end_of_day(until))
    now, timeline = min(run.now, latest_ts), Timeline(known_events, latest_ts // DAY_MS)
    how = IntakeOptions(init, keys, duration_ms("settle", settle), timeline.all_names(run.agents))
    run.present_name = timeline.name_of
    sources = (
        run.take(find_inputs(given, with_batches=True)) if (given := list(each_of(paths))) else None
    )
    with (
        read_only(ledger, run, init=init)
        if sources is None
        else taking_in(sources, ledger, run, how)
    ) as intake:
        histories = intake.histories
        newest = newest_record(histories, run.latest_ts)
        not_counted = replace(
            intake.update.not_counted if intake.update else run.not_counted(),
            excluded_flags=excluded_flags(histories),
            unknown_agents=tuple(timeline.unknown_agents(histories)),
        )
        look = Options(
            last_day=min(newest, latest_ts) // DAY_MS,
            new_since=(newest if until is None else now) // DAY_MS - NEW_DAYS + 1,
            timeline=timeline,
            fail_on=failing,
            min_delivery=min_delivery,
            seen_since=None if max_age is None else now - max_age_ms,
            hides_provider_errors=bool(not_counted.hidden_flags),
        )
        agents = _save_and_judge(intake, look, latest_ts, run)
    agents = _with_details(agents, ledger, histories, timeline, latest_ts)
    is_sound = not (run.errors or run.failing_warnings) and intake.is_whole
    when = "" if until is None else " by the end of --until"
    run.require_some(agents or not is_sound, f"{ledger} has nothing to judge{when}")
    seen_by_agent = {agent.agent: agent.last_seen for agent in agents}
    seen = max(seen_by_agent.values(), default=None)
    has_stopped = max_age is None and not init and (seen or 0) < now - max_age_ms
    return MonitorResult(
        ok=is_sound and not has_stopped and not any(agent.fails for agent in agents),
        agents=tuple(worst_first(agents)),
        last_seen=seen,
        has_stopped=has_stopped,
        lost_sessions=intake.lost_sessions,
        validation=intake.validation,
        update=intake.update,
        findings=run.log.findings(),
        failing_warnings=run.failing_warnings,
        fail_on=failing,
        min_delivery=min_delivery,
        max_age=max_age,
        strict=run.strict,
        not_counted=replace(not_counted, muted_agents=timeline.muted_agents(seen_by_agent)),
        unknown_metrics=_unknown_metrics(failing, known_events, agents),
    )


def _save_and_judge(
    intake: Intake, look: Options, latest_ts: int, run: SessionRun
) -> list[MonitoredAgent]:
    by_name = renamed(intake.histories, look.timeline)
    wanted = set(map(look.timeline.name_of, run.agents))
    run.require_agents(sorted(wanted), by_name)
    selected = {
        agent: history
        for agent, history in by_name.items()
        if not wanted or agent in wanted
        if any(summary.session_start <= latest_ts for summary in history)
    }
    if len(selected) > 1 and sum(map(len, selected.values())) > sizes.SUMMARIES_WITHOUT_WORKERS:
        intake.workers.scale_up()
    judge = partial(_judge, look, latest_ts, run.latest_ts)
    judgements = [intake.workers.start(judge, history) for history in selected.items()]
    intake.save()
    return [wait() for wait in judgements]


def _judge(
    options: Options, until: int, future_ts: int, history: tuple[str, Sequence[SessionSummary]]
) -> MonitoredAgent:
    agent, summaries = history
    return assess_agent(agent, activity_of(summaries, until, future_ts), options)


def _with_details(
    agents: list[MonitoredAgent],
    ledger: StrPath,
    histories: Histories,
    timeline: Timeline,
    latest_ts: int,
) -> list[MonitoredAgent]:
    if not any(agent.stories for agent in agents):
        return agents
    with opened_recent_records(ledger, histories) as memory:

        def illustrated(agent: MonitoredAgent) -> MonitoredAgent:
            actions = recent_actions(memory, timeline.all_names([agent.agent]))
            history, days = renamed(histories, timeline)[agent.agent], days_to_date(agent)
            sessions = [each for each in history if each.session_start // DAY_MS in days]
            return with_details(agent, (each for each in actions if each.ts <= latest_ts), sessions)

        return [illustrated(agent) if agent.stories else agent for agent in agents]


def _unknown_metrics(
    failing: Sequence[str], events: Sequence[Event], agents: Collection[MonitoredAgent]
) -> tuple[str, ...]:
    judged = {agent.agent for agent in agents}
    accepted = [name for event in events if event.agent in judged for name in event.metrics or ()]
    named = {name for name in (*failing, *accepted) if component_of(name) is not None}
    return tuple(sorted(named.difference(*(agent.metrics for agent in agents))))
