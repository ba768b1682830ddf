"""Stretches of time that another writer's summaries have already counted."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate


class Spans:
    """Closed intervals of milliseconds, which may overlap."""

    def __init__(self, spans: Iterable[tuple[int, int]]) -> None:
        ordered = sorted(spans)
        self._starts = [*(start for start, _ in ordered), math.inf]
        self._latest_ends = [-1, *accumulate((end for _, end in ordered), max)]

    def next_covered(self, ts: int) -> float:
        """The first moment from `ts` on that lies in a span, or infinity."""
        begun = bisect_right(self._starts, ts)
        return ts if ts <= self._latest_ends[begun] else self._starts[begun]
