"""Applies every check that needs only one record or summary."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal, NamedTuple, TypeAlias

from ecp_tools.checks import fields
from ecp_tools.checks.batches import Batch, Receipt, check_batch, check_receipt
from ecp_tools.checks.evidence import BATCH, PACKAGE, check_package, check_schema, evidence_kind
from ecp_tools.checks.fields import as_name, hash_problems, signature_problems
from ecp_tools.checks.summaries import ToleratedScores, read_checked_summary
from ecp_tools.checks.table import Rows, StoredRows
from ecp_tools.model import rules
from ecp_tools.model.actions import (
    FAILURE_FLAGS,
    MAX_RECORD_BYTES,
    SCORE,
    Action,
    ActionsByAgent,
    JsonObject,
    RunOutcome,
)
from ecp_tools.model.findings import FindingLog, NotChecked, Place, Problem
from ecp_tools.model.rules import Severity
from ecp_tools.protocol.actions import (
    action_of,
    can_be_read,
    content_hashes_of,
    flags_of,
    is_dispensable,
    revision_of,
)
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.dialects import SchemaVariant, is_of_other_kind, variant_of
from ecp_tools.protocol.hashing import fingerprint, verify_hash, without
from ecp_tools.protocol.scores import Score
from ecp_tools.protocol.signatures import Keyring
from ecp_tools.protocol.summaries import SessionSummary
from ecp_tools.reading.chunks import RawRecords
from ecp_tools.reading.parsing import (
    Parsed,
    Unreadable,
    describe_envelope,
    mentions_ecp,
    parse,
    too_long,
)

InvalidDetails: TypeAlias = Literal["leave out", "count", "count and warn"]

_BLOCK_LINES = 700  # few enough to stay in the processor's cache
_JUNK_LINES = 200  # in one block, after which more of the same is counted and not parsed
_NOT_ECP = Problem(
    rules.NOT_ECP, None, "this is JSON, but neither an action record nor a session summary"
)
_UNFINISHED = "the last line is unfinished, and was skipped; its writer may be at work"
_SHORTEST_RECORD = 50  # bytes; the fields that every kind needs have more
_MORE_JUNK = "holds no record, like the hundreds of lines before it"
_FAILURE_FLAG = (
    rb'"flags\\?"\s*:[^]}:]{0,1000}?"(?:%b)\\?"' % "|".join(FAILURE_FLAGS).encode()
) + rb'|"outcome\\?"\s*:\s*\\?"failed'


class ScanOptions(NamedTuple):
    """How one command wants its input checked."""

    keyring: Keyring | None = None
    check_links: bool = False
    collect_actions: bool = False
    """Keep what sessions need of each record, and leave out whatever has an error.

    An unfinished last line is then only a warning, since a later run will count it.
    """
    latest_ts: float = math.inf
    """A time after this one earns a warning."""
    tolerate_scores: ToleratedScores = "none"
    """Whose summaries' score mismatches are only warnings."""
    invalid_details: InvalidDetails = "leave out"
    """What becomes of a record whose only errors are in optional details, such as its cost."""
    use_fast_path: bool = False
    """Try the fast path first. It changes no result, and does not check signatures."""


@dataclass(slots=True)
class CheckedChunk:
    """What one chunk held, with lines counted from its start."""

    log: FindingLog
    lines: int = 0
    rows: StoredRows | None = None
    package_rows: StoredRows | None = None
    """The records of proof packages, whose links may lead anywhere."""
    summaries: list[tuple[int, SessionSummary]] = field(default_factory=list)
    unusable_summaries: int = 0
    scores: list[Score] = field(default_factory=list)
    """They become actions once they are tied to a run."""
    batches: list[tuple[int, Batch]] = field(default_factory=list)
    receipts: list[tuple[int, Receipt]] = field(default_factory=list)
    agents: dict[str, int] = field(default_factory=dict)
    """The first line of each agent."""
    partly_counted: set[bytes] = field(default_factory=set)
    """The fingerprints of the actions that were collected without an invalid detail."""
    left_out: int = 0
    left_out_failures: int = 0
    """Those left out that can be seen to have a flag of failure."""
    not_ecp: int = 0
    """Texts that held no record, and so suggest that the file is something else."""
    has_ecp: bool = False
    """Whether anything, valid or not, suggests that the file is a log."""
    is_provisional: bool = False
    """Whether it has a time in the future or an unfinished line, which a later run may count."""
    fast_records: int = 0
    cached_records: int = 0


class Checker:
    """Checks the texts of one chunk, and gathers what later stages need of them."""

    def __init__(
        self, path: str, options: ScanOptions, log: FindingLog, actions: ActionsByAgent
    ) -> None:
        self.checked = CheckedChunk(log)
        self.rows = Rows(with_links=options.check_links)
        self.package_rows = Rows(with_links=options.check_links)
        self._rejects = _Rejects(path, options, self.checked)
        self._path, self._options, self._log, self._actions = path, options, log, actions

    def check(self, texts: RawRecords) -> None:
        """Check every text of the chunk."""
        self.checked.lines = texts.lines_added
        for line, problem in texts.faults:
            self._rejects.add_unreadable(line, Unreadable(problem))
        everything, follows_junk = range(len(texts.lines)), False
        for start in everything[::_BLOCK_LINES]:
            part = slice(start, start + _BLOCK_LINES)
            is_junk = not any(map(_may_be_record, texts.texts[part]))
            if is_junk and follows_junk:
                self._rejects.add_junk(texts.lines[part], texts.texts[part])
            else:
                faults_before = self._count_faults()
                self._check_block(texts, everything[part])
                follows_junk = is_junk and self._count_faults() - faults_before > _JUNK_LINES
        self._rejects.report_wrapped()

    def _count_faults(self) -> int:
        return self.checked.not_ecp + self._log.by_severity[Severity.ERROR]

    def _check_block(self, texts: RawRecords, block: range) -> None:
        use_fast_path = self._options.use_fast_path and not self._options.keyring
        for position in self._take_fast(texts, block) if use_fast_path else block:
            self._check_text(texts.lines[position], texts.texts[position], texts.limit)
            self.rows.came_from(position)

    def _take_fast(self, texts: RawRecords, block: range) -> list[int]:
        """Take what the fast path accepts, and give the positions of the rest."""
        from ecp_tools.checks.fast_path import check_fast  # only a large input repays its start-up

        own_texts = texts.texts[block.start : block.stop]
        accepted, left = check_fast(block, own_texts, self._options.latest_ts)
        for each in accepted:
            self.checked.has_ecp = True
            self.checked.fast_records += len(each.positions)
            lines = list(map(texts.lines.__getitem__, each.positions))
            self.rows.extend(each.positions, [lines, *each.rows(with_links=self.rows.with_links)])
            for problem, first, times in each.warnings():
                place = Place(self._path, lines[first], each.values["id"][first])
                self._log.add(problem, place, times)
            self.rows.revisions.update(each.revisions())
            if each.decoder.is_anchored:
                self._log.coverage[NotChecked.ANCHORS] += len(lines)
            self._note_agents(each.values["agent"], lines)
            if self._options.collect_actions:
                self._collect(each.actions())
        return left

    def _check_text(self, line: int, text: bytes, limit: int) -> None:
        for result in parse(text, limit):
            if isinstance(result, Unreadable):
                self._rejects.add_unreadable(line, result, text)
            elif kind := evidence_kind(result.value):
                self.checked.has_ecp = True
                self._check_evidence(kind, line, result)
            elif len(result.text) > MAX_RECORD_BYTES:
                fault = Unreadable(too_long(MAX_RECORD_BYTES))
                self._rejects.add_unreadable(line, fault, result.text)
            elif not _looks_like_ecp(result.value):
                self._rejects.add_other_json(line, result.value, result.text)
            elif result.value.get("type") == "session_summary":
                self.checked.has_ecp = True
                self._check_summary(line, result)
            else:
                self.checked.has_ecp = True
                self._check_record(line, result, self.rows)

    def _check_evidence(self, kind: str, line: int, parsed: Parsed) -> None:
        place, keyring, log = Place(self._path, line), self._options.keyring, self._log
        if not check_schema(kind, parsed, place, log):
            self._rejects.leave_out()
        elif kind == PACKAGE:
            for at, record in check_package(parsed, place, keyring, log):
                alone = Parsed(record, b"", surrogates=parsed.surrogates)
                self._check_record(at, alone, self.package_rows)
        elif kind == BATCH:
            self.checked.batches.append((line, check_batch(parsed.value, place, keyring, log)))
        else:
            self.checked.receipts.append((line, check_receipt(parsed.value, place, log)))

    def _check_record(self, line: int, parsed: Parsed, rows: Rows) -> None:
        record: JsonObject = parsed.value
        variant, digest = variant_of(record), fingerprint(record)
        hashed = verify_hash(record, digest, variant.dialect)
        invalid = fields.schema_problems(record, variant, surrogates=parsed.surrogates)
        future = fields.future_time(record, "ts", self._options.latest_ts, invalid)
        broken = [each.field or "" for each in invalid if each.rule is rules.SCHEMA_VIOLATION]
        dispensable = [name for name in broken if is_dispensable(name, record, variant.dialect)]
        record_id = as_name(record.get("id"))
        problems = [
            *fields.repeated_keys(parsed.repeated_keys),
            *invalid,
            *future,
            *fields.remarks(record, variant),
            *hash_problems(record, digest, hashed),
            *signature_problems(record, hashed.status, self._options.keyring),
        ]
        has_error = self._report(problems, dispensable, Place(self._path, line, record_id or None))
        self.checked.is_provisional |= bool(future)
        if "anchor" in record:
            self._log.coverage[NotChecked.ANCHORS] += 1
        self._note_agents([record.get("agent")], [line])
        is_readable = not broken or can_be_read({*broken} - {*dispensable}, variant.dialect)
        readable = reduce(without, dispensable, record)
        if self._options.collect_actions and (has_error or not is_readable):
            self._rejects.leave_out(parsed.text or canonical_json(record))
            if not self._options.check_links:
                return
            rows.left_out.add((line, record_id))
        elif self._options.collect_actions and variant.dialect.kind == SCORE:
            self.checked.scores.append(Score.of(readable, digest))
        elif self._options.collect_actions:
            self._collect([action_of(readable, variant.dialect, digest)])
            self.checked.partly_counted.update([digest] if dispensable else ())
        if is_readable and (revision := revision_of(readable, variant.dialect)):
            # A version that is left out until its time has come must not replace another.
            rows.revisions[digest] = () if future else revision
        # Even a faulty record holds its place in a chain, lest one fault be reported as two.
        ts = 0 if "ts" in broken else int(record["ts"])
        flags = tuple(flags_of(record, variant.flags_field))
        if variant.dialect.kind and record.get("outcome") == RunOutcome.FAILED:
            flags = ("error",)  # so that it counts among the failures if it is left out later
        links = _link_columns(record, variant, ts)
        rows.append(line, record_id, digest, hashed.status, flags, *links)

    def _report(self, problems: list[Problem], dispensable: list[str], place: Place) -> bool:
        """Log a record's problems, and say whether they keep it from being counted."""
        if not dispensable or self._options.invalid_details == "leave out":
            return self._log.add_all(problems, place)
        minor = [p for p in problems if p.rule is rules.SCHEMA_VIOLATION and p.field in dispensable]
        is_warning = self._options.invalid_details == "count and warn"
        self._log.add_all(map(Problem.as_warning, minor) if is_warning else minor, place)
        return self._log.add_all((each for each in problems if each not in minor), place)

    def _check_summary(self, line: int, parsed: Parsed) -> None:
        place = Place(self._path, line, as_name(parsed.value.get("id")) or None)
        summary = read_checked_summary(
            parsed,
            place,
            self._log,
            latest_ts=self._options.latest_ts,
            tolerate_scores=self._options.tolerate_scores,
            refuse_errors=self._options.collect_actions,
        )
        if summary:
            self.checked.summaries.append((line, summary))
            self._note_agents([summary.agent], [line])
        else:
            self.checked.unusable_summaries += 1
            self._rejects.leave_out()

    def _collect(self, actions: Iterable[tuple[str, str, Action]]) -> None:
        by_agent = self._actions
        for agent, session_id, action in actions:
            try:
                by_agent[agent][session_id].append(action)
            except KeyError:
                by_agent.setdefault(agent, {})[session_id] = [action]

    def _note_agents(self, names: Sequence[object], lines: Sequence[int]) -> None:
        for name in names if len(names) == 1 else dict.fromkeys(names):
            if isinstance(name, str):
                line = lines[names.index(name)]
                self.checked.agents[name] = min(line, self.checked.agents.get(name, line))


def _looks_like_ecp(value: Any) -> bool:
    return isinstance(value, dict) and (
        not value.keys().isdisjoint(("ecp", "in_hash", "out_hash"))
        or value.get("type") == "session_summary"
        or (is_of_other_kind(value) and "ts" in value)
        or str(value.get("id")).startswith(("rec_", "recT_"))
    )


def _link_columns(record: JsonObject, variant: SchemaVariant, ts: int) -> tuple[object, ...]:
    """Return what the checks of chains, batches and vaults need of any record, valid or not."""
    links = record["chain"] if isinstance(record.get("chain"), dict) else {}
    stated, prev = as_name(links.get("hash")), as_name(links.get("prev"))
    in_hash, out_hash = map(as_name, content_hashes_of(record, variant.dialect))
    return stated, prev, ts, str(record.get("agent")), in_hash, out_hash


def _may_be_record(text: bytes) -> bool:
    """Say at a glance whether a text deserves to be parsed."""
    return len(text) >= _SHORTEST_RECORD and bool(mentions_ecp(text))


class _Rejects:
    """Reports and counts the texts of a chunk that hold no record which can be used."""

    def __init__(self, path: str, options: ScanOptions, checked: CheckedChunk) -> None:
        self._path, self._options, self._checked, self._log = path, options, checked, checked.log
        self._last_rule = rules.NOT_ECP
        self._wrapped_lines: dict[str, list[int]] = {}

    def leave_out(self, text: bytes = b"") -> None:
        """Count a text that will be in no summary."""
        self._checked.left_out += 1
        self._checked.left_out_failures += bool(re.search(_FAILURE_FLAG, text))

    def add_unreadable(self, line: int, fault: Unreadable, text: bytes = b"") -> None:
        """Report a text that could not be parsed."""
        problem = fault.problem
        is_cut_short = problem.rule is rules.TRUNCATED_LINE and not text.endswith(b"\n")
        if is_cut_short and text and self._options.collect_actions:
            problem = problem._replace(message=_UNFINISHED).as_warning()
            self._checked.is_provisional = True
        elif fault.is_loss:
            self.leave_out(text)
        self._log.add(problem, Place(self._path, line + fault.lines_in))
        self._last_rule = problem.rule
        # Text that was never looked at, or is just cut short, does not show what the file is.
        was_read = problem.rule not in (rules.LIMIT_EXCEEDED, rules.DAMAGED_FILE)
        self._checked.not_ecp += was_read and not is_cut_short
        self._checked.has_ecp |= bool(mentions_ecp(text))

    def add_other_json(self, line: int, value: Any, text: bytes) -> None:
        """Report a value that is no record, although it may wrap one."""
        if message := describe_envelope(value):
            self._wrapped_lines.setdefault(message, []).append(line)
            self._checked.has_ecp = True
            self.leave_out(text)
        else:
            self.add_unreadable(line, Unreadable(_NOT_ECP))

    def add_junk(self, lines: Sequence[int], texts: Sequence[bytes]) -> None:
        """Count texts that show no sign of a record, without parsing each."""
        filled = [line for line, text in zip(lines, texts, strict=True) if text.strip()]
        if filled:
            problem = Problem(self._last_rule, None, _MORE_JUNK)
            self._log.add(problem, Place(self._path, filled[0]), len(filled))
            self._checked.left_out += len(filled)
            self._checked.not_ecp += len(filled)

    def report_wrapped(self) -> None:
        """Report each kind of envelope once, since a shipper wraps every line alike."""
        for message, lines in self._wrapped_lines.items():
            problem = Problem(rules.WRAPPED_RECORD, None, message)
            self._log.add(problem, Place(self._path, lines[0]), len(lines))
