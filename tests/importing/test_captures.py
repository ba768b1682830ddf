"""Holds the importer against what real producers wrote. Adding a folder adds a test."""

import json
import re

import msgspec
import pytest

import ecp_tools
from ecp_tools.importing.documents import assembler_of
from tests.importing.traces import ALL_CAPTURES, CANARY, CAPTURES, counts
from tests.support import ecp, ecp_json, loads

KEPT = CAPTURES.with_name("imported")
FOLDERS = [
    path.parent
    for root in (CAPTURES, ALL_CAPTURES)
    for path in sorted(root.glob("*/expected.json"))
]


def expected_of(folder):
    return json.loads((folder / "expected.json").read_text("utf-8"))


def inputs_of(folder):
    other_formats = expected_of(folder)["same_run_other_formats"]
    files = ["traces.jsonl", *other_formats] if other_formats else []
    return [folder, *(folder / name for name in files)]


INPUTS = [
    pytest.param(path, folder, id=str(path.relative_to(folder.parents[2])))
    for folder in FOLDERS
    for path in inputs_of(folder)
]


@pytest.mark.usefixtures("any_size")
@pytest.mark.parametrize(("path", "folder"), INPUTS)
def test_a_capture_gives_its_true_counts(path, folder):
    expected, run = expected_of(folder), ecp("import", path, "--jobs=1")
    records = loads(run.stdout)
    assert run.exit_code == 0
    assert counts(records).items() <= expected.items()
    for name, own in expected["by_agent"].items():
        assert counts([each for each in records if each["agent"] == name]).items() <= own.items()
    fallback = expected["service_name"] or folder.name.removesuffix("-old")
    assert {each["agent"] for each in records} == set(expected["agent_names"] or [fallback])
    models = {each["meta"].get("model") for each in records}
    assert models <= {None, *expected["models"], *expected["response_models"]}
    runs = {each["id"] for each in records if each.get("type") == "run"}
    assert {each["meta"].get("run_id") for each in records} <= {None, *runs}
    if expected["conversation_ids"] is not None:
        sessions = {each["meta"].get("session_id") for each in records if "action" in each}
        assert sessions == set(expected["conversation_ids"] or [None])


@pytest.mark.parametrize(("path", "folder"), INPUTS)
def test_the_records_are_sound_and_hold_no_content(path, folder):
    run = ecp("import", path, "--jobs=1", "--estimate-cost")
    assert CANARY not in run.output
    assert ecp_json("validate", "-", "--strict", stdin=run.stdout)["rules"] == {}
    blamed = sum("provider_error" in each["meta"].get("flags", ()) for each in loads(run.stdout))
    # Each run has one call that the server fails. Some producers do not show it.
    assert blamed == min(1, expected_of(folder)["llm_errors"])


def test_all_captures_together_give_the_sum_of_their_counts():
    together = counts(list(ecp_tools.import_records(CAPTURES)))
    expected = [expected_of(folder) for folder in CAPTURES.iterdir()]
    assert together == {key: sum(each[key] for each in expected) for key in together}


def test_protobuf_and_json_give_the_same_bytes():
    folder = CAPTURES / "otel-openai-v2"
    as_json = ecp("import", folder / "traces.jsonl").stdout
    assert ecp("import", folder / "traces.pb").stdout == as_json
    assert ecp("import", folder).stdout == as_json


def test_the_records_that_users_have_kept_are_still_written():
    """A record that changes would contradict the ledgers that have counted it."""
    assert ecp("import", CAPTURES).stdout_bytes == (KEPT / "records-2.jsonl").read_bytes()


def test_a_call_keeps_what_a_ledger_knows_the_first_release_s_record_by():
    written = {each["id"]: each for each in ecp_tools.import_records(CAPTURES) if "action" in each}
    for old in loads((KEPT / "records.jsonl").read_text("utf-8")):
        new = written.pop(old["id"])
        assert (new["ts"], new["agent"]) == (old["ts"], old["agent"])
        assert new["meta"]["import_revision"] == old["meta"]["import_revision"]
    assert not written


@pytest.mark.usefixtures("any_size")
def test_merged_ids_change_no_digest_that_a_ledger_or_a_seal_holds():
    written = ecp("import", CAPTURES).stdout
    without = re.sub(r',"merged_ids":\[.*?\]', "", written)
    assert without != written
    summaries = [
        ecp("summarize", "-", "--jobs=1", stdin=each).stdout for each in (written, without)
    ]
    assert summaries[0] == summaries[1] != ""


def test_the_entries_that_ledgers_have_kept_are_still_read_whole():
    for row in loads((KEPT / "entries.jsonl").read_text("utf-8")):
        entries = assembler_of(row["key"]).decode(json.dumps([row["entry"]]).encode())
        written = msgspec.json.encode(entries).replace(b'"type":"Call",', b"")
        if row["key"].startswith("trace "):
            del row["entry"]["failed"]  # which a call's outcome and a span's ending say
        assert json.loads(written) == [row["entry"]]


def test_workers_change_nothing(as_if_large):  # noqa: ARG001
    alone, together = (ecp("import", CAPTURES, f"--jobs={jobs}") for jobs in (1, 2))
    assert (together.stdout, together.stderr) == (alone.stdout, alone.stderr)


@pytest.mark.parametrize("name", ["claude-code", "claude-code-old"])
def test_what_a_fork_has_copied_stays_the_same_when_its_original_is_deleted(name):
    transcripts = sorted((CAPTURES / name).glob("projects/*support-bot/????????-*.jsonl"))
    alone = sorted((set(ecp_tools.import_records(path).lines()) for path in transcripts), key=len)
    _, original, fork = alone
    assert len(fork - original) == 2  # a call and its run
    assert original < fork
