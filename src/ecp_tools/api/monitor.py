"""Offers `ecp monitor` as a function."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple, Unpack

from ecp_tools.analysis.monitor import (
    MonitoredAgent,
    Options,
    assess_agent,
    days_to_date,
    with_details,
    worst_first,
)
from ecp_tools.api.inputs import (
    COLLECT_ACTIONS,
    Inputs,
    SessionOptions,
    SessionRun,
    require_ledger_path,
)
from ecp_tools.api.ledgers import (
    add_input,
    days_by_present_name,
    not_counted_by,
    open_ledger,
    without_ledger,
)
from ecp_tools.api.run import Result, as_tuple, describe
from ecp_tools.api.summarize import SummaryResult, update_result
from ecp_tools.api.validate import ValidationResult, check_links, load_keys, validation_result
from ecp_tools.checks.scan import Scan
from ecp_tools.checks.workers import Workers
from ecp_tools.ledger.ledger import Ledger
from ecp_tools.ledger.queries import flagged_actions
from ecp_tools.ledger.update import UpdateOptions
from ecp_tools.model import sizes
from ecp_tools.model.days import Activity
from ecp_tools.model.errors import EcpError, InvalidValueError, require_number
from ecp_tools.model.events import Event, GivenEvents, Timeline, read_events
from ecp_tools.model.metrics import FAIL_ON_BY_DEFAULT, component_of, parse_metric
from ecp_tools.model.times import DAY_MS, duration_ms, end_of_day
from ecp_tools.protocol.signatures import Keyring
from ecp_tools.reading.discovery import Paths, each_of
from ecp_tools.reading.files import StrPath, user_path

NEW_DAYS = 3
STOPPED_AFTER = timedelta(days=7)
_ACTIONS_FOR_EXAMPLES = 4000


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitorResult(Result):
    """Every agent's standing, worst first, and what became of the logs."""

    ok: bool
    agents: tuple[MonitoredAgent, ...]
    last_seen: int | None
    """The time of the newest record that was judged."""
    has_stopped: bool
    """Whether the run fails because the ledger has no record in the last 7 days."""
    lost_sessions: int
    """How many sessions had gone from the ledger, as its memory shows. Any fail the run."""
    validation: ValidationResult | None
    """What the checks found in the logs. None if none were given."""
    update: SummaryResult | None = field(repr=False)
    """What the logs did to the ledger."""
    failing_warnings: int
    """How many warnings fail the run. Only a strict run has any."""
    fail_on: tuple[str, ...]
    min_delivery: float | None
    max_age: timedelta | None
    unknown_metrics: tuple[str, ...]
    """The models and tools in `fail_on` and in events that no agent has."""
    strict: bool = False
    settings_file: str | None = None
    """The file from which the command line took its settings."""


class _Gates(NamedTuple):
    """What makes a run fail, as of which time."""

    fail_on: tuple[str, ...]
    min_delivery: float | None
    max_age: timedelta | None
    events: Sequence[Event]
    timeline: Timeline
    until: int | None
    """The end of the day that was asked for, if one was."""
    now: int
    latest_ts: int
    seen_since: int
    """The time after which `max_age`, or else `STOPPED_AFTER`, expects a record."""


def monitor(
    paths: Paths = (),
    *,
    ledger: StrPath,
    init: bool = False,
    keys: Iterable[StrPath] = (),
    settle: timedelta | None = None,
    until: date | datetime | timedelta | None = None,
    min_delivery: float | None = None,
    max_age: timedelta | None = None,
    fail_on: Iterable[str] = FAIL_ON_BY_DEFAULT,
    events: GivenEvents = (),
    **options: Unpack[SessionOptions],
) -> MonitorResult:
    """Check logs and traces, bring the ledger up to date with them, and replay it for alarms.

    Invalid records are reported and left out. Without paths, it only judges and writes nothing.
    """
    run, path, given = SessionRun(options), user_path(ledger), list(each_of(paths))
    gates = _read_gates(run, fail_on, min_delivery, max_age, events, until)
    settle_ms = None if settle is None else duration_ms("settle", settle)
    inputs = run.find(given, with_batches=True) if given else None
    _require_ledger(path, init=init, has_input=bool(given))
    with open_ledger(path, run, for_update=bool(given)) as opened:
        validation = update = None
        if inputs is not None:
            _require_ledger(path, init=init, has_input=True)  # another run may have held the lock
            validation, update = _update(opened, inputs, run, gates.timeline, keys, settle_ms)
        elif run.chose_grouping:
            run.grouping_for(opened.groupings, f"the summaries in {path}")
        agents = _judge(opened, run, gates)
        return _result(opened, agents, validation, update, run, gates)


def _read_gates(
    run: SessionRun,
    fail_on: Iterable[str],
    min_delivery: float | None,
    max_age: timedelta | None,
    events: GivenEvents,
    until: date | datetime | timedelta | None,
) -> _Gates:
    require_number("min_delivery", min_delivery or 0, 0, 1)
    max_age_ms = duration_ms("max_age", STOPPED_AFTER if max_age is None else max_age)
    failing, known = tuple(map(parse_metric, as_tuple(fail_on))), read_events(events)
    end = None if until is None else end_of_day(until)
    latest_ts = run.latest_ts if end is None else min(run.latest_ts, end)
    timeline = Timeline(known, latest_ts // DAY_MS)
    run.present_name = timeline.name_of
    now = min(run.now, latest_ts)
    return _Gates(
        failing, min_delivery, max_age, known, timeline, end, now, latest_ts, now - max_age_ms
    )


def _require_ledger(path: str, *, init: bool, has_input: bool) -> None:
    """Refuse a lost ledger, and an `init` that could one day replace a lost one unnoticed."""
    if init and not has_input:
        raise InvalidValueError("--init starts a ledger from logs, so name them, or - for a pipe")
    exists = require_ledger_path(path)
    if exists and init:
        raise EcpError(f"{path} exists already. --init is for the first run alone, so take it out")
    if not (exists or init):
        raise EcpError(
            f"there is no ledger at {path}. If it was lost, restore it; if this is the first "
            "run, add --init"
        )


def _update(
    ledger: Ledger,
    inputs: Inputs,
    run: SessionRun,
    timeline: Timeline,
    keys: Iterable[StrPath],
    settle_ms: int | None,
) -> tuple[ValidationResult, SummaryResult]:
    """Check the input, and store all of its valid records."""
    assert ledger.path is not None
    trusted, inputs = load_keys(keys), without_ledger(inputs, ledger.path)
    if not ledger.is_new:
        empty = f"{ledger.path} is empty. Restore it, or remove it and use --init"
        run.require_some(Path(ledger.path).stat().st_size, empty)
    ledger.group_by(run.grouping_for(ledger.groupings, f"the summaries in {ledger.path}"))

    def inspect(scan: Scan) -> None:
        has_input = scan.records or scan.left_out or run.has_traces or inputs.other_ledgers
        run.require_some(has_input, f"no action records in {describe(inputs.sources)}")
        check_links(scan, run)

    checks = COLLECT_ACTIONS._replace(
        keyring=Keyring(trusted) if trusted else None, check_links=True, invalid_details="count"
    )
    options = UpdateOptions(timeline.all_names(run.agents))
    scan = add_input(ledger, inputs, run, checks, options, inspect)
    for agent in map(timeline.name_of, run.agents):
        run.require_agents([agent], set(map(timeline.name_of, ledger.agents())))
    if not ledger.is_new or ledger.count_sessions():  # an empty one would refuse the next --init
        ledger.save(settle_ms)
    return validation_result(scan, run, len(trusted)), update_result(ledger, scan, run, None)


def _judge(ledger: Ledger, run: SessionRun, gates: _Gates) -> list[MonitoredAgent]:
    """Replay each agent's days, in parallel if there are many, and find examples of its alarms."""
    timeline, days = gates.timeline, days_by_present_name(ledger, gates.timeline)
    wanted = sorted(set(map(timeline.name_of, run.agents)))
    run.require_agents(wanted, days)
    times = (day.last_seen for pieces in days.values() for day in pieces)
    newest = max((ts for ts in times if ts <= run.latest_ts), default=0)
    activities = {
        agent: Activity.of(days.get(agent, ()), gates.latest_ts) for agent in wanted or days
    }
    selected = [(agent, activity) for agent, activity in activities.items() if activity.days]
    options = Options(
        last_day=min(newest, gates.latest_ts) // DAY_MS,
        new_since=(newest if gates.until is None else gates.now) // DAY_MS - NEW_DAYS + 1,
        timeline=timeline,
        fail_on=gates.fail_on,
        min_delivery=gates.min_delivery,
        seen_since=None if gates.max_age is None else gates.seen_since,
        hides_provider_errors=bool(not_counted_by(ledger, run).hidden_flags),
    )
    with Workers(run.jobs) as workers:
        days_to_replay = sum(len(activity.days) for _, activity in selected)
        if len(selected) > 1 and days_to_replay > sizes.DAYS_WITHOUT_WORKERS:
            workers.scale_up()
        agents = list(workers.map(partial(_assess, options), selected))
    return [_with_examples(agent, ledger, gates) if agent.stories else agent for agent in agents]


def _assess(options: Options, activity: tuple[str, Activity]) -> MonitoredAgent:
    return assess_agent(*activity, options)


def _with_examples(agent: MonitoredAgent, ledger: Ledger, gates: _Gates) -> MonitoredAgent:
    names = gates.timeline.all_names([agent.agent])
    since = min(alarm.since for story in agent.stories for alarm in story.alarms)
    days = range(since // DAY_MS, gates.latest_ts // DAY_MS + 1)
    actions = flagged_actions(ledger.tables, names, days, _ACTIONS_FOR_EXAMPLES)
    to_date = days_to_date(agent)
    return with_details(agent, actions, ledger.sessions_starting(names, to_date) if to_date else [])


def _result(
    ledger: Ledger,
    agents: list[MonitoredAgent],
    validation: ValidationResult | None,
    update: SummaryResult | None,
    run: SessionRun,
    gates: _Gates,
) -> MonitorResult:
    not_counted = update.not_counted if update else not_counted_by(ledger, run)
    faults = run.errors or run.failing_warnings or not_counted.conflicts or ledger.lost_sessions
    when = "" if gates.until is None else " by the end of --until"
    run.require_some(agents or faults, f"{ledger.path} has nothing to judge{when}")
    seen_by_agent = {agent.agent: agent.last_seen for agent in agents}
    seen = max(seen_by_agent.values(), default=None)
    has_stopped = gates.max_age is None and not ledger.is_new and (seen or 0) < gates.seen_since
    return MonitorResult(
        ok=not (faults or has_stopped or any(agent.fails for agent in agents)),
        agents=tuple(worst_first(agents)),
        last_seen=seen,
        has_stopped=has_stopped,
        lost_sessions=ledger.lost_sessions,
        validation=validation,
        update=update,
        findings=run.log.findings(),
        failing_warnings=run.failing_warnings,
        fail_on=gates.fail_on,
        min_delivery=gates.min_delivery,
        max_age=gates.max_age,
        strict=run.strict,
        not_counted=replace(
            not_counted,
            unknown_agents=tuple(gates.timeline.unknown_agents(ledger.agents())),
            muted_agents=gates.timeline.muted_agents(seen_by_agent),
        ),
        unknown_metrics=_unknown_metrics(gates, agents),
    )


def _unknown_metrics(gates: _Gates, agents: Collection[MonitoredAgent]) -> tuple[str, ...]:
    judged = {agent.agent for agent in agents}
    events = (event for event in gates.events if event.agent in judged)
    accepted = [name for event in events for name in event.metrics or ()]
    named = {name for name in (*gates.fail_on, *accepted) if component_of(name) is not None}
    return tuple(sorted(named.difference(*(agent.metrics for agent in agents))))
