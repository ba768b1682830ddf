"""Reports and counts the texts of a chunk that hold no record which can be used."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ecp_tools.model import rules
from ecp_tools.model.findings import FindingLog, Place, Problem
from ecp_tools.protocol.actions import FAILURE_FLAGS
from ecp_tools.reading.envelopes import describe_envelope
from ecp_tools.reading.parsing import Unreadable, mentions_ecp

_NOT_ECP = Problem(
    rules.NOT_ECP, None, "this is JSON, but neither an action record nor a session summary"
)
_UNFINISHED = "the last line is unfinished, and was skipped; its writer may be at work"
_SHORTEST_RECORD = 100  # bytes; its two hashes alone have more
_MORE_JUNK = "holds no record, like the hundreds of lines before it"
_mentions_failure = re.compile(
    rb'"flags\\?"\s*:[^]}:]{0,1000}?"(?:%b)\\?"' % "|".join(sorted(FAILURE_FLAGS)).encode()
).search


def may_be_record(text: bytes) -> bool:
    """Say at a glance whether a text deserves to be parsed."""
    return len(text) >= _SHORTEST_RECORD and bool(mentions_ecp(text))


class Rejects:
    """What was left out of one chunk, and what that suggests about its file."""

    def __init__(self, path: str, log: FindingLog, *, allow_unfinished_last_line: bool) -> None:
        self.left_out = 0
        self.failures = 0
        """Those left out that can be seen to have a flag of failure."""
        self.not_ecp = 0
        """Texts that held no record, and so suggest that the file is something else."""
        self.mention_ecp = False
        self._path, self._log = path, log
        self._allow_unfinished_last_line = allow_unfinished_last_line
        self._last_rule = rules.NOT_ECP
        self._wrapped: Counter[str] = Counter()
        self._first_wrapped: dict[str, int] = {}

    def leave_out(self, text: bytes = b"") -> None:
        """Count a text that will be in no summary."""
        self.left_out += 1
        self.failures += bool(_mentions_failure(text))

    def add_unreadable(self, line: int, fault: Unreadable, text: bytes = b"") -> None:
        """Report a text that could not be parsed."""
        problem = fault.problem
        is_cut_short = problem.rule is rules.TRUNCATED_LINE and not text.endswith(b"\n")
        if is_cut_short and text and self._allow_unfinished_last_line:
            problem = problem._replace(message=_UNFINISHED).as_warning()
        elif fault.is_loss:
            self.leave_out(text)
        self._log.add(problem, Place(self._path, line + fault.lines_in))
        self._last_rule = problem.rule
        # Text that was never looked at, or is just cut short, does not show what the file is.
        was_read = problem.rule not in (rules.LIMIT_EXCEEDED, rules.DAMAGED_FILE)
        self.not_ecp += was_read and not is_cut_short
        self.mention_ecp = self.mention_ecp or bool(mentions_ecp(text))

    def add_other_json(self, line: int, value: Any, text: bytes) -> None:
        """Report a value that is no record, although it may wrap one."""
        if message := describe_envelope(value):
            self._wrapped[message] += 1
            self._first_wrapped.setdefault(message, line)
            self.mention_ecp = True
            self.leave_out(text)
        else:
            self.add_unreadable(line, Unreadable(_NOT_ECP))

    def add_junk(self, lines: Sequence[int], texts: Sequence[bytes]) -> None:
        """Count texts that show no sign of a record, without parsing each."""
        filled = [line for line, text in zip(lines, texts, strict=True) if text.strip()]
        if filled:
            problem = Problem(self._last_rule, None, _MORE_JUNK)
            self._log.add(problem, Place(self._path, filled[0]), len(filled))
            self.left_out += len(filled)
            self.not_ecp += len(filled)

    def report_wrapped(self) -> None:
        """Report each kind of envelope once, since a shipper wraps every line alike."""
        for message, times in self._wrapped.items():
            place = Place(self._path, self._first_wrapped[message])
            self._log.add(Problem(rules.WRAPPED_RECORD, None, message), place, times)
