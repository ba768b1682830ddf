"""Makes calls and runs of the rows of one Claude Code session. Each names the one before."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from operator import or_
from typing import TypeAlias

import msgspec
from msgspec.structs import replace

from ecp_tools.importing.calls import (
    CUT_OFF,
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
from ecp_tools.importing.readers import Assembler, distinct
from ecp_tools.importing.values import digest_of_parts, record_id, salted
from ecp_tools.model.actions import USAGE, RunOutcome
from ecp_tools.protocol.actions import TOOL_CALL

_MAX_LEAD_UP = 1000  # rows between a call and its input; only a loop has more
_ANTHROPIC_TOOL_ID = "toolu_"
_REVISIONS_PER_TOKEN = 1000
_may_warm_up = re.compile(r"2\.0\.\d+|2\.1\.[12]?\d").fullmatch


class Row(Value, frozen=True, tag=True):
    """A line that is only a link between others, such as an attachment."""

    uuid: str
    parent: str | None
    time_ns: int

    @property
    def id(self) -> str:
        """Tell it from the other rows."""
        return self.uuid


class Message(Row, frozen=True, kw_only=True):
    """A line of a conversation."""

    subagent: str | None = None
    """The id of the sub-agent whose conversation it is."""
    key: str = ""
    """That of its model call, if it is an answer or a failure."""


class Prompt(Message, frozen=True):
    """What a person, or the agent that started this one, has asked."""

    digest: bytes | None
    session_id: str | None
    is_warmup: bool
    begins_turn: bool = False


class Interruption(Prompt, frozen=True):
    """The note that a person has stopped the turn."""

    caller: Caller = Caller()


class TurnEnd(Row, frozen=True):
    """A line that says that the turn is over. Most turns have none."""

    limit: str | None = None
    """The limit that ended it."""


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
    key: str = ""
    """That of its call."""


class Results(Message, frozen=True):
    """A line that hands results to the model."""

    digest: bytes | None
    """That of all its results, once they are salted."""
    caller: Caller
    results: list[ToolResult]
    ends_turn: bool = False
    """Whether a tool has taken the turn's answer, as for structured output."""


class ExtraUsage(Value, frozen=True):
    """Tokens that a message's own counts leave out, such as those of an advisor."""

    model: str | None
    usage: Usage


class Answer(Message, frozen=True):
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
    ends_turn: bool = False
    tier: str | None = None
    extra_usage: tuple[ExtraUsage, ...] = ()

    @property
    def message_id(self) -> str:
        """Return the id that the provider gave its message."""
        return self.message_key.rpartition(" ")[0]


class Failure(Message, frozen=True):
    """The message that Claude Code makes up when a call has failed."""

    caller: Caller
    original_session_id: str | None
    provider_failed: bool
    explains_cut_off: bool
    reason: str | None = None


class Retry(Row, frozen=True):
    """A failed attempt, after which the request is sent again."""


class Request(Value, frozen=True, tag=True):
    """A request as it was sent. Nothing else names the model of a call that failed."""

    time_ns: int
    model: str
    subagent: str | None = None

    @property
    def id(self) -> int:
        """Tell it from the other rows."""
        return self.time_ns


_Step: TypeAlias = Answer | Results | Failure | Interruption | TurnEnd
"""The rows that tell how far a turn has come."""


def _concealed(row: Row | Request, _session_id: str) -> Row | Request:
    """Salt a line's digests with its uuid, and keep neither that nor its parent's."""
    if isinstance(row, Request):
        return row
    uuid = row.uuid
    row = replace(row, uuid=record_id(uuid), parent=row.parent and record_id(row.parent))
    match row:
        case Prompt():
            return replace(row, digest=salted(row.digest, uuid))
        case Failure():
            return replace(row, key=record_id(f"claude-code failure {uuid}"))
        case Results():
            results = [_concealed_result(result, uuid) for result in row.results]
            digest = digest_of_parts([each.digest for each in results if each.digest])
            return replace(row, digest=digest, results=results)
        case Answer():
            return replace(
                row,
                key=record_id(f"claude-code message {row.message_key}"),
                message_key="" if row.message_id == uuid else row.message_key,
                digest=salted(row.digest, uuid),
                tool_uses=[replace(use, digest=salted(use.digest, uuid)) for use in row.tool_uses],
            )
    return row


def _concealed_result(result: ToolResult, uuid: str) -> ToolResult:
    is_id_unique = result.tool_use_id.startswith(_ANTHROPIC_TOOL_ID)
    key = record_id(f"claude-code tool {result.tool_use_id} {'' if is_id_unique else uuid}")
    return replace(result, key=key, digest=salted(result.digest, uuid))


class _Transcript:
    """The rows of one session and its sub-agents, each once."""

    def __init__(self, entries: list[Row | Request]) -> None:
        self.rows, repeats = distinct((row for row in entries if isinstance(row, Row)), _fullness)
        self.copies = Counter(row.uuid for row in repeats)
        self._requests = sorted(
            (e.subagent or "", e.time_ns, e.model) for e in entries if isinstance(e, Request)
        )
        prompts = (row for row in self.rows.values() if isinstance(row, Prompt))
        self.turns = sorted((each for each in prompts if each.begins_turn), key=_order)
        """The prompt that began each."""
        self._tool_users = {row.subagent for row in self.rows.values() if isinstance(row, Results)}
        self._prompts: dict[str, Prompt | None] = {}

    def lead_up(self, row: Row) -> list[Row]:
        """Return the rows before a call, latest first, back to the message that it follows."""
        rows = []
        for earlier in islice(self._before(row), _MAX_LEAD_UP):
            rows.append(earlier)
            if type(earlier) not in (Row, Retry, TurnEnd):
                break
        return rows

    def prompt_of(self, row: Row) -> Prompt | None:
        """Return the latest prompt before a row."""
        if row.uuid in self._prompts:
            return self._prompts[row.uuid]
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

    def turn_of(self, row: Row) -> Prompt | None:
        """Return the prompt that began a row's turn.

        No link leads there from a sub-agent or across a compaction, so then the time decides.
        """
        prompt = self.prompt_of(row)
        if prompt and prompt.begins_turn:
            return prompt
        position = bisect_right(self.turns, (prompt or row).time_ns, key=lambda turn: turn.time_ns)
        return self.turns[position - 1] if position else None

    def is_warmup(self, row: Answer | Failure | Results) -> bool:
        """Say whether Claude Code made a call only to warm its cache.

        On a resume, it writes such a call's prompt before it takes the session's id again.
        """
        if prompt := self.prompt_of(row):
            return prompt.is_warmup
        is_lone = row.subagent and row.parent and row.subagent not in self._tool_users
        return bool(is_lone and _may_warm_up(row.caller.service_version or ""))

    def requested_model(self, failure: Failure, start_ns: int) -> str | None:
        """Return the model of the last request that was sent between a time and a failure."""
        agent = failure.subagent or ""
        position = bisect_right(self._requests, (agent, failure.time_ns), key=lambda r: r[:2])
        request = self._requests[position - 1] if position else None
        return request[2] if request and request[:2] >= (agent, start_ns) else None

    def _before(self, row: Row) -> Iterator[Row]:
        while row.parent in self.rows:
            row = self.rows[row.parent]
            yield row


def _assemble(entries: list[Row | Request]) -> Iterator[Item | Skipped]:
    """Yield a session's calls, and a run for each turn."""
    transcript = _Transcript(entries)
    calls: dict[str | None, list[Call]] = defaultdict(list)
    for found in _calls(transcript):
        yield found
        if isinstance(found, Call):
            calls[found.run_key].append(found)
    steps: dict[str, list[_Step]] = defaultdict(list)
    for row in transcript.rows.values():
        if isinstance(row, _Step) and not _subagent(row) and (turn := transcript.turn_of(row)):
            steps[turn.uuid].append(row)
    for turn in transcript.turns:
        if run := _run(turn, steps[turn.uuid], calls[_run_key(turn)], transcript):
            yield run


def _run(
    turn: Prompt, steps: list[_Step], calls: list[Call], transcript: _Transcript
) -> Run | None:
    """Describe a turn, unless it was a command that asked no model."""
    ends = [step for step in steps if isinstance(step, TurnEnd)]
    messages = sorted((step for step in steps if not isinstance(step, TurnEnd)), key=_order)
    if not messages:
        return None
    last, is_followed = messages[-1], turn is not transcript.turns[-1]
    lacks_end = not (ends or is_followed or _ends_turn(last))
    outcome, reason = _ending(last, ends, is_followed=is_followed)
    made = _made_by(messages[0], transcript)
    return Run(
        key=_run_key(turn),
        revision=0 if lacks_end else len(steps) + sum(call.revision + 1 for call in calls),
        start_ns=turn.time_ns,
        end_ns=None if lacks_end else last.time_ns,
        source=made.source,
        caller=made.caller,
        is_copy=made.is_copy,
        outcome=outcome,
        reason=reason,
        model=main_model(calls),
        lacks_end=lacks_end,
    )


def _ends_turn(last: Message) -> bool:
    if isinstance(last, Answer):
        return last.ends_turn and not last.tool_uses
    return last.ends_turn if isinstance(last, Results) else True


def _ending(
    last: Message, ends: list[TurnEnd], *, is_followed: bool
) -> tuple[RunOutcome, str | None]:
    """Say how a turn ended, and why if it failed. Some versions write no stop reason."""
    if limits := [end.limit for end in ends if end.limit]:
        return RunOutcome.FAILED, min(limits)
    match last:
        case Interruption():
            return RunOutcome.CANCELLED, None
        case Failure():
            return RunOutcome.FAILED, CUT_OFF if last.explains_cut_off else last.reason
        case Answer(outcome=Outcome(cut_off=True)):
            return RunOutcome.FAILED, CUT_OFF
        case Answer(tool_uses=[]) if is_followed or not last.outcome.has_finish_reason:
            return RunOutcome.COMPLETED, None
    if ends or _ends_turn(last):
        return RunOutcome.COMPLETED, None
    # A prompt that is typed during a turn looks like one after a crash.
    return (RunOutcome.CANCELLED, None) if is_followed else (RunOutcome.FAILED, NO_END)


def _run_key(turn: Prompt) -> str:
    """A fork gives the prompts that it copies another `promptId`, but keeps their uuids."""
    return f"claude-code turn {turn.uuid}"


def _calls(transcript: _Transcript) -> Iterator[Call | Skipped]:
    """Yield a call for each message, failure and tool result, or the reason why there is none."""
    rows = transcript.rows.values()
    messages = defaultdict(list)
    for row in rows:
        if isinstance(row, Answer):
            messages[row.key].append(row)
    own = [row for row in rows if isinstance(row, Answer) and not row.subagent]
    of_session = {(row.message_id, row.usage, time) for row in own for time in (row.time_ns, None)}
    for answers in messages.values():
        answers.sort(key=lambda answer: (answer.time_ns, answer.block_index, answer.uuid))
        if all(answer.subagent and _gist(answer) in of_session for answer in answers):
            yield Skipped.DUPLICATE
        else:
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
        revision=call.revision + len(answers) + _REVISIONS_PER_TOKEN * progress,
        end_ns=answers[-1].time_ns if call.end_ns else None,
        outcome=outcome,
        requested_model=last.requested_model,
        response_model=last.response_model,
        usage=last.usage,
        cost_usd=last.cost_usd,
        out_digest=digest_of_parts([answer.digest for answer in answers if answer.digest]),
        response_id=first.message_id or None,
        tier=last.tier,
    )
    yield from _counted(call, first, transcript)
    for number, extra in enumerate(last.extra_usage):
        yield replace(
            call,
            key=f"{call.key} usage {number}",
            action=USAGE,
            requested_model=extra.model or call.model,
            response_model=extra.model or call.response_model,
            usage=extra.usage,
            cost_usd=None,
            tier=None if extra.model else call.tier,
        )


def _failed_call(failure: Failure, transcript: _Transcript) -> Iterator[Call | Skipped]:
    parent = transcript.rows.get(failure.parent or "")
    if failure.explains_cut_off or (isinstance(parent, Answer) and parent.outcome.cut_off):
        yield Skipped.OTHER_LINE
        return
    call = _begun(failure, transcript)
    model = transcript.requested_model(failure, call.start_ns)
    call = replace(
        call,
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
    call = _made_by(first, transcript)
    return replace(
        call,
        key=first.key,
        revision=call.revision + retried + bool(times) + bool(in_digest),
        start_ns=max(times, default=first.time_ns),
        end_ns=first.time_ns if times else None,
        outcome=Outcome(retried=retried),
        in_digest=in_digest,
    )


def _made_by(row: Answer | Failure | Results | Interruption, transcript: _Transcript) -> Call:
    """Say who made a call. One that a fork has copied stays in the session that made it."""
    prompt, turn = transcript.prompt_of(row), transcript.turn_of(row)
    original = row.original_session_id if isinstance(row, Answer | Failure) else None
    session_id = original or (prompt and prompt.session_id) or row.caller.session_id
    is_copy = session_id != row.caller.session_id
    return Call(
        revision=1 if prompt and turn else 0,
        source=f"claude-code {row.caller.service_version or ''}".strip(),
        caller=replace(row.caller, session_id=session_id) if is_copy else row.caller,
        provider="anthropic",
        is_copy=is_copy,
        run_key=_run_key(turn) if turn else None,
    )


def _tool_calls(transcript: _Transcript) -> Iterator[Call | Skipped]:
    """Pair each result with the latest use of its id. Some gateways give all uses the same."""
    rows = [row for row in transcript.rows.values() if isinstance(row, Answer | Results)]
    rows.sort(key=_order)
    uses: dict[tuple[str | None, str], tuple[ToolUse, Answer]] = {}
    for row in rows:
        if isinstance(row, Answer):
            for use in row.tool_uses:
                if (row.subagent, use.id) in uses:
                    yield Skipped.UNFINISHED_CALL
                uses[row.subagent, use.id] = (use, row)
            continue
        for result in row.results:
            asked = uses.pop((row.subagent, result.tool_use_id), None)
            if result.was_declined:
                yield Skipped.DECLINED_TOOL
            else:
                yield from _counted(_tool_call(result, row, asked, transcript), row, transcript)
    yield from (Skipped.UNFINISHED_CALL for _ in uses)


def _tool_call(
    result: ToolResult, row: Results, asked: tuple[ToolUse, Answer] | None, transcript: _Transcript
) -> Call:
    use, answer = asked or (None, None)
    call = _made_by(answer or row, transcript)
    return replace(
        call,
        key=result.key,
        revision=2 * bool(asked) + bool(call.run_key and transcript.prompt_of(row)),
        action=TOOL_CALL,
        start_ns=(answer or row).time_ns,
        end_ns=row.time_ns if asked else None,
        outcome=Outcome(failed=result.failed),
        tool=use.name if use else None,
        in_digest=use.digest if use else None,
        out_digest=result.digest,
    )


def _counted(
    call: Call, row: Answer | Failure | Results, transcript: _Transcript
) -> Iterator[Call | Skipped]:
    """Yield a call, unless it is a warm-up, and each repeat of it."""
    yield Skipped.WARMUP if transcript.is_warmup(row) else call
    yield from [Skipped.DUPLICATE] * transcript.copies[row.uuid]


def _tokens_out(row: Row) -> int:
    return (row.usage.tokens_out or 0) if isinstance(row, Answer) and row.usage else 0


def _subagent(row: Row) -> str | None:
    return row.subagent if isinstance(row, Message) else None


def _gist(answer: Answer) -> tuple[str, Usage | None, int | None]:
    """Return what stays the same in a sub-agent's copy. A side question may date its own anew."""
    is_aside = (answer.subagent or "").startswith("aside_question")
    return answer.message_id, answer.usage, None if is_aside else answer.time_ns


def _order(row: Row) -> tuple[int, bool, bool, str]:
    """Of lines that share a millisecond, put answers first and interruptions last."""
    return row.time_ns, isinstance(row, Interruption), not isinstance(row, Answer), row.uuid


def _fullness(row: Row) -> tuple[bool, bool, int, bool, bytes]:
    """Rank two lines with one uuid, in a way that does not depend on their order.

    A sub-agent copies the session's lines, and the session relays a sub-agent's without links.
    """
    has_stopped = isinstance(row, Answer) and row.outcome.has_finish_reason
    return not _subagent(row), bool(row.parent), _tokens_out(row), has_stopped, row.tie_breaker()


_Entries = list[Row | Prompt | Retry | Request | _Step]
TRANSCRIPTS = Assembler("claude-code", msgspec.json.Decoder(_Entries).decode, _assemble, _concealed)
