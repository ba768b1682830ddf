"""Offers `ecp monitor` as a function."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple, Unpack

from ecp_tools.analysis.examples import days_of_examples, days_to_date, with_details, with_examples
from ecp_tools.analysis.gates import GivenLimits, Limits, read_directions, read_limits
from ecp_tools.analysis.monitor import (
    MonitoredAgent,
    MonitorOptions,
    assess_agent,
    find_shared_stories,
    shown_of,
    worst_first,
)
from ecp_tools.analysis.stories import SharedStory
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
from ecp_tools.api.run import Result, as_tuple, name_of_input
from ecp_tools.api.summarize import SummaryResult, update_result
from ecp_tools.api.validate import ValidationResult, check_links, load_keyring, validation_result
from ecp_tools.checks.scan import Scan
from ecp_tools.checks.workers import Workers
from ecp_tools.ledger.examples import examples_by_day
from ecp_tools.ledger.ledger import Ledger
from ecp_tools.ledger.nights import Nights, read_nights, write_nights
from ecp_tools.ledger.queries import flagged_actions
from ecp_tools.ledger.update import UpdateOptions
from ecp_tools.model import sizes
from ecp_tools.model.days import Activity
from ecp_tools.model.errors import EcpError, InvalidValueError
from ecp_tools.model.events import GivenEvents, Timeline
from ecp_tools.model.examples import Example
from ecp_tools.model.metrics import FAIL_ON_BY_DEFAULT, component_of
from ecp_tools.model.times import DAY_MS, duration_ms, earliest_within, end_of_day
from ecp_tools.reading.discovery import Paths, each_of
from ecp_tools.reading.files import StrPath, user_path

NEW_DAYS = 3
STOPPED_AFTER = timedelta(days=7)
_ACTIONS_FOR_EXAMPLES = 4000
DAYS_WITH_EXAMPLES, _AGENTS_WITH_EXAMPLES = 120, 60


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitorResult(Result):
    """Every agent's standing, worst first, and what became of the logs."""

    ok: bool
    agents: tuple[MonitoredAgent, ...]
    shared_stories: tuple[SharedStory, ...]
    """What has one cause in several agents. Each agent's own stories hold the same alarms."""
    last_seen: int | None
    """The time of the newest record that was judged."""
    now: int = field(compare=False)
    """The time as of which it was judged."""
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
    min_success: float | None
    min_delivery: float | None
    max_age: timedelta | None
    higher_is_better: Mapping[str, bool]
    """What the settings say of scores."""
    unknown_metrics: tuple[str, ...]
    """The models, tools and scores that the settings name, and no agent has."""
    strict: bool = False
    settings_file: str | None = None
    """The file from which the command line took its settings."""
    trace_url: str | None = None
    """The address of a trace, with {trace_id} in it, if the command line was given one."""


class _Gates(NamedTuple):
    """What makes a run fail, as of which time."""

    limits: Limits
    own_limits: Mapping[str, Limits]
    higher_is_better: Mapping[str, bool]
    timeline: Timeline
    until: int | None
    """The end of the day that was asked for, if one was."""
    now: int
    latest_ts: int


def monitor(
    paths: Paths = (),
    *,
    ledger: StrPath,
    init: bool = False,
    keys: Iterable[StrPath] = (),
    settle: timedelta | None = None,
    until: date | datetime | timedelta | None = None,
    min_success: float | None = None,
    min_delivery: float | None = None,
    max_age: timedelta | None = None,
    fail_on: Iterable[str] = FAIL_ON_BY_DEFAULT,
    agent_limits: GivenLimits | None = None,
    scores: Mapping[str, str] | None = None,
    events: GivenEvents = (),
    daily_examples: bool = False,
    **options: Unpack[SessionOptions],
) -> MonitorResult:
    """Check logs and traces, bring the ledger up to date with them, and replay it for alarms.

    Invalid records are reported and left out. Without paths, it only judges and writes nothing.
    `scores` says which way each is better: "higher" or "lower". With `daily_examples`, the latest
    days of the worst agents have examples, as the page needs them.
    """
    run, path, given = SessionRun(options), user_path(ledger), list(each_of(paths))
    limits = Limits(
        min_success=min_success,
        min_delivery=min_delivery,
        max_age=max_age,
        fail_on=as_tuple(fail_on),
    )
    gates = _read_gates(run, limits, agent_limits or {}, scores or {}, events, until)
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
        agents = _judge(opened, run, gates, is_update=bool(given))
        agents = _with_examples(worst_first(agents), opened, gates, is_daily=daily_examples)
        return _result(opened, agents, validation, update, run, gates)


def _read_gates(
    run: SessionRun,
    limits: Limits,
    agent_limits: GivenLimits,
    scores: Mapping[str, str],
    events: GivenEvents,
    until: date | datetime | timedelta | None,
) -> _Gates:
    end = None if until is None else end_of_day(until)
    latest_ts = run.latest_ts if end is None else min(run.latest_ts, end)
    timeline = run.timeline_of(events, latest_ts)
    own, now = read_limits(agent_limits, timeline.name_of), min(run.now, latest_ts)
    return _Gates(limits, own, read_directions(scores), timeline, end, now, latest_ts)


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
    keyring, inputs = load_keyring(keys), without_ledger(inputs, ledger.path)
    if not ledger.is_new:
        empty = f"{ledger.path} is empty. Restore it, or remove it and use --init"
        run.require_some(Path(ledger.path).stat().st_size, empty)
    ledger.group_by(run.grouping_for(ledger.groupings, f"the summaries in {ledger.path}"))

    def inspect(scan: Scan) -> None:
        has_input = scan.records or scan.left_out or run.has_traces or inputs.other_ledgers
        run.require_some(has_input, f"no action records in {name_of_input(inputs.sources)}")
        check_links(scan, run)

    checks = COLLECT_ACTIONS._replace(keyring=keyring, check_links=True, invalid_details="count")
    options = UpdateOptions(timeline.all_names(run.agents))
    scan = add_input(ledger, inputs, run, checks, options, inspect)
    for agent in map(timeline.name_of, run.agents):
        run.require_agents([agent], set(map(timeline.name_of, ledger.agents())))
    if not ledger.is_new or ledger.count_sessions():  # an empty one would refuse the next --init
        ledger.save(settle_ms)
    # The scan takes the records of all traces for one file.
    validation = replace(validation_result(scan, run, keyring), files=len(inputs.sources))
    return validation, update_result(ledger, scan, run, None)


def _judge(
    ledger: Ledger, run: SessionRun, gates: _Gates, *, is_update: bool
) -> list[MonitoredAgent]:
    """Replay each agent's days, in parallel if there are many."""
    timeline, days = gates.timeline, days_by_present_name(ledger, gates.timeline)
    wanted = sorted(set(map(timeline.name_of, run.agents)))
    run.require_agents(wanted, days)
    times = (day.last_seen for pieces in days.values() for day in pieces)
    newest = max((ts for ts in times if ts <= run.latest_ts), default=0)
    activities = {
        agent: Activity.of(days.get(agent, ()), gates.latest_ts) for agent in wanted or days
    }
    selected = [(agent, activity) for agent, activity in activities.items() if activity.days]
    assert ledger.path is not None
    night, nights = f"{run.now // DAY_MS} {ledger.store.ledger_checksum}", read_nights(ledger.path)
    shown_before = nights.before(night) if nights else {} if ledger.is_new else None
    options = MonitorOptions(
        last_day=min(newest, gates.latest_ts) // DAY_MS,
        new_since=(newest if gates.until is None else gates.now) // DAY_MS - NEW_DAYS + 1,
        timeline=timeline,
        now=gates.now,
        limits=gates.limits,
        own_limits=gates.own_limits,
        higher_is_better=gates.higher_is_better,
        shown_before=shown_before if gates.until is None else None,
        hides_provider_errors=bool(not_counted_by(ledger, run).hidden_flags),
    )
    with Workers(run.jobs) as workers:
        days_to_replay = sum(len(activity.days) for _, activity in selected)
        if len(selected) > 1 and days_to_replay > sizes.DAYS_WITHOUT_WORKERS:
            workers.scale_up()
        agents = list(workers.map(partial(_assess, options), selected))
    if is_update and agents and gates.until is None:
        shown = {agent.agent: shown_of(agent, options.last_day) for agent in agents}
        others = nights.shown if nights else {}  # which --agent has left out
        write_nights(ledger.path, Nights(night, others | shown, shown_before))
    return agents


def _assess(options: MonitorOptions, activity: tuple[str, Activity]) -> MonitoredAgent:
    return assess_agent(*activity, options)


def _with_examples(
    agents: Sequence[MonitoredAgent], ledger: Ledger, gates: _Gates, *, is_daily: bool
) -> list[MonitoredAgent]:
    days = {agent.agent: days_of_examples(agent) for agent in agents if agent.stories}
    for agent in agents[:_AGENTS_WITH_EXAMPLES] if is_daily else ():
        latest = agent.activity.days[-DAYS_WITH_EXAMPLES:]
        days.setdefault(agent.agent, set()).update(day.number for day in latest)
    wanted = {
        name: own for agent, own in days.items() for name in gates.timeline.all_names([agent])
    }
    found: dict[str, dict[int, list[Example]]] = defaultdict(lambda: defaultdict(list))
    for (name, day), examples in examples_by_day(ledger.tables, wanted).items():
        found[gates.timeline.name_of(name)][day] += examples
    agents = [with_examples(a, found[a.agent]) if a.agent in found else a for a in agents]
    return [_with_details(agent, ledger, gates) if agent.stories else agent for agent in agents]


def _with_details(agent: MonitoredAgent, ledger: Ledger, gates: _Gates) -> MonitoredAgent:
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
    has_own_age = bool(agents) and all(each.limits.max_age is not None for each in agents)
    is_old = (seen or 0) < earliest_within(STOPPED_AFTER, gates.now)
    has_stopped = is_old and not (ledger.is_new or has_own_age or gates.limits.max_age is not None)
    return MonitorResult(
        ok=not (faults or has_stopped or any(agent.fails for agent in agents)),
        agents=tuple(agents),
        shared_stories=tuple(find_shared_stories(agents, seen or 0)),
        last_seen=seen,
        now=gates.now,
        has_stopped=has_stopped,
        lost_sessions=ledger.lost_sessions,
        validation=validation,
        update=update,
        findings=run.log.findings(),
        failing_warnings=run.failing_warnings,
        fail_on=tuple(gates.limits.fail_on or ()),
        min_success=gates.limits.min_success,
        min_delivery=gates.limits.min_delivery,
        max_age=gates.limits.max_age,
        higher_is_better=gates.higher_is_better,
        strict=run.strict,
        not_counted=replace(
            not_counted,
            unknown_agents=gates.timeline.unknown_agents(ledger.agents(), gates.own_limits),
            muted_agents=gates.timeline.muted_agents(seen_by_agent),
        ),
        unknown_metrics=_unknown_metrics(gates, agents),
    )


def _unknown_metrics(gates: _Gates, agents: Collection[MonitoredAgent]) -> tuple[str, ...]:
    judged = {agent.agent for agent in agents}
    events = (event for event in gates.timeline.events if event.agent in judged)
    accepted = [name for event in events for name in event.metrics or ()]
    failing = [name for each in agents for name in each.limits.fail_on or ()]
    scores = [f"score:{name}" for name in gates.higher_is_better]
    named = {name for name in (*failing, *accepted, *scores) if component_of(name) is not None}
    return tuple(sorted(named.difference(*(agent.metrics for agent in agents))))
