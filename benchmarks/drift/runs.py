"""Synthetic agents with one run a session, judged by the whole of `ecp drift`."""

import json
from collections.abc import Iterator
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory

import ecp_tools
from benchmarks.monitor.scenarios import DAY, FIRST_DAY

DAYS, RUNS_A_DAY = 21, 10

CASES = {
    "healthy at 2%": [0.02] * DAYS,
    "healthy at 20%": [0.2] * DAYS,
    "2% to 21%, last 3 days": [0.02] * (DAYS - 3) + [0.21] * 3,
    "2% to 21%, last 7 days": [0.02] * (DAYS - 7) + [0.21] * 7,
}
"""The chance that a run fails, on each day."""


def share_failed(rates: list[float], seeds: range) -> float:
    """Return the share of agents that fail a gate, each judged as if it were alone."""
    with TemporaryDirectory() as folder:
        log = Path(folder, "runs.jsonl")
        log.write_text("".join(json.dumps(run) + "\n" for s in seeds for run in _runs(rates, s)))
        result = ecp_tools.drift(log, fleet_correction=False, jobs=1)
    return fmean(bool(agent.failed_gates) for agent in result.agents)


def _runs(rates: list[float], seed: int) -> Iterator[dict[str, object]]:
    rng = Random(seed)
    for number in range(DAYS * RUNS_A_DAY):
        yield {
            "ecp": "1.0",
            "type": "run",
            "id": f"run-{seed}-{number}",
            "ts": FIRST_DAY + number * DAY // RUNS_A_DAY,
            "agent": f"agent-{seed}",
            "outcome": "failed" if rng.random() < rates[number // RUNS_A_DAY] else "completed",
            "meta": {"session_id": str(number)},
        }
