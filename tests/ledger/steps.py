"""The steps that tests of a ledger share, and a few records to take them with."""

import shutil
from pathlib import Path

from tests.support import DAY, START, ecp, jsonl, loads, record

FIRST = [record(n, session_id="first") for n in range(4)]
SECOND = [record(n, ts=START + DAY + n, session_id="second") for n in range(10, 13)]
LATER = record(20, ts=START + 2 * DAY, session_id="first")


def update(ledger, records, *options):
    return ecp("summarize", "-", "--ledger", ledger, "--jobs=1", *options, stdin=jsonl(records))


def one_run(records, *options):
    return ecp("summarize", "-", "--jobs=1", *options, stdin=jsonl(records)).stdout_bytes


def stored(ledger):
    return loads(ledger.read_text("utf-8"))


def counts(ledger):
    return [summary["record_count"] for summary in stored(ledger)]


def memory_of(ledger):
    return Path(f"{ledger}.memory")


def said(run):
    """Standard error, without the line breaks of its paragraphs."""
    return " ".join(run.stderr.split())


def lose_memory(ledger):
    if memory_of(ledger).exists():
        shutil.rmtree(memory_of(ledger))
