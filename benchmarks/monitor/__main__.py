"""Print the tables of docs/methods/alarms.md: python -m benchmarks.monitor [OPTIONS]."""

import argparse
import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from benchmarks.monitor import fleet, real, scenarios
from benchmarks.monitor.detectors import DETECTORS, Spell
from benchmarks.monitor.scenarios import DAY, FIRST_DAY, SCENARIOS, Change, Scenario

# The method's constants were chosen on lower seeds. Try changes there too.
FIRST_HELD_OUT_SEED = 200_000
DAYS_TO_CLEAR = 5
YOUNG_DEADLINES = {"young_step_30": 4, "young_provider": 4, "section_9": 29.5}

Runs = Sequence[Sequence[Spell]]
"""For each seed, the alarms that a detector raised."""


class Trial(NamedTuple):
    """How each scenario is run."""

    seeds: range
    detectors: Sequence[str]
    only: Sequence[str]
    pool: Executor

    def run(self, group: Iterable[Scenario]) -> Iterable[tuple[Scenario, dict[str, Runs]]]:
        for scenario in (each for each in group if not self.only or each.name in self.only):
            work = partial(simulate, scenario.name, self.detectors)
            by_detector = zip(*self.pool.map(work, self.seeds, chunksize=5), strict=True)
            yield scenario, dict(zip(self.detectors, by_detector, strict=True))


def main() -> None:
    options = parse_options()
    if options.real:
        real.report(options.real)
        return
    seeds = range(options.first_seed, options.first_seed + options.runs)
    print(f"Seeds {seeds[0]} to {seeds[-1]}.")
    with ProcessPoolExecutor() as pool:
        if options.fleets:
            fleet.report(seeds[: options.fleets], pool)
            return
        trial = Trial(seeds, options.detectors, options.only, pool)
        false_alarms("Healthy agent-years with an alarm, %", scenarios.HEALTHY, trial, mean=True)
        false_alarms("Other healthy agents, %", scenarios.OTHER_HEALTHY, trial, mean=False)
        delays(scenarios.DEGRADING, trial, "open at end", share_still_open)
        delays(scenarios.MENDED, trial, "clear in 5", share_cleared_in_time)
        delays(scenarios.YOUNG, trial, "in time", share_raised_in_time)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.monitor")
    parser.add_argument("--runs", type=int, default=200, help="agents per scenario")
    parser.add_argument("--first-seed", type=int, default=FIRST_HELD_OUT_SEED)
    parser.add_argument("--detectors", nargs="+", choices=DETECTORS, default=list(DETECTORS))
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=[], metavar="SCENARIO")
    parser.add_argument("--real", type=Path, metavar="FOLDER", help="replay real series instead")
    parser.add_argument("--fleets", type=int, metavar="N", help="run N healthy fleets instead")
    return parser.parse_args()


def simulate(name: str, detectors: Sequence[str], seed: int) -> list[list[Spell]]:
    scenario = SCENARIOS[name]
    sessions = list(scenarios.sessions(scenario, seed))
    from_day = FIRST_DAY // DAY + int(scenario.change.onset if scenario.change else 0)
    return [DETECTORS[detector](sessions, from_day) for detector in detectors]


def false_alarms(title: str, group: Iterable[Scenario], trial: Trial, *, mean: bool) -> None:
    print_row(f"\n{title}", trial.detectors, "monitor's alarms by metric")
    rows, still_open = [], []
    for scenario, by_detector in trial.run(group):
        still_open += [
            any(s.metric == "delivery" and s.cleared is None for s in spells)
            for spells in by_detector.get("monitor", ())
        ]
        # The sessions of `growing` truly get longer, and `down` only says that most calls failed.
        true_metrics = {"down", "steps"} if scenario.name == "growing" else {"down"}
        false = {
            detector: [{s.metric for s in spells} - true_metrics for spells in runs]
            for detector, runs in by_detector.items()
        }
        rows.append([100 * fmean(map(bool, runs)) for runs in false.values()])
        metrics = [
            metric for run in by_detector.get("monitor", ()) for metric in {s.metric for s in run}
        ]
        counts = ", ".join(f"{name} {metrics.count(name)}" for name in sorted(set(metrics)))
        print_row(scenario.name, (f"{share:.1f}" for share in rows[-1]), counts)
    if mean and rows:
        print_row("MEAN", (f"{fmean(column):.2f}" for column in zip(*rows, strict=True)))
    if still_open:
        print(f"{sum(still_open)} of {len(still_open)} end with an open alarm on delivery.")


def delays(
    group: Iterable[Scenario], trial: Trial, title: str, share: Callable[[Scenario, Runs], float]
) -> None:
    print_row("\nMedian days to the alarm", trial.detectors, f"monitor, {title}")
    for scenario, by_detector in trial.run(group):
        assert scenario.change
        medians = [
            median(days_to_alarm(scenario.change, spells, name) for spells in runs)
            for name, runs in by_detector.items()
        ]
        cells = (f"{days:.1f}" if days < math.inf else "never" for days in medians)
        runs = by_detector.get("monitor")
        print_row(scenario.name, cells, f"{share(scenario, runs):.1%}" if runs else "")


def days_to_alarm(change: Change, spells: Sequence[Spell], detector: str = "monitor") -> float:
    """Count from the onset to the look at the end of the day that raised the alarm."""
    # The others watch only delivery, which a failing model moves too.
    is_model = change.metric.startswith("model:") and detector != "monitor"
    metric = "delivery" if is_model else change.metric
    looks = (night(spell.raised) - change.onset for spell in spells if spell.metric == metric)
    return min((days for days in looks if days > 0), default=math.inf)


def share_still_open(scenario: Scenario, runs: Runs) -> float:
    assert scenario.change
    metric = scenario.change.metric
    return fmean(any(s.metric == metric and s.cleared is None for s in spells) for spells in runs)


def share_cleared_in_time(scenario: Scenario, runs: Runs) -> float:
    assert scenario.change
    metric, mended = scenario.change.metric, scenario.change.mended
    ends = (
        max((night(s.cleared or math.inf) for s in spells if s.metric == metric), default=0)
        for spells in runs
    )
    return fmean(mended < end <= mended + DAYS_TO_CLEAR for end in ends)


def share_raised_in_time(scenario: Scenario, runs: Runs) -> float:
    assert scenario.change
    deadline = YOUNG_DEADLINES[scenario.name]
    return fmean(days_to_alarm(scenario.change, spells) <= deadline for spells in runs)


def night(day: float) -> float:
    """Return the time of the look after a day, in days since the scenario began."""
    return day + 1 - FIRST_DAY // DAY


def print_row(label: str, cells: Iterable[str], remark: str = "") -> None:
    title = label.lstrip("\n")
    print(
        label + " " * (38 - len(title)) + "".join(f"{c:>9}" for c in cells), "", remark, flush=True
    )


if __name__ == "__main__":
    main()
