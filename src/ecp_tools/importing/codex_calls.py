"""Makes calls of the rows of a Codex rollout: finds its threads, and follows each in order."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from ecp_tools.importing.calls import Call, Caller, Outcome, Skipped, Usage, Value
from ecp_tools.importing.readers import Assembler
from ecp_tools.importing.values import digest_of_parts
from ecp_tools.protocol.actions import MODEL_CALL, TOOL_CALL

_KNOWN_TO_RECORD_RESPONSES = (0, 177)
_SUCCESS = Outcome(has_finish_reason=True)  # a cut-off would have ended the turn
_TOTALS = "totals"
_MAX_FORKS = 99
_REVISIONS_FOR_A_CUT_OFF = 4  # more than all else that can be known of a call
_REVISIONS_PER_FORK = 10


class Thread(Value, frozen=True, tag=True):
    """A conversation's first line. A fork repeats those of its ancestors."""

    id: str
    parent_id: str | None
    version: str | None
    chosen_agent: str | None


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


Fact: TypeAlias = (Thread | Context | Input | Restart | Output | ToolUse) | (
    Response | TokenCount | ToolStatus | ToolOutput | TurnError
)
_ORDER_WITHIN_A_REQUEST = (
    *(Thread, Input, Context, Restart, Output, ToolUse),
    *(Response, TokenCount, ToolStatus, ToolOutput, TurnError),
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

    @property
    def id(self) -> tuple[int, int, type]:
        """Tell it from the other rows, as far as a rollout allows."""
        return self.time_ns, self.ordinal, type(self.fact)


_RANKS = {kind: rank for rank, kind in enumerate(_ORDER_WITHIN_A_REQUEST)}


class _Lineage(NamedTuple):
    """Where a thread comes from. A fork copies its ancestors' lines, and gives them new times."""

    root_id: str
    """Part of every key, so that a copy has the key of its original."""
    forks: int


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


class _Conversation:
    """The state of a thread, as of the rows that it has taken."""

    def __init__(self, caller: Caller, lineage: _Lineage, records_responses: bool) -> None:
        self.found: list[Call | Skipped] = []
        self._caller, self._lineage = caller, lineage
        self._records_responses = records_responses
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
                self._model = model or self._model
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
                self._add_response(f"response {response_id}", row.time_ns, model, usage)
            case TokenCount() as count:
                self._take_count(count, row)
            case ToolOutput() as output:
                self._add_tool_call(output, row.time_ns)
            case ToolStatus() as status:
                self._statuses[status.call_id] = status
            case TurnError() as error:
                self._take_error(error, row.time_ns)

    def finish(self) -> None:
        """Account for what is still going on."""
        self._close_response()
        self._drop_answer()
        self.found += [Skipped.UNFINISHED_CALL] * len(self._uses)

    def _take_output(self, output: Output, time_ns: int) -> None:
        self._answer = answer = self._answer or _Answer(self._asked)
        answer.digests += [output.digest] if output.digest else []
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
            self._add_response(f"{_TOTALS} {count.totals}", time_ns, None, count.usage)
        else:
            self.found.append(Skipped.OTHER_LINE)

    def _take_error(self, error: TurnError, time_ns: int) -> None:
        if error.outcome.cut_off and (call := self._response):
            revision = call.revision + _REVISIONS_FOR_A_CUT_OFF
            self._response = replace(call, outcome=error.outcome, revision=revision)
        elif error.outcome.failed or self._answer:
            self._add_response(f"turn {error.turn_id}", time_ns, None, None, error.outcome)
        else:  # the response that was cut off is in an earlier part of the log
            self.found.append(Skipped.OTHER_LINE)

    def _add_response(
        self,
        name: str,
        time_ns: int,
        model: str | None,
        usage: Usage | None,
        outcome: Outcome = _SUCCESS,
    ) -> None:
        answer, self._answer = self._answer or _Answer(self._asked), None
        start_ns, in_digest = answer.asked or (time_ns, None)
        # Some versions state the usage only when the tools have run.
        end_ns = time_ns if self._asked is answer.asked else answer.end_ns
        call = self._call(MODEL_CALL, name, known=bool(answer.asked) + bool(answer.digests))
        self._close_response()
        self._response = replace(
            call,
            start_ns=start_ns,
            end_ns=end_ns if answer.asked else None,
            outcome=outcome,
            hides_failures=name.startswith(_TOTALS),
            requested_model=model or self._model,
            usage=usage,
            in_digest=in_digest,
            out_digest=digest_of_parts(answer.digests),
        )
        if self._asked is answer.asked:
            self._asked = None

    def _add_tool_call(self, output: ToolOutput, time_ns: int) -> None:
        start_ns, use = self._uses.pop(output.call_id, (time_ns, None))
        status = self._statuses.pop(output.call_id, output)
        self._close_response()
        self._asked = _Question(time_ns, output.digest)
        if output.was_declined or status.was_declined:
            self.found.append(Skipped.DECLINED_TOOL)
            return
        call = replace(
            self._call(TOOL_CALL, f"tool {output.call_id}", known=bool(use)),
            start_ns=start_ns,
            end_ns=time_ns if use else None,
            outcome=Outcome(failed=output.failed or status.failed),
            tool=use.name if use else None,
            in_digest=use.digest if use else None,
            out_digest=output.digest,
        )
        self.found.append(call)

    def _call(self, action: str, name: str, known: int) -> Call:
        """Begin a call. Some providers repeat their ids, so a key counts their occurrences."""
        self._keys[name] += 1
        root_id, forks = self._lineage
        version = self._caller.service_version
        originality = _REVISIONS_PER_FORK * max(0, _MAX_FORKS - forks) if version else 0
        return Call(
            key=f"codex {root_id} {name} {self._keys[name]}",
            revision=originality + known + bool(self._model),
            action=action,
            source=f"codex {version or ''}".strip(),
            caller=self._caller,
            provider="openai",
        )

    def _close_response(self) -> None:
        if self._response:
            self.found.append(self._response)
            self._response = None

    def _drop_answer(self) -> None:
        if self._answer:
            self.found.append(Skipped.ANSWER_WITHOUT_USAGE)
            self._answer = None


def _assemble(rows: list[Row]) -> Iterator[Call | Skipped]:
    """Yield the calls of a file. It has one thread, unless several files were joined."""
    for own_rows in _by_thread(rows):
        distinct = {_order(row): row for row in own_rows}
        repeats = sum(map(_is_call, own_rows)) - sum(map(_is_call, distinct.values()))
        yield from [Skipped.DUPLICATE] * repeats
        ordered = [distinct[key] for key in sorted(distinct)]
        thread, lineage = _lineage(ordered)
        caller = Caller(
            chosen_agent=thread.chosen_agent,
            service="codex",
            service_version=thread.version,
            session_id=thread.id or None,
        )
        yield from _calls_of(ordered, caller, lineage, _records_responses(thread))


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
    return own, _Lineage(root_id=descent[-1], forks=len(descent) - 1)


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


def _calls_of(
    rows: list[Row], caller: Caller, lineage: _Lineage, records_responses: bool
) -> Iterator[Call | Skipped]:
    """Yield the calls of a thread whose rows are in order."""
    thread = _Conversation(caller, lineage, records_responses)
    for row in rows:
        thread.take(row)
    thread.finish()
    yield from thread.found


ROLLOUTS = Assembler("codex", msgspec.json.Decoder(list[Row]).decode, _assemble)
