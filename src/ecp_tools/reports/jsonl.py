"""Renders summaries as JSON, exactly as they are kept."""

from collections.abc import Iterator

from ecp_tools.api.summarize import SummaryResult


def as_lines(result: SummaryResult) -> Iterator[str]:
    """Yield the summaries as JSON Lines."""
    return (summary.to_json() + "\n" for summary in result.summaries)


def as_array(result: SummaryResult) -> Iterator[str]:
    """Yield the summaries as one array, with one on each line."""
    yield "["
    for index, summary in enumerate(result.summaries):
        yield (",\n" if index else "\n") + summary.to_json()
    yield "\n]\n"
