"""Time `ecp import` on synthetic logs, and beside ccusage. Needs Node.js 20, npm and POSIX."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.importing.generate import write_spans, write_transcripts
from benchmarks.speed.timing import ECP, compare, in_another_process, report, run

MB = 1_000_000
SPANS = {"spans": write_spans, "spans-in-40-MB-lines": partial(write_spans, line_bytes=40 * MB)}
TRANSCRIPTS = {
    "transcripts": write_transcripts,
    "transcripts-with-long-results": partial(write_transcripts, result_bytes=20_000),
}


def logs(folder: Path, name: str, write: Callable[[Path, int], None], megabytes: int) -> Path:
    path = folder / f"{name}-{megabytes}"
    if not path.exists():
        unfinished = path.with_suffix(".partial")
        unfinished.mkdir(parents=True)
        in_another_process(write, unfinished, megabytes * MB)
        unfinished.rename(path)
    return path


def scaling(folder: Path, megabytes: int) -> None:
    for name, write in (SPANS | TRANSCRIPTS).items():
        sizes = (megabytes // 10, megabytes)
        small, large = (run([*ECP, "import", "-q", logs(folder, name, write, n)]) for n in sizes)
        report(f"{name}, {sizes[0]} MB", small)
        report(f"{name}, {sizes[1]} MB", large, small)


def nights(folder: Path, megabytes: int) -> None:
    """Give a ledger the same traces twice. Both costs are without that of a night with none."""
    for name, write in ({"spans": write_spans} | TRANSCRIPTS).items():
        with TemporaryDirectory(dir=folder) as scratch:
            ledger = ["--ledger", Path(scratch, "ledger.jsonl"), "--exit-zero", "-q", "--jobs=1"]
            night = [*ECP, "monitor", logs(folder, name, write, megabytes), *ledger]
            new, known = run([*night, "--init"]), run(night)
            (empty := Path(scratch, "empty")).mkdir()
            idle = run([*ECP, "monitor", empty, *ledger, "--allow-empty"])
        first, again = (each.cpu_seconds - idle.cpu_seconds for each in (new, known))
        print(
            f"{name}: new {first:.1f} s of CPU and {new.megabytes:.0f} MB, read before "
            f"{again:.2f} s ({again / first:.2f}), without traces {idle.cpu_seconds:.1f} s",
            flush=True,
        )


def beside_ccusage(folder: Path, megabytes: int, rounds: int) -> None:
    if not (folder / "node_modules" / "ccusage").exists():
        run(["npm", "install", "--silent", "--prefix", folder, "ccusage@18"])
    ccusage = [folder / "node_modules" / ".bin" / "ccusage", "daily", "--offline", "--json"]
    for name, write in TRANSCRIPTS.items():
        home = logs(folder, name, write, megabytes)
        os.environ["CLAUDE_CONFIG_DIR"] = str(home.resolve())
        ecp = [*ECP, "import", "-q", home]
        peer, own = compare({"ccusage": ccusage, "ecp": ecp}, rounds).values()
        report(f"ccusage, {name}", peer)
        report(f"ecp import, {name}", own, peer)
        theirs, ours = ccusage_tokens(ccusage), imported_tokens(ecp)
        print(f"  tokens in and out: ccusage {theirs}, ecp import {ours}", flush=True)
        if theirs != ours:
            sys.exit("the totals differ")


def ccusage_tokens(command: list[str | Path]) -> tuple[int, int]:
    totals = json.loads(subprocess.check_output(command))["totals"]
    cached = totals["cacheCreationTokens"] + totals["cacheReadTokens"]
    return totals["inputTokens"] + cached, totals["outputTokens"]


def imported_tokens(command: list[str | Path]) -> tuple[int, int]:
    tokens_in = tokens_out = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for line in process.stdout:
            meta = json.loads(line)["meta"]
            tokens_in += meta.get("tokens_in", 0)
            tokens_out += meta.get("tokens_out", 0)
    return tokens_in, tokens_out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/bench"))
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    scaling(options.folder, options.megabytes)
    nights(options.folder, options.megabytes // 10)
    beside_ccusage(options.folder, options.megabytes, options.rounds)


if __name__ == "__main__":
    main()
