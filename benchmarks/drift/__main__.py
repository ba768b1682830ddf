"""Print the tables of docs/methods/drift.md: python -m benchmarks.drift [--episodes FILE]."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from random import Random
from statistics import fmean

from benchmarks.drift import episodes, runs, scenarios
from benchmarks.drift.detectors import DETECTORS, has_open_alarm
from ecp_tools.analysis.verdicts import Criteria, SessionScores, Verdict, judge_fleet
from ecp_tools.model.metrics import Metric

# The method's constants were chosen on seeds below this one. Try changes there too.
FIRST_HELD_OUT_SEED = 100_000
FLEET_SIZE = 50
FLEETS_PER_SCENARIO = 50

Chains = Mapping[str, Sequence[SessionScores]]


def main() -> None:
    options = parse_options()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    agents = episodes.read_agents(options.episodes) if options.episodes else None
    otava_runs = min(options.runs, options.otava_runs)
    print(f"Percent of chains flagged. Seeds {seeds[0]} to {seeds[-1]}; Otava, first {otava_runs}.")

    healthy = simulate(scenarios.HEALTHY, seeds)
    degrading = simulate(scenarios.DEGRADING, seeds)
    compare("Synthetic, healthy", healthy, otava_runs, summary=True)
    compare("Synthetic, degrading", degrading, otava_runs, summary=True)
    compare("Synthetic, hard, healthy", simulate(scenarios.HARD_HEALTHY, seeds), otava_runs)
    compare("Synthetic, hard, degrading", simulate(scenarios.HARD_DEGRADING, seeds), otava_runs)

    fleets = deal_fleets(series for chains in healthy.values() for series in chains)
    report_false_alarms("Synthetic", fleets)
    report_detection(fleets, degrading)

    print(f"\nSuccess, {runs.DAYS} days of {runs.RUNS_A_DAY} runs; {options.agents} agents each")
    for name, case in runs.CASES.items():
        print_row(name, [runs.share_failed(case, seeds[: options.agents])])

    if agents:
        report_real(agents, seeds, otava_runs, len(fleets))


def report_real(
    agents: Mapping[Metric, episodes.Agents], seeds: range, otava_runs: int, fleets: int
) -> None:
    for metric, own in agents.items():
        real = {
            "healthy": episodes.healthy_chains(own, seeds),
            "worse in last 10": episodes.degrading_chains(own, seeds, last=10),
            "worse in last 30": episodes.degrading_chains(own, seeds, last=30),
        }
        compare(f"Real episodes, {metric.name}", real, otava_runs)
    # A seed picks the same episodes for both metrics, so each agent of a fleet has both series.
    many_seeds = range(seeds.start, seeds.start + fleets * FLEET_SIZE)
    dealt = (deal_fleets(episodes.healthy_chains(own, many_seeds)) for own in agents.values())
    report_false_alarms("Real", [success + calls for success, calls in zip(*dealt, strict=True)])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.drift")
    parser.add_argument("--episodes", type=Path, metavar="FILE", help="CSV of real episodes")
    parser.add_argument("--runs", type=int, default=3000, help="chains per scenario")
    parser.add_argument("--otava-runs", type=int, default=300, help="fewer, since it is slow")
    parser.add_argument("--agents", type=int, default=100, help="per scenario of success")
    parser.add_argument("--first-seed", type=int, default=FIRST_HELD_OUT_SEED)
    options = parser.parse_args()
    if options.runs < 4 or options.otava_runs < 1:
        parser.error("--runs must be at least 4, to fill a fleet, and --otava-runs at least 1")
    return options


def simulate(group: Iterable[scenarios.Scenario], seeds: range) -> Chains:
    return {case.name: [scenarios.chain(case, seed) for seed in seeds] for case in group}


def compare(title: str, cases: Chains, otava_runs: int, *, summary: bool = False) -> None:
    """Print how often each detector flags the chains of each case."""
    print(f"\n{title:<28}" + "".join(f"{name:>13}" for name in DETECTORS))
    rows = []
    for case, chains in cases.items():
        rows.append(
            [
                fmean(map(detect, chains[:otava_runs] if name == "Otava" else chains))
                for name, detect in DETECTORS.items()
            ]
        )
        print_row(case, rows[-1])
    if summary:
        for label, statistic in (("MEAN", fmean), ("LOWEST", min), ("HIGHEST", max)):
            print_row(label, map(statistic, zip(*rows, strict=True)))


def print_row(label: str, shares: Iterable[float]) -> None:
    print(f"{label:<28}" + "".join(f"{100 * share:13.1f}" for share in shares), flush=True)


def deal_fleets(chains: Iterable[SessionScores]) -> list[list[SessionScores]]:
    """Shuffle the chains into fleets that have none in common."""
    deck = list(chains)
    Random(0).shuffle(deck)
    return [deck[end - FLEET_SIZE : end] for end in range(FLEET_SIZE, len(deck) + 1, FLEET_SIZE)]


def flagged(fleet: Sequence[SessionScores], *, corrected: bool = True) -> list[bool]:
    judgements = judge_fleet(fleet, Criteria(fleet_correction=corrected))
    return [judgement.verdict is Verdict.DEGRADING for judgement in judgements]


def report_false_alarms(kind: str, fleets: Sequence[list[SessionScores]]) -> None:
    corrected = fmean(any(flagged(fleet)) for fleet in fleets)
    uncorrected = fmean(any(flagged(fleet, corrected=False)) for fleet in fleets)
    in_all = fmean(any(flagged(fleet)) or any(map(has_open_alarm, fleet)) for fleet in fleets)
    print(
        f"\n{kind} healthy fleets of {FLEET_SIZE}: {in_all:.1%} of {len(fleets)} runs fail."
        f" The test alone fails {corrected:.1%}, or {uncorrected:.1%} without the fleet correction."
    )


def report_detection(fleets: Sequence[list[SessionScores]], degrading: Chains) -> None:
    found = fmean(
        flagged([series, *fleet[1:]])[0]
        for chains in degrading.values()
        for series, fleet in zip(chains, fleets[:FLEETS_PER_SCENARIO], strict=False)
    )
    print(f"One degrading agent in such a fleet is found by the test in {found:.1%} of runs.")


if __name__ == "__main__":
    main()
