import base64
import json
import shutil
import time
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from hypothesis import given
from hypothesis import strategies as st
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import CryptoSigner, SSlibKey

import ecp_tools
from tests.checks.builders import OTHER_KEY, private_pem, public
from tests.strategies import seeded
from tests.support import (
    DAY,
    FIXTURES,
    HOUR,
    MINUTE,
    START,
    ecp,
    ecp_json,
    loads,
    record,
    summary,
    write,
)

PERIOD = ["--since", "2026-03-03", "--until", "2026-03-05"]
FIRST, AFTER_LAST = START - 9 * HOUR + 2 * DAY, START - 9 * HOUR + 5 * DAY
PEM, PKCS8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8


class Books:
    """A ledger, the records behind it, and its seal."""

    def __init__(self, folder, records):
        self.ledger, self.seal_file = folder / "ledger.jsonl", folder / "march.seal"
        self.log, self.key = folder / "log.jsonl", folder / "key.pem"
        self.key.write_text(private_pem())
        self.records = []
        self.add(*records)

    def add(self, *records):
        self.records += records
        write(self.log, self.records)
        assert ecp("summarize", self.log, "--ledger", self.ledger).exit_code == 0

    def rewrite(self, records):
        """Make a ledger of other records, as a careful forger would."""
        self.ledger.write_text(ecp("summarize", write(self.log, records)).stdout)

    def seal(self, *options):
        return ecp("seal", self.ledger, "--signing-key", self.key, "-o", self.seal_file, *options)

    def audit(self, *options):
        return ecp("audit", self.ledger, "--seal", self.seal_file, "--seal-key", public(), *options)

    def report(self):
        return json.loads(self.audit("--format=json").stdout)

    def changes(self):
        return [(each["change"], each["id"]) for each in self.report()["seals"][0]["changes"]]

    def summaries(self):
        return loads(self.ledger.read_text())


def week():
    """Two agents with a session on each of seven days. The last record of each has failed."""
    return [
        record(
            100 * day + 10 * who + n,
            agent,
            START + day * DAY + n,
            session_id=f"day-{day}",
            flags=["error"] * n,
        )
        for day in range(7)
        for who, agent in enumerate(["bot", "helper"])
        for n in range(2)
    ]


@pytest.fixture
def books(tmp_path):
    books = Books(tmp_path, week())
    assert books.seal(*PERIOD).stderr == "Sealed 6 sessions, 3 March 2026 to 5 March 2026.\n"
    return books


def test_an_independent_implementation_verifies_a_seal(books):
    private = ed25519.Ed25519PrivateKey.generate()
    books.key.write_bytes(private.private_bytes(PEM, PKCS8, serialization.NoEncryption()))
    books.seal(*PERIOD)
    envelope = Envelope.from_dict(json.loads(books.seal_file.read_text()))
    (key_id,) = envelope.signatures
    key = SSlibKey.from_crypto(private.public_key(), key_id)
    assert envelope.verify([key], 1) == {key_id: key}
    assert json.loads(envelope.payload)["summaries"][:3] == books.summaries()[2:5]
    envelope.payload += b" "
    with pytest.raises(VerificationError):
        envelope.verify([key], 1)


@pytest.mark.parametrize(("payload_type", "exit_code"), [(None, 0), ("text/plain", 2)])
def test_a_seal_that_it_signed_is_verified(payload_type, exit_code, books):
    envelope = Envelope.from_dict(json.loads(books.seal_file.read_text()))
    envelope.payload_type = payload_type or envelope.payload_type
    envelope.signatures.clear()
    envelope.sign(CryptoSigner(ed25519.Ed25519PrivateKey.generate()))
    envelope.sign(CryptoSigner(serialization.load_pem_private_key(private_pem().encode(), None)))
    text = json.dumps(envelope.to_dict(), indent=2).replace("+json", "\0")
    url_safe = text.replace("+", "-").replace("\0", "+json")
    books.seal_file.write_text(url_safe, "utf-16")
    assert books.audit().exit_code == exit_code


def test_the_released_seal_still_opens():
    folder = FIXTURES / "seals" / "1"
    run = ecp(
        "audit",
        FIXTURES / "formats/2/ledger.jsonl",
        "--seal",
        folder / "ledger.seal",
        "--seal-key",
        folder / "public.pem",
    )
    assert (run.exit_code, run.stdout.splitlines()[-1][:17]) == (0, "OK: 1 seal intact")


def test_failures_that_were_set_to_zero_are_named(books):
    books.rewrite([each | {"meta": each["meta"] | {"flags": []}} for each in books.records])
    assert ecp("validate", books.ledger, "--strict").exit_code == 0
    run = books.audit()
    assert (run.exit_code, run.stdout.count("edited: session sess_")) == (1, 6)
    assert "flag_totals.error was 1 when it was sealed, and is 0 now" in run.stdout
    assert books.summaries()[2]["id"] in books.audit("--format=markdown").stdout


def test_a_removed_agent_and_an_emptied_ledger_fail(books):
    sealed = [each["id"] for each in books.summaries()[9:12]]
    write(books.ledger, books.summaries()[:7])
    assert books.changes() == [("removed", each) for each in sealed]
    books.ledger.write_text("")
    assert (books.audit().exit_code, len(books.changes())) == (1, 6)


def test_a_damaged_ledger_is_still_compared(books):
    summaries = books.summaries()
    write(books.ledger, summaries[:3] + summaries[4:])
    run = books.audit(books.log)
    assert (run.exit_code, f"removed: session {summaries[3]['id']}" in run.stdout) == (1, True)
    assert "the ledger is damaged; no logs were read" in run.stdout


def test_a_late_record_fails_until_the_period_is_sealed_again(books):
    books.add(record(9000, ts=START + 3 * DAY + 5, session_id="day-3"))
    run = books.audit()
    assert (run.exit_code, "seal the period again" in " ".join(run.stdout.split())) == (1, True)
    books.seal(*PERIOD)
    assert books.audit().exit_code == 0


def test_a_session_that_went_on_is_said_to_be_checked_by_its_totals(books):
    books.add(record(9000, ts=START + 20 * DAY, session_id="day-3"))
    run = books.audit()
    assert (run.exit_code, "1 grown outside the period, and checked by daily" in run.stdout) == (
        0,
        True,
    )


def test_going_on_is_no_cover_for_an_edit(books):
    others = [each for each in books.records if each["id"] != record(301)["id"]]
    mended = record(301, ts=START + 3 * DAY + 1, session_id="day-3")
    books.rewrite([*others, mended, record(9000, ts=START + 20 * DAY, session_id="day-3")])
    assert books.changes() == [("edited", books.summaries()[3]["id"])]


def test_a_format_1_session_may_go_on(tmp_path):
    books = Books(tmp_path, week())
    shutil.copy(FIXTURES / "formats/1/ledger.jsonl", books.ledger)
    shutil.rmtree(f"{books.ledger}.memory")
    old = next(each for each in books.summaries() if "session_id" in each["meta"])
    books.seal("--until=2026-06-30")
    later = record(9000, old["agent"], START + 200 * DAY, session_id=old["meta"]["session_id"])
    assert ecp("summarize", write(books.log, [later]), "--ledger", books.ledger).exit_code == 0
    assert (books.report()["ok"], books.report()["seals"][0]["went_on"]) == (True, 1)


def test_another_writer_s_summaries_are_sealed_too(books):
    write(books.ledger, [summary(START + 3 * DAY, failed=30)])
    books.seal()
    assert books.audit().exit_code == 0
    write(books.ledger, [summary(START + 3 * DAY)])
    assert [change for change, _ in books.changes()] == ["edited"]


def test_recent_sessions_are_left_out_and_may_grow(tmp_path):
    now = int(time.time() * 1000)
    old, running = record(0, ts=now - 30 * DAY), record(1, ts=now - 20 * DAY, session_id="long")
    books = Books(
        tmp_path,
        [old, running, record(2, ts=now - DAY, session_id="long"), record(3, ts=now - DAY)],
    )
    assert "Sealed 1 session" in (said := books.seal().stderr)
    assert "Left out 2 sessions" in said
    books.add(record(4, ts=now, session_id="long"), record(5, ts=now - 13 * DAY))
    run = books.audit()
    assert (run.exit_code, "3 of the ledger's 4 sessions not checked" in run.stdout) == (0, True)
    books.add(
        record(6, ts=now - 15 * DAY, session_id="slipped"), record(7, ts=now, session_id="slipped")
    )
    assert [change for change, _ in books.changes()] == ["inserted"]


def test_a_session_may_go_on_later_on_the_day_of_sealing(tmp_path):
    now = int(time.time() * 1000)
    books = Books(tmp_path, [record(0, ts=now - 1000, session_id="s", flags=["error"])])
    refusal = books.seal()
    assert (refusal.exit_code, "--settle 0s" in refusal.stderr) == (2, True)
    books.seal("--settle=0s")
    later = record(1, ts=now + 5 * MINUTE, session_id="s")
    books.add(later)
    assert books.audit().exit_code == 0
    books.rewrite([record(0, ts=now - 1000, session_id="s"), later])
    assert books.audit().exit_code == 1


def test_a_forged_seal_and_a_wrong_key_fail(books):
    wrong_key = ecp(
        "audit", books.ledger, "--seal", books.seal_file, "--seal-key", public(OTHER_KEY)
    )
    envelope = json.loads(books.seal_file.read_text())
    payload = base64.b64decode(envelope["payload"]).replace(b'"error":1', b'"error":0')
    books.seal_file.write_text(
        json.dumps(envelope | {"payload": base64.b64encode(payload).decode()})
    )
    for run in (wrong_key, books.audit()):
        assert (run.exit_code, "It proves nothing" in run.stdout) == (1, True)


@pytest.mark.parametrize("text", ["", "[]", '{"payload": "", "payloadType": ""}', "[" * 9999])
def test_what_is_no_seal_is_refused(text, books):
    books.seal_file.write_text(text)
    assert (books.audit().exit_code, "is not a seal" in books.audit().stderr) == (2, True)


def test_a_seal_and_its_key_need_each_other(books):
    assert "--seal-key" in (run := ecp("audit", books.ledger, "--seal", books.seal_file)).stderr
    assert (run.exit_code, ecp("audit", books.ledger, "--seal-key", public()).exit_code) == (2, 2)


def test_several_seals_and_logs_are_audited_together(books):
    assert (
        books.audit().stdout.splitlines()[-1].startswith("PARTLY CHECKED: 1 seal intact; no logs")
    )
    earlier = books.seal_file.rename(books.seal_file.with_name("earlier.seal"))
    books.seal("--since=2026-03-06")
    assert books.audit("--seal", earlier).stdout.splitlines()[-1].startswith("OK: 2 seals intact")
    assert "14 verified; 2 seals intact" in books.audit("--seal", earlier, books.log).stdout
    write(books.log, books.records[:-1])
    assert books.audit(books.log).exit_code == 1


def test_with_a_seal_and_no_path_standard_input_is_not_read(books):
    words = ["audit", books.ledger, "--seal", books.seal_file, "--seal-key", public()]
    assert ecp_json(*words, stdin="not a log")["ok"]


def test_an_audit_of_mostly_rotated_logs_is_not_a_plain_ok(books):
    run = ecp("audit", books.ledger, write(books.log, books.records[-8:]))
    assert (run.exit_code, run.stdout.partition(":")[0]) == (0, "PARTLY CHECKED")
    assert "10 of the ledger's 14 sessions not checked" in run.stdout


@pytest.mark.parametrize("join", ["\n", "\r\n", " ", "\\n"])
def test_the_key_may_come_from_the_environment(join, books):
    run = ecp("seal", books.ledger, env={"ECP_SIGNING_KEY": private_pem().replace("\n", join)})
    books.seal_file.write_text(run.stdout)
    assert books.audit().exit_code == 0


def test_a_wrong_key_is_named_and_never_shown(books):
    other = ec.generate_private_key(ec.SECP256R1())
    keys = {
        "not an Ed25519": other.private_bytes(PEM, PKCS8, serialization.NoEncryption()),
        "encrypted": other.private_bytes(PEM, PKCS8, serialization.BestAvailableEncryption(b"x")),
        "a public key": (FIXTURES / "seals/1/public.pem").read_bytes(),
        "no such file": private_pem().splitlines()[1].encode(),
    }
    for cause, key in keys.items():
        run = ecp("seal", books.ledger, env={"ECP_SIGNING_KEY": key.decode()})
        secret = max(key.decode().splitlines(), key=len)[-30:]
        assert (run.exit_code, cause in run.stderr, secret in run.output) == (2, True, False)


@pytest.mark.parametrize("kept", ["key", "ledger"])
def test_a_seal_overwrites_neither_key_nor_ledger(kept, books):
    before = (path := getattr(books, kept)).read_bytes()
    assert (books.seal("-o", path).exit_code, path.read_bytes()) == (2, before)


def records_at(times, first_number=0):
    """Records of two agents, some in named sessions and some in sessions that are cut by time."""
    sessions = st.sampled_from([{}, {"session_id": "a"}, {"session_id": "b"}])
    rows = st.tuples(st.sampled_from(["bot", "helper"]), times, sessions, st.booleans())
    return st.lists(rows, min_size=1, max_size=12).map(
        lambda drawn: [
            record(first_number + n, agent, ts, flags=["error"] * failed, **session)
            for n, (agent, ts, session, failed) in enumerate(drawn)
        ]
    )


def times_near(edge, low, high):
    return st.integers(low, high).map(lambda step: edge + step * 20 * MINUTE)


inside = (
    times_near(FIRST, 0, 4) | times_near(AFTER_LAST - 1, -4, 0) | st.integers(FIRST, AFTER_LAST - 1)
)
outside = (
    times_near(FIRST - 1, -4, 0)
    | times_near(AFTER_LAST, 0, 4)
    | st.sampled_from([FIRST - DAY, AFTER_LAST + DAY])
)


def sealed_books(folder, records):
    books = Books(Path(folder), records)
    days = {"since": date(2026, 3, 3), "until": date(2026, 3, 5)}
    result = ecp_tools.seal(books.ledger, signing_key=private_pem(), settle=timedelta(0), **days)
    books.seal_file.write_text(result.envelope)
    return books


@seeded(25)
@given(records_at(inside), records_at(outside, 100), records_at(outside, 200))
def test_any_growth_outside_the_period_passes(within, around, later):
    with TemporaryDirectory() as folder:
        books = sealed_books(folder, within + around[1:])
        books.add(*later)
        assert (books.changes(), books.audit(books.log).exit_code) == ([], 0)


@seeded(25)
@given(records_at(inside), records_at(outside, 100), records_at(inside, 200), st.data())
def test_any_change_of_one_record_in_the_period_fails(within, around, spare, data):
    with TemporaryDirectory() as folder:
        books = sealed_books(folder, within + around)
        victim, *others = data.draw(st.permutations(within))
        edited = victim | data.draw(
            st.sampled_from([{"in_hash": victim["out_hash"]}, {"agent": "x"}])
        )
        changed = data.draw(st.sampled_from([others, [*others, edited], [*within, spare[0]]]))
        books.rewrite(changed + around)
        assert (books.audit().exit_code, bool(books.changes())) == (1, True)


def places_of_values(value, path=()):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            yield from places_of_values(inner, (*path, key))


@seeded(40)
@given(records_at(inside), records_at(outside, 100), st.data())
def test_any_single_edit_or_removal_of_a_sealed_line_fails(within, around, data):
    with TemporaryDirectory() as folder:
        books = sealed_books(folder, within + around)
        payload = json.loads(base64.b64decode(json.loads(books.seal_file.read_text())["payload"]))
        holder = summaries = books.summaries()
        line = summaries.index(data.draw(st.sampled_from(payload["summaries"])))
        *steps, key = line, *data.draw(st.sampled_from([(), *places_of_values(summaries[line])]))
        for step in steps:
            holder = holder[step]
        old = holder[key]
        if isinstance(old, dict | list) or data.draw(st.booleans()):
            del holder[key]
        else:
            holder[key] = old[:-1] + "01"[old.endswith("0")] if isinstance(old, str) else old + 1
        write(books.ledger, summaries)
        assert books.audit().exit_code != 0


def test_a_last_day_that_was_over_at_sealing_may_not_grow(tmp_path):
    noon = (int(time.time() * 1000) // DAY - 14) * DAY + 12 * HOUR
    books = Books(tmp_path, [record(0, ts=noon - 2 * HOUR, session_id="s", flags=["error"])])
    books.seal("--since=20d", f"--settle={int(time.time()) - noon // 1000}s")
    times = [noon - HOUR, noon + 9 * DAY]
    books.add(*(record(1 + n, ts=ts, session_id="s") for n, ts in enumerate(times)))
    books.add(*(record(5 + n, "new", ts, session_id="s") for n, ts in enumerate([START, *times])))
    assert [change for change, _ in books.changes()] == ["edited", "inserted"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda line, other: line.update(prev_session=other["id"]),
        lambda line, _: line["meta"]["grouping"].update(exclude_flags=["error"]),
        lambda line, _: line["meta"].update(note="added"),
    ],
)
def test_going_on_excuses_no_other_field(edit, books):
    books.add(record(9000, ts=START + 20 * DAY, session_id="day-3"))
    summaries = books.summaries()
    edit(summaries[3], summaries[7])
    write(books.ledger, summaries)
    assert books.changes() == [("edited", summaries[3]["id"])]


def test_a_key_in_the_settings_waits_for_a_seal(books, tmp_path):
    (settings := tmp_path / "ecp.toml").write_text(f'seal-key = "{public()}"')
    for what in ([books.log], ["--seal", books.seal_file]):
        assert ecp("audit", books.ledger, *what, "--config", settings).exit_code == 0


def test_a_period_that_has_not_settled_cannot_be_sealed_empty(books):
    assert books.seal("--since=3d", "--allow-empty").exit_code == 2
