"""Reduces a line of a Claude Code transcript to a row. No content is kept."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from ecp_tools.importing.calls import Caller, Skipped
from ecp_tools.importing.claude_code_calls import (
    TRANSCRIPTS,
    Answer,
    ExtraUsage,
    Failure,
    Interruption,
    Prompt,
    Request,
    Results,
    Retry,
    Row,
    ToolResult,
    ToolUse,
    TurnEnd,
)
from ecp_tools.importing.readers import Damage, Document, GroupedEntry, Reader
from ecp_tools.importing.values import (
    Members,
    amount_of,
    anthropic_usage,
    as_list,
    as_object,
    count_of,
    digest_of,
    error_code,
    is_plausible_time,
    is_provider_failure,
    name_of,
    outcome_of,
    path_parts,
    project_name,
    time_of,
)
from ecp_tools.protocol.canonical import utf8

_MAX_PROJECT_DEPTH = 64
_SYNTHETIC_MODEL = "<synthetic>"
_PROVIDER_ERRORS = ("server_error", "rate_limit", "authentication_failed", "billing_error")
_AFTER_A_CUT_OFF = (
    "API Error: Claude's response exceeded",
    "API Error: Claude Code is unable to respond",
)
_INTERRUPTED = "[Request interrupted by user"
_is_declined = re.compile(
    r"""
    (?:<tool_use_error>)?(?:Error:[ ])?(?:
        The[ ]user[ ]doesn.t[ ]want[ ]to | (?:\[Request[ ]i|I)nterrupted[ ]by[ ]user
        | Permission[ ](?:to[ ]use|for[ ]this)[ ](?s:.*)[ ]denied
        | Claude[ ]requested[ ]permissions[ ]to
        | Sibling[ ]tool[ ]call[ ]errored | Cancelled:[ ]parallel[ ]tool[ ]call
        | Streaming[ ]fallback[ ]-[ ]tool[ ]execution[ ]discarded
    )
    """,
    re.VERBOSE,
).match
_STRUCTURED_OUTPUT = b'"Structured output provided successfully"'
_is_stop_by_a_hook = re.compile(rb'"hook_(?:stopped_continuation|deferred_tool)"').search
_ITERATIONS_COUNTED_APART = ("advisor_message", "compaction")


class _Message(msgspec.Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: Any = None
    stop_reason: str | None = None
    usage: dict[str, Any] | None = None


class _Line(msgspec.Struct, rename="camel", gc=False):
    """What is read of any line. New kinds come with each version, so no form is assumed."""

    type: Any
    uuid: Any = None
    parent_uuid: Any = None
    timestamp: Any = None
    session_id: Any = None
    agent_id: Any = None
    subtype: Any = None
    params: Any = None
    is_sidechain: Any = None

    @property
    def subagent(self) -> str | None:
        """Early versions give a sub-agent no id."""
        return name_of(self.agent_id) or ("sidechain" if self.is_sidechain else None)


class _MessageLine(_Line):
    message: _Message | None = None
    is_meta: Any = None
    is_compact_summary: Any = None
    turn_origin: Any = None
    tool_denial_kind: Any = None
    tool_call_ended: Any = None
    tool_ends_turn: Any = None
    cwd: str | None = None
    version: str | None = None
    request_id: str | None = None
    request_session_id: str | None = None
    requested_model: str | None = None
    api_block_index: int | None = None
    is_api_error_message: bool | None = None
    api_error_status: int | None = None
    error: Any = None
    cost_usd: Any = msgspec.field(default=None, name="costUSD")


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_message_line = msgspec.json.Decoder(_MessageLine, strict=False).decode


def _read_line(document: Document) -> Iterator[GroupedEntry | Skipped | Damage]:
    """Yield a line's row, in the group of its session."""
    line = _decode_line(document.text)
    if not line.uuid and line.type not in ("user", "assistant", "api-request"):
        yield Skipped.OTHER_LINE
        return
    link = Row(name_of(line.uuid) or "", name_of(line.parent_uuid), time_of(line.timestamp))
    group = name_of(line.session_id or line.agent_id) or ""
    if line.type not in ("user", "assistant"):
        if is_plausible_time(link.time_ns) and (row := _other_row(line, link, document.text)):
            yield TRANSCRIPTS.place(row, group)
        relayed = line.type == "progress" and _relayed_line(document.text)
        yield from _read_line(replace(document, text=relayed)) if relayed else [Skipped.OTHER_LINE]
        return
    full = _decode_message_line(document.text)
    if not (full.message and link.uuid and is_plausible_time(link.time_ns)):
        yield Damage("a message lacks its content, its uuid or its time")
        return
    read = _user_row if line.type == "user" else _assistant_row
    row = read(full, full.message, link, document)
    if not isinstance(row, Answer | Failure | Results):
        yield Skipped.OTHER_LINE
    yield TRANSCRIPTS.place(row, group)
    # In version 2.0, a fork's file keeps the old session's id on its prompts, and on them alone.
    if type(row) is Prompt and not line.agent_id and (own := _stem(document.path)) != group:
        yield TRANSCRIPTS.place(row, own)


def _other_row(line: _Line, link: Row, text: bytes) -> Row | Request | None:
    if line.type == "api-request":
        model = name_of(as_object(line.params).get("model"))
        return Request(link.time_ns, model, line.subagent) if model else None
    if not link.uuid:
        return None
    place = (link.uuid, link.parent, link.time_ns)
    if line.subtype == "api_error":
        return Retry(*place)
    if line.subagent:
        return link
    if line.type == "attachment" and b'"max_turns_reached"' in text:
        return TurnEnd(*place, limit="max_turns")
    is_stopped = line.type == "attachment" and _is_stop_by_a_hook(text)
    return TurnEnd(*place) if is_stopped or line.subtype == "turn_duration" else link


def _relayed_line(text: bytes) -> bytes | None:
    """Return the sub-agent's line that a line of progress holds, as its own file would have it."""
    if b'"agent_progress"' not in text:
        return None
    outer = msgspec.json.decode(text)
    data = as_object(outer.pop("data", None))
    if not (inner := as_object(data.get("message"))).get("uuid"):
        return None
    own = {"parentUuid": None, "isSidechain": True, "agentId": data.get("agentId")}
    return msgspec.json.encode({**outer, **own, **inner})


def _user_row(line: _MessageLine, message: _Message, link: Row, document: Document) -> Row:
    place, subagent = (link.uuid, link.parent, link.time_ns), line.subagent
    blocks = map(as_object, as_list(message.content))
    if results := [_result(block, line) for block in blocks if block.get("type") == "tool_result"]:
        ends_turn = line.tool_ends_turn is True or _STRUCTURED_OUTPUT in document.text
        caller = _caller(line, document)
        return Results(*place, None, caller, results, ends_turn, subagent=subagent)
    content = _plain(message.content)
    is_warmup = bool(line.is_sidechain) and content == "Warmup"
    prompt = (*place, digest_of(content), name_of(line.session_id), is_warmup)
    if isinstance(content, str) and content.startswith(_INTERRUPTED):
        return Interruption(*prompt, caller=_caller(line, document), subagent=subagent)
    # What Claude Code tells the model by itself begins a turn only if it says so.
    is_own_note = line.is_compact_summary or (line.is_meta and not line.turn_origin)
    return Prompt(*prompt, begins_turn=not (subagent or is_own_note), subagent=subagent)


def _assistant_row(line: _MessageLine, message: _Message, link: Row, document: Document) -> Row:
    place = (link.uuid, link.parent, link.time_ns)
    content, counts = _plain(message.content), message.usage or {}
    if line.is_api_error_message:
        text = content if isinstance(content, str) else ""
        has_status = bool(line.api_error_status) or line.error in _PROVIDER_ERRORS
        return Failure(
            *place,
            _caller(line, document),
            name_of(line.request_session_id),
            provider_failed=has_status or is_provider_failure(text),
            explains_cut_off=text.startswith(_AFTER_A_CUT_OFF),
            reason=error_code(line.error),
            subagent=line.subagent,
        )
    if message.model == _SYNTHETIC_MODEL:
        return link
    blocks = map(as_object, as_list(message.content))
    return Answer(
        *place,
        message_key=f"{message.id or link.uuid} {line.request_id or ''}",
        block_index=count_of(line.api_block_index) or 0,
        digest=digest_of(content),
        caller=_caller(line, document),
        original_session_id=name_of(line.request_session_id),
        requested_model=name_of(line.requested_model),
        response_model=name_of(message.model),
        usage=anthropic_usage(counts),
        cost_usd=amount_of(line.cost_usd),
        outcome=outcome_of(message.stop_reason),
        tool_uses=[_tool_use(block) for block in blocks if block.get("type") == "tool_use"],
        ends_turn=message.stop_reason in ("end_turn", "stop_sequence"),
        tier="fast" if counts.get("speed") == "fast" else None,
        extra_usage=tuple(_extra_usage(counts)),
        subagent=line.subagent,
    )


def _plain(content: Any) -> Any:
    """Take a lone block of text for its text, since a copy may have either form."""
    match content:
        case [{"type": "text", "text": str(text)}]:
            return text
    return content


def _tool_use(block: Members) -> ToolUse:
    return ToolUse(
        name_of(block.get("id")) or "", name_of(block.get("name")), digest_of(block.get("input"))
    )


def _result(block: Members, line: _MessageLine) -> ToolResult:
    content, failed = _plain(block.get("content")), block.get("is_error") is True
    is_marked = bool(line.tool_denial_kind) or line.tool_call_ended == "stopped_during_run"
    was_declined = failed and (
        is_marked or bool(isinstance(content, str) and _is_declined(content))
    )
    tool_use_id = name_of(block.get("tool_use_id")) or ""
    return ToolResult(tool_use_id, digest_of(content), failed, was_declined)


def _extra_usage(counts: Members) -> Iterator[ExtraUsage]:
    for iteration in map(as_object, as_list(counts.get("iterations"))):
        if iteration.get("type") in _ITERATIONS_COUNTED_APART and (
            usage := anthropic_usage(iteration)
        ):
            yield ExtraUsage(name_of(iteration.get("model")), usage)


def _caller(line: _MessageLine, document: Document) -> Caller:
    if (key := document.agent_from) == "cwd":
        chosen = _project_name(line.cwd or "", document.path)
    else:
        chosen = msgspec.json.decode(document.text).get(key) if key else None
    return Caller(
        chosen_agent=name_of(chosen),
        service="claude-code",
        service_version=name_of(line.version),
        session_id=name_of(line.session_id),
    )


@lru_cache(maxsize=1024)
def _project_name(cwd: str, path: str) -> str | None:
    """Name the folder in which the session began, wherever the agent has gone since.

    The transcript's own folder is named after it, with a dash for each other character.
    """
    own_folders, parts = path_parts(path), path_parts(cwd)
    for depth in range(min(len(parts), _MAX_PROJECT_DEPTH), 0, -1):
        if re.sub("[^A-Za-z0-9]", "-", "/".join(parts[:depth])) in own_folders:
            return project_name("/".join(parts[:depth]) or "/")
    return project_name(cwd)


@lru_cache(maxsize=16)
def _stem(path: str) -> str:
    return utf8(path_parts(path)[-1].partition(".")[0]).decode()


_MARKER = b"parentUuid"
_IDS = ("sessionId", "leafUuid", "messageId")

CLAUDE_CODE_READERS = (
    Reader(lambda keys: keys >= {"type", "parentUuid"}, _read_line, _MARKER),
    # Its bookkeeping has keys that any application's log may have, and so proves nothing.
    Reader(
        lambda keys: "type" in keys and not keys.isdisjoint(_IDS),
        _read_line,
        _MARKER,
        shares_its_file=True,
    ),
)
