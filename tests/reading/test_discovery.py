from pathlib import Path

import pytest

from ecp_tools.reading.discovery import discover
from tests.support import posix_only


def names(folder, *files, given=None):
    for name in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    sources = discover(given or folder)
    return [Path(source.name).relative_to(folder).as_posix() for source in sources]


def test_a_directory_gives_its_logs_in_order(tmp_path):
    logs = ["A.JSONL", "b.ndjson.GZ", "deep/er/c.json"]
    others = ["notes.txt", "deep/Identity.json", "d.jsonl.bak", "e.gz"]
    assert names(tmp_path, *others, *reversed(logs)) == logs


@pytest.mark.parametrize(
    ("store", "marker"), [(".ecp", "x"), ("store", "identity.json"), ("store", "index.json")]
)
def test_a_store_gives_only_its_records(store, marker, tmp_path):
    logs = [f"{store}/records/a.jsonl", f"{store}/agents/b/records.jsonl"]
    others = [f"{store}/{name}" for name in (marker, "upload_queue.jsonl", "vault/rec_1.json")]
    assert names(tmp_path, *logs, *others) == logs
    assert discover(tmp_path / store / "vault") == []


def test_a_store_inside_a_store(tmp_path):
    inner = ["agents/a/records/1.jsonl", "agents/a/identity.json", "agents/a/local/x.json"]
    assert names(tmp_path / ".ecp", *inner) == inner[:1]


@posix_only
def test_links_are_followed_and_a_file_is_read_once(tmp_path):
    names(tmp_path, "logs/a.jsonl", "elsewhere/b.jsonl")
    (tmp_path / "logs/loop").symlink_to(tmp_path / "logs")
    (tmp_path / "logs/more").symlink_to(tmp_path / "elsewhere")
    given = [tmp_path / "logs", tmp_path / "logs/a.jsonl", tmp_path / "elsewhere"]
    assert names(tmp_path, given=given) == ["logs/a.jsonl", "logs/more/b.jsonl"]
