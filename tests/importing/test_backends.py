"""An export of a backend gives what the same traces give in OTLP.

The files of Jaeger 1.31 and Phoenix 20 are what those servers gave back. The others are made here
from the captures, in the shapes that Tempo and Langfuse document.
"""

import json
import re
from datetime import UTC, datetime

import pytest

import ecp_tools
from tests.importing.traces import CANARY, CAPTURES, RUNS, column, imported, moment, run_import
from tests.support import START, ecp, ecp_json, loads, write

EXPORTS = RUNS.with_name("backends")
ORIGINALS = [RUNS / f"{name}.jsonl" for name in ("oai-evalbad", "oai-http503", "pyd-maxturns")]
REQUESTS = [json.loads(path.read_text("utf-8")) for path in ORIGINALS]
COMPARED = (
    *("id", "ts", "agent", "action", "type", "outcome", "reason", "name", "value", "flags", "tool"),
    *("model", "tokens_in", "tokens_out", "tokens_cached", "cost_usd", "session_id", "run_id"),
    *("trace_id", "response_id", "import_revision"),
)
CONTENT = {
    "input": ("input.value", "gen_ai.tool.call.arguments", "langfuse.observation.input"),
    "output": (
        *("output.value", "gen_ai.output.messages", "gen_ai.tool.call.result"),
        "langfuse.observation.output",
    ),
}


def facts(paths):
    records = [each | each["meta"] for each in ecp_tools.import_records(paths)]
    return {each["id"]: [each.get(field) for field in COMPARED] for each in records}


def plain(pairs):
    values = {pair["key"]: next(iter(pair["value"].items())) for pair in pairs}
    return {
        key: json.dumps([each["stringValue"] for each in value["values"]])
        if kind == "arrayValue"
        else str(value)
        for key, (kind, value) in values.items()
    }


def observations(requests):
    """Take the content out of the attributes, and keep the rest as text, as Langfuse does."""
    for data in (each for request in requests for each in request["resourceSpans"]):
        for scope, span in ((s["scope"], span) for s in data["scopeSpans"] for span in s["spans"]):
            stated, status = plain(span.get("attributes", ())), span.get("status", {})
            row = {
                side: next((stated.pop(key) for key in keys if key in stated), None)
                for side, keys in CONTENT.items()
            }
            own = {k.removeprefix("langfuse.observation."): v for k, v in stated.items()}
            is_tool = "tool.name" in stated or "gen_ai.tool.name" in stated
            metadata = {"resourceAttributes": plain(data["resource"]["attributes"]), "scope": scope}
            if scope["name"] != "langfuse-sdk":
                metadata["attributes"] = stated
            for side in ("start", "end"):
                ms = int(span[f"{side}TimeUnixNano"]) // 10**6
                row[f"{side}Time"] = datetime.fromtimestamp(ms / 1000, UTC).isoformat()
            yield row | {
                "id": span["spanId"],
                "traceId": span["traceId"],
                "parentObservationId": span.get("parentSpanId"),
                "type": own.get("type", "tool" if is_tool else "span").upper(),
                "name": span["name"],
                "level": "ERROR" if status.get("code") == 2 else "DEFAULT",
                "statusMessage": status.get("message"),
                "sessionId": stated.get("session.id"),
                "model": own.get("model.name"),
                "usageDetails": json.loads(own.get("usage_details", "{}")),
                "costDetails": json.loads(own.get("cost_details", "{}")),
                "metadata": metadata | {"finish_reason": own.get("metadata.finish_reason")},
            }


def scheduled(row):
    renamed = {re.sub("[A-Z]", r"_\g<0>", key).lower(): value for key, value in row.items()}
    times = {key: renamed[key][:-6].replace("T", " ") for key in ("start_time", "end_time")}
    return renamed | times | {"provided_model_name": renamed.pop("model"), "model": None}


def downloaded(rows):
    rows = [row | {"metadata": json.dumps(row["metadata"])} for row in rows]
    return [{"trace": {"id": rows[0]["traceId"], "observations": rows}, "observations": rows}]


LANGFUSE_FORMS = {
    "download": downloaded,
    "pages": lambda rows: [{"data": part, "meta": {}} for part in (rows[:5], rows[5:], [])],
    "scheduled": lambda rows: list(map(scheduled, rows)),
}
TEMPO_FORMS = {
    "batches": lambda request: {"batches": request["resourceSpans"]},
    "version 2": lambda request: {"trace": request, "metrics": {}},
    "Jaeger's version 3": lambda request: {"result": request},
    "Grafana": lambda request: json.loads(
        json.dumps({"batches": request["resourceSpans"]})
        .replace('"scopeSpans"', '"instrumentationLibrarySpans"')
        .replace('"scope"', '"instrumentationLibrary"')
    ),
}


def assert_is_the_same(path, originals, tmp_path):
    assert facts(path) == facts(originals) == facts([path, *originals])
    assert CANARY not in ecp("import", path).output
    for road in ([path], originals):
        ecp_tools.summarize(road, ledger=tmp_path / "direct.jsonl")
        ecp_tools.summarize(ecp_tools.import_records(road), ledger=tmp_path / "piped.jsonl")
    expected = ecp_json("report", *originals)["rows"]
    for name in ("direct.jsonl", "piped.jsonl"):
        rows = ecp_json("report", tmp_path / name)["rows"]
        for key in ("records", "runs", "tokens_in"):
            assert column(rows, key) == column(expected, key)


@pytest.mark.usefixtures("after_the_captures")
class TestTheSameAsOtlp:
    @pytest.mark.parametrize("name", ["jaeger.json", "phoenix.json", "phoenix-data-frame.jsonl"])
    def test_a_real_export(self, name, tmp_path):
        assert_is_the_same(EXPORTS / name, ORIGINALS, tmp_path)

    def test_the_spans_of_phoenix_one_a_line(self, tmp_path):
        spans = json.loads((EXPORTS / "phoenix.json").read_text("utf-8"))["data"]
        assert facts(write(tmp_path / "spans.jsonl", spans)) == facts(ORIGINALS)

    @pytest.mark.parametrize("form", TEMPO_FORMS)
    def test_tempo(self, form, tmp_path):
        path = write(tmp_path / "export.json", map(TEMPO_FORMS[form], REQUESTS))
        assert ecp("import", path).stdout == ecp("import", *ORIGINALS).stdout
        assert ecp("summarize", path).stdout == ecp("summarize", *ORIGINALS).stdout

    @pytest.mark.parametrize("form", LANGFUSE_FORMS)
    def test_langfuse(self, form, tmp_path):
        originals = [*ORIGINALS, CAPTURES / "langfuse" / "traces.jsonl"]
        rows = list(observations(each for path in originals for each in loads(path.read_text())))
        path = write(tmp_path / "export.jsonl", LANGFUSE_FORMS[form](rows))
        assert_is_the_same(path, originals, tmp_path)


@pytest.mark.usefixtures("after_the_captures")
@pytest.mark.parametrize("step", [1, -1])
def test_an_annotation_finds_its_run_by_the_id_of_a_span_alone(tmp_path, step):
    ledger, annotations = tmp_path / "ledger.jsonl", EXPORTS / "phoenix-annotations.jsonl"
    for paths in ([EXPORTS / "phoenix.json", *ORIGINALS], [annotations])[::step]:
        result = ecp_tools.summarize(paths, ledger=ledger)
    assert result.not_counted.untied_scores == 0
    assert len(ecp_tools.import_records(annotations)) == 4
    assert '"correctness"' in ledger.read_text()
    assert CANARY not in ecp("import", annotations).output


def test_an_annotation_of_a_chain_without_a_run_finds_its_last_call():
    def phoenix(name, kind, ms, parent=None):
        context = {"trace_id": "ab" * 16, "span_id": name * 16}
        times = {"start_time": moment(ms), "end_time": moment(ms + 5)}
        return {
            "context": context,
            "span_kind": kind,
            "parent_id": parent,
            "status_code": "OK",
        } | times

    children = [("a", "RETRIEVER"), ("b", "LLM"), ("c", "LLM")]
    spans = [phoenix(name, kind, 9 * n, "0" * 16) for n, (name, kind) in enumerate(children)]
    spans.append(phoenix("0", "CHAIN", 0))
    first, last = imported(spans)
    for name, call in {"0": last, "a": last, "b": first}.items():
        annotation = {"span_id": name * 16, "name": "n", "annotator_kind": "LLM"}
        annotation |= {"result": {"score": 1}, "updated_at": moment(99)}
        assert imported([annotation], kind="score")[0]["record_id"] in call["merged_ids"]


SCORE = {"id": "s", "name": "helpful", "timestamp": moment(0), "comment": CANARY}


def test_a_score_of_langfuse_is_the_same_in_every_form():
    stated = SCORE | {"dataType": "BOOLEAN", "value": 1, "traceId": "t", "observationId": "o"}
    subject = {"kind": "observation", "id": "o", "traceId": "t"}
    forms = [
        {"data": [stated]},
        {"data": [SCORE | {"dataType": "BOOLEAN", "value": True, "subject": subject}]},
        SCORE | {"data_type": "BOOLEAN", "value": 1, "trace_id": "t", "observation_id": "o"},
        {"trace": {"id": "t", "scores": [stated]}, "observations": []},
    ]
    (output,) = {run_import([form]).stdout for form in forms}
    assert (json.loads(output)["value"], CANARY in output) == (1, False)
    corrected = stated | {"value": 0, "updatedAt": moment(9)}
    scores = imported([corrected, stated, stated | {"id": "other"}], kind="score")
    assert [(each["ts"], each["value"]) for each in scores] == [(START, 1), (START + 9, 0)]


@pytest.mark.parametrize(
    ("stated", "values"),
    [
        ({"value": 0, "stringValue": CANARY}, []),
        ({"value": 0, "stringValue": "poor", "configId": "c"}, [0]),
        ({"value": 0, "stringValue": "pass"}, [1]),
        ({"value": "fail"}, [0]),
        ({"value": "12", "dataType": "TEXT"}, []),
    ],
)
def test_a_category_of_langfuse_counts_only_with_a_number(stated, values):
    score = SCORE | {"dataType": "CATEGORICAL", "traceId": "t"} | stated
    assert column(imported([score], "--allow-empty", kind="score"), "value") == values


def test_an_observation_that_cannot_show_how_it_ended_is_no_success():
    core = {"id": "o", "traceId": "t", "type": "GENERATION", "startTime": moment(0)}
    assert "lacks the fields `basic`" in run_import([core]).stderr
    assert "1 call with no result yet" in run_import([core | {"level": "DEFAULT"}]).stderr
