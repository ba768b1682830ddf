"""Offers `ecp compare` as a function."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Unpack

from ecp_tools.analysis.arms import Selection, Selector, SessionDay, select_arms
from ecp_tools.analysis.compare import (
    ComparedMetric,
    ComparisonVerdict,
    Tolerance,
    compare_sessions,
    unserved_calls,
)
from ecp_tools.analysis.gates import read_directions
from ecp_tools.analysis.totals import Key
from ecp_tools.api.inputs import SessionOptions, SessionRun
from ecp_tools.api.ledgers import open_records
from ecp_tools.api.run import Result, as_tuple
from ecp_tools.model.errors import InvalidValueError, require_number
from ecp_tools.model.events import GivenEvents, Timeline
from ecp_tools.model.findings import quote
from ecp_tools.model.metrics import COMPARE_FAILS_ON, parse_compared
from ecp_tools.model.text import counted, some_names
from ecp_tools.model.times import days_between, span_ms
from ecp_tools.reading.discovery import Paths

_MOST_SUGGESTIONS = 8


@dataclass(frozen=True, slots=True, kw_only=True)
class ComparedArm:
    """The control or the candidate, and how much of it was compared."""

    key: str
    value: str
    records: int
    runs: int
    sessions: int
    days: int
    tool_calls: int
    unmatched_records: int
    """Calls and runs that were left out, since the other arm has none of their time or agent."""
    unserved_calls: int
    """Calls that failed at the provider without a negative flag. They count against delivery."""
    unsplit_records: int
    """Those from summaries without a breakdown, which tell less."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ComparisonResult(Result):
    """How a candidate does beside a control."""

    verdict: ComparisonVerdict
    metrics: tuple[ComparedMetric, ...]
    control: ComparedArm
    candidate: ComparedArm
    side_by_side: bool
    """Whether the arms were compared within the same days. If not, the comparison is weaker."""
    same_agents: bool
    """Whether they were compared within the same agents."""
    period: tuple[int, int] | None
    """The start of the first day that was compared, and the end of the last."""
    fail_on: tuple[str, ...]
    """The metrics that decided."""
    min_drop: float
    min_rise: float
    unknown_records: int
    """Those that were left out, since their summaries do not tell which arm they belong to."""
    outage_records: int
    """Those of either arm that were left out, since an event declares an outage."""
    settings_file: str | None = None
    """The file from which the command line took its settings."""

    @property
    def ok(self) -> bool:
        """Say whether the candidate has not been shown to be worse."""
        return self.verdict is not ComparisonVerdict.WORSE


def compare(
    paths: Paths,
    *,
    control: str,
    candidate: str,
    fail_on: Iterable[str] = COMPARE_FAILS_ON,
    min_drop: float = 0.03,
    min_rise: float = 0.1,
    since: date | timedelta | None = None,
    until: date | timedelta | None = None,
    events: GivenEvents = (),
    scores: Mapping[str, str] | None = None,
    **options: Unpack[SessionOptions],
) -> ComparisonResult:
    """Compare two models, versions or agents, each given as in "model=small".

    A loss in success, a score or delivery matters from `min_drop`, and a rise in an amount from the
    share `min_rise`. `since` and `until` select whole UTC days. `scores` says which way each is
    better: "higher" or "lower".
    """
    run = SessionRun(options)
    require_number("min_drop", min_drop, 0, 1)
    require_number("min_rise", min_rise, 0)
    failing, period = parse_compared(as_tuple(fail_on)), days_between(since, until)
    directions = read_directions(scores or {})
    timeline = run.timeline_of(events)
    key, values = _what_to_compare(Selector.parse(control), Selector.parse(candidate), timeline)
    with open_records(paths, run, timeline) as records:
        run.require_clean_if_strict(records.not_counted)
        selection = select_arms(
            records.parts(period, by_session=True), key, values, period, timeline
        )
    for value in values:
        run.require_some(selection.sessions[value], _lack_of(Selector(key, value), selection))

    of_control, of_candidate = (selection.sessions[value] for value in values)
    tolerance = Tolerance(min_drop, min_rise)
    comparison = compare_sessions(of_control, of_candidate, failing, tolerance, directions)
    matching, arms, metrics, deciding = comparison
    days = [session.day for arm in arms for session in arm]
    return ComparisonResult(
        verdict=comparison.verdict,
        metrics=tuple(metrics.values()),
        control=_describe(Selector(key, values[0]), arms[0], of_control),
        candidate=_describe(Selector(key, values[1]), arms[1], of_candidate),
        side_by_side=matching.same_day,
        same_agents=matching.same_agent,
        period=span_ms(range(min(days), max(days) + 1)) if days else None,
        fail_on=deciding,
        min_drop=min_drop,
        min_rise=min_rise,
        unknown_records=selection.unknown_records,
        outage_records=selection.outage_records,
        findings=run.log.findings(),
        not_counted=records.not_counted,
    )


def _what_to_compare(
    control: Selector, candidate: Selector, timeline: Timeline
) -> tuple[Key, list[str]]:
    if control.key is not candidate.key:
        raise InvalidValueError(
            f"--control selects by {control.key} and --candidate by {candidate.key}, so a record "
            "could belong to both; give them the same key"
        )
    values = [control.value, candidate.value]
    if control.key is Key.AGENT:
        values = list(map(timeline.name_of, values))
    if values[0] == values[1]:
        why = "" if control == candidate else ", since an event renames one to the other"
        raise InvalidValueError(f"--control and --candidate select the same records{why}")
    return control.key, values


def _lack_of(selector: Selector, selection: Selection) -> str:
    key, value = selector
    if selection.values[value]:
        return f"all records of {key} {quote(value)} lie in an outage that an event declares"
    commonest = [name for name, _ in selection.values.most_common()]
    found = f"its {key}s are {some_names(commonest, quote, _MOST_SUGGESTIONS)}"
    if not commonest:
        found = f"none has a {key}" if key is not Key.AGENT else "there are no records at all"
    if selection.unknown_records:
        found += f"; the summaries of {counted(selection.unknown_records, 'record')} do not tell"
    return f"no record of the selected days and agents has the {key} {quote(value)} ({found})"


def _describe(
    selector: Selector, compared: Sequence[SessionDay], selected: Sequence[SessionDay]
) -> ComparedArm:
    parts = [part for session in compared for part in session.parts]
    all_records, matched = (sum(each.records for each in arm) for arm in (selected, compared))
    return ComparedArm(
        key=selector.key.value,
        value=selector.value,
        records=sum(part.records for part in parts),
        runs=sum(session.totals.runs for session in compared),
        sessions=len({session.number for session in compared}),
        days=len({session.day for session in compared}),
        tool_calls=sum(session.totals.tool_calls for session in compared),
        unmatched_records=all_records - matched,
        unserved_calls=sum(map(unserved_calls, parts)),
        unsplit_records=sum(part.records for part in parts if part.is_unsplit),
    )
