"""Keeps the running digest of a session's records (ruling 17).

The last millisecond stays open, since a later run may bring more of its records.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import NamedTuple, Self

from ecp_tools.model import Action, time_of
from ecp_tools.protocol.hashing import EMPTY_DIGEST, extend_digest


class RecordsDigest(NamedTuple):
    """The digest of the records before a session's last millisecond, and those within it."""

    before_end: bytes = EMPTY_DIGEST
    end_fingerprints: tuple[bytes, ...] = ()
    records_at_end: int = 0
    """More than `end_fingerprints` lists, if there were too many to write out."""

    @property
    def value(self) -> bytes:
        """Return the digest of all the records."""
        return extend_digest(self.before_end, self.end_fingerprints)

    @property
    def lists_whole_end(self) -> bool:
        """Say whether every record of the last millisecond is listed, so that more can join."""
        return len(self.end_fingerprints) == self.records_at_end

    def extended(self, end: int, actions: Sequence[Action]) -> Self:
        """Take in new actions, which are in order and no earlier than the session's `end`."""
        fingerprints = [action.fingerprint for action in actions]
        tied = bisect_right(actions, end, key=time_of)
        at_old_end = sorted([*self.end_fingerprints, *fingerprints[:tied]])
        if tied == len(actions):
            return type(self)(self.before_end, tuple(at_old_end), self.records_at_end + tied)
        last = bisect_left(actions, actions[-1].ts, key=time_of)
        before_end = extend_digest(self.before_end, [*at_old_end, *fingerprints[tied:last]])
        return type(self)(before_end, tuple(fingerprints[last:]), len(actions) - last)

    def listing_at_most(self, limit: int) -> Self:
        """Return the same digest with only the last `limit` fingerprints listed."""
        before_end = extend_digest(self.before_end, self.end_fingerprints[:-limit])
        return type(self)(before_end, self.end_fingerprints[-limit:], self.records_at_end)
