"""Reads spans and log records from OTLP/JSON, and from the output of Python's console exporters."""

import re
from base64 import b64decode
from functools import lru_cache
from typing import Any, TypeAlias

import msgspec

from ecp_tools.importing.calls import Skipped
from ecp_tools.importing.readers import UNREADABLE, Damage, Document, Reader, Reading
from ecp_tools.importing.spans.scores import EVALUATION, LogRecord, scores_in_logs
from ecp_tools.importing.spans.span import Attributes, Scope, Span, SpanEvent
from ecp_tools.importing.spans.traces import entries_of
from ecp_tools.importing.values import as_object, time_of

# OTLP/JSON, as the Collector's file exporter and the JavaScript exporter write it

_ERROR_CODES = (2, "STATUS_CODE_ERROR")
_is_hex_id = re.compile(r"[0-9a-fA-F]{16,32}").fullmatch
_is_base64_id = re.compile(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==").fullmatch


class _Message(msgspec.Struct, rename="camel", gc=False):
    """A message of the protocol. Any field may be null or absent. Unknown ones are ignored."""


class _AnyValue(_Message):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: str | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_KeyValues | None" = None

    def plain(self) -> Any:
        if self.string_value is not None:
            return self.string_value
        if self.int_value is not None:
            return self.int_value
        if self.array_value is not None:
            return [value.plain() for value in self.array_value.values or ()]
        if self.kvlist_value is not None:
            return _attributes(self.kvlist_value.values)
        others = (self.double_value, self.bool_value, self.bytes_value)
        return next((value for value in others if value is not None), None)


class _KeyValue(_Message):
    key: str = ""
    value: _AnyValue | None = None


_Pairs: TypeAlias = tuple[_KeyValue, ...] | None


class _Array(_Message):
    values: tuple[_AnyValue, ...] | None = None


class _KeyValues(_Message):
    values: _Pairs = None


class _Event(_Message):
    name: str | None = None
    attributes: _Pairs = None
    time_unix_nano: int | None = None


class _Status(_Message):
    code: int | str | None = None
    message: str | None = None


class _Link(_Message):
    trace_id: str | None = None
    span_id: str | None = None


class _Span(_Link):
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    attributes: _Pairs = None
    dropped_attributes_count: int | None = None
    events: tuple[_Event, ...] | None = None
    links: tuple[_Link, ...] | None = None
    status: _Status | None = None


class _LogRecord(_Link):
    event_name: str | None = None
    time_unix_nano: int | None = None
    observed_time_unix_nano: int | None = None
    attributes: _Pairs = None


class _Scope(_Message):
    name: str | None = None
    version: str | None = None


class _ScopeData(_Message):
    scope: _Scope | None = None
    instrumentation_library: _Scope | None = None
    """The scope's name before OTLP 0.15, which Grafana still uses."""
    spans: tuple[msgspec.Raw, ...] | None = None
    """Decoded one at a time, to save memory, and so that a bad span costs no other."""
    log_records: tuple[_LogRecord, ...] | None = None

    def plain_scope(self) -> Scope:
        scope = self.scope or self.instrumentation_library or _Scope()
        return Scope(scope.name or "", scope.version or "")


class _Resource(_Message):
    attributes: _Pairs = None


class _ResourceData(_Message):
    resource: _Resource | None = None
    scope_spans: tuple[_ScopeData, ...] | None = None
    instrumentation_library_spans: tuple[_ScopeData, ...] | None = None
    scope_logs: tuple[_ScopeData, ...] | None = None


class _Request(_Message):
    resource_spans: tuple[_ResourceData, ...] | None = None
    batches: tuple[_ResourceData, ...] | None = None
    """Tempo's name for the same."""
    resource_logs: tuple[_ResourceData, ...] | None = None


# Not strict, since a 64-bit integer may be a string or a number.
_decode_request = msgspec.json.Decoder(_Request, strict=False).decode
_decode_span = msgspec.json.Decoder(_Span, strict=False).decode


def _read_otlp(document: Document) -> Reading:
    request = _decode_request(document.text)
    for data in request.resource_spans or request.batches or ():
        resource = _attributes((data.resource or _Resource()).attributes)
        for scope_data in data.scope_spans or data.instrumentation_library_spans or ():
            scope = scope_data.plain_scope()
            for text in scope_data.spans or ():
                try:
                    span = _span(_decode_span(text), scope, resource)
                except UNREADABLE as error:
                    yield Damage.of(error)
                else:
                    yield from entries_of(span, document.agent_from)


def _read_otlp_logs(document: Document) -> Reading:
    if EVALUATION.encode() not in document.text:
        return [Skipped.LOGS_OR_METRICS]
    return scores_in_logs(
        LogRecord(
            record.event_name or "",
            _attributes(record.attributes),
            _id(record.trace_id),
            _id(record.span_id),
            record.time_unix_nano or record.observed_time_unix_nano or 0,
            scope_data.plain_scope(),
        )
        for data in _decode_request(document.text).resource_logs or ()
        for scope_data in data.scope_logs or ()
        for record in scope_data.log_records or ()
    )


def _span(span: _Span, scope: Scope, resource: Attributes) -> Span:
    status = span.status or _Status()
    return Span(
        trace_id=_id(span.trace_id),
        span_id=_id(span.span_id),
        parent_id=_id(span.parent_span_id),
        name=span.name or "",
        start_ns=span.start_time_unix_nano or 0,
        end_ns=span.end_time_unix_nano or 0,
        has_error_status=status.code in _ERROR_CODES,
        status_message=status.message or "",
        attributes=_attributes(span.attributes),
        events=[
            SpanEvent(event.name or "", _attributes(event.attributes), event.time_unix_nano or 0)
            for event in span.events or ()
        ],
        scope=scope,
        resource=resource,
        links=[(_id(link.trace_id), _id(link.span_id)) for link in span.links or ()],
        has_lost_attributes=bool(span.dropped_attributes_count),
    )


def _attributes(pairs: _Pairs) -> Attributes:
    # Most values are text, and a call for each would take a tenth of the time.
    return {
        pair.key: value.string_value or value.plain()
        for pair in pairs or ()
        if (value := pair.value) is not None
    }


@lru_cache(maxsize=256)  # most ids come again, as a trace's or a parent's
def _id(text: str | None) -> str:
    """OTLP asks for hex, but protobuf's own JSON writers give base64, and the console adds 0x."""
    if not text:
        return ""
    if _is_hex_id(digits := text.removeprefix("0x")):
        return digits.lower().zfill(32 if len(digits) > 16 else 16)  # Tempo drops leading zeros
    return b64decode(text).hex() if _is_base64_id(text) else ""


OTLP_READER = Reader(
    lambda keys: "resourceSpans" in keys or keys == {"batches"},
    _read_otlp,
    marker=b"resourceSpans|startTimeUnixNano",
)
OTLP_LOGS_READER = Reader(
    lambda keys: "resourceLogs" in keys, _read_otlp_logs, marker=b"resourceLogs"
)


# What Python's `ConsoleSpanExporter` and `ConsoleLogRecordExporter` print


class _PrintedContext(msgspec.Struct):
    trace_id: str
    span_id: str


class _PrintedStatus(msgspec.Struct, frozen=True):
    status_code: str = "UNSET"
    description: str | None = None


class _PrintedEvent(msgspec.Struct):
    name: str
    attributes: dict[str, Any] | None = None
    timestamp: Any = None


class _PrintedLink(msgspec.Struct):
    context: _PrintedContext


class _PrintedSpan(msgspec.Struct):
    name: str
    context: _PrintedContext
    start_time: Any
    end_time: Any = None
    parent_id: str | None = None
    status: _PrintedStatus = _PrintedStatus()
    attributes: dict[str, Any] | None = None
    events: tuple[_PrintedEvent, ...] | None = None
    links: tuple[_PrintedLink, ...] | None = None
    resource: dict[str, Any] | None = None


_decode_printed = msgspec.json.Decoder(_PrintedSpan).decode


def _read_printed(document: Document) -> Reading:
    printed = _decode_printed(document.text)
    resource = printed.resource or {}
    span = Span(
        trace_id=_id(printed.context.trace_id),
        span_id=_id(printed.context.span_id),
        parent_id=_id(printed.parent_id),
        name=printed.name,
        start_ns=time_of(printed.start_time),
        end_ns=time_of(printed.end_time),
        has_error_status=printed.status.status_code == "ERROR",
        status_message=printed.status.description or "",
        attributes=printed.attributes or {},
        events=[
            SpanEvent(event.name, event.attributes or {}, time_of(event.timestamp))
            for event in printed.events or ()
        ],
        scope=Scope(),
        resource=as_object(resource.get("attributes", resource)),
        links=[
            (_id(link.context.trace_id), _id(link.context.span_id)) for link in printed.links or ()
        ],
    )
    yield from entries_of(span, document.agent_from)


def _read_printed_log(document: Document) -> Reading:
    printed = msgspec.json.decode(document.text)
    record = LogRecord(
        printed.get("event_name"),
        as_object(printed.get("attributes")),
        _id(str(printed.get("trace_id"))),
        _id(str(printed.get("span_id"))),
        time_of(printed.get("timestamp")) or time_of(printed.get("observed_timestamp")),
        Scope(),
    )
    return scores_in_logs([record])


CONSOLE_READER = Reader(
    lambda keys: keys >= {"name", "context", "start_time"},
    _read_printed,
    marker=b"trace_state",
    shares_its_file=True,  # with whatever else the application prints
)
CONSOLE_LOGS_READER = Reader(
    lambda keys: keys >= {"body", "severity_number", "observed_timestamp"},
    _read_printed_log,
    marker=b"observed_timestamp",
    shares_its_file=True,
)
