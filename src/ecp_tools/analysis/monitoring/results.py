"""Defines what monitoring says of an agent. A day is given as its first Unix millisecond."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from ecp_tools.model.events import Event
from ecp_tools.protocol.summaries import SessionSummary


class AgentStatus(StrEnum):
    """How an agent stands, worst first."""

    ALARM = "alarm"
    """It has an open alarm, or fails a gate."""
    LEARNING = "learning"
    """It has too few days to be judged. That is no pass."""
    OK = "ok"
    RETIRED = "retired"


class Unjudged(StrEnum):
    """Why a metric cannot raise an alarm at present."""

    LEARNING = "learning"
    NOT_STATED = "not_stated"
    UNSERVED = "unserved"
    NO_RHYTHM = "no_rhythm"
    EXCLUDED = "excluded"


@dataclass(frozen=True, slots=True, kw_only=True)
class AlarmCause:
    """A model, tool, version or flag that explains much of an alarm. It is a lead, not proof."""

    kind: Literal["model", "tool", "version", "flag"]
    name: str
    share_before: float
    """Of model calls for a model, of tool calls for a tool, and otherwise of all records."""
    share_after: float
    level_before: float | None = None
    """The failure rate or the amount in its own records, where that is known."""
    level_after: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Alarm:
    """A lasting change for the worse. `cleared` is None while it is open."""

    metric: str
    since: int
    raised: int
    cleared: int | None
    before: float
    after: float
    """The level now, or just before the alarm cleared."""
    shape: Literal["step", "slide"] = "step"
    worsened: int | None = None
    """The day of the latest further step for the worse, if there was one."""
    causes: tuple[AlarmCause, ...] = ()
    failed_records: tuple[str, ...] = ()
    """The ids of a few records that failed, if the ledger's memory still has some."""
    is_new: bool = False
    """Whether it was raised, or was found to have worsened, in the last three days."""
    fails: bool = False
    """Whether it fails the run."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Story:
    """Open alarms that belong together, worst first, and the event that would close them all."""

    alarms: tuple[Alarm, ...]
    event: Event

    @property
    def is_new(self) -> bool:
        """Say whether any of its alarms is new."""
        return any(alarm.is_new for alarm in self.alarms)


@dataclass(frozen=True, slots=True, kw_only=True)
class Outage:
    """One or two very bad days, which raise no alarm."""

    first_day: int
    last_day: int
    levels: Mapping[str, float]
    """The worst level of each metric that it hit."""


@dataclass(frozen=True, slots=True, kw_only=True)
class MonitoredAgent:
    """One agent's standing, and all that the replay of its history raised."""

    agent: str
    status: AgentStatus
    days: int
    """How many days with records were judged."""
    last_seen: int
    delivery: float | None
    """The score of its latest days."""
    failed_gates: tuple[str, ...]
    alarms: tuple[Alarm, ...]
    stories: tuple[Story, ...]
    outages: tuple[Outage, ...]
    metrics: tuple[str, ...]
    """Those that its history states."""
    unjudged: Mapping[str, Unjudged]
    """Those that cannot raise an alarm at present, with the reason."""
    daily_levels: Mapping[str, Mapping[int, float]] = field(repr=False)
    """The latest days of delivery, and of each metric with an open alarm."""
    events: tuple[Event, ...] = ()
    """Those that concern it."""
    history: tuple[SessionSummary, ...] = field(default=(), repr=False)
    """All of its summaries, oldest first, also any after `until`."""

    @property
    def fails(self) -> bool:
        """Say whether the agent fails the run."""
        return bool(self.failed_gates) or any(alarm.fails for alarm in self.alarms)
