"""Reduces a line of a Codex rollout, which is the log of one conversation, to a row."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from ecp_tools.importing.calls import Outcome, Skipped, Usage
from ecp_tools.importing.codex_calls import (
    ROLLOUTS,
    Context,
    Fact,
    Input,
    Output,
    Response,
    Restart,
    Row,
    Thread,
    TokenCount,
    ToolOutput,
    ToolStatus,
    ToolUse,
    TurnError,
)
from ecp_tools.importing.readers import Damage, Document, GroupedEntry, Reader
from ecp_tools.importing.values import (
    Members,
    as_list,
    as_object,
    count_of,
    digest_of,
    is_plausible_time,
    is_provider_failure,
    name_of,
    parsed,
    parts_of,
    time_of,
    usage_of,
)

_THREAD_IN_FILE_NAME = re.compile(r"rollout-[^/\\]*-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_PROVIDER_ERRORS = frozenset(
    {
        *("internal_server_error", "server_overloaded", "unauthorized", "bad_request"),
        *("usage_limit_exceeded", "rate_limit_exceeded", "http_connection_failed"),
        *("response_stream_connection_failed", "response_stream_disconnected"),
        "response_too_many_failed_attempts",
    }
)
# The lines before "Output:" are Codex's own. The command's text may say anything.
_EXIT_CODE = re.compile(
    r"(?:(?:Chunk ID|Wall time): .*\n)*(?:Exit code:|Process exited with code) (-?\d+)"
)
_NOT_RUN = ("apply_patch verification failed", "failed to parse function arguments", "unsupported")
_DECLINED = re.compile(r"(?:[\w ]{0,20} )?(?:rejected|aborted) by user")


class _Line(msgspec.Struct):
    timestamp: Any
    type: Any
    payload: Any
    ordinal: Any = None


_decode = msgspec.json.Decoder(_Line).decode


def _read_line(document: Document) -> Iterator[GroupedEntry | Skipped | Damage]:
    """Yield a line's row, in the group of its file: most lines do not name their thread."""
    line = _decode(document.text)
    fact = _fact_of(line.type, as_object(line.payload), document.agent_from)
    if not isinstance(fact, Response | ToolUse | ToolOutput | TokenCount | TurnError):
        yield Skipped.OTHER_LINE
    if fact is None:
        return
    if not is_plausible_time(time_ns := time_of(line.timestamp)):
        yield Damage("the line has no valid time")
        return
    named = _THREAD_IN_FILE_NAME.search(document.path)
    row = Row(time_ns, count_of(line.ordinal) or 0, fact, document.line, named[1] if named else "")
    yield ROLLOUTS.place(row, row.file_thread_id or document.file_id)


def _fact_of(kind: Any, payload: Members, agent_from: str | None) -> Fact | None:
    match kind:
        case "session_meta":
            return _thread(payload, agent_from)
        case "turn_context":
            return Context(name_of(payload.get("model")))
        case "token_usage_record":
            return Response(
                name_of(payload.get("response_id")) or "",
                name_of(payload.get("model")),
                _usage(payload.get("usage")),
            )
        case "response_item":
            return _item(payload)
        case "event_msg":
            return _event(payload)
    return None


def _thread(payload: Members, agent_from: str | None) -> Thread:
    spawn = as_object(as_object(payload.get("source")).get("subagent")).get("thread_spawn")
    parent_id = payload.get("forked_from_id") or as_object(spawn).get("parent_thread_id")
    chosen = payload.get(agent_from) if agent_from else None
    if agent_from == "cwd" and isinstance(chosen, str):
        chosen = parts_of(chosen)[-1]
    return Thread(
        name_of(payload.get("id")) or "",
        name_of(parent_id),
        name_of(payload.get("cli_version")),
        name_of(chosen),
    )


def _item(item: Members) -> Fact | None:
    call_id = name_of(item.get("call_id")) or ""
    match item.get("type"):
        case "message":
            kind = Output if item.get("role") == "assistant" else Input
            return kind(digest_of(item.get("content")))
        case "reasoning":
            return Output(digest_of(item.get("summary")))
        case "function_call" | "custom_tool_call":
            arguments = item.get("arguments", item.get("input"))
            return ToolUse(digest_of(arguments), call_id, name_of(item.get("name")))
        case "local_shell_call":
            return ToolUse(digest_of(item.get("action")), call_id, "local_shell")
        case "function_call_output" | "custom_tool_call_output":
            output = item.get("output")
            text = _first_text(output)
            return ToolOutput(
                call_id, _has_failed(text), bool(_DECLINED.match(text)), digest_of(output)
            )
    return None


def _event(event: Members) -> Fact | None:
    match event.get("type"):
        case "token_count":
            return _token_count(as_object(event.get("info")))
        case "item_completed":
            item = as_object(event.get("item"))
            status = item.get("status")
            if status in ("failed", "declined"):
                return ToolStatus(name_of(item.get("id")) or "", True, status == "declined")
        case "task_complete" if event.get("error"):
            return TurnError(
                name_of(event.get("turn_id")) or "", _outcome(as_object(event["error"]))
            )
    return None


def _token_count(info: Members) -> TokenCount | Restart | None:
    if not info:
        return Restart()
    total = as_object(info.get("total_token_usage"))
    totals = tuple(count_of(total.get(name)) or 0 for name in _COUNTS)
    usage = _usage(info.get("last_token_usage"))
    return TokenCount(totals, usage) if usage else None


def _usage(value: Any) -> Usage | None:
    return usage_of(*map(as_object(value).get, _COUNTS))


def _outcome(error: Members) -> Outcome:
    message, info = error.get("message"), error.get("codex_error_info")
    if isinstance(message, str) and message.startswith("Incomplete response"):
        return Outcome(cut_off=True, has_finish_reason=True)
    # A code with details is an object with that one key.
    code = info if isinstance(info, str) else next(iter(as_object(info)), None)
    return Outcome(
        failed=True, provider_failed=code in _PROVIDER_ERRORS or is_provider_failure(message)
    )


def _first_text(output: Any) -> str:
    first = next(iter(as_list(output)), None)
    text = first if isinstance(first, str) else as_object(first).get("text")
    return text if isinstance(text, str) else ""


def _has_failed(text: str) -> bool:
    if stated := _EXIT_CODE.match(text):
        return stated[1] != "0"
    if text.startswith('{"output"'):
        return bool(as_object(as_object(parsed(text)).get("metadata")).get("exit_code"))
    return text.startswith(_NOT_RUN)


CODEX_READER = Reader(
    lambda keys: keys >= {"timestamp", "type", "payload"},
    _read_line,
    marker=b"cli_version|token_usage_record|last_token_usage",
)
