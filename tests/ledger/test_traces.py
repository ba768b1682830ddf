"""A ledger that is given traces night by night ends as one run over all of them does."""

import shutil
from itertools import groupby, zip_longest
from pathlib import Path
from random import Random

import duckdb
import pytest

import ecp_tools
from ecp_tools.importing import pipeline
from tests.importing.traces import (
    ALL_CAPTURES,
    CANARY,
    CAPTURES,
    RUNS,
    agent,
    chat,
    evaluation,
    lines_by_file,
    set_clock,
    span,
)
from tests.support import DAY, HOUR, MINUTE, ecp, ecp_json, jsonl, loads, write

pytestmark = pytest.mark.usefixtures("after_the_captures")

ROOTS = [
    pytest.param(root, id=root.parent.name) for root in (CAPTURES, ALL_CAPTURES) if root.exists()
]


class Nights:
    """A ledger, and a folder whose files are replaced before each run."""

    def __init__(self, folder):
        self.ledger, self.traces = folder / "ledger.jsonl", folder / "traces"

    def put(self, files):
        """Take lines by file, or the spans of one file."""
        shutil.rmtree(self.traces, ignore_errors=True)
        if isinstance(files, list):
            files = {"spans.jsonl": [jsonl(files).encode()]}
        for name, lines in files.items():
            (self.traces / name).parent.mkdir(parents=True, exist_ok=True)
            (self.traces / name).write_bytes(b"".join(lines))
        return self.traces

    def direct(self, files, **options):
        result = ecp_tools.summarize(
            self.put(files), ledger=self.ledger, allow_empty=True, **options
        )
        assert result.ok
        return result

    def piped(self, files, *options):
        records = ecp("import", self.put(files), "--allow-empty", *options).stdout
        run = ecp("summarize", "-", "--ledger", self.ledger, "--allow-empty", stdin=records)
        assert run.exit_code == 0, run.stderr

    def summaries(self):
        return loads(self.ledger.read_text("utf-8"))

    def records(self):
        counts = {}
        for each in self.summaries():
            counts[each["agent"]] = counts.get(each["agent"], 0) + each["record_count"]
        return counts

    def one_run_over(self, files, *options):
        return loads(ecp("summarize", self.put(files), "--jobs=1", *options).stdout)


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def scattered(files, random, count):
    """Give each line to one night, at random."""
    parts = [{path: [] for path in files} for _ in range(count)]
    for path, lines in files.items():
        for line in lines:
            random.choice(parts)[path].append(line)
    return parts


def rotated(files, random, count, overlap):
    """Give each night a stretch of every file, with `overlap` lines of the one before."""
    parts = [{} for _ in range(count)]
    for path, lines in files.items():
        cuts = [0, *sorted(random.choices(range(len(lines) + 1), k=count - 1)), len(lines)]
        for part, start, end in zip(parts, cuts, cuts[1:], strict=False):
            part[path] = lines[max(0, start - overlap) : end]
    return parts


@pytest.mark.parametrize("root", ROOTS)
@pytest.mark.parametrize("seed", range(2))
def test_captures_may_be_cut_anywhere_and_come_in_any_order(nights, root, seed):
    files, random = lines_by_file(root), Random(seed)
    parts = scattered(files, random, 4) if seed % 2 else rotated(files, random, 4, overlap=0)
    for part in (*random.sample(parts, 4), random.choice(parts)):
        nights.direct(part)
    assert nights.summaries() == nights.one_run_over(files)


@pytest.mark.parametrize("root", ROOTS)
@pytest.mark.usefixtures("as_if_large")
def test_captures_may_grow_by_any_number_of_bytes(nights, root):
    files, random = lines_by_file(root), Random(0)
    texts = {path: b"".join(lines) for path, lines in files.items()}
    for share in (*sorted(random.random() for _ in range(3)), 1):
        nights.direct({path: [text[: int(share * len(text))]] for path, text in texts.items()})
    assert nights.summaries() == nights.one_run_over(files)


@pytest.mark.parametrize("root", ROOTS)
@pytest.mark.parametrize("seed", range(2))
def test_a_pipe_counts_no_call_twice_when_the_nights_overlap(nights, monkeypatch, root, seed):
    set_clock(monkeypatch, 1000 * DAY)
    # Only spans are rotated from the front. A coding agent deletes a transcript whole.
    files = {path: lines for path, lines in lines_by_file(root).items() if len(path.parts) == 2}
    random = Random(seed)
    for part in random.sample(rotated(files, random, 4, overlap=6), 4):
        nights.piped(part)
    whole = nights.one_run_over(files)
    assert sum(nights.records().values()) == sum(each["record_count"] for each in whole)
    nights.piped(files)
    assert nights.summaries() == whole


@pytest.mark.parametrize("step", [1, -1])
def test_a_fork_and_its_original_may_come_on_different_nights(nights, step):
    files = {path: lines for path, lines in lines_by_file(CAPTURES).items() if len(path.parts) > 2}
    by_capture = [list(own) for _, own in groupby(files, lambda path: path.parts[0])]
    for paths in list(zip_longest(*by_capture))[::step]:
        nights.direct({path: files[path] for path in paths if path})
    assert nights.summaries() == nights.one_run_over(files)


def test_rollouts_that_take_turns_under_one_name_are_kept_apart(nights):
    rollouts = list(lines_by_file(CAPTURES / "codex-old").values())
    for lines in rollouts:
        nights.direct({"codex.jsonl": lines})
    assert nights.summaries() == nights.one_run_over(
        {f"{n}.jsonl": r for n, r in enumerate(rollouts)}
    )


def run_of(name, at, **more):
    """An agent's step with a failed attempt and a retry, in the order in which the spans end."""
    place = {"trace": name, **more}
    return [
        chat("failed", parent="step", ms=(at, at + 40), error="HTTP 503", **place),
        chat("retry", parent="step", ms=(at + 50, at + 90), **place),
        span(
            "step", {"gen_ai.operation.name": "agent_step"}, parent="bot", ms=(at, at + 95), **place
        ),
        agent("bot", ms=(at, at + 100), **place),
    ]


@pytest.mark.parametrize("way", [Nights.direct, Nights.piped])
def test_attempts_that_come_before_their_parent_or_outlive_the_first_are_one_call(nights, way):
    spans = run_of("run", 0)
    for part in (spans[:2], spans, spans[1:]):
        way(nights, part)
    assert nights.summaries() == nights.one_run_over(spans)
    assert nights.records() == {"bot": 1}


def test_two_tracers_of_one_call_may_deliver_on_different_nights(nights):
    first, second = chat("a"), chat("b", trace="other", scope="second", ms=(1, 99))
    unrelated = chat("c", trace="third", tokens=(5, 5), ms=(MINUTE, MINUTE + 10))
    for spans in ([first], [second], [unrelated], [second]):
        nights.direct(spans)
    assert nights.summaries() == nights.one_run_over([first, second, unrelated])
    assert nights.records() == {"shop": 2}


def test_a_call_in_flight_waits_in_the_ledger_until_its_agent_ends(nights, monkeypatch):
    set_clock(monkeypatch, DAY)
    nights.direct(run_of("first", 0))
    *calls, root = run_of("second", DAY)
    assert nights.direct(calls).not_counted.in_flight == 1
    assert nights.direct(calls).not_counted.in_flight == 1
    assert nights.records() == {"bot": 1}
    assert nights.direct([root]).not_counted.in_flight == 0
    assert nights.records() == {"bot": 2}


def test_a_call_whose_agent_never_ends_is_counted_although_its_file_is_gone(nights, monkeypatch):
    set_clock(monkeypatch, 2 * HOUR)
    nights.direct([*run_of("first", 0), *run_of("crashed", MINUTE)[:-1]])
    assert nights.direct(run_of("later", 2 * HOUR)).not_counted.in_flight == 0
    assert nights.records() == {"bot": 2, "shop": 1}


def test_other_options_replace_an_import_at_any_age_and_can_be_taken_back(nights):
    team = {"resource": {"team": "sales"}}
    spans = [*run_of("old", 0, **team), *run_of("new", 100 * DAY, **team)]
    for options, name in [
        ({}, "bot"),
        ({"agent_from": "team"}, "sales"),
        ({"agent_name": "zebra"}, "zebra"),
        ({"agent_name": "aardvark", "estimate_cost": True}, "aardvark"),
        ({}, "bot"),
    ]:
        nights.direct(spans, **options)
        assert nights.records() == {name: 2}
    assert nights.summaries() == nights.one_run_over(spans)


def test_other_options_may_come_with_one_part_of_a_trace_at_a_time(nights):
    spans = [chat("call", parent="bot"), agent("bot", {"team": "sales"})]
    nights.direct(spans)
    for each in spans:
        nights.direct([each], agent_from="team")
    assert nights.records() == {"sales": 1}


def test_traces_of_the_same_time_keep_the_options_that_they_were_given_with(nights):
    nights.direct([chat("a", trace="a")], agent_name="first")
    nights.direct([chat("b", trace="b")], agent_name="second")
    assert nights.records() == {"first": 1, "second": 1}


@pytest.mark.usefixtures("as_if_large")
def test_what_was_read_before_is_not_read_again_but_its_damage_is_reported(nights, monkeypatch):
    lines = [jsonl([each]).encode() for n in range(10) for each in run_of(n, n * MINUTE)]
    lines[5] = lines[5][:99] + b"\n"
    first = nights.direct({"traces.jsonl": lines}, skip_invalid=True)
    read, original = [], pipeline.read_batch
    monkeypatch.setattr(
        pipeline, "read_batch", lambda batch, *rest: read.append(batch) or original(batch, *rest)
    )
    again = nights.direct({"rotated.jsonl": lines}, skip_invalid=True)
    assert not read
    assert [(each.rule, each.line) for each in again.findings] == [("damaged-trace", 6)]
    assert again.not_counted.damaged_traces == first.not_counted.damaged_traces == 1
    nights.direct(
        {"rotated.jsonl": [*lines, jsonl(run_of("new", HOUR)).encode()]}, skip_invalid=True
    )
    assert 0 < sum(batch.size for batch in read) < sum(map(len, lines)) / 3
    assert nights.records() == {"bot": 11}


@pytest.mark.parametrize("table", ["traces", "entries", "versions", "records"])
def test_a_lost_file_loses_no_call_and_doubles_none(nights, table):
    spans = run_of("run", 0)
    nights.direct(spans)
    (path,) = nights.ledger.parent.glob(f"*.memory/{table}/*.parquet")
    path.unlink()
    nights.direct([chat("other", trace="other", ms=(10, 70), tokens=(1, 1))])
    assert nights.records() == {"bot": 1, "shop": 1}
    nights.direct(spans)
    assert nights.records() == {"bot": 1, "shop": 1}


def test_a_ledger_keeps_no_content_of_traces(nights):
    nights.direct(lines_by_file(CAPTURES))
    files = nights.ledger.parent.glob("*.memory/*/*.parquet")
    rows = [duckdb.read_parquet(str(path)).fetchall() for path in files]
    assert "claude-sonnet" in str(rows)
    assert CANARY not in str(rows)


def test_damage_in_a_trace_fails_the_night_and_the_rest_is_counted(nights):
    whole, broken = jsonl(run_of("run", 0)).encode(), jsonl([chat("lost")]).encode()[:99] + b"\n"
    traces = nights.put({"spans.jsonl": [broken, whole]})
    command = ("monitor", traces, "--ledger", nights.ledger, "--until", "2026-03-01")
    assert ecp(*command, "--init").exit_code == 1
    assert nights.records() == {"bot": 1}
    assert ecp(*command).exit_code == 1
    assert ecp(*command, "--ignore", "damaged-trace", "--max-age", "1d").exit_code == 0


def test_an_audit_proves_a_ledger_against_its_traces(nights):
    nights.direct([*run_of("first", 0), *run_of("second", DAY)], agent_name="named")
    assert ecp_json("audit", nights.ledger, nights.traces, "--agent-name", "named")["ok"]
    write(nights.traces / "spans.jsonl", [*run_of("first", 0), *run_of("second", DAY)[1:]])
    assert not ecp_json("audit", nights.ledger, nights.traces, "--agent-name", "named")["ok"]


@pytest.mark.parametrize("seed", range(2))
def test_runs_and_scores_may_be_cut_anywhere_and_come_in_any_order(nights, seed):
    files, random = lines_by_file(RUNS), Random(seed)
    for part in scattered(files, random, 3) if seed else rotated(files, random, 4, overlap=0):
        nights.direct(part)
    assert nights.summaries() == nights.one_run_over(files)


@pytest.mark.parametrize("name", ["oai-handoff-failed", "pyd-agent-as-tool"])
@pytest.mark.parametrize("days", [0, 1000], ids=["in flight", "long ago"])
def test_a_run_counts_once_through_a_pipe_that_first_sees_part_of_it(
    nights, monkeypatch, name, days
):
    set_clock(monkeypatch, days * DAY)
    path = Path(f"{name}.jsonl")
    lines = lines_by_file(RUNS)[path]
    for part in (lines[:3], lines[:-2], lines, lines[-2:]):
        nights.piped({path: part})
    assert nights.summaries() == nights.one_run_over({path: lines})


def test_a_ledger_keeps_no_content_of_scores_failures_or_exports(nights):
    address = {"gen_ai.conversation.id": f"{CANARY}@example.com"}
    spans = [agent("bot", address, error=f"ValueError: {CANARY}"), evaluation(1, address)]
    paths = [write(nights.traces / "spans.jsonl", spans), RUNS, RUNS.with_name("backends")]
    assert ecp_tools.summarize(paths, ledger=nights.ledger).ok
    files = nights.ledger.parent.glob("*.memory/*/*.parquet")
    kept = str([duckdb.read_parquet(str(path)).fetchall() for path in files])
    assert "ValueError" in kept
    assert CANARY not in kept + nights.ledger.read_text()


def test_other_options_for_one_of_two_results_of_one_millisecond_keep_the_other(nights):
    files = lines_by_file(CAPTURES / "codex-old")
    nights.direct(files)
    before = nights.records()
    nights.direct({path: lines[::2] for path, lines in files.items()}, agent_from="absent")
    assert nights.records() == before
