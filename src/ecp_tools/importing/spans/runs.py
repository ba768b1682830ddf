"""Finds the runs in a trace, and how each ended.

A run is the outermost span of an agent or a workflow. Hand-offs, and the agents that its tools
start, belong to it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ecp_tools.importing.calls import CUT_OFF, NO_END, Call, Caller, Run, main_model
from ecp_tools.importing.spans.merging import end_of
from ecp_tools.importing.spans.nodes import Node, PlacedSpan, run_key
from ecp_tools.importing.spans.span import CANCELLED, STEP_LIMIT, Ending, Kind, Role
from ecp_tools.model.actions import RunOutcome
from ecp_tools.protocol.actions import MODEL_CALL, PROVIDER_ERROR

_TOOLS = (Kind.TOOL, Kind.PAUSED_TOOL, Kind.STOPPED_TOOL)
_MEMBERS = (Role.AGENT, Role.STEP)


@dataclass(slots=True)
class _RunSpans:
    """The spans of one run, each after its parent."""

    span_id: str
    own: list[PlacedSpan] = field(default_factory=list)
    delegated: list[PlacedSpan] = field(default_factory=list)
    """Those within its tools. What fails there is the tool's failure, which a run can survive."""


class Runs:
    """The runs of one trace, whose spans are given each after its parent."""

    def __init__(self, placed: list[PlacedSpan]) -> None:
        self._trace_id = max(each.node.trace_id for each in placed)
        self._runs: dict[str, _RunSpans] = {}
        self._around: dict[str, _RunSpans] = {}
        self._starts = _starts_of_runs(placed)
        closed: set[str] = set()  # spans within which no run begins
        strays = []
        for each in placed:
            node = each.node
            is_closed = node.parent_id in closed or node.role is Role.JUDGE
            run = None if node.role is Role.JUDGE else self._around.get(node.parent_id)
            if run is None and not is_closed:
                run = self._begun_by(each)
            if run is not None:
                self._around[node.span_id] = run
                (run.delegated if is_closed else run.own).append(each)
            elif not is_closed and _awaits_its_run(each):
                strays.append(each)
            if is_closed or (node.kind in _TOOLS and (run or _awaits_its_caller(each))):
                closed.add(node.span_id)
        # The spans of one unfinished run can lack several ancestors, so a trace has one at most.
        self._stray = min(strays, key=lambda each: (each.node.time_ns, each.node.id), default=None)

    def is_run(self, node: Node) -> bool:
        """Say whether a span has a run's record."""
        return node.span_id in self._runs

    def key_around(self, node: Node) -> str | None:
        """Return the key of the run that a span belongs to."""
        run = self._around.get(node.span_id)
        return run_key(run.span_id) if run else None

    def with_calls(self, calls: Iterable[Call]) -> Iterator[Run]:
        """Yield the runs, given the calls of the trace."""
        calls_by_run = defaultdict(list)
        for call in calls:
            calls_by_run[call.run_key].append(call)
        if unfinished := self._stray and _unfinished_run(self._stray, calls_by_run[None]):
            yield unfinished
        for spans in self._runs.values():
            run = self._run_of(spans, calls_by_run[run_key(spans.span_id)])
            if not (unfinished and _is_within(run, spans, unfinished)):
                yield run

    def _begun_by(self, placed: PlacedSpan) -> _RunSpans | None:
        node = placed.node
        if node.span_id in self._starts:
            span_id = node.span_id
        elif node.role is Role.AGENT:  # so its parent has not ended yet, or it has none
            span_id = node.parent_id or node.span_id
        else:
            return None
        if not node.start_ns:
            return None
        return self._runs.setdefault(span_id, _RunSpans(span_id))

    def _run_of(self, spans: _RunSpans, calls: list[Call]) -> Run:
        top, every = spans.own[0], [*spans.own, *spans.delegated]
        own = sorted(spans.own, key=lambda each: (each.node.start_ns, each.ancestors))
        outermost = [each.node for each in own if each.ancestors == top.ancestors]
        ending = _ending(spans.span_id, [each.node for each in own]) or _last_answer(calls)
        inner = {each.node.span_id for each in every if self._may_pass_for_a_run(each.node)}
        return Run(
            key=run_key(spans.span_id),
            revision=top.ancestors + len(every),
            start_ns=outermost[0].start_ns,
            end_ns=max(node.time_ns for node in outermost),
            source=next(filter(None, (each.node.source for each in own)), ""),
            caller=_caller(own),
            merged_keys=tuple(map(run_key, sorted(inner - {spans.span_id}))),
            trace_id=self._trace_id,
            outcome=ending.outcome,
            reason=ending.reason,
            model=main_model(calls),
            place_rank=(1 if top.parent else 2) if top.missing_ancestor else 0,
        )

    def _may_pass_for_a_run(self, node: Node) -> bool:
        """Say whether a file that was cut can give a run with the key of this span."""
        is_step = node.implies_run and node.call is None
        return is_step or node.role is Role.AGENT or node.span_id in self._starts


def _starts_of_runs(placed: list[PlacedSpan]) -> set[str]:
    """Return the ids of the spans that are runs, unless they lie within one."""
    starts = {each.node.span_id for each in placed if each.node.role is Role.RUN}
    parents = {each.node.parent_id for each in placed if each.node.role in _MEMBERS}
    for parent in (each.parent for each in placed if each.node.span_id in parents):
        # A nameless span around agents' runs only groups them.
        is_named = parent and (parent.caller.agent or parent.caller.workflow)
        if parent and parent.kind is Kind.AGENT and not is_named:
            starts.discard(parent.span_id)
    return starts | parents


def _awaits_its_caller(tool: PlacedSpan) -> bool:
    """Say whether the run that called a tool is still to come. An MCP server may never see it."""
    call = tool.node.call
    return bool(tool.missing_ancestor) and not (call and call.tracing and call.tracing.is_mcp)


def _awaits_its_run(placed: PlacedSpan) -> bool:
    """Say whether a span that is in no run shows that one has begun."""
    node = placed.node
    shows_a_run = node.role is Role.STEP or (node.implies_run and node.kind is Kind.MODEL)
    return shows_a_run and bool(placed.missing_ancestor and node.start_ns)


def _unfinished_run(first: PlacedSpan, calls: list[Call]) -> Run:
    """Describe the run around a span, as it stands if the run's own span never comes."""
    origin = first.node.call or first.node
    return Run(
        key=run_key(first.missing_ancestor),
        start_ns=first.node.start_ns,
        source=origin.source,
        caller=first.caller,
        trace_id=origin.trace_id,
        outcome=RunOutcome.FAILED,
        reason=NO_END,
        model=main_model(calls),
        lacks_end=True,
    )


def _is_within(run: Run, spans: _RunSpans, unfinished: Run) -> bool:
    """Tell a sub-agent, or an agent that has handed off, from an earlier or a parallel task."""
    has_handed_off = spans.own[0].node.span_id != spans.span_id
    is_other_agent = run.caller.agent != unfinished.caller.agent
    was_called = is_other_agent and run.start_ns > unfinished.start_ns
    return spans.own[0].parent is None and run.place_rank > 0 and (has_handed_off or was_called)


def _caller(own: list[PlacedSpan]) -> Caller:
    """Name a run after the first agent in it, if its own span names none."""
    caller = own[0].caller
    for other in dict.fromkeys(each.caller for each in own):
        caller = caller.filled_from(other)
    return caller


def _ending(span_id: str, own: list[Node]) -> Ending | None:
    """Say how a run ended: as its own span did, or in a failure that no answer made up for."""
    models = [node for node in own if node.kind is Kind.MODEL]
    answers = [node for node in models if _ending_of(node) is None]
    last_asked = max((node.start_ns for node in answers), default=0)
    last_answered = max((node.time_ns for node in answers), default=0)
    stated = next((node.ending for node in own if node.span_id == span_id), None)
    if stated == STEP_LIMIT and not _was_still_at_work(own, models):
        stated = None
    endings = [
        stated,
        *(node.ending for node in own if _is_part(node, span_id) and node.time_ns > last_asked),
        *(_ending_of(node) for node in reversed(models) if node.start_ns >= last_answered),
    ]
    known = [each for each in endings if each]
    failures = [each for each in known if each.outcome is RunOutcome.FAILED]
    if stated == CANCELLED or not failures:
        return CANCELLED if known else None
    return next((each for each in failures if each.reason), failures[0])


def _last_answer(calls: list[Call]) -> Ending:
    """Say how a run ended in which nothing failed. An answer that was cut off does not do."""
    answers = (call for call in calls if call.action == MODEL_CALL)
    last = max(answers, key=lambda call: (end_of(call), call.key), default=None)
    if last and last.outcome.cut_off and not last.outcome.stopped:
        return Ending(RunOutcome.FAILED, CUT_OFF)
    return Ending(RunOutcome.COMPLETED)


def _is_part(node: Node, run_id: str) -> bool:
    return node.role is not None and node.span_id != run_id and node.ending != STEP_LIMIT


def _ending_of(model: Node) -> Ending | None:
    outcome = (model.call or Call()).outcome
    if outcome.failed:
        fallback = PROVIDER_ERROR if outcome.provider_failed else None
        return model.ending or Ending(RunOutcome.FAILED, fallback)
    return CANCELLED if outcome.stopped else None


def _was_still_at_work(own: list[Node], models: list[Node]) -> bool:
    """Tell a limit from a single step, and from a tool that the application is left to run.

    A loop may also be set to stop at a certain tool, which it has then not used before.
    """
    if len(models) <= 1:
        return not models
    tools = [node.call for node in own if node.kind is Kind.TOOL and node.call]
    last = {call.tool for call in tools if call.start_ns >= models[-1].start_ns}
    earlier = {call.tool for call in tools if call.start_ns < models[-1].start_ns}
    return bool(last) and last <= earlier
