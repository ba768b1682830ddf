"""Translates the exports of Jaeger, Phoenix and Langfuse into the spans that they were sent.

Tempo exports OTLP, and needs no translation.
"""

import re
from collections.abc import Iterator, Set
from typing import Any

import msgspec

from ecp_tools.importing.calls import Skipped
from ecp_tools.importing.readers import Damage, Document, GroupedEntry, Reader, Reading
from ecp_tools.importing.spans.scores import StatedScore, Target, score_entry
from ecp_tools.importing.spans.span import Attributes, Backend, Scope, Span, SpanEvent
from ecp_tools.importing.spans.traces import entries_of
from ecp_tools.importing.values import (
    NS_PER_MS,
    Members,
    as_list,
    as_object,
    name_of,
    parsed,
    time_of,
)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _id(value: Any, digits: int = 0) -> str:
    """Return an id, with any zeros that were dropped from the start of its digits."""
    name = (name_of(value) or "").lower().removeprefix("0x")
    return name and name.zfill(digits)


def _objects(value: Any) -> list[Members]:
    return [each for each in as_list(value) if isinstance(each, dict)]


def _flattened(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the attributes that a backend has nested by the dots in their names."""
    if isinstance(value, list) and _objects(value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _flattened(member, f"{path}.{key}" if path else key)
    elif value is not None:
        yield path, value


def _under(prefix: str, attributes: Attributes) -> dict[str, Any]:
    return {k.removeprefix(prefix): v for k, v in attributes.items() if k.startswith(prefix)}


# Jaeger


class _Tag(msgspec.Struct):
    key: str
    value: Any = None


class _Log(msgspec.Struct):
    timestamp: int = 0
    fields: list[_Tag] | None = None


class _Reference(msgspec.Struct):
    kind: str = msgspec.field(name="refType")
    trace_id: str = msgspec.field(name="traceID")
    span_id: str = msgspec.field(name="spanID")


class _Process(msgspec.Struct, rename="camel"):
    service_name: str | None = None
    tags: list[_Tag] | None = None


class _JaegerSpan(msgspec.Struct, rename="camel"):
    """Its times are in microseconds."""

    trace_id: str = msgspec.field(name="traceID")
    span_id: str = msgspec.field(name="spanID")
    process_id: str = msgspec.field(name="processID", default="")
    operation_name: str = ""
    start_time: int = 0
    duration: int = 0
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None


class _JaegerTrace(msgspec.Struct):
    spans: list[_JaegerSpan] | None = None
    processes: dict[str, _Process] | None = None


def _read_jaeger(document: Document) -> Reading:
    trace = msgspec.json.decode(document.text, type=_JaegerTrace, strict=False)
    for span in trace.spans or ():
        process = (trace.processes or {}).get(span.process_id, _Process())
        yield from entries_of(_jaeger_span(span, process), document.agent_from)


def _jaeger_span(span: _JaegerSpan, process: _Process) -> Span:
    tags, references = _tags(span.tags), span.references or []
    logs = [(_tags(log.fields), log.timestamp * 1000) for log in span.logs or ()]
    scope = _under("otel.library.", tags) | _under("otel.scope.", tags)
    return Span(
        trace_id=_id(span.trace_id, 32),
        span_id=_id(span.span_id, 16),
        parent_id=next((_id(r.span_id, 16) for r in references if r.kind == "CHILD_OF"), ""),
        name=span.operation_name,
        start_ns=span.start_time * 1000,
        end_ns=(span.start_time + span.duration) * 1000,
        has_error_status=tags.get("error") in (True, "true")
        or tags.get("otel.status_code") == "ERROR",
        status_message=_text(tags.get("otel.status_description") or tags.get("error.message")),
        attributes=tags,
        events=[SpanEvent(_text(fields.get("event")), fields, time_ns) for fields, time_ns in logs],
        scope=Scope(_text(scope.get("name")), _text(scope.get("version"))),
        resource=_tags(process.tags) | {"service.name": process.service_name},
        links=[
            (_id(r.trace_id, 32), _id(r.span_id, 16)) for r in references if r.kind != "CHILD_OF"
        ],
        has_lost_attributes=bool(tags.get("otel.dropped_attributes_count")),
        backend=Backend.JAEGER,
    )


def _tags(tags: list[_Tag] | None) -> dict[str, Any]:
    return {tag.key: tag.value for tag in tags or ()}


# Phoenix, whose API nests what the rows of its data frames name with dots

_OPENINFERENCE_KIND = "openinference.span.kind"
_MARKS_OF_OTHER_CONVENTIONS = ("gen_ai.operation.name", "llm.request.type", "traceloop.span.kind")


def _is_of_phoenix(keys: Set[str]) -> bool:
    return keys >= {"status_code", "start_time"} and bool(keys & {"context", "context.span_id"})


def _read_phoenix_span(document: Document) -> Reading:
    stated = msgspec.json.decode(document.text)
    fields = dict(_flattened(stated))
    attributes = _under("attributes.", fields)
    attributes.setdefault("metadata", _under("metadata.", attributes))
    kind = attributes.pop(_OPENINFERENCE_KIND, fields.get("span_kind"))
    # Phoenix adds OpenInference's attributes to the spans of other conventions.
    if kind != "UNKNOWN" and not any(mark in attributes for mark in _MARKS_OF_OTHER_CONVENTIONS):
        attributes[_OPENINFERENCE_KIND] = kind
    span = Span(
        trace_id=_id(fields.get("context.trace_id")),
        span_id=_id(fields.get("context.span_id")),
        parent_id=_id(fields.get("parent_id")),
        name=_text(fields.get("name")),
        start_ns=_phoenix_time(fields.get("start_time")),
        end_ns=_phoenix_time(fields.get("end_time")),
        has_error_status=fields.get("status_code") == "ERROR",
        status_message=_text(fields.get("status_message")),
        attributes=attributes,
        events=[
            SpanEvent(_text(event.get("name")), dict(_flattened(event.get("attributes"))))
            for event in _objects(stated.get("events"))
        ],
        scope=Scope(),
        resource={},
        backend=Backend.PHOENIX,
    )
    yield from entries_of(span, document.agent_from)
    for annotation in _objects(stated.get("annotations")):
        yield _phoenix_score({"span_id": span.span_id, **annotation})


def _phoenix_score(annotation: Members) -> GroupedEntry | Skipped:
    fields = dict(_flattened(annotation))
    score = StatedScore(
        fields.get("annotation_name") or fields.get("name"),
        fields.get("result.score"),
        fields.get("result.label"),
        _phoenix_time(fields.get("updated_at") or fields.get("created_at")),
        Backend.PHOENIX.value,
        (name_of(fields.get("annotator_kind")), name_of(fields.get("identifier")), 1),
    )
    if span_id := _id(fields.get("span_id")):
        return score_entry(score, Target(span_id=span_id))
    trace_id, session_id = _id(fields.get("trace_id")), name_of(fields.get("session_id"))
    return score_entry(score, Target(trace_id, session_id=session_id))


def _phoenix_time(value: Any) -> int:
    return value * NS_PER_MS if type(value) is int else time_of(value)


# Langfuse, whose API has in camel case what its scheduled export has in snake case

_CAPITAL = re.compile(r"[A-Z]")
_OBSERVATION = "langfuse.observation."
_CONTENT_KEYS = {
    "ai.operationId": (
        *("ai.prompt.messages", "ai.response.text"),
        *("ai.toolCall.args", "ai.toolCall.result"),
    ),
    _OPENINFERENCE_KIND: ("input.value", "output.value") * 2,
    "traceloop.span.kind": ("traceloop.entity.input", "traceloop.entity.output") * 2,
    **dict.fromkeys(
        ("gen_ai.operation.name", "gen_ai.request.model", "span.type"),
        (
            *("gen_ai.input.messages", "gen_ai.output.messages"),
            *("gen_ai.tool.call.arguments", "gen_ai.tool.call.result"),
        ),
    ),
}
"""For each convention's mark, where it had a model's input and output, and then a tool's."""


def _in_snake_case(stated: Members) -> dict[str, Any]:
    return {_CAPITAL.sub(r"_\g<0>", key).lower(): value for key, value in stated.items()}


def _read_langfuse(document: Document) -> Reading:
    """Read an observation, a score, or a trace with those of its own."""
    stated = msgspec.json.decode(document.text)
    if "observations" not in stated:
        rows, trace = [stated], {}
    else:
        trace = _in_snake_case(as_object(stated.get("trace")) or stated)
        observations = stated["observations"] or trace.get("observations")
        rows = _objects(observations) + _objects(stated.get("scores") or trace.get("scores"))
    shared = {
        "trace_id": trace.get("id"),
        "session_id": trace.get("session_id"),
        "release": trace.get("release"),
    }
    for row in map(_in_snake_case, rows):
        if "type" in row:
            inherited = {key: value for key, value in shared.items() if not row.get(key)}
            yield from _observation(row | inherited, document.agent_from)
        else:
            yield _langfuse_score(row)


def _observation(row: Members, agent_from: str | None) -> Reading:
    if not row.keys() & {"name", "level"}:
        return [Damage("an observation lacks the fields `basic`, so a failure would not show")]
    has_failed = row.get("level") == "ERROR"
    signs_of_an_end = (row.get("end_time"), row.get("output"), row.get("usage_details"))
    if not any(signs_of_an_end) and not has_failed and row["type"] != "EVENT":
        return [Skipped.UNFINISHED_CALL]
    metadata = dict(_flattened(as_object(parsed(row.get("metadata")))))
    span = Span(
        trace_id=_id(row.get("trace_id")),
        span_id=_id(row.get("id")),
        parent_id=_id(row.get("parent_observation_id")),
        name=_text(row.get("name")),
        start_ns=time_of(row.get("start_time")),
        end_ns=time_of(row.get("end_time")),
        has_error_status=has_failed,
        status_message=_text(row.get("status_message")),
        attributes=_attributes_of(row, metadata),
        events=(),
        scope=Scope(_text(metadata.get("scope.name")), _text(metadata.get("scope.version"))),
        resource=_under("resourceAttributes.", metadata),
        backend=Backend.LANGFUSE,
    )
    return entries_of(span, agent_from)


def _attributes_of(row: Members, metadata: Attributes) -> Attributes:
    """Return those of another library, which Langfuse keeps but for content, or else its SDK's."""
    kind, original = _text(row["type"]).lower(), _under("attributes.", metadata)
    content = [row.get(side) or None for side in ("input", "output")]
    costs = as_object(parsed(row.get("cost_details")))
    cost = costs.get("total", row.get("total_cost") or row.get("calculated_total_cost") or None)
    restored = {
        "langfuse.session.id": row.get("session_id"),
        "langfuse.release": row.get("release"),
        "langfuse.environment": row.get("environment"),
    }
    keys = next((keys for mark, keys in _CONTENT_KEYS.items() if mark in original), None)
    if keys and _OBSERVATION + "type" not in original:
        restored |= dict(zip(keys[2:] if kind == "tool" else keys[:2], content, strict=True))
        restored |= dict.fromkeys(("llm.cost.total", "gen_ai.cost.total_cost"), cost)
    else:
        own = {
            "type": kind,
            "input": content[0],
            "output": content[1],
            "model.name": row.get("provided_model_name") or row.get("model"),
            "usage_details": row.get("usage_details") or row.get("usage"),
            "cost_details": costs or {"total": cost},
            **{f"metadata.{key}": value for key, value in metadata.items()},
        }
        restored |= {_OBSERVATION + key: value for key, value in own.items()}
    return {key: value for key, value in restored.items() if value is not None} | original


def _langfuse_score(row: Members) -> GroupedEntry | Skipped:
    value, label = row.get("value"), row.get("string_value")
    match row.get("data_type"):
        case "CATEGORICAL" if isinstance(value, str):
            value, label = None, value
        case "CATEGORICAL" if not (value or row.get("config_id")):  # 0 stands for no number
            value = None
        case "TEXT" | "CORRECTION":
            return Skipped.UNREAD_SCORE
    if subject := as_object(row.get("subject")):
        row = {
            **row,
            "trace_id": subject.get("traceId"),
            f"{subject.get('kind')}_id": subject.get("id"),
        }
    time_ns = max(time_of(row.get(key)) for key in ("timestamp", "updated_at"))
    score = StatedScore(
        row.get("name"), value, label, time_ns, Backend.LANGFUSE.value, (_id(row.get("id")),)
    )
    trace_id, span_id = (_id(row.get(key)) for key in ("trace_id", "observation_id"))
    return score_entry(score, Target(trace_id, span_id, session_id=name_of(row.get("session_id"))))


def _is_of_langfuse(keys: Set[str]) -> bool:
    if "observations" in keys:
        return "trace" in keys or "scores" in keys or "timestamp" in keys
    return any(
        keys >= required
        for required in (
            {"id", "type", "traceId", "startTime"},
            {"id", "type", "trace_id", "start_time"},
            {"name", "timestamp", "dataType"},
            {"name", "timestamp", "data_type"},
        )
    )


BACKEND_READERS = (
    Reader(lambda keys: keys >= {"spans", "processes"}, _read_jaeger, marker=b"spanID"),
    Reader(_is_of_phoenix, _read_phoenix_span, marker=b"span_kind"),
    Reader(
        lambda keys: "annotator_kind" in keys,
        lambda document: [_phoenix_score(msgspec.json.decode(document.text))],
        marker=b"annotator_kind",
    ),
    Reader(_is_of_langfuse, _read_langfuse, marker=b"parentObservationId|parent_observation_id"),
)
