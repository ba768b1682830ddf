"""Shuffled, repeated and cut input: the same bytes, and each call once in a ledger."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ecp_tools
from tests.importing.traces import CAPTURES, counts, lines_by_file
from tests.support import loads

pytestmark = pytest.mark.usefixtures("after_the_captures")

LOGS = {folder.name: lines_by_file(folder) for folder in sorted(CAPTURES.iterdir())}
SELF_CONTAINED = [name for name in LOGS if not name.startswith("codex")]
# Two spans of a failed call share no id, so these are cut only where their exporter cut them.
PAIRED_WITHOUT_IDS = ("openinference-double", "openllmetry")
quick = settings(max_examples=8, derandomize=True, deadline=None, database=None)


def records_of(files):
    with TemporaryDirectory() as folder:
        for name, lines in files.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(b"".join(lines))
        result = ecp_tools.import_records(folder, allow_empty=True)
        assert result.ok
        return "".join(result.lines())


def ledger_after(nights):
    with TemporaryDirectory() as folder:
        ledger, records = Path(folder, "ledger.jsonl"), Path(folder, "records.jsonl")
        for files in nights:
            records.write_text(records_of(files), "utf-8")
            assert ecp_tools.summarize(records, ledger=ledger, allow_empty=True).ok
        return ledger.read_text("utf-8")


def totals(ledger):
    summaries = loads(ledger)
    tokens = (sum(each["meta"][key] for each in summaries) for key in ("tokens_in", "tokens_out"))
    return sum(each["record_count"] for each in summaries), *tokens


@pytest.mark.parametrize("name", LOGS)
@quick
@given(random=st.randoms(use_true_random=True))
def test_lines_may_be_shuffled_and_repeated(name, random):
    shuffled = {}
    for path, lines in LOGS[name].items():
        repeated = lines + random.choices(lines, k=random.randrange(len(lines)))
        shuffled[path] = random.sample(repeated, len(repeated))
    assert records_of(shuffled) == records_of(LOGS[name])


@pytest.mark.parametrize("name", SELF_CONTAINED)
@quick
@given(random=st.randoms(use_true_random=True))
def test_lines_may_be_scattered_over_other_files(name, random):
    scattered = {f"{number}.jsonl": [] for number in range(3)}
    for line in (line for lines in LOGS[name].values() for line in lines):
        scattered[random.choice(list(scattered))].append(line)
    assert records_of(scattered) == records_of(LOGS[name])


@pytest.mark.parametrize("name", LOGS)
@quick
@given(random=st.randoms(use_true_random=True))
def test_a_log_that_grows_night_by_night_gives_the_ledger_of_the_whole(name, random):
    whole = {path: b"".join(lines) for path, lines in LOGS[name].items()}
    cuts = {path: sorted(random.choices(range(len(text)), k=3)) for path, text in whole.items()}
    nights = [{path: [text[: cuts[path][n]]] for path, text in whole.items()} for n in range(3)]
    assert ledger_after([*nights, LOGS[name]]) == ledger_after([LOGS[name]])


@pytest.mark.parametrize("name", LOGS)
def test_no_cut_gives_a_record_that_the_whole_log_does_not_replace(name):
    final = {each["id"]: each for each in loads(records_of(LOGS[name]))}
    for path, lines in LOGS[name].items():
        for end in range(1, len(lines)):
            for early in loads(records_of({path: lines[:end]})):
                later = final[early["id"]]
                revisions = [each["meta"]["import_revision"] for each in (early, later)]
                assert early == later or revisions[0] < revisions[1], (path, end)


@pytest.mark.parametrize("name", LOGS)
@quick
@given(random=st.randoms(use_true_random=True))
def test_parts_that_overlap_count_each_call_once(name, random):
    first, second = {}, {}
    for path, spans in LOGS[name].items():
        exported = (CAPTURES / name / path).read_bytes().splitlines(keepends=True)
        lines = exported if name in PAIRED_WITHOUT_IDS else spans
        start = random.randrange(len(lines)) if len(lines) > 2 else 0  # a warm-up stays whole
        first[path], second[path] = lines[: start + 1 + len(lines) // 4], lines[start:]
    nights = random.sample([first, second], 2)
    assert totals(ledger_after(nights)) == totals(ledger_after([LOGS[name]]))


def test_a_parent_that_joins_its_children_a_night_later_names_their_agent():
    (path, lines), *_ = LOGS["vercel-ai"].items()
    children = [line for line in lines if b'"invoke_agent"' not in line]
    assert {each["agent"] for each in loads(records_of({path: children}))} == {"helpdesk"}
    ledger = ledger_after([{path: children}, {path: lines}, {path: children}])
    assert {each["agent"] for each in loads(ledger)} == {"support-bot", "billing-bot"}
    expected = json.loads((CAPTURES / "vercel-ai" / "expected.json").read_text("utf-8"))
    assert totals(ledger) == (14, expected["tokens_in"], expected["tokens_out"])
    assert counts(loads(records_of({path: children}))).items() <= expected.items()
