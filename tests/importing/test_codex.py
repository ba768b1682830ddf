"""Rollouts of kinds that the captures do not have."""

import json

import pytest

from tests.importing.coding_agents import calls_of, endings, flat, runs_of
from tests.importing.traces import CANARY, CAPTURES, column, moment, run_import, set_clock
from tests.support import ecp, ecp_json, hashed, loads, write


def line(ms, kind, **payload):
    return {"timestamp": moment(ms), "type": kind, "payload": payload}


def meta(ms, name, **more):
    return line(ms, "session_meta", id=name, cli_version="0.130.0", cwd="/home/user/shop", **more)


def token_count(ms, total, last):
    usages = [{"input_tokens": tokens, "output_tokens": 1} for tokens in (total, last)]
    info = dict(zip(("total_token_usage", "last_token_usage"), usages, strict=True))
    return line(ms, "event_msg", type="token_count", info=info if total else None)


def tool_run(output):
    return [
        meta(0, "thread"),
        line(1, "response_item", type="function_call", call_id="a", name="shell", arguments="{}"),
        line(2, "response_item", type="function_call_output", call_id="a", output=output),
    ]


def test_a_fork_copies_no_call(tmp_path):
    parent = [meta(0, "parent"), token_count(1000, 100, 100), token_count(2000, 300, 200)]
    copies = [each | {"timestamp": moment(9000)} for each in parent]
    fork = [meta(9000, "fork", forked_from_id="parent"), *copies, token_count(9050, 700, 400)]
    write(tmp_path / "a.jsonl", fork)
    write(tmp_path / "b.jsonl", parent)
    for records in (loads(ecp("import", tmp_path).stdout), calls_of(parent + fork)):
        found = [(each["meta"]["session_id"], each["meta"]["tokens_in"]) for each in records]
        assert found == [("parent", 100), ("parent", 200), ("fork", 400)]


def test_a_counter_that_restarts_with_the_same_usage_is_a_new_call():
    counts = [token_count(ms, total, 100) for ms, total in enumerate([100, 100, 0, 100, 100])]
    assert column(calls_of([meta(0, "thread"), *counts]), "tokens_in") == [100, 100]


def test_two_threads_with_the_same_usage_are_two_calls():
    lines = [meta(0, "a"), token_count(5, 100, 100), meta(0, "b"), token_count(5, 100, 100)]
    assert sorted(column(calls_of(lines), "session_id")) == ["a", "b"]


@pytest.mark.parametrize("name", ["codex", "codex-old"])
def test_rollouts_may_be_joined(name):
    joined = b"".join(path.read_bytes() for path in sorted((CAPTURES / name).rglob("*.jsonl")))
    assert ecp("import", "-", stdin=joined).stdout == ecp("import", CAPTURES / name).stdout


def test_a_thread_that_goes_on_in_a_newer_version_counts_each_call_once():
    usage = {"input_tokens": 200, "output_tokens": 1}
    newer = [line(5, "token_usage_record", response_id="r", usage=usage), token_count(6, 300, 200)]
    run = run_import([meta(0, "thread"), token_count(1, 100, 100), *newer])
    assert [each["meta"]["tokens_in"] for each in loads(run.stdout)] == [100, 200]
    assert "the version of Codex that made 1 model call logs no failed" in run.stderr


@pytest.mark.parametrize(
    ("output", "has_failed"),
    [
        ("Exit code: 0\nWall time: 1 seconds\nOutput:\nExit code: 3", False),
        ("Chunk ID: 1\nWall time: 1 seconds\nProcess running with session ID 7\nOutput:\n", False),
        ("Chunk ID: 1\nWall time: 1 seconds\nProcess exited with code 137\nOutput:\n", True),
        (json.dumps({"output": "", "metadata": {"exit_code": 1}}), True),
        ([{"type": "input_text", "text": "Exit code: -1\n"}], True),
        ("apply_patch verification failed: no such line", True),
        ("Wall time: 1 seconds\nOutput:\naborted by user", False),
        ("Script failed\nWall time 0.1 seconds\nOutput:\n", True),
        (["Script completed\n", '{"chunk_id":"a","wall_time_seconds":1,"exit_code":2}'], True),
        (["Script completed\n", '{"chunk_id":"a","wall_time_seconds":1,"exit_code":0}'], False),
        (["Script completed\n", '{"exit_code":2}'], False),
    ],
)
def test_a_tool_fails_by_what_codex_says_and_not_by_what_it_prints(output, has_failed):
    assert column(calls_of(tool_run(output)), "flags") == [["error"] * has_failed]


@pytest.mark.parametrize(
    "output",
    [
        "exec command rejected by user",
        "aborted by user after 3.0s",
        "Wall time: 3.0 seconds\naborted by user",
    ],
)
def test_a_tool_that_a_person_declined_or_stopped_has_no_record(output):
    run = run_import(tool_run(output), "--allow-empty")
    assert not run.stdout
    assert "1 tool call that" in run.stderr


@pytest.mark.parametrize(
    ("info", "flags"),
    [
        ({"http_connection_failed": {"http_status_code": None}}, ["error", "provider_error"]),
        ("context_window_exceeded", ["error"]),
    ],
)
def test_a_turn_that_fails_is_a_failed_call(info, flags):
    error = {"message": "No.", "codex_error_info": info}
    ending = line(5, "event_msg", type="task_complete", turn_id="turn", error=error)
    (record,) = calls_of([meta(0, "thread"), line(1, "turn_context", model="gpt"), ending])
    assert (record["flags"], record["model"]) == (flags, "gpt")


def test_the_agent_may_be_the_project():
    assert column(calls_of(tool_run(""), "--agent-from=cwd"), "agent") == ["shop"]


@pytest.mark.parametrize(
    ("event", "flags"),
    [
        ({"type": "mcp_tool_call_end", "result": {"Ok": {"isError": True}}}, [["error"]]),
        ({"type": "mcp_tool_call_end", "result": {"Ok": {"isError": False}}}, [[]]),
        ({"type": "mcp_tool_call_end", "result": {"Err": "timed out"}}, [["error"]]),
        ({"type": "mcp_tool_call_end", "result": {"Err": "user rejected MCP tool call"}}, []),
        ({"type": "patch_apply_end", "success": False}, [["error"]]),
        ({"type": "exec_command_end", "exit_code": 1}, [["error"]]),
        ({"type": "item_completed", "item": {"id": "a", "result": {"isError": True}}}, [["error"]]),
        ({"type": "item_completed", "item": {"id": "a", "status": "declined"}}, []),
        ({"type": "item_completed", "item": {"id": "other", "status": "failed"}}, [[]]),
    ],
)
def test_only_an_event_may_tell_how_a_tool_ended(event, flags):
    lines = [*tool_run("Output:\n"), line(2, "event_msg", call_id="a", **event)]
    assert column(calls_of(lines, "--allow-empty"), "flags") == flags


def script(ms, name, *inner, tool="exec", output="Script completed\n"):
    ends = [{"id": each, "status": status} for each, status in inner]
    return [
        line(ms, "response_item", type="custom_tool_call", call_id=name, name=tool, input=""),
        *(line(ms + 1, "event_msg", type="item_completed", item=end) for end in ends),
        line(ms + 2, "response_item", type="custom_tool_call_output", call_id=name, output=output),
    ]


def test_a_script_fails_with_a_command_of_its_own():
    lines = [
        *script(10, "a", ("exec-1", "completed"), ("exec-2", "failed")),
        *script(20, "b", ("exec-3", "completed")),
        *script(30, "stopped", tool="shell", output="aborted by user"),
        *script(40, "c", ("stopped", "failed"), ("a", "failed")),
        *script(50, "d", ("exec-4", "failed"), tool="wait"),
    ]
    assert column(calls_of([meta(0, "thread"), *lines]), "flags") == [["error"], [], [], ["error"]]


@pytest.mark.parametrize(("execution", "tools"), [("client", ["tool_search"]), ("server", [])])
def test_a_search_for_tools_is_a_tool_call_if_codex_runs_it(execution, tools):
    search = {"call_id": "a", "execution": execution}
    lines = [
        meta(0, "thread"),
        line(1, "response_item", type="tool_search_call", arguments={"query": "stock"}, **search),
        line(2, "response_item", type="tool_search_output", tools=[], **search),
    ]
    assert column(calls_of(lines, "--allow-empty"), "tool") == tools


def message(ms, role, text="Hello"):
    return line(ms, "response_item", type="message", role=role, content=text)


def turn_id(name):
    return name.rjust(36, "0")


def turn(ms, name, total=100, ending="task_complete", root=None, **end):
    """A turn of two seconds with one call. `ending` may be None."""
    own = turn_id(name)
    lines = [
        line(ms, "event_msg", type="task_started", turn_id=own, root_turn_id=turn_id(root or name)),
        line(ms, "turn_context", model="gpt"),
        message(ms + 1, "user"),
        message(ms + 1000, "assistant", name),
        token_count(ms + 1001, total, 100),
        line(ms + 2000, "event_msg", type=ending, turn_id=own, **end),
    ]
    return lines if ending else lines[:-1]


def subagent(ms, name):
    return meta(ms, name, source={"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}})


def copied(ms, lines):
    return [each | {"timestamp": moment(ms + n)} for n, each in enumerate(lines)]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (turn(1, "a"), ["completed"]),
        (turn(1, "a", ending=None), ["no_end"]),
        (turn(1, "a", ending=None) + turn(9000, "b", 200), ["no_end", "completed"]),
        (turn(1, "a") + turn(2001, "b", 200), ["completed", "completed"]),
        (turn(1, "a", ending="turn_aborted", reason="interrupted"), ["cancelled"]),
        (turn(1, "a", ending="turn_aborted", reason="budget_limited"), ["budget_limited"]),
        (turn(1, "a", error={"codex_error_info": "unauthorized"}), ["unauthorized"]),
        (turn(1, "a", error={"message": CANARY, "codex_error_info": CANARY}), ["api_error"]),
        (turn(1, "a", last_agent_message=None), ["completed"]),
        ([turn(1, "a", last_agent_message=None)[n] for n in (0, 1, 2, 5)], ["no_answer"]),
        ([turn(1, "a", last_agent_message=None)[n] for n in (0, 2, 5)], []),
    ],
)
def test_how_a_turn_ends(lines, expected):
    assert endings(runs_of([meta(0, "thread"), *lines])) == expected


def test_each_turn_of_a_capture_is_one_run():
    run = ecp("import", CAPTURES / "codex")
    expected = [*["completed"] * 4, "internal_server_error", "incomplete", *["completed"] * 2]
    assert endings(flat(run, "run")) == expected
    assert set(column(flat(run), "run_id")) == set(column(flat(run, "run"), "id"))
    assert CANARY not in run.output
    first = flat(run)[0]
    assert (first["response_model"], first["tokens_cached"]) == ("gpt-5.4-mini", 1024)


def test_a_version_that_marks_no_turns_has_no_runs():
    assert flat(ecp("import", CAPTURES / "codex-old"), "run") == []


def test_subagents_with_equal_counts_are_apart_and_work_for_their_parents_turn():
    parent = [meta(0, "parent"), *turn(1, "p", 500)]
    twins = [[subagent(100, name), *turn(101, name, root="p")] for name in "ab"]
    heir = [subagent(3000, "c"), *copied(3001, parent), *turn(3010, "c", 600, root="p")]
    lines = [*parent, *twins[0], *twins[1], *heir]
    (run,), calls = runs_of(lines), calls_of(lines)
    assert sorted(column(calls, "session_id")) == ["a", "b", "c", "parent"]
    assert len(set(column(calls, "id"))) == 4
    assert column(calls, "run_id") == [run["id"]] * 4


def test_a_fork_does_not_date_its_parents_calls_and_turns_anew(tmp_path):
    day, ledger = 86_400_000, tmp_path / "ledger.jsonl"
    parent = [meta(0, "parent"), *turn(1, "a"), *turn(5000, "b", 200)]
    other = [meta(18 * day, "other"), *turn(18 * day + 1, "c")]
    fork = [meta(20 * day, "fork", forked_from_id="parent"), *copied(20 * day + 90, parent)]
    fork += turn(20 * day + 6000, "d", 300)
    assert (len(calls_of(fork)), len(runs_of(fork))) == (1, 1)
    for night in (parent, other, fork):
        records = run_import(night).stdout
        assert ecp("summarize", "-", "--ledger", ledger, stdin=records).exit_code == 0
    assert sum(row["tokens_in"] for row in ecp_json("report", ledger)["rows"]) == 400


def test_copies_that_were_written_slowly_still_count_once():
    parent = [meta(0, "parent"), *turn(1, "a"), *turn(5000, "b", 200)]
    fork = [meta(9000, "fork", forked_from_id="parent"), *copied(9001, parent[:7])]
    lines = parent + fork + copied(9500, parent[7:])
    assert (calls_of(lines), runs_of(lines)) == (calls_of(parent), runs_of(parent))


def test_an_item_without_an_id_has_no_salt_and_so_no_hash():
    (call,) = calls_of(tool_run("4821"))
    assert call["no_content"] == ["input", "output"]
    assert call["in_hash"] == call["out_hash"] == hashed("")


def test_a_last_turn_that_may_go_on_is_counted_as_skipped(monkeypatch):
    set_clock(monkeypatch, 0)
    run = run_import([meta(0, "thread"), *turn(1, "a"), *turn(3000, "b", 200, ending=None)])
    assert endings(flat(run, "run")) == ["completed"]
    assert "1 run with no end yet" in run.stderr


@pytest.mark.parametrize(("provider", "has_cost"), [("openai", True), ("lmstudio", False)])
def test_a_local_model_has_no_price(provider, has_cost):
    lines = [meta(0, "thread", model_provider=provider), line(1, "turn_context", model="gpt-5")]
    (call,) = calls_of([*lines, token_count(5, 100, 100)], "--estimate-cost")
    assert ("cost_usd" in call) == has_cost
