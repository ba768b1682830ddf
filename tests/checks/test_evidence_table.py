"""Runs every cell of the table in docs/reference/evidence.md."""

import json

import pytest

from tests.checks.builders import OTHER_KEY, batch, private_pem, public, signed
from tests.support import DAY, ROOT, START, chained, ecp, record, write

TABLE = (ROOT / "docs/reference/evidence.md").read_text("utf-8").split("\n\n")[2]
CHECKS, _, *ROWS = (line.strip("| ").split(" | ") for line in TABLE.splitlines())


def unflagged(original):
    return original | {"meta": original["meta"] | {"flags": []}}


class Evidence:
    """Three days of one agent and a record of another, with all that can vouch for them."""

    def __init__(self, folder):
        self.folder = folder
        days = [
            record(n, ts=START + n // 3 * DAY + n, session_id=f"day-{n // 3}", flags=["error"])
            for n in range(9)
        ]
        self.records = [signed(each) for each in chained(days)]
        self.unbatched = [signed(record(50, "helper", ts=START + 2 * DAY))]
        self.prompts = {each["id"]: f"in {n}" for n, each in enumerate(self.records)}
        write(folder / "batch.json", [batch(self.records)])
        self.summarize(self.records + self.unbatched)
        key = {"ECP_SIGNING_KEY": private_pem()}
        assert ecp("seal", folder / "ledger.jsonl", "-o", folder / "seal", env=key).exit_code == 0

    def summarize(self, records):
        summaries = ecp("summarize", write(self.folder / "scratch.jsonl", records)).stdout_bytes
        (self.folder / "ledger.jsonl").write_bytes(summaries)

    def run(self, check, *options):
        logs = write(self.folder / "store/records/log.jsonl", self.records + self.unbatched)
        for number, (name, prompt) in enumerate(self.prompts.items()):
            content = {"input": prompt, "output": f"out {number}"}
            write(self.folder / f"store/vault/{name}.json", [content])
        ledger, seal = self.folder / "ledger.jsonl", self.folder / "seal"
        words = {
            "`validate`": ["validate", logs, ledger],
            "`validate --key`": ["validate", logs, ledger, "--key", public()],
            "`validate` with a batch": ["validate", logs, ledger, self.folder / "batch.json"],
            "`validate --content`": ["validate", logs, ledger, "--content"],
            "`audit` of the logs": ["audit", ledger, logs],
            "`audit --seal`": ["audit", ledger, "--seal", seal, "--seal-key", public()],
        }[check]
        return ecp(*words, *options, "--format=json")

    def edit(self):
        self.records[4] = unflagged(self.records[4])

    def hash_again(self):
        self.records[-1] = signed(unflagged(self.records[-1])) | {"sig": self.records[-1]["sig"]}

    def sign_again(self):
        self.records[-1] = signed(unflagged(self.records[-1]))

    def disguise(self):
        self.records[-1] = unflagged(self.records[-1]) | {
            "id": "recT_" + "0" * 16,
            "action": "conversation",
        }

    def remove_middle(self):
        del self.records[4]

    def cut_off(self):
        del self.records[-2:]

    def remove_oldest(self):
        del self.records[:3]

    def make_up(self):
        self.records.append(signed(record(99, ts=START + DAY + 4, session_id="day-1"), OTHER_KEY))

    def edit_prompt(self):
        self.prompts[self.records[0]["id"]] = "a kinder prompt"

    def edit_summary(self):
        self.summarize([signed(unflagged(self.records[0])), *self.records[1:], *self.unbatched])

    def edit_summary_of_expired_logs(self):
        self.edit_summary()
        self.remove_oldest()

    def remove_agent(self):
        self.unbatched = []
        self.summarize(self.records)


TAMPERINGS = [
    Evidence.edit,
    Evidence.hash_again,
    Evidence.sign_again,
    Evidence.disguise,
    Evidence.remove_middle,
    Evidence.cut_off,
    Evidence.remove_oldest,
    Evidence.make_up,
    Evidence.edit_prompt,
    Evidence.edit_summary,
    Evidence.edit_summary_of_expired_logs,
    Evidence.remove_agent,
]


def what_it_shows(evidence, check):
    run = evidence.run(check)
    if run.exit_code:
        return "yes"
    findings = json.loads(run.stdout).get("findings", ())
    return "a warning" if any(each["severity"] == "warning" for each in findings) else "no"


def test_untouched_evidence_passes_every_check(tmp_path):
    evidence = Evidence(tmp_path)
    assert {what_it_shows(evidence, check) for check in CHECKS[1:]} == {"no"}
    assert evidence.run("`audit` of the logs", "--since=2026-03-01").exit_code == 0


@pytest.mark.parametrize(
    ("tamper", "row"), list(zip(TAMPERINGS, ROWS, strict=True)), ids=[row[0] for row in ROWS]
)
def test_each_check_shows_what_the_table_says(tamper, row, tmp_path):
    tamper(evidence := Evidence(tmp_path))
    for check, cell in zip(CHECKS[1:], row[1:], strict=True):
        if cell == "with `--since`":
            assert evidence.run(check, "--since=2026-03-01").exit_code == 1
        assert what_it_shows(evidence, check) == cell.replace("with `--since`", "no"), check
