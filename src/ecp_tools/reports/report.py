"""Defines the report: what a command has to say, worded once for every format.

In all of its texts, whatever came from users is `marked`, so that each writer can show it safely.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from itertools import compress
from typing import NamedTuple

from ecp_tools.api.run import Result
from ecp_tools.model.findings import Finding
from ecp_tools.model.text import counted, printable

TRACE_ID = "{trace_id}"
"""What stands for the id in the address of a trace."""
_START, _LINK, _END = "\ufdd0", "\ufdd2", "\ufdd1"  # Unicode keeps these for a program's own use
_MARKED = re.compile(f"{_START}([^{_LINK}]*){_LINK}(.*?){_END}")


class Piece(NamedTuple):
    """A part of a report's text: our words, or users' text, which may be a link."""

    text: str
    is_users: bool = False
    url: str = ""


def marked(text: str, url: str = "") -> str:
    """Mark users' text within a sentence. Once printable, it cannot hold the marks itself."""
    return _START + printable(text) + _LINK + url + _END


def pieces_of(text: str) -> Iterator[Piece]:
    """Take a report's text apart, for a format that has markup."""
    first, *others = _MARKED.split(text)
    yield Piece(printable(first))
    for name, url, words in zip(others[::3], others[1::3], others[2::3], strict=True):
        yield Piece(name, is_users=True, url=url)
        yield Piece(printable(words))


def unmarked(text: str) -> str:
    """Return a report's text without any markup."""
    return printable(_MARKED.sub(r"\1", text))


class State(Enum):
    """How a part of a report bears on the run."""

    FAILED = auto()
    WARNING = auto()
    PASSED = auto()
    SKIPPED = auto()
    INFO = auto()

    @classmethod
    def of(cls, outcome: str) -> "State":
        """Return the state of an outcome. Whatever neither passed nor failed is a warning."""
        return {"passed": cls.PASSED, "failed": cls.FAILED}.get(outcome, cls.WARNING)


class Note(NamedTuple):
    """A few sentences."""

    text: str
    state: State = State.WARNING
    topic: str = ""
    """A name that stays the same from run to run, under which a CI system follows the note."""
    is_new: bool = False
    examples: Sequence[str] = ()
    """Each gets a line of its own. The text ends with their heading."""

    @property
    def fails(self) -> bool:
        """Say whether this fails the run."""
        return self.state is State.FAILED

    @property
    def labelled_text(self) -> str:
        """Return the text, after "NEW:" if the note is new."""
        return f"NEW: {self.text}" if self.is_new else self.text


class Incident(NamedTuple):
    """Alarms that belong together, and the lines of settings that would close them."""

    alarms: Sequence[Note]
    advice: str
    settings: Sequence[str]

    @property
    def is_new(self) -> bool:
        """Say whether any of the alarms is new."""
        return any(alarm.is_new for alarm in self.alarms)


class Item(NamedTuple):
    """One of the things that a run judged, such as an agent."""

    name: str
    status: str
    state: State
    text: str = ""
    """What happened to it, if anything did."""
    incidents: Sequence[Incident] = ()
    why_skipped: str = ""
    """Said only by formats without a table, since a whole new fleet may have the same reason."""


class Cell(NamedTuple):
    """A table's cell that stands out."""

    text: str
    state: State = State.INFO


class Table(NamedTuple):
    """Rows of cells."""

    titles: Sequence[str]
    rows: Sequence[Sequence[str | Cell]]
    numeric: Collection[str] = ()
    """The titles of the columns that are aligned on the right."""
    total: Sequence[str] = ()
    explains_rows: bool = False
    """Whether each row has an item, whose text belongs right under it."""

    def without_blank(self, *titles: str) -> "Table":
        """Leave out those of some columns that no row has a figure for."""
        kept = [
            title not in titles or any(row[at] != "-" for row in self.rows)
            for at, title in enumerate(self.titles)
        ]
        rows = [list(compress(row, kept)) for row in self.rows]
        return self._replace(titles=list(compress(self.titles, kept)), rows=rows)


class Omission(NamedTuple):
    """One kind of thing that a run did not count."""

    kind: str
    number: int
    clause: str
    state: State = State.WARNING
    """INFO for what users asked for or must expect, which only the closing line mentions."""

    @property
    def sentence(self) -> str:
        """Return the clause as a sentence."""
        return f"{self.clause[:1].upper()}{self.clause[1:]}."


class Report(NamedTuple):
    """All that a run has to say."""

    command: str
    title: str
    result: Result | None
    """For the formats that give figures. None if the run could not be done."""
    not_counted: Sequence[Omission]
    preface: Sequence[str] = ()
    shared: Sequence[Item] = ()
    """What several items have in common. It is told once, and before them."""
    items: Sequence[Item] = ()
    news: Sequence[Note] = ()
    """What has begun or ended since the last night."""
    table: Table | None = None
    findings: Sequence[Finding] = ()
    is_strict: bool = False
    """Whether the warnings among the findings fail the run."""
    details: Sequence[str] = ()
    """How the run was made: its input, its gates and its settings."""
    notes: Sequence[Note] = ()
    """What a reader must know before trusting the rest."""
    coverage: Sequence[Note] = ()
    """What the outcome holds for, and what was not checked."""
    outcome: str | None = None
    """A word such as "passed". None for a command that judges nothing."""
    state: State = State.INFO
    summary: str = ""

    @property
    def warnings(self) -> list[Note]:
        """Return what was not counted and deserves attention, and then the notes."""
        notable = (e for e in self.not_counted if e.number and e.state is not State.INFO)
        notes = (Note(each.sentence, each.state, f"not counted: {each.kind}") for each in notable)
        return [*notes, *self.notes]

    @property
    def expected_omissions(self) -> list[Omission]:
        """Return the rest of what was not counted."""
        return [each for each in self.not_counted if each.number and each.state is State.INFO]

    @property
    def told(self) -> list[Item]:
        """Return what items share, and then the items."""
        return [*self.shared, *self.items]

    @property
    def closing(self) -> str:
        """Return the summary, with the omissions that users must expect."""
        clauses = [self.summary, *(each.clause for each in self.expected_omissions)]
        others = sum(each.number > 0 for each in self.not_counted if each.state is not State.INFO)
        if self.outcome and others:  # some readers see only this line
            clauses.append(f"{counted(others, 'warning')} on what was not counted")
        return "; ".join(filter(None, clauses))

    @property
    def headline(self) -> str:
        """Return the outcome as the first words of the last line."""
        return (self.outcome or "").upper().replace("PASSED", "OK")


def failure_report(command: str, message: str, findings: Sequence[Finding] = ()) -> Report:
    """Describe a run that could not be done."""
    return Report(
        command=command,
        title=f"ecp {command}",
        result=None,
        findings=findings,
        not_counted=(),
        outcome="failed",
        state=State.FAILED,
        summary=f"the run could not be done: {marked(message)}",
    )
