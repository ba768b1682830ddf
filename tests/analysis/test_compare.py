"""`ecp compare`, on synthetic canaries and pull requests."""

import json
import re
from datetime import date
from itertools import count, zip_longest
from random import Random

import pytest

import ecp_tools
from tests.support import (
    DAY,
    FIXTURES,
    FLEET,
    HOUR,
    MINUTE,
    START,
    ecp,
    ecp_json,
    jsonl,
    record,
    write,
)

ARMS = ("--control=version=old", "--candidate=version=new")
_numbers = count()


def arm(version, failing=0.04, days=range(5), sessions=12, agent="bot", flag="error", **meta):
    """Sessions of ten calls, of which about the share `failing` has the flag."""
    rng, records = Random(f"{version}/{days}/{agent}"), []
    for day in days:
        for session in range(sessions):
            start = START + day * DAY + session * MINUTE
            details = {"version": version, "session_id": f"{version}/{day}/{session}"} | meta
            for step in range(10):
                flags = [flag] * (rng.random() < failing)
                records.append(record(next(_numbers), agent, start + step, flags=flags, **details))
    return records


def tasks(version, failed=0, total=200, start=START, step=1000, session=None, scores=(), **call):
    """Runs, each with a call if `call` describes one. `session` may hold {} for a run's number."""
    records, failing = [], Random(version).sample(range(total), failed)
    for number, score in zip_longest(range(total), scores):
        run_id, ts, meta = f"run-{next(_numbers)}", start + number * step, {"version": version}
        meta |= {"session_id": version + session.format(number)} if session else {}
        outcome = "failed" if number in failing else "completed"
        shared = {"ecp": "1.0", "ts": ts, "agent": "bot"}
        records.append(shared | {"type": "run", "id": run_id, "outcome": outcome, "meta": meta})
        if call:
            records.append(record(next(_numbers), ts=ts, run_id=run_id, **meta, **call))
        if score is not None:
            given = score if isinstance(score, dict) else {"value": score}
            about = {"type": "score", "id": f"of-{run_id}", "run_id": run_id, "name": "Grade"}
            records.append(shared | about | given)
    return records


def around(mean, deviation, total=200):
    rng = Random(mean)
    return [rng.gauss(mean, deviation) for _ in range(total)]


def compared(records, *options):
    run = ecp("compare", *ARMS, *options, "--format=json", stdin=jsonl(records))
    report = json.loads(run.stdout)
    assert run.exit_code == (report["verdict"] == "worse")
    return report | {each["metric"]: each for each in report["metrics"]}


def text(records, *options):
    return " ".join(ecp("compare", *ARMS, *options, stdin=jsonl(records)).output.split())


@pytest.mark.parametrize(
    ("failing", "sessions", "verdict"),
    [
        ((0.036, 0.164), 12, "worse"),
        ((0.164, 0.036), 12, "better"),
        ((0.02, 0.02), 60, "same"),
        ((0.0, 0.0), 60, "same"),
        ((0.1, 0.1), 2, "undecided"),
        ((0.0, 1.0), 2, "worse"),
    ],
)
def test_verdicts(failing, sessions, verdict):
    old, new = (arm(v, f, sessions=sessions) for v, f in zip(("old", "new"), failing, strict=True))
    report = compared(old + new)
    assert report["verdict"] == report["delivery"]["verdict"] == verdict
    low, high = report["delivery"]["interval"]
    assert low <= failing[0] - failing[1] <= high
    assert report["delivery"]["candidate"] == pytest.approx(
        sum(not each["meta"]["flags"] for each in new) / len(new)
    )


def test_an_outage_cancels_although_the_candidate_had_most_of_that_days_calls():
    calm = arm("old", sessions=30) + arm("new", sessions=3)
    outage = arm("old", 0.7, [5], sessions=5) + arm("new", 0.7, [5], sessions=40)
    report = compared(calm + outage)
    assert report["verdict"] != "worse"
    assert abs(report["delivery"]["difference"]) < 0.04


def test_a_candidate_that_gets_the_hard_agents_calls_is_not_blamed_for_them():
    easy = arm("old", 0.02, sessions=30) + arm("new", 0.02, sessions=3)
    hard = arm("old", 0.4, agent="hard", sessions=5) + arm("new", 0.4, agent="hard", sessions=30)
    assert compared(easy + hard)["verdict"] != "worse"


def test_failures_in_a_few_sessions_weigh_less_than_as_many_spread_out():
    old, spread, clustered = arm("old", 0), arm("new", 0), arm("new", 0)
    for each in spread[::15] + clustered[:20] + clustered[300:320]:
        each["meta"]["flags"] = ["error"]
    assert compared(old + spread)["verdict"] == "worse"
    assert compared(old + clustered)["verdict"] == "undecided"


def test_one_session_each_decides_nothing():
    records = arm("old", 0, [0], sessions=1) + arm("new", 0.5, [0], sessions=1)
    assert compared(records)["delivery"]["lacking"] == "sessions"
    assert "Too few sessions" in text(records)


def test_after_a_switch_the_comparison_is_called_weaker():
    records = arm("old", days=range(8)) + arm("new", 0.4, range(8, 16))
    report = compared(records)
    assert (report["side_by_side"], report["verdict"]) == (False, "worse")
    assert "this comparison is weaker" in text(records)


def test_days_with_only_one_arm_are_left_out_and_counted():
    records = (
        arm("old", 0.9, range(5)) + arm("old", days=range(5, 9)) + arm("new", days=range(5, 9))
    )
    report = compared(records)
    assert (report["control"]["records"], report["control"]["unmatched_records"]) == (480, 600)
    assert "Left out: 600 records of the control" in text(records)


def test_the_whole_follows_fail_on():
    old = arm("old", 0, sessions=60, latency_ms=100, tokens_in=50, cost_usd=0.02)
    records = old + arm("new", 0, sessions=60, latency_ms=150, tokens_in=50, cost_usd=0.01)
    report = compared(records)
    assert [(m["control"], m["candidate"], m["verdict"]) for m in report["metrics"]] == [
        (1, 1, "same"),
        (pytest.approx(100), pytest.approx(150), "worse"),
        (pytest.approx(50), pytest.approx(50), "same"),
        (pytest.approx(0.02), pytest.approx(0.01), "better"),
    ]
    assert report["verdict"] == "same"
    assert "worse in latency, which --fail-on does not name" in text(records)
    assert compared(records, "--fail-on=cost")["verdict"] == "better"
    assert compared(records, "--fail-on=cost,latency")["verdict"] == "worse"
    assert compared(records, "--fail-on=latency", "--min-rise=0.6")["verdict"] == "same"


def test_a_metric_that_is_not_stated_is_never_the_same():
    records = arm("old", cost_usd=0.1) + arm("new")
    report = compared(records, "--fail-on=cost")
    assert (report["verdict"], report["cost"]["candidate"]) == ("undecided", None)
    assert "Not compared" in text(records)


def test_a_candidate_that_the_provider_never_serves_is_worse():
    records = arm("old") + arm("new", 1, flag="http_5xx")
    assert compared(records)["verdict"] == "worse"
    assert "600 calls that failed at the provider" in text(records)


def test_a_cost_that_most_calls_do_not_state_is_not_the_same():
    new = arm("new", cost_usd=0.01, sessions=3) + arm("new", sessions=9)
    records = arm("old", cost_usd=0.01) + new
    report = compared(records, "--fail-on=cost")
    assert (report["verdict"], report["cost"]["unstated_calls"]) == ("undecided", [0, 450])
    assert "450 of the candidate state no cost, so a loss is not ruled out" in text(records)


@pytest.mark.parametrize(("later", "verdict"), [(0, "same"), (0.7, "undecided")])
def test_a_fall_after_the_control_has_stopped_is_not_the_same(later, verdict):
    trial = arm("old", 0, sessions=60) + arm("new", 0, sessions=60)
    records = trial + arm("new", later, range(5, 9))
    assert compared(records)["verdict"] == verdict
    assert ("that were left out do worse, with delivery at 0." in text(records)) == bool(later)


def test_stray_calls_after_a_switch_do_not_make_it_a_canary():
    strays = [arm("old", 0, [day], sessions=1)[0] for day in (9, 11)]
    report = compared(arm("old", days=range(8)) + strays + arm("new", 0.7, range(8, 16)))
    assert (report["side_by_side"], report["verdict"]) == (False, "worse")


def test_an_outage_cancels_on_the_day_on_which_the_canary_began():
    outage = arm("old", 0.9, [0]) + arm("new", 0.9, [0])
    for each in outage:
        each["ts"] += 5 * HOUR
        each["meta"]["session_id"] += " in the afternoon"
    report = compared(arm("old", 0, [0], sessions=40) + outage)
    assert (report["verdict"], report["control"]["unmatched_records"]) == ("undecided", 400)


def test_the_days_of_one_long_session_decide():
    old, new = (arm(v, f, range(10), session_id=v) for v, f in (("old", 0.04), ("new", 0.5)))
    report = compared(old + new)
    assert (report["verdict"], report["candidate"]["sessions"]) == ("worse", 1)


def test_a_change_in_the_share_of_tool_calls_is_mentioned():
    tools = [each | {"action": "tool_call"} for each in arm("new")]
    assert "Tool calls are 0% of the control's records and 50%" in text(
        arm("old") + arm("new") + tools
    )


def test_allow_empty_says_that_nothing_was_compared():
    assert "Nothing was compared" in text(arm("old"), "--allow-empty")


def test_a_time_of_day_is_not_ignored_in_silence():
    records = arm("old") + arm("new")
    assert "its time is not used" in text(records, "--since=2026-03-01T14:00")
    assert "its time" not in text(records, "--since=2026-03-01", "--until=2026-03-04")


def test_the_monitors_fail_on_does_not_loosen_the_gate(tmp_path):
    records, settings = arm("old") + arm("new", 0.5), tmp_path / "settings.toml"
    settings.write_text('fail-on = ["silence", "latency"]\n')
    assert compared(records, "--config", settings)["verdict"] == "worse"
    settings.write_text('[compare]\nfail-on = ["latency"]\n')
    assert compared(records, "--config", settings)["fail_on"] == ["latency"]


def test_exit_zero():
    records = jsonl(arm("old") + arm("new", 0.5))
    assert ecp("compare", *ARMS, "--exit-zero", stdin=records).exit_code == 0


def test_a_ledger_gives_the_comparison_of_its_records(tmp_path):
    log = write(tmp_path / "log", arm("old", latency_ms=5) + arm("new", 0.1, latency_ms=7))
    ecp("summarize", log, "--ledger", tmp_path / "ledger")
    assert ecp_json("compare", log, *ARMS) == ecp_json("compare", tmp_path / "ledger", *ARMS)


def test_agent_since_until_and_outages_narrow_it(tmp_path):
    log = write(tmp_path / "log", arm("old") + arm("new") + arm("new", agent="other"))
    result = ecp_tools.compare(
        log,
        control="version=old",
        candidate="version=new",
        agents=["bot"],
        since=date(2026, 3, 2),
        until=date(2026, 3, 4),
        events=[{"kind": "outage", "date": date(2026, 3, 3)}],
    )
    assert (result.candidate.days, result.candidate.records, result.outage_records) == (2, 240, 240)


@pytest.mark.parametrize(
    ("candidate", "cause"),
    [
        ("version=nwe", 'its versions are "new", "old"'),
        ("version=old", "the same records"),
        ("model=new", "the same key"),
        ("new", "is not model=NAME"),
        ("tool=new", "is not model=NAME"),
    ],
)
def test_arms_that_cannot_be_compared(candidate, cause):
    run = ecp("compare", ARMS[0], "--candidate", candidate, stdin=jsonl(arm("new") + arm("old")))
    assert run.exit_code == 2
    assert cause in " ".join(run.stderr.split())


def test_format_1_does_not_tell_versions_and_the_run_says_so():
    run = ecp("compare", FIXTURES / "formats" / "1" / "ledger.jsonl", *ARMS)
    assert run.exit_code == 2
    assert "the summaries of 6 records do not tell" in " ".join(run.stderr.split())


def test_two_models_that_share_their_sessions_are_told_apart():
    for arms, verdict in ((("large", "small"), "worse"), (("small", "large"), "better")):
        control, candidate = (f"model={name}" for name in arms)
        assert ecp_tools.compare(FLEET, control=control, candidate=candidate).verdict == verdict


def test_one_session_of_both_arms_decides_nothing():
    old, new = (arm(v, f, [0], session_id="one") for v, f in (("old", 0), ("new", 0.5)))
    assert compared(old + new)["delivery"]["lacking"] == "sessions"


@pytest.mark.parametrize("session", [None, "/{}", "/all"])
@pytest.mark.parametrize("later", [0, 5 * HOUR, DAY])
def test_a_pull_request(session, later):
    old = tasks("old", 4, session=session, latency_ms=5)
    bad, equal = (
        tasks("new", failed, start=START + later, session=session, latency_ms=5)
        for failed in (34, 7)
    )
    report = compared(old + bad)
    assert (report["verdict"], report["delivery"]["verdict"]) == ("worse", "same")
    assert (report["success"]["control"], report["success"]["candidate"]) == (0.98, 0.83)
    assert compared(old + equal)["verdict"] == "undecided"


def test_a_pull_request_whose_tasks_run_past_midnight():
    old = tasks("old", 4, start=START + 15 * HOUR - 190_000)
    report = compared(old + tasks("new", 34, start=START + 15 * HOUR + MINUTE))
    assert (report["verdict"], report["control"]["runs"]) == ("worse", 200)


def test_summaries_of_a_pull_request_are_enough():
    summaries = ecp("summarize", stdin=jsonl(tasks("old", 4) + tasks("new", 34))).stdout
    assert ecp_json("compare", *ARMS, stdin=summaries)["verdict"] == "worse"


def test_a_branch_that_fails_before_its_first_call_is_worse():
    records = tasks("old", total=10, latency_ms=5) + tasks("new", 10, total=10)
    assert "WORSE: the candidate is worse in success" in text(records)


def test_runs_without_calls_can_be_the_same():
    report = compared(tasks("old") + tasks("new"))
    assert (report["verdict"], report["fail_on"]) == ("same", ["success"])


def test_conversations_that_fail_whole_weigh_less_than_as_many_runs():
    def conversations(version, failing):
        each = (tasks(version, 10 * (n < failing), 10, session=f"/{n}") for n in range(20))
        return [run for conversation in each for run in conversation]

    assert compared(conversations("old", 0) + conversations("new", 3))["verdict"] == "undecided"
    assert compared(conversations("old", 0) + tasks("new", 30, session="/{}"))["verdict"] == "worse"


@pytest.mark.parametrize(
    ("damage", "metric", "lacking"),
    [
        (lambda records: [each for each in records if "action" in each], "success", "values"),
        (
            lambda records: [each for each in records if "value" not in each],
            "score:Grade",
            "values",
        ),
        (
            lambda records: [r for r in records if "value" not in r or r["ts"] % 3000],
            "score:Grade",
            "calls",
        ),
        (
            lambda records: [
                r | {"outcome": "cancelled"} if "outcome" in r and not r["ts"] % 3000 else r
                for r in records
            ],
            "success",
            "calls",
        ),
    ],
)
def test_a_candidate_that_lacks_runs_or_scores_is_not_the_same(damage, metric, lacking):
    old, new = (tasks(v, total=600, scores=[1] * 600, latency_ms=5) for v in ("old", "new"))
    report = compared(old + damage(new))
    assert (report["verdict"], report[metric]["lacking"]) == ("undecided", lacking)


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (around(0.8, 0.2), around(0.65, 0.2), "worse"),
        (around(-4e9, 1e9), around(-5e9, 1e9), "worse"),
        (around(2e-5, 1e-5), around(3e-5, 1e-5), "better"),
        (around(0.8, 0.2), around(0.801, 0.2), "undecided"),
        ([5] * 200, [5] * 199 + [4], "same"),
        ([5] * 200, [4] * 200, "worse"),
        ([5] * 3, [4] * 3, "undecided"),
        ([5] * 3, [5] * 3, "undecided"),
        (around(0.9, 0.05, 10), around(0.4, 0.05, 10), "worse"),
        ([0] * 200, [0] * 200, "same"),
        ([1] * 180 + [0] * 20, [1] * 140 + [0] * 60, "worse"),
    ],
)
def test_scores_of_any_range(old, new, verdict, tmp_path):
    log = write(tmp_path / "log", tasks("old", scores=old) + tasks("new", scores=new))
    result = ecp_tools.compare(
        log, control="version=old", candidate="version=new", scores={"Grade": "higher"}
    )
    assert result.verdict == verdict


def test_a_change_in_a_score_is_a_loss_until_its_direction_is_known(tmp_path):
    records = tasks("old", scores=around(3, 1)) + tasks("new", scores=around(2, 1))
    assert compared(records)["verdict"] == "worse"
    advice = re.search(r"add (.*) under (\S+)", text(records))
    settings = tmp_path / "pyproject.toml"
    settings.write_text(f"{advice[2]}\n{advice[1]}\n")
    assert compared(records, "--config", settings)["verdict"] == "better"
    risen = tasks("old", scores=around(2, 1)) + tasks("new", scores=around(3, 1))
    assert 'add Grade = "higher"' in text(risen)


def test_labels_tell_the_direction_of_a_score():
    good, bad = {"value": 0, "label": "pass"}, {"value": 1, "label": "fail"}
    records = tasks("old", scores=[good, bad] * 100) + tasks("new", scores=[good] * 200)
    assert compared(records)["verdict"] == "better"


def test_fail_on_takes_the_metrics_of_runs():
    old = tasks("old", scores=[5] * 200, cost_usd=0.01)
    records = old + tasks("new", scores=[3] * 200, cost_usd=0.02)
    verdicts = {"success": "same", "score:Grade": "worse", "score:grade": "undecided"}
    for metric, verdict in (verdicts | {"score": "worse", "run-cost": "worse"}).items():
        assert compared(records, f"--fail-on={metric}")["verdict"] == verdict
    cost = compared(records)["run_cost"]
    assert (cost["control"], cost["candidate"]) == pytest.approx((0.01, 0.02))


def test_a_run_is_not_cheaper_for_calls_without_a_cost():
    old = tasks("old", cost_usd=0.01)
    records = old + tasks("new", total=140, cost_usd=0.01) + tasks("new", total=60, latency_ms=5)
    report = compared(records, "--fail-on=run_cost")
    assert (report["verdict"], report["run_cost"]["lacking"]) == ("undecided", "calls")


@pytest.mark.parametrize("metric", ["success", "score", "run_cost"])
def test_a_gate_on_runs_is_not_passed_without_any(metric):
    assert compared(arm("old") + arm("new"), f"--fail-on={metric}")["verdict"] == "undecided"


@pytest.mark.parametrize("metric", ["steps", "score:", "cost:large", ","])
def test_a_metric_that_cannot_be_compared(metric):
    run = ecp("compare", FLEET, *ARMS, f"--fail-on={metric}")
    assert run.exit_code == 2
    assert "run_cost, score:NAME" in " ".join(run.stderr.split())
