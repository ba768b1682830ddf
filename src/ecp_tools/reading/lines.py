"""Cuts a text into runs of whole lines, in bounded memory however long a line is."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ecp_tools.model.actions import MAX_RECORD_BYTES
from ecp_tools.reading.streams import Blocks

LONGEST_LINE = MAX_RECORD_BYTES + len(b"\r\n") + 1
"""A longer record is cut here: what is left is still over the limit, and is reported as such."""
RECORD_END = re.compile(rb'\}(?=[ \t\0]*+\{\s*+"\w++"\s*+:)')
"""Where one object ends and another follows at once, which no valid JSON has within it."""
_NUL_RUN = re.compile(rb"\0\0+")


class Lines(NamedTuple):
    """Some lines of a text."""

    text: bytes
    goes_on: bool = False
    """Whether more records follow on the last line, in the next run."""


def without_hole(line: bytes | bytearray) -> bytes:
    """Shorten each run of NUL bytes to one. Truncating a live log leaves megabytes of them."""
    return _NUL_RUN.sub(b"\0", line)


def runs_of_lines(blocks: Blocks, size: int) -> Iterator[Lines]:
    """Yield about `size` bytes at a time."""
    pending = bytearray()
    for block in blocks:
        pending += block
        if len(pending) < size:
            continue
        end = pending.rfind(b"\n") + 1
        if len(pending) - end >= LONGEST_LINE:
            pending[end:] = without_hole(pending[end:])
        goes_on = False
        if len(pending) - end >= LONGEST_LINE:
            for match in RECORD_END.finditer(pending, end):
                end, goes_on = match.end(), True
        if len(pending) - end >= LONGEST_LINE:
            yield Lines(bytes(pending[: end + LONGEST_LINE]))
            pending[:] = next((b.partition(b"\n")[2] for b in blocks if b"\n" in b), b"")
        elif end:
            yield Lines(bytes(pending[:end]), goes_on)
            del pending[:end]
    yield Lines(bytes(pending))
