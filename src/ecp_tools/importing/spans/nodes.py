"""Defines what is kept of a span, and puts the spans of a trace in their places."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from ecp_tools.importing.calls import Call, Caller, Value
from ecp_tools.importing.spans.merging import tracing_of
from ecp_tools.importing.spans.span import Backend, Ending, Kind, Role
from ecp_tools.importing.values import record_id, salted

NO_TRACE = "-"
"""Takes the place of the trace in the key of a span that a score names by its id alone."""
_OPAQUE_KINDS = (
    Kind.MODEL,
    Kind.TOOL,
    Kind.PAUSED_TOOL,
    Kind.STOPPED_TOOL,
    Kind.AGENT,
    Kind.STEP,
    Kind.EMBEDDING,
)


class Node(Value, frozen=True):
    """One span, without its content. Once it is concealed, each id of a span is a `span_key`."""

    span_id: str
    parent_id: str
    kind: Kind
    caller: Caller
    is_attempt: bool
    has_scope: bool
    call: Call | None
    time_ns: int
    start_ns: int = 0
    role: Role | None = None
    ending: Ending | None = None
    trace_id: str = ""
    source: str = ""
    """Its producer. Like the id of its trace, it is kept only with a role."""
    spending: Call | None = None
    """What an agent's span says was paid for."""
    may_be_paused: bool = False
    backend: Backend | None = None
    key_without_trace: str = ""
    """All that an annotation of Phoenix knows of it."""
    implies_run: bool = False
    """Whether its producer writes it only within the span of a run."""

    @property
    def id(self) -> str:
        """Tell it from the other spans of its trace."""
        return self.span_id


class PlacedSpan(Value, frozen=True):
    """A span, with what its place in the trace says of it."""

    node: Node
    caller: Caller
    ancestors: int
    """How many are in the input so far."""
    parent: Node | None
    within: Node | None
    """The nearest ancestor that is a call, an agent or a step."""
    missing_ancestor: str
    """The id of the nearest ancestor that is not in the input, if any."""

    @property
    def within_id(self) -> str | None:
        """Return the id of `within`."""
        return self.within.span_id if self.within else None


@lru_cache(maxsize=256)  # each span names its parent
def span_key(trace_id: str, span_id: str) -> str:
    """Return what stands for a span's id. It is its call's key too, unless spans share one."""
    return span_id and record_id(f"span {trace_id} {span_id}")


def run_key(span: str) -> str:
    """Return the key of the run that the span with this key is."""
    return f"run {span}"


def concealed(node: Node, trace_id: str) -> Node:
    """Salt a span's digests with its id, and keep neither that nor its parent's."""
    is_annotatable = node.backend is Backend.PHOENIX
    return replace(
        node,
        span_id=span_key(trace_id, node.span_id),
        parent_id=span_key(trace_id, node.parent_id),
        call=node.call and _concealed_call(node.call, node, trace_id),
        spending=node.spending and _concealed_call(node.spending, node, trace_id),
        key_without_trace=span_key(NO_TRACE, node.span_id) if is_annotatable else "",
    )


def _concealed_call(call: Call, node: Node, trace_id: str) -> Call:
    tracing, request = tracing_of(call), None
    if call.in_digest and _is_secret(node.parent_id, trace_id):
        request = record_id(f"request {trace_id} {node.parent_id} {call.in_digest.hex()}")
    salt = node.span_id if _is_secret(node.span_id, trace_id) else ""
    return replace(
        call,
        key=span_key(trace_id, node.span_id),
        in_digest=salted(call.in_digest, salt),
        out_digest=salted(call.out_digest, salt),
        tracing=replace(
            tracing,
            parent=span_key(trace_id, node.parent_id) or None,
            shared_key=request if node.is_attempt and request else tracing.shared_key,
            request=request,
        ),
    )


def _is_secret(span_id: str, trace_id: str) -> bool:
    """Zipkin's tracers give a root the id of its trace, which records show."""
    return bool(span_id.strip("0")) and not trace_id.endswith(span_id[-16:])


def from_the_roots(by_id: dict[str, Node]) -> Iterator[PlacedSpan]:
    """Yield every span after its parent. A loop of parents is broken at some point of it."""
    children = defaultdict(list)
    for node in by_id.values():
        children[node.parent_id].append(node)
    unseen = set(by_id)
    for top in sorted(by_id.values(), key=lambda node: (node.parent_id in by_id, node.span_id)):
        if not unseen:
            return
        pending = [PlacedSpan(top, top.caller, 0, None, None, top.parent_id)]
        while pending:
            placed = pending.pop()
            if placed.node.span_id in unseen:
                unseen.remove(placed.node.span_id)
                yield placed
                pending += [_under(placed, child) for child in children[placed.node.span_id]]


def _under(parent: PlacedSpan, child: Node) -> PlacedSpan:
    within = parent.node if parent.node.kind in _OPAQUE_KINDS else parent.within
    caller = child.caller.filled_from(parent.caller)
    return PlacedSpan(
        child, caller, parent.ancestors + 1, parent.node, within, parent.missing_ancestor
    )


def fidelity(node: Node) -> tuple[bool, bool, bytes]:
    """Rank two forms of one span by how little they have lost on their way."""
    return node.backend is None, node.has_scope, node.tie_breaker()
