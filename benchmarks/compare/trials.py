"""Seeded canaries with the truth, and the verdicts that they get night after night."""

from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import NamedTuple

from benchmarks.monitor import scenarios
from benchmarks.monitor.scenarios import DAY, FIRST_DAY, Change, Scenario
from benchmarks.monitor.summaries import summary_of
from ecp_tools.analysis.arms import Session, select
from ecp_tools.analysis.compare import ComparisonVerdict, Tolerance, compare_sessions
from ecp_tools.analysis.totals import Key
from ecp_tools.ledger.parts import parts_of
from ecp_tools.model.events import Timeline
from ecp_tools.model.times import days_between
from ecp_tools.protocol.summary_json import write_in_full

NIGHTS = 28
ARMS = ("control", "canary")
_TOLERANCE = Tolerance(min_drop=0.03, min_rise=0.1)


class Trial(NamedTuple):
    """A scenario, and how its sessions are dealt to the arms."""

    scenario: Scenario
    share: float = 0.1
    metric: str = "delivery"
    switch_day: int = 0
    """If not 0, the canary has all sessions from this day on, and none before."""


def _few(rng: Random, day: int) -> list[int]:
    return [size for _ in range(4) for size in scenarios.daily(rng, day)]


def _uneven(rng: Random, day: int) -> list[int]:
    return [size for _ in range(20) for size in scenarios.bursty(rng, day)]


def _canary(name: str, change: Change | None = None, **differences: object) -> Scenario:
    busy = Scenario(name, change, NIGHTS, scenarios.busy, correlation=0.2, outage_chance=1 / 30)
    return replace(busy, wander=0.03, amount_wander=0.15, weekend=0.06, **differences)


def _drop(size: float) -> Change:
    return Change("delivery", size, onset=0)


_SWITCH = {"days": 2 * NIGHTS}
TRIALS = {
    "same": Trial(_canary("canary_same")),
    "worse_05": Trial(_canary("canary_worse_05", _drop(0.05))),
    "worse_10": Trial(_canary("canary_worse_10", _drop(0.10))),
    "same_latency": Trial(_canary("canary_same"), metric="latency"),
    "slower_50": Trial(
        _canary("canary_slower_50", Change("latency", 0.5, onset=0)), metric="latency"
    ),
    "same_few": Trial(_canary("few", sizes=_few, correlation=0.05), share=0.5),
    "worse_10_few": Trial(_canary("few", _drop(0.10), sizes=_few, correlation=0.05), share=0.5),
    "same_uneven": Trial(_canary("uneven", sizes=_uneven)),
    "same_whole_sessions": Trial(_canary("whole", correlation=0.9)),
    "same_switch": Trial(_canary("switch", **_SWITCH), switch_day=NIGHTS),
    "worse_20_switch": Trial(
        _canary("switch", Change("delivery", 0.2, onset=NIGHTS), **_SWITCH), switch_day=NIGHTS
    ),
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
    """Yield the verdict of each night. A day's summaries are read once, and not every night."""
    simulated, read_until = sessions_of(trial, seed), 0
    found: dict[str, list[Session]] = {arm: [] for arm in ARMS}
    for night in range(NIGHTS):
        midnight = FIRST_DAY + (trial.switch_day + night + 1) * DAY
        lines = [
            (arm, write_in_full(summary_of(arm, session)))
            for arm, own in simulated.items()
            for session in own
            if read_until <= session.start < midnight
        ]
        new = [
            part._replace(session=(line.id, line.session_start, line.session_end))
            for arm, line in lines
            for part in parts_of(arm, line)
        ]
        selection = select(new, Key.AGENT, ARMS, days_between(None, None), Timeline((), 0))
        found = {arm: found[arm] + selection.sessions[arm] for arm in ARMS}
        read_until = midnight
        comparison = compare_sessions(*found.values(), [trial.metric], _TOLERANCE)
        yield comparison.metrics[trial.metric].verdict
