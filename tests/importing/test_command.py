"""The options of `ecp import`, its function, and the hints that lead to it."""

import shutil
import socket

import pytest

import ecp_tools
from tests.importing.traces import CAPTURES, agent, chat, column, imported, run_import
from tests.support import ecp, ecp_json, found, jsonl, loads, record, write


def test_the_agent_is_the_named_one_then_the_spans_then_the_service():
    spans = [agent("bot"), chat("own", parent="bot"), chat("bare", ms=(5, 6))]
    assert column(imported(spans), "agent") == ["bot", "shop"]
    assert column(imported(spans, "--agent-name=all"), "agent") == ["all", "all"]


def test_the_agent_from_an_attribute_of_the_span_an_ancestor_or_the_resource():
    spans = [
        chat("own", {"team": "a"}),
        agent("bot", {"team": "b"}),
        chat("child", parent="bot", ms=(1, 9)),
        chat("hosted", resource={"team": "c"}, ms=(2, 9)),
        chat("bare", ms=(3, 9)),
    ]
    run = run_import(spans, "--agent-from=team", "--quiet")
    assert sorted(column(loads(run.stdout), "agent")) == ["a", "b", "b", "c", "shop"]
    assert run.stderr.startswith("warning: 'team' is missing for 1 call")


@pytest.mark.parametrize(
    "options",
    [["--agent-name="], ["--agent-name=a", "--agent-from=b"], ["--agent-from=input.value"]],
)
def test_agents_are_named_in_one_way_and_never_after_content(options):
    run = run_import([chat("call")], *options)
    assert (run.exit_code, run.stdout) == (2, "")


def test_a_flag_overrides_the_other_way_of_naming_in_the_settings(tmp_path):
    (settings := tmp_path / "ecp.toml").write_text('[import]\nagent-name = "set"\n')
    spans, config = [chat("call", {"team": "a"})], f"--config={settings}"
    assert column(imported(spans, config), "agent") == ["set"]
    assert column(imported(spans, config, "--agent-from=team"), "agent") == ["a"]


@pytest.mark.parametrize("option", ["--agent-name=bot", "--estimate-cost"])
def test_an_option_that_is_added_later_replaces_every_record(tmp_path, option):
    spans = [chat(f"call {n}", ms=(n, 50)) for n in range(20)]
    for options in ([], [option]):
        records = run_import(spans, *options).stdout
        run = ecp("summarize", "-", "--ledger", tmp_path / "ledger.jsonl", stdin=records)
    assert run.exit_code == 0
    assert (tmp_path / "ledger.jsonl").read_text() == ecp("summarize", "-", stdin=records).stdout


def test_costs_are_estimated_offline_with_the_cache_at_its_own_price(monkeypatch):
    monkeypatch.delattr(socket, "socket")
    cached = {"gen_ai.usage.cache_read.input_tokens": 40_000}
    spans = [
        chat("full", tokens=(100_000, 1000)),
        chat("cached", cached, tokens=(100_000, 1000), ms=(1, 9)),
    ]
    records = imported(spans, "--estimate-cost")
    # gpt-4o: $2.50 a million in, half of that if cached, and $10 a million out.
    assert column(records, "cost_usd") == [0.26, 0.21]
    assert column(records, "cost_estimated") == [True, True]
    assert "cost_usd" not in imported(spans)[0]


def test_models_without_a_price_are_named():
    models = [
        "openai/gpt-4o",
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "home-made",
        "home-made",
    ]
    spans = [chat(f"{n}", {"gen_ai.request.model": model}) for n, model in enumerate(models)]
    run = run_import(spans, "--estimate-cost", "--quiet")
    assert run.stderr == "warning: no price is known for home-made (2 calls)\n"
    assert run.stdout.count("cost_usd") == 2


@pytest.mark.parametrize(
    ("provider", "model", "has_price"),
    [
        ("ollama", "deepseek-chat", False),
        ("our-gateway", "gpt-4o", False),
        ("groq", "gpt-4o", False),
        (None, "ollama/mistral-small", False),
        ("openai", "deepseek-r1:8b", False),
        ("openai", "claude-sonnet-4-5", True),  # only the style of the API
        ("openai.chat", "gpt-4o", True),
        ("azure.ai.openai", "gpt-4o", True),
        ("aws.bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", True),
        ("gcp.vertex_ai", "gemini-2.5-flash", True),
        (None, "models/gemini-2.5-flash", True),
        ("openrouter", "openai/gpt-4o", True),
    ],
)
def test_a_model_has_only_the_price_of_its_own_provider(provider, model, has_price):
    call = chat("call", {"gen_ai.provider.name": provider, "gen_ai.request.model": model})
    assert ("cost_usd" in imported([call], "--estimate-cost")[0]) == has_price


@pytest.mark.parametrize(("host", "has_price"), [("localhost", False), ("api.deepseek.com", True)])
def test_a_local_server_with_the_api_of_openai_has_no_other_providers_price(host, has_price):
    stated = {"gen_ai.system": "openai", "gen_ai.request.model": "deepseek-chat"}
    (call,) = imported([chat("call", stated | {"server.address": host})], "--estimate-cost")
    assert ("cost_usd" in call) == has_price


def test_estimating_without_the_package_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("ecp_tools.importing.records.find_spec", lambda _name: None)
    run = run_import([chat("call")], "--estimate-cost")
    assert run.exit_code == 2
    assert "pip install genai-prices" in run.stderr


def test_the_output_file_is_written_whole_and_is_never_an_input(tmp_path):
    log, output = write(tmp_path / "traces" / "spans.txt", [chat("call")]), tmp_path / "out.jsonl"
    assert ecp("import", log.parent, "-o", output).stdout == ""
    assert output.read_text() == ecp("import", log).stdout
    assert ecp("import", log.parent, "-o", log).exit_code == 2
    assert log.read_text() == jsonl([chat("call")])


@pytest.mark.parametrize("name", ["records.jsonl", "records.jsonl.gz"])
def test_last_nights_output_may_lie_among_the_traces(tmp_path, name):
    write(tmp_path / "spans.txt", [chat("call")])
    assert [ecp("import", tmp_path, "-o", tmp_path / name).exit_code for _ in range(2)] == [0, 0]


def test_the_function_gives_the_commands_records_and_counts():
    seen, folder = [], CAPTURES / "openllmetry"
    result = ecp_tools.import_records(folder, progress=lambda *sizes: seen.append(sizes))
    assert list(result) == list(result) == loads(ecp("import", folder).stdout)
    assert (result.ok, len(result), result.llm_calls, result.duplicates) == (True, 21, 10, 6)
    assert (result.tool_calls, result.runs, result.scores, result.usages) == (4, 7, 0, 0)
    assert result.skipped == {"other-file": 1}
    assert seen[-1] == (sum(path.stat().st_size for path in folder.iterdir()),) * 2
    with pytest.raises(ecp_tools.InvalidInputError, match="no model calls or tool calls"):
        ecp_tools.import_records(folder / "expected.json")


@pytest.mark.parametrize(
    "name",
    [
        "*/traces.pb",
        "*/console.txt",
        "*/traces.jsonl",
        "codex/**/*.jsonl",
        "claude-code/**/*.jsonl",
    ],
)
def test_validate_points_to_import(tmp_path, name):
    (folder := tmp_path / "logs").mkdir()
    file = shutil.copy(min(CAPTURES.glob(name)), folder)
    for path in (file, folder):
        run = ecp("validate", path)
        assert run.exit_code != 0
        assert "`ecp import`" in " ".join(run.output.split())


@pytest.mark.usefixtures("any_size")
def test_provider_error_earns_a_warning_only_on_records_that_were_not_imported():
    failed = [record(n, flags=["provider_error"], import_revision=1) for n in range(3)]
    assert ecp_json("validate", "-", "--jobs=1", stdin=jsonl(failed))["rules"] == {}
    mixed = jsonl([*failed, record(9, flags=["provider_error"])])
    assert found(ecp_json("validate", "-", "--jobs=1", stdin=mixed)) == [("sdk-dialect", 4)]
