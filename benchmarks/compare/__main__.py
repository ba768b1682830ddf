"""Print the table of docs/methods/compare.md: python -m benchmarks.compare."""

import argparse
import math
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean, median

from benchmarks.compare.trials import TRIALS, nightly_verdicts

# The method's constants were chosen on lower seeds. Try changes there too.
FIRST_HELD_OUT_SEED = 200_000
DECISIONS = ("worse", "same", "better")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare")
    parser.add_argument("--runs", type=int, default=200, help="canaries per trial")
    parser.add_argument("--first-seed", type=int, default=FIRST_HELD_OUT_SEED)
    parser.add_argument("--only", nargs="+", choices=TRIALS, default=TRIALS, metavar="TRIAL")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each core")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.runs)
    print(f"Seeds {seeds[0]} to {seeds[-1]}. For each verdict: ever given, and its median night.")
    print(" " * 24 + "".join(f"{decision:>16}" for decision in DECISIONS))
    with ProcessPoolExecutor(options.jobs) as pool:
        for name in options.only:
            runs = list(pool.map(partial(simulate, name), seeds, chunksize=5))
            print(f"{name:24}" + "".join(cell(runs, each) for each in DECISIONS), flush=True)


def simulate(name: str, seed: int) -> list[str]:
    """Return the nights' verdicts. A canary that is truly worse is stopped once that is found."""
    verdicts = []
    for verdict in nightly_verdicts(TRIALS[name], seed):
        verdicts.append(verdict)
        if verdict == "worse" and TRIALS[name].scenario.change:
            break
    return verdicts


def cell(runs: Sequence[list[str]], verdict: str) -> str:
    nights = [run.index(verdict) + 1 if verdict in run else math.inf for run in runs]
    middle = f"{median(nights):g}" if median(nights) < math.inf else "-"
    return f"{fmean(night < math.inf for night in nights):10.1%}{middle:>6}"


if __name__ == "__main__":
    main()
