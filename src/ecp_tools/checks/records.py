"""Every check that one record or summary can be given by itself."""

import re
from collections.abc import Iterable
from hashlib import sha256
from typing import Any, Literal, NamedTuple

import orjson

from ecp_tools import rules
from ecp_tools.checks import fields
from ecp_tools.checks.integrity import hash_problems, signature_problem
from ecp_tools.checks.summaries import summary_problems
from ecp_tools.checks.table import Row
from ecp_tools.findings import FindingLog, Place, Problem
from ecp_tools.model import HashStatus, JsonObject, Page, SessionSummary, own_meta, summary_from
from ecp_tools.protocol.actions import action_of, can_be_read, details_of, flags_of
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.forms import Form, form_of, summary_schema, value_at
from ecp_tools.protocol.hashing import fingerprint, verify_hash
from ecp_tools.protocol.signatures import Keyring
from ecp_tools.reading.parsing import Parsed, Unreadable, count_quotes, is_faithful, parse
from ecp_tools.reading.scanner import Piece
from ecp_tools.rules import Severity

_mentions_ecp = re.compile(
    rb"""["'](?:ecp|in_hash|out_hash|prev)["']\s*:|"id"\s*:\s*"(?:recT?|sess)_"""
).search
_VERIFIED, _ABSENT = HashStatus.VERIFIED, HashStatus.ABSENT
_QUOTES_OF_SIG, _QUOTES_OF_CHAIN = 4, 6


class Policy(NamedTuple):
    """How one command wants its input checked."""

    keyring: Keyring | None = None
    folding: bool = False
    """Collect actions, leave out records with errors, and excuse an unfinished last line."""
    excuse_scores: Literal["none", "foreign", "all"] = "none"
    """Whose summaries' score mismatches are only warnings."""


class Checker:
    """Checks the pieces of one chunk, and gathers what later stages need of them."""

    def __init__(self, path: str, policy: Policy, log: FindingLog, page: Page) -> None:
        self.rows: list[Row] = []
        self.summaries: list[tuple[int, SessionSummary]] = []
        self.summaries_met = 0
        self.left_out = 0
        self.foreign = 0
        """Pieces that show no sign of being ECP."""
        self.recognised = False
        self._path, self._policy, self._log, self._page = path, policy, log, page
        self._form: Form | None = None
        self._kinds: dict[tuple[Form, tuple[str, ...]], list[Any]] = {}

    def check(self, pieces: Iterable[Piece]) -> None:
        """Check them all."""
        for line, piece in pieces:
            if isinstance(piece, Problem):
                self._reject(line, piece)
            elif not self._check_sound_record(line, piece):
                self._check_anything(line, piece)
        for (form, flags), (times, line, record_id) in self._kinds.items():
            self.recognised = True
            for problem in (
                *fields.departures(form),
                *fields.unknown_flags(flags, form.flags_field),
            ):
                self._log.add(problem, Place(self._path, line, record_id), times)

    def _check_sound_record(self, line: int, text: bytes) -> bool:
        """The hot path, for action records that fit their form. It declines all else untouched."""
        if (quotes := count_quotes(text)) is None:
            return False
        try:
            record = orjson.loads(text)
        except orjson.JSONDecodeError:
            return False
        form = self._form
        if not (form and form.accepts(record) and form.fields.issuperset(record)):
            form = self._change_form(record)
        if form is None or "anchor" in record:
            return False

        # Blanking in place saves two copies of the record.
        if (chain := record.get("chain")) is None:
            record["chain"] = {"hash": ""}
            stated = prev = ""
            quotes += _QUOTES_OF_CHAIN
        else:
            stated, prev, chain["hash"] = chain["hash"], chain["prev"], ""
        signature, record["sig"] = record.get("sig"), ""
        canonical = canonical_json(record)
        if not is_faithful(canonical, quotes if signature else quotes + _QUOTES_OF_SIG):
            return False
        digest = sha256(canonical).digest()

        status = _VERIFIED if chain else _ABSENT
        if self._policy.keyring or (chain and stated != "sha256:" + digest.hex()):
            record = orjson.loads(text)
            status, problems = self._check_integrity(record, form)
            if self._report(problems, line, record["id"]) and self._policy.folding:
                self._count_kind(form, flags_of(record, form.flags_field), line, record["id"])
                self.left_out += 1
                return True

        details = details_of(record, form.dialect)
        self._count_kind(form, details.get("flags", ()), line, record["id"])
        ts, agent = int(record["ts"]), record["agent"]
        self.rows.append((line, record["id"], digest, status, stated, prev, ts, agent))
        if self._policy.folding:
            self._collect(record, details, form, digest)
        return True

    def _change_form(self, record: Any) -> Form | None:
        """The form of an action record that fits it without fault."""
        if not isinstance(record, dict) or "type" in record:
            return None
        form = self._form = form_of(record)
        return form if form.accepts(record) and form.fields.issuperset(record) else None

    def _check_anything(self, line: int, text: bytes) -> None:
        for result in parse(text):
            if isinstance(result, Unreadable):
                self._reject(line + result.lines_in, result.problem, text)
            elif not _looks_like_ecp(result.value):
                message = "this is JSON, but neither an action record nor a session summary"
                self._reject(line, Problem(rules.NOT_ECP, None, message))
            else:
                self.recognised = True
                is_summary = result.value.get("type") == "session_summary"
                (self._check_summary if is_summary else self._check_record)(line, result)

    def _check_record(self, line: int, parsed: Parsed) -> None:
        record: JsonObject = parsed.value
        form = form_of(record)
        invalid = fields.schema_problems(record, form, surrogates=parsed.surrogates)
        status, unproven = self._check_integrity(record, form)
        unknown = fields.unknown_fields(record, form)
        record_id, stated, prev = (_text(record, f) for f in ("id", "chain.hash", "chain.prev"))
        problems = [*_repeated_keys(parsed), *invalid, *unknown, *unproven]
        has_error = self._report(problems, line, record_id)
        self._count_kind(form, flags_of(record, form.flags_field), line, record_id or None)
        broken = [each.field or "" for each in invalid if each.rule is rules.SCHEMA_VIOLATION]
        if self._policy.folding and (has_error or not can_be_read(broken)):
            self.left_out += 1
            return
        # Even a faulty record holds its place in a chain, lest one fault be reported as two.
        ts = 0 if "ts" in broken else int(record["ts"])
        digest, agent = fingerprint(record), str(record.get("agent"))
        self.rows.append((line, record_id, digest, status, stated, prev, ts, agent))
        if self._policy.folding:
            self._collect(record, details_of(record, form.dialect), form, digest)

    def _check_summary(self, line: int, parsed: Parsed) -> None:
        document: JsonObject = parsed.value
        schema = summary_schema()
        self.summaries_met += 1
        problems = invalid = fields.schema_problems(document, schema, surrogates=parsed.surrogates)
        is_readable = all(problem.rule is rules.TIMESTAMP_UNIT for problem in invalid)
        if is_readable:
            excuse = self._policy.excuse_scores
            excused = excuse == "all" or (excuse == "foreign" and not own_meta(document))
            problems += [
                _as_warning(problem)
                if excused and problem.rule is rules.SCORE_MISMATCH
                else problem
                for problem in summary_problems(document)
            ]
        problems += [*_repeated_keys(parsed), *fields.unknown_fields(document, schema)]
        has_error = self._report(problems, line, _text(document, "id"))
        if not is_readable or (has_error and self._policy.folding):
            self.left_out += 1
            return
        text = parsed.text.lstrip()
        if b"\n" in text or b"\r" in text:
            text = canonical_json(document, sort_keys=False)
        self.summaries.append((line, summary_from(document, text)))

    def _check_integrity(self, record: JsonObject, form: Form) -> tuple[HashStatus, list[Problem]]:
        outcome = verify_hash(record, form.dialect)
        problems = list(hash_problems(record, outcome))
        keyring = self._policy.keyring
        if keyring and (problem := signature_problem(record, outcome.status, keyring)):
            problems.append(problem)
        return outcome.status, problems

    def _count_kind(self, form: Form, flags: Iterable[str], line: int, name: str | None) -> None:
        """Warnings depend only on form and flags, so they are worked out once for each kind."""
        if kind := self._kinds.get(key := (form, tuple(flags))):
            kind[0] += 1
        else:
            self._kinds[key] = [1, line, name]

    def _collect(self, record: JsonObject, details: JsonObject, form: Form, digest: bytes) -> None:
        action = action_of(record, details, form.dialect, digest)
        agent, session_id = record["agent"], details.get("session_id", "")
        try:
            self._page[agent][session_id].append(action)
        except KeyError:
            self._page.setdefault(agent, {})[session_id] = [action]

    def _report(self, problems: Iterable[Problem], line: int, record_id: str) -> bool:
        place = Place(self._path, line, record_id or None)
        return sum([self._log.add(problem, place) for problem in problems]) > 0

    def _reject(self, line: int, problem: Problem, text: bytes = b"") -> None:
        """Report a piece that holds no record. `text` is given if it could not be parsed."""
        is_unfinished = problem.rule is rules.TRUNCATED_LINE and text[-1:] not in b"\n"
        if is_unfinished and self._policy.folding:
            message = "the last line is unfinished, and was skipped; its writer may be at work"
            problem = _as_warning(problem._replace(message=message))
        else:
            self.left_out += 1
        self._log.add(problem, Place(self._path, line))
        if self.recognised or problem.rule in (rules.LIMIT_EXCEEDED, rules.DAMAGED_FILE):
            return
        if is_unfinished or _mentions_ecp(text):
            self.recognised = True
        else:
            self.foreign += 1


def _looks_like_ecp(value: Any) -> bool:
    return isinstance(value, dict) and (
        not value.keys().isdisjoint(("ecp", "in_hash", "out_hash"))
        or value.get("type") == "session_summary"
        or str(value.get("id")).startswith(("rec_", "recT_"))
    )


def _repeated_keys(parsed: Parsed) -> list[Problem]:
    message = "appears more than once in the same object"
    return [Problem(rules.DUPLICATE_KEY, key[:80], message) for key in parsed.repeated_keys]


def _text(document: JsonObject, field: str) -> str:
    """A field that serves as a name, or "" if it cannot."""
    value = value_at(document, field)
    return value if isinstance(value, str) and len(value) <= 80 and value.isprintable() else ""


def _as_warning(problem: Problem) -> Problem:
    return problem._replace(severity=Severity.WARNING)
