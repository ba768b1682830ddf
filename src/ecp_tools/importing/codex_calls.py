"""Makes calls and runs of the rows of a Codex rollout, following each of its threads in order."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from ecp_tools.importing.calls import (
    NO_END,
    Call,
    Caller,
    Item,
    Outcome,
    Run,
    Skipped,
    Usage,
    Value,
    main_model,
)
from ecp_tools.importing.readers import Assembler
from ecp_tools.importing.values import NS_PER_MS, digest_of_parts, record_id, salted
from ecp_tools.model.actions import RunOutcome
from ecp_tools.protocol.actions import MODEL_CALL, TOOL_CALL

_KNOWN_TO_RECORD_RESPONSES = (0, 177)
_SUCCESS = Outcome(has_finish_reason=True)  # a cut-off would have ended the turn
_TOTALS = "totals"
_MAX_FORKS = 99
_REVISIONS_FOR_A_CUT_OFF = 4  # more than all else that can be known of a call
_REVISIONS_PER_FORK = 10
_PAUSE_NS = 40 * NS_PER_MS  # longer than copying a line takes, and shorter than a model does
_SCRIPT_TOOLS = ("exec", "wait")
_UUID_LENGTH = 36


class Thread(Value, frozen=True, tag=True):
    """A conversation's first line. A fork repeats those of its ancestors."""

    id: str
    parent_id: str | None
    version: str | None
    chosen_agent: str | None
    is_subagent: bool = False
    provider: str = "openai"


class TurnStart(Value, frozen=True, tag=True):
    """The start of a turn. Older versions mark no turns."""

    turn_id: str
    root_turn_id: str | None
    """The turn of the main thread for which a sub-agent works."""


class Context(Value, frozen=True, tag=True):
    """The settings of the requests that follow."""

    model: str | None


class Input(Value, frozen=True, tag=True):
    """A message to the model."""

    digest: bytes | None


class Restart(Value, frozen=True, tag=True):
    """A token count with no usage yet, after which the totals begin again."""


class Output(Value, frozen=True, tag=True):
    """A message or the reasoning of the model."""

    digest: bytes | None


class ToolUse(Output, frozen=True):
    """The model's request to run a tool."""

    call_id: str
    name: str | None


class Response(Value, frozen=True, tag=True):
    """The usage of one response."""

    id: str
    model: str | None
    usage: Usage | None


class TokenCount(Value, frozen=True, tag=True):
    """The usage of the latest response, as older versions state it: again and again."""

    totals: tuple[int, ...]
    usage: Usage


class ToolStatus(Value, frozen=True, tag=True):
    """How a tool's run ended."""

    call_id: str
    failed: bool
    was_declined: bool


class ToolOutput(ToolStatus, frozen=True):
    """What a tool gave back."""

    digest: bytes | None


class TurnError(Value, frozen=True, tag=True):
    """The end of a turn whose last request did not succeed."""

    turn_id: str
    outcome: Outcome
    reason: str | None = None


class TurnEnd(Value, frozen=True, tag=True):
    """Any other end of a turn."""

    turn_id: str
    outcome: RunOutcome
    reason: str | None = None
    lacks_message: bool = False


Fact: TypeAlias = (Thread | TurnStart | Context | Input | Restart | Output | ToolUse) | (
    Response | TokenCount | ToolStatus | ToolOutput | TurnError | TurnEnd
)
_ORDER_WITHIN_A_REQUEST = (
    *(Thread, Input, Context, Restart, Output, ToolUse),
    *(Response, TokenCount, ToolStatus, ToolOutput, TurnError, TurnEnd, TurnStart),
)


class Row(Value, frozen=True):
    """One line."""

    time_ns: int
    ordinal: int
    """Its position in the thread, or 0 in versions that do not state one."""
    fact: Fact
    line: int
    file_thread_id: str
    """The id in the name of its file, if that is still Codex's own."""
    item_id: str = ""
    """The salt of its content, until it is concealed. Older versions give most items none."""

    @property
    def id(self) -> tuple[int, int, type, str]:
        """Tell it from the other rows, as far as a rollout allows."""
        return self.time_ns, self.ordinal, type(self.fact), getattr(self.fact, "call_id", "")


_RANKS = {kind: rank for rank, kind in enumerate(_ORDER_WITHIN_A_REQUEST)}


class _Lineage(NamedTuple):
    """Where a thread comes from. A fork copies its ancestors' lines, and gives them new times."""

    root_id: str
    """Part of every key, so that a copy has the key of its original."""
    forks: int
    copied_until_ns: int
    """The time of the last line that it has copied."""


class _Question(NamedTuple):
    """The latest input to the model: a message, or a tool's output."""

    time_ns: int
    digest: bytes | None


@dataclass(slots=True)
class _Answer:
    """The output of a response whose usage has not come yet."""

    asked: _Question | None
    digests: list[bytes] = field(default_factory=list)
    end_ns: int = 0


@dataclass(slots=True)
class _Turn:
    """The latest turn."""

    id: str
    run_key: str | None
    start_ns: int
    calls: list[Call] = field(default_factory=list)
    has_ended: bool = False


class _Conversation:
    """The state of a thread, as of the rows that it has taken."""

    def __init__(self, thread: Thread, lineage: _Lineage) -> None:
        self.found: list[Item | Skipped] = []
        self._thread, self._lineage = thread, lineage
        self._caller = Caller(
            chosen_agent=thread.chosen_agent,
            service="codex",
            service_version=thread.version,
            session_id=thread.id or None,
        )
        self._source = f"codex {thread.version or ''}".strip()
        forks_left = max(0, _MAX_FORKS - lineage.forks)
        self._originality = _REVISIONS_PER_FORK * forks_left if thread.version else 0
        self._records_responses = _records_responses(thread)
        self._turn: _Turn | None = None
        self._context_ns = 0
        self._failed_within_script = False
        self._model: str | None = None
        self._asked: _Question | None = None
        self._answer: _Answer | None = None
        self._response: Call | None = None
        """The latest one, which the end of its turn may yet show to be cut off."""
        self._uses: dict[str, tuple[int, ToolUse]] = {}
        self._statuses: dict[str, ToolStatus] = {}
        self._totals_seen_at: dict[tuple[int, ...], int] = {}
        self._restarts = (0, 0)
        """The times of the last two, since the last may share a millisecond with a count."""
        self._keys: Counter[str] = Counter()

    def take(self, row: Row) -> None:
        """Move on by one row."""
        match row.fact:
            case Context(model):
                self._model, self._context_ns = model or self._model, row.time_ns
                self._drop_answer()
            case Input(digest):
                self._drop_answer()
                self._close_response()
                self._asked = _Question(row.time_ns, digest)
            case Restart():
                self._restarts = (max(t for t in self._restarts if t < row.time_ns), row.time_ns)
            case Output() as output:
                self._take_output(output, row.time_ns)
            case Response(response_id, model, usage):
                self._records_responses = True
                call = self._model_call(f"response {response_id}", row.time_ns, usage)
                self._response = replace(
                    call,
                    requested_model=model or self._model,
                    response_model=model,
                    response_id=response_id or None,
                )
            case TokenCount() as count:
                self._take_count(count, row)
            case ToolOutput() as output:
                self._add_tool_call(output, row.time_ns)
            case ToolStatus() as status:
                self._take_status(status)
            case TurnStart() | TurnError() | TurnEnd() as mark:
                self._take_mark(mark, row.time_ns)

    def finish(self) -> None:
        """Account for what is still going on."""
        self._close_response()
        self._drop_answer()
        self.found += [Skipped.UNFINISHED_CALL] * len(self._uses)
        self._drop_turn(may_go_on=True)

    def _take_mark(self, mark: TurnStart | TurnError | TurnEnd, time_ns: int) -> None:
        if isinstance(mark, TurnStart):
            self._start_turn(mark, time_ns)
        elif isinstance(mark, TurnError):
            self._take_error(mark, time_ns)
            self._end_turn(TurnEnd(mark.turn_id, RunOutcome.FAILED, mark.reason), time_ns)
        else:
            self._end_turn(mark, time_ns)

    def _start_turn(self, start: TurnStart, time_ns: int) -> None:
        self._close_response()
        self._drop_turn(may_go_on=False)
        run_id = start.root_turn_id if self._thread.is_subagent else start.turn_id
        # A sub-agent may not know the root of its lineage, and a UUID needs none.
        scope = "" if len(start.turn_id) >= _UUID_LENGTH else self._lineage.root_id
        self._turn = _Turn(start.turn_id, run_id and f"codex {scope} run {run_id}", time_ns)
        self._failed_within_script = False

    def _end_turn(self, end: TurnEnd, time_ns: int) -> None:
        turn = self._turn
        if not turn or turn.has_ended or end.turn_id not in ("", turn.id):
            return
        self._close_response()
        turn.has_ended = True
        if end.lacks_message and self._asked and not self._records_responses:
            # These versions do not log the error that ended the turn.
            end = replace(end, outcome=RunOutcome.FAILED, reason="no_answer")
        # A command that a person runs is a turn too, but asks no model.
        if turn.calls or self._context_ns >= turn.start_ns or not end.lacks_message:
            self._add_run(turn, end, time_ns)

    def _drop_turn(self, *, may_go_on: bool) -> None:
        """Codex logs an interruption, so a turn without an end has lost its process."""
        if (turn := self._turn) and not turn.has_ended:
            end = TurnEnd(turn.id, RunOutcome.FAILED, NO_END)
            self._add_run(turn, end, None, lacks_end=may_go_on)

    def _add_run(
        self, turn: _Turn, end: TurnEnd, end_ns: int | None, *, lacks_end: bool = False
    ) -> None:
        is_own = not (self._thread.is_subagent or self._is_copied(end_ns or turn.start_ns))
        if turn.run_key and is_own:
            run = Run(
                key=turn.run_key,
                revision=0 if lacks_end else self._originality + bool(end_ns),
                start_ns=turn.start_ns,
                end_ns=end_ns,
                source=self._source,
                caller=self._caller,
                outcome=end.outcome,
                reason=end.reason,
                model=main_model(turn.calls) or self._model,
                lacks_end=lacks_end,
            )
            self.found.append(run)

    def _take_status(self, status: ToolStatus) -> None:
        """A command within a script has an id of its own, which no line ties to the script."""
        self._statuses[status.call_id] = status
        is_known = status.call_id in self._uses or f"tool {status.call_id}" in self._keys
        self._failed_within_script |= not is_known and not status.was_declined

    def _take_output(self, output: Output, time_ns: int) -> None:
        self._answer = answer = self._answer or _Answer(self._asked)
        answer.digests += [] if output.digest is None else [output.digest]
        answer.end_ns = time_ns
        self._close_response()
        if isinstance(output, ToolUse):
            if output.call_id in self._uses:
                self.found.append(Skipped.UNFINISHED_CALL)
            self._uses[output.call_id] = (time_ns, output)

    def _take_count(self, count: TokenCount, row: Row) -> None:
        """Totals that were seen before are a repeat, unless they have begun again since."""
        time_ns, seen_at = row.time_ns, self._totals_seen_at.get(count.totals)
        self._totals_seen_at[count.totals] = time_ns
        is_new = seen_at is None or any(seen_at < each < time_ns for each in self._restarts)
        # The end of a newer version's rollout may begin between a response and its count.
        is_stray = bool(row.ordinal) and not self._caller.service_version and not self._answer
        if is_new and not is_stray and not self._records_responses:
            self._response = self._model_call(f"{_TOTALS} {count.totals}", time_ns, count.usage)
        else:
            self.found.append(Skipped.OTHER_LINE)

    def _take_error(self, error: TurnError, time_ns: int) -> None:
        if error.outcome.cut_off and (call := self._response):
            revision = call.revision + _REVISIONS_FOR_A_CUT_OFF
            self._response = replace(call, outcome=error.outcome, revision=revision)
        elif error.outcome.failed or self._answer:
            self._response = self._model_call(f"turn {error.turn_id}", time_ns, None, error.outcome)
        else:  # the response that was cut off is in an earlier part of the log
            self.found.append(Skipped.OTHER_LINE)

    def _model_call(
        self, name: str, time_ns: int, usage: Usage | None, outcome: Outcome = _SUCCESS
    ) -> Call:
        answer, self._answer = self._answer or _Answer(self._asked), None
        start_ns, in_digest = answer.asked or (time_ns, None)
        # Some versions state the usage only when the tools have run.
        end_ns = time_ns if self._asked is answer.asked else answer.end_ns
        self._close_response()
        if self._asked is answer.asked:
            self._asked = None
        return replace(
            self._call(MODEL_CALL, name, known=bool(answer.asked) + bool(answer.digests)),
            start_ns=start_ns,
            end_ns=end_ns if answer.asked else None,
            outcome=outcome,
            hides_failures=name.startswith(_TOTALS),
            requested_model=self._model,
            usage=usage,
            in_digest=in_digest,
            out_digest=digest_of_parts(answer.digests),
        )

    def _add_tool_call(self, output: ToolOutput, time_ns: int) -> None:
        start_ns, use = self._uses.pop(output.call_id, (time_ns, None))
        status = self._statuses.pop(output.call_id, output)
        self._close_response()
        self._asked = _Question(time_ns, output.digest)
        failed = output.failed or status.failed
        if use and use.name in _SCRIPT_TOOLS:
            failed, self._failed_within_script = failed or self._failed_within_script, False
        if output.was_declined or status.was_declined:
            self._keys.setdefault(f"tool {output.call_id}", 0)  # its status may yet follow
            self.found.append(Skipped.DECLINED_TOOL)
            return
        call = replace(
            self._call(TOOL_CALL, f"tool {output.call_id}", known=bool(use)),
            start_ns=start_ns,
            end_ns=time_ns if use else None,
            outcome=Outcome(failed=failed),
            tool=use.name if use else None,
            in_digest=use.digest if use else None,
            out_digest=output.digest,
        )
        self._add(call)

    def _call(self, action: str, name: str, known: int) -> Call:
        """Begin a call. Some providers repeat their ids, so a key counts their occurrences."""
        self._keys[name] += 1
        turn = self._turn
        return Call(
            key=f"codex {self._lineage.root_id} {name} {self._keys[name]}",
            revision=self._originality + known + bool(self._model),
            action=action,
            source=self._source,
            caller=self._caller,
            provider=self._thread.provider,
            run_key=turn.run_key if turn else None,
        )

    def _add(self, call: Call) -> None:
        end_ns = call.end_ns or call.start_ns
        if self._turn:
            self._turn.calls.append(call)
        if self._is_copied(end_ns):
            self.found.append(Skipped.DUPLICATE)
        elif self._lineage.forks and end_ns - call.start_ns > _PAUSE_NS:
            # It took its time, so it is no copy, though a sibling may have the same token counts.
            self.found.append(replace(call, thread=self._thread.id))
        else:
            self.found.append(call)

    def _is_copied(self, time_ns: int) -> bool:
        return time_ns <= self._lineage.copied_until_ns

    def _close_response(self) -> None:
        if self._response:
            self._add(self._response)
            self._response = None

    def _drop_answer(self) -> None:
        if self._answer:
            self.found.append(Skipped.ANSWER_WITHOUT_USAGE)
            self._answer = None


def _concealed(row: Row, _thread_id: str) -> Row:
    """Salt a line's digest with the id of its item, and do not keep that."""
    if not isinstance(row.fact, Input | Output | ToolOutput):
        return replace(row, item_id="")
    fact = replace(row.fact, digest=salted(row.fact.digest, row.item_id))
    return replace(row, fact=fact, item_id=row.item_id and record_id(row.item_id))


def _assemble(rows: list[Row]) -> Iterator[Item | Skipped]:
    """Yield the calls and runs of a file. It has one thread, unless several files were joined."""
    for own_rows in _by_thread(rows):
        distinct = {_order(row): row for row in own_rows}
        if len(distinct) < len(own_rows):
            repeats = sum(map(_is_call, own_rows)) - sum(map(_is_call, distinct.values()))
            yield from [Skipped.DUPLICATE] * repeats
        ordered = [distinct[key] for key in sorted(distinct)]
        conversation = _Conversation(*_lineage(ordered))
        for row in ordered:
            conversation.take(row)
        conversation.finish()
        yield from conversation.found


def _by_thread(rows: list[Row]) -> list[list[Row]]:
    """Cut where a thread begins that is not the copy of an ancestor."""
    forked_at: dict[str, int] = {}
    for row in rows:
        if isinstance(row.fact, Thread) and (parent_id := row.fact.parent_id):
            forked_at[parent_id] = min(row.time_ns, forked_at.get(parent_id, row.time_ns))
    starts = {
        row.line: row.fact.id
        for row in rows
        if isinstance(row.fact, Thread)
        and row.time_ns < forked_at.get(row.fact.id, row.time_ns + 1)
    }
    if rows[0].file_thread_id or len(set(starts.values())) < 2:
        return [rows]
    threads, current = defaultdict(list), ""
    for row in sorted(rows, key=lambda row: row.line):
        current = starts.get(row.line, current)
        threads[current].append(row)
    return list(threads.values())


def _lineage(rows: list[Row]) -> tuple[Thread, _Lineage]:
    """Return the thread itself, which is the one that no other is forked from, and its descent."""
    threads = {row.fact.id: row.fact for row in reversed(rows) if isinstance(row.fact, Thread)}
    parent_ids = {thread.parent_id for thread in threads.values()}
    unknown = Thread(rows[0].file_thread_id, None, None, None)
    childless = (thread for thread in reversed(threads.values()) if thread.id not in parent_ids)
    own = threads.get(unknown.id) or next(childless, unknown)
    descent = [own.id]
    while (thread := threads.pop(descent[-1], None)) and thread.parent_id:
        descent.append(thread.parent_id)
    copied_until_ns = _end_of_copies(rows) if own.parent_id or own.is_subagent else 0
    return own, _Lineage(descent[-1], len(descent) - 1, copied_until_ns)


def _end_of_copies(rows: list[Row]) -> int:
    """Return the time of the first pause after a thread's start. Its copies are written at once."""
    starts = {row.fact.id: row.time_ns for row in reversed(rows) if isinstance(row.fact, Thread)}
    end_ns = max(starts.values())
    for row in rows:
        if row.time_ns - end_ns > _PAUSE_NS:
            break
        end_ns = max(end_ns, row.time_ns)
    return end_ns


def _records_responses(thread: Thread) -> bool:
    version = tuple(map(int, re.findall(r"[0-9]+", thread.version or "")[:2]))
    return version >= _KNOWN_TO_RECORD_RESPONSES


def _is_call(row: Row) -> bool:
    return isinstance(row.fact, Response | TokenCount | ToolOutput)


def _order(row: Row) -> tuple[int, int, int, tuple[int, ...], bytes]:
    """Order rows by what they say, and not by where they stand. Many share a millisecond."""
    fact = row.fact
    totals = fact.totals if isinstance(fact, TokenCount) else ()
    return row.time_ns, row.ordinal, _RANKS[type(fact)], totals, msgspec.msgpack.encode(fact)


ROLLOUTS = Assembler("codex", msgspec.json.Decoder(list[Row]).decode, _assemble, _concealed)
