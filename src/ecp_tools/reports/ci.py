"""Writes a report for a CI system: as GitHub's annotations, JUnit XML or SARIF 2.1.0."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from ecp_tools.api.validate import ValidationResult
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.findings import Finding
from ecp_tools.model.rules import RULES, Rule, Severity
from ecp_tools.model.text import counted, printable
from ecp_tools.reports.json import dumps
from ecp_tools.reports.phrases import relative_path, unique_names, what_is_wrong
from ecp_tools.reports.report import Item, Note, Report, State, unmarked
from ecp_tools.version import __version__

_SHOWN_OF_EACH_LEVEL = 10  # for one step
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})
_LEVELS = dict.fromkeys(State, "notice") | {State.FAILED: "error", State.WARNING: "warning"}
_JUNIT_TAGS = {State.FAILED: "failure", State.SKIPPED: "skipped"}
_MAX_SARIF_RESULTS = 5000  # as many as GitHub shows
_SARIF_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
# Braces are placeholders in a SARIF message, and brackets begin links (sections 3.11.5 and 3.11.6).
_SARIF_ESCAPES = str.maketrans({"{": "{{", "}": "}}", "[": "\\[", "]": "\\]", "\\": "\\\\"})


class _Annotation(NamedTuple):
    level: str
    title: str
    lines: Sequence[str]
    place: tuple[tuple[str, str], ...] = ()


class _Test(NamedTuple):
    name: str
    state: State
    message: str
    further_lines: Sequence[str] = ()


def write_github(report: Report) -> Iterator[str]:
    """Yield annotations with the most important first, since GitHub shows only a few."""
    title = f"ecp {report.command}"
    notes = [_Annotation(_LEVELS[note.state], title, [note.text]) for note in report.warnings]
    if report.state is State.FAILED and not (report.result and _names_a_failure(report)):
        notes.insert(0, _Annotation("error", title, [report.summary]))
    # One note of each level says that something is wrong with the run; the items come next.
    first_notes = list({note.level: note for note in reversed(notes)}.values())
    background = [*report.details, *(note.text for note in report.coverage)]
    notices = [_Annotation("notice", title, background)] if background else []
    annotations = [*first_notes, *notices, *_annotate_items(report.told)]
    annotations += (note for note in notes if note not in first_notes)
    annotations += map(_annotate_finding, report.findings)
    yield from _commands(annotations)
    yield f"{report.headline}: {unmarked(report.closing)}\n"


def write_junit(report: Report) -> str:
    """Write a test for the run, and for each item, alarm, finding and thing that was left out.

    A new alarm is then a test that newly fails. Whatever was not judged is skipped, not passed.
    """
    notes = [*report.warnings, *report.coverage]
    tests = [_test_of_run(report, notes)]
    tests += (test for item in report.told for test in _tests_of_item(item))
    tests += (_test_of_finding(finding, report) for finding in report.findings)
    for note in (each for each in notes if each.topic):
        tests.append(_Test(note.topic, State.FAILED if note.fails else State.SKIPPED, note.text))
    return _junit_document(f"ecp.{report.command}", tests)


def write_sarif(report: Report) -> str:
    """Write one run, errors first, that says how many occurrences it leaves out."""
    if not isinstance(result := report.result, ValidationResult):
        # An empty list of results would close all alerts.
        return _sarif_log([("error", report.summary)], was_done=False)
    ranks = {severity: rank for rank, severity in enumerate(Severity)}
    shown = sorted(result.findings, key=lambda each: ranks[each.severity])[:_MAX_SARIF_RESULTS]
    omitted = sum(result.rules.values()) - sum(finding.count for finding in shown)
    notices = [("warning", f"{counted(omitted, 'finding')} left out")] if omitted else []
    notices += [("warning", note.text) for note in report.warnings]
    notices += [("note", note.text) for note in report.coverage]
    properties = {"omittedResults": omitted, "tally": unmarked(report.closing)}
    results = list(_sarif_results(shown))
    return _sarif_log(notices, was_done=True, results=results, properties=properties)


def _names_a_failure(report: Report) -> bool:
    """Say whether some part of a report fails, so that the run's failure shows there."""
    return (
        any(note.fails for note in report.warnings)
        or any(item.state is State.FAILED for item in report.told)
        or any(finding.severity is Severity.ERROR for finding in report.findings)
    )


def _annotate_items(items: Sequence[Item]) -> Iterator[_Annotation]:
    """Begin each message with the item's name, since a job's log shows no titles."""
    incidents = [(item, incident) for item in items for incident in item.incidents]
    for item, incident in sorted(incidents, key=lambda pair: not pair[1].is_new):
        first, *others = (
            line for alarm in incident.alarms for line in (alarm.labelled_text, *alarm.examples)
        )
        title = f"{item.name}: {', '.join(alarm.topic for alarm in incident.alarms)}"
        yield _Annotation(
            "error" if any(alarm.fails for alarm in incident.alarms) else "warning",
            f"NEW: {title}" if incident.is_new else title,
            [f"{item.name}: {first}", *others, incident.advice, *incident.settings],
        )
    for item in items:
        if text := f"{item.why_skipped} {item.text}".strip():
            title = f"{item.name}: {item.status}"
            yield _Annotation(_LEVELS[item.state], title, [f"{item.name}: {text}"])


def _annotate_finding(finding: Finding) -> _Annotation:
    level = "notice" if finding.severity is Severity.NOTE else finding.severity.value
    problem = what_is_wrong(finding)
    if not finding.path:
        return _Annotation(level, finding.rule, [problem])
    place = (("file", relative_path(finding.path)), ("line", str(finding.line)))
    return _Annotation(level, finding.rule, [problem, finding.hint], place)


def _commands(annotations: Sequence[_Annotation]) -> Iterator[str]:
    """Yield every annotation. The last one of a level that GitHub shows counts the others."""
    totals, written = Counter(each.level for each in annotations), Counter[str]()
    for annotation in annotations:
        level = annotation.level
        written[level] += 1
        if written[level] == _SHOWN_OF_EACH_LEVEL and totals[level] > _SHOWN_OF_EACH_LEVEL:
            more = counted(totals[level] - written[level] + 1, f"more {level}")
            yield _command(_Annotation(level, more, [f"The log of this step has {more}."]))
        yield _command(annotation)


def _command(annotation: _Annotation) -> str:
    properties = (*annotation.place, ("title", unmarked(annotation.title)))
    pairs = ",".join(f"{key}={value.translate(_PROPERTY_ESCAPES)}" for key, value in properties)
    message = "\n".join(map(unmarked, annotation.lines)).translate(_MESSAGE_ESCAPES)
    return printable(f"::{annotation.level} {pairs}::{message}") + "\n"


def _test_of_run(report: Report, notes: Sequence[Note]) -> _Test:
    """Fail for whatever fails the run, unless that is only its items."""
    state = State.SKIPPED if report.state is State.WARNING else State.PASSED
    items_fail = any(item.state is State.FAILED for item in report.told)
    if any(note.fails for note in notes) or (report.state is State.FAILED and not items_fail):
        state = State.FAILED
    lines = [*(note.text for note in notes if not note.topic), *report.details]
    return _Test("the input is sound", state, report.closing, lines)


def _tests_of_item(item: Item) -> Iterator[_Test]:
    alarms = (alarm for incident in item.incidents for alarm in incident.alarms)
    topics = ", ".join(f"{each.topic} (NEW)" if each.is_new else each.topic for each in alarms)
    status = f"{item.status}: {topics}." if topics else f"{item.status}."
    message = " ".join(filter(None, [status, item.why_skipped, item.text]))
    yield _Test(item.name, item.state, message)
    for incident in item.incidents:
        for alarm in incident.alarms:
            further = (*alarm.examples, incident.advice, *incident.settings)
            yield _Test(f"{item.name}: {alarm.topic}", alarm.state, alarm.labelled_text, further)


def _test_of_finding(finding: Finding, report: Report) -> _Test:
    failing = (Severity.ERROR, Severity.WARNING) if report.is_strict else (Severity.ERROR,)
    return _Test(
        f"{finding.path}:{finding.line} {finding.rule}" if finding.path else finding.rule,
        State.FAILED if finding.severity in failing else State.PASSED,
        f"{finding.severity}: {what_is_wrong(finding)}",
        [finding.hint],
    )


def _junit_document(name: str, tests: Sequence[_Test]) -> str:
    states = Counter(test.state for test in tests)
    counts = {"tests": str(len(tests)), "failures": str(states[State.FAILED]), "errors": "0"}
    root = ElementTree.Element("testsuites", counts, name=name)
    skipped = str(states[State.SKIPPED])
    suite = ElementTree.SubElement(root, "testsuite", counts, name=name, skipped=skipped)
    for test, unique in zip(tests, unique_names(unmarked(t.name) for t in tests), strict=True):
        case = ElementTree.SubElement(suite, "testcase", classname=name, name=unique, time="0")
        # XML cannot hold control characters even as entities, so all text must be printable.
        lines = [unmarked(line) for line in (test.message, *test.further_lines)]
        if tag := _JUNIT_TAGS.get(test.state):
            ElementTree.SubElement(case, tag, message=lines[0]).text = "\n".join(lines)
        else:
            ElementTree.SubElement(case, "system-out").text = "\n".join(lines)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _sarif_log(notices: Sequence[tuple[str, str]], *, was_done: bool, **outcome: object) -> str:
    """Write a log of one run. Each notice is a level and a text."""
    notifications = [
        {"level": level, "message": {"text": unmarked(text).translate(_SARIF_ESCAPES)}}
        for level, text in notices
    ]
    invocation = {"executionSuccessful": was_done, "toolExecutionNotifications": notifications}
    rules = [_sarif_rule(rule) for rule in RULES.values()]
    driver = {"name": "ecp-tools", "version": __version__, "rules": rules}
    run = {"tool": {"driver": driver}, "invocations": [invocation], **outcome}
    return dumps({"$schema": _SARIF_SCHEMA, "version": "2.1.0", "runs": [run]})


def _sarif_rule(rule: Rule) -> JsonObject:
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.cause.partition(". ")[0].removesuffix(".") + "."},
        "fullDescription": {"text": rule.cause},
        "help": {"text": rule.remedy},
        "defaultConfiguration": {"level": rule.severity},
    }


def _sarif_results(findings: Sequence[Finding]) -> Iterator[JsonObject]:
    seen: Counter[str] = Counter()
    for finding in findings:
        uri = quote(os.fsencode(relative_path(finding.path)))
        # No line number, so that an alert survives the rotation of the lines before it.
        subject = finding.record_id if finding.severity is Severity.ERROR else None
        identity = ascii((finding.rule, uri, finding.field, subject))
        seen[identity] += 1
        fingerprint = sha256(f"{identity}:{seen[identity]}".encode()).hexdigest()[:32]
        location = {"artifactLocation": {"uri": uri}, "region": {"startLine": max(finding.line, 1)}}
        yield {
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": {"text": printable(what_is_wrong(finding)).translate(_SARIF_ESCAPES)},
            "locations": [{"physicalLocation": location}],
            "occurrenceCount": finding.count,
            # GitHub reads only the second, and would otherwise hash the line's text.
            "partialFingerprints": {
                "ecpFinding/v1": fingerprint,
                "primaryLocationLineHash": f"{fingerprint[:16]}:1",
            },
        }
