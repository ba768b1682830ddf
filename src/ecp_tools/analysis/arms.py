"""Picks the records of the control and of the candidate out of all sessions' parts."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from ecp_tools.analysis.totals import Key, group_value
from ecp_tools.model.errors import InvalidValueError
from ecp_tools.model.events import Timeline
from ecp_tools.model.times import overlap
from ecp_tools.model.totals import UNKNOWN, Part, Totals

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


class SessionDay(NamedTuple):
    """What one session did for an arm on one day."""

    agent: str
    day: int
    number: int
    """The same for all days of the session, and for no other session."""
    has_id: bool
    start: int
    end: int
    """With `start`, the times of the whole session."""
    parts: Sequence[Part] = ()
    totals: Totals = Totals()
    """What the parts add up to, as far as they tell."""

    @property
    def records(self) -> int:
        """Count its calls and its runs."""
        return sum(map(_records_in, self.parts))

    def with_parts(self, parts: Sequence[Part]) -> Self:
        """Return the session as if it held these parts alone."""
        totals = Totals.sum([part.amounts for part in parts if part.amounts])
        return self._replace(parts=parts, totals=totals)

    def by_run(self) -> list[Self]:
        """Split a session of several runs. What names no run stays together."""
        if self.totals.runs <= 1:
            return [self]
        runs = defaultdict(list)
        for part in self.parts:
            runs[part.run_id].append(part)
        return list(map(self.with_parts, runs.values()))


class Selection(NamedTuple):
    """The sessions of each value of a key, and the records that could be given to none."""

    sessions: dict[str, list[SessionDay]]
    """Those of the values that were asked for."""
    values: Counter[str]
    """The records of every value in the period."""
    unknown_records: int
    outage_records: int


def select_arms(
    parts: Iterable[Part], key: Key, wanted: Sequence[str], period: range, timeline: Timeline
) -> Selection:
    """Find the sessions of some values in a period, less the days of declared outages."""
    sessions: dict[str, list[SessionDay]] = {value: [] for value in wanted}
    values: Counter[str] = Counter()
    in_outages = 0
    found = defaultdict(list)
    for whole in parts:
        agent = timeline.name_of(whole.agent)
        for part in whole.by_model() if key is Key.MODEL else [whole]:
            days, value = overlap(part.days, period), group_value(key, part, timeline)
            if value is None:
                continue
            values[value] += _records_in(part)
            if value not in wanted:
                continue
            if any(overlap(days, outage) == days for outage in timeline.outages(agent)):
                in_outages += _records_in(part)
            else:
                session_id, start, end = part.session
                found[agent, start, session_id, end, days[0], value].append(part)
    numbers: dict[object, int] = {}
    for (agent, start, session_id, end, day, value), its_parts in sorted(found.items()):
        number = numbers.setdefault((agent, start, session_id), len(numbers))
        session = SessionDay(agent, day, number, bool(session_id), start, end)
        sessions[value].append(session.with_parts(its_parts))
    return Selection(sessions, values, values.pop(UNKNOWN, 0), in_outages)


def _records_in(part: Part) -> int:
    return part.records + (part.amounts.runs if part.amounts else 0)
