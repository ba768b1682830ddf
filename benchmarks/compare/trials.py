"""Seeded canaries and pull requests with the truth, and the verdicts of each night."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import NamedTuple

from benchmarks.monitor import scenarios
from benchmarks.monitor.scenarios import DAY, FIRST_DAY, Change, Scenario
from benchmarks.monitor.summaries import summary_of
from ecp_tools.analysis.arms import SessionDay, select_arms
from ecp_tools.analysis.compare import ComparisonVerdict, Tolerance, compare_sessions
from ecp_tools.analysis.totals import Key
from ecp_tools.model.events import Timeline
from ecp_tools.model.metrics import COMPARE_FAILS_ON
from ecp_tools.model.times import days_between
from ecp_tools.model.totals import Group, Part, ScoreTotals, Totals
from ecp_tools.protocol.summary_days import parts_of
from ecp_tools.protocol.summary_json import write_in_full

NIGHTS = 28
ARMS = ("control", "canary")
_TOLERANCE = Tolerance(min_drop=0.03, min_rise=0.1)


class Trial(NamedTuple):
    """A scenario, and how its sessions are dealt to the arms."""

    scenario: Scenario
    share: float = 0.1
    fail_on: tuple[str, ...] = ("delivery",)
    switch_day: int = 0
    """If not 0, the canary has all sessions from this day on, and none before."""
    as_runs: bool = False
    """Whether each record is a run, with a skewed score whose direction is not known."""
    in_one_session: bool = False
    """Whether a day's records of both arms form one session, as runs without its id do."""


def _few(rng: Random, day: int) -> list[int]:
    return [size for _ in range(4) for size in scenarios.daily(rng, day)]


def _uneven(rng: Random, day: int) -> list[int]:
    return [size for _ in range(20) for size in scenarios.bursty(rng, day)]


def _canary(name: str, change: Change | None = None, **differences: object) -> Scenario:
    busy = Scenario(name, change, NIGHTS, scenarios.busy, correlation=0.2, outage_chance=1 / 30)
    return replace(busy, wander=0.03, amount_wander=0.15, weekend=0.06, **differences)


def _drop(size: float) -> Change:
    return Change("delivery", size, onset=0)


def _with_runs(scenario: Scenario, **differences: object) -> Trial:
    return Trial(scenario, 0.5, COMPARE_FAILS_ON, as_runs=True)._replace(**differences)


def _sessions(count: int, size: int) -> scenarios.Sizes:
    return lambda _rng, _day: [size] * count


def _pull_request(change: Change | None, *, days_apart: int, in_one_session: bool) -> Trial:
    """About 200 tasks on each version, of which the control fails 2% on an average day."""
    sizes = _sessions(200 if days_apart else 400, 1)
    change = change and change._replace(onset=days_apart)
    scenario = _canary("pull", change, sizes=sizes, days=1 + days_apart, failure_rate=0.02)
    return _with_runs(scenario, switch_day=days_apart, in_one_session=in_one_session)


_LOWER_SCORE = Change("tokens", -0.4, onset=0)  # a run's score is made from its tokens
_SWITCH = {"days": 2 * NIGHTS}
TRIALS = {
    "same": Trial(_canary("canary_same")),
    "worse_05": Trial(_canary("canary_worse_05", _drop(0.05))),
    "worse_10": Trial(_canary("canary_worse_10", _drop(0.10))),
    "same_latency": Trial(_canary("canary_same"), fail_on=("latency",)),
    "slower_50": Trial(
        _canary("canary_slower_50", Change("latency", 0.5, onset=0)), fail_on=("latency",)
    ),
    "same_few": Trial(_canary("few", sizes=_few, correlation=0.05), share=0.5),
    "worse_10_few": Trial(_canary("few", _drop(0.10), sizes=_few, correlation=0.05), share=0.5),
    "same_uneven": Trial(_canary("uneven", sizes=_uneven)),
    "same_whole_sessions": Trial(_canary("whole", correlation=0.9)),
    "same_switch": Trial(_canary("switch", **_SWITCH), switch_day=NIGHTS),
    "worse_20_switch": Trial(
        _canary("switch", Change("delivery", 0.2, onset=NIGHTS), **_SWITCH), switch_day=NIGHTS
    ),
    **{
        f"{name}_dealt": Trial(
            _canary("dealt", change, sizes=_sessions(8, 4)), share=0.5, in_one_session=True
        )
        for name, change in (("same", None), ("worse_20", _drop(0.2)))
    },
    "same_runs": _with_runs(_canary("runs", sizes=_sessions(20, 1))),
    "worse_15_runs": _with_runs(_canary("runs", _drop(0.15), sizes=_sessions(20, 1))),
    "same_conversations": _with_runs(_canary("conversations", sizes=_sessions(4, 5))),
    "same_runs_switch": _with_runs(
        _canary("runs_switch", sizes=_sessions(4, 5), days=7 + NIGHTS), switch_day=7
    ),
    **{
        f"{name}_{how}": _pull_request(change, days_apart=days, in_one_session=is_one)
        for name, change in (("same", None), ("worse_15", _drop(0.15)), ("score", _LOWER_SCORE))
        for how, days, is_one in (
            ("pull", 0, False),
            ("pull_no_ids", 0, True),
            ("pull_apart", 1, False),
        )
    },
}


def sessions_of(trial: Trial, seed: int) -> dict[str, list[scenarios.Session]]:
    """Return the sessions of each arm."""
    if not trial.switch_day:
        return dict(
            zip(ARMS, scenarios.canary_trial(trial.scenario, seed, trial.share), strict=True)
        )
    sessions, switch = list(scenarios.sessions(trial.scenario, seed)), trial.switch_day * DAY
    return {
        "control": [each for each in sessions if each.start < FIRST_DAY + switch],
        "canary": [each for each in sessions if each.start >= FIRST_DAY + switch],
    }


def nightly_verdicts(trial: Trial, seed: int) -> Iterator[ComparisonVerdict]:
    """Yield the verdict of each night. A day's sessions are read once, and not every night."""
    simulated, read_until = sessions_of(trial, seed), 0
    found: dict[str, list[SessionDay]] = {arm: [] for arm in ARMS}
    for day in range(trial.switch_day, trial.scenario.days):
        midnight = FIRST_DAY + (day + 1) * DAY
        new = [
            part
            for arm, own in simulated.items()
            for session in own
            if read_until <= session.start < midnight
            for part in _parts(trial, arm, session)
        ]
        selection = select_arms(new, Key.VERSION, ARMS, days_between(None, None), Timeline((), 0))
        found = {arm: found[arm] + selection.sessions[arm] for arm in ARMS}
        read_until = midnight
        yield compare_sessions(*found.values(), trial.fail_on, _TOLERANCE, {}, shown=()).verdict


def _parts(trial: Trial, arm: str, session: scenarios.Session) -> Iterator[Part]:
    start = session.start - session.start % DAY if trial.in_one_session else session.start
    if trial.as_runs:
        parts = _runs(session)
    else:
        parts = parts_of(arm, write_in_full(summary_of(arm, session)))
    session_id = "" if trial.as_runs and trial.in_one_session else str(start)
    for part in parts:
        yield part._replace(agent="bot", version=arm, session=(session_id, start, start))


def _runs(session: scenarios.Session) -> Iterator[Part]:
    rng, group = Random(session.tokens), Group(session.start // DAY, None, None, None)
    for number in range(session.records):
        score = ScoreTotals.of(session.tokens / session.records * (0.5 + rng.random()), None)
        totals = Totals(runs=1, failed_runs=int(number < session.failures), scores={"size": score})
        yield Part.of("bot", group, totals)._replace(run_id=f"{session.start}/{number}")
