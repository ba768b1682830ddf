"""Builds sound logs for tests to damage, with the standard library alone, and runs the command."""

import json
import signal
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest
from click.testing import CliRunner

from ecp_tools.cli.main import cli

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "fixtures"
FLEET = FIXTURES / "fleet"
PRODUCERS = ROOT.parent / "shared" / "producers"
COMMAND = [sys.executable, "-m", "ecp_tools"]

START = 1_772_355_600_000  # 2026-03-01 09:00 UTC
MINUTE = 60_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def hashed(text):
    return "sha256:" + sha256(text.encode("utf-8", "backslashreplace")).hexdigest()


def canonical(value):
    return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def record(number, agent="bot", ts=None, action="llm_call", **meta):
    """An unchained record. By default, records are a second apart."""
    return {
        "ecp": "1.0",
        "id": f"rec_{number:016x}",
        "ts": START + 1000 * number if ts is None else ts,
        "agent": agent,
        "action": action,
        "in_hash": hashed(f"in {number}"),
        "out_hash": hashed(f"out {number}"),
        **({"meta": meta} if meta else {}),
    }


def sealed(unsealed, prev=None):
    """The record with a right hash, linked to `prev` or to what it was linked to."""
    prev = prev or unsealed.get("chain", {}).get("prev", "genesis")
    blank = unsealed | {"chain": {"prev": prev, "hash": ""}, "sig": ""}
    return unsealed | {"chain": {"prev": prev, "hash": hashed(canonical(blank))}}


def chained(records, prev="genesis", by_hash=False):
    chain = []
    for each in records:
        chain.append(sealed(each, prev))
        prev = chain[-1]["chain"]["hash"] if by_hash else each["id"]
    return chain


def sound_chain(length=5, **meta):
    return chained(record(number, **meta) for number in range(length))


def summary(start, agent="bot", count=100, failed=0, **fields):
    """Another writer's summary: section 9 and nothing more."""
    return {
        "ecp": "1.0",
        "type": "session_summary",
        "id": "sess_" + hashed(f"{agent}{start}")[7:39],
        "agent": agent,
        "session_start": start,
        "session_end": start + (MINUTE if count > 1 else 0),
        "record_count": count,
        "flag_totals": {"retried": failed},
        "delivery_score": round(1 - failed / count, 6),
        "calibration_flag_rate": 0,
    } | fields


def history(failures, agent="bot", count=100):
    """Linked summaries, one a day, with these numbers of failed records."""
    summaries = []
    for day, failed in enumerate(failures):
        link = {"prev_session": summaries[-1]["id"]} if summaries else {}
        summaries.append(summary(START + day * DAY, agent, count, failed, **link))
    return summaries


def jsonl(documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def write(path, documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(jsonl(documents).encode())
    return path


def loads(text):
    return [json.loads(line) for line in text.split("\n") if line]


def ecp(*arguments, stdin=None, env=None):
    """Run the command in this process. An exception fails the test."""
    words = [str(argument) for argument in arguments]
    return CliRunner().invoke(cli, words, stdin, env, catch_exceptions=False, prog_name="ecp")


def ecp_json(*arguments, stdin=None):
    return json.loads(ecp(*arguments, "--format", "json", stdin=stdin).stdout)


def ecp_process(*arguments, **options):
    """Run the command in a process of its own."""
    words = [*COMMAND, *map(str, arguments)]
    return subprocess.run(words, capture_output=True, check=False, timeout=120, **options)


def found(report):
    """The rule and the line of each finding in a JSON report."""
    return [(finding["rule"], finding["line"]) for finding in report["findings"]]


def heed_ctrl_c():
    """For a child process: a test run in the background has Ctrl-C ignored, and hands that on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def run_record(run_id, ts, outcome="completed", agent="bot", meta=None, **fields):
    run = {"ecp": "1.0", "type": "run", "id": run_id, "ts": ts, "agent": agent, "outcome": outcome}
    return run | fields | ({"meta": meta} if meta else {})


def score_record(score_id, ts, value, name="resolved", **fields):
    score = {"ecp": "1.0", "type": "score", "id": score_id, "ts": ts}
    return score | {"name": name, "value": value} | fields
