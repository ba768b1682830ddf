import statistics
import time
from random import Random

import pytest
from rich.cells import cell_len

from tests.support import DAY, FLEET, START, ecp, ecp_json, history, jsonl, record, summary

STEADY = [5, 7, 6, 4, 8, 6] * 5
FALLING = [round(6 + 23 * day / 29) for day in range(30)]  # section 9's example: 0.94 to 0.71


def agents(documents, *options):
    return ecp_json("drift", *options, stdin=jsonl(documents))["agents"]


def test_the_fleets_degrading_agent_is_found_with_its_causes():
    worst, *others = ecp_json("drift", FLEET)["agents"]
    assert (worst["agent"], worst["verdict"], worst["failed_gates"]) == (
        "support-bot",
        "degrading",
        ["drift"],
    )
    assert [(cause["kind"], cause["name"]) for cause in worst["causes"][:2]] == [
        ("model", "small"),
        ("flag", "retried"),
    ]
    assert START + 10 * DAY < worst["change"]["time"] < START + 20 * DAY
    assert [(each["verdict"], each["change"], each["causes"]) for each in others] == [
        ("stable", None, [])
    ] * 2


def test_the_chain_is_walked_whatever_the_order_of_lines():
    summaries = history(FALLING)
    scores = [each["delivery_score"] for each in summaries]
    Random(1).shuffle(summaries)
    (agent,) = agents(summaries)
    assert agent["slope"] == pytest.approx(statistics.linear_regression(range(30), scores).slope)
    assert (agent["verdict"], agent["sessions"], agent["window"]) == ("degrading", 30, 30)


def test_links_decide_where_sessions_overlap():
    first = summary(START + 1, failed=0)
    second = summary(START, failed=50, prev_session=first["id"])
    assert agents([second, first])[0]["slope"] == -0.5


def test_time_decides_where_links_are_absent():
    summaries = [summary(START + DAY, failed=50), summary(START)]
    run = ecp("drift", stdin=jsonl(summaries))
    assert "warning[session-unlinked]" in run.stderr
    assert agents(summaries)[0]["slope"] == -0.5


def test_a_chain_without_an_agent_is_named_after_its_first_id():
    chains = [history(STEADY, "a"), history(FALLING, "b")]
    nameless = [
        {k: v for k, v in each.items() if k != "agent"} for chain in chains for each in chain
    ]
    assert [each["agent"] for each in agents(nameless)] == [chains[1][0]["id"], chains[0][0]["id"]]


def test_a_removed_summary_is_no_pass():
    summaries = history(STEADY)
    assert ecp("drift", stdin=jsonl(summaries[:9] + summaries[10:])).exit_code == 2


def test_the_stated_score_is_used_and_a_mismatch_is_only_a_warning():
    log = jsonl([summary(START, delivery_score=0.5)])
    run = ecp("drift", stdin=log)
    assert (run.exit_code, "warning[score-mismatch]" in run.stderr) == (0, True)
    assert ecp_json("drift", stdin=log)["agents"][0]["avg_delivery_score"] == 0.5


@pytest.mark.parametrize("by", ["session", "day"])
def test_a_stale_ledger_cannot_hide_new_failures(by, tmp_path):
    lines = (FLEET / "support-bot.jsonl").read_text().splitlines(keepends=True)
    ledger = tmp_path / "ledger"
    ecp("summarize", "--ledger", ledger, f"--by={by}", stdin="".join(lines[:240]))
    assert ecp("drift", ledger).exit_code == 0
    assert ecp_json("drift", ledger, "-", stdin="".join(lines[100:])) == ecp_json(
        "drift", f"--by={by}", stdin="".join(lines)
    )
    assert ecp("drift", ledger, "--by=gap").exit_code == 2


def test_a_conflict_hides_no_new_failures_either(tmp_path):
    ecp("summarize", "--ledger", ledger := tmp_path / "ledger", stdin=jsonl(map(record, range(3))))
    log = jsonl([record(0), record(2, action="message"), record(3, flags=["error"])])
    assert "Conflict in session" in ecp("drift", ledger, "-", stdin=log).stdout
    assert ecp_json("drift", ledger, "-", stdin=log)["agents"][0]["avg_delivery_score"] == 0.75


@pytest.mark.parametrize(
    ("failures", "option", "gates"),
    [
        (FALLING, "--alpha=0.01", ["drift"]),
        (FALLING, "--min-drop=0.5", []),
        (FALLING, "--max-decline=0.05", []),
        (FALLING, "--max-decline=0.005", ["drift"]),
        (STEADY, "--min-delivery=0.94", []),
        (STEADY, "--min-delivery=0.95", ["delivery"]),
        (STEADY, "--max-age=1d", ["age"]),
        (STEADY, "--max-age=9999w", []),
        (STEADY[:2], "--no-strict", []),
        (STEADY[:2], "--strict", ["data"]),
    ],
)
def test_gates(failures, option, gates):
    log = jsonl(history(failures))
    assert agents(history(failures), option)[0]["failed_gates"] == gates
    assert ecp("drift", option, stdin=log).exit_code == len(gates)
    assert ecp("drift", option, "--exit-zero", stdin=log).exit_code == 0


@pytest.mark.parametrize(
    ("options", "sessions", "window"),
    [
        ([], 90, 60),
        (["--window=10"], 90, 10),
        (["--since=2026-03-11"], 80, 80),
        (["--since=2026-03-11", "--window=5"], 80, 5),
        (["--until=2026-03-10"], 10, 10),
        (["--until=2026-03-10T10:00+02:00"], 9, 9),
    ],
)
def test_the_period(options, sessions, window):
    (agent,) = agents(history(STEADY * 3), *options)
    assert (agent["sessions"], agent["window"]) == (sessions, window)


def test_an_age_counts_back_from_now_and_an_empty_period_is_no_pass():
    recent = summary(int(time.time() * 1000) - DAY, "recent")
    report = agents([*history(STEADY), recent], "--since=2d")
    assert {each["agent"]: each["window"] for each in report} == {"bot": 0, "recent": 1}
    assert ecp("drift", "--since=2d", stdin=jsonl(history(STEADY))).exit_code == 2


def test_the_report_fits_80_columns_worst_first():
    fleet = [
        *history(STEADY, "研究" * 30),
        *history(FALLING, "did:ecp:" + "f" * 32),
        *history([1], "new"),
    ]
    lines = ecp("drift", stdin=jsonl(fleet)).stdout.splitlines()
    assert max(map(cell_len, lines)) <= 80
    assert (lines[1].split()[-1], lines[2].split()[:3]) == (
        "degrading",
        ["Delivery", "fell", "from"],
    )


@pytest.mark.parametrize(
    ("documents", "is_advised"),
    [
        ([record(n, ts=START + n * DAY, session_id="endless") for n in range(9)], True),
        (history([0] * 20, count=2), True),
        (history(STEADY), False),
    ],
    ids=["one endless session", "tiny sessions", "enough"],
)
def test_it_suggests_by_day_where_there_is_too_little_to_judge(documents, is_advised):
    text = " ".join(ecp("drift", stdin=jsonl(documents)).stdout.split())
    assert ("--by day" in text) == is_advised


def test_agents_are_ranked_for_routing():
    sliding = history([0, 0, 10, 20, 30], "sliding")
    log = jsonl([*history([40] * 3, "poor"), *sliding, *history([50] + [5] * 10, "steady")])
    report = ecp_json("agents", stdin=log)["agents"]
    assert [(a["agent"], a["sessions"], a["reliable"], a["is_degrading"]) for a in report] == [
        ("steady", 10, True, False),
        ("sliding", 5, True, True),
        ("poor", 3, False, False),
    ]
    names = ("agents", "--reliable", "--format=names")
    assert ecp(*names, stdin=log).stdout == "steady\nsliding\n"
    assert ecp(*names, "--window=2", stdin=log).stdout == "steady\n"
    assert ecp(*names, "--max-age=1d", stdin=log).stdout == ""


def test_the_hedging_slope_is_that_of_hedging():
    sessions = history([0, 10, 20])
    for each, hedged in zip(sessions, (0, 30, 60), strict=True):
        each["flag_totals"]["hedged"], each["calibration_flag_rate"] = hedged, hedged / 100
    (agent,) = agents(sessions)
    assert (agent["slope"], agent["calibration_flag_rate_slope"]) == pytest.approx((-0.1, 0.3))


def test_an_agent_without_sessions_in_the_period_has_no_low_average():
    fleet = [*history(STEADY), *history([0], "retired")]
    report = agents(fleet, "--since=2026-03-10", "--min-delivery=0.5")
    assert [each["failed_gates"] for each in report] == [[], []]
