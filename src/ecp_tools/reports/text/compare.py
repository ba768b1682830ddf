"""Renders the result of `ecp compare`."""

from collections.abc import Iterator

from ecp_tools.analysis.compare import ComparisonVerdict
from ecp_tools.api.compare import ComparisonResult
from ecp_tools.reports import comparison
from ecp_tools.reports.terminal import Line, Styled, paragraph, table

_VERDICT_STYLES = {
    ComparisonVerdict.WORSE: "bold red",
    ComparisonVerdict.UNDECIDED: "bold yellow",
    ComparisonVerdict.BETTER: "bold green",
    ComparisonVerdict.SAME: "bold green",
}


def compare(result: ComparisonResult) -> Iterator[Line]:
    """Yield the arms, a row for each metric, the notes, and the verdict."""
    yield [f"Control:   {comparison.arm(result.control)}"]
    yield [f"Candidate: {comparison.arm(result.candidate)}"]
    yield []
    rows: list[Line] = [
        [*comparison.cells(each), Styled(each.verdict, _VERDICT_STYLES[each.verdict])]
        for each in result.metrics
    ]
    titles = [title.upper() for title in comparison.TITLES]
    yield from table(titles, rows, right=titles[1:-1])
    yield []
    yield from paragraph(comparison.method(result), "dim")
    for note in comparison.notes(result):
        yield from paragraph(note, "yellow")
    verdict = Styled(result.verdict.upper(), _VERDICT_STYLES[result.verdict])
    yield [verdict, f": {comparison.conclusion(result)}"]
