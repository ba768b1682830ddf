"""What spans mean together, in traces that the captures do not have."""

import pytest

from tests.importing.traces import agent, chat, column, imported, run_import, span, tool
from tests.support import loads

FAILURE = "Error code: 500 - no"


def test_parallel_calls_with_equal_tokens_stay_apart():
    calls = [chat(f"call {n}", parent="bot", ms=(n, 100 - n)) for n in range(5)]
    assert len(imported([agent("bot"), *calls])) == 5


def test_parallel_failures_stay_apart():
    calls = [chat(f"call {n}", trace=n, ms=(n, 100 - n), error=FAILURE) for n in range(5)]
    assert column(imported(calls), "flags") == [["error", "provider_error"]] * 5


@pytest.mark.parametrize("error", [None, FAILURE])
def test_parallel_calls_that_are_traced_twice_count_once_each(error):
    # The first inner span fits into both outer ones, and the second only into the longer.
    times = {"outer 1": (0, 900), "outer 2": (10, 500), "inner 1": (20, 490), "inner 2": (30, 890)}
    spans = [chat(n, trace=n, ms=ms, scope=n[:5], error=error) for n, ms in times.items()]
    assert column(imported(spans), "latency_ms") == [900, 490]


@pytest.mark.parametrize(
    "other",
    [
        {"ms": (50, 300)},
        {"tokens": (100, 11)},
        {"response": "second"},
        {"error": FAILURE},
        {"values": {"gen_ai.request.model": "gpt-4o-mini"}},
        {"values": {"session.id": "another"}},
        {"resource": {"service.instance.id": "another"}},
    ],
    ids=str,
)
def test_calls_of_two_instrumentations_pair_only_if_all_fits(other):
    outer = chat("outer", {"session.id": "own"}, response="first")
    inner = {"trace": "another", "scope": "sdk", "ms": (10, 90)}
    assert len(imported([outer, chat("inner", **inner)])) == 1
    assert len(imported([outer, chat("inner", **inner | other)])) == 2


@pytest.mark.parametrize("tokens", [(None, (100, 10)), ((100, 10), None)])
def test_siblings_pair_although_one_of_them_lacks_tokens(tokens):
    outer = chat("outer", parent="bot", tokens=tokens[0])
    inner = chat("inner", parent="bot", tokens=tokens[1], scope="sdk", ms=(10, 90))
    assert column(imported([outer, inner]), "tokens_in") == [100]


def test_a_response_id_that_a_cache_repeats_loses_no_call():
    calls = [chat(f"call {n}", trace=n // 2, response="same", ms=(n, n + 50)) for n in range(4)]
    assert len(set(column(imported(calls), "id"))) == 4


def test_a_call_is_traced_three_times_through_a_gateway():
    spans = [
        chat("client", {"operation.cost": 0.5}, response="gateway's", scope="framework"),
        span("POST", parent="client", ms=(1, 99)),
        chat("gateway", parent="POST", response="gateway's", ms=(2, 98), scope="gateway"),
        chat("sdk", {"http.request.resend_count": 1}, parent="gateway", response="own", ms=(3, 97)),
    ]
    (record,) = imported(spans)
    assert (record["cost_usd"], record["tokens_in"], record["flags"]) == (0.5, 100, ["retried"])
    assert record["source"] == "framework 1.0"


def test_a_span_around_several_calls_is_only_their_parent():
    calls = [chat(f"call {n}", parent="both", ms=(n * 50, n * 50 + 40)) for n in range(2)]
    records = imported([chat("both", tokens=(200, 20), error=FAILURE), *calls])
    assert [(each["tokens_in"], each["flags"]) for each in records] == [(100, [])] * 2


def test_a_call_that_is_made_while_another_streams_is_its_own():
    other = chat("other", parent="stream", response="b", tokens=(7, 7), ms=(10, 20))
    assert column(imported([chat("stream", response="a"), other]), "tokens_in") == [100, 7]


def test_a_sub_agent_inside_a_tool_has_its_own_calls_name_and_version():
    spans = [
        agent("boss", {"gen_ai.agent.version": "2", "gen_ai.conversation.id": "ticket"}),
        chat("outer", parent="boss"),
        tool("delegate", parent="outer", ms=(10, 90)),
        agent("helper", parent="delegate", ms=(20, 80)),
        chat("inner", parent="helper", ms=(30, 70), resource={"service.version": "9"}),
    ]
    assert [(each["agent"], each["version"], each["session_id"]) for each in imported(spans)] == [
        ("boss", "2", "ticket"),
        ("boss", "2", "ticket"),
        ("helper", "9", "ticket"),
    ]


def test_a_parent_does_not_pass_on_its_failure():
    run = run_import([agent("bot", error=FAILURE), chat("call", parent="bot")])
    assert '"flags":[]' in run.stdout
    assert '"outcome":"failed"' in run.stdout


def test_a_failure_and_then_another_request_are_two_calls():
    first = chat("first", parent="bot", error=FAILURE)
    records = imported([agent("bot"), first, chat("second", parent="bot", ms=(200, 300))])
    assert column(records, "flags") == [["error", "provider_error"], []]


@pytest.mark.parametrize(
    ("last_error", "flags"), [(None, ["retried"]), (FAILURE, ["error", "provider_error"])]
)
def test_the_attempts_of_a_step_are_one_call(last_error, flags):
    step = span("step", {"gen_ai.operation.name": "agent_step"}, ms=(0, 500))
    attempts = [
        chat(f"attempt {n}", parent="step", ms=(200 * n, 200 * n + 100), error=error)
        for n, error in enumerate([FAILURE, FAILURE, last_error])
    ]
    (record,) = imported([step, *attempts])
    assert (record["flags"], record["latency_ms"]) == (flags, 500)


def test_a_failed_http_request_under_a_call_is_evidence_of_a_retry():
    refused = {"http.request.method": "POST", "http.response.status_code": 429}
    (record,) = imported([chat("call"), span("POST", refused, parent="call")])
    assert record["flags"] == ["retried"]


def test_a_tool_that_two_instrumentations_trace_runs_once():
    spans = [tool("outer"), tool("inner", parent="outer", scope="mcp", error="no", ms=(1, 99))]
    assert column(imported(spans), "flags") == [["error"]]


@pytest.mark.parametrize("inner", [{}, {"values": {"gen_ai.tool.name": "other"}, "scope": "mcp"}])
def test_a_tool_that_runs_a_tool_is_two(inner):
    assert len(imported([tool("outer"), tool("inner", parent="outer", **inner)])) == 2


def test_a_tool_is_never_the_provider():
    assert column(imported([tool("fetch", error=FAILURE)]), "flags") == [["error"]]


def test_a_loop_of_parents_and_a_very_deep_trace_lose_no_call():
    loop = [span("a", parent="b"), span("b", parent="a"), chat("call", parent="a")]
    deep = [span(f"level {n}", parent=f"level {n + 1}") for n in range(3000)]
    spans = [*loop, *deep, agent("level 3000"), chat("deep", parent="level 0", ms=(1, 2))]
    assert column(imported(spans), "agent") == ["shop", "level 3000"]


def test_what_is_no_call_is_counted_by_its_reason():
    others = [span(name, {"gen_ai.operation.name": name}) for name in ("embeddings", "dream")]
    run = run_import([chat("call"), span("SELECT"), *others], "--quiet")
    assert run.stderr.endswith(
        "skipped 1 other span, 1 embedding request (counted only as spending), "
        "1 span of an unknown GenAI operation\n"
    )


@pytest.mark.parametrize("scope", ["gen_ai", "own tracer"])
@pytest.mark.parametrize("operation", ["agent_step", "invoke_agent", "chat", None])
def test_no_kind_of_parent_changes_a_calls_id_by_arriving(scope, operation):
    call = chat("call", {"gen_ai.input.messages": "Hi"}, parent="late", response="r", scope=scope)
    parent = span("late", {"gen_ai.operation.name": operation}, ms=(0, 200))
    (alone,), (joined,) = imported([call]), imported([call, parent])
    assert alone["id"] == joined["id"]
    assert alone["import_revision"] < joined["import_revision"]


@pytest.mark.parametrize("has_inner_success", [False, True])
def test_a_fallback_within_a_call_is_a_retry(has_inner_success):
    answered = {"gen_ai.response.finish_reasons": ["stop"]}
    other_model = {"gen_ai.request.model": "first choice"}
    failure = chat("attempt", other_model, parent="call", ms=(1, 40), error=FAILURE)
    success = chat("success", parent="call", ms=(50, 99), scope="sdk")
    (early,) = imported([failure])
    (record,) = imported([failure, *[success] * has_inner_success, chat("call", answered)])
    assert (record["model"], record["flags"], record["latency_ms"]) == ("gpt-4o", ["retried"], 100)
    assert record["id"] == early["id"]


def test_a_failure_beside_a_success_under_one_span_stays_a_failure():
    failure = chat("failure", parent="both", ms=(1, 80), error=FAILURE)
    records = imported([chat("both"), failure, chat("success", parent="both", ms=(2, 90))])
    assert column(records, "flags") == [["error", "provider_error"], []]


@pytest.mark.parametrize(
    "pause",
    [
        {"values": {"pydantic_ai.tool.deferral.name": "ApprovalRequired"}},
        {"values": {"error.type": "GraphInterrupt"}, "error": "wait"},
        {"events": [("exception", {"exception.type": "langgraph.errors.GraphInterrupt"})]},
    ],
)
def test_a_tool_that_waits_for_a_person_runs_once(pause):
    run = run_import([tool("asked", **pause), tool("resumed", trace="later", ms=(500, 600))])
    assert [each["meta"]["flags"] for each in loads(run.stdout)] == [[]]
    assert "skipped 1 pause of a tool for a person" in run.stderr


def test_a_stream_that_the_application_stops_reading_has_not_failed():
    stopped = chat("outer", {"error.type": "GeneratorExit"}, error="")
    inner = chat("inner", trace="another", scope="sdk", tokens=None, ms=(1, 90))
    assert column(imported([stopped, inner]), "flags") == [[]]


def test_without_scopes_only_the_attributes_tell_instrumentations_apart():
    names = ("toxicity", "tone", "relevance")
    spans = [chat(name, scope="", ms=(n, 100 - n)) for n, name in enumerate(names)]
    own_span = chat("create", {"url.full": "http://localhost"}, scope="", ms=(5, 90))
    assert len(imported(spans)) == len(imported([*spans, own_span])) == 3


def test_a_langchain_sub_agent_is_named_by_its_own_property():
    own = {"traceloop.association.properties.lc_agent_name": "inner"}
    assert column(imported([agent("outer"), chat("call", own, parent="outer")]), "agent") == [
        "inner"
    ]


def merged_ids_match_the_parts(spans):
    """Say whether the one record of some spans lists just the ids that the others have alone."""
    (whole,) = imported(spans)
    alone = {record["id"] for each in spans for record in imported([each], "--allow-empty")}
    return {whole["id"], *whole["merged_ids"]} == alone and whole["id"] not in whole["merged_ids"]


def test_a_call_of_several_spans_lists_the_ids_that_they_would_have_alone():
    failed = chat("first", parent="step", ms=(0, 40), error="HTTP 503")
    retry = chat("second", parent="step", ms=(50, 90), response="r1")
    assert merged_ids_match_the_parts([failed, retry, chat("step", response="r1")])
    assert merged_ids_match_the_parts([chat("a"), chat("b", trace="other", scope="second")])
    assert "merged_ids" not in imported([retry])[0]


def test_a_span_that_only_wraps_calls_is_listed_by_the_last_of_them():
    wrapper = chat("wrapper", tokens=(200, 20))
    calls = [chat("a", parent="wrapper", ms=(0, 40)), chat("b", parent="wrapper", ms=(50, 90))]
    assert column(imported([*calls, wrapper]), "merged_ids") == [
        None,
        [imported([wrapper])[0]["id"]],
    ]


def test_no_call_lists_the_id_of_another_whose_response_has_the_same_id():
    spans = [
        chat("cached", ms=(0, 10), response="same"),
        chat("outer", ms=(20, 90), response="same"),
        chat("inner", parent="outer", ms=(30, 80), response="same", scope="second"),
    ]
    first, second = imported(spans)
    assert first["id"] not in [second["id"], *second["merged_ids"]]
