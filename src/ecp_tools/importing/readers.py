"""Defines what a source must provide to be imported."""

import re
from collections.abc import Callable, Hashable, Iterable, Set
from json import JSONDecodeError
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from msgspec import DecodeError, ValidationError

from ecp_tools.importing.calls import Item, Skipped, Value

UNREADABLE = (DecodeError, UnicodeDecodeError, RecursionError)
"""What decoding the fields of well-formed JSON can raise."""
_PART_OF_A_WORD = re.compile(r"[\w.+\\-]*")


class Entry(Protocol):
    """What is kept of a span or a line. It has no content."""

    @property
    def id(self) -> Hashable:
        """Tell it from the others of its group, in the same way under any options."""

    @property
    def time_ns(self) -> int:
        """Return when it was written, or 0 if that is unknown."""


_Entry = TypeVar("_Entry", bound=Entry)


def distinct(
    entries: Iterable[_Entry], merit: Callable[[_Entry], Any]
) -> tuple[dict[Any, _Entry], list[_Entry]]:
    """Return the best form of each entry by its id, and the repeats."""
    by_id: dict[Any, _Entry] = {}
    repeats = []
    for entry in entries:
        if (known := by_id.setdefault(entry.id, entry)) is not entry:
            repeats.append(entry)
            if entry != known:
                by_id[entry.id] = max(known, entry, key=merit)
    return by_id, repeats


class Assembler(NamedTuple):
    """Makes items of the entries of one group, which is a trace, a transcript or a rollout."""

    name: str
    """The first word of its groups' keys, which ledgers keep."""
    decode: Callable[[bytes], list[Any]]
    """Reads a JSON array of its entries."""
    assemble: Callable[[list[Any]], Iterable[Item | Skipped]]
    """Takes entries in any order, and with repeats."""
    conceal: Callable[[Any, str], Any] = lambda entry, _group: entry
    """Salts an entry's digests, and puts a `record_id` in place of each id that is a salt."""

    def place(self, entry: Entry, group: str) -> "GroupedEntry":
        """Put an entry in one of its groups, with nothing left from which to guess content."""
        return GroupedEntry(f"{self.name} {group}", self.conceal(entry, group))


class GroupedEntry(Value, frozen=True):
    """An entry, and the key of the group in which it makes sense."""

    group: str
    entry: Entry


class Document(Value, frozen=True):
    """One JSON object or protobuf message of the input."""

    text: bytes
    path: str
    file_id: str
    """Stays the same while its file grows, and changes when another file takes the name."""
    line: int
    agent_from: str | None
    """The attribute that the user wants agents to be named after."""


class Damage(NamedTuple):
    """Why a document, or part of one, could not be read. It never repeats the input's text."""

    cause: str
    breaks_off: bool = False

    @classmethod
    def of(cls, error: Exception) -> "Damage":
        """Word a parser's error. Those that are quoted name types and places, and no values."""
        match error:
            case JSONDecodeError() if _ends_there(error):
                return cls("the JSON breaks off", breaks_off=True)
            case JSONDecodeError():
                return cls(f"the JSON is damaged at character {error.pos + 1:,}: {error.msg}")
            case UnicodeDecodeError():
                return cls("the text here is not UTF-8", error.reason == "unexpected end of data")
            case RecursionError():
                return cls("the JSON is nested too deeply to be read")
            case ValidationError():
                return cls(f"a field is not as its source writes it: {error}")
        return cls("the JSON holds a number that is out of range")


Reading: TypeAlias = Iterable[GroupedEntry | Skipped | Damage]


class Reader(NamedTuple):
    """One source."""

    recognises: Callable[[Set[str]], bool]
    """Says whether an object with these keys is of this source."""
    read: Callable[[Document], Reading]
    marker: bytes
    """A key that betrays the source even in a damaged document."""
    shares_its_file: bool = False
    """Whether it is normal for other text to lie between its documents."""


def _ends_there(error: JSONDecodeError) -> bool:
    """Tell text that is cut short from text that is wrong. A cut may fall within a word."""
    is_in_a_string = error.msg.startswith("Unterminated")
    return is_in_a_string or bool(_PART_OF_A_WORD.fullmatch(error.doc, error.pos))
