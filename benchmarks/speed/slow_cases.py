"""Time `ecp validate` on the kinds of input that it is slower on, beside a plain log."""

import argparse
import gzip
import json
from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import Any

from nacl.signing import SigningKey

from benchmarks.speed.generate import records
from benchmarks.speed.timing import ECP, Command, compare, in_another_process, report

KEY = SigningKey(bytes(32))


def signed(record: dict[str, Any]) -> dict[str, Any]:
    signature = KEY.sign(record["chain"]["hash"].encode()).signature
    return record | {"sig": "ed25519:" + signature.hex()}


def edited(record: dict[str, Any]) -> dict[str, Any]:
    return record | {"meta": record["meta"] | {"model": "another"}}


def as_lines(log: Iterable[dict[str, Any]]) -> list[bytes]:
    return [json.dumps(record).encode() + b"\n" for record in log]


def write_logs(folder: Path, count: int) -> set[str]:
    """Write one log for each case, all of `count` lines, and return the names of the agents."""
    log = [signed(record) for record in records(count, "spec")]
    lines = as_lines(log)
    for name, content in {
        "plain.jsonl": lines,
        "edited.jsonl": as_lines(map(edited, log)),
        "shuffled.jsonl": Random(1).sample(lines, count),
        "repeated.jsonl": lines[: count // 2] * 2,
    }.items():
        (folder / name).write_bytes(b"".join(content))
    (folder / "plain.jsonl.gz").write_bytes(gzip.compress(b"".join(lines), compresslevel=6))
    return {record["agent"] for record in log}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("build/benchmarks/slow-cases"))
    parser.add_argument("--records", type=int, default=200_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    folder = options.folder
    folder.mkdir(parents=True, exist_ok=True)
    agents = in_another_process(write_logs, folder, options.records)
    keys = [f"--key={agent}={bytes(KEY.verify_key).hex()}" for agent in agents]
    validate = [*ECP, "validate"]
    commands: dict[str, Command] = {
        "plain": [*validate, folder / "plain.jsonl"],
        "with --key": [*validate, folder / "plain.jsonl", *keys],
        "every hash wrong": [*validate, folder / "edited.jsonl", "--ignore=hash-mismatch"],
        "shuffled": [*validate, folder / "shuffled.jsonl"],
        "every record twice": [*validate, folder / "repeated.jsonl"],
        "gzip": [*validate, folder / "plain.jsonl.gz"],
    }
    costs = compare(commands, options.rounds)
    for name, cost in costs.items():
        report(name, cost, costs["plain"])


if __name__ == "__main__":
    main()
