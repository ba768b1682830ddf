"""Time a night of `ecp monitor` for one busy synthetic agent, at several ages of its ledger.

Each timed night adds one day. The history before the first day is made of copies of that day, with
other times and ids, which cost a night the same as real days and take a tenth of the time to make.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from datetime import date
from itertools import chain, takewhile
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.speed.timing import RSS_PER_MB, in_another_process
from ecp_tools.model.times import day_of_date

SESSIONS_A_DAY, RECORDS_PER_SESSION = 10_000, 10
DAY_MS = 86_400_000
NO_CONTENT = "sha256:" + "0" * 64


class Cost(NamedTuple):
    cpu_seconds: float
    """Of the command and its workers."""
    megabytes: float
    """The peak resident memory of the largest process."""


def write_log(folder: Path, day: int) -> Path:
    """Write the log of a UTC day. Its last sessions run on past midnight."""
    rng, path = Random(day), folder / f"{day}.jsonl"
    with path.open("w", encoding="ascii") as log:
        for session in range(SESSIONS_A_DAY):
            start = day * DAY_MS + session * DAY_MS // SESSIONS_A_DAY
            session_id = rng.randbytes(8).hex()
            for step in range(RECORDS_PER_SESSION):
                action, details = "tool_call", f'"tool":"{rng.choice(["search", "read", "edit"])}"'
                if step % 2 == 0:
                    tokens = rng.randrange(200, 4000)
                    action, model = "llm_call", rng.choice(["large", "small"])
                    details = (
                        f'"model":"{model}","tokens_in":{tokens},"tokens_out":{tokens // 9},'
                        f'"cost_usd":{tokens / 500_000}'
                    )
                flags = '"error"' if rng.random() < 0.04 else ""
                log.write(
                    f'{{"ecp":"1.0","id":"rec_{rng.randbytes(8).hex()}","ts":{start + step * 3000},'
                    f'"agent":"busy","action":"{action}","in_hash":"{NO_CONTENT}",'
                    f'"out_hash":"{NO_CONTENT}","meta":{{{details},"flags":[{flags}],'
                    f'"latency_ms":{rng.randrange(50, 3000)},"session_id":"{session_id}"}}}}\n'
                )
    return path


def monitor(logs: list[Path], ledger: Path, by: str) -> Cost:
    command = [sys.executable, "-m", "ecp_tools", "monitor", *logs, "--ledger", ledger]
    command += ["--max-age=9999d", *([] if ledger.exists() else ["--init", f"--by={by}"])]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{command} exited with {process.returncode}")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / RSS_PER_MB)


def report(label: str, costs: list[Cost], first: float) -> None:
    cpu, megabytes = median(cost.cpu_seconds for cost in costs), max(c.megabytes for c in costs)
    print(f"{label:46}{cpu:7.2f} s{cpu / first:6.2f} times{megabytes:6.0f} MB", flush=True)


def days_with_rows(ledger: Path) -> tuple[int, int]:
    """The first day, and the last, which has only what ran on past midnight."""
    names = sorted(path.stem for path in Path(f"{ledger}.memory").glob("records/*.parquet"))
    first, last = (day_of_date(date.fromisoformat(names[at])) for at in (0, -1))
    return first, last


def add_history(ledger: Path, days: int) -> None:
    """Put copies of a ledger's first day before it. Their lines would not validate."""
    from ecp_tools.ledger.database import scratch_database
    from ecp_tools.ledger.store import Store
    from ecp_tools.ledger.tables import RECORDS, SESSIONS

    first_day, _ = days_with_rows(ledger)
    shifts = [back * DAY_MS for back in range(days, 0, -1)]
    session_id = "if(session_id = '', '', md5(session_id || shift)[:16]) AS session_id"
    with scratch_database() as database, ledger.open("rb") as file:
        store = Store(database, ledger)
        for shift in shifts:
            store.insert(
                RECORDS,
                f"""SELECT * REPLACE (
                    ts - shift AS ts, {session_id},
                    'rec_' || md5(record_id || shift)[:16] AS record_id,
                    unhex(sha256(record_id || shift)) AS fingerprint,
                    (hash(record_id, shift) >> 1)::BIGINT AS id_hash
                ) FROM {store.rows(RECORDS, [first_day])}, (SELECT {shift} AS shift)""",
            )
            store.insert(
                SESSIONS,
                f"""SELECT * REPLACE (
                    session_start - shift AS session_start, session_end - shift AS session_end,
                    {session_id}, unhex(sha256(hex(digest) || shift)) AS digest
                ) FROM {store.rows(SESSIONS, [first_day])}, (SELECT {shift} AS shift)""",
            )
        split = (re.split(rb'(?<="session_start":)(\d+)', line) for line in file)
        lines = list(takewhile(lambda parts: int(parts[1]) // DAY_MS == first_day, split))
        copies = (
            b"%b%d%b" % (head, int(start) - shift, tail)
            for shift in shifts
            for head, start, tail in lines
        )
        file.seek(0)
        store.commit(chain(copies, file), store.manifest.notes | {"days_version": ""})


def measure(folder: Path, by: str, ages: list[int], rounds: int) -> None:
    """Take turns between a night at each age and one at the age of a day, to cancel noise."""
    ledger = folder / f"by-{by}.jsonl"
    if not ledger.exists():
        monitor([write_log(folder, int(time.time() * 1000) // DAY_MS - 50)], ledger, by)
    for age in ages:
        first_day, day = days_with_rows(ledger)
        if day - first_day < age:
            in_another_process(add_history, ledger, age - (day - first_day))
            monitor([write_log(folder, day)], ledger, by)  # adds up the copies' days, once
            first_day, day = days_with_rows(ledger)
        young, old, logs = [], [], []
        for _ in range(rounds):
            (other := folder / "young").mkdir()
            monitor([write_log(other, day - 1)], other / "ledger.jsonl", by)
            logs.append(write_log(folder, day))
            young.append(monitor(logs[-1:], other / "ledger.jsonl", by))
            old.append(monitor(logs[-1:], ledger, by))
            shutil.rmtree(other)
            day += 1
        first = median(cost.cpu_seconds for cost in young)
        report(f"--by {by}: 1 day of history", young, first)
        report(f"--by {by}: {day - rounds - first_day} days of history", old, first)
        for log in logs:
            log.unlink()
    size = sum(path.stat().st_size for path in Path(f"{ledger}.memory").rglob("*.parquet"))
    records = (day - first_day) * SESSIONS_A_DAY * RECORDS_PER_SESSION
    in_lines, in_rows = ledger.stat().st_size / records, size / records
    print(f"bytes a record: {in_lines:.0f} in the ledger, {in_rows:.0f} in its memory")


def measure_unchanged(folder: Path, days: int) -> None:
    """Compare what a log adds to a night when it is new, and when it is given again."""
    first_day = int(time.time() * 1000) // DAY_MS - days - 10
    logs, ledger = [write_log(folder, first_day + day) for day in range(days + 1)], folder / "again"
    monitor(logs[:1], ledger, "session")
    idle = min(monitor(logs[:1], ledger, "session") for _ in range(3)).cpu_seconds
    new = monitor(logs, ledger, "session").cpu_seconds - idle
    again = min(monitor(logs, ledger, "session") for _ in range(3)).cpu_seconds - idle
    print(f"a day's log adds {new / days:.2f} s when new, and {again / days:.2f} s when unchanged")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ages", type=int, nargs="*", default=[30, 365], help="in days")
    parser.add_argument("--by", nargs="*", default=["session", "day"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the ledgers for another run")
    parser.add_argument("--unchanged", type=int, default=7, help="days of logs to give again")
    options = parser.parse_args()
    if options.unchanged:
        with TemporaryDirectory() as name:
            measure_unchanged(Path(name), options.unchanged)
    for grouping in options.by:
        with TemporaryDirectory() as name:
            measure(options.keep or Path(name), grouping, options.ages, options.rounds)
