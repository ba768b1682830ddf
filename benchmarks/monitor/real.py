"""Replays three public series, which are not in this repository. benchmarks/README.md names them.

| File | Columns |
| gpt_checkup_daily.csv | day, records, failures, latency_ms, cost_micro_usd |
| status_page_minutes.csv | agent, day, partial_minutes, major_minutes |
| llmdrift_calls.csv | task, model, failed, latency_ms, cost_micro_usd |
"""

import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date
from pathlib import Path
from random import Random

from benchmarks.monitor.detectors import DETECTORS, monitored
from benchmarks.monitor.scenarios import DAY, FIRST_DAY, Session
from ecp_tools.model.times import date_of_day, day_of_date

_MINUTES_PER_CALL, _CALLS_A_DAY = 10, 144
_FAILING_IN_PARTIAL_OUTAGE = 0.3
_LLMDRIFT_CALLS_A_DAY = 25

Row = dict[str, str]


def report(folder: Path) -> None:
    """Print every alarm on every series."""
    for name, sessions in (*_checkup(folder), *_status_pages(folder), *_llmdrift(folder)):
        agent = monitored(sessions)
        others = ", ".join(
            f"{detector} first on {date_of_day(spells[0].raised)}"
            if spells
            else f"{detector} never"
            for detector in ("drift", "cusum")
            for spells in [DETECTORS[detector](sessions, 0)]
        )
        print(f"\n{name}: {agent.days} days, {len(agent.outages)} outages; {others}")
        for alarm in agent.alarms:
            since, raised = (date_of_day(each // DAY) for each in (alarm.since, alarm.raised))
            cleared = alarm.cleared and date_of_day(alarm.cleared // DAY)
            print(
                f"  {alarm.metric}: {alarm.before:.3g} to {alarm.after:.3g} since {since}, "
                f"raised {raised}, cleared {cleared or 'never'}"
            )


def _checkup(folder: Path) -> Iterator[tuple[str, list[Session]]]:
    rows = _read(folder / "gpt_checkup_daily.csv")
    yield (
        "gpt-checkup",
        [_session(_start(row), int(row["records"]), int(row["failures"]), [row]) for row in rows],
    )


def _status_pages(folder: Path) -> Iterator[tuple[str, list[Session]]]:
    """Lay a call every ten minutes over the reported outages. Only their timing is real."""
    services = defaultdict(list)
    for row in _read(folder / "status_page_minutes.csv"):
        minutes = float(row["major_minutes"]) + _FAILING_IN_PARTIAL_OUTAGE * float(
            row["partial_minutes"]
        )
        failures = min(_CALLS_A_DAY, round(minutes / _MINUTES_PER_CALL))
        services[row["agent"]].append(_session(_start(row), _CALLS_A_DAY, failures, []))
    yield from services.items()


def _llmdrift(folder: Path) -> Iterator[tuple[str, list[Session]]]:
    """Deal out a model's March calls and then its June calls. The order is constructed."""
    versions: dict[tuple[str, str], dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in _read(folder / "llmdrift_calls.csv"):
        family, _, version = row["model"].rpartition("-")
        versions[row["task"], family][version].append(row)
    for (task, family), by_version in versions.items():
        march, june = (Random(0).sample(rows, len(rows)) for _, rows in sorted(by_version.items()))
        calls, sessions = march + june, []
        for day, first in enumerate(range(0, len(calls), _LLMDRIFT_CALLS_A_DAY)):
            rows = calls[first : first + _LLMDRIFT_CALLS_A_DAY]
            failures = sum(int(row["failed"]) for row in rows)
            sessions.append(_session(FIRST_DAY + day * DAY, len(rows), failures, rows))
        switch = date_of_day(FIRST_DAY // DAY + len(march) // _LLMDRIFT_CALLS_A_DAY)
        rates = (sum(int(row["failed"]) for row in rows) / len(rows) for rows in (march, june))
        change = " to ".join(f"{1 - rate:.2f}" for rate in rates)
        yield f"{family} on {task}, whose delivery goes from {change} on {switch}", sessions


def _session(start: int, records: int, failures: int, rows: Sequence[Row]) -> Session:
    latency_us = round(1000 * sum(float(row["latency_ms"]) for row in rows))
    cost_nano_usd = round(1000 * sum(float(row["cost_micro_usd"]) for row in rows))
    return Session(start, records, failures, 0, latency_us, 0, cost_nano_usd, 0, 0, 0)


def _start(row: Row) -> int:
    return day_of_date(date.fromisoformat(row["day"])) * DAY


def _read(path: Path) -> list[Row]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
