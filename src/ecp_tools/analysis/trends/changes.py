"""Describes when and how an agent's delivery changed, and where it stands now."""

from collections.abc import Sequence
from dataclasses import dataclass

from ecp_tools.analysis.trends.verdicts import Shift
from ecp_tools.analysis.trends.weighting import weighted_mean
from ecp_tools.analysis.trends.windows import slide_in
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.summaries import SessionSummary

_PRESENT_SESSIONS, _PRESENT_RECORDS = 3, 100


@dataclass(frozen=True, slots=True)
class Change:
    """The first session after delivery changed, with the score before and after."""

    session: str
    time: int
    before: float
    after: float
    span: range
    """The positions in the agent's `history` that `after` describes; a dip ends early."""
    slide: "Change | None" = None
    """The same fall from start to end, if it was gradual. Its `span` is that of the sliding."""


def describe_change(window: Sequence[SessionSummary], shift: Shift) -> Change:
    """Name the session at which a shift lies, and look for a slide if it is a lasting fall."""
    is_lasting_fall = shift.after < shift.before and shift.until == len(window)
    return _change(window, shift, describe_slide(window, shift.at) if is_lasting_fall else None)


def describe_slide(window: Sequence[SessionSummary], fall_at: int) -> Change | None:
    """Return the slide of which a fall at this position is a part, if it is."""
    slide = slide_in(window, fall_at)
    return slide and _change(window, slide, None)


def present_sessions(
    window: Sequence[SessionSummary], change: Change | None
) -> list[SessionSummary]:
    """Return the last day's sessions, or the last 3, or those of 100 records, if that is more.

    None of them precedes a change, or the end of a dip.
    """
    earliest = 0
    if change:
        earliest = change.span.stop if change.span.stop < len(window) else change.span.start
    latest: list[SessionSummary] = []
    records = 0
    for summary in reversed(window[earliest:]):
        is_enough = len(latest) >= _PRESENT_SESSIONS and records >= _PRESENT_RECORDS
        if is_enough and summary.session_start <= window[-1].session_start - DAY_MS:
            break
        latest.append(summary)
        records += summary.record_count
    return latest


def pooled_delivery(sessions: Sequence[SessionSummary]) -> float:
    """Return the score of all records of one or more sessions."""
    return weighted_mean([s.record_count for s in sessions], [s.delivery_score for s in sessions])


def _change(window: Sequence[SessionSummary], shift: Shift, slide: Change | None) -> Change:
    first, span = window[shift.at], range(shift.at, shift.until)
    return Change(first.id, first.session_start, shift.before, shift.after, span, slide)
