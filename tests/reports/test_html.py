import json
import re
from base64 import b64encode
from dataclasses import replace
from hashlib import sha256
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import pytest

import ecp_tools
from ecp_tools import Conflict
from ecp_tools.model.times import DAY_MS, to_datetime
from ecp_tools.protocol.summary_json import summary_from
from ecp_tools.reports.drift import drift_report
from ecp_tools.reports.html import write_page
from ecp_tools.reports.monitor import monitor_report
from tests.analysis.fleet import ANY_AGE, Job, calls, date, falling, tasks
from tests.support import FLEET, ecp, history, jsonl, record, write

MARCH_1 = 1_772_323_200_000
FALL = [1.0] * 10 + [0.7] * 10


class StrictParser(HTMLParser):
    """Builds a tree, and fails on a tag that closes out of turn."""

    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, dict(attrs))
        if tag in ("meta", "input", "br"):
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def parsed(page):
    parser = StrictParser()
    parser.feed(page.encode().decode())  # a lone surrogate would not encode
    return parser.tree.close()


def render(result):
    return parsed(write_page(drift_report(result)))


def sessions(scores, *, step=DAY_MS, **fields):
    """Summaries as another writer makes them, without our meta."""
    documents = (
        {
            "ecp": "1.0",
            "type": "session_summary",
            "id": f"sess_{index:032x}",
            "session_start": MARCH_1 + index * step,
            "session_end": MARCH_1 + index * step,
            "record_count": 100,
            "flag_totals": {"error": round(100 * (1 - score))},
            "delivery_score": score,
            "calibration_flag_rate": 0,
        }
        | fields
        for index, score in enumerate(scores)
    )
    return [summary_from(document, json.dumps(document).encode()) for document in documents]


def judged(histories, **options):
    documents = []
    for agent, lines in histories.items():
        links = [{}, *({"prev_session": line.id} for line in lines)]
        documents += [
            line.to_dict() | {"agent": agent} | link
            for line, link in zip(lines, links, strict=False)
        ]
    return ecp_tools.drift(documents, allow_empty=True, **options)


def card_of(history, /, **changes):
    result = judged({"bot": history})
    page = render(replace(result, agents=(replace(result.agents[0], **changes),)))
    return styled(page, "agent")[0]


def fall_caused_by(**names):
    change = judged({"bot": sessions(FALL)}).agents[0].change
    (cause,) = change.causes
    return replace(
        change, causes=[replace(cause, kind=kind, name=name) for kind, name in names.items()]
    )


def page_of(*arguments, stdin=None):
    return parsed(ecp(*arguments, "--format=html", stdin=stdin).stdout)


def styled(node, style):
    return [each for each in node.iter() if style in (each.get("class") or "").split()]


def text(node):
    return "".join(node.itertext())


def texts(nodes):
    return [text(node) for node in nodes]


def drawn(node, style):
    """The points of each path, on a grid from (0, 0) at the top left to (1000, 1000)."""
    return [
        [(int(x), int(y)) for x, y in re.findall(r"(-?\d+),(-?\d+)", path.get("d"))]
        for path in styled(node, style)
        if path.tag == "path"
    ]


def figures(card):
    return dict(zip(texts(card.iter("dt")), texts(card.iter("dd")), strict=True))


def charts(card):
    return {figure.findtext("figcaption/b"): figure for figure in card.iter("figure")}


def values(card):
    titles, *rows = (texts(row) for row in styled(card, "points")[0].iter("tr"))
    return [dict(zip(titles, row, strict=True)) for row in rows]


def marks(card):
    return texts(styled(card, "marks")[0])


def groups(page):
    return {each.get("data-group"): texts(each.iter("h3")) for each in styled(page, "agents")}


def week(node):
    return [" ".join(text(each).split()) for each in styled(node, "week")[0]]


def examples(card, chart, position):
    """The heading of a point's examples, and the ids and the value of each."""
    data = json.loads(card.find("script").text)
    heading, *found = data["points"][position][int(charts(card)[chart].get("data-chart"))]
    return data["headings"][heading], [(data["tasks"][task][0], value) for task, value in found]


def monitored(job, records=None):
    return parsed(job.run(records, ANY_AGE, "--format=html").stdout)


@pytest.fixture(scope="module")
def fleet():
    return ecp_tools.drift(FLEET)


def test_the_same_input_gives_the_same_bytes(fleet):
    assert write_page(drift_report(fleet)) == write_page(drift_report(ecp_tools.drift(FLEET)))


def test_the_policy_allows_the_pages_own_style_and_script_and_nothing_else(fleet):
    page = render(fleet)
    style, script = page.find("head/style").text, page.find("body/script").text
    digests = [b64encode(sha256(each.encode()).digest()).decode() for each in (style, script)]
    assert page.find("head/meta[@http-equiv='Content-Security-Policy']").get("content") == (
        f"default-src 'none'; style-src 'sha256-{digests[0]}'; script-src 'sha256-{digests[1]}'; "
        "base-uri 'none'; form-action 'none'"
    )
    assert not re.search(r"url\(|@import", style)
    assert not {"src", "href", "style"} & {name for node in page.iter() for name in node.attrib}


def test_the_fleet_at_a_glance(fleet):
    page = render(fleet)
    assert texts(page.find("body/header")) == [
        "Agent drift Failed",
        "1 of 3 agents failed a gate. 90 sessions from 1 March 2026 to 30 March 2026, UTC.",
    ]
    assert groups(page) == {
        "Failing": ["support-bot"],
        "Not failing": ["researcher", "code-reviewer"],
    }


@pytest.mark.parametrize("command", [["drift"], ["monitor", "--ledger"]])
def test_a_collapse_comes_first_and_a_steady_low_level_is_not_lost(command, tmp_path):
    ledger = write(
        tmp_path / "ledger",
        [
            *history([2] * 40 + [10] * 20, "fell"),
            *history([2] * 56 + [100] * 4, "collapsed"),
            *history([29] * 60, "low"),
            *history([4] * 60, "fine"),
        ],
    )
    page = page_of(*command, ledger)
    assert list(groups(page).values()) == [["collapsed", "fell"], ["low", "fine"]]
    levels = "0.98 → 0.00", "0.98 → 0.90", "0.71", "0.96"
    assert texts(styled(page, "now")) == [f"{each} delivery now" for each in levels]
    assert "◆ Low delivery" in texts(styled(page, "badge"))


def test_a_degrading_agent_shows_its_causes_and_figures(fleet):
    card = styled(render(fleet), "agent")[0]
    assert "model small went from 3% to 100%" in text(styled(card, "explanation")[0])
    assert figures(card) == {
        "Days of “now”": "28 to 30 March 2026",
        "Mean delivery": "0.858",
        "Slope per session": "-0.0104",
        "95% interval": "-0.0136 to -0.0072",
        "p-value of a decline": "< 0.0001",
        "Sessions judged": "30",
        "Calls": "751",
    }


def test_scores_and_the_fitted_line_are_drawn_to_scale():
    chart = charts(card_of(sessions([0.9, 1.0, 0.7, 0.8])))["Delivery"]
    assert texts(styled(chart, "y")) == ["0.60", "0.80", "1.00"]
    assert drawn(chart, "series") == [[(15, 250), (338, 0), (662, 750), (985, 500)]]
    # The mean is 0.85 and the slope -0.06, so the line runs from 0.94 to 0.76.
    assert [y for _, y in drawn(chart, "fit")[0]] == [150, 300, 450, 600]


def test_a_pause_takes_its_time_breaks_the_line_and_is_named():
    records = calls([*range(5), *range(94, 99)], failing=0)
    card = styled(page_of("drift", stdin=jsonl(records)), "agent")[0]
    (line,) = styled(charts(card)["Delivery"], "series")
    assert line.get("d") == "M15,0 25,0 35,0 45,0 55,0M945,0 955,0 965,0 975,0 985,0"
    assert marks(card) == ["No new session for 90 days after 5 March 2026."]


def test_a_change_is_marked_on_every_chart_with_its_levels():
    card = card_of(sessions(FALL))
    assert [styled(each, "alarm")[0].get("x") for each in charts(card).values()] == ["52.55%"] * 2
    assert drawn(card, "level") == [[(15, 0), (474, 0), (883, 750), (985, 750)]]
    assert marks(card) == [
        f"Delivery changes in a step on 11 March 2026, with session sess_{10:032x}."
    ]


def test_the_level_of_a_dip_does_not_run_to_the_end():
    card = card_of(sessions([0.9] * 10 + [0.3] * 5 + [0.9] * 5))
    assert drawn(card, "level")[0][-1][0] == 730


def test_every_metric_is_charted_and_every_point_is_in_the_table():
    amounts = {"latency_ms": 1500, "tokens_in": 90, "tokens_out": 10, "cost_usd": 0.006}
    records = [
        record(0, model="large", session_id="run-7", **amounts),
        record(1, model="small", session_id="run-7", flags=["error"], **amounts),
        record(2, action="tool_call", tool="search", session_id="run-7"),
        record(3, action="tool_call", tool="search", session_id="run-7", flags=["error"]),
    ]
    card = styled(page_of("drift", stdin=jsonl(records)), "agent")[0]
    (point,) = values(card)
    heading, ((ids, value),) = examples(card, "Cost per call", 0)
    assert (heading, value) == ("Dearest sessions", "$0.0120")
    assert re.fullmatch(r"run-7 \(sess_\w{32}\)", ids)
    assert point == {
        "When (UTC)": "2026-03-01 09:00",
        "Calls": "4",
        "Delivery": "0.50",
        "Cost per call": "$0.00600",
        "Tokens per call": "100",
        "Latency": "1.50 s",
        "Share of each model: small": "50%",
        "Share of each model: large": "50%",
        "Failures by model: small": "100% of 1",
        "Failures by model: large": "0% of 1",
        "Failures by tool: search": "50% of 2",
        "Calls with each flag: error": "50%",
    }
    assert texts(styled(charts(card)["Cost per call"], "y")) == ["$0", "$0.003", "$0.006"]


def test_alarms_and_events_are_marked_on_the_charts_that_they_concern(tmp_path):
    job = Job(tmp_path)
    job.add_event(kind="outage", date=date(3), reason="Planned")
    records = calls(range(20), latency_ms=100) + calls(range(20, 25), latency_ms=300)
    card = styled(parsed(job.run(records, "--format=html").stdout), "agent")[0]
    assert marks(card) == [
        "Event on 4 March 2026: an outage is declared, and not judged (Planned).",
        "The alarm on latency since 21 March 2026, raised on 23 March 2026, is still open.",
    ]
    numbers = {title: texts(styled(chart, "mark")) for title, chart in charts(card).items()}
    assert (numbers["Delivery"], numbers["Latency"]) == (["1"], ["1", "2"])


@pytest.mark.parametrize(
    ("step", "labels"),
    [
        (0, ["1 Mar"]),
        (60_000, ["1 Mar", "00:10", "00:20", "00:30"]),
        (DAY_MS, ["12 Mar", "26 Mar"]),
        (20 * DAY_MS, ["Jul 2026", "Jan 2027", "Jul 2027"]),
    ],
)
def test_dates_are_as_precise_as_the_period_needs(step, labels):
    chart = charts(card_of(sessions([1.0] * 31, step=step)))["Delivery"]
    assert texts(styled(chart, "x")) == labels


def test_causes_and_failures_come_before_commoner_flags(tmp_path):
    common = ["streaming", "hedged", "high_latency", "human_review", "timed_out"]
    flags = [["http_5xx"], ["error"], ["error"], *(common[:n] for n in range(1, 5) for _ in "abc")]
    log = write(tmp_path / "log", [record(n, flags=each) for n, each in enumerate(flags)])
    card = card_of(ecp_tools.summarize(log).summaries, change=fall_caused_by(flag="http_5xx"))
    shown = texts(charts(card)["Calls with each flag"].iter("bdi"))
    assert shown == ["http_5xx", "error", "hedged", "high_latency", "human_review"]


def test_another_writers_totals_cannot_leave_the_chart():
    odd = sessions([0.0], flag_totals={"error": 10**400}, meta={"other_flags": 7})
    card = card_of(sessions([0.0]), history=tuple(odd))
    assert drawn(charts(card)["Calls with each flag"], "dots") == [[(500, 0)]]


def test_an_agent_without_sessions_in_the_period_has_no_chart():
    page = render(judged({"bot": sessions([1.0])}, since=to_datetime(MARCH_1 + 1)))
    assert page.find(".//figure") is None
    assert texts(styled(page, "explanation")) == ["Too little to judge: 0 sessions in the period."]


def test_one_session_is_a_dot_without_a_fitted_line():
    chart = charts(card_of(sessions([0.9])))["Delivery"]
    assert (drawn(chart, "dots"), drawn(chart, "fit")) == ([[(500, 250)]], [])


def test_many_sessions_are_pooled_by_time_and_the_worst_is_named_first():
    history = sessions([1.0] * 500 + [0.0] + [1.0] * 499, step=60_000)
    points = values(card := card_of(history[:1], history=tuple(history)))
    assert len(points) == 67
    assert sum(int(point["Calls"].replace(",", "")) for point in points) == 100_000
    (dip,) = (point for point in points if point["Delivery"] != "1.00")
    _, named = examples(card, "Delivery", points.index(dip))
    assert named == [(f"sess_{500:032x}", "100 failed calls")]


def test_gates_are_told_in_words_with_their_limits():
    options = "--min-delivery=0.9", "--max-age=7d", "--strict"
    page = page_of("drift", *options, stdin=jsonl(history([50])))
    assert texts(styled(page, "badge")) == [
        "○ Too little data",
        "✕ Delivery too low",
        "✕ Not seen lately",
        "✕ Cannot be judged",
    ]
    explanation = text(styled(page, "explanation")[0])
    assert "under the minimum of 0.9." in explanation
    assert "7d" in explanation


def test_a_fleet_in_which_nothing_was_judged_has_not_passed(tmp_path):
    learning = monitored(Job(tmp_path), calls(range(2)))
    assert "it needs 10 days with records" in text(styled(learning, "agents")[0])
    for page in (render(judged({})), render(judged({"bot": sessions([1.0])})), learning):
        (outcome,) = styled(page, "outcome")
        assert text(outcome) in ("Nothing judged", "Learning")
        assert outcome.get("class") == "outcome caution"


def test_skipped_records_and_conflicts_are_noted(fleet):
    conflicts = tuple(Conflict(f"sess_{n}", "bot", "a late record", True) for n in range(22))
    not_counted = replace(fleet.not_counted, skipped=3, conflicts=conflicts)
    notes = " ".join(texts(styled(render(replace(fleet, not_counted=not_counted)), "note")))
    for words in ("3 invalid records", "22 summaries", "sess_0 of bot: a late record"):
        assert words in notes


def test_a_healthy_week_is_given_beside_the_one_before_for_the_fleet_and_each_agent(tmp_path):
    options = {
        "steps": lambda _: [{"model": "m", "cost_usd": 0.01, "latency_ms": 500}] * 2,
        "scores": lambda _: {"q": 1},
        "failing": 0,
    }
    records = tasks(range(13), size=100, **options) + tasks(range(13, 20), size=40, **options)
    page = monitored(Job(tmp_path), records + calls(range(20), "sdk"))
    (fleet,), (sdk, bot) = styled(page, "fleet"), styled(page, "agent")
    assert text(fleet.find("h2")) == "14 to 20 March 2026 beside 7 to 13 March 2026, UTC"
    assert week(fleet) == [
        "Runs ▼ 280 was 700",
        "Success 1.00 was 1.00",
        "Calls ▼ 840 was 1,680",
        "Spending ▼ ≥ $5.60 was ≥ $14.00",
    ]
    assert week(bot)[2:] == ["Calls ▼ 560 was 1,400", "Spending ▼ $5.60 was $14.00"]
    assert week(sdk) == ["Runs -", "Success -", "Calls 280 was 280", "Spending -"]
    assert "open" not in sdk.attrib  # which would push the other off the first screen
    assert list(charts(bot))[:6] == [
        *("Success", "Mean of score q", "Delivery", "Traffic per day", "Spending per day"),
        "95th percentile of latency",
    ]


def test_a_day_that_is_not_over_is_not_in_the_week(tmp_path):
    log = write(tmp_path / "log", calls(range(15)))
    result = ecp_tools.monitor(log, ledger=tmp_path / "ledger", init=True)
    page = parsed(write_page(monitor_report(replace(result, now=result.last_seen))))
    assert text(page.find(".//h2")).startswith("8 to 14 March 2026")


def test_a_point_names_the_worst_by_the_metric_of_its_own_chart(tmp_path):
    usual = {"cost_usd": 0.01, "latency_ms": 100, "model": "m", "failing": 0, "size": 2}
    odd = {
        "dear": {"cost_usd": 1.87},
        "slow": {"latency_ms": 9000},
        "refused": {"failing": 1, "failure": ["http_5xx"]},
        **{f"flagged-{n}": {"failing": 1, "size": 5 + n} for n in range(9)},
    }
    records = [e for name, own in odd.items() for e in calls([0], session_id=name, **usual | own)]
    (card,) = styled(monitored(Job(tmp_path), records), "agent")
    expected = {
        "Spending per day": ("dear", "$3.74"),
        "Latency": ("slow", "9.00 s"),
        "95th percentile of latency": ("slow", "9.00 s"),
        "Calls that failed at the provider": ("refused", "2 provider errors"),
        "Delivery": ("flagged-8", "13 failed calls"),
    }
    for chart, worst in expected.items():
        _, ((ids, value), *_) = examples(card, chart, 0)
        assert (ids.split()[0], value) == worst


def test_a_point_names_the_highest_scores_if_lower_is_better(tmp_path):
    job = Job(tmp_path)
    job.add_settings('[tool.ecp-tools.scores]\nlies = "lower"')
    records = tasks([0], scores=lambda rng: {"lies": rng.randint(0, 3), "q": rng.randint(0, 3)})
    (card,) = styled(monitored(job, records), "agent")
    for name, heading, value in (("lies", "Highest", "3"), ("q", "Lowest", "0")):
        said, named = examples(card, f"Mean of score {name}", 0)
        assert (said, named[0][1]) == (f"{heading}-scored runs", f"score {value}")


def test_the_row_says_what_was_accepted_when_and_why_however_long_ago(tmp_path):
    job = Job(tmp_path)
    job.add_event(kind="accepted", agent="bot", date=date(27), metrics=["delivery"], reason="Cheap")
    said = "Accepted from 28 March 2026: the level of delivery. Reason: Cheap"
    page = monitored(job, falling())
    assert texts(styled(page, "explanation"))[1:] == [said]
    assert "was accepted on 28 March 2026" in text(styled(page, "explanation")[0])
    assert "cleared" not in text(page.find("body/main")) + job.text()
    page = monitored(job, calls(range(30, 160), failing=0.4))
    assert texts(styled(page, "explanation") + styled(page, "badge")) == [said, "● OK"]


def test_in_a_providers_outage_the_chart_agrees_with_the_row_and_says_why(tmp_path):
    records = calls(range(20), failing=0) + calls(range(20, 23), failing=1, failure=["http_5xx"])
    (card,) = styled(monitored(Job(tmp_path), records), "agent")
    assert text(styled(card, "now")[0]) == "0.00 delivery now"
    assert [each["Delivery"] for each in values(card)[-4:]] == ["1.00", "0.00", "0.00", "0.00"]
    assert styled(charts(card)["Delivery"], "mark")
    assert "Most calls failed at the provider from 21 March 2026" in " ".join(marks(card))


def test_the_header_the_menu_and_the_list_count_alike(tmp_path):
    records = falling("fallen") + calls(range(30), "low", failing=0.3) + calls(range(30), "fine")
    records += calls(range(20), "busy") + calls(range(20, 30), "busy", size=80) + calls([29], "new")
    page = monitored(Job(tmp_path), records)
    assert "(1 failing, 1 with an alarm that does not fail, 1 still learning, 2 ok)" in text(page)
    counts = {"Failing": 1, "Alarm, not failing": 1, "Still learning": 1, "OK": 2}
    assert {title: len(names) for title, names in groups(page).items()} == counts
    assert texts(page.find(".//select"))[1:] == [f"{title} ({n})" for title, n in counts.items()]


def test_an_alarm_on_cost_leaves_a_healthy_delivery_plain(tmp_path):
    records = calls(range(20), cost_usd=0.01) + calls(range(20, 30), cost_usd=0.02)
    page = monitored(Job(tmp_path), records + falling("fallen"))
    assert [each.get("class") for each in styled(page, "now")] == ["now bad", "now plain"]


def test_the_chart_of_an_alarm_comes_first_and_a_notice_beside_it_stays_plain(tmp_path):
    records = calls(range(30), cost_usd=0.01) + calls(range(30, 40), cost_usd=0.02)
    (card,) = styled(monitored(Job(tmp_path), records), "agent")
    assert list(charts(card))[:2] == ["Cost per call", "Delivery"]
    alarm, notice = styled(card, "explanation")
    assert (alarm.get("class"), notice.get("class")) == ("explanation", "explanation plain")
    assert text(notice).startswith("Spending per day rose")


def test_an_alarm_on_a_score_far_from_zero_is_not_drawn_as_a_flat_line(tmp_path):
    records = tasks(range(20), scores=lambda rng: {"elo": rng.gauss(1500, 5)})
    records += tasks(range(20, 30), scores=lambda rng: {"elo": rng.gauss(1250, 5)})
    (card,) = styled(monitored(Job(tmp_path), records), "agent")
    (line,) = drawn(charts(card)["Mean of score elo"], "series")
    assert line[-1][1] - line[0][1] > 400


def test_a_shared_cause_is_told_once_with_one_event(tmp_path):
    records = [each for name in "abc" for each in calls(range(20), name)]
    records += [e for name in "abc" for e in calls([20], name, failing=1, failure=["http_5xx"])]
    page = monitored(Job(tmp_path), records)
    (told,), (settings,) = styled(page, "explanation"), page.iter("pre")
    assert "for 3 agents: a, b, c." in text(told)
    assert 'kind = "outage"' in settings.text


def test_a_busy_agent_makes_the_page_no_larger_than_a_quiet_one(tmp_path_factory):
    def size(runs):
        records = tasks(
            range(3), size=runs, failing=0.3, steps=lambda r: [{"cost_usd": r.random()}]
        )
        return len(Job(tmp_path_factory.mktemp("job")).run(records, "--format=html").stdout)

    assert size(1000) < 1.05 * size(30)


def result_naming(name):
    """A result with this name in every place that holds users' text."""
    result = judged({"bot": sessions(FALL)})
    agent = replace(
        result.agents[0],
        agent=name,
        change=fall_caused_by(model=name, flag=name),
        history=tuple(sessions(FALL, flag_totals={name: 1})),
    )
    not_counted = replace(result.not_counted, conflicts=(Conflict(name, name, name, True),))
    return replace(result, agents=(agent,), not_counted=not_counted)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("</bdi><script>alert(1)</script>", None),
        ('" onclick="x" \' onfocus=\'x', None),
        ("<!-- &amp; ]]> </style></svg>", None),
        ("{0} %s {{ 7 * 7 }}", None),
        ("顧客\u3000サポート\u00a01", None),
        ("סוכן 代理 👩\u200d💻", None),
        pytest.param("long" * 5_000, None, id="long"),
        ("\x00\x1b[31m\r\n", r"\x00\x1b[31m\r\n"),
        ("\u202egnp.exe\u2066", r"\u202egnp.exe\u2066"),
        pytest.param("\ud800", r"\ud800", id="surrogate"),
        ("##[error]", r"#\x23[error]"),
    ],
)
def test_users_text_stays_text(name, shown):
    page, plain = render(result_naming(name)), render(result_naming("NAME"))
    shown = shown or name
    assert [(node.tag, node.attrib) for node in page.iter()] == [
        (node.tag, {key: value and value.replace("NAME", shown) for key, value in node.items()})
        for node in plain.iter()
    ]
    assert text(page) == text(plain).replace("NAME", shown)
    assert texts(page.iter("bdi")) == [shown]
