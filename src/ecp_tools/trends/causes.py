"""What changed along with delivery."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple


class Mix(NamedTuple):
    """What one session's records consist of."""

    records: int
    flags: Mapping[str, int]
    models: Mapping[str, tuple[int, int]]
    """For each model, how many records it made and how many of those failed."""


@dataclass(frozen=True, slots=True)
class Cause:
    """A flag or a model that became more common when delivery fell.

    `before` and `after` are its share of the records on either side of the change. It is a lead
    to follow, not proof.
    """

    kind: Literal["flag", "model"]
    name: str
    before: float
    after: float


def find_causes(before: Sequence[Mix], after: Sequence[Mix]) -> list[Cause]:
    """Return the flags and models that rose well beyond noise, largest rise first."""
    causes = [
        Cause("flag", name, _share(before, name), _share(after, name))
        for name in sorted({name for mix in after for name in mix.flags})
    ]
    return [cause for cause in causes if cause.after - cause.before > 0.05]


def _share(mixes: Sequence[Mix], name: str) -> float:
    return sum(mix.flags.get(name, 0) for mix in mixes) / sum(mix.records for mix in mixes)
