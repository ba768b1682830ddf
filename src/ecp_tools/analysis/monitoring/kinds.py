"""Names the metrics that `ecp monitor` watches, as options, events and reports spell them."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple, Self

from ecp_tools.model.errors import InvalidValueError


class MetricKind(StrEnum):
    """What a metric measures. Reports list related ones in this order."""

    SILENCE = "silence"
    PROVIDER_ERRORS = "provider_errors"
    DELIVERY = "delivery"
    MODEL = "model"
    TOOL = "tool"
    COST = "cost"
    TOKENS = "tokens"
    LATENCY = "latency"
    STEPS = "steps"
    HEDGING = "hedging"
    OVERCONFIDENCE = "overconfidence"


NAMED_KINDS = (MetricKind.MODEL, MetricKind.TOOL)
_SHOWN_WITHOUT_FAILING = (MetricKind.STEPS, MetricKind.HEDGING, MetricKind.OVERCONFIDENCE)
FAIL_ON_BY_DEFAULT = tuple(kind.value for kind in MetricKind if kind not in _SHOWN_WITHOUT_FAILING)


class Metric(NamedTuple):
    """A metric such as `latency` or `model:small`. Without a name, `model` means every model."""

    kind: MetricKind
    name: str | None = None

    def __str__(self) -> str:
        return self.kind.value if self.name is None else f"{self.kind}:{self.name}"

    @classmethod
    def parse(cls, text: object) -> Self:
        """Read a metric. Letter case and hyphens do not matter, except in a name."""
        kind, colon, name = str(text).partition(":")
        kind = kind.strip().lower().replace("-", "_")
        if kind not in (NAMED_KINDS if colon else tuple(MetricKind)):
            known = (f"{each}, {each}:NAME" if each in NAMED_KINDS else each for each in MetricKind)
            raise InvalidValueError(f"no metric is named {text!r}; use {', '.join(known)}")
        return cls(MetricKind(kind), name if colon else None)

    def is_among(self, chosen: Iterable["Metric"]) -> bool:
        """Say whether this metric, or its whole kind, was chosen."""
        return any(each in (self, Metric(self.kind)) for each in chosen)
