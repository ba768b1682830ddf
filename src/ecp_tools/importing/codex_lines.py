"""Reduces a line of a Codex rollout, which is the log of one conversation, to a row."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec

from ecp_tools.importing.calls import CUT_OFF, Outcome, Skipped, Usage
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
    TurnEnd,
    TurnError,
    TurnStart,
)
from ecp_tools.importing.readers import Damage, Document, GroupedEntry, Reader
from ecp_tools.importing.values import (
    Members,
    as_list,
    as_object,
    count_of,
    digest_of,
    error_code,
    is_plausible_time,
    is_provider_failure,
    name_of,
    parsed,
    project_name,
    time_of,
    usage_of,
)
from ecp_tools.model.actions import RunOutcome

_THREAD_IN_FILE_NAME = re.compile(r"rollout-[^/\\]*-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_PARTS_OF_CALLS = (Response, ToolUse, ToolOutput, TokenCount, TurnError)
_COUNTS = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
_PROVIDER_ERRORS = frozenset(
    {
        *("internal_server_error", "server_overloaded", "unauthorized", "bad_request"),
        *("usage_limit_exceeded", "rate_limit_exceeded", "http_connection_failed"),
        *("response_stream_connection_failed", "response_stream_disconnected"),
        "response_too_many_failed_attempts",
    }
)
_LOCAL_PROVIDERS = ("oss", "ollama", "lmstudio")
_MESSAGES = ("UserMessage", "AgentMessage", "Reasoning")
# The lines before "Output:" are Codex's own. The command's text may say anything.
_EXIT_CODE = re.compile(
    r"(?:(?:Chunk ID|Wall time): .*\n)*(?:Exit code:|Process exited with code) (-?\d+)"
)
_FAILURES = (
    *("apply_patch verification failed", "failed to parse function arguments", "unsupported"),
    "Script failed\n",
)
# What a command returns to a script. Most scripts print it.
_FAILED_COMMAND = re.compile(r'\{"chunk_id":[^{}]{0,200}"exit_code":-?[1-9]')
_DECLINED = re.compile(
    r"(?:Wall time: .*\n)?(?:[\w ]{0,20} )?(?:rejected|aborted) by user"
    r"|user (?:rejected|cancelled) MCP tool call"
)


class _Line(msgspec.Struct):
    timestamp: Any
    type: Any
    payload: Any
    ordinal: Any = None


_decode = msgspec.json.Decoder(_Line).decode


def _read_line(document: Document) -> Iterator[GroupedEntry | Skipped | Damage]:
    """Yield a line's row, in the group of its file: most lines do not name their thread."""
    line = _decode(document.text)
    payload = as_object(line.payload)
    fact = _fact_of(line.type, payload, document.agent_from)
    if not isinstance(fact, _PARTS_OF_CALLS):
        yield Skipped.OTHER_LINE
    if fact is None:
        return
    if not is_plausible_time(time_ns := time_of(line.timestamp)):
        yield Damage("the line has no valid time")
        return
    ordinal, thread_id = count_of(line.ordinal) or 0, _thread_id(document.path)
    item_id = str(payload.get("id") or payload.get("encrypted_content") or "")
    # A gateway may make it of the call's id, which is kept.
    is_secret = item_id.removeprefix("fc_") not in str(payload.get("call_id"))
    row = Row(time_ns, ordinal, fact, document.line, thread_id, item_id if is_secret else "")
    yield ROLLOUTS.place(row, thread_id or document.file_id)


@lru_cache(maxsize=16)
def _thread_id(path: str) -> str:
    named = _THREAD_IN_FILE_NAME.search(path)
    return named[1] if named else ""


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
    source = as_object(payload.get("source"))
    spawn = as_object(source.get("subagent")).get("thread_spawn")
    parent_id = payload.get("forked_from_id") or as_object(spawn).get("parent_thread_id")
    provider = payload.get("model_provider", "")
    chosen = payload.get(agent_from) if agent_from else None
    if agent_from == "cwd" and isinstance(chosen, str):
        chosen = project_name(chosen)
    return Thread(
        name_of(payload.get("id")) or "",
        name_of(parent_id),
        name_of(payload.get("cli_version")),
        name_of(chosen),
        is_subagent="subagent" in (*source, payload.get("thread_source")) or "internal" in source,
        # Any other name is the user's own, most often for a gateway.
        provider=provider if provider in _LOCAL_PROVIDERS else "openai",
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
            first, *rest = [_text(part) for part in as_list(output)] or [""]
            failed = _has_failed(first) or any(map(_FAILED_COMMAND.match, rest))
            return ToolOutput(call_id, failed, bool(_DECLINED.match(first)), digest_of(output))
        # A search that the provider runs is part of its response.
        case "tool_search_call" if item.get("execution") != "server":
            return ToolUse(digest_of(item.get("arguments")), call_id, "tool_search")
        case "tool_search_output" if item.get("execution") != "server":
            failed = item.get("status") == "failed"
            return ToolOutput(call_id, failed, False, digest_of(item.get("tools")))
    return None


def _event(event: Members) -> Fact | None:
    match event.get("type"):
        case "token_count":
            return _token_count(as_object(event.get("info")))
        case "item_completed":
            item = as_object(event.get("item"))
            return None if item.get("type") in _MESSAGES else _tool_status(item.get("id"), item)
        case "mcp_tool_call_end" | "exec_command_end" | "patch_apply_end":
            return _tool_status(event.get("call_id"), event)
        case "task_started" if turn_id := name_of(event.get("turn_id")):
            return TurnStart(turn_id, name_of(event.get("root_turn_id")))
        case "task_complete" | "turn_aborted":
            return _turn_end(event)
    return None


def _tool_status(call_id: Any, end: Members) -> ToolStatus | None:
    """Read the end of a command, a patch or an MCP call, unless it succeeded."""
    status, result = end.get("status"), as_object(end.get("result"))
    error = _text(result.get("Err") or as_object(end.get("error")).get("message"))
    was_declined = status == "declined" or bool(error and _DECLINED.match(error))
    failed = (
        status == "failed"
        or end.get("success") is False
        or bool(end.get("exit_code") or error or as_object(result.get("Ok", result)).get("isError"))
    )
    is_telling = failed or was_declined
    return ToolStatus(name_of(call_id) or "", True, was_declined) if is_telling else None


def _turn_end(event: Members) -> TurnEnd | TurnError:
    turn_id = name_of(event.get("turn_id")) or ""
    if event.get("reason") == "budget_limited":
        return TurnEnd(turn_id, RunOutcome.FAILED, "budget_limited")
    if event["type"] == "turn_aborted":
        return TurnEnd(turn_id, RunOutcome.CANCELLED)
    if event.get("error"):
        return _turn_error(turn_id, as_object(event["error"]))
    lacks_message = event.get("last_agent_message", "") is None
    return TurnEnd(turn_id, RunOutcome.COMPLETED, lacks_message=lacks_message)


def _token_count(info: Members) -> TokenCount | Restart | None:
    if not info:
        return Restart()
    total = as_object(info.get("total_token_usage"))
    totals = tuple(count_of(total.get(name)) or 0 for name in _COUNTS)
    usage = _usage(info.get("last_token_usage"))
    return TokenCount(totals, usage) if usage else None


def _usage(value: Any) -> Usage | None:
    return usage_of(*map(as_object(value).get, _COUNTS))


def _turn_error(turn_id: str, error: Members) -> TurnError:
    message, info = error.get("message"), error.get("codex_error_info")
    if isinstance(message, str) and message.startswith("Incomplete response"):
        return TurnError(turn_id, Outcome(cut_off=True, has_finish_reason=True), CUT_OFF)
    # A code with details is an object with that one key.
    code = info if isinstance(info, str) else next(iter(as_object(info)), None)
    provider_failed = code in _PROVIDER_ERRORS or is_provider_failure(message)
    outcome = Outcome(failed=True, provider_failed=provider_failed)
    return TurnError(turn_id, outcome, error_code(code))


def _text(part: Any) -> str:
    text = part if isinstance(part, str) else as_object(part).get("text")
    return text if isinstance(text, str) else ""


def _has_failed(text: str) -> bool:
    if stated := _EXIT_CODE.match(text):
        return stated[1] != "0"
    if text.startswith('{"output"'):
        return bool(as_object(as_object(parsed(text)).get("metadata")).get("exit_code"))
    return text.startswith(_FAILURES)


CODEX_READER = Reader(
    lambda keys: keys >= {"timestamp", "type", "payload"},
    _read_line,
    marker=b"cli_version|token_usage_record|last_token_usage",
)
