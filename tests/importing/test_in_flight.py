"""Traces that have not ended: what waits, for how long, and what it then counts as."""

import pytest

import ecp_tools
from tests.importing.test_claude_code import WORK, linked
from tests.importing.test_codex import meta, turn
from tests.importing.traces import agent, chat, column, run_import, set_clock, span, tool
from tests.support import DAY, HOUR, MINUTE, ecp, ecp_json, jsonl, loads, write


@pytest.fixture(autouse=True)
def _at_the_time_of_the_spans(monkeypatch):
    set_clock(monkeypatch, HOUR)


@pytest.fixture(params=["direct", "piped"])
def summarized(request, tmp_path):
    """Gives the calls of each agent, and the number of those that wait."""

    def summarize(spans, **options):
        path = write(tmp_path / "spans.jsonl", spans)
        if request.param == "direct":
            result = ecp_tools.summarize(path, **options)
            waiting = result.not_counted.in_flight
        else:
            imported = ecp_tools.import_records(path, **options)
            result = ecp_tools.summarize(write(tmp_path / "records.jsonl", list(imported)))
            waiting = imported.skipped.get("in-flight", 0)
        counts = {}
        for summary in result.summaries:
            counts[summary.agent] = counts.get(summary.agent, 0) + summary.record_count
        return counts, waiting

    return summarize


def finished_run(name, at):
    call = chat(f"{name} call", parent="bot", trace=name, ms=(at, at + 100))
    return [call, agent("bot", trace=name, ms=(at, at + 200))]


def test_a_trace_in_flight_shows_no_agent_that_is_named_after_the_service(summarized):
    spans = [*finished_run("first", 0), finished_run("second", MINUTE)[0]]
    assert summarized(spans) == ({"bot": 1}, 1)
    assert summarized(spans, agent_name="named") == ({"named": 2}, 0)
    assert "1 call whose agent's span has not come yet" in run_import(spans, "-q").stderr


def test_a_call_waits_for_as_long_as_its_trace_goes_on(summarized):
    late = span("GET /", parent="bot", trace="second", ms=(3 * HOUR, 3 * HOUR))
    spans = [*finished_run("first", 0), finished_run("second", MINUTE)[0], late]
    assert summarized(spans) == ({"bot": 1}, 1)


def test_a_call_whose_agent_never_ends_is_counted_an_hour_later(summarized):
    spans = [finished_run("crashed", 0)[0], *finished_run("later", HOUR)]
    assert summarized(spans) == ({"bot": 1, "shop": 1}, 0)


def test_it_is_counted_a_day_later_if_no_span_follows(summarized, monkeypatch):
    set_clock(monkeypatch, DAY + HOUR)
    spans = [*finished_run("first", 0), finished_run("crashed", MINUTE)[0]]
    assert summarized(spans) == ({"bot": 1, "shop": 1}, 0)


def test_a_service_that_exports_no_root_spans_is_counted_at_once(summarized):
    own = chat("call", parent="elsewhere", resource={"service.name": "backend"})
    assert summarized([own, *finished_run("run", 0)]) == ({"backend": 1, "bot": 1}, 0)


@pytest.mark.parametrize("top", [None, "request"])
def test_a_subagent_is_no_run_although_its_caller_comes_in_the_next_file(tmp_path, top):
    def delegating(trace):
        return [
            chat("call", parent="helper", trace=trace, response=trace),
            agent("helper", parent="ask", trace=trace),
            tool("ask", parent="bot", trace=trace),
            agent("bot", parent=top, trace=trace),
            span("request", parent="elsewhere", trace=trace),
        ]

    ledger, cut = tmp_path / "ledger.jsonl", delegating("cut")
    for night, runs in (([*delegating("whole"), *cut[:2]], 1), (cut[2:], 2)):
        ecp("summarize", "-", "--ledger", ledger, stdin=run_import(night).stdout)
        rows = ecp_json("report", ledger, "--group-by=agent")["rows"]
        assert {row["agent"]: row["runs"] or 0 for row in rows} == {"bot": runs, "helper": 0}


def test_runs_that_always_lie_under_another_service_s_span_do_not_wait():
    spans = [agent("bot", parent="elsewhere", trace=number) for number in range(3)]
    assert column(loads(run_import(spans).stdout), "outcome") == ["completed"] * 3


@pytest.mark.parametrize(
    ("agents", "crashed"), [([], ["shop"]), (["bot"], ["bot"]), (["bot", "other"], [])]
)
def test_a_crash_before_any_name_is_that_of_its_service_s_only_agent(monkeypatch, agents, crashed):
    set_clock(monkeypatch, 2 * DAY)
    spans = [chat("crashed", parent="step", scope="gen_ai")]
    for name in agents:
        spans += [chat("call", parent=name, trace=name, response=name), agent(name, trace=name)]
    run = run_import(spans)
    assert [each["agent"] for each in loads(run.stdout) if each.get("reason")] == crashed
    assert ("1 run that broke off before naming its agent" in run.stderr) == (not crashed)


PYDANTIC = {"gen_ai.agent.name": "bot", "gen_ai.agent.call.id": "id"}
CRASHES = {
    "pydantic-ai": lambda n: [chat("call", PYDANTIC, parent="bot", trace=n, response=f"r{n}")],
    "vercel": lambda n: [chat("call", parent="step", trace=n, response=f"r{n}", scope="gen_ai")],
    "claude-code": lambda n: [
        line | {"uuid": f"{line['uuid']} {n}", "parentUuid": f"{line['parentUuid']} {n}"}
        for line in linked(*WORK, sessionId=f"session {n}")
    ],
    "codex": lambda n: [meta(0, f"thread {n}"), *turn(1, f"{n}", ending=None)],
}


@pytest.mark.parametrize("producer", CRASHES)
def test_an_agent_whose_process_always_crashes_does_not_pass(tmp_path, monkeypatch, producer):
    for number in range(20):
        write(tmp_path / "traces" / f"{number}.jsonl", CRASHES[producer](number))
    ledger = tmp_path / "ledger.jsonl"
    night = ("monitor", tmp_path / "traces", "--ledger", ledger, "--until", "2026-03-01")
    assert "20 runs with no end yet" in ecp(*night, "--init").output
    set_clock(monkeypatch, DAY + HOUR)
    run = ecp(*night)
    assert run.exit_code == 1
    assert "no_end" in run.stdout
    (row,) = ecp_json("report", ledger, "--group-by=agent")["rows"]
    assert (row["runs"], row["failed_runs"]) == (20, 20)


@pytest.mark.parametrize("is_piped", [False, True])
def test_a_run_that_was_only_slow_replaces_its_failure(tmp_path, monkeypatch, is_piped):
    set_clock(monkeypatch, 2 * DAY)
    step = {"gen_ai.operation.name": "agent_step"}
    rest = [span("step", step, parent="bot", scope="gen_ai"), agent("bot", scope="gen_ai")]
    ledger = tmp_path / "ledger.jsonl"
    for night, failed in (([chat("call", parent="step", scope="gen_ai")], 1), (rest, 0)):
        given = run_import(night).stdout if is_piped else jsonl(night)
        ecp("summarize", "-", "--ledger", ledger, stdin=given)
        rows = [row for row in ecp_json("report", ledger)["rows"] if row["runs"]]
        assert [(row["runs"], row["failed_runs"]) for row in rows] == [(1, failed)]
