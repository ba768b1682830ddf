"""Defines what is kept of a span, and puts the spans of a trace in their places."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ecp_tools.importing.calls import Call, Caller, Value
from ecp_tools.importing.spans.span import Backend, Ending, Kind, Role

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
    """One span, without its content."""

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

    @property
    def id(self) -> str:
        """Tell it from the other spans of its trace."""
        return self.span_id


class Placed(Value, frozen=True):
    """A span, with what its place in the trace says of it."""

    node: Node
    caller: Caller
    ancestors: int
    """How many are in the input so far."""
    parent: Node | None
    within: Node | None
    """The nearest ancestor that is a call, an agent or a step."""
    lacks_ancestors: bool

    @property
    def within_id(self) -> str | None:
        """Return the id of `within`."""
        return self.within.span_id if self.within else None


def call_key(trace_id: str, span_id: str) -> str:
    """Return the key of the call that a span is, unless it shares one with other spans."""
    return f"span {trace_id} {span_id}"


def run_key(trace_id: str, span_id: str) -> str:
    """Return the key of the run that a span is."""
    return f"run {trace_id} {span_id}"


def distinct(nodes: Iterable[Node]) -> tuple[dict[str, Node], list[Node]]:
    """Return each span once, by id, and the repeats. The form that has lost the least is kept."""
    by_id: dict[str, Node] = {}
    repeats = []
    for node in nodes:
        if (known := by_id.setdefault(node.span_id, node)) is not node:
            repeats.append(node)
            if node != known:
                by_id[node.span_id] = max(known, node, key=_preference)
    return by_id, repeats


def from_the_roots(by_id: dict[str, Node]) -> Iterator[Placed]:
    """Yield every span after its parent. A loop of parents is broken at some point of it."""
    children = defaultdict(list)
    for node in by_id.values():
        children[node.parent_id].append(node)
    unseen = set(by_id)
    for top in sorted(by_id.values(), key=lambda node: (node.parent_id in by_id, node.span_id)):
        if not unseen:
            return
        pending = [Placed(top, top.caller, 0, None, None, bool(top.parent_id))]
        while pending:
            placed = pending.pop()
            if placed.node.span_id in unseen:
                unseen.remove(placed.node.span_id)
                yield placed
                pending += [_under(placed, child) for child in children[placed.node.span_id]]


def _under(parent: Placed, child: Node) -> Placed:
    within = parent.node if parent.node.kind in _OPAQUE_KINDS else parent.within
    caller = child.caller.filled_from(parent.caller)
    return Placed(child, caller, parent.ancestors + 1, parent.node, within, parent.lacks_ancestors)


def _preference(node: Node) -> tuple[bool, bool, bytes]:
    return node.backend is None, node.has_scope, node.tie_breaker()
