"""Shrinks the summary of an odd session until it fits on a line. Every record stays counted."""

from collections.abc import Iterator

from ecp_tools.summaries.summary import Summary

MAX_LISTED_FINGERPRINTS = 1000
MAX_KEY_LENGTH = 100_000
"""The characters of an agent's name and a session id together, which cannot be pooled."""

_NAME_LIMITS = (1000, 300, 100, 30, 10, 3, 0)
_LONGEST_KEPT_NAME = 1000


def ever_smaller(summary: Summary) -> Iterator[Summary]:
    """Yield the summary, then versions with fewer and fewer names, and last one with no rows."""
    if len(summary.digest.end_fingerprints) > MAX_LISTED_FINGERPRINTS:
        summary = summary._replace(digest=summary.digest.listing_at_most(MAX_LISTED_FINGERPRINTS))
    yield summary
    records = summary.names()
    names = (name for name in records if len(name) <= _LONGEST_KEPT_NAME)
    commonest = sorted(names, key=lambda name: (-records[name], name))
    for limit in _NAME_LIMITS:
        summary = summary.keeping_only(set(commonest[:limit]))
        yield summary
    yield summary._replace(breakdown={}, unsplit=summary.overall())
