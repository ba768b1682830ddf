"""A healthy synthetic fleet whose agents state every metric: runs, scores, two models and tools.

Agents differ in size, and work less at weekends. Their failures, scores and amounts swing from day
to day. Days are made directly, since a year of records for each would take hours to read.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import Executor
from random import Random

from benchmarks.monitor.scenarios import DAY, FIRST_DAY, YEAR
from ecp_tools.analysis.monitor import MonitorOptions, assess_agent
from ecp_tools.model.days import BINS_PER_DOUBLING, Activity, Component, Day, Details
from ecp_tools.model.events import Timeline
from ecp_tools.model.metrics import FAIL_ON_BY_DEFAULT, is_among
from ecp_tools.model.totals import Group, ScoreTotals, Totals

AGENTS = 200
# For each: the share of runs that use it, its usual milliseconds, and a call's tokens.
_STEPS = {
    Component("model", "large"): (1.0, 2000, 3000),
    Component("model", "small"): (0.7, 400, 500),
    Component("tool", "search"): (0.8, 600, 0),
    Component("tool", "refund"): (0.1, 1500, 0),
}
_SWING_OF_AMOUNTS, _SWING_OF_FAILURES, _MEMORY = 0.1, 0.2, 0.5


def report(seeds: range, pool: Executor) -> None:
    """Print each fleet's false alarms, and the nights on which they make its job fail."""
    for seed in seeds:
        names = [f"{seed}/{number}" for number in range(AGENTS)]
        by_agent = list(pool.map(alarms_of, names, chunksize=5))
        alarms = [alarm for each in by_agent for alarm in each]
        failing = (nights for metric, nights in alarms if is_among(metric, FAIL_ON_BY_DEFAULT))
        print(
            f"Fleet {seed}: {sum(map(bool, by_agent))} of {AGENTS} agent-years have an alarm; "
            f"{len(set().union(*failing))} red nights; {dict(Counter(each for each, _ in alarms))}"
        )


def alarms_of(name: str) -> list[tuple[str, range]]:
    """Return the metric and the nights of each alarm of the agent whose seed is `name`."""
    days = list(_days(Random(name)))
    end = days[-1].number + 1
    activity = Activity(days, [day.number for day in days], end * DAY - 1)
    agent = assess_agent(name, activity, MonitorOptions(end - 1, end * DAY, Timeline((), end)))
    return [
        (alarm.metric, range(alarm.raised // DAY, (alarm.cleared or end * DAY) // DAY))
        for alarm in agent.alarms
    ]


def _days(rng: Random) -> Iterator[Day]:
    size = min(300, 30 * rng.lognormvariate(0, 1))
    swings: dict[object, float] = defaultdict(lambda: rng.gauss(0, 1))

    def factor(what: object, spread: float) -> float:
        swings[what] = _MEMORY * swings[what] + math.sqrt(1 - _MEMORY**2) * rng.gauss(0, 1)
        return math.exp(spread * swings[what])

    def hits(trials: int, rate: float) -> int:
        return sum(rng.random() < rate for _ in range(trials))

    for at in range(YEAR):
        number = FIRST_DAY // DAY + at
        runs = max(1, round(size * (0.4 if at % 7 > 4 else 1) * rng.lognormvariate(0, 0.25)))
        rows, details = {}, {}
        for step, (share, usual_ms, usual_tokens) in _STEPS.items():
            if not (calls := hits(runs, share)):
                continue
            slowness = usual_ms * factor((step, "latency"), _SWING_OF_AMOUNTS)
            latencies = [slowness * rng.lognormvariate(0, 0.6) for _ in range(calls)]
            tokens = calls * usual_tokens * factor((step, "tokens"), _SWING_OF_AMOUNTS)
            tokens = round(tokens * rng.lognormvariate(0, 0.7 / math.sqrt(calls)))
            failures = hits(calls, 0.04 * factor((step, "failures"), _SWING_OF_FAILURES))
            is_model = step.kind == "model"
            model_calls = calls * is_model
            names = (step.name, None) if is_model else (None, step.name)
            rows[Group(number, *names, None)] = Totals(
                *(calls, model_calls, calls - model_calls, failures, 0, model_calls, tokens, 0),
                *(calls, round(1000 * sum(latencies)), model_calls, 3000 * tokens),
                flags={"error": failures},
            )
            bins = Counter(round(BINS_PER_DOUBLING * math.log2(each)) for each in latencies)
            details[step] = Details(bins, tasks=calls)
        failed = hits(runs, 0.03 * factor("runs", _SWING_OF_FAILURES))
        unresolved = 0.15 * factor("resolved", _SWING_OF_FAILURES / 2)
        scores = {
            "resolved": [rng.random() > unresolved for _ in range(hits(runs, 0.5))],
            "stars": rng.choices(range(1, 6), (1, 1, 2, 5, 9), k=hits(runs, 0.05)),
        }
        rows[Group(number, None, None, None)] = Totals(
            runs=runs,
            failed_runs=failed,
            timed_runs=runs,
            run_duration_ms=sum(each.latency_us for each in rows.values()) // 1000,
            scores={
                name: ScoreTotals.sum(ScoreTotals.of(value, None) for value in values)
                for name, values in scores.items()
                if values
            },
        )
        yield Day.of(number, rows)._replace(tasks=runs, details=details)
