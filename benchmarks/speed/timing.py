"""Runs commands, and measures their time and memory."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

PYTHON = sys.executable
ECP = [Path(PYTHON).with_name("ecp")]
RSS_PER_MB = 1e6 if sys.platform == "darwin" else 1e6 / 1024

Command = Sequence[str | Path]
Result = TypeVar("Result")


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak resident memory of the largest process."""
    cpu_seconds: float = 0
    """Those of all processes. A busy machine changes them less than it does the wall time."""


def run(command: Command) -> Cost:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} exited with {process.returncode}")
    seconds, cpu_seconds = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return Cost(seconds, usage.ru_maxrss / RSS_PER_MB, cpu_seconds)


def in_another_process(write: Callable[[Path, int], Result], folder: Path, size: int) -> Result:
    """Write data elsewhere, since a timed command reports its parent's peak memory as its own."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(write, folder, size).result()


def compare(commands: dict[str, Command], rounds: int) -> dict[str, Cost]:
    """Medians. The commands take turns, so that a noisy spell falls on all of them."""
    runs = [{name: run(command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: median_of([each[name] for each in runs]) for name in commands}


def median_of(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(median, zip(*costs, strict=True)))


def report(label: str, cost: Cost, peer: Cost | None = None) -> None:
    ratio = f"{cost.seconds / peer.seconds:6.2f}" if peer else ""
    if peer and peer.cpu_seconds:
        ratio += f"  (CPU {cost.cpu_seconds / peer.cpu_seconds:.2f})"
    print(f"{label:44}{cost.seconds:8.3f} s{cost.megabytes:7.0f} MB{ratio}", flush=True)
