"""Defines the events by which users tell what they know of their agents, and checks them."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

from ecp_tools.errors import InvalidValueError
from ecp_tools.metrics import Metric
from ecp_tools.times import to_date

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
    return tuple(str(Metric.parse(name)) for name in names)
