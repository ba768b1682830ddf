"""Which spans are runs, and how they end."""

import json

import pytest

import ecp_tools
from tests.importing.traces import (
    ALL_CAPTURES,
    CANARY,
    CAPTURES,
    RUNS,
    agent,
    chat,
    column,
    imported,
    lines_by_file,
    set_clock,
    span,
    tool,
)
from tests.support import DAY, ecp, ecp_json, loads

ENDINGS = {
    "oai-agent-as-tool": ["completed"],  # its sub-agent fails
    "oai-approval": ["completed"],
    "oai-badoutput": ["ModelBehaviorError"],
    "oai-cancel": ["cancelled"],
    "oai-evalbad": ["completed"],
    "oai-handoff-failed": ["provider_error"],
    "oai-http503": ["provider_error"],
    "oai-input-guardrail": ["GuardrailTripwireTriggered"],  # before its first call
    "oai-maxturns": ["MaxTurnsExceeded"],
    "oai-none": ["completed"],
    "oai-two": ["completed", "provider_error"],
    "pyd-agent-as-tool": ["completed"],
    "pyd-cancel": ["cancelled"],
    "pyd-evalbad": ["completed"],
    "pyd-judge": ["completed"],
    "pyd-maxturns": ["UsageLimitExceeded"],
    "pyd-toolerr": ["completed"],
}
LINES = {path.name.removesuffix(".jsonl"): lines for path, lines in lines_by_file(RUNS).items()}
ANSWER = {"gen_ai.response.finish_reasons": ["stop"]}


@pytest.fixture(autouse=True)
def _long_after_the_captures(monkeypatch):
    set_clock(monkeypatch, 1000 * DAY)


def endings(runs):
    return [run.get("reason", run["outcome"]) for run in runs]


def runs_in(records):
    return [each for each in records if each.get("type") == "run"]


def runs_of(spans):
    return imported(spans, "--allow-empty", kind="run")


@pytest.mark.parametrize("name", ENDINGS)
def test_a_capture_gives_its_runs(name):
    run = ecp("import", RUNS / f"{name}.jsonl")
    runs = runs_in(loads(run.stdout))
    assert endings(runs) == ENDINGS[name]
    assert set(column(runs, "agent")) == {"support-bot"}
    assert CANARY not in run.output
    assert ecp_json("validate", "-", "--strict", stdin=run.stdout)["rules"] == {}


@pytest.mark.parametrize(
    "path", sorted(ALL_CAPTURES.parent.glob("runs/captures/*[!s].json")), ids=lambda path: path.stem
)
def test_every_shared_capture_is_one_run_of_its_agent(path):
    records = list(ecp_tools.import_records(path))
    has_failed = path.stem.endswith(("maxturns", "guardrail", "badoutput", "http503"))
    assert column(runs_in(records), "outcome") == ["failed" if has_failed else "completed"]
    assert {each["agent"] for each in records if "agent" in each} == {"support-bot"}


@pytest.mark.parametrize("name", ENDINGS)
def test_no_part_of_a_trace_gives_a_run_that_the_whole_does_not_replace(name):
    def runs_among(lines):
        return runs_in(loads(ecp("import", "-", "--allow-empty", stdin=b"".join(lines)).stdout))

    lines = LINES[name]
    whole = {
        own_id: run
        for run in runs_among(lines)
        for own_id in (run["id"], *run["meta"].get("merged_ids", ()))
    }
    for cut in range(1, len(lines)):
        for part in (*runs_among(lines[:cut]), *runs_among(lines[cut:])):
            revisions = [each["meta"]["import_revision"] for each in (part, whole[part["id"]])]
            assert part == whole[part["id"]] or revisions[0] < revisions[1], cut


def test_a_run_holds_its_calls_and_names_their_main_model():
    spans = [
        agent(
            "bot", {"gen_ai.conversation.id": "ticket", "gen_ai.agent.version": "2"}, ms=(0, 900)
        ),
        chat("large", {"gen_ai.request.model": "large"}, parent="bot", tokens=(900, 10)),
        *(chat(f"{n}", parent="bot", ms=(200 * n, 200 * n + 9), response=f"r{n}") for n in (1, 2)),
    ]
    (run,), calls = runs_of(spans), imported(spans)
    assert (run["duration_ms"], run["model"], run["version"]) == (900, "large", "2")
    assert {(each["run_id"], each["trace_id"], each["session_id"]) for each in calls} == {
        (run["id"], run["trace_id"], "ticket")
    }
    assert column(calls, "response_id") == [None, "r1", "r2"]


def test_the_calls_of_a_judge_belong_to_no_run():
    records = list(ecp_tools.import_records(RUNS / "pyd-judge.jsonl"))
    assert [each["agent"] for each in records if "run_id" in each["meta"]] == ["support-bot"]


@pytest.mark.parametrize("parent", [None, "bot"])
@pytest.mark.parametrize(
    "mark", [{"openinference.span.kind": "EVALUATOR"}, {"langfuse.observation.type": "evaluator"}]
)
def test_a_judge_that_fails_is_no_run_and_fails_none(mark, parent):
    spans = [
        agent("bot"),
        span("judging", mark, parent=parent, error="no"),
        agent("judge", parent="judging", error="no"),
        chat("verdict", parent="judge", error="HTTP 500"),
    ]
    assert endings(runs_of(spans)) == ["completed"]
    assert column(imported(spans), "run_id") == [None]


@pytest.mark.parametrize(("has_recovered", "ending"), [(False, "KeyError"), (True, "completed")])
def test_a_workflow_fails_if_it_ends_with_the_failure_of_an_agent(has_recovered, ending):
    spans = [
        span("flow", {"gen_ai.operation.name": "invoke_workflow"}, ms=(0, 900)),
        agent("first", {"error.type": "KeyError"}, parent="flow", error=CANARY),
        agent("second", parent="flow", ms=(200, 300)),
        *[chat("call", ANSWER, parent="second", ms=(210, 290))] * has_recovered,
    ]
    (run,) = runs_of(spans)
    assert (run["agent"], *endings([run])) == ("first", ending)


def test_agents_under_a_span_of_the_application_are_runs_of_their_own():
    tasks = [agent(f"task {n}", {"gen_ai.agent.name": "bot"}, parent="batch") for n in range(3)]
    assert column(runs_of(tasks), "id") == column(runs_of([*tasks, span("batch")]), "id")
    assert len(runs_of(tasks)) == 3


def test_the_agent_of_an_mcp_server_has_runs_although_its_client_is_unknown():
    served = tool("served", {"mcp.method.name": "tools/call"}, parent="client")
    assert len(runs_of([served, agent("bot", parent="served")])) == 1
    assert not runs_of([tool("served", parent="client"), agent("bot", parent="served")])


@pytest.mark.parametrize(
    ("details", "ending"),
    [
        ({"error": f"ValueError: {CANARY}"}, "ValueError"),
        ({"error": f"{CANARY}: no"}, "failed"),
        ({"error": "", "values": {"error.type": f"{CANARY} is wrong. Very"}}, "failed"),
        ({"error": "", "values": {"error.type": "asyncio.CancelledError"}}, "cancelled"),
        ({"error": "", "values": {"error.type": "GraphInterrupt"}}, "cancelled"),
        ({"values": {"strands.cancellation.type": "CancelledError"}}, "cancelled"),
        ({"events": [("gen_ai.choice", {"finish_reason": "cancelled"})]}, "cancelled"),
        ({"events": [("gen_ai.choice", {"finish_reason": "limit_turns"})]}, "limit_turns"),
        ({"events": [("exception", {"exception.type": "Handled"})]}, "completed"),
    ],
    ids=str,
)
def test_a_reason_is_a_type_or_a_code(details, ending):
    assert endings(runs_of([agent("bot", **details)])) == [ending]


@pytest.mark.parametrize(
    ("steps", "last_tool", "ending"),
    [
        (3, "search", "StepLimit"),
        (3, "final_answer", "completed"),
        (3, None, "completed"),
        (1, "search", "completed"),
    ],
)
def test_a_loop_that_stops_with_work_left_has_met_its_limit(steps, last_tool, ending):
    asks = {"gen_ai.response.finish_reasons": ["tool-calls"]}
    calls = [chat(f"{n}", asks, parent="bot", ms=(20 * n, 20 * n + 9)) for n in range(steps)]
    tools = [tool("first", parent="bot", ms=(10, 15))]
    if last_tool:
        tools.append(tool("last", {"gen_ai.tool.name": last_tool}, parent="bot", ms=(90, 95)))
    assert endings(runs_of([agent("bot", asks), *calls, *tools])) == [ending]


@pytest.mark.parametrize(
    ("reasons", "ending"),
    [
        (["stop", "length"], "incomplete"),
        (["content_filter"], "incomplete"),
        (["length", "stop"], "completed"),
    ],
)
def test_a_run_fails_if_its_last_answer_was_cut_off(reasons, ending):
    calls = [
        chat(reason, {"gen_ai.response.finish_reasons": [reason]}, parent="bot", ms=(n, n + 1))
        for n, reason in enumerate(reasons)
    ]
    assert endings(runs_of([agent("bot"), *calls])) == [ending]


@pytest.mark.parametrize("name", ["openllmetry", "vercel-ai", "vercel-ai-5"])
def test_the_runs_of_a_capture_that_were_cut_off_have_failed_as_a_coding_agent_s_do(name):
    runs = runs_in(loads(ecp("import", CAPTURES / name).stdout))
    assert endings(runs).count("incomplete") == 2


@pytest.mark.parametrize(
    "name", ["oai-agent-as-tool", "oai-maxturns", "pyd-agent-as-tool", "pyd-toolerr"]
)
def test_a_trace_that_breaks_off_anywhere_is_one_run(name):
    found = []
    for cut in range(1, len(LINES[name])):
        run = ecp("import", "-", stdin=b"".join(LINES[name][:cut]))
        found.append(endings(runs_in(loads(run.stdout))))
    # The OpenAI Agents SDK has two more spans around that of the agent.
    ended = 2 if name.startswith("oai") else 0
    assert found == [["no_end"]] * (len(found) - ended) + [ENDINGS[name]] * ended


def test_a_crash_costs_no_earlier_or_parallel_task_its_run():
    bot = {"gen_ai.agent.name": "bot", "gen_ai.agent.call.id": "id"}
    spans = [
        agent("earlier", parent="batch", ms=(0, 5)),
        chat("call", bot, parent="crashed", ms=(10, 20)),
        agent("parallel", bot, parent="batch", ms=(15, 30)),
    ]
    assert endings(runs_of(spans)) == ["completed", "no_end", "completed"]


def test_a_call_under_the_span_of_another_service_shows_no_run():
    assert not runs_of([chat("call", {"gen_ai.agent.name": "bot"}, parent="elsewhere")])


def test_a_graph_is_one_run_although_a_node_is_called_agent():
    def node(name):
        metadata = json.dumps({"langgraph_node": name})
        return {"openinference.span.kind": "AGENT", "metadata": metadata}

    steps = [span("agent", node("agent"), parent="graph") for _ in range(2)]
    steps[1]["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["spanId"] = "ab" * 8
    graph = span("graph", {"openinference.span.kind": "CHAIN"}, error="GraphRecursionError(x)")
    assert endings(runs_of([*steps, graph])) == ["GraphRecursionError"]
    assert endings(runs_of(steps)) == ["no_end"]
    assert column(runs_of(steps), "id") == column(runs_of([*steps, graph]), "id")


def test_a_turn_of_claude_code_fails_with_its_last_request():
    request = {"success": False, "status_code": 529, "model": "claude-haiku-4-5"}
    turn = "claude_code.interaction"
    spans = [span(turn), span("claude_code.llm_request", request, parent=turn)]
    assert endings(runs_of(spans)) == ["provider_error"]
