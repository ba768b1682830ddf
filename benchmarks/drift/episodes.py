"""Chains assembled from episodes of real agents.

The input is a CSV file with one episode a row, and the columns `agent`, `record_count`, `retried`,
`incomplete` and `error`. An agent is named `suite/model`. Episodes have no order, so the sizes and
the scatter of these chains are real, but their order and their change are constructed.

An episode is one session with one run, which fails if the task was not solved (`incomplete`).
"""

import csv
from collections import defaultdict
from itertools import permutations
from pathlib import Path
from random import Random
from statistics import fmean
from typing import NamedTuple

from benchmarks.drift.scenarios import WINDOW
from ecp_tools.analysis.verdicts import SessionScores
from ecp_tools.model.metrics import DELIVERY, SUCCESS, Metric

_MIN_GAP = 0.1


class Episode(NamedTuple):
    size: int
    score: float


Agents = dict[str, list[Episode]]


def read_agents(path: Path) -> dict[Metric, Agents]:
    """Return the episodes of each agent that has enough to fill a window, for either metric."""
    calls: Agents = defaultdict(list)
    runs: Agents = defaultdict(list)
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            size, flags = int(row["record_count"]), int(row["retried"]) + int(row["error"])
            calls[row["agent"]].append(Episode(size, max(0.0, 1 - flags / size)))
            runs[row["agent"]].append(Episode(1, 1 - int(row["incomplete"])))
    return {
        metric: {name: episodes for name, episodes in agents.items() if len(episodes) >= WINDOW}
        for metric, agents in ((SUCCESS, runs), (DELIVERY, calls))
    }


def healthy_chains(agents: Agents, seeds: range) -> list[SessionScores]:
    """For each seed, shuffle the episodes of one agent."""
    pools = list(agents.values())
    return [_series(rng.sample(rng.choice(pools), WINDOW)) for rng in map(Random, seeds)]


def degrading_chains(agents: Agents, seeds: range, last: int) -> list[SessionScores]:
    """For each seed, hand the last sessions to an agent of the same suite that is clearly worse."""
    means = {name: fmean(episode.score for episode in agents[name]) for name in agents}
    pairs = [
        (agents[better], agents[worse])
        for better, worse in permutations(agents, 2)
        if _suite(better) == _suite(worse) and means[better] - means[worse] >= _MIN_GAP
    ]
    chains = []
    for rng in map(Random, seeds):
        before, after = rng.choice(pairs)
        chains.append(_series(rng.sample(before, WINDOW - last) + rng.sample(after, last)))
    return chains


def _suite(agent: str) -> str:
    return agent.partition("/")[0]


def _series(episodes: list[Episode]) -> SessionScores:
    return SessionScores(
        [episode.size for episode in episodes], [episode.score for episode in episodes]
    )
