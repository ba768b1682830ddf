"""Defines what checks report and count, and a log that keeps only what is shown."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, TypeAlias

from ecp_tools.model.rules import RULES, Rule, Severity


class Checked(StrEnum):
    """Evidence other than records and summaries that a run has checked."""

    PACKAGES = "packages"
    BATCHES = "batches"
    RECEIPTS = "receipts"
    LISTED_RECORDS = "listed_records"
    """Records that a batch lists, and that were compared with the logs."""
    CONTENTS = "contents"
    """Records whose input and output were hashed again."""


class NotChecked(StrEnum):
    """What a passing run has not shown."""

    OTHER_FILES = "other_files"
    SUMMARY_SIGNATURES = "summary_signatures"
    PACKAGE_KEYS = "package_keys"
    PACKAGE_SELECTION = "package_selection"
    PACKAGE_CONTENTS = "package_contents"
    BATCH_ROOTS = "batch_roots"
    BATCH_FIELDS = "batch_fields"
    RECORDS_OF_BATCHES = "records_of_batches"
    UNCHAINED_LEAVES = "unchained_leaves"
    INCLUSION_PROOFS = "inclusion_proofs"
    ANCHORS = "anchors"
    VAULTS = "vaults"
    RECORDS_WITHOUT_VAULT_FILE = "records_without_vault_file"
    VAULT_FILES_WITHOUT_RECORD = "vault_files_without_record"
    CONTENT_FIELDS = "content_fields"


Coverage: TypeAlias = Checked | NotChecked


DEFAULT_MAX_FINDINGS = 100
_MIN_TOPICS = 1000
_MAX_QUOTED = 80


class Problem(NamedTuple):
    """What is wrong, before it is known where."""

    rule: Rule
    field: str | None
    message: str
    topic: str | None = None
    """Warnings and notes with one topic are shown once. The default topic is the message."""
    severity: Severity | None = None
    """Set where a command takes the rule more lightly than the catalogue does."""

    def as_warning(self) -> "Problem":
        """Return the same problem as a warning, whatever its rule's severity."""
        return self._replace(severity=Severity.WARNING)


class Place(NamedTuple):
    """Where a record is in the input."""

    path: str
    line: int
    record_id: str | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One problem at one place, or the first of `count` like warnings or notes."""

    rule: str
    severity: Severity
    path: str
    line: int
    field: str | None
    record_id: str | None
    message: str
    count: int

    @property
    def hint(self) -> str:
        """Return advice on how to fix the problem."""
        return RULES[self.rule].remedy


def quote(value: Any) -> str:
    """Show a user's value in a message: as JSON, on one line, and short."""
    if isinstance(value, dict):
        return "an object"
    if isinstance(value, list):
        return "an array"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_QUOTED else text[: _MAX_QUOTED - 3] + "..."


def kind_of(value: Any) -> str:
    """Describe a value that must not be shown."""
    if isinstance(value, str):
        return "another string"
    return "another number" if type(value) in (int, float) else quote(value)


class _Entry(NamedTuple):
    place: Place
    problem: Problem
    occurrences: int


def _position(entry: _Entry) -> tuple[str, int]:
    return entry.place[:2]


class FindingLog:
    """Counts every problem and keeps the first few of each rule, in bounded memory."""

    def __init__(self, ignore: frozenset[str] = frozenset(), limit: int = 0) -> None:
        self.by_rule: Counter[str] = Counter()
        self.by_severity: Counter[Severity] = Counter()
        self.coverage: Counter[Coverage] = Counter()
        self._ignore = ignore
        self._limit = limit
        self._errors: dict[str, list[_Entry]] = {}
        self._last_shown: dict[str, tuple[str, int]] = {}
        self._remarks: dict[str, dict[tuple[str | None, str], _Entry]] = {}

    def empty_copy(self, never_ignoring: Rule | None = None) -> "FindingLog":
        """Return a new log with the same settings, which reports one rule even if it is ignored."""
        ignore = self._ignore - {never_ignoring.id} if never_ignoring else self._ignore
        return FindingLog(ignore, self._limit)

    def add(self, problem: Problem, place: Place, occurrences: int = 1) -> bool:
        """Log a problem, and say whether it counts as an error."""
        if problem.rule.id in self._ignore:
            return False
        severity = problem.severity or problem.rule.severity
        self.by_rule[problem.rule.id] += occurrences
        self.by_severity[severity] += occurrences
        is_error = severity is Severity.ERROR
        last_shown = self._last_shown.get(problem.rule.id)
        if not (is_error and last_shown and place[:2] > last_shown):
            self._keep(_Entry(place, problem, occurrences))
        return is_error

    def add_all(self, problems: Iterable[Problem], place: Place) -> bool:
        """Log the problems of one place, and say whether any counts as an error."""
        return sum([self.add(problem, place) for problem in problems]) > 0

    def is_ignored(self, rule: Rule) -> bool:
        """Say whether the user has dropped a rule."""
        return rule.id in self._ignore

    def merge(self, other: "FindingLog", line_offset: int = 0) -> None:
        """Take in another log, whose lines were counted from `line_offset`."""
        self.by_rule.update(other.by_rule)
        self.by_severity.update(other.by_severity)
        self.coverage.update(other.coverage)
        for place, problem, occurrences in other.entries():
            self._keep(_Entry(place._replace(line=place.line + line_offset), problem, occurrences))

    def findings(self) -> tuple[Finding, ...]:
        """Return the findings to show, in order of file and line."""
        shown: list[_Entry] = []
        for rule_id in RULES:
            shown += sorted(self._entries(rule_id), key=_position)[: self._limit or None]
        return tuple(
            Finding(
                rule=problem.rule.id,
                severity=problem.severity or problem.rule.severity,
                path=place.path,
                line=place.line,
                field=problem.field,
                record_id=place.record_id,
                message=problem.message,
                count=occurrences,
            )
            for place, problem, occurrences in sorted(shown, key=_position)
        )

    def entries(self) -> list[tuple[Place, Problem, int]]:
        """Return all that is kept, each with its number of occurrences."""
        return [entry for rule_id in self.by_rule for entry in self._entries(rule_id)]

    def _entries(self, rule_id: str) -> list[_Entry]:
        return [*self._errors.get(rule_id, ()), *self._remarks.get(rule_id, {}).values()]

    def _keep(self, entry: _Entry) -> None:
        problem = entry.problem
        if (problem.severity or problem.rule.severity) is Severity.ERROR:
            errors = self._errors.setdefault(problem.rule.id, [])
            errors.append(entry)
            if len(errors) == 2 * self._limit:
                errors.sort(key=_position)
                del errors[self._limit :]
                self._last_shown[problem.rule.id] = _position(errors[-1])
            return
        remarks = self._remarks.setdefault(problem.rule.id, {})
        topic = (problem.field, problem.message if problem.topic is None else problem.topic)
        if (like := remarks.get(topic)) is not None:
            first = min(like, entry, key=_position)
            remarks[topic] = first._replace(occurrences=like.occurrences + entry.occurrences)
        elif not self._limit or len(remarks) < max(self._limit, _MIN_TOPICS):
            remarks[topic] = entry
