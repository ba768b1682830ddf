"""Shuffled, repeated and cut input: the same bytes, and records that replace each other."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ecp_tools
from tests.importing.traces import CAPTURES, lines_by_file
from tests.support import loads

LOGS = {folder.name: lines_by_file(folder) for folder in sorted(CAPTURES.iterdir())}
SELF_CONTAINED = [name for name in LOGS if not name.startswith("codex")]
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
def test_no_cut_gives_a_record_that_the_whole_log_does_not_replace(name):
    final = {own: each for each in loads(records_of(LOGS[name])) for own in ids_of(each)}
    for path, lines in LOGS[name].items():
        for end in range(1, len(lines)):
            for early in loads(records_of({path: lines[:end]})):
                later = final[early["id"]]
                assert early["id"] == later["id"] or early["reason"] == "no_end"
                revisions = [each["meta"]["import_revision"] for each in (early, later)]
                assert early == later or revisions[0] < revisions[1], (path, end)


def ids_of(record):
    return {record["id"], *record["meta"].get("merged_ids", ())}


@pytest.mark.parametrize("name", [name for name in LOGS if not name.startswith("claude")])
def test_no_rotation_gives_a_record_that_the_whole_log_does_not_replace(name):
    final = loads(records_of(LOGS[name]))
    for path, lines in LOGS[name].items():
        for start in range(1, len(lines)):
            for late in loads(records_of({path: lines[start:]})):
                (whole,) = (each for each in final if ids_of(each) & ids_of(late))
                fullness = [each["meta"]["import_revision"] // 4 for each in (late, whole)]
                assert late == whole or fullness[0] < fullness[1], (path, start)
