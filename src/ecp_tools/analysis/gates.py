"""Holds the fixed limits that `monitor` and `drift` share, for all agents and for single ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from datetime import timedelta
from typing import Any, Self, TypeAlias

from ecp_tools.model.errors import InvalidValueError, require_number
from ecp_tools.model.metrics import parse_metric
from ecp_tools.model.times import duration_ms, earliest_within, parse_duration

FLOAT_NOISE = 1e-12
"""Scores have six decimals. A difference this much finer decides nothing."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """What makes an agent fail. None sets no limit, or leaves the general one in place."""

    min_success: float | None = None
    min_delivery: float | None = None
    max_age: timedelta | None = None
    fail_on: Sequence[str] | None = None

    def __post_init__(self) -> None:
        for name in ("min_success", "min_delivery"):
            if (value := getattr(self, name)) is not None:
                require_number(name, value, 0, 1)
        if self.max_age is not None:
            duration_ms("max_age", self.max_age)
        if (names := self.fail_on) is not None:
            each = names if isinstance(names, list | tuple) else [names]
            object.__setattr__(self, "fail_on", tuple(map(parse_metric, each)))

    def overridden_by(self, own: Self | None) -> Self:
        """Return the limits with those that one agent has of its own."""
        values = {each.name: getattr(own, each.name, None) for each in fields(self)}
        return replace(self, **{name: v for name, v in values.items() if v is not None})

    def failed_gates(
        self, success: float | None, delivery: float | None, last_seen: int, now: int
    ) -> tuple[str, ...]:
        """Name the limits that an agent fails. A figure that is not known fails none."""
        failed = {
            "success": success is not None and not reaches(success, self.min_success or 0),
            "delivery": delivery is not None and not reaches(delivery, self.min_delivery or 0),
            "age": self.max_age is not None and last_seen < earliest_within(self.max_age, now),
        }
        return tuple(gate for gate, has_failed in failed.items() if has_failed)


GivenLimits: TypeAlias = Mapping[str, Limits | Mapping[str, Any]]
"""By agent: its limits, or the table that a settings file has for them."""


def read_limits(given: GivenLimits, present_name: Callable[[str], str] = str) -> dict[str, Limits]:
    """Check each agent's limits, and return them by its present name. An error names the agent."""
    limits = {}
    for agent, each in given.items():
        try:
            limits[present_name(agent)] = each if isinstance(each, Limits) else _from_table(each)
        except InvalidValueError as error:
            raise InvalidValueError(f"the limits of agent {agent!r}: {error}") from error
    return limits


def _from_table(table: Mapping[str, Any]) -> Limits:
    names = {each.name.replace("_", "-"): each.name for each in fields(Limits)}
    for key in table.keys() - names:
        raise InvalidValueError(f"unknown key {key!r}; the keys are {', '.join(names)}")
    values = {names[key]: value for key, value in table.items()}
    if "max_age" in values:
        values["max_age"] = parse_duration(str(values["max_age"]))
    return Limits(**values)


def read_directions(given: object) -> dict[str, bool]:
    """Say of each score that the settings name whether higher is better."""
    if not isinstance(given, Mapping):
        raise InvalidValueError('scores must be a table, with lines such as NAME = "higher"')
    words = {name: str(word).strip().lower() for name, word in given.items()}
    for name in (name for name, word in words.items() if word not in ("higher", "lower")):
        raise InvalidValueError(
            f'the score {name!r} must be "higher" or "lower", whichever is better; got '
            f"{given[name]!r}. A name with a dot needs quotes"
        )
    return {name: word == "higher" for name, word in words.items()}


def reaches(delivery: float | None, minimum: float) -> bool:
    """Say whether a delivery is known, and is at least the minimum."""
    return delivery is not None and delivery >= minimum - FLOAT_NOISE
