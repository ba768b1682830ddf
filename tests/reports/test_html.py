import json
import math
import re
from base64 import b64encode
from dataclasses import replace
from hashlib import sha256
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import pytest

import ecp_tools
from ecp_tools import Cause, Conflict, DriftResult
from ecp_tools.reports import html, views
from ecp_tools.summaries.formats import summary_from
from ecp_tools.timeline import Timeline
from ecp_tools.times import DAY_MS
from ecp_tools.trends.assessment import Gates, Scope, assess
from ecp_tools.trends.selection import Period
from ecp_tools.trends.verdicts import Criteria
from tests.support import record, write

FLEET = Path(__file__).parents[2] / "fixtures" / "fleet"
MARCH_1 = 1_772_323_200_000
NO_GATES = Gates(min_delivery=None, seen_since=None, needs_data=False)
FALL = [1.0] * 10 + [0.7] * 10


class StrictParser(HTMLParser):
    """Builds a tree, and fails on a tag that closes out of turn."""

    def __init__(self):
        super().__init__()
        self.tree = TreeBuilder()

    def handle_starttag(self, tag, attrs):
        self.tree.start(tag, dict(attrs))
        if tag == "meta":
            self.tree.end(tag)

    def handle_endtag(self, tag):
        assert self.tree.end(tag).tag == tag

    def handle_data(self, data):
        self.tree.data(data)


def render(result):
    parser = StrictParser()
    parser.feed(html.drift(result).encode().decode())  # a lone surrogate would not encode
    return parser.tree.close()


def sessions(scores, *, step=DAY_MS, **fields):
    """Summaries as another writer makes them, without our meta."""
    documents = (
        {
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


def judged(histories, *, since=-math.inf, gates=NO_GATES):
    agents = assess(histories, Scope(Period(since), None, Timeline((), 0)), Criteria(), gates)
    return DriftResult(
        ok=not any(agent.failed_gates for agent in agents),
        agents=tuple(agents),
        period=(MARCH_1, MARCH_1) if agents else None,
        conflicts=(),
        skipped=0,
        findings=(),
    )


def card_of(history, /, **changes):
    result = judged({"bot": history})
    return render(replace(result, agents=(replace(result.agents[0], **changes),))).find(
        ".//section"
    )


def styled(node, style):
    return [each for each in node.iter() if style in each.get("class", "").split()]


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


@pytest.fixture(scope="module")
def fleet():
    return ecp_tools.drift(FLEET)


def test_the_command_finds_this_format():
    assert views.view("drift", "html") is html.drift


def test_the_same_input_gives_the_same_bytes(fleet):
    assert html.drift(fleet) == html.drift(ecp_tools.drift(FLEET))


def test_the_policy_allows_the_stylesheet_and_nothing_else(fleet):
    page = render(fleet)
    stylesheet = page.find("head/style").text
    digest = b64encode(sha256(stylesheet.encode()).digest()).decode()
    assert page.find("head/meta[@http-equiv='Content-Security-Policy']").get("content") == (
        f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    )
    assert not re.search(r"url\(|@import", stylesheet)
    assert not {"script", "link", "img"} & {node.tag for node in page.iter()}
    assert not {"src", "style"} & {name for node in page.iter() for name in node.attrib}


def test_the_fleet_at_a_glance(fleet):
    page = render(fleet)
    assert texts(page.find("body/header")) == [
        "Agent drift Failed",
        "1 of 3 agents failed a gate. 90 sessions from 1 March 2026 to 30 March 2026, UTC.",
    ]
    assert [(text(link), link.get("href")) for link in styled(page, "counts")[0].iter("a")] == [
        ("1 ▼ Degrading", "#agent-1"),
        ("0 ◆ Watch", None),
        ("0 ↺ Recovered", None),
        ("0 ▲ Improving", None),
        ("2 ● Stable", "#agent-2"),
        ("0 ○ Too little data", None),
    ]


def test_each_tile_links_to_its_agent_worst_first(fleet):
    page = render(fleet)
    tiles = page.findall(".//nav//a")
    cards = [page.find(f".//*[@id='{tile.get('href')[1:]}']") for tile in tiles]
    for nodes in (tiles, cards):
        names = [node.findtext(".//bdi") for node in nodes]
        assert names == ["support-bot", "code-reviewer", "researcher"]


def test_a_degrading_agent_shows_its_causes_and_figures(fleet):
    card = render(fleet).find(".//section")
    assert text(styled(card, "explanation")[0]).startswith("Delivery fell from 0.97 to 0.78")
    assert [texts(row) for row in card.find(".//tbody")] == [
        ["model small", "3%", "74%"],
        ["flag retried", "2%", "14%"],
        ["flag error", "0%", "4%"],
    ]
    assert figures(card) == {
        "Mean delivery": "0.858",
        "Slope per session": "-0.0104",
        "95% interval": "-0.0136 to -0.0072",
        "p-value of a decline": "< 0.0001",
        "Sessions judged": "30",
        "Records": "751",
        "Last seen": "2026-03-30 09:55",
    }


def test_scores_and_the_fitted_line_are_drawn_to_scale():
    card = card_of(sessions([0.9, 1.0, 0.7, 0.8]))
    assert texts(styled(card, "score")) == ["0.60", "0.70", "0.80", "0.90", "1.00"]
    assert [label.get("y") for label in styled(card, "score")] == [
        "100%",
        "75%",
        "50%",
        "25%",
        "0%",
    ]
    assert drawn(card, "delivery") == [[(125, 250), (375, 0), (625, 750), (875, 500)]]
    assert drawn(card, "sessions") == drawn(card, "delivery")
    # The mean is 0.85 and the slope -0.06, so the line runs from 0.94 to 0.76.
    assert drawn(card, "fit") == [[(125, 150), (875, 600)]]


def test_a_change_is_marked_on_every_chart_with_its_levels():
    card = card_of(sessions(FALL))
    assert drawn(card, "marker") == [[(500, 1000), (500, 0)]] * 2
    assert drawn(card, "level") == [[(0, 0), (500, 0)], [(500, 750), (1000, 750)]]
    assert texts(styled(card, "change")) == ["11 March: 1.00 → 0.70"]


def test_the_level_of_a_dip_does_not_run_to_the_end():
    card = card_of(sessions([0.9] * 10 + [0.3] * 5 + [0.9] * 5))
    assert [x for x, _ in drawn(card, "level")[1]] == [500, 750]


def test_sessions_in_one_millisecond_each_have_a_place():
    card = card_of(sessions(FALL, step=0))
    assert [x for x, _ in drawn(card, "delivery")[0]] == list(range(25, 1000, 50))
    assert drawn(card, "marker")[0] == [(500, 1000), (500, 0)]


@pytest.mark.parametrize(
    ("step", "labels"),
    [
        (60_000, ["1 Mar 00:00", "1 Mar 00:15", "1 Mar 00:30"]),
        (DAY_MS, ["1 Mar", "16 Mar", "31 Mar"]),
        (20 * DAY_MS, ["1 Mar 2026", "26 Dec 2026", "22 Oct 2027"]),
    ],
)
def test_dates_are_as_precise_as_the_period_needs(step, labels):
    assert texts(styled(card_of(sessions([1.0] * 31, step=step)), "date")) == labels


def test_flags_share_one_scale():
    card = card_of(sessions([0.8, 0.8], flag_totals={"hedged": 40, "error": 20, "retried": 0}))
    assert texts(styled(card, "flag")) == ["error 20.0%", "hedged 40.0%"]
    assert "from 0 to 40%" in text(card)
    assert drawn(card, "failure") == [[(250, 500), (750, 500)]]
    assert drawn(card, "neutral") == [[(250, 0), (750, 0)]]


def test_causes_and_failures_come_before_commoner_flags(tmp_path):
    common = ["streaming", "hedged", "high_latency", "human_review", "speed_anomaly"]
    flags = [["http_5xx"], ["error"], ["error"], *(common[:n] for n in range(1, 6) for _ in "abc")]
    log = write(tmp_path / "log", [record(n, flags=each) for n, each in enumerate(flags)])
    history = ecp_tools.summarize(log).summaries
    card = card_of(history, causes=(Cause("flag", "http_5xx", 0, 0.01),))
    shown = [flag.findtext(".//bdi") for flag in styled(card, "flag")]
    assert shown == ["http_5xx", "error", "hedged", "high_latency", "human_review"]


def test_another_writers_totals_cannot_leave_the_chart():
    card = card_of(sessions([0.0], flag_totals={"error": 10**400}, meta={"other_flags": 7}))
    assert texts(styled(card, "flag")) == ["error 100.0%"]
    assert drawn(card, "failure") == [[(500, 0)]]


def test_an_agent_without_sessions_in_the_period_has_no_chart():
    page = render(judged({"bot": sessions([1.0])}, since=MARCH_1 + 1))
    assert page.find(".//svg") is None
    assert texts(styled(page, "explanation")) == ["Too little to judge: 0 sessions in the period."]


def test_one_session_is_a_dot_without_a_fitted_line():
    card = card_of(sessions([0.9]))
    assert drawn(card, "sessions") == [[(500, 250)]]
    assert not styled(card, "fit")
    assert texts(styled(card, "date")) == ["1 Mar 00:00"]


def test_two_sessions_have_a_fitted_line_without_an_interval():
    card = card_of(sessions([1.0, 0.5]))
    assert drawn(card, "fit") == drawn(card, "delivery") == [[(250, 0), (750, 833)]]
    assert "95% interval" not in figures(card)


@pytest.mark.parametrize(("score", "y", "flags"), [(1.0, 0, []), (0.0, 1000, ["error 100.0%"])])
def test_constant_scores_lie_on_the_edge_of_the_scale(score, y, flags):
    card = card_of(sessions([score] * 10))
    assert drawn(card, "delivery") == [[(x, y) for x in range(50, 1000, 100)]]
    assert drawn(card, "fit") == [[(50, y), (950, y)]]
    assert texts(styled(card, "flag")) == flags


def test_a_huge_window_is_pooled_without_hiding_an_outage():
    perfect, outage = sessions([1.0, 0.0])
    history = (perfect,) * 50_000 + (outage,) + (perfect,) * 49_999
    card = card_of([perfect], history=history, slope=-2e-7)
    assert len(drawn(card, "delivery")[0]) == 90
    assert [point for point in drawn(card, "range")[0] if point[1]] == [(506, 1000)]
    assert "Mean and range of up to 1,112 sessions" in text(card)
    assert figures(card)["Slope per session"] == "-0.00000020"


def test_an_agent_adds_little_to_the_page():
    history = sessions([0.9] * 60, flag_totals={"retried": 5, "error": 5, "hedged": 9})
    one, two = (html.drift(judged(dict.fromkeys(names, history))) for names in ("a", "ab"))
    assert len(two) - len(one) < 8_000


def test_gates_other_than_drift_are_named():
    gates = Gates(min_delivery=0.9, seen_since=MARCH_1 + 5 * DAY_MS, needs_data=True)
    page = render(judged({"bot": sessions([0.5])}, gates=gates))
    for node in (page.find(".//nav"), page.find(".//section")):
        assert texts(styled(node, "badge")) == [
            "○ Too little data",
            "✕ Failed: delivery, age, data",
        ]
    assert "Not seen since 1 March 2026." in text(page)
    assert text(styled(page, "note")[0]).startswith("A verdict needs at least 3 sessions.")


def test_an_empty_result():
    page = render(judged({}))
    assert page.findtext("head/title") == "Agent drift: passed"
    assert "No sessions." in text(page.find("body/header"))
    assert page.find(".//nav") is None


def test_skipped_records_and_conflicts_are_noted(fleet):
    conflicts = tuple(Conflict(f"sess_{n}", "bot", "a late record", True) for n in range(12))
    skipped, contradicted = styled(render(replace(fleet, skipped=3, conflicts=conflicts)), "note")
    assert text(skipped) == "Skipped 3 invalid records."
    assert "12 summaries" in text(contradicted[0])
    assert texts(contradicted[1]) == [f"Session sess_{n} of bot: a late record" for n in range(10)]
    assert text(contradicted[2]).startswith("Not listed: 2 more.")


def result_naming(name):
    """A result with this name in every place that holds users' text."""
    result = judged({name: sessions(FALL, flag_totals={name: 1})})
    causes = (Cause("model", name, 0, 1), Cause("flag", name, 0, 1))
    agent = replace(result.agents[0], causes=causes)
    return replace(result, agents=(agent,), conflicts=(Conflict(name, name, name, True),))


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("</bdi><script>alert(1)</script>", None),
        ('" onclick="x" \' onfocus=\'x', None),
        ("<!-- &amp; ]]> </style></svg>", None),
        ("{0} %s", None),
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
        (node.tag, {key: value.replace("NAME", shown) for key, value in node.items()})
        for node in plain.iter()
    ]
    assert text(page) == text(plain).replace("NAME", shown)
    assert texts(page.iter("bdi")) == [shown] * 6
