"""Defines each metric in one entry. Other code asks the entry, and never which metric it is.

Options, events and results name a metric by text, such as `latency` or `model:small`.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ecp_tools.model.actions import NEGATIVE_FLAGS, PROVIDER_FAILURE_FLAGS
from ecp_tools.model.errors import InvalidValueError, parse_choices
from ecp_tools.model.text import Name
from ecp_tools.model.totals import Mean, Totals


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


class InCompare(NamedTuple):
    """How `ecp compare` treats a metric."""

    row: int
    decides_by_default: bool
    should_state: Callable[[Totals], int]
    """Counts the served records that ought to state the metric."""


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Metric:
    """A figure that is watched for each agent. No field has a default, so none is forgotten."""

    name: str
    label: str
    """Its name within a sentence."""
    unit: Unit
    measure: Callable[[Totals, int], Mean]
    """Takes it from some totals, and the number of their sessions (0 if that is not known)."""
    for_each: Literal["model", "tool"] | None
    """What it is measured for, if not for the whole agent."""
    scale: Scale
    fails_by_default: bool
    weight: float
    """Orders alarms: the loss of delivery that a rise by 1, or a doubled amount, is worth."""
    family: Literal["failures", "spending"] | None
    """Alarms of one family are told together, even if they began weeks apart."""
    suspect_flags: tuple[str, ...]
    """The flags whose rise may explain its own."""
    failure_flags: tuple[str, ...]
    """The flags of the records that are examples of it."""
    explained_by: str
    """The metric to measure in the records of a suspected model, tool or version."""
    is_about_provider: bool
    """If so, it is judged while most calls fail at the provider, when all others look good."""
    charted: Literal["always", "above zero", "with an alarm"]
    in_compare: InCompare | None

    def level(self, mean: float) -> float:
        """Turn what was measured into the figure that users know, such as a score."""
        value = mean if self.scale.is_amount else min(1.0, mean)
        return 1 - value if self.unit.is_score else value

    def worsening(self, before: float, after: float) -> float:
        """Return by how much one level is worse than another, in the terms of its scale."""
        if self.scale.is_amount:
            return to_logarithm(after) - to_logarithm(before)
        return before - after if self.unit.is_score else after - before


def to_logarithm(amount: float) -> float:
    """Return the logarithm of an amount. One of 0 counts as far less than any real one."""
    return math.log(amount or 1e-12)


def _three_digits(value: float) -> str:
    """Give about three digits, and never an exponent."""
    rounded = float(f"{value:.3g}")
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


def _served(records: int, totals: Totals) -> int:
    """Leave out refused calls. They are free, so their end would look like a rise."""
    return min(records, _served_records(totals))


SCORE = Unit("{:.2f}".format, is_score=True, can_be_zero=True)
SHARE = Unit("{:.0%}".format, is_score=False, can_be_zero=True)
SIGNED = Unit("{:+z.2f}".format, is_score=False, can_be_zero=True)
DOLLARS = Unit(lambda value: f"${_three_digits(value)}", is_score=False, can_be_zero=True)
MILLISECONDS = Unit(_duration, is_score=False, can_be_zero=False)
NUMBER = Unit(_three_digits, is_score=False, can_be_zero=False)

# Each alpha is set by simulation, so that delivery gets most of the false alarms that are allowed.
_FAILURE_RATE = Scale("rate", min_rise=0.05, alpha=1e-6, record_deviation=None)
_AMOUNT = Scale("amount", min_rise=math.log(1.25), alpha=2e-7, record_deviation=0.8)

_ENTRIES = (
    Metric(
        name="provider_errors",
        label="calls that failed at the provider",
        unit=SHARE,
        measure=lambda totals, _: Mean(totals.provider_errors, totals.calls),
        for_each=None,
        scale=_FAILURE_RATE,
        fails_by_default=True,
        weight=1,
        family="failures",
        suspect_flags=PROVIDER_FAILURE_FLAGS,
        failure_flags=PROVIDER_FAILURE_FLAGS,
        explained_by="provider_errors",
        is_about_provider=True,
        charted="above zero",
        in_compare=None,
    ),
    Metric(
        name="delivery",
        label="delivery",
        unit=SCORE,
        measure=lambda totals, _: Mean(totals.negative_flags, totals.records),
        for_each=None,
        scale=Scale("rate", min_rise=0.03, alpha=1e-5, record_deviation=None),
        fails_by_default=True,
        weight=1,
        family="failures",
        suspect_flags=(*NEGATIVE_FLAGS, *PROVIDER_FAILURE_FLAGS),
        failure_flags=NEGATIVE_FLAGS,
        explained_by="model",
        is_about_provider=False,
        charted="always",
        in_compare=InCompare(0, decides_by_default=True, should_state=_served_records),
    ),
    Metric(
        name="model",
        label="failures",
        unit=SHARE,
        measure=lambda totals, _: Mean(totals.failures, totals.records),
        for_each="model",
        scale=_FAILURE_RATE,
        fails_by_default=True,
        weight=0.25,
        family="failures",
        suspect_flags=(*NEGATIVE_FLAGS, *PROVIDER_FAILURE_FLAGS),
        failure_flags=NEGATIVE_FLAGS,
        explained_by="model",
        is_about_provider=False,
        charted="always",
        in_compare=None,
    ),
    Metric(
        name="tool",
        label="failures",
        unit=SHARE,
        measure=lambda totals, _: Mean(totals.failures, totals.records),
        for_each="tool",
        scale=_FAILURE_RATE,
        fails_by_default=True,
        weight=0.25,
        family="failures",
        suspect_flags=NEGATIVE_FLAGS,
        failure_flags=NEGATIVE_FLAGS,
        explained_by="tool",
        is_about_provider=False,
        charted="always",
        in_compare=None,
    ),
    Metric(
        name="cost",
        label="cost per call",
        unit=DOLLARS,
        measure=lambda totals, _: Mean(
            totals.cost_nano_usd / 1e9, _served(totals.priced_records, totals)
        ),
        for_each=None,
        scale=_AMOUNT,
        fails_by_default=True,
        weight=0.07,
        family="spending",
        suspect_flags=("retried",),
        failure_flags=(),
        explained_by="cost",
        is_about_provider=False,
        charted="always",
        in_compare=InCompare(3, decides_by_default=False, should_state=_served_model_calls),
    ),
    Metric(
        name="tokens",
        label="tokens per call",
        unit=NUMBER,
        measure=lambda totals, _: Mean(
            totals.tokens_in + totals.tokens_out, _served(totals.token_records, totals)
        ),
        for_each=None,
        scale=_AMOUNT,
        fails_by_default=True,
        weight=0.07,
        family="spending",
        suspect_flags=("retried",),
        failure_flags=(),
        explained_by="tokens",
        is_about_provider=False,
        charted="always",
        in_compare=InCompare(2, decides_by_default=False, should_state=_served_model_calls),
    ),
    Metric(
        name="latency",
        label="latency",
        unit=MILLISECONDS,
        measure=lambda totals, _: Mean(totals.latency_us / 1e3, totals.timed_records),
        for_each=None,
        scale=_AMOUNT,
        fails_by_default=True,
        weight=0.07,
        family=None,
        suspect_flags=("retried", *PROVIDER_FAILURE_FLAGS),
        failure_flags=(),
        explained_by="latency",
        is_about_provider=False,
        charted="always",
        in_compare=InCompare(1, decides_by_default=False, should_state=_served_records),
    ),
    Metric(
        name="steps",
        label="records per session",
        unit=NUMBER,
        measure=lambda totals, sessions: Mean(totals.records, sessions),
        for_each=None,
        scale=_AMOUNT._replace(alpha=1e-7, record_deviation=0.5),
        fails_by_default=False,
        weight=0.07,
        family=None,
        suspect_flags=("retried",),
        failure_flags=(),
        explained_by="steps",
        is_about_provider=False,
        charted="with an alarm",
        in_compare=None,
    ),
    Metric(
        name="hedging",
        label="hedged records",
        unit=SHARE,
        measure=lambda totals, _: Mean(totals.flags.get("hedged", 0), totals.records),
        for_each=None,
        scale=_FAILURE_RATE._replace(alpha=1e-7),
        fails_by_default=False,
        weight=0.25,
        family=None,
        suspect_flags=(),
        failure_flags=(),
        explained_by="hedging",
        is_about_provider=False,
        charted="with an alarm",
        in_compare=None,
    ),
    Metric(
        name="overconfidence",
        label="overconfidence",
        unit=SIGNED,
        measure=lambda totals, _: Mean(
            totals.confidence_ppm / 1e6 - totals.confidence_delivered, totals.confidence_records
        ),
        for_each=None,
        scale=Scale("difference", min_rise=0.05, alpha=1e-9, record_deviation=0.35),
        fails_by_default=False,
        weight=0.25,
        family="failures",
        suspect_flags=(),
        failure_flags=(),
        explained_by="overconfidence",
        is_about_provider=False,
        charted="with an alarm",
        in_compare=None,
    ),
)

METRICS = {metric.name: metric for metric in _ENTRIES}
"""In the order in which reports list them."""
DELIVERY = METRICS["delivery"]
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


def metric_of(name: str) -> Metric:
    """Return the entry of a metric such as `latency` or `model:small`."""
    return METRICS[name.partition(":")[0]]


def component_of(name: str) -> str | None:
    """Return the model or the tool in a name such as `model:small`."""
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
    """Check a metric's name and tidy it. Case and hyphens matter only in a model or a tool."""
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
    return parse_choices(texts, COMPARED, "cannot compare")
