"""Whoever has a ledger, its memory and the imported records cannot confirm a guess at content."""

import re
import shutil
from base64 import b64encode
from hashlib import sha256

import duckdb
import pytest

import ecp_tools
from tests.importing.test_claude_code import answer, linked, prompt, result, synthetic
from tests.importing.test_codex import line, meta, token_count, turn
from tests.importing.traces import CAPTURES, agent, chat, evaluation, hex_id, imported, span, tool
from tests.support import FIXTURES, ecp, hashed, write

pytestmark = pytest.mark.usefixtures("after_the_captures")

PIN = '{"pin":"4821"}'
DIGEST = sha256(PIN.encode())


def spans():
    """A retried request, a tool and a score. Each span's id is a salt, or its child's."""
    asked = {"gen_ai.input.messages": PIN}
    attempt = {"parent": "step", "scope": "gen_ai"}
    lines = [
        chat("failed", asked, ms=(0, 10), error="HTTP 503", **attempt),
        chat("retry", asked, ms=(20, 30), **attempt),
        span("step", {"gen_ai.operation.name": "agent_step"}, parent="bot"),
        tool("tool", {"gen_ai.tool.call.arguments": PIN}, parent="bot"),
        agent("bot"),
        evaluation(1, of="tool"),
    ]
    return lines, [hex_id(name, 16) for name in ("tool", "retry", "failed", "step")]


def transcript():
    """With the three kinds of call whose ids are made of a line's uuid."""
    use = answer("m", uses="call_0")
    del use["message"]["id"]
    use["message"]["content"][0]["input"] = {"pin": "4821"}
    use["message"]["usage"]["iterations"] = [{"type": "advisor_message", "input_tokens": 5}]
    failure = synthetic("API Error: 500", isApiErrorMessage=True)
    lines = linked(prompt(PIN), use, result("call_0", PIN), failure)
    for each in lines:
        each |= {key: hex_id(each[key], 32) for key in ("uuid", "parentUuid")}
    return lines, [each["uuid"] for each in lines]


def rollout():
    ids = [f"fc_{hex_id(name, 24)}" for name in ("use", "output")]
    use = {"type": "function_call", "name": "shell", "arguments": PIN}
    output = {"type": "function_call_output", "output": PIN}
    lines = [
        meta(0, "thread"),
        *turn(1, "a", ending=None),
        line(2000, "response_item", id=ids[0], call_id="a", **use),
        line(2001, "response_item", id=ids[1], call_id="a", **output),
        line(2002, "response_item", call_id="without an id", **use),
        line(2003, "response_item", call_id="without an id", **output),
        line(2003, "response_item", id="fc_b", call_id="b", **use),
        line(2004, "response_item", id="b", call_id="b", **output),
        token_count(2005, 200, 100),
    ]
    return lines, ids


def kept_with(ledger):
    """All that the files of a ledger hold, as text."""
    paths = [path for path in (ledger, *ledger.parent.glob("*.memory/**/*")) if path.is_file()]
    rows = [duckdb.read_parquet(str(p)).fetchall() for p in paths if p.suffix == ".parquet"]
    cells = [cell for table in rows for row in table for cell in row]
    texts = [cell.hex() if isinstance(cell, bytes) else str(cell) for cell in cells]
    return " ".join([*texts, *(f"{path.name} {path.read_bytes()}" for path in paths)])


def shows(text, digest):
    return digest.hexdigest()[:16] in text or b64encode(digest.digest()).decode() in text


def salted(salt):
    return sha256(f"{salt}:{DIGEST.hexdigest()}".encode())


@pytest.mark.parametrize("source", [spans, transcript, rollout])
def test_the_recipe_confirms_content_only_with_a_salt_from_the_source(source, tmp_path):
    lines, salts = source()
    path, ledger = write(tmp_path / "source.jsonl", lines), tmp_path / "ledger.jsonl"
    assert ecp_tools.summarize(path, ledger=ledger).ok
    records = ecp("import", path).stdout
    known = f"{records} {kept_with(ledger)}"
    assert ecp("validate", "-", stdin=records).exit_code == 0
    assert all(shows(records, salted(salt)) for salt in salts[:2])
    assert not [salt for salt in salts if salt in known]
    assert not shows(known, DIGEST)
    assert not [word for word in {"", *re.findall(r"[\w-]+", known)} if shows(known, salted(word))]


def test_lines_without_a_salt_leave_no_digest_of_their_text(tmp_path):
    """Neither in the cache nor in the key of their file."""
    memories = []
    for pin in ("4821", "4822"):
        output = line(1, "response_item", type="function_call_output", call_id="a", output=pin)
        ledger = tmp_path / "ledger" / "ledger.jsonl"
        ledger.parent.mkdir()
        ecp_tools.summarize(write(tmp_path / "codex.jsonl", [output]), ledger=ledger)
        memories.append(set(re.findall("[0-9a-f]{16,}", kept_with(ledger))))
        shutil.rmtree(ledger.parent)
    assert memories[0] == memories[1] != set()


def test_a_span_whose_id_is_that_of_its_trace_has_no_hash():
    export = tool("same", {"gen_ai.tool.call.arguments": PIN})
    (body,) = export["resourceSpans"][0]["scopeSpans"][0]["spans"]
    body["traceId"] = body["spanId"].zfill(32)
    (call,) = imported([export])
    assert (call["in_hash"], call["no_content"]) == (hashed(""), ["input", "output"])


def test_an_older_memory_forgets_the_salts_of_a_trace_of_which_a_part_is_given_again(tmp_path):
    ledger = shutil.copytree(FIXTURES / "formats/memory-1", tmp_path / "old") / "ledger.jsonl"
    lines = (CAPTURES / "vercel-ai/js-exporter.jsonl").read_text("utf-8").splitlines()
    span_ids = re.findall(r'"spanId": ?"(\w+)"', "".join(lines))
    assert all(each in kept_with(ledger) for each in span_ids[:3])
    before = ecp_tools.report(ledger).total.records
    for part in (lines[::2], lines[1::2]):
        (tmp_path / "part.jsonl").write_text("\n".join(part) + "\n", "utf-8")
        assert ecp_tools.summarize(tmp_path / "part.jsonl", ledger=ledger, allow_empty=True).ok
        assert ecp_tools.report(ledger).total.records == before
    kept = kept_with(ledger)
    assert not [each for each in span_ids if each in kept]
