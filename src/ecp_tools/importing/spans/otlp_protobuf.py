"""Reads an OTLP export request in protobuf."""

from base64 import b64encode
from collections.abc import Iterable
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData
from opentelemetry.proto.trace.v1 import trace_pb2

from ecp_tools.importing.calls import Skipped
from ecp_tools.importing.readers import Damage, Document, Reader, Reading
from ecp_tools.importing.spans.scores import EVALUATION, LogRecord, scores_in_logs
from ecp_tools.importing.spans.span import Attributes, Scope, Span, SpanEvent
from ecp_tools.importing.spans.traces import entries_of

_SPAN_ID_BYTES = 8


def _read(document: Document) -> Reading:
    """Read one message. Nothing in it names its signal, so traces are known by their ids."""
    try:
        traces = trace_pb2.TracesData.FromString(document.text)
    except DecodeError:
        return _other_signal(document.text)
    spans = [
        span for each in traces.resource_spans for scope in each.scope_spans for span in scope.spans
    ]
    if spans and all(len(span.span_id) != _SPAN_ID_BYTES for span in spans):
        return _other_signal(document.text)
    return list(_entries(traces, document.agent_from))


def _other_signal(text: bytes) -> Reading:
    for signal in (LogsData, MetricsData):
        try:
            message = signal.FromString(text)
        except DecodeError:
            continue
        if isinstance(message, LogsData) and EVALUATION.encode() in text:
            return scores_in_logs(_log_records(message))
        return [Skipped.LOGS_OR_METRICS]
    return [Damage("the protobuf message is damaged")]


def _log_records(logs: LogsData) -> Iterable[LogRecord]:
    return (
        LogRecord(
            record.event_name,
            _attributes(record.attributes),
            record.trace_id.hex(),
            record.span_id.hex(),
            record.time_unix_nano or record.observed_time_unix_nano,
            Scope(scope_logs.scope.name, scope_logs.scope.version),
        )
        for resource_logs in logs.resource_logs
        for scope_logs in resource_logs.scope_logs
        for record in scope_logs.log_records
    )


def _entries(traces: trace_pb2.TracesData, agent_from: str | None) -> Reading:
    for resource_spans in traces.resource_spans:
        resource = _attributes(resource_spans.resource.attributes)
        for scope_spans in resource_spans.scope_spans:
            scope = Scope(scope_spans.scope.name, scope_spans.scope.version)
            for span in scope_spans.spans:
                yield from entries_of(_span(span, scope, resource), agent_from)


def _span(span: trace_pb2.Span, scope: Scope, resource: Attributes) -> Span:
    return Span(
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex() if len(span.span_id) == _SPAN_ID_BYTES else "",
        parent_id=span.parent_span_id.hex(),
        name=span.name,
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        has_error_status=span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
        status_message=span.status.message,
        attributes=_attributes(span.attributes),
        events=[
            SpanEvent(event.name, _attributes(event.attributes), event.time_unix_nano)
            for event in span.events
        ],
        scope=scope,
        resource=resource,
        links=[(link.trace_id.hex(), link.span_id.hex()) for link in span.links],
        has_lost_attributes=bool(span.dropped_attributes_count),
    )


def _attributes(pairs: Iterable[KeyValue]) -> Attributes:
    return {pair.key: _plain(pair.value) for pair in pairs}


def _plain(value: AnyValue) -> Any:
    """Return the same value that OTLP/JSON gives, so that content has the same hash in both."""
    match value.WhichOneof("value"):
        case "array_value":
            return [_plain(each) for each in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case "bytes_value":
            return b64encode(value.bytes_value).decode()
        case field:
            return getattr(value, field) if field else None


READER = Reader(lambda _keys: False, _read, marker=b"")  # known by a file's first bytes instead
