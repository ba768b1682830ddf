"""Merges pages of actions into waves that follow each other in time.

Only pages that overlap in time are in memory together, so a session can be of any length.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from ecp_tools.model import Page
from ecp_tools.sessions.grouping import fingerprint_of, time_of

WAVE_ACTIONS = 2000  # few enough to stay in the processor's cache


class Shelved(NamedTuple):
    """A page that has been put aside."""

    first_ts: int
    load: Callable[[], Page]


def first_ts(page: Page) -> int:
    """When a page's earliest action happened."""
    streams = chain.from_iterable(map(dict.values, page.values()))
    return min(map(time_of, chain.from_iterable(streams)))


def waves(pages: Sequence[Shelved], dropped: frozenset[bytes]) -> Iterator[Page]:
    """All actions but those with a `dropped` fingerprint. No millisecond is in two waves."""
    pending: Page = {}
    size, enough = 0, WAVE_ACTIONS
    for shelved in sorted(pages, key=lambda page: page.first_ts):
        if size >= enough:
            wave, pending = _split(pending, shelved.first_ts)
            yield wave
            size = sum(len(each) for streams in pending.values() for each in streams.values())
            enough = max(WAVE_ACTIONS, 2 * size)
        for agent, streams in shelved.load().items():
            for session_id, actions in streams.items():
                kept = (
                    [a for a in actions if fingerprint_of(a) not in dropped] if dropped else actions
                )
                if kept:
                    pending.setdefault(agent, {}).setdefault(session_id, []).extend(kept)
                    size += len(kept)
    yield pending


def _split(page: Page, horizon: int) -> tuple[Page, Page]:
    before: Page = {}
    after: Page = {}
    for agent, streams in page.items():
        for session_id, actions in streams.items():
            early = [action for action in actions if action[0] < horizon]
            if early:
                before.setdefault(agent, {})[session_id] = early
            if len(early) < len(actions):
                late = [action for action in actions if action[0] >= horizon]
                after.setdefault(agent, {})[session_id] = late
    return before, after
