"""Reads the scores in OpenTelemetry's evaluation events and in OpenInference's attributes.

A score is written without a look at what it judges, which may come days before or after it.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from ecp_tools.importing.calls import Caller, Score, Skipped
from ecp_tools.importing.readers import Assembler, GroupedEntry
from ecp_tools.importing.spans.nodes import NO_TRACE, Node, run_key, span_key
from ecp_tools.importing.spans.span import Attributes, Kind, Scope, Span
from ecp_tools.importing.values import (
    as_object,
    is_plausible_time,
    name_of,
    number_of,
    parsed,
    session_of,
)
from ecp_tools.protocol.hashing import content_digest

EVALUATION = "gen_ai.evaluation.result"
_LABELS = {"pass": "pass", "passed": "pass", "fail": "fail", "failed": "fail"}
_VALUES_OF_LABELS: dict[str | None, float] = {"pass": 1.0, "fail": 0.0}
_parts_of_name = re.compile(
    r"((trace\.|session\.|)(evaluation|annotation)s\.\d+\.\3\.)\w+"
).fullmatch


class LogRecord(NamedTuple):
    """One log record, as all file formats give it. An id that it lacks is empty, or all zeros."""

    event_name: str
    attributes: Attributes
    trace_id: str
    span_id: str
    time_ns: int
    scope: Scope

    @property
    def is_evaluation(self) -> bool:
        """Say whether it is a score. Older SDKs put the name of an event among its attributes."""
        return EVALUATION in (self.event_name, self.attributes.get("event.name"))


class Target(NamedTuple):
    """What a score judges, as far as its source says."""

    trace_id: str | None = None
    span_id: str | None = None
    response_id: str | None = None
    session_id: str | None = None


class StatedScore(NamedTuple):
    """A score as its source states it."""

    name: Any
    value: Any
    label: Any
    time_ns: int
    source: str
    judge: tuple[Any, ...] = ()
    """What tells it from other scores of the same name and target, but not from its correction."""


def score_entry(stated: StatedScore, target: Target) -> GroupedEntry | Skipped:
    """Return a score, in a group that holds nothing but its corrections."""
    name, label = name_of(stated.name), _LABELS.get(str(stated.label).lower())
    value = number_of(_VALUES_OF_LABELS.get(label) if stated.value is None else stated.value)
    if name is None or value is None or not is_plausible_time(stated.time_ns):
        return Skipped.UNREAD_SCORE
    trace_id, span_id, response_id, session_id = target
    ids = [each or None for each in (trace_id, span_id, response_id)]
    narrowest = ids if any(ids) else session_id
    identity = content_digest([narrowest or stated.time_ns, name, *stated.judge]).hex()[:32]
    span = span_key(trace_id or NO_TRACE, span_id) if span_id else None
    score = Score(
        key=f"score {identity}",
        revision=stated.time_ns,
        start_ns=stated.time_ns,
        source=stated.source,
        caller=Caller(session_id=session_of(session_id)),
        trace_id=trace_id or None,
        run_key=span and run_key(span),
        call_key=span,
        response_id=response_id,
        name=name,
        value=value,
        label=label,
    )
    return SCORES.place(score, identity)


def scores_in_logs(records: Iterable[LogRecord]) -> list[GroupedEntry | Skipped]:
    """Return the scores in one export of logs."""
    scores = [_evaluation(record) for record in records if record.is_evaluation]
    return scores or [Skipped.LOGS_OR_METRICS]


def _evaluation(record: LogRecord) -> GroupedEntry | Skipped:
    attributes = record.attributes
    if attributes.get("error.type"):
        return Skipped.UNREAD_SCORE
    evaluator = as_object(parsed(attributes.get("gen_ai.evaluation.evaluator.source"))).get("name")
    stated = StatedScore(
        attributes.get("gen_ai.evaluation.name"),
        attributes.get("gen_ai.evaluation.score.value"),
        attributes.get("gen_ai.evaluation.score.label"),
        record.time_ns,
        name_of(record.scope.name) or "opentelemetry-genai",
        (name_of(evaluator), name_of(attributes.get("user.id") or attributes.get("enduser.id"))),
    )
    session_id = attributes.get("gen_ai.conversation.id") or attributes.get("session.id")
    response_id = name_of(attributes.get("gen_ai.response.id"))
    trace_id = record.trace_id if record.trace_id.strip("0") else None
    span_id = record.span_id if record.span_id.strip("0") else None
    return score_entry(stated, Target(trace_id, span_id, response_id, name_of(session_id)))


def scores_in(span: Span, node: Node) -> Iterator[GroupedEntry | Skipped]:
    """Yield the scores that a span carries. One that does no work judges the span that it links."""
    events = [event for event in span.events if event.name == EVALUATION]
    results = _results_among(tuple(span.attributes))
    if not (events or results):
        return
    is_carrier = len(span.links) == 1 and node.kind is Kind.OTHER
    trace_id, span_id = span.links[0] if is_carrier else (span.trace_id, span.span_id)
    for event in events:
        time_ns = event.time_ns or node.time_ns
        yield _evaluation(
            LogRecord(event.name, event.attributes, trace_id, span_id, time_ns, span.scope)
        )
    session_id = node.caller.session_id
    targets = {
        "": Target(trace_id, span_id, session_id=session_id),
        "trace.": Target(trace_id, session_id=session_id),
        "session.": Target(session_id=session_id),
    }
    seen: Counter[tuple[str | None, ...]] = Counter()
    for prefix, scope, form in results:
        name, kind, identifier = (
            span.name_in(prefix + field) for field in ("name", "annotator_kind", "identifier")
        )
        seen[alike := (scope, form, name, kind, identifier)] += 1
        value, label = span.first(prefix + "score"), span.first(prefix + "label")
        judge = (kind, identifier, seen[alike])
        stated = StatedScore(name, value, label, node.time_ns, "openinference", judge)
        yield score_entry(stated, targets[scope])


@lru_cache(maxsize=256)
def _results_among(names: tuple[str, ...]) -> list[tuple[str, ...]]:
    """Return the prefix, the scope and the form of each result that these attributes state."""
    return sorted({match.groups() for match in map(_parts_of_name, names) if match})


SCORES = Assembler("score", msgspec.json.Decoder(list[Score]).decode, list)
