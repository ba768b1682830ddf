"""Picks the records of the control and of the candidate out of histories."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Self

from ecp_tools.analysis.parts import UNKNOWN, Part, parts_of
from ecp_tools.analysis.totals import Key, value_of
from ecp_tools.model.errors import InvalidValueError
from ecp_tools.model.events import Timeline
from ecp_tools.model.times import overlap
from ecp_tools.protocol.summaries import Histories

_KEYS = (Key.MODEL, Key.VERSION, Key.AGENT)


class Selector(NamedTuple):
    """What the records of an arm share, such as `model=small`."""

    key: Key
    value: str

    def __str__(self) -> str:
        return f"{self.key}={self.value}"

    @classmethod
    def parse(cls, text: object) -> Self:
        """Read KEY=VALUE. The letter case of the key does not matter."""
        key, equals, value = str(text).partition("=")
        if not equals or (key := key.strip().lower()) not in _KEYS:
            raise InvalidValueError(f"{text!r} is not model=NAME, version=NAME or agent=NAME")
        return cls(Key(key), value)


class Session(NamedTuple):
    """What one session did for an arm on one day."""

    agent: str
    day: int
    number: int
    """The same for all days of the session, and for no other session."""
    parts: Sequence[Part]
    start: int
    end: int
    """With `start`, the times of the whole session."""

    @property
    def records(self) -> int:
        """Count its records."""
        return sum([part.records for part in self.parts])


class Selection(NamedTuple):
    """The sessions of each value of a key, and the records that could be given to none."""

    sessions: dict[str, list[Session]]
    """Those of the values that were asked for."""
    values: Counter[str]
    """The records of every value in the period."""
    unknown_records: int
    outage_records: int


def select(
    histories: Histories, key: Key, wanted: Sequence[str], period: range, timeline: Timeline
) -> Selection:
    """Find the sessions of some values in a period, less the days of declared outages."""
    sessions: dict[str, list[Session]] = {value: [] for value in wanted}
    values: Counter[str] = Counter()
    in_outages = 0
    lines = ((agent, line) for agent, history in histories.items() for line in history)
    for number, (agent, line) in enumerate(lines):
        found = defaultdict(list)
        for part in parts_of(line, by_model=key is Key.MODEL):
            days, value = overlap(part.days, period), value_of(key, agent, part)
            if not days or value is None:
                continue
            values[value] += part.records
            if value not in wanted:
                continue
            if any(overlap(days, outage) == days for outage in timeline.outages(agent)):
                in_outages += part.records
            else:
                found[value, days[0]].append(part)
        for (value, day), parts in found.items():
            sessions[value].append(
                Session(agent, day, number, parts, line.session_start, line.session_end)
            )
    return Selection(sessions, values, values.pop(UNKNOWN, 0), in_outages)
