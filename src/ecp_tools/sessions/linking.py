"""Gives an agent's sessions their ids and links (rulings 15 and 16)."""

from collections.abc import Iterator

from ecp_tools.errors import EcpError
from ecp_tools.findings import quote
from ecp_tools.model import MAX_RECORD_BYTES, JsonObject, SessionSummary, own_meta, summary_from
from ecp_tools.protocol.canonical import canonical_json
from ecp_tools.protocol.hashing import summary_id
from ecp_tools.sessions.threads import Session
from ecp_tools.text import printable_json


def link(sessions: list[Session]) -> Iterator[SessionSummary]:
    """The summaries of sessions that are in order. What has not changed keeps its bytes."""
    taken = {session.document["id"] for session in sessions if not own_meta(session.document)}
    previous: JsonObject | None = None
    for session in sessions:
        document, original = session.document, session.original
        is_own = own_meta(document) is not None
        if is_own and "agent" in document:
            agent, start = document["agent"], session.order[0]
            plain = summary_id(agent, start)
            # The session that has the plain id may have been archived.
            is_survivor = (
                not previous and "prev_session" in document and document["id"] not in ("", plain)
            )
            tied = plain in taken or is_survivor
            document["id"] = summary_id(agent, start, session.session_id) if tied else plain
            taken.add(plain)
        # Another writer's link is moved only where one of ours now stands before it.
        if previous and (is_own or (own_meta(previous) and "prev_session" in document)):
            _set_link(document, previous["id"])
        previous = document
        links = document["id"], document.get("prev_session")
        if original and not session.new_records and links == (original.id, original.prev_session):
            yield original
        else:
            yield to_summary(document)


def to_summary(document: JsonObject) -> SessionSummary:
    """Freeze a finished summary."""
    line = printable_json(canonical_json(document, sort_keys=False).decode()).encode()
    if len(line) > MAX_RECORD_BYTES:
        raise EcpError(
            f"session {document['id']} of {quote(document.get('agent'))} has so many models, flags "
            "or records in its last millisecond that its summary is over 1 MiB, and could not be "
            "read back"
        )
    return summary_from(document, line)


def _set_link(document: JsonObject, prev_session: str) -> None:
    is_new = "prev_session" not in document
    document["prev_session"] = prev_session
    if is_new:  # section 9's fields read best before ours
        document["meta"] = document.pop("meta")
