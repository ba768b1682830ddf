"""Reads names, numbers, times and outcomes from values of any type, and hashes content."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from hashlib import sha256
from typing import Any, TypeAlias

import orjson
from msgspec.structs import replace

from ecp_tools.importing.calls import Outcome, Usage
from ecp_tools.model.times import since_epoch
from ecp_tools.protocol.canonical import utf8
from ecp_tools.protocol.hashing import content_digest, content_hash, hash_text

Members: TypeAlias = Mapping[str, Any]
NS_PER_MS = 1_000_000
MAX_NAME_LENGTH = 256
ID_PREFIX = "rec_"
_is_record_id = re.compile(ID_PREFIX + "[0-9a-f]{16}").fullmatch
_MAX_NUMBER = 10**12
_MICROSECOND = timedelta(microseconds=1)
# From 1973 to 2255. An earlier time is unset, or in another unit.
_PLAUSIBLE_NS = range(10**17, 9 * 10**18)
_has_address = re.compile(r"(?:@|%40)[\w-]+\.[^\W\d]").search
_CUT_OFF_REASONS = frozenset(
    {
        *("length", "max_tokens", "max_output_tokens", "model_length", "incomplete"),
        *("model_context_window_exceeded", "content_filter", "content_filtered", "refusal"),
        *("guardrail_intervened", "safety", "recitation", "blocklist", "prohibited_content"),
        *("spii", "model_armor", "image_safety", "image_prohibited_content", "image_recitation"),
        *("image_other", "no_image", "language"),
    }
)
_FAILURE_REASONS = frozenset(
    {
        *("error", "failed", "malformed_function_call", "unexpected_tool_call"),
        *("too_many_tool_calls", "malformed_model_output", "malformed_tool_use"),
    }
)
_PROVIDER_FAILURE = re.compile(
    r"""
    (?:^|(?:error[ ]code|status(?:[ _]code)?|HTTP|API[ ]Error)\W{1,3})[45]\d\d(?:\s|[,:.')]|$)
    | (?:API|HTTP)_?(?:Status|Call|Connection|Timeout)?_?(?:Error|Exception)
    | (?:Server|Authentication|PermissionDenied|BadRequest|NotFound|Connect(?:ion)?)Error\b
    | (?:server|authentication|permission|invalid_request|not_found|connection|timeout)_error\b
    | rate.?limit | overloaded | throttl | ServiceUnavailable | ResourceExhausted | DeadlineExceeded
    | Timeout(?:Error|Exception)? \b | timed[ ]out | connection[ ](?:error|refused|reset)
    | (?:cannot|unable[ ]to)[ ]connect | ECONN[A-Z]+ | fetch[ ]failed | stream[ ]disconnected
    | RemoteProtocolError
    """,
    re.IGNORECASE | re.VERBOSE,
)
# The cause comes first. A stack trace after it may pass through any of these names.
_STACK_TRACE = "Traceback"
_SEARCHED_LENGTH = 300
_NO_PART_OF_A_PROJECT = re.compile(
    r"""
    ^.*/\.codex/worktrees/[^/]+
    | /\.claude/worktrees/.*
    | ^/root(?![^/])
    | ^.*?/(?:home\d*|homes|Users)/[^/]+
    | ^(?:\w:|/mnt/\w|/nfs)?/users/[^/]+
    | ^\w:
    """,
    re.VERBOSE,
)
_is_code = re.compile("[a-z_]{1,80}").fullmatch


def parsed(value: Any) -> Any:
    """Parse a value that is written as JSON. One that a length limit has cut is None."""
    if not isinstance(value, str):
        return value
    try:
        return orjson.loads(value)
    except orjson.JSONDecodeError:
        return None


def as_object(value: Any) -> Members:
    """Take anything but an object for an empty one."""
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    """Take a lone value for a list of one."""
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def name_of(value: Any) -> str | None:
    """Return a name or an id. One that is too long to be either may be content, and is hashed."""
    if type(value) is not str:
        return str(value) if type(value) in (int, float) else None
    if len(value) > MAX_NAME_LENGTH:
        return content_hash(value)
    return value if value.strip() else None


def session_of(value: Any) -> str | None:
    """Return a conversation's id. One that holds an e-mail address is hashed."""
    name = name_of(value)
    return content_hash(f"conversation:{name}") if name and _has_address(name) else name


def path_parts(path: str) -> list[str]:
    """Split a path from any system at its slashes."""
    return path.replace("\\", "/").rstrip("/").split("/")


def number_of(value: Any) -> float | None:
    """Return a number, which may be written as text."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if abs(number) <= _MAX_NUMBER else None


def amount_of(value: Any) -> float | None:
    """Return a number of 0 or more."""
    amount = number_of(value) if type(value) in (int, float, str) else None
    return amount if amount is None or amount >= 0 else None


def count_of(value: Any) -> int | None:
    """Return a whole number of 0 or more."""
    if value is None or type(value) is int:  # nearly always
        return value if value is None or 0 <= value <= _MAX_NUMBER else None
    amount = amount_of(value)
    return int(amount) if amount is not None and amount.is_integer() else None


def usage_of(
    tokens_in: Any, tokens_out: Any, read: Any = None, written: Any = None, for_an_hour: Any = None
) -> Usage | None:
    """Return a call's usage, with that of its cache. Counts of 0 mean that none is known."""
    given, returned = count_of(tokens_in), count_of(tokens_out)
    read, written = count_of(read) or 0, count_of(written) or 0
    if (given or 0) < read + written:  # so the producer has left them out
        given = (given or 0) + read + written
    for_an_hour = min(count_of(for_an_hour) or 0, written)
    return Usage(given, returned, read, written, for_an_hour) if given or returned else None


def with_thinking(usage: Usage | None, thinking: Any, total: Any) -> Usage | None:
    """Add the tokens of thinking where the counts show that they were left out of the output."""
    if usage is None or not (count := count_of(thinking)):
        return usage
    given, returned = usage.tokens_in or 0, usage.tokens_out or 0
    is_apart = count > returned or count_of(total) == given + returned + count
    return replace(usage, thinking=count) if is_apart else usage


def anthropic_usage(counts: Members) -> Usage | None:
    """Read Anthropic's counts, whose input leaves the cache out."""
    keys = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    uncached, read, written = (count_of(counts.get(key)) or 0 for key in keys)
    hour = as_object(counts.get("cache_creation")).get("ephemeral_1h_input_tokens")
    return usage_of(uncached + read + written, counts.get("output_tokens"), read, written, hour)


def time_of(value: Any) -> int:
    """Return the Unix nanoseconds of an ISO time, or 0 for anything else. No zone means UTC."""
    try:
        moment = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return 0
    return since_epoch(moment) // _MICROSECOND * 1000


def is_plausible_time(nanoseconds: int) -> bool:
    """Say whether a record can have this time."""
    return nanoseconds in _PLAUSIBLE_NS


def digest_of(content: Any) -> bytes | None:
    """Hash content as section 5 says. None is no content."""
    return None if content is None else content_digest(content)


def salted(digest: bytes | None, salt: str) -> bytes | None:
    """Hash a digest with a secret. Without one it is left empty, since it could be guessed."""
    return digest and (sha256(utf8(f"{salt}:{digest.hex()}")).digest() if salt else b"")


def digest_of_parts(digests: Sequence[bytes]) -> bytes | None:
    """Hash content that came in several parts, as the array of their hashes."""
    if len(digests) > 1:
        return digest_of([hash_text(digest) for digest in digests]) if all(digests) else b""
    return digests[0] if digests else None


@lru_cache(maxsize=256)  # each call of a run names the run, and each line the one before
def record_id(key: str) -> str:
    """Return the id of the record with this key. It does not show the key, and can stand for it."""
    return key if _is_record_id(key) else ID_PREFIX + sha256(utf8(key)).hexdigest()[:16]


def outcome_of(*finish_reasons: object) -> Outcome:
    """Read a response's finish reasons. A cut-off is a stop by a limit, a filter or a refusal."""
    return _outcome_of_words(*[reason for reason in finish_reasons if isinstance(reason, str)])


@lru_cache(maxsize=256)
def _outcome_of_words(*finish_reasons: str) -> Outcome:
    words = set(map(_word, finish_reasons))
    return Outcome(
        failed=not words.isdisjoint(_FAILURE_REASONS),
        cut_off=not words.isdisjoint(_CUT_OFF_REASONS),
        has_finish_reason=not words <= {"", "unknown", "null"},
    )


def is_provider_failure(*descriptions: object) -> bool:
    """Say whether an error's type or message names an HTTP status or a failed connection."""
    texts = (each[:_SEARCHED_LENGTH] for each in descriptions if isinstance(each, str))
    return any(map(_names_provider_failure, texts))


@lru_cache(maxsize=256)  # an exception is stated on each span that it passes
def _names_provider_failure(text: str) -> bool:
    return bool(_PROVIDER_FAILURE.search(text.partition(_STACK_TRACE)[0]))


def _word(finish_reason: str) -> str:
    """A reason may be in JSON quotes, or be an enum's name such as FinishReason.MAX_TOKENS."""
    return finish_reason.strip('"').rpartition(".")[2].lower().replace("-", "_")


def project_name(folder: str) -> str | None:
    """Name a project by its path, less the home folder and any worktree that the agent made."""
    name = _NO_PART_OF_A_PROJECT.sub("", "/".join(path_parts(folder))).strip("/")
    return name or ("~" if folder else None)


def error_code(code: Any) -> str:
    """Return why a turn failed. Anything but a code may be a message, and is not kept."""
    is_telling = isinstance(code, str) and _is_code(code) and code not in ("other", "unknown")
    return str(code) if is_telling else "api_error"
