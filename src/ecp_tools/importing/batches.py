"""Reads one batch of a file, and judges a file by what its batches held."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from ecp_tools.importing.calls import Skipped
from ecp_tools.importing.documents import Read, looks_like_a_source, read_json
from ecp_tools.importing.readers import Assemble, Damage, Document, Entry
from ecp_tools.model import rules
from ecp_tools.model.findings import FindingLog, Place, Problem
from ecp_tools.model.rules import Severity
from ecp_tools.reading.batches import Batch, Form

Groups: TypeAlias = dict[tuple[Assemble, str], list[Any]]

_PADDING = b"\0\xef\xbb\xbf \t\r\n"  # what a crash, a byte order mark or an editor leaves
_is_bracket_of_an_array = re.compile(rb"[\[\]]\s*").fullmatch  # of one with an object a line


@dataclass(slots=True)
class FileTally:
    """What a file, or part of one, held besides calls."""

    log: FindingLog
    doubtful_log: FindingLog
    """Text that cannot be read. It is damage only in a file that should hold nothing else."""
    skipped: Counter[Skipped] = field(default_factory=Counter)
    doubtful: int = 0
    is_recognised: bool = False
    is_exclusive: bool = False
    """Whether it has a source that writes nothing but documents."""

    def note(self, damage: Damage, place: Place, *, is_certain: bool) -> None:
        """Count what could not be read. A file that is still being written may end anywhere."""
        problem = Problem(rules.DAMAGED_TRACE, None, damage.cause)
        if damage.breaks_off:
            message = "the file's end is unfinished, and was skipped; its writer may be at work"
            problem = Problem(rules.DAMAGED_TRACE, None, message, place.path, Severity.WARNING)
        (self.log if is_certain else self.doubtful_log).add(problem, place)
        if is_certain:
            self.skipped[Skipped.DAMAGED] += 1
        else:
            self.doubtful += 1

    def add(self, other: "FileTally") -> None:
        """Take in another part of the same file."""
        self.log.merge(other.log)
        self.doubtful_log.merge(other.doubtful_log)
        self.skipped += other.skipped
        self.doubtful += other.doubtful
        self.is_recognised |= other.is_recognised
        self.is_exclusive |= other.is_exclusive

    def closed(self, log: FindingLog) -> Counter[Skipped]:
        """Log the file's damage, and return what was skipped. An empty file has nothing."""
        log.merge(self.log)
        if self.is_exclusive:
            log.merge(self.doubtful_log)
        unreadable = Skipped.DAMAGED if self.is_exclusive else Skipped.UNKNOWN_LINE
        skipped = self.skipped + Counter({unreadable: self.doubtful})
        if skipped.keys() == {Skipped.UNKNOWN_LINE} and not self.is_recognised:
            return Counter([Skipped.OTHER_FILE])
        return skipped


def read_batch(batch: Batch, agent_from: str | None, log: FindingLog) -> tuple[Groups, FileTally]:
    """Return a batch's entries by group, and its tally with copies of `log`."""
    groups: Groups = defaultdict(list)
    tally = FileTally(log.empty_copy(), log.empty_copy())
    if batch.fault:
        damage = Damage(batch.fault, breaks_off=batch.is_last)
        tally.note(damage, Place(batch.path, batch.first_line), is_certain=True)
    for line, text in batch.documents():
        for reader, found in _read(Document(text, batch.path, line, agent_from), batch.form):
            if reader:
                tally.is_recognised = True
                tally.is_exclusive |= not reader.shares_its_file
            for each in found:
                if isinstance(each, Entry):
                    groups[each.assemble, each.group].append(each.value)
                elif isinstance(each, Skipped):
                    tally.skipped[each] += 1
                else:
                    damage = each._replace(breaks_off=each.breaks_off and batch.may_go_on(text))
                    is_certain = bool(reader) or looks_like_a_source(text)
                    tally.note(damage, Place(batch.path, line), is_certain=is_certain)
    return groups, tally


def _read(document: Document, form: Form) -> Iterator[Read]:
    if form is Form.PROTOBUF:
        from ecp_tools.importing.spans import otlp_protobuf  # slow to import

        yield Read(otlp_protobuf.READER, otlp_protobuf.READER.read(document))
    elif (text := document.text.lstrip(_PADDING)) and not _is_bracket_of_an_array(text):
        yield from read_json(document._replace(text=text))
