"""Ties each score to the run, the call or the session that it is about (ruling 29)."""

from collections.abc import Callable, Collection, Iterable, Iterator, Set
from hashlib import sha256
from typing import NamedTuple, Self, TypeAlias

from ecp_tools.model.actions import RUN, SCORE, Action, JsonObject, SessionKey

Reference: TypeAlias = tuple[str, str]
"""A kind of id, and its value."""
RecordInSession: TypeAlias = tuple[SessionKey, Action]
Finder: TypeAlias = Callable[[Set[Reference]], Iterable[RecordInSession]]
"""Gives the records that have any of some references. It may give others too."""
REFERENCES = {
    "run_id": "id",
    "record_id": "id",
    "response_id": "response_id",
    "trace_id": "trace_id",
    "session_id": "session_id",
}
"""The fields by which a score names its target, each with its kind of id."""


class Score(NamedTuple):
    """A valid score record."""

    fingerprint: bytes
    id: str
    ts: int
    name: str
    value: float
    label: str | None
    run_id: str | None
    record_id: str | None
    response_id: str | None
    trace_id: str | None
    session_id: str | None
    agent: str | None

    @classmethod
    def of(cls, record: JsonObject, fingerprint: bytes) -> Self:
        """Read a record that the schema has accepted."""
        return cls._make([fingerprint, *map(record.get, cls._fields[1:])])._replace(
            ts=int(record["ts"])
        )

    def references(self) -> list[Reference]:
        """Return what it may be tied by, the most exact first."""
        stated = ((kind, getattr(self, field)) for field, kind in REFERENCES.items())
        return [_reference(kind, value) for kind, value in stated if value]

    def counted_with(self, target: Action) -> Action:
        """Return the score as a record of its target's time, model and version."""
        # The fingerprint covers the target's, so that a score moves when its run is corrected.
        fingerprint = sha256(self.fingerprint + target.fingerprint).digest()
        return Action(
            *(target.ts, fingerprint, self.id, False, False, target.model, None, target.version),
            *((), None, None, None, None, None),
            revision=(self.ts, 0),
            kind=SCORE,
            run_id=target.run_id,
            trace_id=target.trace_id,
            outcome=self.label,
            score_name=self.name,
            score_value=self.value,
        )


def tie(scores: Collection[Score], find: Finder) -> dict[Score, RecordInSession]:
    """Return each score that has a target, as a record in the target's session."""
    found = _first_records({each for score in scores for each in score.references()}, find)
    targets = {}
    for score in scores:
        keys = (
            (kind, value, score.agent if kind == "session_id" else None)
            for kind, value in score.references()
        )
        if target := next(filter(None, map(found.get, keys)), None):
            targets[score] = target
    calls = (call for _, call in targets.values() if call.kind != RUN)
    runs = _first_records({("id", call.run_id) for call in calls if call.run_id}, find)
    tied = {}
    for score, target in targets.items():
        key, action = runs.get(("id", target[1].run_id or "", None), target)
        tied[score] = key, score.counted_with(action)
    return tied


def _first_records(
    wanted: Set[Reference], find: Finder
) -> dict[tuple[str, str, str | None], RecordInSession]:
    """Return each reference's first run, or else its first record: of each agent, and of any."""
    firsts: dict[tuple[str, str, str | None], RecordInSession] = {}
    for placed in find(wanted) if wanted else ():
        for reference in filter(wanted.__contains__, _references_of(*placed)):
            for key in ((*reference, None), (*reference, placed[0].agent)):
                firsts[key] = min(firsts.get(key, placed), placed, key=_runs_first)
    return firsts


def _references_of(key: SessionKey, action: Action) -> Iterator[Reference]:
    for own_id in (action.record_id, action.run_id, *(action.merged_ids or ())):
        yield "id", own_id or ""
    yield "response_id", action.response_id or ""
    yield _reference("trace_id", action.trace_id or "")
    yield "session_id", key.session_id


def _reference(kind: str, value: str) -> Reference:
    # Some backends show a trace's hex digits in capitals.
    return kind, value.lower() if kind == "trace_id" else value


def _runs_first(placed: RecordInSession) -> tuple[bool, int, bytes]:
    _, action = placed
    return action.kind != RUN, action.ts, action.fingerprint
