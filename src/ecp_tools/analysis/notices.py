"""Finds the changes that a team should hear of, although they fail no run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median
from typing import Literal

from ecp_tools.analysis.mix import models_and_tools
from ecp_tools.analysis.series import PRESENT_DAYS, USUAL_DAYS, DateRange, level_over, metrics_of
from ecp_tools.model.days import Component, Day
from ecp_tools.model.metrics import METRICS, Metric
from ecp_tools.model.times import DAY_MS, WEEK_DAYS
from ecp_tools.model.totals import Totals

_LEAST_STEP = math.log(1.4)
_TIMES_USUAL_STEP, _TIMES_LONGEST_GAP = 4, 3
_LEAST_DAYS_OF_A_WEEK = 5


@dataclass(frozen=True, slots=True, kw_only=True)
class Notice:
    """A change of the last four weeks that is no alarm."""

    kind: Literal["traffic", "spend", "response_model", "unknown_cost", "not_stated"]
    since: int
    """The start of the UTC day on which it began."""
    before: float | str | None = None
    """The amount of a day, or the model that answered."""
    after: float | str | None = None
    before_days: DateRange | None = None
    after_days: DateRange | None = None
    model: str | None = None
    """The one that was requested."""
    metric: str | None = None
    """The one that is no longer stated: success, or a score."""
    is_new: bool = False


def find_notices(days: Sequence[Day], whole_days: Sequence[Day]) -> Iterator[Notice]:
    """Yield what has changed lately. Only `whole_days` tell how much a day has."""
    yield from filter(None, (_step_of(kind, whole_days) for kind in ("traffic", "spend")))
    recent = days[-2 * USUAL_DAYS :]
    for model in models_and_tools(recent):
        if (change := _other_response_model(model, recent)) and _is_recent(change.since, days):
            yield change
    priced = [at for at, day in enumerate(recent) if _is_priced(day.totals)]
    unpriced = recent[priced[-1] + 1 :] if priced else ()
    latest = Totals.sum([day.totals for day in unpriced[-PRESENT_DAYS[-1] :]])
    if latest.is_mostly_unpriced and _is_recent(since := unpriced[0].number * DAY_MS, days):
        yield Notice(kind="unknown_cost", since=since)
    for metric in (each for each in metrics_of(recent) if each.kind in ("success", "score")):
        if (since := _last_stated(metric, recent)) and _is_recent(since, days):
            yield Notice(kind="not_stated", since=since, metric=metric.name)


def _other_response_model(model: Component, days: Sequence[Day]) -> Notice | None:
    """Find that most of a model's calls are now answered by one that never answered most before."""
    answers = ((day.number, day.details[model].answered_by) for day in days if model in day.details)
    commonest = [(number, max(each, key=each.__getitem__)) for number, each in answers if each]
    names = [name for _, name in commonest]
    first = names.index(names[-1]) if names else 0
    if first < PRESENT_DAYS[0] or len({*names[first:]}) > 1:
        return None
    since, before = commonest[first][0] * DAY_MS, names[first - 1]
    return Notice(
        kind="response_model", since=since, before=before, after=names[-1], model=model.name
    )


def _last_stated(metric: Metric, days: Sequence[Day]) -> int:
    """Return the last day to state a metric, if it has been missing for far longer than ever."""
    stated = [at for at, day in enumerate(days) if metric.on(day).size]
    if len(stated) < WEEK_DAYS:
        return 0
    # Scores may take days to arrive.
    patience = max(WEEK_DAYS, _TIMES_LONGEST_GAP * max(b - a for a, b in pairwise(stated)))
    return days[stated[-1]].number * DAY_MS if stated[-1] + patience < len(days) else 0


def _is_priced(totals: Totals) -> bool:
    return totals.cost_nano_usd > 0 and not totals.is_mostly_unpriced


def _is_recent(since: int, days: Sequence[Day]) -> bool:
    return since // DAY_MS > days[-1].number - USUAL_DAYS


def _step_of(kind: Literal["traffic", "spend"], days: Sequence[Day]) -> Notice | None:
    """Find a step from each weekday to its next that is unlike the usual growth, and has held."""
    metric = METRICS[kind]
    days = [day for day in days[-2 * USUAL_DAYS :] if metric.on(day).size]
    has_runs = bool(days and days[-1].totals.runs)
    days = [day for day in days if bool(day.totals.runs) == has_runs]  # of one unit
    logs = {day.number: math.log(metric.on(day).value) for day in days}
    growth = {n: logs[n] - logs[n - WEEK_DAYS] for n in logs if n - WEEK_DAYS in logs}
    best, start = 0.0, None
    for first in (number for number in growth if _is_recent(number * DAY_MS, days)):
        usual = [each for number, each in growth.items() if number < first]
        week = [growth[number] for number in range(first, first + WEEK_DAYS) if number in growth]
        if min(len(usual), len(week)) < _LEAST_DAYS_OF_A_WEEK or first + WEEK_DAYS > max(logs) + 1:
            continue
        rate = median(usual)
        steps = [each - rate for each in week]
        sign = math.copysign(1, median(steps))
        least = max(_LEAST_STEP, _TIMES_USUAL_STEP * median(abs(each - rate) for each in usual))
        since = sum(each - rate for number, each in growth.items() if number >= first) / len(week)
        has_held = sign * since >= least and sorted(sign * each for each in steps)[1] >= least / 2
        if has_held and sign * median(steps) >= least and sign * sum(steps) > best:
            best, start = sign * sum(steps), first
    if start is None:
        return None
    before = [day for day in days if start - 2 * WEEK_DAYS <= day.number < start]
    after = [day for day in days if day.number > days[-1].number - WEEK_DAYS]
    return Notice(
        kind=kind,
        since=start * DAY_MS,
        before=level_over(metric, before),
        after=level_over(metric, after),
        before_days=DateRange.of(before),
        after_days=DateRange.of(after),
    )
