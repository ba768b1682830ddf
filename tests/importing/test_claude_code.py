"""Transcripts of kinds that the captures do not have."""

import json
from hashlib import sha256

import pytest

from tests.importing.coding_agents import calls_of, endings, flat, runs_of, spending_of
from tests.importing.traces import CANARY, CAPTURES, column, moment, run_import, set_clock
from tests.support import ecp, loads, write


def linked(*lines, **shared):
    """Lines a second apart, each after the one before."""
    common = {"sessionId": "session", "version": "2.1.0", "cwd": "/home/user/my.shop"} | shared
    return [
        common
        | {"uuid": f"line {n}", "parentUuid": f"line {n - 1}", "timestamp": moment(1000 * n)}
        | line
        for n, line in enumerate(lines)
    ]


def prompt(text="Hello"):
    return {"type": "user", "message": {"role": "user", "content": text}}


def answer(name, tokens_out=10, stop="end_turn", uses=None, **more):
    block = (
        {"type": "tool_use", "id": uses, "name": "Bash", "input": {}}
        if uses
        else {"type": "text", "text": name}
    )
    usage = {"input_tokens": 100, "output_tokens": tokens_out} | more.pop("usage", {})
    message = {"id": name, "model": "claude-haiku-4-5", "content": [block], "usage": usage}
    return {"type": "assistant", "message": message | {"stop_reason": stop}} | more


def result(use, text="done", failed=False):
    block = {"type": "tool_result", "tool_use_id": use, "content": text, "is_error": failed}
    return prompt([block])


def synthetic(text, **more):
    message = {"id": text, "model": "<synthetic>", "content": [{"type": "text", "text": text}]}
    return {"type": "assistant", "message": message} | more


def test_a_message_counts_the_tokens_of_its_last_line():
    lines = linked(prompt(), answer("m", 1, None), answer("m", 1, None), answer("m", 260))
    (early,), (late,) = calls_of(lines[:3]), calls_of(lines)
    assert (late["tokens_in"], late["tokens_out"], late["latency_ms"]) == (100, 260, 3000)
    assert early["id"] == late["id"]
    assert early["import_revision"] < late["import_revision"]


def test_a_tool_that_a_person_declined_or_that_still_runs_has_no_record(monkeypatch):
    set_clock(monkeypatch, 0)
    declined = result("a", "The user doesn't want to proceed with this tool use.", failed=True)
    run = run_import(linked(prompt(), answer("1", uses="a"), declined, answer("2", uses="b")))
    assert column(loads(run.stdout), "action") == ["llm_call"] * 2
    assert "1 tool call that" in run.stderr
    assert "1 call with no result yet, 1 run with no end yet" in run.stderr


def test_a_gateway_that_repeats_a_tools_id_loses_no_run():
    turns = [(answer(name, uses="call_0"), result("call_0")) for name in "12"]
    records = calls_of(linked(prompt(), *turns[0], *turns[1]))
    assert len(set(column(records, "id"))) == 4


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("API Error: Connection error.", ["error", "provider_error"]),
        ("Request timed out", ["error", "provider_error"]),
        ("Image was too large.", ["error"]),
    ],
)
def test_a_failed_call(text, flags):
    (record,) = calls_of(linked(prompt(), synthetic(text, isApiErrorMessage=True)))
    assert record["flags"] == flags
    assert "model" not in record


def test_a_made_up_answer_is_no_call_and_a_person_may_ask_for_a_warmup():
    lines = linked(prompt(), synthetic("No response requested."), prompt("Warmup"), answer("m"))
    assert column(calls_of(lines), "tokens_out") == [10]


def test_a_retry_that_has_not_ended_is_counted():
    retry = {"type": "system", "subtype": "api_error"}
    run = run_import(linked(prompt(), answer("m"), prompt(), retry, retry))
    assert run.stderr.endswith(", 1 call with no result yet\n")


def test_lines_that_link_in_a_loop_are_still_read():
    lines = linked({"type": "attachment"}, {"type": "attachment"}, answer("m"))
    lines[0]["parentUuid"] = "line 1"
    assert len(calls_of(lines)) == 1


def test_half_of_an_emoji_costs_no_call():
    assert len(calls_of(linked(prompt("cut \ud83d"), answer("m \ud83d")))) == 1


@pytest.mark.parametrize(
    ("folder", "cwd", "name"),
    [
        ("-home-user-my-shop", "/home/user/my.shop/src/app", "my.shop"),
        ("C--code-my-shop", r"C:\code\my.shop", "code/my.shop"),
    ],
)
def test_the_agent_is_the_projects_folder_wherever_it_has_gone(tmp_path, folder, cwd, name):
    log = write(tmp_path / folder / "session.jsonl", linked(prompt(), answer("m"), cwd=cwd))
    assert set(column(loads(ecp("import", log, "--agent-from=cwd").stdout), "agent")) == {name}


def test_the_agent_may_be_any_field_of_the_line():
    lines = linked(prompt(), answer("m"), gitBranch="main")
    assert column(calls_of(lines, "--agent-from=gitBranch"), "agent") == ["main"]


def test_a_cache_that_is_kept_for_an_hour_costs_more():
    def cost(**cache):
        usage = {"cache_creation_input_tokens": 1000, "cache_creation": cache}
        return calls_of(linked(answer("m", usage=usage)), "--estimate-cost")[0]["cost_usd"]

    assert cost(ephemeral_1h_input_tokens=1000) > cost(ephemeral_5m_input_tokens=1000)


@pytest.mark.parametrize(
    ("text", "marks"),
    [
        ("<tool_use_error>Sibling tool call errored</tool_use_error>", {}),
        ("<tool_use_error>Cancelled: parallel tool call Bash(ls) errored</tool_use_error>", {}),
        ("Permission to use Bash with command touch x has been denied.", {}),
        ("Claude requested permissions to use Bash, but you haven't granted it yet.", {}),
        ("A hook says no.", {"toolDenialKind": "permission-rule"}),
        ("Exit code 137", {"toolCallEnded": "stopped_during_run"}),
    ],
)
def test_a_tool_that_was_denied_or_cancelled_has_not_failed(text, marks):
    failure = [answer("1", uses="a"), result("a", "Exit code 2\nPermission denied", failed=True)]
    denial = [answer("2", uses="b"), result("b", text, failed=True) | marks]
    assert column(calls_of(linked(prompt(), *failure, *denial)), "flags") == [[], ["error"], []]


def test_tokens_that_a_messages_totals_leave_out_are_usage():
    iterations = [
        {"type": "message", "input_tokens": 100, "output_tokens": 10},
        {"type": "advisor_message", "input_tokens": 5000, "output_tokens": 700, "model": "opus"},
        {"type": "compaction", "input_tokens": 9000, "output_tokens": 300},
    ]
    block = answer("m", usage={"iterations": iterations})
    lines = linked(prompt(), block, block)
    assert column(calls_of(lines), "tokens_in") == [100]
    found = {(each["model"], each["tokens_in"], each["tokens_out"]) for each in spending_of(lines)}
    assert found == {("opus", 5000, 700), ("claude-haiku-4-5", 9000, 300)}
    assert column(spending_of(lines), "run_id") == column(runs_of(lines), "id") * 2


def test_fast_mode_does_not_get_the_usual_price():
    speeds = [answer(speed, usage={"speed": speed}) for speed in ("standard", "fast")]
    run = run_import(linked(prompt(), *speeds), "--estimate-cost")
    assert ["cost_usd" in each for each in flat(run)] == [True, False]
    assert "fast" in run.stderr


def of_subagent(lines, after_ms):
    return [
        line
        | {"uuid": f"sub {n}", "parentUuid": f"sub {n - 1}", "timestamp": moment(after_ms + n)}
        | {"agentId": "a1", "isSidechain": True}
        for n, line in enumerate(lines)
    ]


@pytest.mark.parametrize("keeps_uuids", [True, False])
def test_a_side_question_repeats_no_call(keeps_uuids):
    session = linked(prompt(), answer("m", requestId="first"))
    aside = linked(prompt(), answer("m", requestId="other"), prompt(), answer("n"))
    copies = aside if keeps_uuids else of_subagent(aside, 1000)
    lines = session + [line | {"agentId": "aside_question-1"} for line in copies]
    assert column(calls_of(lines), "response_id") == ["m", "n"]
    assert calls_of(lines)[0] == calls_of(session)[0]
    assert len(runs_of(lines)) == 1


def test_a_warmup_is_no_call_though_a_resume_has_changed_its_session():
    warmup = of_subagent(linked(prompt("Warmup"), answer("w"), version="2.0.76"), 0)
    warmup[0]["sessionId"] = "discarded"
    assert column(calls_of(linked(prompt(), answer("m")) + warmup), "response_id") == ["m"]


def test_two_answers_with_one_id_are_two_calls():
    other = answer("another text", requestId="other")
    other["message"]["id"] = "m"
    lines = linked(prompt(), answer("m")) + of_subagent(linked(prompt(), other), 5000)
    assert len(calls_of(lines)) == 2


def test_a_subagent_counts_once_from_lines_of_progress_and_from_its_own_file():
    own = of_subagent(linked(prompt(), answer("s", 20, uses="toolu_s"), result("toolu_s")), 1500)
    kept = ("type", "uuid", "timestamp", "message")
    progress = [
        {"type": "progress"}
        | {
            "data": {
                "type": "agent_progress",
                "agentId": "a1",
                "message": {k: line[k] for k in kept},
            }
        }
        for line in own
    ]
    session = linked(prompt(), answer("1", uses="toolu_1"), *progress, result("toolu_1"))
    relayed, both = calls_of(session), calls_of(session + own)
    assert sorted(column(relayed, "id")) == sorted(column(both, "id"))
    assert (len(both), sum(each.get("tokens_out", 0) for each in relayed)) == (4, 30)


def attachment(kind):
    return {"type": "attachment", "attachment": {"type": kind}}


WORK = [prompt(), answer("work", stop="tool_use", uses="a"), result("a")]
INTERRUPTION = prompt([{"type": "text", "text": "[Request interrupted by user]"}])
TURN_DURATION = {"type": "system", "subtype": "turn_duration"}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (WORK, ["no_end"]),
        (WORK[:2], ["no_end"]),
        ([*WORK[:2], result("a") | {"toolEndsTurn": True}, *WORK], ["completed", "no_end"]),
        ([*WORK[:2], result("a", "Structured output provided successfully")], ["completed"]),
        ([*WORK, attachment("hook_stopped_continuation")], ["completed"]),
        ([*WORK[:2], attachment("hook_deferred_tool")], ["completed"]),
        ([*WORK, answer("m")], ["completed"]),
        ([*WORK, answer("m", stop="tool_use")], ["no_end"]),
        ([*WORK, answer("m", stop=None)], ["completed"]),
        ([*WORK, answer("m", stop=None), prompt()], ["completed"]),
        ([*WORK, answer("m", stop=None), TURN_DURATION], ["completed"]),
        ([*WORK, answer("m", stop="max_tokens")], ["incomplete"]),
        ([*WORK, answer("m", stop="max_tokens"), prompt()], ["incomplete"]),
        ([*WORK, INTERRUPTION, synthetic("No response requested.")], ["cancelled"]),
        ([prompt(), INTERRUPTION], ["cancelled"]),
        ([*WORK, prompt(), answer("m")], ["cancelled", "completed"]),
        ([*WORK, attachment("max_turns_reached")], ["max_turns"]),
        ([prompt(), synthetic("No.", isApiErrorMessage=True, error="rate_limit")], ["rate_limit"]),
        ([prompt(), synthetic(CANARY, isApiErrorMessage=True, error=CANARY)], ["api_error"]),
        ([prompt("<command-name>/model</command-name>"), prompt(), answer("m")], ["completed"]),
        ([*WORK, prompt("A skill") | {"isMeta": True}, answer("m")], ["completed"]),
    ],
)
def test_how_a_turn_ends(lines, expected):
    assert endings(runs_of(linked(*lines))) == expected


def test_a_turn_goes_on_after_a_compaction():
    boundary = {"type": "system", "subtype": "compact_boundary", "parentUuid": None}
    lines = linked(*WORK, boundary, prompt("So far") | {"isCompactSummary": True}, answer("m"))
    (run,) = runs_of(lines)
    assert (run["duration_ms"], run["model"]) == (5000, "claude-haiku-4-5")
    assert column(calls_of(lines), "run_id") == [run["id"]] * 3


def test_a_subagent_in_the_background_stays_in_the_turn_that_started_it():
    session = linked(prompt(), answer("1"), prompt(), answer("2"))
    subagent = of_subagent(linked(prompt(), answer("s")), 500)
    subagent[1]["timestamp"] = moment(9000)
    first, second = column(runs_of(session + subagent), "id")
    calls = {each["response_id"]: each for each in calls_of(session + subagent)}
    assert [calls[name]["run_id"] for name in "1s2"] == [first, first, second]
    assert calls_of(subagent)[0]["import_revision"] < calls["s"]["import_revision"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("claude-code", [*["completed"] * 4, "server_error", *["completed"] * 4]),
        (
            "claude-code-old",
            [*["completed"] * 4, "api_error", *["incomplete"] * 2, *["completed"] * 2],
        ),
    ],
)
def test_each_turn_of_a_capture_is_one_run_despite_its_fork_and_its_subagent(name, expected):
    run = ecp("import", CAPTURES / name)
    assert endings(flat(run, "run")) == expected
    assert set(column(flat(run), "run_id")) == set(column(flat(run, "run"), "id"))
    assert CANARY not in run.output


def test_a_hash_can_be_checked_only_with_the_transcript():
    lines = linked(prompt("yes"), answer("m", uses="a"), result("a", "4821"))
    model, tool = calls_of(lines)
    for stated, salt, text in (
        (model["in_hash"], "line 0", b"yes"),
        (tool["in_hash"], "line 1", b"{}"),
        (tool["out_hash"], "line 2", b"4821"),
    ):
        salted = f"{salt}:{sha256(text).hexdigest()}"
        assert stated == "sha256:" + sha256(salted.encode()).hexdigest()
        assert salt not in json.dumps([model, tool])
