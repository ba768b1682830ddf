"""Words counts for messages, and makes users' text safe to show."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

Name: TypeAlias = Callable[[str], str]
"""Marks up users' text for the format at hand."""

_JOINERS = "\u200c\u200d"  # invisible, but part of how some scripts and emoji are spelt
# A GitHub runner obeys this wherever it stands in a log.
_WORKFLOW_COMMAND = "##["
# A fixed list, so that a summary's bytes do not depend on the interpreter's version of Unicode.
_UNSAFE_IN_JSON = r"[\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def counted(number: int, noun: str) -> str:
    """Return a count with its noun, such as "1 file" or "1,200 summaries"."""
    if number == 1:
        return f"1 {noun}"
    if noun.endswith("ry"):
        return f"{number:,} {noun[:-1]}ies"
    return f"{number:,} {noun}{'es' if noun.endswith('ch') else 's'}"


def some_names(names: Sequence[str], name: Name = str, most: int = 3) -> str:
    """List a few names, and count the rest."""
    listed = ", ".join(map(name, names[:most]))
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def comma_separated(texts: Iterable[str]) -> list[str]:
    """Return the words of some texts, each of which may hold several with commas."""
    return [word.strip() for text in texts for word in str(text).split(",") if word.strip()]


def printable(text: str) -> str:
    """Spell out whatever could move a cursor, break a line, reorder text or fail to encode."""
    if not text.isprintable():
        text = "".join(c if is_harmless(c) else ascii(c)[1:-1] for c in text)
    return text.replace(_WORKFLOW_COMMAND, "#\\x23[")


def is_harmless(character: str) -> bool:
    """Say whether a character is ordinary text in some script, as its spaces and joiners are."""
    return (
        character.isprintable() or character in _JOINERS or unicodedata.category(character) == "Zs"
    )


def printable_json(text: str) -> str:
    """Make JSON text safe to show, by escapes that leave its value as it is."""
    if not text.isascii() or "\x7f" in text:
        text = re.sub(_UNSAFE_IN_JSON, lambda match: f"\\u{ord(match[0]):04x}", text)
    return text.replace(_WORKFLOW_COMMAND, "#\\u0023[")
