"""Writes findings as SARIF 2.1.0, for code scanning."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from hashlib import sha256
from urllib.parse import quote

from ecp_tools.api.validate import ValidationResult
from ecp_tools.model.actions import JsonObject
from ecp_tools.model.findings import Finding
from ecp_tools.model.rules import RULES, Rule, Severity
from ecp_tools.model.text import counted, printable
from ecp_tools.reports import phrases
from ecp_tools.reports.json import dumps
from ecp_tools.reports.report import Report, unmarked
from ecp_tools.version import __version__

MAX_RESULTS = 5000  # as many as GitHub shows
_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
# Braces are placeholders in a SARIF message, and brackets begin links (sections 3.11.5 and 3.11.6).
_MESSAGE_ESCAPES = str.maketrans({"{": "{{", "}": "}}", "[": "\\[", "]": "\\]", "\\": "\\\\"})


def write_sarif(report: Report) -> str:
    """Write one run, errors first, that says how many occurrences it leaves out."""
    if not isinstance(result := report.result, ValidationResult):
        # An empty list of results would close all alerts.
        notices = [_notice("error", report.summary)]
        return _log_of({"invocations": [_invocation(notices, was_done=False)]})
    ranks = {severity: rank for rank, severity in enumerate(Severity)}
    shown = sorted(result.findings, key=lambda finding: ranks[finding.severity])[:MAX_RESULTS]
    omitted = sum(result.rules.values()) - sum(finding.count for finding in shown)
    notices = [_notice("warning", f"{counted(omitted, 'finding')} left out")] if omitted else []
    notices += [_notice("warning", note.text) for note in report.warnings]
    notices += [_notice("note", note.text) for note in report.coverage]
    run = {
        "invocations": [_invocation(notices, was_done=True)],
        "results": list(_results(shown)),
        "properties": {"omittedResults": omitted, "tally": unmarked(report.closing)},
    }
    return _log_of(run)


def _invocation(notices: list[JsonObject], *, was_done: bool) -> JsonObject:
    return {"executionSuccessful": was_done, "toolExecutionNotifications": notices}


def _log_of(run: JsonObject) -> str:
    driver = {"name": "ecp-tools", "version": __version__, "rules": [*map(_rule, RULES.values())]}
    return dumps(
        {"$schema": _SCHEMA, "version": "2.1.0", "runs": [{"tool": {"driver": driver}, **run}]}
    )


def _notice(level: str, text: str) -> JsonObject:
    return {"level": level, "message": {"text": unmarked(text).translate(_MESSAGE_ESCAPES)}}


def _rule(rule: Rule) -> JsonObject:
    return {
        "id": rule.id,
        "shortDescription": {"text": rule.cause.partition(". ")[0].removesuffix(".") + "."},
        "fullDescription": {"text": rule.cause},
        "help": {"text": rule.remedy},
        "defaultConfiguration": {"level": rule.severity},
    }


def _results(findings: Sequence[Finding]) -> Iterator[JsonObject]:
    seen: Counter[str] = Counter()
    for finding in findings:
        uri = quote(os.fsencode(phrases.relative_path(finding.path)))
        # No line number, so that an alert survives the rotation of the lines before it.
        subject = finding.record_id if finding.severity is Severity.ERROR else None
        identity = ascii((finding.rule, uri, finding.field, subject))
        seen[identity] += 1
        fingerprint = sha256(f"{identity}:{seen[identity]}".encode()).hexdigest()[:32]
        location = {"artifactLocation": {"uri": uri}, "region": {"startLine": max(finding.line, 1)}}
        yield {
            "ruleId": finding.rule,
            "level": finding.severity,
            "message": {
                "text": printable(phrases.what_is_wrong(finding)).translate(_MESSAGE_ESCAPES)
            },
            "locations": [{"physicalLocation": location}],
            "occurrenceCount": finding.count,
            # GitHub reads only the second, and would otherwise hash the line's text.
            "partialFingerprints": {
                "ecpFinding/v1": fingerprint,
                "primaryLocationLineHash": f"{fingerprint[:16]}:1",
            },
        }
