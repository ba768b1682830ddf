"""Makes the logs of synthetic agents, day by day, and runs `ecp monitor` on them."""

import json
from itertools import count
from random import Random

from ecp_tools.model.times import date_of_day
from tests.support import DAY, START, ecp, jsonl, record, run_record, score_record

FIRST_DAY = START // DAY
ANY_AGE = "--max-age=9999w"
_numbers = count()


def date(day):
    return date_of_day(FIRST_DAY + day).isoformat()


def day_of(milliseconds):
    return None if milliseconds is None else milliseconds // DAY - FIRST_DAY


def calls(days, agent="bot", size=40, failing=0.05, failure=("error",), action="llm_call", **meta):
    """One session a day, of which about the share `failing` has the flags in `failure`."""
    records = []
    for day in days:
        rng = Random(f"{agent}/{day}/{action}/{meta}")
        for step in range(size):
            flags = list(failure) if rng.random() < failing else []
            details = {"session_id": f"day-{day}", "flags": flags} | meta
            ts = START + day * DAY + step * 1000
            records.append(record(next(_numbers), agent, ts, action, **details))
    return records


def tasks(days, agent="bot", size=30, failing=0.02, steps=lambda _: [{}], scores=None, **fields):
    """Runs that are each a session. `steps` gives their calls, and `scores` their scores."""
    records = []
    for day in days:
        rng = Random(f"{agent}/{day}/{fields}")
        for number in range(size):
            run_id, ts = f"run-{next(_numbers)}", START + day * DAY + number * 60_000
            ending = {"outcome": "failed", "reason": "MaxTurns"} if rng.random() < failing else {}
            meta = {"session_id": run_id}
            records.append(run_record(run_id, ts, agent=agent, meta=meta, **fields | ending))
            for step in steps(rng):
                action = "tool_call" if "tool" in step else "llm_call"
                details = meta | {"run_id": run_id} | step
                records.append(record(next(_numbers), agent, ts + 1, action, **details))
            for name, score in (scores(rng) if scores else {}).items():
                value, label = score if isinstance(score, tuple) else (score, None)
                labelled = {"label": label} if label else {}
                score_id = f"{run_id}:{name}"
                records.append(score_record(score_id, ts, value, name, run_id=run_id, **labelled))
    return records


def falling(agent="bot", on=20, until=30, **options):
    """An agent whose delivery falls from 0.95 to 0.6."""
    return calls(range(on), agent, **options) + calls(
        range(on, until), agent, failing=0.4, **options
    )


class Job:
    """A nightly job, with its ledger and its settings in a folder."""

    def __init__(self, folder):
        self.ledger, self.settings = folder / "ledger.jsonl", folder / "settings.toml"
        self.settings.write_text("")

    def run(self, records=None, *options):
        """Take in the records, if there are any, and judge."""
        arguments = ["--ledger", self.ledger, "--config", self.settings, *options]
        if records is None:
            return ecp("monitor", *arguments)
        init = ["--init"] * (not self.ledger.exists())
        return ecp("monitor", "-", *init, *arguments, stdin=jsonl(records))

    def report(self, records=None, *options):
        run = self.run(records, "--format=json", ANY_AGE, *options)
        report = json.loads(run.stdout)
        assert run.exit_code == (0 if report["ok"] else 1)
        return report

    def agents(self, records=None, *options):
        return {each["agent"]: each for each in self.report(records, *options)["agents"]}

    def alarms(self, records=None, *options, agent="bot", but=()):
        """Each alarm as its metric and the days on which it began, was raised and cleared."""
        return [
            (each["metric"], *(day_of(each[key]) for key in ("since", "raised", "cleared")))
            for each in self.agents(records, *options)[agent]["alarms"]
            if each["metric"] not in but
        ]

    def open_alarms(self, records=None, *options, agent="bot"):
        alarms = self.agents(records, *options)[agent]["alarms"]
        return {each["metric"]: each for each in alarms if each["cleared"] is None}

    def text(self, records=None, *options):
        return " ".join(self.run(records, ANY_AGE, *options).output.split())

    def add_event(self, **fields):
        lines = [f"{key} = {json.dumps(value)}" for key, value in fields.items()]
        self.add_settings("\n".join(["[[tool.ecp-tools.events]]", *lines]))

    def add_settings(self, text):
        self.settings.write_text(f"{self.settings.read_text('utf-8')}{text}\n", "utf-8")
