"""Whatever a run did not count shows in every format of every command."""

import json
import shutil
from dataclasses import fields, is_dataclass, replace

import pytest
from junitparser import JUnitXml

import ecp_tools
from ecp_tools.model.not_counted import Conflict, MemoryState, NotCounted
from ecp_tools.reports.formats import FORMATS, formats_of
from tests.checks.builders import private_pem
from tests.support import FIXTURES, FLEET, ecp

# For each field, a value and the words by which a reader would know it.
SAMPLES = {
    "skipped": (701, "701 invalid records"),
    "skipped_failures": (702, "702 of them failures"),
    "partly_counted": (703, "703 records counted without"),
    "other_files": (("unread.txt",), "unread.txt"),
    "damaged_traces": (704, "704 damaged parts"),
    "in_flight": (705, "705 calls not counted"),
    "skipped_in_traces": ((("unknown-operation", 714),), "714 spans of an unknown"),
    "unpriced_calls": (715, "715 calls"),
    "lacking_agent_from": (716, "716 calls"),
    "untied_scores": (717, "717 scores"),
    "summaries_in_input": (706, "706 summaries"),
    "conflicts": ((Conflict("sess_x", "bot", "it differs", True),), "contradict 1 summary"),
    "unchecked": (707, "707 records"),
    "archived": (708, "708 records"),
    "future": (709, "709 records dated in the future"),
    "future_failures": (710, "710 of them failures"),
    "possible_repeats": (711, "711 scanner records"),
    "replaced": (712, "712 records came in two versions"),
    "dropped": (713, "713 records dropped"),
    "may_have_dropped_more": (True, "may have dropped more"),
    "memory": (MemoryState.STALE, "does not match the ledger"),
    "archived_sessions": (37, "37 sessions left the ledger"),
    "lost_sessions": (31, "lost 31 sessions"),
    "set_aside": (("old.memory",), "old.memory"),
    "lost_files": (("lost.parquet",), "lost.parquet"),
    "ignored": (("chain-fork",), "gnored: chain-fork"),
    "excluded_flags": (("some_flag",), "some_flag"),
    "unknown_agents": (("unknown-bot",), "unknown-bot"),
    "muted_agents": (("muted-bot",), "muted-bot"),
}
COMMANDS = {
    "validate": "LOGS",
    "summarize": "LOGS",
    "drift": "LOGS",
    "monitor": "--ledger ledger",
    "report": "LOGS",
    "compare": "LOGS --control model=large --candidate model=small",
    "agents": "LOGS",
    "audit": "ledger LOGS",
    "seal": "ledger --signing-key key.pem",
}
ONLY_DATA = {"summarize json", "summarize jsonl", "report csv", "agents names", "seal None"}
RED = {
    "text": "FAILED: ",
    "json": '"ok": false',
    "github": "::error ",
    "markdown": ": failed\n",
    "prometheus": "_ok 0\n",
    "html": ": failed</title>",
    "slack": "ecp monitor: failed",
}


def filled(kind):
    """A value in which every field is set. A new field needs a sample, and so a sentence."""
    empty = {field.name: getattr(kind(), field.name) for field in fields(kind)}
    return kind(
        **{k: filled(type(v)) if is_dataclass(v) else SAMPLES[k][0] for k, v in empty.items()}
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("not-counted")
    shutil.copy(FLEET / "support-bot.jsonl", folder / "LOGS")
    ecp_tools.summarize(folder / "LOGS", ledger=folder / "ledger")
    (folder / "key.pem").write_text(private_pem())
    return folder


def test_every_command_that_has_a_format_is_held_to_it():
    assert {command for each in FORMATS.values() for command in each.commands} <= set(COMMANDS)


@pytest.mark.parametrize(
    ("command", "format_name"), [(c, name) for c in COMMANDS for name in formats_of(c) or [None]]
)
def test_every_field_shows_in_every_format(command, format_name, folder, monkeypatch):
    function = getattr(ecp_tools, command)

    def counting_little(*arguments, **options):
        return replace(function(*arguments, **options), not_counted=filled(NotCounted))

    monkeypatch.setattr(ecp_tools, command, counting_little)
    monkeypatch.chdir(folder)
    options = [f"--format={format_name}"] if format_name else []
    if f"{command} {format_name}" in ONLY_DATA:
        said = ecp(command, *COMMANDS[command].split(), *options, "--quiet").stderr
    else:
        said = ecp(command, *COMMANDS[command].split(), *options).stdout
    said = " ".join(said.split())
    assert [name for name, (_, words) in SAMPLES.items() if words not in said] == []


def test_a_program_finds_the_counts_in_json_and_prometheus(tmp_path):
    (log := tmp_path / "log").write_text((FLEET / "researcher.jsonl").read_text() + "{}\n")
    as_json, gauges = (
        ecp("drift", log, "--skip-invalid", f"--format={name}").stdout
        for name in ("json", "prometheus")
    )
    (skipped,) = json.loads(as_json)["not_counted"]
    assert (skipped["kind"], skipped["count"]) == ("skipped", 1)
    for sample in ('{kind="skipped"} 1', '{kind="conflicts"} 0'):
        assert f"\necp_drift_not_counted{sample}\n" in gauges


def test_a_quiet_validation_that_passes_still_names_what_it_did_not_read(tmp_path):
    shutil.copy(FLEET / "researcher.jsonl", tmp_path)
    assert ecp("validate", tmp_path, "--quiet", "--ignore=sdk-dialect").output == ""
    (tmp_path / "notes.txt").write_text("x")
    run = ecp("validate", tmp_path, "--quiet")
    assert (run.stdout, "notes.txt" in run.stderr) == ("", True)


@pytest.mark.parametrize(
    ("command", "format_name"),
    [
        (c, name)
        for c in ("monitor --ledger=ledger --init", "drift")
        for name in formats_of(c.split()[0])
    ],
)
def test_a_damaged_trace_makes_every_report_red(command, format_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = (FIXTURES / "traces/openllmetry/traces.jsonl").read_text("utf-8")
    (tmp_path / "traces.jsonl").write_text(whole + whole[:300] + "\n" + whole, "utf-8")
    run = ecp(*command.split(), "traces.jsonl", f"--format={format_name}", "-o", "report")
    report = (tmp_path / "report").read_text("utf-8")
    assert run.exit_code == (2 if command == "drift" else 1)
    assert "damaged" in report
    if format_name == "junit":
        assert JUnitXml.fromfile("report").failures
    else:
        assert RED[format_name] in report
