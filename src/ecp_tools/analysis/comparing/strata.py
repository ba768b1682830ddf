"""Decides within which strata two arms are compared: those of one agent and day, if possible."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ecp_tools.analysis.comparing.arms import Session
from ecp_tools.model.times import MINUTE_MS

Stratum: TypeAlias = tuple[str | None, int | None]

_FEW_RECORDS = 30
_LONG_LEAD_MS = 3 * 60 * MINUTE_MS


class Matching(NamedTuple):
    """What sessions must share to be compared with each other."""

    same_agent: bool
    same_day: bool

    def stratum_of(self, session: Session) -> Stratum:
        """Return what a session shares with those that it is compared with."""
        return session.agent if self.same_agent else None, session.day if self.same_day else None

    def cluster_of(self, session: Session) -> tuple[int, int | None]:
        """Return what shares its luck. Trouble that does not cancel hits a whole day at once."""
        return session.day, session.number if self.same_day else None


def closest_matching(control: Sequence[Session], candidate: Sequence[Session]) -> Matching:
    """Match by agent if any ran both arms, and by day if the arms ran side by side."""
    agents = {session.agent for session in control} & {session.agent for session in candidate}
    by_day = Matching(same_agent=bool(agents), same_day=True)
    return by_day._replace(same_day=_ran_side_by_side(control, candidate, by_day))


def matched(
    sessions: Sequence[Session], others: Sequence[Session], matching: Matching
) -> list[Session]:
    """Return the sessions whose stratum holds some of the others, less those well before them."""
    theirs = _by_stratum(others, matching)
    shared = {name: own for name, own in _by_stratum(sessions, matching).items() if name in theirs}
    if matching.same_day:
        first_days = dict(sorted(theirs, reverse=True))  # each agent keeps its earliest
        for first in shared.keys() & first_days.items():
            shared[first] = _since(min(other.start for other in theirs[first]), shared[first])
    return [session for own in shared.values() for session in own]


def _by_stratum(sessions: Sequence[Session], matching: Matching) -> dict[Stratum, list[Session]]:
    strata = defaultdict(list)
    for session in sessions:
        strata[matching.stratum_of(session)].append(session)
    return strata


def _since(began: int, sessions: list[Session]) -> list[Session]:
    """Leave out the hours before a canary began, or trouble later that day would not cancel."""
    later = [session for session in sessions if session.end >= began]
    lead = began - min(session.end for session in sessions)
    return later if later and lead >= _LONG_LEAD_MS else sessions


def _ran_side_by_side(
    control: Sequence[Session], candidate: Sequence[Session], by_day: Matching
) -> bool:
    """Tell a canary from a switch, on whose day both ran, and after which a few calls strayed."""
    arms = control, candidate
    shared = [_records(matched(arm, other, by_day)) for arm, other in (arms, arms[::-1])]
    if any(2 * records > _records(arm) for records, arm in zip(shared, arms, strict=True)):
        return True
    strata = set(map(by_day.stratum_of, control)) & set(map(by_day.stratum_of, candidate))
    has_lasted = any(days > 1 for days in Counter(agent for agent, _ in strata).values())
    return has_lasted and min(shared) >= _FEW_RECORDS


def _records(sessions: Sequence[Session]) -> int:
    return sum(session.records for session in sessions)
