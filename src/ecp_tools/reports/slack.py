"""Writes what is new as the payload of an incoming webhook of Slack.

Users' text goes in code spans, which stop markup. `verbatim` stops mentions and automatic links.
"""

import html
from collections.abc import Iterable, Sequence

from ecp_tools.model.text import counted
from ecp_tools.reports.json import dumps
from ecp_tools.reports.phrases import as_many_as_fit, capitalized, in_one_line
from ecp_tools.reports.report import Note, Piece, Report, marked, pieces_of

_MAX_BLOCKS, _MAX_BLOCK_CHARACTERS = 50, 3000  # as many as Slack documents
_MAX_CHARACTERS = 12_000  # it refuses blocks of about 13,000 in all
_MAX_NAME_CHARACTERS, _MAX_FINDINGS = 400, 3
_ROOM_FOR_LAST_LINE = 100


def write_slack(report: Report) -> list[str]:
    """Write the news and any failure of the job itself, or nothing if there is neither."""
    failures = [note.text for note in report.warnings if note.fails]
    if report.result and not (report.news or failures):
        return []
    title = f"ecp {report.command}: {report.outcome}"
    first = [
        f"*{title}*\n{_text(capitalized(report.closing))}",
        *_in_blocks(failures),
        *_in_blocks(marked(in_one_line(each)) for each in report.findings[:_MAX_FINDINGS]),
    ]
    last = _in_blocks(note.text for note in report.warnings if not note.fails)
    texts = [*first, *map(_news, report.news), *last]
    if (shown := _fitting(texts)) != texts:
        texts = [*first, *map(_news, _by_turns(report.news)), *last]
        shown = _fitting(texts)
        more = counted(len(texts) - len(shown), "more paragraph")
        shown.append(f"Not told: {more}. The job's report has all.")
    blocks = [
        {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}
        for text in shown
    ]
    return [dumps({"text": title, "blocks": blocks})]


def _fitting(texts: Sequence[str]) -> list[str]:
    return as_many_as_fit(texts[: _MAX_BLOCKS - 1], _MAX_CHARACTERS - _ROOM_FOR_LAST_LINE)


def _by_turns(news: Sequence[Note]) -> list[Note]:
    """Put each agent's worst alarm first, so that its further ones crowd nothing out."""
    worst = {note.topic: note for note in reversed(news)}
    return sorted(news, key=lambda note: bool(note.topic) and note is not worst[note.topic])


def _news(note: Note) -> str:
    """List as many of a note's examples as fit into its block."""
    return _in_blocks([note.labelled_text, *(f"• {each}" for each in note.examples)])[0]


def _in_blocks(lines: Iterable[str]) -> list[str]:
    """Put short lines together."""
    blocks: list[str] = []
    for line in map(_text, lines):
        if blocks and len(blocks[-1]) + len(line) < _MAX_BLOCK_CHARACTERS:
            blocks[-1] += f"\n{line}"
        else:
            blocks.append(line)
    return blocks


def _text(text: str) -> str:
    """Cut between pieces, so that no code span or link is left open."""
    written = ""
    for piece in map(_piece, pieces_of(text)):
        if len(written) + len(piece) > _MAX_BLOCK_CHARACTERS - _ROOM_FOR_LAST_LINE:
            return written + "…"
        written += piece
    return written


def _piece(piece: Piece) -> str:
    if not piece.is_users:
        return html.escape(piece.text, quote=False)
    name = piece.text.replace("`", "\\x60")  # Slack has no way to escape one
    name = name if len(name) <= _MAX_NAME_CHARACTERS else name[:_MAX_NAME_CHARACTERS] + "…"
    code = f"`{html.escape(name, quote=False)}`" if name.strip() else '""'
    return f"<{html.escape(piece.url, quote=False)}|{code}>" if piece.url else code
