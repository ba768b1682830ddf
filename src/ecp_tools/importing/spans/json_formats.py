"""Reads spans from OTLP/JSON, and from the output of Python's console exporter."""

import re
from base64 import b64decode
from collections.abc import Iterator
from typing import Any

import msgspec

from ecp_tools.importing.readers import UNREADABLE, Damage, Document, GroupedEntry, Reader
from ecp_tools.importing.spans.span import Attributes, Event, Scope, Span
from ecp_tools.importing.spans.traces import entry_of
from ecp_tools.importing.values import as_object, time_of

# OTLP/JSON, as the Collector's file exporter and the JavaScript exporter write it

_ERROR_CODES = (2, "STATUS_CODE_ERROR")
_is_hex_id = re.compile(r"[0-9a-fA-F]{16}|[0-9a-fA-F]{32}").fullmatch
_is_base64_id = re.compile(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==").fullmatch


class _Message(msgspec.Struct, rename="camel", gc=False):
    """A message of the protocol. Any field may be left out, and unknown ones are ignored."""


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
        if self.array_value is not None:
            return [value.plain() for value in self.array_value.values]
        if self.kvlist_value is not None:
            return _attributes(self.kvlist_value.values)
        others = (self.int_value, self.double_value, self.bool_value, self.bytes_value)
        return next((value for value in others if value is not None), None)


class _KeyValue(_Message):
    key: str = ""
    value: _AnyValue | None = None


class _Array(_Message):
    values: tuple[_AnyValue, ...] = ()


class _KeyValues(_Message):
    values: tuple[_KeyValue, ...] = ()


class _Event(_Message):
    name: str = ""
    attributes: tuple[_KeyValue, ...] = ()


class _Status(_Message):
    code: int | str = 0
    message: str | None = None


class _Span(_Message):
    trace_id: str = ""
    span_id: str = ""
    parent_span_id: str | None = None
    name: str | None = None
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    attributes: tuple[_KeyValue, ...] = ()
    events: tuple[_Event, ...] = ()
    status: _Status | None = None


class _Scope(_Message):
    name: str = ""
    version: str | None = None


class _ScopeSpans(_Message):
    scope: _Scope | None = None
    spans: tuple[msgspec.Raw, ...] = ()
    """Decoded one at a time, to save memory, and so that a bad span costs no other."""


class _Resource(_Message):
    attributes: tuple[_KeyValue, ...] = ()


class _ResourceSpans(_Message):
    resource: _Resource | None = None
    scope_spans: tuple[_ScopeSpans, ...] = ()


class _Request(_Message):
    resource_spans: tuple[_ResourceSpans, ...] = ()


# Not strict, since a 64-bit integer may be a string or a number.
_decode_request = msgspec.json.Decoder(_Request, strict=False).decode
_decode_span = msgspec.json.Decoder(_Span, strict=False).decode


def _read_otlp(document: Document) -> Iterator[GroupedEntry | Damage]:
    for resource_spans in _decode_request(document.text).resource_spans:
        resource = _attributes((resource_spans.resource or _Resource()).attributes)
        for scope_spans in resource_spans.scope_spans:
            scope = scope_spans.scope or _Scope()
            for text in scope_spans.spans:
                try:
                    span = _span(
                        _decode_span(text), Scope(scope.name, scope.version or ""), resource
                    )
                except UNREADABLE as error:
                    yield Damage.of(error)
                else:
                    yield entry_of(span, document.agent_from)


def _span(span: _Span, scope: Scope, resource: Attributes) -> Span:
    status = span.status or _Status()
    return Span(
        trace_id=_otlp_id(span.trace_id),
        span_id=_otlp_id(span.span_id),
        parent_id=_otlp_id(span.parent_span_id or ""),
        name=span.name or "",
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        has_error_status=status.code in _ERROR_CODES,
        status_message=status.message or "",
        attributes=_attributes(span.attributes),
        events=[Event(event.name, _attributes(event.attributes)) for event in span.events],
        scope=scope,
        resource=resource,
    )


def _attributes(pairs: tuple[_KeyValue, ...]) -> Attributes:
    return {pair.key: pair.value.plain() for pair in pairs if pair.value is not None}


def _otlp_id(text: str) -> str:
    """OTLP asks for hex, but protobuf's own JSON writers give base64."""
    if _is_hex_id(text):
        return text.lower()
    return b64decode(text).hex() if _is_base64_id(text) else ""


OTLP_READER = Reader(
    lambda keys: "resourceSpans" in keys, _read_otlp, marker=b"resourceSpans|startTimeUnixNano"
)


# What Python's `ConsoleSpanExporter` prints

_PRINTED_ID = re.compile(r"(?:0x)?([0-9a-f]{32}|[0-9a-f]{16})")


class _PrintedContext(msgspec.Struct):
    trace_id: str
    span_id: str


class _PrintedStatus(msgspec.Struct, frozen=True):
    status_code: str = "UNSET"
    description: str | None = None


class _PrintedEvent(msgspec.Struct):
    name: str
    attributes: dict[str, Any] | None = None


class _PrintedSpan(msgspec.Struct):
    name: str
    context: _PrintedContext
    start_time: Any
    end_time: Any = None
    parent_id: str | None = None
    status: _PrintedStatus = _PrintedStatus()
    attributes: dict[str, Any] | None = None
    events: tuple[_PrintedEvent, ...] = ()
    resource: dict[str, Any] | None = None


_decode_printed = msgspec.json.Decoder(_PrintedSpan).decode


def _read_printed(document: Document) -> Iterator[GroupedEntry | Damage]:
    printed = _decode_printed(document.text)
    resource = printed.resource or {}
    span = Span(
        trace_id=_printed_id(printed.context.trace_id),
        span_id=_printed_id(printed.context.span_id),
        parent_id=_printed_id(printed.parent_id or ""),
        name=printed.name,
        start_ns=time_of(printed.start_time),
        end_ns=time_of(printed.end_time),
        has_error_status=printed.status.status_code == "ERROR",
        status_message=printed.status.description or "",
        attributes=printed.attributes or {},
        events=[Event(event.name, event.attributes or {}) for event in printed.events],
        scope=Scope(),
        resource=as_object(resource.get("attributes", resource)),
    )
    yield entry_of(span, document.agent_from)


def _printed_id(text: str) -> str:
    return match[1] if (match := _PRINTED_ID.fullmatch(text.lower())) else ""


CONSOLE_READER = Reader(
    lambda keys: keys >= {"name", "context", "start_time"},
    _read_printed,
    marker=b"trace_state",
    shares_its_file=True,  # with whatever else the application prints
)
