"""Defines each metric in one entry, which is all that the test and the reports need of it.

Options, events and results name a metric by text, such as `latency` or `model:small`.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from operator import attrgetter
from typing import Literal, NamedTuple

from ecp_tools.model.actions import FAILURE_FLAGS, NEGATIVE_FLAGS, PROVIDER_FAILURE_FLAGS
from ecp_tools.model.days import Component, Day, Details
from ecp_tools.model.errors import InvalidValueError
from ecp_tools.model.text import Name, comma_separated
from ecp_tools.model.totals import NANO, Mean, ScoreTotals, Totals


class Unit(NamedTuple):
    """How a metric's level is written."""

    format: Callable[[float], str]
    is_score: bool
    """Whether the level is 1 minus the measured rate, so that higher is better."""
    can_be_zero: bool
    """False where the SDKs write 0 for what they do not know."""


class Scale(NamedTuple):
    """How a metric scatters, and what it takes to raise an alarm on it."""

    kind: Literal["rate", "amount", "difference"]
    """An amount is judged by its logarithm, since it changes by factors."""
    min_rise: float
    """The smallest rise that matters."""
    large_rise: float
    """A rise that needs less proof, since no one could doubt that it matters."""
    alpha: float
    """The p-value that raises an alarm on an agent with a long history."""
    record_deviation: float | None
    """The standard deviation of one record, or None for a rate, whose level gives it."""

    @property
    def is_amount(self) -> bool:
        """Say whether values are logarithms, of which `record_deviation` is only a first guess."""
        return self.kind == "amount"

    def record_variance(self, level: float) -> float:
        """Return the variance of one record at a level."""
        if self.record_deviation is not None:
            return self.record_deviation**2
        # A rate that has always been 0 or 1 need not stay so.
        rate = min(max(level, self.min_rise / 3), 1 - self.min_rise / 3)
        return rate * (1 - rate)


class CompareSettings(NamedTuple):
    """How `ecp compare` treats a metric."""

    row: int
    decides_by_default: bool
    should_state: Callable[[Totals], int] | str
    """Counts the served calls or the runs that ought to state it, or names the metric that does."""


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Metric:
    """A figure that is watched for each agent. No field has a default, so none is forgotten."""

    name: str
    label: str
    """Its name within a sentence."""
    unit: Unit
    measure: Callable[[Day, str], Mean]
    """Takes it from a day, for the model, the tool or the score with a name."""
    per: Literal["call", "run", "day"]
    """A figure per call moves with the mix of models and tools, though none of them changes."""
    for_each: Literal["model", "tool", "score"] | None
    """What it is measured for, if not for the whole agent."""
    scale: Scale
    is_higher_worse: bool
    """Of what is measured. A score has its own direction, and its own scale."""
    fails_by_default: bool
    accepted_with: tuple[str, ...]
    """The metrics whose change moves this one too, so that accepting them accepts it."""
    weight: float
    """Orders alarms: the loss of delivery that a rise by 1, or a doubled amount, is worth."""
    family: Literal["failures", "spending", "speed"] | None
    """Alarms of one family are told together, even if they began weeks apart."""
    suspect_flags: tuple[str, ...]
    """The flags whose rise may explain its own."""
    failure_flags: tuple[str, ...]
    """The flags of the records that are examples of it."""
    ranked_by: str
    """The figure by which the worst runs or sessions are chosen as its examples."""
    explained_by: str | None
    """The metric to measure in the records of a suspected model, tool or version, if one tells."""
    median: str | None
    """The figure of the median task that would rise with it, unless a few large tasks are why."""
    is_about_provider: bool
    """If so, it is judged while most calls fail at the provider, when all others look good."""
    charted: Literal["always", "above zero", "with an alarm"]
    in_compare: CompareSettings | None

    @property
    def kind(self) -> str:
        """Return the name of its entry, such as `model` for `model:small`."""
        return self.name.partition(":")[0]

    def on(self, day: Day) -> Mean:
        """Measure it on one day."""
        return self.measure(day, self.name.partition(":")[2])

    def level(self, mean: float) -> float:
        """Turn what was measured into the figure that users know, such as a score."""
        value = min(1.0, mean) if self.scale.kind == "rate" else mean
        return 1 - value if self.unit.is_score else value

    def badness(self, mean: float) -> float:
        """Turn what was measured into a value on its scale, of which more is always worse."""
        if self.scale.kind == "rate":
            rate = min(1.0, max(0.0, mean))
            return rate if self.is_higher_worse else 1 - rate
        # An amount of 0 counts as far less than any real one.
        value = math.log(mean or 1e-12) if self.scale.is_amount else mean
        return value if self.is_higher_worse else -value

    def worsening(self, before: float, after: float) -> float:
        """Return by how much one level is worse than another, in the terms of its scale."""
        return before - after if self.unit.is_score else self.badness(after) - self.badness(before)


def _three_digits(value: float) -> str:
    """Give about three digits, and never an exponent."""
    rounded = abs(float(f"{value:.3g}"))
    decimals = next((places for places in range(12) if rounded >= 10 ** (2 - places)), 0)
    return f"{value:,.{decimals}f}"


def _duration(milliseconds: float) -> str:
    if milliseconds >= 1000:
        return f"{_three_digits(milliseconds / 1000)} s"
    return f"{_three_digits(milliseconds)} ms"


def _served_records(totals: Totals) -> int:
    return totals.records - totals.provider_errors


def _served_model_calls(totals: Totals) -> int:
    return totals.model_calls - totals.provider_errors


def _served(records: int, day: Day) -> int:
    """Leave out refused calls. They are free, so their end would look like a rise."""
    return min(records, _served_records(day.totals))


def _failures(component: Component, day: Day) -> Mean:
    totals = day.components.get(component, Totals())
    return Mean(totals.failures, totals.records)


def _failed_calls(day: Day, _: str) -> Mean:
    """Take a retry or a cut-off for a failure too, unless the runs show that the work gets done."""
    totals, (failed_runs, runs) = day.totals, day.totals.run_failures
    failed = totals.flags.get("error", 0) if failed_runs < runs / 2 else totals.failures
    return Mean(failed + day.unserved_calls, totals.records)


def _failed_model_calls(day: Day, _: str) -> Mean:
    """Leave it to the runs, if there are any, to show whether the work gets done."""
    models = (day.only(each) for each in day.components if each.kind == "model")
    failed = Mean.pooled(_failed_calls(each, "") for each in models)
    return Mean(0, failed.size) if day.totals.runs else failed


def _cost_over(size: int, day: Day) -> Mean:
    is_known = day.totals.cost_nano_usd > 0 and not day.totals.is_mostly_unpriced
    return Mean(day.totals.cost_nano_usd / NANO, size) if is_known and size else Mean()


def _slow_end(day: Day, _: str) -> Mean:
    """Take the models' calls alone if there are any, since tools are far quicker or slower."""
    models = [each for component, each in day.details.items() if component.kind == "model"]
    return Details.sum(models or day.details.values()).latency_at(0.95)


SCORE = Unit("{:.2f}".format, is_score=True, can_be_zero=True)
SHARE = Unit("{:.0%}".format, is_score=False, can_be_zero=True)
SIGNED = Unit("{:+z.2f}".format, is_score=False, can_be_zero=True)
DOLLARS = Unit(lambda value: f"${_three_digits(value)}", is_score=False, can_be_zero=True)
MILLISECONDS = Unit(_duration, is_score=False, can_be_zero=False)
NUMBER = Unit(_three_digits, is_score=False, can_be_zero=False)

# Each alpha is set by simulation, so that delivery gets most of the false alarms that are allowed.
_FAILURE_RATE = Scale("rate", min_rise=0.05, large_rise=0.2, alpha=1e-6, record_deviation=None)
_AMOUNT = Scale("amount", math.log(1.25), math.log(2), alpha=2e-7, record_deviation=0.8)
# A run grows with each step that a team adds on purpose.
_AMOUNT_OF_A_RUN = _AMOUNT._replace(min_rise=math.log(1.4), alpha=1e-7, record_deviation=0.5)

SUCCESS = Metric(
    name="success",
    label="success",
    unit=SCORE,
    measure=lambda day, _: day.totals.run_failures,
    per="run",
    for_each=None,
    scale=_FAILURE_RATE._replace(min_rise=0.03, alpha=1e-5),
    is_higher_worse=True,
    fails_by_default=True,
    accepted_with=(),
    weight=2,
    family="failures",
    suspect_flags=FAILURE_FLAGS,
    failure_flags=(),
    ranked_by="failed_runs",
    explained_by=None,
    median=None,
    is_about_provider=False,
    charted="always",
    in_compare=CompareSettings(4, decides_by_default=True, should_state=attrgetter("runs")),
)
DELIVERY = replace(
    SUCCESS,
    name="delivery",
    label="delivery",
    measure=lambda day, _: Mean(day.totals.negative_flags, day.totals.records),
    per="call",
    weight=1,
    failure_flags=NEGATIVE_FLAGS,
    ranked_by="failures",
    explained_by="model",
    in_compare=CompareSettings(0, decides_by_default=True, should_state=_served_records),
)
DOWN = replace(
    DELIVERY,
    name="down",
    label="failed calls",
    unit=SHARE,
    measure=_failed_calls,
    per="day",
    accepted_with=("delivery", "provider_errors"),
    weight=4,
    failure_flags=FAILURE_FLAGS,
    ranked_by="failed_calls",
    is_about_provider=True,
    charted="with an alarm",
    in_compare=None,
)
RUNS_DOWN = replace(
    DOWN,
    label="failed runs",
    measure=SUCCESS.measure,
    accepted_with=("success",),
    explained_by=None,
)
MODEL_CALLS_DOWN = replace(DOWN, label="failed model calls", measure=_failed_model_calls)
WAYS_TO_BE_DOWN = {"runs": RUNS_DOWN, "calls": DOWN, "model calls": MODEL_CALLS_DOWN}
"""By what is counted. Tools that still work can outnumber the calls to a model that does not."""
_MODEL = replace(
    DELIVERY,
    name="model",
    label="failures",
    unit=SHARE,
    measure=lambda day, name: _failures(Component("model", name), day),
    for_each="model",
    scale=_FAILURE_RATE,
    weight=0.25,
    in_compare=None,
)
_COST = Metric(
    name="cost",
    label="cost per call",
    unit=DOLLARS,
    measure=lambda day, _: Mean(
        day.totals.cost_nano_usd / NANO, _served(day.totals.priced_records, day)
    ),
    per="call",
    for_each=None,
    scale=_AMOUNT,
    is_higher_worse=True,
    fails_by_default=True,
    accepted_with=(),
    weight=0.07,
    family="spending",
    suspect_flags=("retried",),
    failure_flags=(),
    ranked_by="cost",
    explained_by="cost",
    median="cost",
    is_about_provider=False,
    charted="always",
    in_compare=CompareSettings(3, decides_by_default=False, should_state=_served_model_calls),
)
_LATENCY = replace(
    _COST,
    name="latency",
    label="latency",
    unit=MILLISECONDS,
    measure=lambda day, _: Mean(day.totals.latency_us / 1e3, day.totals.timed_records),
    family="speed",
    suspect_flags=("retried", *PROVIDER_FAILURE_FLAGS),
    ranked_by="latency",
    explained_by="latency",
    median=None,
    in_compare=CompareSettings(1, decides_by_default=False, should_state=_served_records),
)
_RUN_COST = replace(
    _COST,
    name="run_cost",
    label="cost per run",
    measure=lambda day, _: _cost_over(day.totals.runs, day),
    per="run",
    scale=_AMOUNT_OF_A_RUN,
    accepted_with=("cost",),
    explained_by=None,
    in_compare=None,
)
_HEDGING = replace(
    _MODEL,
    name="hedging",
    label="hedged records",
    measure=lambda day, _: Mean(day.totals.flags.get("hedged", 0), day.totals.records),
    for_each=None,
    scale=_FAILURE_RATE._replace(alpha=1e-7),
    fails_by_default=False,
    family=None,
    suspect_flags=(),
    failure_flags=(),
    ranked_by="hedged",
    explained_by="hedging",
    charted="with an alarm",
)
_ENTRIES = (
    DOWN,
    SUCCESS,
    replace(
        SUCCESS,
        name="cancelled",
        label="cancelled runs",
        unit=SHARE,
        measure=lambda day, _: Mean(day.totals.cancelled_runs, day.totals.runs),
        scale=Scale("rate", min_rise=0.15, large_rise=0.4, alpha=1e-7, record_deviation=None),
        weight=1,
        ranked_by="cancelled_runs",
        charted="above zero",
        in_compare=None,
    ),
    replace(
        SUCCESS,
        name="score",
        label="mean",
        unit=NUMBER._replace(can_be_zero=True),
        measure=lambda day, name: day.totals.scores.get(name, ScoreTotals()).mean,
        for_each="score",
        scale=Scale("difference", min_rise=0.2, large_rise=1.3, alpha=1e-5, record_deviation=1),
        weight=0.5,
        suspect_flags=(),
        ranked_by="lowest",
        in_compare=CompareSettings(5, decides_by_default=True, should_state=attrgetter("runs")),
    ),
    replace(
        _MODEL,
        name="provider_errors",
        label="calls that failed at the provider",
        measure=lambda day, _: Mean(day.totals.provider_errors, day.totals.calls),
        for_each=None,
        weight=1,
        suspect_flags=PROVIDER_FAILURE_FLAGS,
        failure_flags=PROVIDER_FAILURE_FLAGS,
        ranked_by="provider_errors",
        explained_by="provider_errors",
        is_about_provider=True,
        charted="above zero",
    ),
    DELIVERY,
    _MODEL,
    replace(
        _MODEL,
        name="tool",
        measure=lambda day, name: _failures(Component("tool", name), day),
        for_each="tool",
        suspect_flags=NEGATIVE_FLAGS,
        explained_by="tool",
    ),
    replace(
        _HEDGING,
        name="usage",
        label="use",
        measure=lambda day, name: Mean(
            day.details.get(Component("tool", name), Details()).tasks, day.tasks
        ),
        per="run",
        for_each="tool",
        is_higher_worse=False,
        fails_by_default=True,
        ranked_by="unused",
        explained_by=None,
    ),
    replace(
        _RUN_COST,
        name="traffic",
        label="traffic per day",
        unit=NUMBER,
        measure=lambda day, _: Mean(day.totals.runs or day.totals.records, 1),
        per="day",
        is_higher_worse=False,
        accepted_with=(),
        family=None,
        suspect_flags=(),
        ranked_by="latest",
        median=None,
    ),
    replace(
        _RUN_COST,
        name="spend",
        label="spending per day",
        measure=lambda day, _: _cost_over(1, day),
        per="day",
    ),
    replace(
        _RUN_COST, in_compare=CompareSettings(6, decides_by_default=False, should_state="cost")
    ),
    _COST,
    replace(
        _COST,
        name="tokens",
        label="tokens per call",
        unit=NUMBER,
        measure=lambda day, _: Mean(
            day.totals.tokens_in + day.totals.tokens_out, _served(day.totals.token_records, day)
        ),
        ranked_by="tokens",
        explained_by="tokens",
        median="tokens",
        in_compare=CompareSettings(2, decides_by_default=False, should_state=_served_model_calls),
    ),
    replace(
        _RUN_COST,
        name="run_duration",
        label="duration of a run",
        unit=MILLISECONDS,
        measure=lambda day, _: Mean(day.totals.run_duration_ms, day.totals.timed_runs),
        accepted_with=("latency",),
        family="speed",
        ranked_by="duration",
        median="duration",
    ),
    _LATENCY,
    replace(
        _LATENCY,
        name="latency_p95",
        label="95th percentile of latency",
        measure=_slow_end,
        per="day",
        accepted_with=("latency",),
        weight=0.03,
        explained_by=None,
        in_compare=None,
    ),
    replace(
        _RUN_COST,
        name="steps",
        label="steps per task",
        unit=NUMBER,
        measure=lambda day, _: Mean(day.totals.records, day.totals.runs or day.sessions),
        scale=_AMOUNT_OF_A_RUN._replace(min_rise=_AMOUNT.min_rise),
        fails_by_default=False,
        accepted_with=(),
        family=None,
        ranked_by="steps",
        explained_by=None,
        median="steps",
        charted="with an alarm",
    ),
    _HEDGING,
    replace(
        _HEDGING,
        name="overconfidence",
        label="overconfidence",
        unit=SIGNED,
        measure=lambda day, _: Mean(
            day.totals.confidence_ppm / 1e6 - day.totals.confidence_delivered,
            day.totals.confidence_records,
        ),
        scale=Scale("difference", 0.05, math.inf, alpha=1e-9, record_deviation=0.35),
        family="failures",
        ranked_by="overconfidence",
        explained_by="overconfidence",
    ),
)

METRICS = {metric.name: metric for metric in _ENTRIES}
"""In the order in which reports list them."""
SILENCE = "silence"
"""The one alarm that has no entry: it is about days on which there is nothing to measure."""
FAIL_ON_BY_DEFAULT = (SILENCE, *(each.name for each in _ENTRIES if each.fails_by_default))
SHOWN_WITHOUT_FAILING = tuple(name for name in METRICS if name not in FAIL_ON_BY_DEFAULT)

_IN_COMPARE = sorted(
    ((each.in_compare, each.name) for each in _ENTRIES if each.in_compare),
    key=lambda pair: pair[0].row,
)
COMPARED = tuple(name for _, name in _IN_COMPARE)
COMPARE_FAILS_ON = tuple(name for how, name in _IN_COMPARE if how.decides_by_default)


@lru_cache(maxsize=4096)
def metric_of(name: str) -> Metric:
    """Return a metric such as `latency` or `model:small`."""
    return METRICS.get(name) or replace(METRICS[name.partition(":")[0]], name=name)


def component_of(name: str) -> str | None:
    """Return the model, the tool or the score in a name such as `model:small`."""
    _, colon, component = name.partition(":")
    return component if colon else None


def label_of(name: str, markup: Name = str) -> str:
    """Name a metric within a sentence. `markup` is applied to users' text."""
    if name == SILENCE:
        return SILENCE
    metric, component = metric_of(name), component_of(name)
    if component is None:
        return metric.label
    return f"{metric.label} of {metric.for_each} {markup(component)}"


def is_among(name: str, chosen: Collection[str]) -> bool:
    """Say whether a metric was chosen. `model` stands for every model."""
    return name in chosen or name.partition(":")[0] in chosen


def parse_metric(text: object) -> str:
    """Check a metric's name and tidy it. Case and hyphens matter only after a colon."""
    name, colon, component = str(text).partition(":")
    name = name.strip().lower().replace("-", "_")
    with_components = [each.name for each in _ENTRIES if each.for_each]
    names = [SILENCE, *METRICS]
    if name not in (with_components if colon else names):
        known = (f"{each}, {each}:NAME" if each in with_components else each for each in names)
        raise InvalidValueError(f"no metric is named {text!r}; use {', '.join(known)}")
    return name + colon + component


def parse_compared(texts: Iterable[str]) -> tuple[str, ...]:
    """Read metrics of `ecp compare`, of which one text may hold several with commas."""
    names = []
    for word in comma_separated(texts) or [""]:
        kind, colon, component = word.partition(":")
        kind = kind.lower().replace("-", "_")
        if kind not in COMPARED or (colon and not (component and METRICS[kind].for_each)):
            known, given = ", ".join(COMPARED), repr(word) if word else "nothing"
            raise InvalidValueError(f"cannot compare {given}; use any of {known}, score:NAME")
        names.append(kind + colon + component)
    return tuple(dict.fromkeys(names))
