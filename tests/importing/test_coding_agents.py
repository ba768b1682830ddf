"""What holds for both Claude Code and Codex."""

import shutil

import pytest

import ecp_tools
from tests.importing.coding_agents import calls_of
from tests.importing.test_claude_code import answer, linked, prompt
from tests.importing.test_codex import line, token_count
from tests.importing.traces import CAPTURES, column
from tests.support import ecp


@pytest.mark.parametrize(
    ("cwd", "name"),
    [
        ("/home/ada/acme/api", "acme/api"),
        ("/home/ada/beta/api/", "beta/api"),
        ("/Users/ada/code/acme/services/api", "code/acme/services/api"),
        (r"C:\Users\ada\acme\api", "acme/api"),
        ("/mnt/c/Users/ada/acme/api", "acme/api"),
        ("/var/home/ada/api", "api"),
        ("/root/api", "api"),
        ("/home/ada", "~"),
        ("/home/ada/acme/home/api", "acme/home/api"),
        ("/srv/acme/users/api", "srv/acme/users/api"),
        ("/home/ada/acme/api/.claude/worktrees/fix", "acme/api"),
        ("/home/ada/.codex/worktrees/3f2a/api", "api"),
    ],
)
def test_a_project_is_named_by_its_path_without_the_home_folder(cwd, name):
    transcript = linked(prompt(), answer("m"), cwd=cwd)
    rollout = [line(0, "session_meta", id="thread", cwd=cwd), token_count(5, 100, 100)]
    assert column(calls_of(transcript + rollout, "--agent-from=cwd"), "agent") == [name, name]


@pytest.mark.parametrize("home", [".codex", "backup"])
@pytest.mark.parametrize("archived", [1, 3])
def test_archived_conversations_are_read(tmp_path, home, archived):
    folder = tmp_path / home
    shutil.copytree(CAPTURES / "codex" / "sessions", folder / "sessions")
    (folder / "archived_sessions").mkdir()
    for rollout in sorted(folder.rglob("rollout-*"))[:archived]:
        rollout.rename(folder / "archived_sessions" / rollout.name)
    (folder / "history.jsonl").touch()
    run = ecp("import", folder)
    assert run.stdout == ecp("import", CAPTURES / "codex").stdout
    assert "1 path left unopened" in run.stderr


def test_the_files_that_claude_code_keeps_among_its_transcripts_are_not_worth_a_warning(tmp_path):
    home = shutil.copytree(CAPTURES / "claude-code", tmp_path / ".claude")
    (transcript,) = home.rglob("agent-*.jsonl")
    (home / "expected.json").unlink()
    transcript.with_suffix(".meta.json").write_text('{"agentType":"Explore"}')
    for folder in (home, home / "projects"):
        assert not ecp_tools.summarize(folder).not_counted.omissions.other_files
