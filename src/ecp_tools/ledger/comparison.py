"""Holds a summary against the records in its span, for an audit and for an update alike.

Those records may be only some of the session's. So a difference alone shows little, while an
excess over the summary's totals proves that records were never counted.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, zip_longest
from typing import NamedTuple, TypeAlias

from ecp_tools.model.actions import NEGATIVE_FLAGS, Action, SessionKey, time_of
from ecp_tools.model.findings import quote
from ecp_tools.model.not_counted import Conflict
from ecp_tools.model.text import counted
from ecp_tools.model.times import DAY_MS, date_of_day
from ecp_tools.model.totals import AMOUNTS, RECORD_COUNTS, Group, Totals, with_rows
from ecp_tools.protocol.actions import is_imported_beside_runs
from ecp_tools.protocol.dialects import is_scanner_id
from ecp_tools.protocol.hashing import hash_text
from ecp_tools.protocol.schemas import standard_flags
from ecp_tools.protocol.sessions import Grouping
from ecp_tools.protocol.summaries import (
    POOLED_NAME,
    Histories,
    ModelTotals,
    OverallTotals,
    OwnSummary,
    SessionSummary,
    Summary,
    start_of,
)
from ecp_tools.protocol.summary_days import read_summary
from ecp_tools.protocol.summary_json import (
    read_document,
    read_overall,
    stated_digest,
    write_in_full,
)

_Claim: TypeAlias = tuple[str, object, object]
"""A field's name, its value as it is stated, and as the records give it."""


class Excess(NamedTuple):
    """The least number of records, and of their negative flags, that a summary does not hold."""

    records: int = 0
    negative_flags: int = 0

    def describe(self) -> str:
        """Give the reason of a conflict."""
        verb = "is" if self.records == 1 else "are"
        return f"at least {counted(self.records, 'record')} from its time {verb} not in it"


class SummaryCheck:
    """Recomputes one summary from the actions that it is given, in order of time."""

    def __init__(self, line: SessionSummary) -> None:
        self.line = line
        document = line.to_dict()
        self.stated = read_document(document) if isinstance(line, OwnSummary) else None
        self.stated_digest = stated_digest(document)
        self._overall = read_overall(document)
        self._found: Summary | None = None
        self._unlisted = 0
        self.records_found = 0
        self.is_from_scanner = self.is_imported = False
        self.is_imported_anew = False
        """Whether a later release imported the records, so that only their counts can agree."""

    def take(self, actions: list[Action], *, reach_before_end: bool = True) -> list[Action]:
        """Add the actions that the summary should cover, and return them.

        `reach_before_end` says that the logs begin before the session's last millisecond. If they
        do not, a record of that millisecond may be absent merely because logs were rotated.
        """
        first = bisect_left(actions, self.line.session_start, key=time_of)
        covered = actions[first : bisect_right(actions, self.line.session_end, key=time_of)]
        if self.stated is None:  # another tool counts only action records
            covered = [action for action in covered if not action.kind]
        if covered:
            self.is_from_scanner = is_scanner_id(covered[0].record_id)
            self.is_imported = covered[0].revision is not None and not self.is_from_scanner
        is_old = self.stated and not self.stated.knows_runs
        self.is_imported_anew |= bool(is_old) and any(map(is_imported_beside_runs, covered))
        if self.stated and self.stated.digest.lists_whole_end and not self.is_imported_anew:
            last = bisect_left(covered, self.stated.end, key=time_of)
            listed = set(self.stated.digest.end_fingerprints)
            known = [action for action in covered[last:] if action.fingerprint in listed]
            if len(known) == len(listed) or not (reach_before_end or self.is_imported):
                covered[last:] = known  # the others are simply newer
            self._unlisted += len(covered) - last - len(known)
        if covered:
            start = covered[0].ts
            found = self._found or Summary(SessionKey("", ""), Grouping(), start, start)
            self._found = found.extended(covered)
            self.records_found += sum(not action.kind for action in covered)
        return covered

    @property
    def has_found_any(self) -> bool:
        """Say whether any record was found, of any kind."""
        return self._found is not None

    @property
    def found_at_start(self) -> int:
        """Count the records that were found in the session's first millisecond."""
        found = self._found
        return found.records_at_start if found and found.start == self.line.session_start else 0

    @property
    def records_missing(self) -> int:
        """Count the summary's records, at least, that were not found."""
        return max(0, self.line.record_count - self.records_found + self.excess().records)

    def difference(self) -> str | None:
        """Say how the records that were found differ from the summary, if they do."""
        found, line = self._comparable(), self.line
        overall = found.overall()
        counts = [
            ("record_count", line.record_count, self.records_found),
            ("meta.runs", self._overall.totals.runs, overall.totals.runs),
            ("meta.failed_runs", self._overall.totals.failed_runs, overall.totals.failed_runs),
            ("session_start", line.session_start, found.start),
            ("session_end", line.session_end, found.end),
        ]
        flags = _flag_claims("flag_totals", standard_flags(), self._overall.totals, overall.totals)
        if difference := _first_difference([*counts, *flags]):
            return difference
        if self.is_imported_anew:
            return None
        if self.stated_digest not in (None, digest := hash_text(found.digest.value)):
            return (
                f"the counts agree, but the records' content has changed: meta.records_digest is "
                f"{quote(self.stated_digest)}, but they give {quote(digest)}"
            )
        return _first_difference(_own_totals(self.stated, found, overall)) if self.stated else None

    def excess(self) -> Excess:
        """Work out how many of the records that were found cannot be in the summary."""
        stated, found = self.stated, self._comparable()
        overall = found.overall()
        # An import with other options or prices gives the same calls other amounts and hashes.
        if stated is None or self.is_imported:
            return _excess_of_counts(overall.totals, self._overall.totals)
        excess = excess_of(overall.totals, self._overall.totals)
        is_full = found.totals().all_records == stated.totals().all_records
        proofs = [
            excess.records,
            self._unlisted,
            self.found_at_start - stated.records_at_start,
            int(is_full and found.digest.value != stated.digest.value),
            sum(
                _model_excess(model, self._overall.models.get(name, ModelTotals()))
                for name, model in overall.models.items()
            ),
            sum(
                excess_of(totals, stated.breakdown.get(group, Totals())).records
                for group, totals in found.breakdown.items()
                if group.day > _last_unsplit_day(stated)
            ),
        ]
        return excess._replace(records=max(proofs))

    def _comparable(self) -> Summary:
        """Return what was found, with the same names pooled as in the summary."""
        assert self._found
        if self.stated and self.stated.is_pooled:
            return self._found.keeping_only(self.stated.names())
        return self._found


class ExternalSummaries:
    """One agent's summaries by other tools. Each is taken to cover all records in its span."""

    def __init__(self, agent: str, summaries: Iterable[SessionSummary]) -> None:
        self._agent = agent
        # Summaries that overlap form one span, since a record there could belong to either.
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._members: list[list[SessionSummary]] = []
        for summary in sorted(summaries, key=start_of):
            if not self._ends or summary.session_start > self._ends[-1]:
                self._starts.append(summary.session_start)
                self._ends.append(summary.session_end)
                self._members.append([])
            self._ends[-1] = max(self._ends[-1], summary.session_end)
            self._members[-1].append(summary)
        self._found: dict[int, Totals] = defaultdict(Totals)

    def take(self, actions: list[Action]) -> list[Action]:
        """Take note of the actions that lie in a span, and return them."""
        taken: list[Action] = []
        for span, members in groupby(
            (each for each in actions if not each.kind), key=self._span_of
        ):
            if span is not None:
                taken += (within := list(members))
                self._found[span] = Totals.sum((self._found[span], Totals.of(within)))
        return taken

    def conflicts(self) -> Iterator[Conflict]:
        """Yield a conflict for each span that cannot hold the actions which were taken."""
        for span, found in sorted(self._found.items()):
            members = self._members[span]
            stated = Totals.sum([read_overall(each.to_dict()).totals for each in members])
            if (excess := _excess_of_counts(found, stated)).records:
                reason = f"another tool wrote it, and {excess.describe()}"
                yield Conflict(members[0].id, self._agent, reason, False, *excess)

    def _span_of(self, action: Action) -> int | None:
        index = bisect_left(self._ends, action.ts)
        return index if index < len(self._ends) and self._starts[index] <= action.ts else None


def with_uncounted_failures(histories: Histories, conflicts: Iterable[Conflict]) -> Histories:
    """Return histories to judge, never to store, that also count the failures held back."""
    updated = dict(histories)
    by_agent: dict[str, dict[str, list[Conflict]]] = {}
    for conflict in conflicts:
        if conflict.negative_flags and conflict.agent in histories:
            by_agent.setdefault(conflict.agent, {}).setdefault(conflict.id, []).append(conflict)
    for agent, by_id in by_agent.items():
        updated[agent] = [_lowered(each, by_id.get(each.id, [])) for each in histories[agent]]
    return updated


def _lowered(line: SessionSummary, conflicts: list[Conflict]) -> SessionSummary:
    if not conflicts:
        return line
    summary = read_summary(line)
    negative_flags = sum(each.negative_flags for each in conflicts)
    held_back = Totals(sum(each.held_back for each in conflicts), flags={"error": negative_flags})
    row = Group(summary.end // DAY_MS, None, None, None), held_back
    lowered = write_in_full(summary._replace(breakdown=with_rows(summary.breakdown, [row])))
    score = min(line.delivery_score, lowered.delivery_score)
    return replace(lowered, id=line.id, delivery_score=score)


def _excess_of_counts(found: Totals, stated: Totals) -> Excess:
    """Compare only what section 9 counts, and the runs."""

    def counts(totals: Totals) -> Totals:
        flags = {flag: totals.flags[flag] for flag in standard_flags() if flag in totals.flags}
        return Totals(totals.records, runs=totals.runs, failed_runs=totals.failed_runs, flags=flags)

    return excess_of(counts(found), counts(stated))


def excess_of(found: Totals, stated: Totals) -> Excess:
    """Work out how many of the records behind `found` cannot be among those behind `stated`."""
    flags = (found.flags.keys() | stated.flags.keys()) - {POOLED_NAME}
    counts = [
        *((getattr(found, name), getattr(stated, name)) for name in RECORD_COUNTS),
        *((found.flags.get(flag, 0), stated.flags.get(flag, 0)) for flag in flags),
    ]
    by_counts = max(_too_many(hits, found.records, most, stated.records) for hits, most in counts)
    by_amounts = any(getattr(found, name) > getattr(stated, name) for name in AMOUNTS)
    negative = (found.flags.get(flag, 0) - stated.flags.get(flag, 0) for flag in NEGATIVE_FLAGS)
    runs = _too_many(found.failed_runs, found.runs, stated.failed_runs, stated.runs)
    return Excess(max(by_counts + runs, int(by_amounts)), sum(max(0, more) for more in negative))


def _model_excess(found: ModelTotals, stated: ModelTotals) -> int:
    return _too_many(found.failures, found.records, stated.failures, stated.records)


def _too_many(hits: int, records: int, stated_hits: int, stated_records: int) -> int:
    """Add the surplus of records that have some property to the surplus of those that lack it."""
    misses, stated_misses = records - hits, stated_records - stated_hits
    return max(0, hits - stated_hits) + max(0, misses - stated_misses)


def _first_difference(claims: Iterable[_Claim]) -> str | None:
    for field, stated, given in claims:
        if stated != given:
            return f"{field} is {stated}, but the records give {given}"
    return None


def _own_totals(stated: Summary, found: Summary, found_overall: OverallTotals) -> Iterator[_Claim]:
    """Yield each of our own totals."""
    stated_overall = stated.overall()
    yield from _totals_by_name("the total of", stated_overall.totals, found_overall.totals)
    for name in sorted(stated_overall.models.keys() | found_overall.models.keys()):
        models = (each.models.get(name, ModelTotals()) for each in (stated_overall, found_overall))
        for field, claim, fact in zip(ModelTotals._fields, *models, strict=True):
            yield f"meta.models.{name}.{field}", claim, fact
    yield "meta.records_at_start", stated.records_at_start, found.records_at_start
    digest = found.digest.listing_at_most(len(stated.digest.end_fingerprints))
    yield "meta.records_at_end", stated.digest.records_at_end, digest.records_at_end
    before_end = hash_text(stated.digest.before_end), hash_text(digest.before_end)
    yield "meta.digest_before_end", *before_end
    ends = zip_longest(stated.digest.end_fingerprints, digest.end_fingerprints, fillvalue=b"")
    for claimed, given in ends:
        if claimed != given:
            yield "one of meta.end_fingerprints", hash_text(claimed), hash_text(given)
    if stated.breakdown == found.breakdown:
        return
    # On the day that an unsplit part ends, a row holds only some records.
    for group in sorted(stated.breakdown.keys() | found.breakdown.keys(), key=repr):
        row, found_row = (each.breakdown.get(group, Totals()) for each in (stated, found))
        if group.day > _last_unsplit_day(stated) or excess_of(row, found_row).records:
            names = ", ".join([str(date_of_day(group.day)), *filter(None, group[1:])])
            yield from _totals_by_name(f"in meta.breakdown ({names}),", row, found_row)


def _totals_by_name(where: str, stated: Totals, found: Totals) -> Iterator[_Claim]:
    if stated == found:
        return
    for name in (name for name in Totals._fields if name != "flags"):
        yield f"{where} {name}", getattr(stated, name), getattr(found, name)
    yield from _flag_claims(f"{where} flags", sorted({*stated.flags, *found.flags}), stated, found)


def _flag_claims(key: str, flags: Iterable[str], stated: Totals, found: Totals) -> Iterator[_Claim]:
    for flag in flags:
        yield f"{key}.{flag}", stated.flags.get(flag, 0), found.flags.get(flag, 0)


def _last_unsplit_day(summary: Summary) -> int:
    return summary.unsplit.end // DAY_MS if summary.unsplit else -1
