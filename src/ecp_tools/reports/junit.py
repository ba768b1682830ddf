"""Renders results as JUnit XML, which most CI systems display."""

from typing import Literal, NamedTuple
from xml.etree import ElementTree

from ecp_tools.api.drifting import DriftResult
from ecp_tools.api.validating import ValidationResult
from ecp_tools.reports import phrases, prose
from ecp_tools.reports.names import unique_names
from ecp_tools.rules import Severity
from ecp_tools.text import printable
from ecp_tools.trends.verdicts import Verdict


class _Case(NamedTuple):
    name: str
    outcome: Literal["failure", "skipped", "passed"]
    message: str


def validation(result: ValidationResult) -> str:
    """Render a test for the input as a whole, and one for each finding."""
    failing = (Severity.ERROR, Severity.WARNING) if result.strict else (Severity.ERROR,)
    tally = phrases.validation_tally(result)
    cases = [_Case("the input is sound", "passed" if result.ok else "failure", tally)]
    cases += [
        _Case(
            f"{finding.path}:{finding.line} {finding.rule}",
            "failure" if finding.severity in failing else "passed",
            f"{finding.severity}: {phrases.what_is_wrong(finding)}. {finding.hint}",
        )
        for finding in result.findings
    ]
    return _document("ecp.validate", cases)


def drift(result: DriftResult) -> str:
    """Render a test for each agent. One with too little data is skipped, not passed."""
    cases = []
    for agent in result.agents:
        case = _Case(agent.agent, "passed", f"{agent.verdict}. {prose.explanation(agent)}".strip())
        if agent.failed_gates:
            case = case._replace(outcome="failure")
        elif agent.verdict is Verdict.INSUFFICIENT_DATA:
            case = case._replace(outcome="skipped")
        cases.append(case)
    if not (result.ok or any(case.outcome == "failure" for case in cases)):
        cases.append(_Case("the input is sound", "failure", prose.drift_tally(result)))
    return _document("ecp.drift", cases)


def _document(name: str, cases: list[_Case]) -> str:
    outcomes = [case.outcome for case in cases]
    counts = {"tests": str(len(cases)), "failures": str(outcomes.count("failure")), "errors": "0"}
    root = ElementTree.Element("testsuites", counts, name=name)
    skipped = str(outcomes.count("skipped"))
    suite = ElementTree.SubElement(root, "testsuite", counts, name=name, skipped=skipped)
    for case, unique in zip(cases, unique_names(case.name for case in cases), strict=True):
        element = ElementTree.SubElement(suite, "testcase", classname=name, name=unique, time="0")
        message = printable(case.message)  # XML cannot hold control characters even as entities
        if case.outcome == "passed":
            ElementTree.SubElement(element, "system-out").text = message
        else:
            ElementTree.SubElement(element, case.outcome, message=message).text = message
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
