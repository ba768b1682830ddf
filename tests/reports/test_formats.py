"""Each format goes through a real parser, with names that try to break out of it."""

import json
import re
from itertools import product
from urllib.parse import unquote

import jsonschema
import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt
from prometheus_client.parser import text_string_to_metric_families
from sarif_pydantic import Sarif

import ecp_tools
from tests.support import (
    DAY,
    FLEET,
    START,
    ecp,
    ecp_json,
    history,
    jsonl,
    posix_only,
    record,
    run_record,
    score_record,
    write,
)

NAMES = [
    "\x1b[31mred\x1b]0;title\x07\x9b2J",
    "[bold red]x[/] [/nope] :smile:",
    "<script>alert(1)</script>&amp;]]>\"'",
    "a|b\\|c `` ` **x** [l](http://x) @all #1 \\",
    "::error::own\r\n::stop-commands::x ##[error]y 100%0A,a=b",
    "nul\x00\x08\x7f\x85\u2028\u202e\ufffe",
    "half \ud83d",
    "half \\ud83d",
]
FORMATS = {
    "validate": ["text", "json", "github", "sarif", "junit"],
    "summarize": ["jsonl", "json", "text"],
    "drift": ["text", "json", "github", "junit", "markdown", "prometheus", "html"],
    "monitor": ["text", "json", "github", "junit", "markdown", "prometheus", "html"],
    "report": ["text", "csv", "json", "markdown"],
    "compare": ["text", "json", "markdown"],
    "agents": ["text", "json", "names"],
    "audit": ["text", "json", "markdown"],
}


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    return hostile_input(tmp_path_factory.mktemp("calls"))


@pytest.fixture(scope="module")
def with_runs(tmp_path_factory):
    tasks = []
    for (n, name), day, step in product(enumerate(NAMES), range(12), range(10)):
        run_id, ts, is_bad = f"run-{n}-{day}-{step}", START + day * DAY, day >= 7
        ending = {"outcome": "failed", "reason": "MaxTurns"} if is_bad and step else {}
        tasks.append(run_record(run_id, ts, agent=name, meta={"trace_id": name}, **ending))
        tasks.append(score_record(f"of-{run_id}", ts, int(is_bad), name, run_id=run_id))
    return hostile_input(tmp_path_factory.mktemp("runs"), tasks)


def hostile_input(folder, tasks=()):
    """For each command, an input on which it fails, full of those names."""
    records = [
        record(
            1000 * n + 10 * day + step,
            name,
            START + day * DAY,
            model=name if bad else "m",
            flags=["error", name] * bad,
        )
        for n, name in enumerate(NAMES)
        for day in range(12)
        for step in range(10)
        for bad in [day >= 6]
    ]
    log, ledger = write(folder / "log", [*records, *tasks]), folder / "ledger"
    ecp("summarize", log, "--ledger", ledger)
    faulty = [record(n, action=name) | {name: 1} for n, name in enumerate(NAMES)]
    return {
        "validate": [write(folder / "faulty", faulty)],
        "monitor": [log, folder / "faulty", "--ledger", ledger],
        "report": [ledger, "--group-by=agent,model,tool,version,day,week,month"],
        "compare": [log, "--control=model=m", f"--candidate=model={NAMES[6]}"],
        "audit": [ledger, write(folder / "cut", records[::2]), "--since=2026-01-01"],
    } | {command: [log] for command in ("summarize", "drift", "agents")}


def report(arguments, command, format_name):
    return ecp(command, *arguments[command], f"--format={format_name}").stdout


@pytest.mark.parametrize(
    ("command", "format_name"), [(c, name) for c, names in FORMATS.items() for name in names]
)
def test_no_format_lets_control_through_or_changes_the_exit_code(command, format_name, with_runs):
    run = ecp(command, *with_runs[command], f"--format={format_name}")
    assert run.exit_code == (0 if command in ("summarize", "report", "agents") else 1)
    output = (run.stdout_bytes + run.stderr_bytes).decode()
    if format_name == "csv":
        output = output.replace("\r\n", "\n")
    assert "half" in run.stdout
    assert not re.search(r"[\0-\t\x0b-\x1f\x7f-\x9f\u2028\u202e]|##\[", output)
    assert format_name == "github" or not re.search(r"^\s*::", output, re.MULTILINE)


def test_markup_stays_text_in_colour(arguments):
    colored = ecp("drift", *arguments["drift"], "--color=always").stdout
    assert "[/nope]" in colored
    assert re.sub(r"\x1b\[[0-9;]+m", "", colored) == report(arguments, "drift", "text") != colored


@pytest.mark.parametrize("command", [each for each in FORMATS if each != "summarize"])
def test_json_fits_its_published_schema_and_no_key_is_undescribed(command, arguments, with_runs):
    text = json.dumps(ecp_tools.schema(f"{command}-report"))
    closed = text.replace('"required"', '"additionalProperties": false, "required"')
    for each in (arguments, with_runs):
        jsonschema.validate(json.loads(report(each, command, "json")), json.loads(closed))


def test_json_keeps_names_exactly(arguments):
    for command, key in (("drift", "agents"), ("monitor", "agents"), ("audit", "sessions")):
        assert {
            each["agent"] for each in json.loads(report(arguments, command, "json"))[key]
        } == set(NAMES)
    assert {each["agent"] for each in json.loads(report(arguments, "summarize", "json"))} == set(
        NAMES
    )


def annotations(text):
    """As the runner reads them: properties end at the first "::", and are split at commas."""
    for line in re.findall(r"^::.*", text, re.MULTILINE):
        level, properties, message = re.fullmatch(r"::(\w+) (.*?)::(.*)", line).groups()
        pairs = (pair.split("=", 1) for pair in properties.split(","))
        yield level, {key: unquote(value) for key, value in pairs}, unquote(message)


def test_github_annotations_of_drift(arguments):
    _gates, *found = annotations(report(arguments, "drift", "github"))
    assert [(level, list(properties)) for level, properties, _ in found] == [
        ("error", ["title"])
    ] * 8
    expected = NAMES[4].replace("##[", "#\\x23[").replace("\r\n", "\\r\\n")
    assert f"{expected}: degrading" in [properties["title"] for _, properties, _ in found]
    assert any(message.startswith(f"{expected}: Delivery fell") for _, _, message in found)


@posix_only
def test_file_names_stay_text_and_become_relative(tmp_path, monkeypatch):
    name = "::a,b: 100%\n\x1b é.jsonl"
    path = write(tmp_path / "logs" / name, [record(0), record(1, action="x")])
    monkeypatch.chdir(tmp_path)
    ((level, properties, _),) = annotations(ecp("validate", path, "--format=github").stdout)
    assert (level, properties) == (
        "error",
        {"file": "logs/" + name.replace("\x1b", "\\x1b"), "line": "2", "title": "unknown-action"},
    )
    (result,) = (
        Sarif.model_validate_json(ecp("validate", path, "--format=sarif").stdout).runs[0].results
    )
    uri = result.locations[0].physical_location.artifact_location.uri
    assert (unquote(uri), re.fullmatch(r"[\w%./]+", uri, re.ASCII)[0]) == (f"logs/{name}", uri)
    assert JUnitXml.fromstring(ecp("validate", path, "--format=junit").stdout_bytes).failures == 2
    monkeypatch.chdir(tmp_path / "logs")
    assert ecp("validate", name).stdout.startswith("\\x3a:a,b: 100%\\n\\x1b é.jsonl:2: error")


def sarif_run(records, *options):
    text = ecp("validate", "--format=sarif", *options, stdin=jsonl(records)).stdout
    assert Sarif.model_validate_json(text).version == "2.1.0"
    (run,) = json.loads(text)["runs"]
    return run


def test_sarif_keeps_5000_results_errors_first_and_says_what_it_left_out():
    records = [record(0, flags=["typo"]), *(record(n, action="x") for n in range(1, 5003))]
    run = sarif_run(records, "--max-findings=0")
    assert [result["level"] for result in run["results"]] == ["error"] * 5000
    assert run["properties"]["omittedResults"] == 3
    assert sarif_run(records)["properties"]["omittedResults"] == 4902


def test_sarif_fingerprints_are_distinct_and_survive_moved_lines():
    faulty = [record(n, action="x") for n in range(3)]
    before, after = (
        [result["partialFingerprints"]["ecpFinding/v1"] for result in sarif_run(records)["results"]]
        for records in (faulty, [record(8), record(9), *faulty[1:]])
    )
    assert (len(set(before)), before[1:]) == (3, after)


@pytest.mark.parametrize(("command", "tests", "failures"), [("validate", 17, 9), ("drift", 9, 8)])
def test_junit_names_are_unique(command, tests, failures, arguments):
    (suite,) = JUnitXml.fromstring(report(arguments, command, "junit").encode())
    assert len({case.name for case in suite}) == suite.tests == tests
    assert sum(not case.is_passed for case in suite) == suite.failures == failures


def test_junit_skips_what_it_could_not_judge():
    (suite,) = JUnitXml.fromstring(
        ecp("drift", "--format=junit", stdin=jsonl([record(0)])).stdout_bytes
    )
    assert [case.is_skipped for case in suite] == [True, True]


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def test_prometheus_series_are_distinct_and_have_no_timestamps(arguments):
    found = samples(report(arguments, "drift", "prometheus"))
    assert len({(each.name, *each.labels.values()) for each in found}) == len(found)
    assert sum("agent" in each.labels for each in found) == 8 * 14
    assert {each.timestamp for each in found} == {None}
    assert NAMES[2] in {each.labels.get("agent") for each in found}


def test_the_monitors_prometheus_series_are_distinct(arguments):
    found = samples(report(arguments, "monitor", "prometheus"))
    assert len({(each.name, *each.labels.values()) for each in found}) == len(found)
    alarms = [s.labels["metric"] for s in found if s.name == "ecp_monitor_alarm_open" and s.value]
    assert alarms == ["down", "delivery"] * 8


def test_the_monitors_junit_has_a_failing_test_for_each_alarm(arguments):
    (suite,) = JUnitXml.fromstring(report(arguments, "monitor", "junit").encode())
    assert len({case.name for case in suite}) == suite.tests
    assert sum(not case.is_passed and ": delivery" in case.name for case in suite) == 8


def test_prometheus_agrees_with_json():
    values = {
        (s.name, s.labels.get("agent")): s.value
        for s in samples(ecp("drift", FLEET, "--format=prometheus").stdout)
    }
    for agent in ecp_json("drift", FLEET)["agents"]:
        assert values["ecp_agent_is_degrading", agent["agent"]] == (agent["agent"] == "support-bot")
        assert values["ecp_agent_delivery_slope", agent["agent"]] == agent["slope"]


@pytest.mark.parametrize(
    ("command", "columns", "rows"),
    [("drift", 7, 8), ("monitor", 6, 8), ("audit", 0, 0), ("report", 17, 97)],
)
def test_markdown_holds_names_only_in_code_spans(command, columns, rows, arguments):
    tokens = MarkdownIt().enable("table").parse(report(arguments, command, "markdown"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} <= {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    assert not re.search(
        r"[<@#`|]", "".join(each.content for each in inline if each.type == "text")
    )
    assert {*NAMES[1:3]} <= {each.content for each in inline if each.type == "code_inline"}
    assert sum(token.type == "td_open" for token in tokens) == columns * rows


@pytest.mark.parametrize("name_length", [10, 3000])
@pytest.mark.parametrize("command", ["drift", "monitor --max-age=9999w --ledger"])
def test_markdown_fits_into_a_comment_and_says_what_it_left_out(command, name_length, tmp_path):
    names = [
        f"{number}".ljust(name_length, "x") for number in range(300 if name_length < 99 else 30)
    ]
    falls = [each for name in names for each in history([2] * 16 + [40] * 6, name)]
    text = ecp(*command.split(), write(tmp_path / "ledger", falls), "--format=markdown").stdout
    assert len(text) <= 65_536
    assert re.search("Not told|Not listed", text)


def test_the_tenth_annotation_counts_those_that_github_does_not_show():
    log = jsonl(record(number, action="x") for number in range(25))
    errors = list(annotations(ecp("validate", "--format=github", stdin=log).stdout))
    assert (len(errors), errors[9][2]) == (26, "The log of this step has 16 more errors.")


def test_githubs_fingerprints_differ_and_survive_rotation():
    def fingerprints(records):
        results = sarif_run(records)["results"]
        return [each["partialFingerprints"]["primaryLocationLineHash"] for each in results]

    faulty = [record(number, action="x") for number in (1, 2)]
    assert fingerprints([record(0), *faulty]) == fingerprints(faulty)
    assert len(set(fingerprints(faulty))) == 2
