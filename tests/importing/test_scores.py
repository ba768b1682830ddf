"""Scores in log records, in events and in attributes."""

import json

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData

import ecp_tools
from tests.importing.traces import (
    CANARY,
    RUNS,
    agent,
    chat,
    column,
    evaluation,
    hex_id,
    imported,
    moment,
    run_import,
    span,
)
from tests.support import DAY, START, ecp, ecp_json, write


def scores_of(documents):
    return imported(documents, "--allow-empty", kind="score")


def feedback(prefix="evaluations.0.evaluation", **fields):
    fields = {"name": "resolved", "score": 1, "explanation": CANARY} | fields
    return {f"{prefix}.{field}": value for field, value in fields.items()}


def test_a_log_record_names_its_run_with_or_without_the_trace():
    (run,) = (
        each for each in ecp_tools.import_records(RUNS / "pyd-evalbad.jsonl") if "outcome" in each
    )
    (score,) = ecp_tools.import_records(RUNS / "pyd-evalbad.logs.jsonl")
    assert (score["name"], score["value"], score["run_id"]) == ("Resolved", 0, run["id"])
    assert score in ecp_tools.import_records(RUNS)


def test_a_score_of_a_call_names_the_call():
    (call,) = imported([chat("call")])
    (score,) = scores_of([evaluation(0.5, {"gen_ai.response.id": "r"}, of="call")])
    assert (score["record_id"], score["response_id"]) == (call["id"], "r")


def test_protobuf_and_the_console_give_the_same_score():
    request = evaluation(0.25)
    (expected,) = scores_of([request])
    (record,) = request["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
    printed = {
        "body": CANARY,
        "severity_number": None,
        "attributes": {"gen_ai.evaluation.name": "resolved", "gen_ai.evaluation.score.value": 0.25},
        "observed_timestamp": moment(500),
        "trace_id": "0x" + record["traceId"],
        "span_id": "0x" + record["spanId"],
        "event_name": record["eventName"],
    }
    assert scores_of([printed]) == [expected]
    message = ParseDict(request, LogsData())
    (own,) = message.resource_logs[0].scope_logs[0].log_records
    own.trace_id, own.span_id = (bytes.fromhex(record[key]) for key in ("traceId", "spanId"))
    assert (
        ecp("import", "-", stdin=message.SerializeToString()).stdout == run_import([request]).stdout
    )


def test_a_correction_replaces_a_score_and_another_judge_adds_one():
    first, corrected = evaluation(1), evaluation(0, ms=DAY)
    assert column(scores_of([first]), "id") == column(scores_of([corrected]), "id")
    assert [(each["ts"], each["value"]) for each in scores_of([corrected, first])] == [
        (START + DAY, 0)
    ]
    source = {"gen_ai.evaluation.evaluator.source": json.dumps({"name": "Other"})}
    others = [evaluation(1, source), evaluation(1, {"user.id": "b"}), evaluation(1, trace="next")]
    assert len(scores_of([first, *others])) == 4


@pytest.mark.parametrize(
    ("value", "label", "expected"),
    [
        (None, "pass", (1, "pass")),
        (None, "FAIL", (0, "fail")),
        (0.8, "pass", (0.8, "pass")),
        (-3, CANARY, (-3, None)),
        (True, None, (1, None)),
    ],
)
def test_only_pass_and_fail_are_kept_as_labels(value, label, expected):
    (score,) = scores_of([evaluation(value, {"gen_ai.evaluation.score.label": label})])
    assert (score["value"], score.get("label")) == expected


@pytest.mark.parametrize(
    "values",
    [
        {"gen_ai.evaluation.score.value": None, "gen_ai.evaluation.score.label": CANARY},
        {"gen_ai.evaluation.score.value": "NaN"},
        {"gen_ai.evaluation.score.value": 1e300},
        {"gen_ai.evaluation.name": None},
        {"error.type": "Timeout"},
    ],
    ids=str,
)
def test_a_score_that_cannot_be_read_is_counted(values):
    run = run_import([chat("call"), evaluation(1, values)], "--quiet")
    assert "skipped 1 score without a name, a number or a time" in run.stderr
    assert '"score"' not in run.stdout


def test_an_event_of_a_span_is_the_same_score_as_its_log_record():
    stated = {"gen_ai.evaluation.name": "resolved", "gen_ai.evaluation.score.value": 1}
    carried = agent("bot", events=[("gen_ai.evaluation.result", stated)])
    assert column(scores_of([carried]), "id") == column(scores_of([evaluation(1)]), "id")


def test_attributes_judge_their_span_its_trace_or_its_session():
    values = {"session.id": "ticket"} | feedback()
    values |= feedback("trace.annotations.0.annotation", name="of the trace")
    values |= feedback("session.evaluations.0.evaluation", name="of the session")
    scores = {each["name"]: each for each in scores_of([agent("bot", values)])}
    references = {"run_id", "trace_id", "session_id"}
    assert {name: sorted(references & score.keys()) for name, score in scores.items()} == {
        "resolved": ["run_id", "session_id", "trace_id"],
        "of the trace": ["session_id", "trace_id"],
        "of the session": ["session_id"],
    }


def test_a_later_span_judges_the_span_that_it_links_and_never_its_parent():
    (run,) = imported([agent("bot")], kind="run")
    values = {"openinference.span.kind": "EVALUATOR"} | feedback()
    (linked,) = scores_of([span("judge", values, trace="later", links=[("trace", "bot")])])
    assert (linked["run_id"], linked["trace_id"]) == (run["id"], hex_id("trace", 32))
    (child,) = scores_of([span("judge", values, parent="bot")])
    assert child["run_id"] != run["id"]
    (own,) = scores_of([agent("bot", feedback(), links=[("queue", "message")])])
    assert own["run_id"] == run["id"]


def test_a_result_in_both_forms_is_one_score_and_two_results_are_two():
    assert len(scores_of([agent("bot", feedback() | feedback("annotations.0.annotation"))])) == 1
    assert len(scores_of([agent("bot", feedback() | feedback("evaluations.1.evaluation"))])) == 2


def test_scores_hold_no_content_and_are_sound():
    run = run_import([agent("bot", feedback(label=CANARY, identifier=CANARY)), evaluation(1)])
    assert CANARY not in run.output
    assert ecp_json("validate", "-", "--strict", stdin=run.stdout)["rules"] == {}


def test_an_address_is_hashed_alike_in_calls_runs_and_scores():
    address = {"gen_ai.conversation.id": "pat@example.com"}
    documents = [agent("bot", address), chat("call", address, trace="next"), evaluation(1, address)]
    kinds = [imported(documents, kind=kind) for kind in (None, "run", "score")]
    assert len({records[0]["session_id"] for records in kinds}) == 1
    assert "example.com" not in run_import(documents).output


def test_a_file_of_scores_alone_is_input_for_a_ledger(tmp_path):
    ledger = ("--ledger", tmp_path / "ledger.jsonl")
    for name, documents in {"spans": [agent("bot")], "scores": [evaluation(1)]}.items():
        run = ecp("summarize", write(tmp_path / f"{name}.jsonl", documents), *ledger)
        assert run.exit_code == 0, run.stderr
    assert '"resolved"' in ledger[1].read_text()
