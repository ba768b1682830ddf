"""Write docs/reference/rules.md from the rule catalogue: `python -m scripts.make_rules_page`."""

from pathlib import Path
from textwrap import fill

from ecp_tools.model.rules import RULES, Severity

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "rules.md"
INTRODUCTION = """\
# Rules

<!-- Generated from src/ecp_tools/model/rules.py by `python -m scripts.make_rules_page`. -->

Each finding names a rule. Errors fail a check, warnings fail it with `--strict`, and notes never
do. `ecp explain RULE` gives a rule's cause and remedy, and `--ignore RULE` stops reporting it.

Four errors are sometimes only warnings:

- `chain-gap`, on a record of the SDK's transcript scanner
- `truncated-line`, on an unfinished last line, outside `validate`
- `schema-violation`, in an optional field of a record, in `audit`
- `score-mismatch`, in `drift` and `agents`, or on another tool's summary in a ledger
"""


def page() -> str:
    parts = [INTRODUCTION]
    for severity in Severity:
        ids = [f"`{rule.id}`" for rule in RULES.values() if rule.severity is severity]
        listed = fill(", ".join(ids), width=100, break_on_hyphens=False)
        parts.append(f"\n## {severity.title()}s\n\n{listed}\n")
    return "".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
