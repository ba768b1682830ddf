"""Every released ledger and memory opens whole, and its first night counts nothing twice."""

import shutil
from datetime import timedelta

import pytest

import ecp_tools
from tests.ledger.steps import memory_of, one_run, said, update
from tests.support import DAY, FIXTURES, START, ecp, loads, record

FORMATS = FIXTURES / "formats"
SAMPLES = sorted(path.name for path in FORMATS.iterdir())


def released(name, tmp_path):
    """A copy of a sample's ledger, and its records."""
    folder = shutil.copytree(FORMATS / name, tmp_path / name)
    return folder / "ledger.jsonl", loads((folder / "records.jsonl").read_text("utf-8"))


@pytest.mark.parametrize("name", SAMPLES)
def test_the_first_night_on_the_same_logs_changes_no_line_and_gives_all_rows(name, tmp_path):
    ledger, records = released(name, tmp_path)
    before = ledger.read_bytes()
    assert ecp_tools.report(ledger).total.records == sum("action" in each for each in records)
    night = ecp_tools.monitor(records, ledger=ledger, max_age=timedelta(days=9999))
    assert (night.ok, night.tally, ledger.read_bytes()) == (True, ecp_tools.RecordTally(), before)
    assert ecp_tools.report(ledger, group_by=["day", "model"]).rows == (
        ecp_tools.report(records, group_by=["day", "model"]).rows
    )
    assert memory_of(ledger).is_dir()


def test_a_memory_in_parquet_has_its_rows_and_knows_its_traces(tmp_path):
    ledger, records = released("memory-1", tmp_path)
    before = ecp_tools.report(ledger).total
    assert before == ecp_tools.report(records).total
    assert before.p95_latency_ms is not None
    night = ecp_tools.summarize(FIXTURES / "traces/vercel-ai/js-exporter.jsonl", ledger=ledger)
    after = ecp_tools.report(ledger).total
    assert (night.ok, after.records, after.tokens_in) == (True, before.records, before.tokens_in)
    assert after.runs > before.runs == 0


def test_a_seal_of_a_released_ledger_verifies_after_the_next_night(tmp_path):
    ledger, records = released("2-settled", tmp_path)
    assert update(ledger, [*records, record(999, "synthetic-a", START + 61 * DAY)]).exit_code == 0
    seal = ("--seal", ledger.with_name("ledger.seal"), "--seal-key", ledger.with_name("public.pem"))
    assert ecp("audit", ledger, *seal).exit_code == 0


@pytest.mark.parametrize("suffix", ["", ".next"], ids=["whole", "killed"])
def test_a_memory_in_sqlite_takes_late_records_without_any_log(suffix, tmp_path):
    ledger, records = released("2-settled", tmp_path)
    memory_of(ledger).rename(f"{memory_of(ledger)}{suffix}")
    late = [
        record(990, "synthetic-a", START + 58 * DAY - 1, session_id="t58"),
        record(991, "synthetic-a", START + 52 * DAY, session_id="long"),
        record(992, "synthetic-b", START + 59 * DAY - 1),
    ]
    run = update(ledger, late)
    assert run.stderr.startswith(f"{ledger}: 0 sessions added, 3 extended")
    assert ledger.read_bytes() == one_run(records + late)
    assert ecp_tools.report(ledger).total.records == len(records) + 3


@pytest.mark.parametrize("size", [0, 20_000])
def test_a_damaged_memory_in_sqlite_costs_no_total(size, tmp_path):
    ledger, records = released("2-settled", tmp_path)
    memory_of(ledger).write_bytes(memory_of(ledger).read_bytes()[:size])
    run = update(ledger, records[20:])
    assert (run.exit_code, ledger.read_bytes()) == (0, one_run(records))
    assert "is damaged" in said(run)
