"""Defines a span as all file formats give it, and says how it ended."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum, auto
from functools import lru_cache
from typing import Any, TypeAlias

from msgspec.structs import replace

from ecp_tools.importing.calls import Call, Outcome, Value
from ecp_tools.importing.values import (
    Members,
    as_object,
    count_of,
    digest_of,
    is_provider_failure,
    name_of,
    parsed,
)
from ecp_tools.model.actions import RunOutcome
from ecp_tools.protocol.actions import PROVIDER_ERROR, TOOL_CALL

Attributes: TypeAlias = Members
_REDACTED = "__REDACTED__"  # what OpenInference leaves of hidden content
_FIRST_FAILING_STATUS = 400
# Frameworks raise these to wait for a person. The tool's run has a span of its own afterwards.
_PAUSES = frozenset({"GraphInterrupt", "NodeInterrupt", "ApprovalRequired", "CallDeferred"})
# An application has read enough of a stream, or an agent hands over to another.
_NO_FAILURES = _PAUSES | {"GeneratorExit", "ParentCommand"}
_CANCELLATIONS = frozenset(
    {
        *("CancelledError", "KeyboardInterrupt", "CancellationException", "cancelled", "canceled"),
        *("AbortError", "APIUserAbortError", "ResponseAborted", "ABORT_ERR", "ERR_CANCELED"),
        "OperationCanceledException",
        "20",  # JavaScript logs a DOMException by its code, and this is AbortError's
    }
)
_is_reason = re.compile(r"[A-Za-z0-9_.:-]{1,80}").fullmatch
_STOPS = _NO_FAILURES | _CANCELLATIONS
_names_its_exception = re.compile(r"([A-Z]\w*(?:Error|Exception|Exceeded|Interrupt))[:(]").match
_EXCEPTIONS_BY_MESSAGE = {  # the OpenAI Agents SDK logs only these words
    "Max turns exceeded": "MaxTurnsExceeded",
    "Guardrail tripwire triggered": "GuardrailTripwireTriggered",
    "Invalid JSON provided": "ModelBehaviorError",
    "Invalid JSON": "ModelBehaviorError",
    "Tool not found": "ModelBehaviorError",
    "Tool execution cancelled": "CancelledError",
}


class SpanEvent(Value, frozen=True):
    """Something that happened during a span."""

    name: str
    attributes: Attributes
    time_ns: int = 0


class Scope(Value, frozen=True):
    """The instrumentation that wrote a span."""

    name: str = ""
    version: str = ""


class Backend(StrEnum):
    """A store of traces whose export is translated. Each loses something of a span."""

    JAEGER = auto()
    LANGFUSE = auto()
    PHOENIX = auto()


class Span(Value, frozen=True):
    """One span, with its content. Ids are lower-case hex."""

    trace_id: str
    span_id: str
    parent_id: str
    name: str
    start_ns: int
    end_ns: int
    has_error_status: bool
    status_message: str
    attributes: Attributes
    events: Sequence[SpanEvent]
    scope: Scope
    resource: Attributes
    links: Sequence[tuple[str, str]] = ()
    """The ids of the trace and of the span that each link leads to."""
    has_lost_attributes: bool = False
    backend: Backend | None = None

    def first(self, *keys: str) -> Any:
        """Return the value of the first of these attributes that the span has."""
        for key in keys:
            if (value := self.attributes.get(key)) is not None:
                return value
        return None

    def name_in(self, *keys: str) -> str | None:
        """Return the name or id in the first of these attributes."""
        for key in keys:  # without `first`, since this runs twenty times for each span
            if (value := self.attributes.get(key)) is not None:
                return name_of(value)
        return None

    def object_in(self, key: str) -> Attributes:
        """Return the object in an attribute, which may be written as JSON."""
        value = self.attributes.get(key)
        is_plain_text = isinstance(value, str) and "{" not in value
        return {} if value is None or is_plain_text else as_object(parsed(value))

    def digest_of(self, *keys: str, prefix: str | None = None) -> bytes | None:
        """Hash the content in these attributes, or else in those with the prefix.

        One attribute is hashed as its value, and several as an object of them.
        """
        content = self._content_in(keys)
        if not content and prefix:
            content = self._content_in(_starting_with(prefix, tuple(self.attributes)))
        return digest_of(content if len(content) > 1 else next(iter(content.values()), None))

    def _content_in(self, keys: Iterable[str]) -> dict[str, Any]:
        get = self.attributes.get
        return {key: value for key in keys if (value := get(key)) not in (None, _REDACTED)}


class Kind(StrEnum):
    """What a span stands for."""

    MODEL = auto()
    TOOL = auto()
    PAUSED_TOOL = auto()
    AGENT = auto()
    STEP = auto()
    """One request of an agent. Model spans directly under it are attempts at that request."""
    EMBEDDING = auto()
    UNKNOWN_OPERATION = auto()
    FAILED_HTTP_REQUEST = auto()
    FAILED_EXECUTION = auto()
    """The part of a tool's span in which the tool ran and failed."""
    DENIAL = auto()
    """The part of a tool's span in which it was refused its permission, or stopped."""
    STOPPED_TOOL = auto()
    LOST_ATTRIBUTES = auto()
    OTHER = auto()


class Role(StrEnum):
    """What a span has to do with runs."""

    RUN = auto()
    """It is one, unless it lies within another."""
    AGENT = auto()
    """Its parent is the run, in which agents take turns. It is enough to show that run."""
    STEP = auto()
    """Its parent is the run."""
    PART = auto()
    """A run that ends with its failure has failed."""
    JUDGE = auto()
    """Nothing within it belongs to a run."""


class Ending(Value, frozen=True):
    """How a span ended, if not well."""

    outcome: RunOutcome
    reason: str | None = None


CANCELLED = Ending(RunOutcome.CANCELLED)
STEP_LIMIT = Ending(RunOutcome.FAILED, "StepLimit")


class Meaning(Value, frozen=True):
    """What a convention says of a span."""

    kind: Kind
    call: Call | None = None
    """For a model, a tool or other spending: the fields that differ between conventions."""
    call_id: str | None = None
    is_attempt: bool = False
    """Whether its producer writes a span for each attempt at a request."""
    role: Role | None = None
    ending: Ending | None = None
    """What only its convention shows."""
    may_be_paused: bool = False
    """Whether it is a tool without a result, as is one that waits for approval."""


def outcome_of_span(span: Span, call: Call) -> Outcome:
    """Add the span's own status to what its convention has found."""
    failed = (call.outcome.failed and not _was_stopped(span)) or has_failed(span)
    if call.action == TOOL_CALL:
        return Outcome(failed=failed)
    return replace(
        call.outcome,
        failed=failed,
        cut_off=call.outcome.cut_off and not (call.outcome.stopped and _was_stopped(span)),
        provider_failed=failed and _has_provider_failed(span),
        retried=bool(count_of(span.first("http.request.resend_count"))) or call.outcome.retried,
        stopped=call.outcome.stopped or was_cancelled(span),
    )


def ending_of(span: Span) -> Ending | None:
    """Say how a span ended, if not well. A run that waits for a person is not over either."""
    exception = _last_exception(span)
    if exception in _STOPS:
        return None if exception == "ParentCommand" else CANCELLED
    if not has_failed(span):
        return None
    fallback = PROVIDER_ERROR if _has_provider_failed(span) else None
    return Ending(RunOutcome.FAILED, reason_of(exception) or fallback)


def reason_of(text: str) -> str | None:
    """Return the type or the code of a failure. Any other text may be a message."""
    return text if _is_reason(text) else None


def was_cancelled(span: Span) -> bool:
    """Say whether the application gave up on a span. Its timeouts have other names."""
    return _last_exception(span) in _CANCELLATIONS


def has_failed(span: Span) -> bool:
    """Say whether a span ended in an error. Only such a span has `error.type`."""
    has_error = span.has_error_status or bool(span.attributes.get("error.type"))
    return has_error and not _was_stopped(span)


def is_paused(span: Span) -> bool:
    """Say whether a tool's span only shows that the tool must wait."""
    is_deferred = "pydantic_ai.tool.deferral.name" in span.attributes
    return is_deferred or _last_exception(span) in _PAUSES


def is_failed_post(span: Span) -> bool:
    """Say whether a span is an HTTP request of the kind that calls a model, and got no answer."""
    if span.first("http.request.method", "http.method") != "POST":
        return False
    status = _http_status(span)  # a stream that is closed early fails with a good one
    return status >= _FIRST_FAILING_STATUS if status else has_failed(span)


@lru_cache(maxsize=256)
def _starting_with(prefix: str, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if name.startswith(prefix)]


def _was_stopped(span: Span) -> bool:
    return _last_exception(span) in _STOPS


def _last_exception(span: Span) -> str:
    """Return the class of the exception that ended a span, without its module."""
    if "strands.cancellation.type" in span.attributes:
        return "CancelledError"
    if not (span.events or span.status_message or "error.type" in span.attributes):
        return ""
    last = span.name_in("error.type")
    for event in reversed(span.events):
        last = last or name_of(event.attributes.get("exception.type"))
    if last:
        return "" if " " in last else last.rpartition(".")[2]
    if match := _names_its_exception(span.status_message):
        return match[1]
    return _EXCEPTIONS_BY_MESSAGE.get(span.status_message.partition(":")[0], "")


def _has_provider_failed(span: Span) -> bool:
    return _http_status(span) >= _FIRST_FAILING_STATUS or is_provider_failure(
        span.name_in("error.type"),
        span.status_message or span.first("langfuse.observation.status_message"),
        *_in_events(span, "exception.type"),
        *_in_events(span, "exception.message"),
    )


def _http_status(span: Span) -> int:
    return count_of(span.first("http.response.status_code", "http.status_code", "status_code")) or 0


def _in_events(span: Span, key: str) -> Iterator[Any]:
    return (event.attributes.get(key) for event in span.events)
