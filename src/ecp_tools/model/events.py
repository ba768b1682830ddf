"""Defines the events by which users tell what they know of their agents, and what those say."""

import datetime
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

from ecp_tools.model.errors import InvalidValueError
from ecp_tools.model.metrics import is_among, parse_metric
from ecp_tools.model.times import DAY_MS, day_of_date, to_date

# For each kind, the fields that it needs and those that it may have. Any may have a reason.
_FIELDS = {
    "accepted": (("agent", "date"), ("metrics",)),
    "outage": (("date",), ("agent", "until")),
    "renamed": (("agent", "to"), ("date",)),
    "retired": (("agent",), ("date",)),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """Something that happened to an agent, which judgements must allow for. Dates are UTC days.

    - `accepted`: from `date` on, the level of `metrics`, or of all, is the new normal.
    - `outage`: the days from `date` to `until` are left out, for one agent or for all.
    - `renamed`: `agent` continues as `to`.
    - `retired`: from `date` on, or always, the agent never fails and is never reliable.
    """

    kind: Literal["accepted", "outage", "renamed", "retired"]
    agent: str | None = None
    date: datetime.date | None = None
    until: datetime.date | None = None
    to: str | None = None
    metrics: Sequence[str] | None = None
    reason: str = ""

    def __post_init__(self) -> None:
        self._tidy("kind", str(self.kind).strip().lower())
        if self.kind not in _FIELDS:
            raise InvalidValueError(f"kind must be one of {', '.join(_FIELDS)}; got {self.kind!r}")
        self._require_fields_of_kind()
        for name in ("agent", "to", "reason"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InvalidValueError(f"{name} must be a string; got {value!r}")
        for name in ("date", "until"):
            if (value := getattr(self, name)) is not None:
                self._tidy(name, to_date(name, value))
        if self.date and self.until and self.until < self.date:
            raise InvalidValueError(f"until, {self.until}, is before date, {self.date}")
        if self.metrics is not None:
            self._tidy("metrics", _metric_names(self.metrics))

    def _require_fields_of_kind(self) -> None:
        required, optional = _FIELDS[self.kind]
        for name in ("agent", "date", "until", "to", "metrics"):
            is_given = getattr(self, name) is not None
            if name in required and not is_given:
                raise InvalidValueError(f"an event of the kind {self.kind} needs `{name}`")
            if is_given and name not in (*required, *optional):
                raise InvalidValueError(f"an event of the kind {self.kind} takes no `{name}`")

    def _tidy(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)


GivenEvents: TypeAlias = Iterable[Event | Mapping[str, Any]]
"""Events, or the tables that a settings file has for them."""


def read_events(given: GivenEvents) -> tuple[Event, ...]:
    """Check events or their tables. An error names the event by its position."""
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InvalidValueError("events must be a list; in TOML, start each with [[...events]]")
    events = []
    for position, each in enumerate(given, start=1):
        try:
            events.append(each if isinstance(each, Event) else _from_table(each))
        except InvalidValueError as error:
            raise InvalidValueError(f"event {position}: {error}") from error
    return tuple(events)


def _from_table(table: object) -> Event:
    if not isinstance(table, Mapping):
        raise InvalidValueError(f"expected a table with a kind; got {table!r}")
    known = [field.name for field in fields(Event)]
    for key in table:
        if key not in known:
            raise InvalidValueError(f"unknown key {key!r}; the keys are {', '.join(known)}")
    if "kind" not in table:
        raise InvalidValueError(f"it has no kind; use one of {', '.join(_FIELDS)}")
    return Event(**table)


def _metric_names(given: object) -> tuple[str, ...]:
    names = given if isinstance(given, list | tuple) else [given]
    if not names:
        raise InvalidValueError("metrics is empty; leave it out to accept every metric")
    return tuple(parse_metric(name) for name in names)


class Timeline:
    """The events as of one day. Renames always hold, so that a name means one history."""

    def __init__(self, events: Sequence[Event], today: int) -> None:
        self.events = events
        self._new_names = _final_names(events)
        self._outages: dict[str | None, list[range]] = defaultdict(list)
        self._begun: dict[str | None, list[Event]] = defaultdict(list)
        self._retired: dict[str | None, int] = {}
        for event in events:
            day = day_of_date(event.date) if event.date else today
            agent = None if event.agent is None else self.name_of(event.agent)
            if day > today:
                continue
            self._begun[agent].append(event)
            if event.kind == "outage":
                last = day_of_date(event.until) if event.until else day
                self._outages[agent].append(range(day, last + 1))
            elif event.kind == "retired":
                # Retiring an old name must not turn off the gates of the agent that it became.
                self._retired[event.agent] = day

    def name_of(self, agent: str) -> str:
        """Return the name under which an agent's history continues."""
        return self._new_names.get(agent, agent)

    def all_names(self, agents: Collection[str]) -> set[str]:
        """Return every name that these agents have or had."""
        names = set(map(self.name_of, agents))
        return names | {old for old, new in self._new_names.items() if new in names}

    def accepted_days(self, agent: str, metric: str, *, by_name: bool = False) -> list[int]:
        """Return, in order, the days from which a metric's level is a new normal.

        With `by_name`, an event that accepts every metric without naming any does not count.
        """
        days = set()
        for event in self._begun.get(agent, ()):
            is_chosen = is_among(metric, event.metrics) if event.metrics else not by_name
            if event.kind == "accepted" and event.date and is_chosen:
                days.add(day_of_date(event.date))
        return sorted(days)

    def outages(self, agent: str) -> list[range]:
        """Return the days that are left out for an agent."""
        return [*self._outages.get(None, ()), *self._outages.get(agent, ())]

    def events_of(self, agent: str) -> tuple[Event, ...]:
        """Return the events so far that concern an agent, under any of its names."""
        return *self._begun.get(None, ()), *self._begun.get(agent, ())

    def is_retired(self, agent: str) -> bool:
        """Say whether an agent has been retired."""
        return agent in self._retired

    def muted_agents(self, last_seen: Mapping[str, int]) -> tuple[str, ...]:
        """Return the agents that were last seen in an outage, or after the day they retired."""
        days = {agent: ts // DAY_MS for agent, ts in sorted(last_seen.items())}
        return tuple(
            agent
            for agent, day in days.items()
            if day > self._retired.get(agent, day)
            or any(day in each for each in self.outages(agent))
        )

    def unknown_agents(self, known: Collection[str], limited: Iterable[str]) -> tuple[str, ...]:
        """Return the names in events, or with limits, that match no agent and may be mistyped."""
        named = {name for event in self.events for name in (event.agent, event.to)}
        # A name that lies between two renames need not have any records.
        passing = self._new_names.keys() & {event.to for event in self.events}
        unknown = {name for name in named - passing if name is not None and name not in known}
        return tuple(sorted(unknown | set(limited).difference(map(self.name_of, known))))


def _final_names(events: Sequence[Event]) -> dict[str, str]:
    """Follow each renamed agent to its last name."""
    next_names: dict[str, str] = {}
    for event in events:
        if event.agent is None or event.to is None:
            continue
        if (first := next_names.setdefault(event.agent, event.to)) != event.to:
            raise InvalidValueError(
                f"events rename {event.agent!r} to both {first!r} and {event.to!r}"
            )
    return {agent: _last_name(agent, next_names) for agent in next_names}


def _last_name(agent: str, next_names: dict[str, str]) -> str:
    name = agent
    for _ in next_names:
        if (name := next_names[name]) not in next_names:
            return name
    raise InvalidValueError(
        f"events rename {agent!r} in a circle; keep only the renames that lead to its present name"
    )
