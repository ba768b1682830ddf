"""Applies the fixed limits that `monitor`, `drift` and `agents` share."""

from typing import NamedTuple

FLOAT_NOISE = 1e-12
"""Scores have six decimals. A difference this much finer decides nothing."""


class Limits(NamedTuple):
    """The least delivery, and the time since which an agent must have been seen, if any."""

    min_delivery: float | None = None
    seen_since: int | None = None

    def failed_gates(self, delivery: float | None, last_seen: int) -> tuple[str, ...]:
        """Name the limits that an agent fails. A delivery that is not known fails none."""
        failed = []
        if delivery is not None and not reaches(delivery, self.min_delivery or 0):
            failed.append("delivery")
        if self.seen_since is not None and last_seen < self.seen_since:
            failed.append("age")
        return tuple(failed)


def reaches(delivery: float | None, minimum: float) -> bool:
    """Say whether a delivery is known, and is at least the minimum."""
    return delivery is not None and delivery >= minimum - FLOAT_NOISE
