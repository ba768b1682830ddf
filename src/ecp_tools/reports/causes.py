"""Words the causes of a change."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from ecp_tools.analysis.causes import NOTABLE_CHANGE_OF_SHARE, Cause
from ecp_tools.analysis.changes import Change
from ecp_tools.model.metrics import DOLLARS, METRICS, MILLISECONDS, NUMBER, metric_of
from ecp_tools.model.times import to_datetime
from ecp_tools.reports.phrases import date_range
from ecp_tools.reports.report import marked

_MOST_NAMED = 3
_WHOLES = {"model": "model calls", "tool": "tool calls", "version": "records"}
_MOVES = {
    "flag": "flag {name} rose {moved}",
    "reason": "{name} went {moved} of runs",
    "cache": "the cached share of input tokens of model {name} fell {moved}",
    "response_model": "answers by response model {name} rose {moved}",
}
_UNITS_OF_A_TASK = {"cost": DOLLARS, "duration": MILLISECONDS}


def cause_sentences(causes: Sequence[Cause], change: Change) -> Iterator[str]:
    """Yield a sentence for the causes of each pair of periods, with a few of each kind."""
    year, by_days = to_datetime(change.since).year, defaultdict(list)
    for _, alike in groupby(causes, lambda each: each.kind in _WHOLES or each.kind):
        for cause in islice(alike, _MOST_NAMED):
            by_days[cause.before_days, cause.after_days].append(_cause(cause, change))
    same_days = change.before_days, change.after_days
    for dates in sorted(by_days, key=lambda dates: dates != same_days):
        first, second = (date_range(each, year) for each in dates)
        when = "Between the same days" if dates == same_days else f"Between {first} and {second}"
        yield f"{when}, {'; '.join(by_days[dates])}."


def _cause(cause: Cause, change: Change) -> str:
    """Describe a cause, as in "model small went from 3% to 74% of model calls"."""
    moved = f"from {cause.share_before:.0%} to {cause.share_after:.0%}"
    if cause.kind == "median":
        unit = _UNITS_OF_A_TASK.get(cause.name, NUMBER)
        levels = (unit.format(each or 0) for each in (cause.level_before, cause.level_after))
        figures = f"{cause.name} {', then '.join(levels)}"
        return f"the median run is unchanged ({figures}), so the rise comes from a few large runs"
    if cause.kind in _MOVES:
        return _MOVES[cause.kind].format(name=marked(cause.name), moved=moved)
    has_moved = abs(cause.share_after - cause.share_before) >= NOTABLE_CHANGE_OF_SHARE
    share = f"went {moved}" if has_moved else f"had {cause.share_after:.0%}"
    text = f"{cause.kind} {marked(cause.name)} {share} of {_WHOLES[cause.kind]}"
    if cause.level_after is None:
        return text
    own = METRICS[metric_of(change.metric).explained_by or ""]
    was = "" if cause.level_before is None else f" (before: {own.unit.format(cause.level_before)})"
    return f"{text}, with {own.label} at {own.unit.format(cause.level_after)}{was}"
