"""An alarm names its worst runs or sessions, and their ids lead to their traces."""

import json
import re
import shutil
from urllib.parse import unquote

import jsonschema
import pytest
from markdown_it import MarkdownIt

import ecp_tools
from ecp_tools.model.examples import FIGURES_OF_SCORES, FIGURES_OF_TOTALS
from ecp_tools.model.metrics import METRICS
from tests.analysis.fleet import ANY_AGE, Job, calls, tasks
from tests.reports.test_html import parsed, text

BEFORE, AFTER = range(20), range(20, 26)
TRACE_URL = "--trace-url=https://tracing.example.com/trace/{trace_id}"


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def traced(records, trace_id=lambda run_id: f"trace-{run_id}"):
    for each in (each for each in records if "meta" in each):
        each["meta"] = each["meta"] | {"trace_id": trace_id(each["meta"]["session_id"])}
    return records


def highest(records, alarm, figure, add_up=sum):
    """The three highest values among the runs of an alarm's days, and each run's value."""
    parts = {}
    for each in records:
        if each["ts"] >= alarm["after_days"]["first_day"] and (part := figure(each)) is not None:
            run_id = each.get("run_id") or each["meta"].get("run_id") or each["id"]
            parts.setdefault(run_id, []).append(part)
    values = {run_id: add_up(own) for run_id, own in parts.items()}
    return sorted(values.values(), reverse=True)[:3], values


def test_every_metric_has_examples():
    ranked = {*FIGURES_OF_TOTALS, *FIGURES_OF_SCORES, "unused"}
    assert {metric.ranked_by for metric in METRICS.values()} <= ranked


def test_amounts_name_the_highest_runs_by_their_own_metric(job):
    def steps(factor):
        return lambda rng: [
            {
                "model": "m",
                "cost_usd": factor * rng.randint(10, 20) / 1000,
                "tokens_in": factor * rng.randint(100, 200),
                "latency_ms": factor * rng.randint(500, 900),
            }
            for _ in range(factor * rng.randint(2, 3))
        ]

    records = tasks(BEFORE, steps=steps(1), duration_ms=1000)
    records += tasks(AFTER, steps=steps(3), duration_ms=4000)
    records[-20:] = [
        each | {"duration_ms": 9000} if "outcome" in each else each for each in records[-20:]
    ]
    alarms = job.open_alarms(traced(records))

    def meta(name):
        return lambda each: each["meta"].get(name)

    expected = {
        **dict.fromkeys(("cost", "run_cost", "spend"), (meta("cost_usd"), sum)),
        **dict.fromkeys(("latency", "latency_p95"), (meta("latency_ms"), max)),
        "tokens": (meta("tokens_in"), sum),
        "steps": (lambda each: "action" in each, sum),
        "run_duration": (lambda each: each.get("duration_ms"), max),
    }
    assert set(alarms) == set(expected)
    for metric, alarm in alarms.items():
        top, values = highest(records, alarm, *expected[metric])
        assert [each["value"] for each in alarm["examples"]] == pytest.approx(top), metric
        for each in alarm["examples"]:
            assert values[each["run_id"]] == pytest.approx(each["value"])
            assert each["trace_id"] == f"trace-{each['run_id']}"


def test_an_amount_of_one_tool_names_the_runs_in_which_that_tool_was_slowest(job):
    def steps(ms):
        return lambda rng: [
            {"model": "m", "latency_ms": rng.randint(4000, 5000)},
            {"tool": "search", "latency_ms": rng.randint(ms, 2 * ms)},
        ]

    records = tasks(BEFORE, steps=steps(100)) + tasks(AFTER, steps=steps(1500))
    alarm = job.open_alarms(records)["latency_p95"]
    top, _ = highest(
        records, alarm, lambda e: e["meta"]["latency_ms"] if "tool" in e["meta"] else 0
    )
    assert alarm["component"] == {"kind": "tool", "name": "search"}
    assert [each["value"] for each in alarm["examples"]] == top
    assert "95th percentile of latency of tool search" in job.run(None, "--format=html").stdout


def test_success_and_down_name_failed_runs_and_the_report_fits_its_schema(job):
    records = traced(tasks(BEFORE) + tasks(AFTER, failing=0.8))
    report = job.report(records)
    failed = {each["id"] for each in records if each.get("outcome") == "failed"}
    alarms = report["agents"][0]["alarms"]
    assert {each["metric"] for each in alarms} == {"success", "down"}
    for alarm in alarms:
        assert len({each["run_id"] for each in alarm["examples"]} & failed) == 3
    run_ids = [each["run_id"] for each in alarms[0]["examples"]]
    listed = "".join(f"\n    {each} (MaxTurns, trace trace-{each})" for each in run_ids)
    assert job.run(None, ANY_AGE).stdout.count(f"runs:{listed}\n") == 1
    for format_name in ("markdown", "slack", "github", "junit", "html"):
        assert f"trace-{run_ids[-1]}" in job.run(None, ANY_AGE, f"--format={format_name}").stdout
    schema = json.dumps(ecp_tools.schema("monitor-report"))
    closed = schema.replace('"required"', '"additionalProperties": false, "required"')
    jsonschema.validate(report, json.loads(closed))


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_score_names_the_runs_that_went_furthest_the_way_of_its_alarm(job, sign):
    records = tasks(BEFORE, scores=lambda rng: {"q": rng.uniform(4, 6)})
    records += tasks(AFTER, scores=lambda rng: {"q": rng.uniform(4, 6) + 3 * sign})
    alarm = job.open_alarms(records)["score:q"]
    top, _ = highest(records, alarm, lambda each: sign * each["value"] if "value" in each else None)
    assert [sign * each["value"] for each in alarm["examples"]] == top


def test_the_lines_offered_for_two_scores_are_one_table_that_closes_both_alarms(job):
    records = tasks(BEFORE, scores=lambda _: {"a b": 0.2, "c": 0.8})
    records += tasks(AFTER, scores=lambda _: {"a b": 0.7, "c": 0.3})
    (story,) = job.agents(records)["bot"]["stories"]
    _, offered = story["settings"].split("or start it:\n")
    job.add_settings(offered.replace("# ", ""))
    assert job.alarms() == []


@pytest.mark.parametrize("share", [0, 0.05])
def test_a_dropped_tool_names_runs_without_it(job, share):
    records = tasks(BEFORE, steps=lambda _: [{}, {"tool": "search"}])
    records += tasks(
        AFTER, steps=lambda rng: [{}, {"tool": "search"} if rng.random() < share else {}]
    )
    named = {each["run_id"] for each in job.open_alarms(records)["usage:search"]["examples"]}
    users = {each["meta"]["run_id"] for each in records if "tool" in each["meta"]}
    assert (len(named), named & users) == (3, set())


def test_a_silence_names_the_last_session(job):
    alarm = job.open_alarms(calls(range(20)) + calls(range(30), "other"))["silence"]
    assert [each["session_id"] for each in alarm["examples"]] == ["day-19"]


def test_a_session_is_named_with_its_dearest_trace_and_also_once_its_rows_are_gone(job):
    records = calls(BEFORE, cost_usd=0.01) + calls(AFTER, cost_usd=0.02)
    for each in records:
        each["meta"]["trace_id"] = each["id"]
    records[-50]["meta"]["cost_usd"] = 0.5
    from_rows = job.open_alarms(records)["cost"]["examples"]
    assert (from_rows[0]["session_id"], from_rows[0]["trace_id"]) == ("day-24", records[-50]["id"])
    shutil.rmtree(f"{job.ledger}.memory")
    from_lines = job.open_alarms()["cost"]["examples"]
    assert from_lines == [
        each | {"trace_id": None, "value": pytest.approx(each["value"])} for each in from_rows
    ]


def links(job, format_name):
    """Each link's address and text."""
    written = job.run(None, ANY_AGE, TRACE_URL, f"--format={format_name}").stdout
    if format_name == "slack":
        blocks = " ".join(each["text"]["text"] for each in json.loads(written)["blocks"])
        return re.findall(r"<([^|>]*)\|?([^>]*)>", blocks)
    page = parsed(
        written if format_name == "html" else f"<div>{MarkdownIt().render(written)}</div>"
    )
    return [(each.get("href"), text(each)) for each in page.iter("a")]


@pytest.mark.parametrize(
    ("trace_id", "is_linked"),
    [
        ("4bf92f3577b34da6", True),
        ('../x?a=b#c) [y](z) <!here>|"`&amp; %2e', True),
        ("..", False),
        ("a\nb\ud800", False),
        ("x" * 200, False),
    ],
    ids=range(5),
)
def test_an_id_stays_text_and_cannot_change_where_a_link_goes(job, trace_id, is_linked):
    job.run(traced(tasks([0], failing=1), lambda _: trace_id))
    for format_name in ("html", "markdown", "slack"):
        found = links(job, format_name)
        assert len(found) == 3 * is_linked
        for url, shown in found:
            last_part = re.fullmatch(r"https://tracing\.example\.com/trace/([\w%.-]+)", url)[1]
            assert unquote(last_part) == trace_id
            assert format_name == "slack" or shown == trace_id


def test_the_address_is_a_setting_and_may_hold_a_query_in_json(job):
    job.add_settings(
        """[tool.ecp-tools]\ntrace-url = 'http://[::1]:3000/x?q={"id": "{trace_id}"}'"""
    )
    written = job.run(traced(tasks([0], failing=1), lambda _: "ab"), "--format=markdown").stdout
    assert "[`ab`](http://[::1]:3000/x?q=%7B%22id%22:%20%22ab%22%7D)" in written


@pytest.mark.parametrize(
    "address",
    [
        "javascript:alert(1)//{trace_id}",
        "https://tracing.example.com/trace/",
        "https://{trace_id}.example.com/",
        "https://example.com{trace_id}",
        "https:///{trace_id}",
    ],
)
def test_an_address_is_refused_unless_the_id_follows_the_host(job, address):
    run = job.run(calls([0]), f"--trace-url={address}")
    assert (run.exit_code, job.ledger.exists()) == (2, False)
    assert "have {trace_id} after the host" in " ".join(run.stderr.split())
