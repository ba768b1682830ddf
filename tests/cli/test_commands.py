import json
import os
import subprocess

import click
import pytest

import ecp_tools
from ecp_tools.cli.main import cli
from ecp_tools.model.rules import RULES
from tests.support import (
    COMMAND,
    FLEET,
    START,
    ecp,
    ecp_json,
    jsonl,
    loads,
    posix_only,
    record,
    sealed,
    sound_chain,
    summary,
    write,
)

READERS = ["validate", "summarize", "drift", "agents"]
SOUND = jsonl(sound_chain(3))
ALL_COMMANDS = cli.list_commands(click.Context(cli))


@pytest.mark.parametrize("command", READERS)
def test_empty_input_is_no_pass(command, tmp_path):
    for run in (ecp(command, stdin="\n"), ecp(command, tmp_path)):
        assert (run.exit_code, run.stdout) == (2, "")
        assert run.stderr.startswith("error: no ")
    assert ecp(command, "--allow-empty", stdin="").exit_code == 0


@pytest.mark.parametrize("command", READERS)
def test_a_missing_path_is_named(command):
    run = ecp(command, FLEET, "nowhere")
    assert (run.exit_code, run.stderr) == (
        2,
        "error: cannot read nowhere: No such file or directory\n",
    )


@pytest.mark.parametrize("command", READERS[1:])
def test_invalid_input_stops_other_commands_unless_skipped(command, tmp_path):
    log = SOUND + jsonl([record(9, action="deploy")])
    run = ecp(command, "-o", tmp_path / "out", stdin=log)
    assert (run.exit_code, (tmp_path / "out").exists()) == (2, command != "summarize")
    assert run.stderr.startswith("<stdin>:4: error[unknown-action] action: ")
    run = ecp(command, "--skip-invalid", "--quiet", stdin=log)
    said = "1 invalid record left out, none known to be a failure.\n"
    assert (run.exit_code, run.output.count(said)) == (0, 1)
    rest = run.stdout.replace(said, "").replace("; 1 warning on what was not counted", "")
    assert rest.split() == ecp(command, stdin=SOUND).stdout.split()


@pytest.mark.parametrize(
    ("command", "code"), [("validate", 1), ("summarize", 2), ("drift", 1), ("agents", 2)]
)
def test_strict_fails_on_warnings(command, code):
    log = (FLEET / "researcher.jsonl").read_text() + jsonl([record(0, "researcher", flags=["x"])])
    assert [ecp(command, *more, stdin=log).exit_code for more in ([], ["--strict"])] == [0, code]
    assert ecp(command, "--strict", "--ignore=unknown-flag", stdin=log).exit_code == 0


def test_an_unfinished_last_line_is_skipped_but_a_finished_torn_one_is_not():
    run = ecp("summarize", stdin=SOUND + SOUND[:50])
    assert (run.exit_code, loads(run.stdout)[0]["record_count"]) == (0, 3)
    assert "warning[truncated-line]" in run.stderr
    assert ecp("summarize", stdin=SOUND + SOUND[:50] + "\n").exit_code == 2


def test_an_ignored_fault_that_makes_a_record_unreadable_is_reported_as_skipped():
    log = jsonl([record(0) | {"in_hash": "short"}, record(1, flags="error")])
    run = ecp("summarize", "--ignore=schema-violation", stdin=log)
    assert (loads(run.stdout)[0]["record_count"], run.stderr) == (
        1,
        "1 invalid record left out, 1 of them a failure.\nIgnored: schema-violation.\n",
    )


@pytest.mark.parametrize(
    ("option", "count"), [("--skip-invalid", 1), ("--ignore=conflicting-id", 2)]
)
def test_conflicting_ids_count_the_same_in_any_order(option, count):
    records = [record(0), record(0, flags=["error"]), record(1)]
    forward, backward = (ecp("summarize", option, stdin=jsonl(r)) for r in (records, records[::-1]))
    assert (forward.stdout, loads(forward.stdout)[0]["record_count"]) == (backward.stdout, count)


def test_summaries_in_the_input_are_not_counted():
    assert (
        ecp("summarize", stdin=SOUND + jsonl([summary(START)])).stdout
        == ecp("summarize", stdin=SOUND).stdout
    )


@pytest.mark.parametrize("command", READERS[1:])
def test_an_agent_can_be_selected(command):
    output = ecp(command, FLEET, "--agent=researcher").stdout
    assert ("researcher" in output, "support-bot" in output) == (True, False)
    assert ecp(command, FLEET, "--agent=researcher", "--agent=nobody").exit_code == 2


def test_max_findings_limits_what_is_shown_and_not_what_is_counted():
    log = jsonl(record(n, action="x") for n in range(150))
    reports = [ecp_json("validate", f"--max-findings={limit}", stdin=log) for limit in (2, 0)]
    assert [[f["line"] for f in report["findings"]] for report in reports] == [
        [1, 2],
        [*range(1, 151)],
    ]
    assert [report["rules"] for report in reports] == [{"unknown-action": 150}] * 2


def test_the_text_of_a_validation():
    log = jsonl([*sound_chain(3, flags=["retryed"])[:2], sound_chain(3)[2] | {"ts": START}])
    assert ecp("validate", stdin=log).stdout.splitlines() == [
        '<stdin>:1: warning[unknown-flag] meta.flags: "retryed" is not a known flag; did you mean '
        '"retried"? (2 times; this is the first)',
        "  hint: Check the spelling: a misspelt failure counts as a success.",
        "<stdin>:3: error[hash-mismatch] chain.hash: does not match the record, which hashes to "
        + sealed(sound_chain(3)[2] | {"ts": START})["chain"]["hash"],
        "  hint: Restore the record from a trusted copy. If your code passes record_id to",
        "  the SDK, stop. If you write an SDK, `ecp canonical FILE` prints the bytes that",
        "  must be hashed.",
        "FAILED: 3 records in 1 file; 1 error, 2 warnings; hashes: 2 verified, 1 failed; "
        "signatures not checked",
    ]
    assert ecp("validate", "--quiet", stdin=SOUND).output == ""


def test_summarize_pipes_into_drift():
    with subprocess.Popen([*COMMAND, "summarize", FLEET], stdout=subprocess.PIPE) as source:
        run = subprocess.run(
            [*COMMAND, "drift", "-"], stdin=source.stdout, capture_output=True, check=False
        )
    assert (run.returncode, run.stdout) == (1, ecp("drift", FLEET).stdout_bytes)


def test_summaries_do_not_depend_on_time_zone_or_locale():
    environment = os.environ | {"TZ": "Pacific/Auckland", "LC_ALL": "C", "PYTHONUTF8": "0"}
    log = jsonl([record(0, "研究"), record(1, "研究", START + 4 * 3_600_000)])
    command = [*COMMAND, "summarize", "--by=day"]
    run = subprocess.run(
        command, input=log.encode(), env=environment, capture_output=True, check=True
    )
    assert run.stdout == ecp("summarize", "--by=day", stdin=log).stdout_bytes


@pytest.mark.parametrize(
    "option",
    [
        "--since=yesterday",
        "--max-age=7",
        "--window=1",
        "--min-drop=nan",
        "--idle-gap=0s",
        "--ignore=x",
    ],
)
def test_a_bad_option_is_a_usage_error(option):
    run = ecp("drift", FLEET, option)
    assert (run.exit_code, run.stdout) == (2, "")
    assert option[2:].split("=")[0] in run.stderr.replace("_", "-")


@pytest.mark.parametrize("command", [[], *([name] for name in ALL_COMMANDS)], ids=str)
def test_every_help_has_an_example(command):
    example = ecp(*command, "-h").stdout.partition("Example: ")[2]
    assert " ".join(["ecp", *command]) in example


def test_explain_and_schema():
    assert ecp("explain").stdout.count("[") == len(RULES)
    assert ecp("explain", "chain-gap").stdout.startswith("error[chain-gap]\n\nA record links")
    assert "session-summary" in ecp("schema").stdout.split()
    assert json.loads(ecp("schema", "action-record").stdout) == ecp_tools.schema("action-record")
    assert [ecp(command, "nonsense").exit_code for command in ("explain", "schema")] == [2, 2]


def test_completion():
    assert "_ECP_COMPLETE=zsh_complete" in ecp("completion", "zsh").stdout
    words = {"COMP_WORDS": "ecp validate --ignore chain-g", "COMP_CWORD": "3"}
    assert ecp(env=words | {"_ECP_COMPLETE": "bash_complete"}).stdout == "plain,chain-gap\n"


@posix_only
@pytest.mark.parametrize(
    ("option", "environment", "is_colored"),
    [
        ("auto", {}, True),
        ("auto", {"NO_COLOR": "1"}, False),
        ("never", {}, False),
        ("always", {"NO_COLOR": "1"}, True),
    ],
)
def test_color_on_a_terminal(option, environment, is_colored, tmp_path):
    screen, terminal = os.openpty()
    command = [*COMMAND, "validate", write(tmp_path / "log", [record(0)]), f"--color={option}"]
    subprocess.run(
        command, stdout=terminal, env=os.environ | {"TERM": "xterm"} | environment, check=True
    )
    shown = os.read(screen, 4096)
    for descriptor in (screen, terminal):
        os.close(descriptor)
    assert (b"\x1b[" in shown) == is_colored


def test_the_tally_admits_to_ignored_errors():
    run = ecp("validate", "--key", "ab" * 32, "--ignore=unsigned-record", stdin=SOUND)
    assert run.stdout.endswith("; ignored: unsigned-record\n")


def test_a_misspelt_flag_to_exclude_is_pointed_out():
    run = ecp("summarize", "--exclude-flag=infra-eror", stdin=SOUND)
    assert run.stderr.startswith(
        'warning: --exclude-flag: "infra-eror" is not a known flag; did you mean "infra_error"?\n'
    )
