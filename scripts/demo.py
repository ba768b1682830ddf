"""Show the whole path on a synthetic fleet: `python -m scripts.demo FOLDER`.

It writes six weeks of made-up OpenTelemetry traces that end yesterday, and runs the commands on
them. Ten days ago, support-bot moved to a smaller model that fails more often.
"""

import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any

DAYS, DAYS_SINCE_THE_CHANGE, CALLS_A_DAY = 42, 10, 60
FAILURE_RATES = {"support-bot": 0.04, "code-reviewer": 0.05, "researcher": 0.10}
SMALL_MODEL_FAILURE_RATE = 0.25
STEPS = [
    ("Make a record of each call in the traces.", "import traces.jsonl -o records.jsonl", 0),
    ("Check the records.", "validate records.jsonl", 0),
    ("Keep a summary of each session.", "summarize records.jsonl --ledger ledger.jsonl", 0),
    ("Take one look at delivery.", "drift ledger.jsonl", 1),
    (
        "Run the nightly gate. It imports, summarizes and judges in one command.",
        "monitor traces.jsonl --ledger ledger.jsonl --also html=report.html",
        1,
    ),
]
"""What each step is for, its command, and the exit code that this fleet gives."""


def attributes(values: dict[str, str | int]) -> list[dict[str, Any]]:
    kinds = {str: "stringValue", int: "intValue"}
    return [{"key": key, "value": {kinds[type(v)]: str(v)}} for key, v in values.items()]


def spans(agent: str, day: int, morning: datetime) -> Iterator[dict[str, Any]]:
    rng = Random(f"demo/{agent}/{day}")
    is_small = agent == "support-bot" and day >= DAYS - DAYS_SINCE_THE_CHANGE
    failure_rate = SMALL_MODEL_FAILURE_RATE if is_small else FAILURE_RATES[agent]
    for call in range(CALLS_A_DAY):
        start = int((morning + timedelta(minutes=call)).timestamp()) * 10**9
        values: dict[str, str | int] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.conversation.id": f"synthetic-{day}",
            "gen_ai.request.model": "small" if is_small else "large",
            "gen_ai.usage.input_tokens": rng.randint(400, 1200),
            "gen_ai.usage.output_tokens": rng.randint(50, 300),
            "gen_ai.response.finish_reasons": "length" if rng.random() < failure_rate else "stop",
        }
        yield {
            "traceId": rng.randbytes(16).hex(),
            "spanId": rng.randbytes(8).hex(),
            "name": "chat",
            "startTimeUnixNano": str(start),
            "endTimeUnixNano": str(start + rng.randint(500, 2500) * 10**6),
            "attributes": attributes(values),
        }


def traces() -> Iterator[str]:
    today = datetime.now(UTC).replace(hour=9, minute=0, second=0, microsecond=0)
    for day in range(DAYS):
        for agent in FAILURE_RATES:
            resource = {"attributes": attributes({"service.name": agent})}
            scope = {"spans": list(spans(agent, day, today - timedelta(days=DAYS - day)))}
            yield json.dumps({"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]})


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    (folder / "traces.jsonl").write_text("\n".join(traces()) + "\n", encoding="utf-8")
    (folder / "pyproject.toml").write_text('[tool.ecp-tools]\nmax-age = "3d"\n', encoding="utf-8")
    print(f"Wrote {DAYS} days of synthetic traces of {len(FAILURE_RATES)} agents to {folder}.")
    for purpose, command, expected in STEPS:
        print(f"\n# {purpose}\n$ ecp {command}", flush=True)
        arguments = [sys.executable, "-m", "ecp_tools", *shlex.split(command)]
        if (code := subprocess.run(arguments, cwd=folder, check=False).returncode) != expected:
            sys.exit(f"That gave exit code {code}, where the demo expects {expected}.")
    print(f"\nThe gate is red, as it should be. {folder / 'report.html'} has the charts.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
