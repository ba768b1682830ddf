"""Renders results as JUnit XML, which most CI systems display."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias
from xml.etree import ElementTree

from ecp_tools.analysis.monitoring.results import AgentStatus, MonitoredAgent
from ecp_tools.analysis.trends.verdicts import Verdict
from ecp_tools.api.drift import DriftResult
from ecp_tools.api.monitor_result import MonitorResult
from ecp_tools.api.validate import ValidationResult
from ecp_tools.model.findings import Finding
from ecp_tools.model.rules import Severity
from ecp_tools.model.text import printable
from ecp_tools.reports import gates, monitor_tally, phrases, prose, stories
from ecp_tools.reports.coverage import not_checked
from ecp_tools.reports.event_settings import settings_lines
from ecp_tools.reports.names import unique_names

_Outcome: TypeAlias = Literal["failure", "skipped", "passed"]
_NOT_JUDGED = (AgentStatus.LEARNING, AgentStatus.RETIRED)


class _Case(NamedTuple):
    name: str
    outcome: _Outcome
    message: str
    further_lines: Sequence[str] = ()


def validation(result: ValidationResult) -> str:
    """Render a test for the input as a whole, and one for each finding."""
    failing = (Severity.ERROR, Severity.WARNING) if result.strict else (Severity.ERROR,)
    tally = phrases.validation_tally(result)
    cases = [_Case("the input is sound", "passed" if result.ok else "failure", tally)]
    cases += [_finding_case(each, fails=each.severity in failing) for each in result.findings]
    cases += [
        _Case(f"not checked: {gap.kind}", "skipped", gap.sentence) for gap in not_checked(result)
    ]
    return _document("ecp.validate", cases)


def drift(result: DriftResult) -> str:
    """Render a test for each agent. One with too little data is skipped, not passed."""
    cases = []
    for agent in result.agents:
        message = f"{agent.verdict}. {prose.explanation(agent, result)}".strip()
        case = _Case(agent.agent, "passed", message)
        if agent.failed_gates:
            case = case._replace(outcome="failure")
        elif agent.verdict in (Verdict.INSUFFICIENT_DATA, Verdict.RETIRED):
            case = case._replace(outcome="skipped")
        cases.append(case)
    if not (result.ok or any(case.outcome == "failure" for case in cases)):
        cases.append(_Case("the input is sound", "failure", prose.drift_tally(result)))
    return _document("ecp.drift", cases, gates.of_drift(result))


def monitor(result: MonitorResult) -> str:
    """Render a test for the run, for each agent, and for each open alarm.

    A new alarm is then a test that newly fails. An agent that is not judged is skipped.
    """
    notes = list(monitor_tally.notes(result))
    lines = [*(note.text for note in notes), *monitor_tally.coverage(result)]
    outcome: _Outcome = "failure" if any(note.fails for note in notes) else "passed"
    if outcome == "passed" and monitor_tally.outcome(result) not in ("passed", "failed"):
        outcome = "skipped"
    cases = [_Case("the logs and the ledger are sound", outcome, " ".join(lines))]
    for agent in result.agents:
        cases += _monitor_cases(agent, result)
    errors = [each for each in result.findings if each.severity is Severity.ERROR]
    return _document("ecp.monitor", cases + [_finding_case(each, fails=True) for each in errors])


def failure(command: str, message: str) -> str:
    """Render a run that could not be done, as one failing test."""
    return _document(f"ecp.{command}", [_Case("the run could be done", "failure", message)])


def _monitor_cases(agent: MonitoredAgent, result: MonitorResult) -> Iterator[_Case]:
    sentences = [*stories.standing(agent, result), *stories.recent_history(agent, result, str)]
    alarms = (alarm for story in agent.stories for alarm in story.alarms)
    metrics = ", ".join(alarm.metric + " (NEW)" * alarm.is_new for alarm in alarms)
    outcome: _Outcome = "skipped" if agent.status in _NOT_JUDGED else "passed"
    message = " ".join(
        [f"{agent.status}: {metrics}." if metrics else f"{agent.status}.", *sentences]
    )
    yield _Case(agent.agent, "failure" if agent.fails else outcome, message)
    for story in agent.stories:
        remedy = (stories.invitation(story, result), *settings_lines(story.event))
        for telling in stories.tell(story):
            name = f"{agent.agent}: {telling.alarm.metric}"
            yield _Case(
                name, "failure" if telling.alarm.fails else "passed", telling.marked, remedy
            )


def _finding_case(finding: Finding, *, fails: bool) -> _Case:
    return _Case(
        f"{finding.path}:{finding.line} {finding.rule}",
        "failure" if fails else "passed",
        f"{finding.severity}: {phrases.what_is_wrong(finding)}. {finding.hint}",
    )


def _document(name: str, cases: list[_Case], remark: str = "") -> str:
    outcomes = [case.outcome for case in cases]
    counts = {"tests": str(len(cases)), "failures": str(outcomes.count("failure")), "errors": "0"}
    root = ElementTree.Element("testsuites", counts, name=name)
    skipped = str(outcomes.count("skipped"))
    suite = ElementTree.SubElement(root, "testsuite", counts, name=name, skipped=skipped)
    for case, unique in zip(cases, unique_names(case.name for case in cases), strict=True):
        element = ElementTree.SubElement(suite, "testcase", classname=name, name=unique, time="0")
        message = printable(case.message)  # XML cannot hold control characters even as entities
        text = "\n".join([message, *map(printable, case.further_lines)])
        if case.outcome == "passed":
            ElementTree.SubElement(element, "system-out").text = text
        else:
            ElementTree.SubElement(element, case.outcome, message=message).text = text
    if remark:
        ElementTree.SubElement(suite, "system-out").text = remark
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
