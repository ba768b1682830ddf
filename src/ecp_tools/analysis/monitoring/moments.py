"""Dates a fall in delivery from the sessions, more closely than its alarm could from days."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from ecp_tools.analysis.monitoring.kinds import MetricKind
from ecp_tools.analysis.monitoring.results import Alarm
from ecp_tools.analysis.trends.changes import Change, describe_slide
from ecp_tools.model.times import DAY_MS
from ecp_tools.protocol.summaries import SessionSummary, start_of

_PLAUSIBLE = 3
"""How far the log-likelihood of a time may lie under that of the best."""
_MOST_DOUBT_MS = 6 * 3_600_000
_EDGE = 0.001
_SEARCHED_BEFORE_ALARM_MS = 56 * DAY_MS
_CLEARLY_EARLIER_MS = 5 * DAY_MS


def earlier_slide(alarm: Alarm, history: Sequence[SessionSummary], until: int) -> Change | None:
    """Return a slide that began well before an alarm's date, which was fixed when it was raised."""
    if alarm.metric != MetricKind.DELIVERY:
        return None
    first = alarm.since - _SEARCHED_BEFORE_ALARM_MS
    window = sorted((s for s in history if first <= s.session_start <= until), key=start_of)
    fall_at = bisect_left(window, alarm.since, key=start_of)
    slide = describe_slide(window, fall_at) if fall_at < len(window) else None
    return slide if slide and slide.time < alarm.since - _CLEARLY_EARLIER_MS else None


def moment_of_fall(alarm: Alarm, history: Sequence[SessionSummary]) -> int | None:
    """Return the start of the first session after a step, if the sessions date it within hours."""
    if alarm.metric != MetricKind.DELIVERY or alarm.shape != "step":
        return None
    # The day on which it fell may have counted as the last good one, or as the first bad one.
    near = [each for each in history if abs(each.session_start - alarm.since) < 2 * DAY_MS]
    if not near:
        return None
    near.sort(key=start_of)
    before, after = (min(1 - _EDGE, max(_EDGE, score)) for score in (alarm.before, alarm.after))
    for_delivered, for_failed = math.log(before / after), math.log((1 - before) / (1 - after))
    evidence = (
        each.record_count * (for_failed + each.delivery_score * (for_delivered - for_failed))
        for each in near
    )
    likelihoods = list(accumulate(evidence, initial=0.0))
    best = max(likelihoods)
    plausible = [at for at, each in enumerate(likelihoods) if each >= best - _PLAUSIBLE]
    if plausible[0] == 0 or plausible[-1] == len(near):
        return None
    doubt = near[plausible[-1]].session_start - near[plausible[0] - 1].session_start
    return near[likelihoods.index(best)].session_start if doubt <= _MOST_DOUBT_MS else None
