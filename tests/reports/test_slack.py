"""The message for Slack, night by night, and the line that posts it."""

import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import ecp_tools
from tests.analysis.fleet import ANY_AGE, Job, calls, date, falling, tasks
from tests.reports.test_formats import NAMES
from tests.support import ROOT, ecp, posix_only, record, write


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def night(job, records, *options):
    """The message's paragraphs, or None if there is nothing to send."""
    file = job.ledger.with_name("slack.json")
    job.run(records, ANY_AGE, f"--also=slack={file}", *options)
    if not file.exists():
        return None
    blocks = json.loads(file.read_text("utf-8"))["blocks"]
    assert {each["text"]["verbatim"] for each in blocks} == {True}
    return [each["text"]["text"] for each in blocks]


def test_an_alarm_is_told_when_it_begins_and_when_it_clears(job):
    assert night(job, tasks(range(20))) is None
    nights = [night(job, tasks([day], failing=0.35 * (day < 26))) for day in range(20, 40)]
    new, cleared = filter(None, nights)
    assert new[0].startswith("*ecp monitor: failed*\n1 agent (1 failing)")
    assert new[1].startswith("NEW: `bot`: Success fell from")
    assert cleared[1:] == ["`bot`: CLEARED: the alarm on success."]


def test_an_accepted_alarm_is_not_called_cleared(job):
    night(job, falling())
    job.add_event(kind="accepted", agent="bot", date=date(20), metrics=["delivery"], reason="Cheap")
    assert night(job, calls([30], failing=0.4))[1:] == [
        "`bot`: CLOSED: the alarm on delivery. Accepted from 21 March 2026: the level of delivery. "
        "Reason: `Cheap`"
    ]


def test_a_shared_cause_is_told_once_and_so_is_its_end(job):
    def fleet(days, **options):
        return [each for agent in "abcde" for each in calls(days, agent, **options)]

    night(job, fleet(range(20)))
    _, new = night(job, fleet([20], failing=1, failure=["http_5xx"]))
    assert new.startswith("NEW: 5 agents: Calls that failed at the provider were at 100%")
    _, cleared = night(job, fleet(range(21, 25)))
    assert cleared == "`a`, `b`, `c` and 2 more: CLEARED: the alarm on being down."


def test_a_limit_is_told_when_it_begins_to_fail_and_when_it_no_longer_does(job):
    limit = "--min-delivery=0.9"
    assert "under the minimum of 0.9" in night(job, calls([0], failing=0.3), limit)[1]
    assert night(job, calls([1], failing=0.3), limit) is None
    assert night(job, calls(range(2, 5), failing=0), limit)[1:] == [
        "`bot`: CLEARED: it no longer fails --min-delivery."
    ]


def test_a_notice_is_told_once(job):
    night(job, calls(range(20), model="m", response_model="m-1"))
    assert "are answered by `m-2`" in night(job, calls([20], model="m", response_model="m-2"))[1]
    assert night(job, calls([21], model="m", response_model="m-2")) is None


def test_a_failure_of_the_job_takes_the_place_of_the_last_message(job):
    assert "NEW" in night(job, falling())[1]
    assert night(job, [*calls([30]), record(10**9, action="x")])[1] == "The logs have 1 error."
    assert "`No such option" in night(job, None, "--typo")[0]
    job.ledger.unlink()
    assert "could not be done: `there is no ledger" in night(job, None)[0]


def test_a_run_that_is_stopped_does_not_leave_the_last_message(job, monkeypatch):
    def stopped(*_arguments, **_options):
        raise SystemExit(143)

    night(job, falling())
    monkeypatch.setattr(ecp_tools, "monitor", stopped)
    (message,) = night(job, calls([30]))
    assert "it was stopped before it had finished" in message


def test_a_message_among_the_logs_is_not_read_as_one(tmp_path):
    write(tmp_path / "logs/a.jsonl", calls([0]))
    options = "--ledger", tmp_path / "l", ANY_AGE, f"--also=slack={tmp_path}/logs/slack.json"
    for start in ("--init", "--no-init"):
        assert ecp("monitor", tmp_path / "logs", start, *options).exit_code == 0


def test_a_name_cannot_mention_anyone_or_add_markup(job):
    for name in [*NAMES, "<!channel> <@U1> @here #general", "`*a*` _b_ ~c~ <http://x|y> &lt;"]:
        (message,) = night(
            job, [each | {"agent": name} for each in calls([0], failing=1)], f"--agent={name}"
        )[1:2]
        assert not re.search(
            r"[<>\0-\x1f\u2028\u202e]|&(?!amp;|lt;|gt;)", message.replace("\n•", "")
        )
        assert not re.search(r"[`@#*_~\[|]", re.sub("`[^`]+`", "", message))


@pytest.mark.parametrize("name_length", [3, 3000])
def test_it_keeps_to_slacks_limits_and_counts_what_it_leaves_out(job, name_length):
    names = [f"{number}".ljust(name_length, "&") for number in range(70)]
    paragraphs = night(job, [each for name in names for each in tasks([0], name, failing=1)])
    assert len(paragraphs) <= 50
    assert max(map(len, paragraphs)) <= 3000
    assert sum(map(len, paragraphs)) <= 12_000
    assert paragraphs[-1].startswith(f"Not told: {70 - len(paragraphs[1:-1])} more")


@pytest.fixture
def webhook():
    """A local server, with what was posted to it. Only /hook takes a message."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            posts.append((self.headers["Content-Type"], body))
            self.send_response(200 if self.path == "/hook" else 404)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posts
        server.shutdown()


@posix_only
@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_line_in_the_examples_and_the_manual_posts_only_news(job, tmp_path, webhook):
    files = [*ROOT.glob("examples/*.yml"), *ROOT.glob("docs/**/*.md")]
    found = re.findall(r"\S.*@slack\.json.*", "\n".join(each.read_text("utf-8") for each in files))
    (line,), (address, posts) = set(found), webhook

    def post(path):
        environment = os.environ | {"SLACK_WEBHOOK_URL": address + path, "no_proxy": "*"}
        return subprocess.call(["sh", "-ec", line], cwd=tmp_path, env=environment)

    night(job, falling("客服"))
    assert post("/hook") == 0
    assert posts == [("application/json", (tmp_path / "slack.json").read_bytes())]
    assert post("/revoked") != 0
    night(job, calls([30], "客服", failing=0.4))
    assert (post("/hook"), len(posts)) == (0, 2)
