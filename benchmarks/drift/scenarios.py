"""Seeded synthetic chains of sessions, for judging drift detectors.

A scenario gives the *expected* delivery score of every session, oldest first, plus how
sessions are sized and how noisy they are. Only ``Random.random`` is used, because it is
the one method whose stream Python promises to keep stable between versions.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from statistics import NormalDist

from ecp_tools.analysis.verdicts import SessionScores

WINDOW = 60
_NORMAL = NormalDist()


def _gauss(rng: Random) -> float:
    return _NORMAL.inv_cdf(max(rng.random(), 1e-12))


def _binomial(rng: Random, trials: int, rate: float) -> int:
    """Count successes by skipping geometric gaps between them."""
    if rate <= 0.0:
        return 0
    if rate >= 1.0:
        return trials
    log_miss, position, hits = math.log1p(-rate), 0, 0
    while True:
        position += int(math.log1p(-rng.random()) / log_miss) + 1
        if position > trials:
            return hits
        hits += 1


def _polya(rng: Random, trials: int, rate: float, correlation: float) -> int:
    """Draw a beta-binomial count from a Polya urn."""
    mass, hits = 1.0 / correlation - 1.0, 0
    for drawn in range(trials):
        hits += rng.random() < (rate * mass + hits) / (mass + drawn)
    return hits


def typical(rng: Random) -> int:
    """30 to 70 records."""
    return 30 + int(rng.random() * 41)


def tiny(rng: Random) -> int:
    """1 to 8 records."""
    return 1 + int(rng.random() * 8)


def heavy_tailed(rng: Random) -> int:
    """Log-normal with median 20, between 1 and 2,000 records."""
    return max(1, min(2000, round(20 * math.exp(1.3 * _gauss(rng)))))


def large(rng: Random) -> int:
    """500 to 1,500 records."""
    return 500 + int(rng.random() * 1001)


@dataclass(frozen=True)
class Scenario:
    """The expected score of each session, and the noise around it."""

    name: str
    scores: tuple[float, ...]
    size: Callable[[Random], int] = typical
    correlation: float = 0.0  # between records of one session (beta-binomial)
    wander: float = 0.0  # standard deviation of an AR(1) term added to the score
    memory: float = 0.0  # its lag-1 autocorrelation
    co_occurring: bool = False  # a failed record carries all three flags
    outage: tuple[int, ...] = ()  # one of these sessions fails completely


def flat(score: float, sessions: int) -> tuple[float, ...]:
    return (score,) * sessions


def ramp(start: float, end: float, sessions: int) -> tuple[float, ...]:
    return tuple(start + (end - start) * i / (sessions - 1) for i in range(sessions))


def step(before: float, after: float, last: int, sessions: int = WINDOW) -> tuple[float, ...]:
    return flat(before, sessions - last) + flat(after, last)


_STEADY = flat(0.92, WINDOW)
_SLOW = flat(0.92, 30) + ramp(0.92, 0.82, 30)

HEALTHY = (
    Scenario("steady", _STEADY),
    Scenario("short_history", flat(0.92, 10)),
    Scenario("short_overdispersed", flat(0.92, 10), correlation=0.1),
    Scenario("tiny", _STEADY, size=tiny),
    Scenario("heavy_tailed", _STEADY, size=heavy_tailed),
    Scenario("overdispersed", _STEADY, correlation=0.1),
    Scenario("heavy_overdispersed", _STEADY, size=heavy_tailed, correlation=0.1),
    Scenario("autocorrelated", _STEADY, wander=0.025, memory=0.4),
    Scenario("large_autocorrelated", _STEADY, size=large, wander=0.01, memory=0.4),
    Scenario("outage_recent", _STEADY, outage=tuple(range(WINDOW - 10, WINDOW - 1))),
    Scenario("outage_last", _STEADY, outage=(WINDOW - 1,)),
    Scenario("heavy_outage_last", _STEADY, size=heavy_tailed, outage=(WINDOW - 1,)),
    Scenario("near_perfect", flat(0.995, WINDOW)),
    Scenario("improving", ramp(0.80, 0.95, WINDOW)),
    Scenario("recovered", flat(0.92, 42) + flat(0.72, 8) + flat(0.92, 10)),
    Scenario("co_occurring", _STEADY, co_occurring=True),
)

DEGRADING = (
    Scenario("spec_example", ramp(0.94, 0.71, 30)),
    Scenario("slow_10", _SLOW),
    Scenario("slow_10_no_history", ramp(0.92, 0.82, 30)),
    Scenario("step_10_last5", step(0.92, 0.82, 5)),
    Scenario("step_10_last10", step(0.92, 0.82, 10)),
    Scenario("step_10_mid", step(0.92, 0.82, 30)),
    Scenario("step_20_last5", step(0.92, 0.72, 5)),
    Scenario("step_20_last10", step(0.92, 0.72, 10)),
    Scenario("step_20_mid", step(0.92, 0.72, 30)),
    Scenario("steep", ramp(0.95, 0.41, 10)),
    Scenario("tiny_decline", flat(0.94, 30) + ramp(0.94, 0.71, 30), size=tiny),
    Scenario("long_then_decline", flat(0.92, 300) + ramp(0.92, 0.77, 15)),
    Scenario("near_perfect_falls", step(0.995, 0.95, 10)),
    Scenario("overdispersed_step", step(0.92, 0.72, 10), correlation=0.1),
    Scenario("heavy_tailed_step", step(0.92, 0.82, 10), size=heavy_tailed),
    Scenario("old_outage_then_step", step(0.92, 0.82, 10), outage=tuple(range(20, 45))),
)

# At or beyond the edge of what a window can tell apart.
HARD_HEALTHY = (
    Scenario("strong_wander", _STEADY, wander=0.03, memory=0.8),
    Scenario("two_outages_last", step(0.92, 0.0, 2)),
    Scenario("two_outages_then_fine", flat(0.92, 55) + flat(0.0, 2) + flat(0.92, 3)),
    Scenario("recovered_small", flat(0.92, 45) + flat(0.82, 10) + flat(0.92, 5)),
    Scenario("three_sessions", flat(0.92, 3)),
    Scenario("three_overdispersed", flat(0.92, 3), correlation=0.1),
    Scenario("three_outage_last", flat(0.92, 3), outage=(2,)),
    Scenario("five_sessions", flat(0.92, 5)),
    Scenario("five_overdispersed", flat(0.92, 5), correlation=0.1),
    Scenario("five_outage_last", flat(0.92, 5), outage=(4,)),
)

HARD_DEGRADING = (
    Scenario("partly_recovered", flat(0.92, 40) + flat(0.62, 10) + flat(0.82, 10)),
    Scenario("collapse_last3", step(0.92, 0.0, 3)),
    Scenario("glacial", ramp(0.92, 0.82, 300)),
)

SCENARIOS = {
    scenario.name: scenario for scenario in HEALTHY + DEGRADING + HARD_HEALTHY + HARD_DEGRADING
}


def chain(scenario: Scenario, seed: int) -> SessionScores:
    """Return the latest window of one chain. The same name and seed give the same chain."""
    rng = Random(f"{scenario.name}/{seed}")
    outage = scenario.outage[int(rng.random() * len(scenario.outage))] if scenario.outage else None
    noise = _gauss(rng)
    sizes, scores = [], []
    for index, expected in list(enumerate(scenario.scores))[-WINDOW:]:
        size = scenario.size(rng)
        if scenario.wander:
            noise = scenario.memory * noise + math.sqrt(1 - scenario.memory**2) * _gauss(rng)
        rate = 1 - expected + scenario.wander * noise
        failures = size if index == outage else _failures(rng, scenario, size, rate)
        sizes.append(size)
        scores.append(max(0.0, 1 - failures / size))
    return SessionScores(sizes, scores)


def _failures(rng: Random, scenario: Scenario, size: int, rate: float) -> int:
    if scenario.co_occurring:
        return 3 * _binomial(rng, size, rate / 3)
    if scenario.correlation:
        return _polya(rng, size, rate, scenario.correlation)
    return _binomial(rng, size, rate)
