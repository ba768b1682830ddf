"""Defines calls, runs and scores as every source describes them, and what has no record."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from operator import or_
from typing import Any

from msgspec import Struct, msgpack
from msgspec.structs import astuple

from ecp_tools.model.actions import RunOutcome
from ecp_tools.model.text import counted, some_names
from ecp_tools.protocol.actions import MODEL_CALL

CUT_OFF = "incomplete"
"""The `reason` of a run whose last answer was cut off."""
NO_END = "no_end"
"""The `reason` of a run whose log just stops, as when its process is killed."""


class Value(Struct, frozen=True, omit_defaults=True, gc=False):
    """A frozen value that is cheap to store. An import makes millions of them.

    Ledgers keep entries as JSON, by the names of their fields and classes. So no name or default
    ever changes, and a new field comes last and has a default.
    """

    def tie_breaker(self) -> bytes:
        """Order two versions of equal merit, in a way that does not depend on their arrival."""
        return msgpack.encode(_as_arrays(self))


class Skipped(StrEnum):
    """Why something in the input has no record."""

    DUPLICATE = "duplicate"
    OTHER_SPAN = "other-span"
    EMBEDDING = "embedding"
    UNKNOWN_OPERATION = "unknown-operation"
    LOST_ATTRIBUTES = "lost-attributes"
    UNREAD_SCORE = "unread-score"
    OTHER_LINE = "other-line"
    WARMUP = "warmup"
    DECLINED_TOOL = "declined-tool"
    PAUSED_TOOL = "paused-tool"
    UNFINISHED_CALL = "unfinished-call"
    UNFINISHED_RUN = "unfinished-run"
    UNNAMED_RUN = "unnamed-run"
    IN_FLIGHT = "in-flight"
    ANSWER_WITHOUT_USAGE = "answer-without-usage"
    LOGS_OR_METRICS = "logs-or-metrics"
    ECP_RECORD = "ecp-record"
    UNKNOWN_LINE = "unknown-line"
    OTHER_FILE = "other-file"
    UNOPENED = "unopened"
    DAMAGED = "damaged"


class Lack(StrEnum):
    """What the source does not say of a call that has a record."""

    TOKENS = "tokens"
    FINISH_REASON = "finish-reason"
    FAILURES = "failures"
    AGENT_FROM = "agent-from"


class Usage(Value, frozen=True):
    """The tokens of a model call. `tokens_in` includes those that the other counts name."""

    tokens_in: int | None = None
    tokens_out: int | None = None
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """Those of `cache_write` that are kept for an hour, which costs more."""
    thinking: int = 0
    """Output that is billed, but that the producer has left out of `tokens_out`."""


class Outcome(Value, frozen=True):
    """What the source shows of how a call went."""

    failed: bool = False
    provider_failed: bool = False
    cut_off: bool = False
    retried: bool = False
    has_finish_reason: bool = False
    """Without one, a cut-off would not show."""
    stopped: bool = False
    """Whether it was given up before its answer had come."""

    def __or__(self, other: "Outcome") -> "Outcome":
        return Outcome(*map(or_, astuple(self), astuple(other)))


class Caller(Value, frozen=True):
    """Who made a call, and in which conversation. Each group is in order of preference."""

    chosen_agent: str | None = None
    """The value that `agent_from` asked for."""
    agent: str | None = None
    workflow: str | None = None
    service: str | None = None

    agent_version: str | None = None
    release: str | None = None
    service_version: str | None = None

    session_id: str | None = None

    @property
    def names(self) -> tuple[str | None, ...]:
        """Return the names that its agent can be given, the best first."""
        return self.chosen_agent, self.agent, self.workflow, self.service

    @property
    def name(self) -> str:
        """Return the best of them, or else OpenTelemetry's own default."""
        return next(filter(None, self.names), "unknown_service")

    @property
    def name_rank(self) -> int:
        """Count the better names that it lacks."""
        for rank, name in enumerate(self.names):
            if name:
                return rank
        return len(self.names)

    def filled_from(self, other: "Caller") -> "Caller":
        """Take what is not stated here from `other`, but not the version of another agent."""
        if self == other:  # as for most spans and their parents
            return self
        is_same_agent = self.agent in (None, other.agent)
        return Caller(
            self.chosen_agent or other.chosen_agent,
            self.agent or other.agent,
            self.workflow or other.workflow,
            self.service or other.service,
            self.agent_version or (other.agent_version if is_same_agent else None),
            self.release or other.release,
            self.service_version or other.service_version,
            self.session_id or other.session_id,
        )


class Tracing(Value, frozen=True):
    """What tells whether two spans describe the same call."""

    instrumentations: tuple[str, ...]
    process: str
    parent: str | None
    """The key of the parent span."""
    call_id: str | None
    """The id of a model's response, or of a tool call."""
    first_end_ns: int
    """When the first of the call's spans ended. That span is also the first in a log."""
    shared_key: str | None
    """A key from this first span that the call's other spans would give too."""
    lacks_ancestors: bool = False
    """Whether the root of its trace is still unknown."""
    is_mcp: bool = False
    """Whether it is a request to a server of tools, whose client may call the tool otherwise."""
    request: str | None = None
    """A hash of its parent and its input, which the attempts at one request share."""


class Item(Value, frozen=True, kw_only=True, tag=True):
    """Something that becomes a record. None means "not stated"."""

    key: str = ""
    """The source's own ids for it, or their `record_id`. It stays the same while its log grows."""
    revision: int = 0
    """Grows with what is known of it, so that a fuller version replaces a partial one."""
    start_ns: int = 0
    end_ns: int | None = None
    source: str = ""
    caller: Caller = Caller()
    is_copy: bool = False
    """Whether it is known from the history that a fork has copied."""
    tracing: Tracing | None = None
    merged_keys: tuple[str, ...] = ()
    """The keys that its spans would have alone, if it has several."""
    groups: tuple[str, ...] = ()
    """The keys of the traces, or of the transcript, that it was assembled from."""
    trace_id: str | None = None
    run_key: str | None = None
    """The key of the run that it is part of, or that it scores."""
    response_id: str | None = None
    thread: str = ""
    """Who surely made it, where sibling threads can give different calls the same key."""


class Call(Item, frozen=True, kw_only=True):
    """One request to a model, with its retries, or one run of a tool, or other spending."""

    action: str = MODEL_CALL
    """`USAGE` for tokens that are paid for but are no call, such as an embedding's."""
    outcome: Outcome = Outcome()
    requested_model: str | None = None
    response_model: str | None = None
    provider: str | None = None
    tool: str | None = None
    usage: Usage | None = None
    cost_usd: float | None = None
    in_digest: bytes | None = None
    out_digest: bytes | None = None
    hides_failures: bool = False
    """Whether its source logs only the calls that succeed."""
    tier: str | None = None
    """A class of service that does not have the model's usual price, such as "fast"."""
    attempts: tuple["Call", ...] = ()
    """Its failed attempts that state tokens, which are paid for too."""
    is_local: bool = False
    """Whether its server is on a private network, where a model's name tells no provider."""

    @property
    def model(self) -> str | None:
        """Prefer the requested model, which a failed call has too."""
        return self.requested_model or self.response_model


class Run(Item, frozen=True, kw_only=True):
    """One task of an agent."""

    outcome: RunOutcome = RunOutcome.COMPLETED
    reason: str | None = None
    """The type or code of a failure, and never its message."""
    model: str | None = None
    lacks_end: bool = False
    """Whether its outcome holds only if nothing more is written of it."""
    place_rank: int = 0
    """1 if the root of its trace is missing, and 2 if even the parent of its span is."""


class Score(Item, frozen=True, kw_only=True):
    """What an evaluator or a person made of a run, a call or a session, at `start_ns`."""

    name: str
    value: float
    label: str | None = None
    call_key: str | None = None

    @property
    def time_ns(self) -> int:
        """Return when it was given, since a score is also kept as an entry."""
        return self.start_ns

    id = time_ns  # which tells it from its corrections


def main_model(calls: Iterable[Call]) -> str | None:
    """Return the model with the most tokens, or else with the most calls."""
    tokens: dict[str, list[int]] = defaultdict(list)
    for call in calls:
        if call.action == MODEL_CALL and (model := call.model):
            usage = call.usage or Usage()
            tokens[model].append((usage.tokens_in or 0) + (usage.tokens_out or 0))
    return max(tokens, key=lambda name: (sum(tokens[name]), len(tokens[name]), name), default=None)


_NOUNS = {
    Skipped.OTHER_SPAN: ("other span", ""),
    Skipped.EMBEDDING: ("embedding request", " (counted only as spending)"),
    Skipped.UNKNOWN_OPERATION: ("span", " of an unknown GenAI operation"),
    Skipped.LOST_ATTRIBUTES: ("span", " that lost attributes to a limit"),
    Skipped.UNREAD_SCORE: ("score", " without a name, a number or a time"),
    Skipped.OTHER_LINE: ("line", " without a call"),
    Skipped.WARMUP: ("warm-up call", ""),
    Skipped.DECLINED_TOOL: ("tool call", " that was declined or stopped"),
    Skipped.PAUSED_TOOL: ("pause", " of a tool for a person"),
    Skipped.UNFINISHED_CALL: ("call", " with no result yet"),
    Skipped.UNFINISHED_RUN: ("run", " with no end yet"),
    Skipped.UNNAMED_RUN: ("run", " that broke off before naming its agent"),
    Skipped.IN_FLIGHT: ("call", " whose agent's span has not come yet"),
    Skipped.ANSWER_WITHOUT_USAGE: ("answer", " that Codex logged without usage"),
    Skipped.LOGS_OR_METRICS: ("export", " of logs or metrics"),
    Skipped.ECP_RECORD: ("ECP record", " (no import needed)"),
    Skipped.UNKNOWN_LINE: ("line", " of no known source"),
    Skipped.OTHER_FILE: ("file", " of no known source"),
    Skipped.UNOPENED: ("path", " left unopened"),
    Skipped.DAMAGED: ("damaged line", ""),
}


def what_was_skipped(skipped: Mapping[Any, int], paths: Mapping[str, Sequence[str]]) -> str:
    """List each reason with its count, and name the first files."""
    parts = []
    for reason, (noun, rest) in _NOUNS.items():
        if number := skipped.get(reason):
            names = f" ({some_names(paths[reason])})" if reason in paths else ""
            parts.append(counted(number, noun) + rest + names)
    return ", ".join(parts)


def _as_arrays(value: Value | list[Any]) -> list[Any]:
    members = value if isinstance(value, list) else astuple(value)
    return [_as_arrays(each) if isinstance(each, (Value, list)) else each for each in members]
