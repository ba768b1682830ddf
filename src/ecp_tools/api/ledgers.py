"""Reads a ledger whole or not at all, and refuses summaries that this run could not extend."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from ecp_tools import rules
from ecp_tools.api.common import Run, describe
from ecp_tools.checks.records import ScanOptions
from ecp_tools.checks.summary_links import Located, histories
from ecp_tools.errors import EcpError
from ecp_tools.findings import Problem
from ecp_tools.reading.discovery import Source
from ecp_tools.rules import Severity
from ecp_tools.summaries.formats import require_known_format
from ecp_tools.summaries.grouping import Grouping
from ecp_tools.summaries.lines import Histories, OwnSummary
from ecp_tools.text import counted


class Ledger(NamedTuple):
    """A ledger's summaries, by agent and with their places."""

    histories: Histories
    entries: Sequence[Located]


EMPTY_LEDGER = Ledger({}, ())


def read_ledger(sources: list[Source], run: Run) -> Ledger:
    """Read all of a ledger's summaries or raise, since a line that was skipped would be lost."""
    log = run.log.empty_copy(never_ignoring=rules.CONFLICTING_ID)
    with run.scan(sources, ScanOptions(tolerate_scores="external"), log) as scan:
        known = histories(scan.summaries, log)
    name = describe(sources)
    if scan.records:
        raise EcpError(f"found action records in {name}, which should be a ledger of summaries")
    run.log.merge(log)
    if log.by_severity[Severity.ERROR] or scan.left_out:
        raise run.refusal(
            f"the ledger {name} is damaged, and was left as it is. Restore it, or mend those lines"
        )
    for entry in scan.summaries:
        require_known_format(entry.summary)
    return Ledger(known, scan.summaries)


def groupings_of(known: Histories) -> set[Grouping]:
    """Return the options with which this package made these summaries."""
    summaries = chain.from_iterable(known.values())
    return {summary.grouping for summary in summaries if isinstance(summary, OwnSummary)}


def require_grouping(grouping: Grouping, stated: set[Grouping], whose: str) -> None:
    """Refuse to mix sessions that were cut in different ways."""
    if others := stated - {grouping}:
        raise EcpError(
            f"{whose} were made with `{min(others)}`, but this run has `{grouping}`. Use the "
            "same options, or summarize the records anew"
        )


def warn_of_missing_records(
    lacking: Mapping[str, int], entries: Iterable[Located], run: Run
) -> None:
    """Log a warning at each summary whose first record was given without all of the others."""
    for summary, place in entries if lacking else ():
        if records := lacking.get(summary.id):
            message = (
                f"the input has this session's first record, but lacks {records:,} of its "
                f"{counted(summary.record_count, 'record')}"
            )
            run.log.add(Problem(rules.MISSING_RECORDS, None, message, topic=""), place)
