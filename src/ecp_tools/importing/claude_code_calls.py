"""Makes calls of the rows of one Claude Code session or sub-agent. Each names the one before."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from operator import or_

import msgspec
from msgspec.structs import replace

from ecp_tools.importing.calls import Call, Caller, Outcome, Skipped, Usage, Value
from ecp_tools.importing.readers import Assembler
from ecp_tools.importing.values import digest_of_parts
from ecp_tools.protocol.actions import TOOL_CALL

_MAX_LEAD_UP = 1000  # rows between a call and its input; only a loop has more
_ANTHROPIC_TOOL_ID = "toolu_"
_REVISIONS_PER_TOKEN = 1000


class Row(Value, frozen=True, tag=True):
    """A line that is only a link between others, such as an attachment."""

    uuid: str
    parent: str | None
    time_ns: int

    @property
    def id(self) -> str:
        """Tell it from the other rows."""
        return self.uuid


class Prompt(Row, frozen=True):
    """What a person, or the agent that started this one, has asked."""

    digest: bytes | None
    session_id: str | None
    is_warmup: bool


class ToolUse(Value, frozen=True):
    """A model's request to run a tool."""

    id: str
    name: str | None
    digest: bytes | None


class ToolResult(Value, frozen=True):
    """What a tool gave back."""

    tool_use_id: str
    digest: bytes | None
    failed: bool
    was_declined: bool


class Results(Row, frozen=True):
    """A line that hands results to the model."""

    digest: bytes | None
    caller: Caller
    results: list[ToolResult]


class Answer(Row, frozen=True):
    """One content block of a model's message, with the usage as it then stood."""

    message_key: str
    block_index: int
    digest: bytes | None
    caller: Caller
    original_session_id: str | None
    """Stated on the lines that a fork has copied, from version 2.1."""
    requested_model: str | None
    response_model: str | None
    usage: Usage | None
    cost_usd: float | None
    outcome: Outcome
    tool_uses: list[ToolUse]


class Failure(Row, frozen=True):
    """The message that Claude Code makes up when a call has failed."""

    caller: Caller
    original_session_id: str | None
    provider_failed: bool
    explains_cut_off: bool


class Retry(Row, frozen=True):
    """A failed attempt, after which the request is sent again."""


class Request(Value, frozen=True, tag=True):
    """A request as it was sent. Nothing else names the model of a call that failed."""

    time_ns: int
    model: str

    @property
    def id(self) -> int:
        """Tell it from the other rows."""
        return self.time_ns


class _Transcript:
    """The rows of one session or sub-agent, each once."""

    def __init__(self, entries: list[Row | Request]) -> None:
        self.rows: dict[str, Row] = {}
        self.copies: Counter[str] = Counter()
        for row in (each for each in entries if isinstance(each, Row)):
            if (known := self.rows.setdefault(row.uuid, row)) is not row:
                self.copies[row.uuid] += 1
                if row != known:
                    self.rows[row.uuid] = max(known, row, key=_fullness)
        self._requests = sorted((e.time_ns, e.model) for e in entries if isinstance(e, Request))
        self._prompts: dict[str, Prompt | None] = {}

    def lead_up(self, row: Row) -> list[Row]:
        """Return the rows before a call, latest first, back to the message that it follows."""
        rows = []
        for earlier in islice(self._before(row), _MAX_LEAD_UP):
            rows.append(earlier)
            if type(earlier) not in (Row, Retry):
                break
        return rows

    def prompt_of(self, row: Row) -> Prompt | None:
        """Return the prompt that began a row's turn."""
        passed, prompt = {row.uuid}, None
        for earlier in self._before(row):
            if isinstance(earlier, Prompt) or earlier.uuid in self._prompts:
                prompt = earlier if isinstance(earlier, Prompt) else self._prompts[earlier.uuid]
                break
            if earlier.uuid in passed:
                break
            passed.add(earlier.uuid)
        self._prompts.update(dict.fromkeys(passed, prompt))
        return prompt

    def requested_model(self, start_ns: int, end_ns: int) -> str | None:
        """Return the model of the last request that was sent in a period."""
        position = bisect_right(self._requests, end_ns, key=lambda request: request[0])
        time_ns, model = self._requests[position - 1] if position else (0, None)
        return model if time_ns >= start_ns else None

    def _before(self, row: Row) -> Iterator[Row]:
        while row.parent in self.rows:
            row = self.rows[row.parent]
            yield row


def _assemble(entries: list[Row | Request]) -> Iterator[Call | Skipped]:
    """Yield a call for each message, failure and tool result, or the reason why there is none."""
    transcript = _Transcript(entries)
    rows = transcript.rows.values()
    messages = defaultdict(list)
    for row in rows:
        if isinstance(row, Answer):
            messages[row.message_key].append(row)
    for answers in messages.values():
        answers.sort(key=lambda answer: (answer.time_ns, answer.block_index, answer.uuid))
        yield from _model_call(answers, transcript)
    for row in rows:
        if isinstance(row, Failure):
            yield from _failed_call(row, transcript)
    yield from _tool_calls(transcript)
    continued = {row.parent for row in rows if isinstance(row, Answer | Failure | Retry)}
    for row in rows:
        if isinstance(row, Retry) and row.uuid not in continued:
            yield Skipped.UNFINISHED_CALL


def _model_call(answers: list[Answer], transcript: _Transcript) -> Iterator[Call | Skipped]:
    uuids = {answer.uuid for answer in answers}
    first = next((answer for answer in answers if answer.parent not in uuids), answers[0])
    # While a message streams in, its lines may have a placeholder for the output tokens.
    last = max(reversed(answers), key=_tokens_out)
    call = _begun(first, transcript)
    outcome = reduce(or_, (answer.outcome for answer in answers), call.outcome)
    progress = _tokens_out(last) + outcome.has_finish_reason
    call = replace(
        call,
        key=f"claude-code message {first.message_key}",
        revision=call.revision + len(answers) + _REVISIONS_PER_TOKEN * progress,
        end_ns=answers[-1].time_ns if call.end_ns else None,
        outcome=outcome,
        requested_model=last.requested_model,
        response_model=last.response_model,
        usage=last.usage,
        cost_usd=last.cost_usd,
        out_digest=digest_of_parts([answer.digest for answer in answers if answer.digest]),
    )
    yield from _counted(call, first, transcript)


def _failed_call(failure: Failure, transcript: _Transcript) -> Iterator[Call | Skipped]:
    parent = transcript.rows.get(failure.parent or "")
    if failure.explains_cut_off or (isinstance(parent, Answer) and parent.outcome.cut_off):
        yield Skipped.OTHER_LINE
        return
    call = _begun(failure, transcript)
    model = transcript.requested_model(call.start_ns, failure.time_ns)
    call = replace(
        call,
        key=f"claude-code failure {failure.uuid}",
        revision=call.revision + bool(model),
        outcome=Outcome(failed=True, provider_failed=failure.provider_failed),
        requested_model=model,
    )
    yield from _counted(call, failure, transcript)


def _begun(first: Answer | Failure, transcript: _Transcript) -> Call:
    """Describe a model call as far as the rows before it do. It began when they ended."""
    lead_up = transcript.lead_up(first)
    retried = any(isinstance(row, Retry) for row in lead_up)
    times = [r.time_ns for r in lead_up if not isinstance(r, Retry) and r.time_ns <= first.time_ns]
    given = lead_up[-1] if lead_up else None
    in_digest = given.digest if isinstance(given, Prompt | Results) else None
    return replace(
        _made_by(first, transcript),
        revision=retried + bool(times) + bool(in_digest) + bool(transcript.prompt_of(first)),
        start_ns=max(times, default=first.time_ns),
        end_ns=first.time_ns if times else None,
        outcome=Outcome(retried=retried),
        in_digest=in_digest,
    )


def _made_by(row: Answer | Failure | Results, transcript: _Transcript) -> Call:
    """Say who made a call. One that a fork has copied stays in the session that made it."""
    prompt = transcript.prompt_of(row)
    original = None if isinstance(row, Results) else row.original_session_id
    session_id = original or (prompt and prompt.session_id) or row.caller.session_id
    return Call(
        source=f"claude-code {row.caller.service_version or ''}".strip(),
        caller=Caller(session_id=session_id).filled_from(row.caller),
        provider="anthropic",
        is_copy=session_id != row.caller.session_id,
    )


def _tool_calls(transcript: _Transcript) -> Iterator[Call | Skipped]:
    """Pair each result with the latest use of its id. Some gateways give all uses the same."""
    rows = [row for row in transcript.rows.values() if isinstance(row, Answer | Results)]
    rows.sort(key=lambda row: (row.time_ns, isinstance(row, Results), row.uuid))
    uses: dict[str, tuple[ToolUse, Answer]] = {}
    for row in rows:
        if isinstance(row, Answer):
            yield from (Skipped.UNFINISHED_CALL for use in row.tool_uses if use.id in uses)
            uses |= {use.id: (use, row) for use in row.tool_uses}
            continue
        for result in row.results:
            if result.was_declined:
                uses.pop(result.tool_use_id, None)
                yield Skipped.DECLINED_TOOL
            else:
                call = _tool_call(result, row, uses.pop(result.tool_use_id, None), transcript)
                yield from _counted(call, row, transcript)
    yield from (Skipped.UNFINISHED_CALL for _ in uses)


def _tool_call(
    result: ToolResult, row: Results, asked: tuple[ToolUse, Answer] | None, transcript: _Transcript
) -> Call:
    use, answer = asked or (None, None)
    is_id_unique = result.tool_use_id.startswith(_ANTHROPIC_TOOL_ID)
    return replace(
        _made_by(answer or row, transcript),
        key=f"claude-code tool {result.tool_use_id} {'' if is_id_unique else row.uuid}",
        revision=2 * bool(asked) + bool(transcript.prompt_of(row)),
        action=TOOL_CALL,
        start_ns=(answer or row).time_ns,
        end_ns=row.time_ns if asked else None,
        outcome=Outcome(failed=result.failed),
        tool=use.name if use else None,
        in_digest=use.digest if use else None,
        out_digest=result.digest,
    )


def _counted(call: Call, row: Row, transcript: _Transcript) -> Iterator[Call | Skipped]:
    """Yield a call, unless Claude Code made it to warm its cache, and each repeat of it."""
    prompt = transcript.prompt_of(row)
    yield Skipped.WARMUP if prompt and prompt.is_warmup else call
    yield from [Skipped.DUPLICATE] * transcript.copies[row.uuid]


def _tokens_out(row: Row) -> int:
    return (row.usage.tokens_out or 0) if isinstance(row, Answer) and row.usage else 0


def _fullness(row: Row) -> tuple[int, bool, bytes]:
    """Rank two lines with one uuid, in a way that does not depend on their order."""
    has_stopped = isinstance(row, Answer) and row.outcome.has_finish_reason
    return _tokens_out(row), has_stopped, row.tie_breaker()


_Entries = list[Row | Prompt | Results | Answer | Failure | Retry | Request]
TRANSCRIPTS = Assembler("claude-code", msgspec.json.Decoder(_Entries).decode, _assemble)
