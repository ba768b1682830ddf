import json
import shutil
from pathlib import Path

import pytest

from tests.checks.builders import REAL, errors, not_checked
from tests.support import canonical, ecp, ecp_json, hashed, record, write

pytestmark = pytest.mark.usefixtures("any_size")
CANARY = "CANARY-7f3a"
FILE = "vault/rec_97ad4aa209fa4536.json"


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(REAL / "store", tmp_path / "store")


def validate(path):
    return ecp_json("validate", path, "--content", "--jobs=1")


@pytest.mark.parametrize("part", ["", "records", "records/2026-12-25.jsonl"])
def test_the_real_vault_matches(part, store):
    report = validate(store / part)
    assert (report["ok"], report["checked"]["contents"], report["not_checked"]) == (True, 11, [])


@pytest.mark.parametrize(
    ("edit", "rule"),
    [
        (lambda text: text.replace("question", "answer"), "content-mismatch"),
        (lambda text: text.replace("Error: ", ""), "content-mismatch"),
        (lambda text: text.replace("rec_97", "rec_00"), "content-mismatch"),
        (lambda text: text.replace("{", '{"output": "fine",', 1), "duplicate-key"),
        (lambda text: text[:-20], "truncated-line"),
        (lambda _: "", "content-mismatch"),
        (lambda _: f'"{CANARY}"', "content-mismatch"),
    ],
)
def test_an_edited_vault_file_fails_only_with_the_option(edit, rule, store):
    (store / FILE).write_text(edit((store / FILE).read_text("utf-8")), "utf-8")
    assert errors(validate(store)) == {rule}
    assert CANARY not in ecp("validate", store, "--content", "--jobs=1").output
    assert ecp("validate", store, "--jobs=1").exit_code == 0


def test_what_has_no_counterpart_is_counted(store):
    (store / FILE).rename(store / "vault/rec_0000000000000000.json")
    report = validate(store)
    assert (report["ok"], report["checked"]["contents"]) == (True, 10)
    assert not_checked(report) == {"records_without_vault_file": 1, "vault_files_without_record": 1}


def test_without_the_option_no_vault_is_opened(store, monkeypatch):
    shutil.copytree(store / "vault", store / "agents/helper/vault")
    opened, real_open = [], Path.open

    def noting_open(path, *arguments, **options):
        opened.append(path)
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", noting_open)
    report = ecp_json("validate", store, "--jobs=1")
    assert (report["ok"], not_checked(report)) == (True, {"vaults": 2})
    assert {path.parent.name for path in opened if store in path.parents} == {"store", "records"}


def test_an_agent_s_own_vault_is_checked_too(store):
    (store / "agents/helper/vault").mkdir(parents=True)
    (store / "agents/helper" / FILE).write_text('{"input": "", "output": ""}')
    assert errors(validate(store)) == {"content-mismatch"}


@pytest.mark.parametrize(
    ("stored", "rules"),
    [
        (canonical, {}),
        (str, {"sdk-dialect": 1}),
        (lambda value: str(value) + " # and more", {"content-mismatch": 1}),
        (lambda value: str(value).replace("user", "\\d"), {"content-mismatch": 1}),
        (lambda _: "[" * 100_000, {"content-mismatch": 1}),
        (lambda _: "{1, 2}", {"content-mismatch": 1}),
    ],
)
def test_structured_content_as_the_sdk_stores_it(stored, rules, tmp_path):
    prompt = [{"role": "user", "content": "naïve", "cached": None}]
    logged = record(0) | {"in_hash": hashed(canonical(prompt))}
    write(tmp_path / "records/day.jsonl", [logged])
    content = {"input": stored(prompt), "output": "out 0", "system_prompt": "be brief"}
    write(tmp_path / "vault" / f"{logged['id']}.json", [content])
    report = validate(tmp_path / "records")
    assert (report["rules"], not_checked(report)) == (rules, {"content_fields": 1})


def test_the_later_version_of_a_rewritten_record_counts(tmp_path):
    versions = [record(0, import_revision=n) | {"out_hash": hashed(f"v{n}")} for n in (1, 2)]
    write(tmp_path / "records/day.jsonl", versions)
    (tmp_path / "vault").mkdir()
    content = json.dumps({"input": "in 0", "output": "v2"})
    (tmp_path / "vault" / f"{versions[0]['id']}.json").write_text(content)
    assert validate(tmp_path / "records")["rules"] == {"replaced-record": 1}
