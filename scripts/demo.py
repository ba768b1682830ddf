"""Show an alarm on a synthetic fleet: `python -m scripts.demo FOLDER`.

It writes five weeks of made-up OpenTelemetry traces and evaluations, and runs the commands on them.
For the last ten days, support-bot uses a smaller model. Its calls fail no more often than before,
but more of its runs reach their limit of turns, and fewer resolve their ticket.
"""

import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

JsonObject = dict[str, Any]


class Model(NamedTuple):
    name: str
    usd_per_token: float
    failed_runs: float
    resolved_tickets: float


LARGE, SMALL = Model("large", 4e-6, 0.03, 0.9), Model("small", 1e-6, 0.25, 0.65)
RUNS_A_DAY = {"support-bot": 60, "code-reviewer": 20, "researcher": 30}
FIRST_MORNING = datetime(2026, 2, 24, 9, tzinfo=UTC)
DAYS, DAYS_SINCE_THE_CHANGE = 35, 10
FAILED_TOOL_CALLS = 0.04
STEPS = [
    (
        "The nightly gate reads the traces, keeps their history, and judges each agent.",
        "monitor traces/ --ledger ledger.jsonl --init --also html=report.html",
        1,
    ),
    (
        "Check its lead: runs and scores first, then calls. Delivery alone would not show this.",
        "report ledger.jsonl --agent support-bot --group-by model",
        0,
    ),
]
"""What each step is for, its command, and the exit code that this fleet gives."""


def attributes(values: dict[str, str | float]) -> list[JsonObject]:
    kinds = {str: "stringValue", int: "intValue", float: "doubleValue"}
    return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in values.items()]


def span(rng: Random, start_ms: int, duration_ms: int, values: JsonObject) -> JsonObject:
    return {
        "spanId": rng.randbytes(8).hex(),
        "name": values["gen_ai.operation.name"],
        "startTimeUnixNano": str(start_ms * 10**6),
        "endTimeUnixNano": str((start_ms + duration_ms) * 10**6),
        "attributes": attributes(values),
    }


def failure(exception: str) -> JsonObject:
    event = {"name": "exception", "attributes": attributes({"exception.type": exception})}
    return {"status": {"code": 2}, "events": [event]}


def trace(rng: Random, agent: str, model: Model, start_ms: int) -> list[JsonObject]:
    """Return the spans of one run: the agent's, a model call's and a tool call's."""
    chat_ms, tool_ms = rng.randint(500, 2500), rng.randint(50, 400)
    tokens_in, tokens_out = rng.randint(4000, 12000), rng.randint(50, 300)
    invocation = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": agent}
    request = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model.name,
        "gen_ai.response.finish_reasons": "tool_calls",
        "gen_ai.usage.input_tokens": tokens_in,
        "gen_ai.usage.output_tokens": tokens_out,
        "gen_ai.usage.cost": (tokens_in + tokens_out) * model.usd_per_token,
    }
    execution = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "search"}
    run = span(rng, start_ms, chat_ms + tool_ms, invocation)
    chat = span(rng, start_ms, chat_ms, request) | {"parentSpanId": run["spanId"]}
    tool = span(rng, start_ms + chat_ms, tool_ms, execution) | {"parentSpanId": run["spanId"]}
    if rng.random() < FAILED_TOOL_CALLS:
        tool |= failure("TimeoutError")
    if rng.random() < model.failed_runs:
        run |= failure("MaxTurnsExceeded")
    trace_id = rng.randbytes(16).hex()
    return [each | {"traceId": trace_id} for each in (run, chat, tool)]


def evaluation(rng: Random, run: JsonObject, model: Model) -> JsonObject:
    is_resolved = rng.random() < model.resolved_tickets and "status" not in run
    values: JsonObject = {
        "gen_ai.evaluation.name": "resolved",
        "gen_ai.evaluation.score.value": float(is_resolved),
        "gen_ai.evaluation.score.label": "pass" if is_resolved else "fail",
    }
    return {
        "eventName": "gen_ai.evaluation.result",
        "traceId": run["traceId"],
        "spanId": run["spanId"],
        "timeUnixNano": run["endTimeUnixNano"],
        "attributes": attributes(values),
    }


def exports(agent: str, day: int) -> Iterator[JsonObject]:
    """Yield what a Collector would write of one agent's day."""
    rng = Random(f"demo/{agent}/{day}")
    model = SMALL if agent == "support-bot" and day >= DAYS - DAYS_SINCE_THE_CHANGE else LARGE
    morning_ms = int((FIRST_MORNING + timedelta(days=day)).timestamp()) * 1000
    runs = round(RUNS_A_DAY[agent] * rng.uniform(0.85, 1.15))
    traces = [trace(rng, agent, model, morning_ms + run * 300_000) for run in range(runs)]
    resource = {"attributes": attributes({"service.name": agent})}
    spans = [each for one_trace in traces for each in one_trace]
    yield {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}
    if agent == "support-bot":
        scores = [evaluation(rng, run, model) for run, *_ in traces]
        yield {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": scores}]}]}


def write_traces(folder: Path) -> None:
    folder.mkdir(parents=True)
    for agent in RUNS_A_DAY:
        lines = [f"{json.dumps(each)}\n" for day in range(DAYS) for each in exports(agent, day)]
        (folder / f"{agent}.jsonl").write_text("".join(lines), encoding="utf-8")


def main(folder: Path) -> None:
    write_traces(folder / "traces")
    print(f"Wrote {DAYS} days of synthetic traces of {len(RUNS_A_DAY)} agents to {folder}.")
    for purpose, command, expected in STEPS:
        print(f"\n# {purpose}\n$ ecp {command}", flush=True)
        arguments = [sys.executable, "-m", "ecp_tools", *shlex.split(command)]
        if (code := subprocess.run(arguments, cwd=folder, check=False).returncode) != expected:
            sys.exit(f"That gave exit code {code}, where the demo expects {expected}.")
    print(f"\nThe gate is red, as it should be. {folder / 'report.html'} has the charts.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
