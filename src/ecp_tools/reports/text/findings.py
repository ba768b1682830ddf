"""Renders findings, the rules behind them, and the result of a validation."""

from collections import Counter
from collections.abc import Iterable, Iterator

from ecp_tools.api.validate import ValidationResult
from ecp_tools.model.findings import Finding
from ecp_tools.model.rules import SDK_DIALECT, Rule, Severity
from ecp_tools.reports import phrases
from ecp_tools.reports.coverage import not_checked
from ecp_tools.reports.terminal import Line, Styled, paragraph

SEVERITY_STYLES = {Severity.ERROR: "bold red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}
_OUTCOME_STYLES = {"failed": "bold red", "passed": "bold green"}


def findings(shown: Iterable[Finding], *, hints: bool = True) -> Iterator[Line]:
    """Yield a line for each finding, and a hint after the first of each rule.

    Without `hints`, only errors get one.
    """
    hinted = set()
    for finding in shown:
        label = _label(finding.severity, finding.rule)
        yield [f"{finding.path}:{finding.line}: ", label, " ", phrases.what_is_wrong(finding)]
        if finding.rule not in hinted and (hints or finding.severity is Severity.ERROR):
            hinted.add(finding.rule)
            yield from paragraph(f"hint: {finding.hint}", "dim", indent="  ")


def validation(result: ValidationResult, *, verbose: bool = False) -> Iterator[Line]:
    """Yield the findings, how many more there are, and the tally."""
    shown, unseen = list(result.findings), Counter(result.rules)
    if not verbose and (differences := phrases.sdk_differences(result)):
        yield [_label(SDK_DIALECT.severity, SDK_DIALECT.id), f" {differences}"]
        shown = [finding for finding in shown if finding.rule != SDK_DIALECT.id]
        del unseen[SDK_DIALECT.id]
    yield from findings(shown)
    for finding in shown:
        unseen[finding.rule] -= finding.count
    for rule, number in (+unseen).items():
        yield [f"... and {number:,} more of {rule}; --max-findings 0 shows all"]
    yield from ([gap.sentence] for gap in not_checked(result))
    yield outcome("passed" if result.ok else "failed", phrases.validation_tally(result))


def rule(described: Rule) -> Iterator[Line]:
    """Yield a rule's cause and remedy."""
    yield [_label(described.severity, described.id)]
    for text in (described.cause, f"What to do: {described.remedy}"):
        yield []
        yield from paragraph(text)


def rule_list(catalogue: Iterable[Rule]) -> Iterator[Line]:
    """Yield every rule with its cause."""
    for each in catalogue:
        yield [_label(each.severity, each.id)]
        yield from paragraph(each.cause, indent="  ")


def outcome(word: str, tally: str) -> Line:
    """Return the last line of a report. What neither passed nor failed is yellow."""
    return [Styled(phrases.headline(word), _OUTCOME_STYLES.get(word, "bold yellow")), f": {tally}"]


def _label(severity: Severity, rule_id: str) -> Styled:
    return Styled(f"{severity}[{rule_id}]", SEVERITY_STYLES[severity])
