"""Writes and reads seals, and finds what has changed in a sealed period (ruling 26)."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any, Literal, NamedTuple, TypeAlias

from ecp_tools.checks.fields import schema_problems
from ecp_tools.ledger.comparison import excess_of
from ecp_tools.model import rules
from ecp_tools.model.findings import quote
from ecp_tools.model.text import counted
from ecp_tools.model.times import DAY_MS, span_ms
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.hashing import summary_id
from ecp_tools.protocol.schemas import published_schema
from ecp_tools.protocol.summaries import OwnSummary, SessionSummary, Summary, end_of, start_of
from ecp_tools.protocol.summary_days import joined, read_summary, restricted
from ecp_tools.protocol.summary_json import summary_from, write_in_full

PAYLOAD_TYPE = "application/vnd.ecp-tools.seal+json"
MAX_SEAL_BYTES = 1 << 30
_FORMAT = "ecp-tools-seal/1"
_LINKS = ("id", "prev_session")

_Change: TypeAlias = Literal["edited", "removed", "inserted"]


class SealedPeriod(NamedTuple):
    """The first and the last millisecond that a seal covers. It starts at midnight, UTC."""

    start: int
    end: int
    sealed_at: int

    @property
    def closed_days(self) -> range:
        """Return those of its days that had ended when it was sealed."""
        return range(self.days.start, min(self.days.stop, self.sealed_at // DAY_MS))

    @property
    def days(self) -> range:
        """Return all the days that it touches."""
        return range(self.start // DAY_MS, self.end // DAY_MS + 1)

    def has_records_of(self, summary: SessionSummary) -> bool:
        """Say whether a summary shows that its session has a record in the period."""
        start, end = summary.session_start, summary.session_end
        if start < self.start and end > self.end:
            return restricted(summary, self.closed_days.__contains__) is not None
        return start <= self.end and end >= self.start


class SessionTimes(NamedTuple):
    """Which session a summary is of, in a way that survives a change of its id."""

    agent: str
    session_id: str
    session_start: int
    session_end: int

    @property
    def key(self) -> tuple[str, str]:
        """Return the agent and the session id."""
        return self.agent, self.session_id

    def overlaps(self, other: "SessionTimes") -> bool:
        """Say whether the two share any time."""
        return self.session_start <= other.session_end and other.session_start <= self.session_end


class Seal(NamedTuple):
    """All the sessions that had records in a period, when it was sealed."""

    period: SealedPeriod
    summaries: list[SessionSummary]
    unsettled: list[SessionTimes]
    """The sessions that were left out because they went on until shortly before sealing."""


def _times_of(summary: SessionSummary) -> SessionTimes:
    """Return a summary's agent, session id and times."""
    session_id = summary.session_id if isinstance(summary, OwnSummary) else ""
    return SessionTimes(summary.agent or "", session_id, summary.session_start, summary.session_end)


def seal_of_days(
    summaries: Iterable[SessionSummary], days: range, now: int, settle_ms: int
) -> tuple[Seal, int]:
    """Return the seal of some days, and how many of their sessions have not settled yet."""
    wanted = SealedPeriod(*span_ms(days), sealed_at=now)
    settled_until = now - settle_ms
    period = wanted._replace(end=min(wanted.end, settled_until))
    candidates = list(filter(wanted.has_records_of, summaries))
    sealed = [each for each in candidates if each.session_end <= settled_until]
    left_out = [each for each in candidates if each.session_end > settled_until]
    unsettled = [_times_of(each) for each in left_out if each.session_start <= period.end]
    return Seal(period, sealed, unsettled), len(left_out)


def write_payload(seal: Seal) -> bytes:
    """Write a seal as JSON, with each summary exactly as the ledger has it."""
    unsettled = [each._asdict() for each in seal.unsettled]
    start, end, sealed_at = seal.period
    head = {"format": _FORMAT, "sealed_at": sealed_at, "period": {"start": start, "end": end}}
    opening = canonical_json(head | {"unsettled": unsettled}, sort_keys=False).removesuffix(b"}")
    summaries = ",\n".join(summary.to_json() for summary in seal.summaries).encode()
    return opening + b',"summaries":[\n' + summaries + b"\n]}\n"


def read_payload(payload: bytes) -> Seal:
    """Read what `write_payload` wrote. Raise ValueError if the text is anything else."""
    document = json.loads(payload)
    _require_fit(document, "seal")
    summaries = []
    for summary in document["summaries"]:
        _require_fit(summary, "session-summary")
        summaries.append(summary_from(summary, canonical_json(summary, sort_keys=False)))
    fields_of = itemgetter(*SessionTimes._fields)
    unsettled = [SessionTimes(*fields_of(each)) for each in document["unsettled"]]
    period = SealedPeriod(
        document["period"]["start"], document["period"]["end"], document["sealed_at"]
    )
    return Seal(period, summaries, unsettled)


def _require_fit(document: Any, schema_name: str) -> None:
    schema = published_schema(schema_name)
    try:
        problems = schema_problems(document, schema, surrogates=False)
    except ValueError:  # a lone surrogate, which only the slower engine takes
        problems = schema_problems(document, schema, surrogates=True)
    for rule, name, message, *_ in problems:
        if rule is rules.SCHEMA_VIOLATION:
            raise ValueError(f"{name}: {message}")


@dataclass(frozen=True, slots=True)
class SealChange:
    """One session that is not as it was sealed."""

    id: str
    agent: str
    session_start: int
    change: _Change
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditedSeal:
    """How the ledger stands to one seal. Of a seal that no given key signed, nothing is read."""

    path: str
    is_signed: bool
    period: tuple[int, int] | None = None
    intact: int = 0
    """The sessions that are as they were sealed."""
    went_on: int = 0
    """Those that have grown outside the period, so that only their totals by day were compared."""
    changes: tuple[SealChange, ...] = ()
    is_last_day_open: bool = False
    """Whether it was sealed during its last day, whose totals may therefore have grown."""

    @property
    def ok(self) -> bool:
        """Say whether the seal is genuine, and its period unchanged."""
        return self.is_signed and not self.changes


class _Versions(NamedTuple):
    """Sessions that overlap in time, as sealed and as they are now: usually one of each."""

    sealed: list[SessionSummary]
    current: list[SessionSummary]

    def difference(self) -> str | None:
        reason = _difference(self.sealed[0], self.current[0])
        if reason is None and len(self.sealed) != len(self.current):
            return f"its time is now shared by {counted(len(self.current), 'session')}"
        return reason


def audit_seal(
    path: str, seal: Seal | None, summaries: Iterable[SessionSummary]
) -> tuple[AuditedSeal, set[str]]:
    """Compare a ledger's summaries with those of a seal, which is None if it is not genuine.

    Return also the ids of all the sessions that the outcome tells of.
    """
    if seal is None:
        return AuditedSeal(path=path, is_signed=False), set()
    by_id = {summary.id: summary for summary in summaries}
    changes: list[SealChange] = []
    intact: set[str] = set()
    went_on: set[str] = set()
    for versions in _paired(seal, by_id):
        sealed, current = versions
        if not sealed:
            changes += map(_inserted, current)
        elif not current:
            changes += [_removed(each, by_id) for each in sealed]
        elif (edit := versions.difference()) and not _grew_only_outside(versions, seal.period):
            changes.append(_change(sealed[0], "edited", edit))
        elif relinking := _unexplained_link(sealed[0], current[0], by_id):
            changes.append(_change(sealed[0], "edited", relinking))
        else:
            (went_on if edit else intact).update(each.id for each in current)
    audited = AuditedSeal(
        path=path,
        is_signed=True,
        period=(seal.period.start, seal.period.end),
        is_last_day_open=seal.period.closed_days != seal.period.days,
        intact=len(intact),
        went_on=len(went_on),
        changes=tuple(sorted(changes, key=lambda change: (change.agent, change.session_start))),
    )
    return audited, {*intact, *went_on, *(change.id for change in changes)}


def _paired(seal: Seal, by_id: Mapping[str, SessionSummary]) -> Iterator[_Versions]:
    """Pair the sealed summaries with the ledger's: by id if they are alike, and else by time."""
    unpaired: dict[tuple[str, str], _Versions] = defaultdict(lambda: _Versions([], []))
    others = dict(by_id)
    for sealed in seal.summaries:
        if sealed.id in by_id and not _difference(sealed, by_id[sealed.id]):
            yield _Versions([sealed], [others.pop(sealed.id)])
        else:
            unpaired[_times_of(sealed).key].sealed.append(sealed)
    for current in others.values():
        unpaired[_times_of(current).key].current.append(current)
    sealed_ids = {each.id for each in seal.summaries}
    unsettled = defaultdict(list)
    for times in seal.unsettled:
        unsettled[times.key].append(times)

    def is_inserted(summary: SessionSummary) -> bool:
        times = _times_of(summary)
        was_there = summary.id in sealed_ids or any(map(times.overlaps, unsettled[times.key]))
        return not was_there and seal.period.has_records_of(summary)

    for group in chain.from_iterable(map(_overlapping, unpaired.values())):
        yield group if group.sealed else _Versions([], list(filter(is_inserted, group.current)))


def _overlapping(versions: _Versions) -> Iterator[_Versions]:
    """Split one session id's summaries wherever none of them spans the time between."""
    marked = [(each, side is versions.sealed) for side in versions for each in side]
    group, end = _Versions([], []), -1
    for summary, is_sealed in sorted(marked, key=lambda pair: pair[0].session_start):
        if summary.session_start > end:
            yield group
            group = _Versions([], [])
        (group.sealed if is_sealed else group.current).append(summary)
        end = max(end, summary.session_end)
    yield group


def _grew_only_outside(versions: _Versions, period: SealedPeriod) -> bool:
    """Say whether sessions gained records, and their totals by day place none in the period."""
    sealed, current = versions
    both = sealed + current
    groupings = {each.grouping if isinstance(each, OwnSummary) else None for each in both}
    if len(groupings) > 1 or None in groupings:
        return False
    old_start, new_start = (min(map(start_of, side)) for side in versions)
    old_end, new_end = (max(map(end_of, side)) for side in versions)
    old_records, new_records = (sum(each.record_count for each in side) for side in versions)
    begins_alike = new_start == old_start or new_start < min(old_start, period.start)
    ends_alike = new_end == old_end or new_end > max(old_end, period.end)
    if not (begins_alike and ends_alike and new_records > old_records):
        return False
    # A day that was still running may have gained records since, so its totals may grow.
    fixed_days = period.closed_days if new_end > period.end else period.days
    return (
        _has_same_totals(_part(sealed, fixed_days), _part(current, fixed_days))
        and _has_lost_nothing(_part(sealed, period.days), _part(current, period.days))
        and _keeps_other_fields(versions)
    )


def _keeps_other_fields(versions: _Versions) -> bool:
    """Say whether a session has the fields that users added to it, as an update leaves them."""
    match versions:
        case [old], [new]:
            return _difference(write_in_full(read_summary(new), replaces=old), new) is None
    return True  # sessions that were joined or cut anew have no one predecessor


def _part(summaries: Sequence[SessionSummary], days: range) -> Summary | None:
    kept = (restricted(each, days.__contains__) for each in summaries)
    parts = [read_summary(each) for each in kept if each]
    return joined(parts) if parts else None


def _has_same_totals(old: Summary | None, new: Summary | None) -> bool:
    if old is None or new is None:
        return old is new
    if old.unsplit is None and new.unsplit is None:
        return old.breakdown == new.breakdown
    return old.overall()._replace(end=0) == new.overall()._replace(end=0)


def _has_lost_nothing(old: Summary | None, new: Summary | None) -> bool:
    if old is None or new is None:
        return old is None
    return not excess_of(old.overall().totals, new.overall().totals).records


def _unexplained_link(
    old: SessionSummary, new: SessionSummary, by_id: Mapping[str, SessionSummary]
) -> str | None:
    """Describe a change of id or of `prev_session` that no session outside the period explains."""
    if new.session_start != old.session_start:
        return None
    agent, session_id, start, _ = _times_of(new)
    # Of sessions that start in one millisecond, the first has the plain id (ruling 15).
    plain_id = summary_id(agent, start)
    is_renumbered = plain_id in by_id and new.id in (plain_id, summary_id(agent, start, session_id))
    if new.id != old.id and not is_renumbered:
        return _was_and_is("id", old.id, new.id)
    before = by_id.get(new.prev_session or "")
    follows_older = before and before.agent == new.agent and before.session_start <= start
    if new.prev_session != old.prev_session and not follows_older:
        return _was_and_is("prev_session", old.prev_session, new.prev_session)
    return None


def _difference(old: SessionSummary, new: SessionSummary) -> str | None:
    """Name the first field that differs, with both values. Ids and links are left aside."""
    if old.to_json() == new.to_json():
        return None
    old_fields, new_fields = (each.to_dict() | dict.fromkeys(_LINKS) for each in (old, new))
    return _differing_field("", old_fields, new_fields)


def _differing_field(name: str, old: Any, new: Any) -> str | None:
    if old == new:
        return None
    if isinstance(old, list) and isinstance(new, list):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return _was_and_is(name, old, new)
    key = next(key for key in old | new if (key in old, old.get(key)) != (key in new, new.get(key)))
    inner = f"{name}[{key}]" if isinstance(key, int) else f"{name}.{key}".lstrip(".")
    return _differing_field(inner, old.get(key), new.get(key)) or f"{inner} was added or removed"


def _was_and_is(name: str, old: object, new: object) -> str:
    was, now = ("absent" if value is None else quote(value) for value in (old, new))
    return f"{name} was {was} when it was sealed, and is {now} now"


def _removed(sealed: SessionSummary, by_id: Mapping[str, SessionSummary]) -> SealChange:
    if sealed.id in by_id:
        return _change(sealed, "edited", str(_difference(sealed, by_id[sealed.id])))
    records = counted(sealed.record_count, "record")
    return _change(sealed, "removed", f"it was sealed with {records}, and is not in the ledger")


def _inserted(summary: SessionSummary) -> SealChange:
    reason = "it has records in the sealed period, and was not there when that was sealed"
    return _change(summary, "inserted", reason)


def _change(summary: SessionSummary, change: _Change, reason: str) -> SealChange:
    return SealChange(summary.id, summary.agent or "", summary.session_start, change, reason)
