"""Puts changed summaries into an agent's history, with the ids and links of rulings 15 and 16.

A summary whose id and link stay the same keeps its bytes.
"""

import heapq
from collections.abc import Collection, Iterable, Sequence

from ecp_tools.protocol.hashing import summary_id
from ecp_tools.protocol.summaries import OwnSummary, SessionSummary
from ecp_tools.protocol.summary_json import stated_session_id, with_links


def relinked(
    agent: str,
    history: Sequence[SessionSummary],
    removed: Collection[str],
    written: Iterable[OwnSummary],
) -> list[SessionSummary]:
    """Return the history without the ids in `removed` and with the `written` summaries."""
    kept = [summary for summary in history if summary.id not in removed]
    # A merge rather than a sort, since another tool's links need not follow start times.
    merged = list(heapq.merge(kept, sorted(written, key=_sort_key), key=_sort_key))
    known_ids = {summary.id for summary in history}
    taken = {summary.id for summary in kept if not isinstance(summary, OwnSummary)}
    previous: SessionSummary | None = None
    for index, summary in enumerate(merged):
        own_id, link = summary.id, _link_of(summary, previous, known_ids)
        if isinstance(summary, OwnSummary):
            plain_id = summary_id(agent, summary.session_start)
            # The session that has the plain id may have been archived.
            follows_archived_tie = previous is None and link is not None and own_id != plain_id
            if plain_id in taken or follows_archived_tie:
                own_id = summary_id(agent, summary.session_start, summary.session_id)
            else:
                own_id = plain_id
            taken.add(plain_id)
        merged[index] = previous = with_links(summary, own_id, link)
    return merged


def _link_of(
    summary: SessionSummary, previous: SessionSummary | None, known_ids: set[str]
) -> str | None:
    """Return the id that a summary should name as its predecessor."""
    link = summary.prev_session
    if previous is None:  # only a link to an archived summary is worth keeping
        return None if link in known_ids else link
    # Another tool's link is moved only where one of ours now stands before it.
    if isinstance(summary, OwnSummary) or (link and isinstance(previous, OwnSummary)):
        return previous.id
    return link


def _sort_key(summary: SessionSummary) -> tuple[int, str]:
    """Sort by start time, then by session id (ruling 16)."""
    if isinstance(summary, OwnSummary):
        return summary.session_start, summary.session_id
    return summary.session_start, stated_session_id(summary.to_dict()) or ""
