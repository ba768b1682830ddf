"""Time `ecp` beside ajv and DuckDB on synthetic data. Needs Node.js 20, npm and a POSIX system."""

import argparse
import os
import platform
import shutil
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

from benchmarks.monitor.scenarios import DEGRADING, HEALTHY, YEAR, busy, sessions, sparse
from benchmarks.monitor.summaries import ledger_lines
from benchmarks.speed.generate_fleet import RECORDS_PER_SESSION
from benchmarks.speed.timing import ECP, PYTHON, Command, compare, report, run

HERE = Path(__file__).parent


def records(folder: Path, count: int, dialect: str = "spec") -> Path:
    path = folder / f"{dialect}-{count}.jsonl"
    if not path.exists():
        partial = path.with_suffix(".partial")
        run([PYTHON, HERE / "generate.py", str(count), partial, "--dialect", dialect])
        partial.replace(path)
    return path


def install_ajv(folder: Path) -> Command:
    for name in ("ajv.js", "ajv-schema.json"):
        shutil.copyfile(HERE / name, folder / name)
    if not (folder / "node_modules").exists():
        run(["npm", "install", "--silent", "--prefix", folder, "ajv@8"])
    return ["node", folder / "ajv.js"]


def start_up(folder: Path) -> None:
    log = records(folder, 100)
    commands: dict[str, Command] = {
        "import click, orjson, jsonschema_rs": [
            PYTHON,
            "-c",
            "import click, orjson, jsonschema_rs",
        ],
        **{f"ecp {name}, 100 records": [*ECP, name, log] for name in ("validate", "summarize")},
    }
    imports, *_ = (costs := compare(commands, rounds=61)).values()
    for name, cost in costs.items():
        report(name, cost, imports)


def throughput(folder: Path, count: int, rounds: int) -> None:
    ajv, output = install_ajv(folder), folder / "summaries.jsonl"
    commands: dict[str, Command] = {}
    peers = {}
    for dialect in ("spec", "sdk"):
        log = records(folder, count, dialect)
        commands |= {
            f"ajv, {dialect}": [*ajv, log],
            f"ecp validate, {dialect}": [*ECP, "validate", log],
            f"DuckDB, {dialect}": [PYTHON, HERE / "duckdb_summarize.py", log, output],
            f"ecp summarize, {dialect}": [*ECP, "summarize", log, "-o", output],
        }
        peers[f"ecp validate, {dialect}"] = f"ajv, {dialect}"
        peers[f"ecp summarize, {dialect}"] = f"DuckDB, {dialect}"
    for dialect in ("nested", "anchored", "go", "typescript"):
        name = f"ecp validate, {dialect} (to spec)"
        commands[name] = [*ECP, "validate", records(folder, count, dialect)]
        peers[name] = "ecp validate, spec"
    costs = compare(commands, rounds)
    for name, cost in costs.items():
        report(name, cost, costs.get(peers.get(name, "")))


def scaling(folder: Path, count: int) -> None:
    for name in ("validate", "summarize"):
        small, large = (run([*ECP, name, records(folder, each)]) for each in (count, 10 * count))
        report(f"ecp {name}, {10 * count:,} (to {count:,})", large, small)
        growth = (large.megabytes - small.megabytes) * 1e6 / (9 * count)
        print(f"  {growth:.0f} bytes for each further record")


def fleet(folder: Path, rounds: int) -> None:
    ledger = folder / "fleet-ledger.jsonl"
    if not ledger.exists():
        run([PYTHON, HERE / "generate_fleet.py", log := folder / "fleet.jsonl"])
        run([*ECP, "summarize", log, "-o", ledger])
    name = "ecp drift, 1,000 agents of 60 sessions"
    report(name, compare({name: [*ECP, "drift", ledger, "--exit-zero"]}, rounds)[name])


def long_history(folder: Path) -> None:
    """Update and audit one agent's 100,000 sessions, which are 300 a day."""
    log, newest = folder / "history.jsonl", folder / "history-newest.jsonl"
    older, ledger = folder / "history-older.jsonl", folder / "history-ledger.jsonl"
    shape = ["--agents=1", "--sessions=100000", "--sessions-a-day=300"]
    run([PYTHON, HERE / "generate_fleet.py", log, *shape])
    with log.open("rb") as lines, older.open("wb") as first, newest.open("wb") as second:
        first.writelines(islice(lines, (100_000 - 300) * RECORDS_PER_SESSION))
        second.writelines(lines)
    remove_ledger(ledger)
    run([*ECP, "summarize", older, "--ledger", ledger])
    report(
        "a day's update of 100,000 sessions", run([*ECP, "summarize", newest, "--ledger", ledger])
    )
    report("audit of 100,000 sessions", run([*ECP, "audit", ledger, log]))


def against(other_ecp: Path, folder: Path, count: int, rounds: int) -> None:
    for name in ("validate", "summarize"):
        arguments = [name, records(folder, count)]
        costs = compare({"other": [other_ecp, *arguments], "this": [*ECP, *arguments]}, rounds)
        report(f"the other ecp's {name}", costs["other"])
        report(f"ecp {name} (to the other's)", costs["this"], costs["other"])


def agent_years(folder: Path) -> None:
    """Judge ever more agents, of every kind with one session a day, with a year each."""
    kinds = [each for each in (*HEALTHY, *DEGRADING) if each.sizes not in (busy, sparse)]
    for agents in (10, 100, 1000):
        with (ledger := folder / "years.jsonl").open("w", encoding="utf-8") as file:
            for seed, kind in zip(range(agents), cycle(kinds)):
                year = sessions(replace(kind, days=YEAR), seed)
                file.writelines(ledger_lines(f"{kind.name}-{seed}", year))
        cost = run([*ECP, "monitor", "--ledger", ledger, "--exit-zero"])
        report(f"ecp monitor, {agents:,} agent-years", cost)


def remove_ledger(ledger: Path) -> None:
    if ledger.exists():
        ledger.unlink()
        shutil.rmtree(f"{ledger}.memory")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scaling", action="store_true", help="also ten times as many records")
    parser.add_argument("--against", type=Path, metavar="ECP", help="also another release's `ecp`")
    parser.add_argument("--only", choices=("start-up", "peers", "against", "ledger"))
    parser.add_argument(
        "--folder", type=Path, default=Path("build/benchmarks"), help="for the data"
    )
    options = parser.parse_args()
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(f"{options.records:,} records; wall time, largest process, ratio to the peer")
    if options.only in (None, "start-up"):
        start_up(folder)
    if options.only in (None, "peers"):
        throughput(folder, options.records, options.rounds)
    if options.only in (None, "ledger"):
        fleet(folder, options.rounds)
        agent_years(folder)
        long_history(folder)
    if options.against:
        against(options.against, folder, options.records, options.rounds)
    if options.scaling:
        scaling(folder, options.records)


if __name__ == "__main__":
    main()
