"""Assembles the page of `ecp drift`: the outcome, and the sections in order."""

from collections.abc import Iterator, Sequence

from ecp_tools.api.drifting import DriftResult
from ecp_tools.ledger.conflicts import Conflict
from ecp_tools.reports import prose
from ecp_tools.reports.caveats import settings_remarks, tally_caveats
from ecp_tools.reports.html.cards import card
from ecp_tools.reports.html.document import Heading, document, note
from ecp_tools.reports.html.markup import Markup, element, isolated
from ecp_tools.reports.html.overview import tiles, verdict_counts
from ecp_tools.text import counted

_MOST_CONFLICTS = 10
_HOW_TO_READ = (
    "Delivery is 1 minus the retried, incomplete and error flags per record. Sessions are spaced "
    "evenly, as the fitted line takes them. A verdict comes from a statistical test, or from "
    "--max-decline; a cause is a lead to follow, not proof. Times are UTC."
)


def drift(result: DriftResult) -> str:
    """Return the HTML page: the fleet at a glance, then a card for each agent, worst first."""
    # Names can hold anything, so links go by position.
    agents = {f"agent-{rank}": agent for rank, agent in enumerate(result.agents, start=1)}
    tally = element("strong", f"{prose.drift_tally(result)}.")
    summary = element("p", tally, f" {prose.drift_period(result)}.")
    sections = [
        verdict_counts(agents),
        *_notes(result),
        tiles(agents),
        *(card(agent, anchor) for anchor, agent in agents.items()),
    ]
    heading = Heading("Agent drift", "passed" if result.ok else "failed", summary)
    return document(heading, sections, _HOW_TO_READ)


def _notes(result: DriftResult) -> Iterator[Markup]:
    """Yield what a reader should know before trusting the verdicts."""
    if result.skipped:
        yield note(element("p", f"Skipped {counted(result.skipped, 'invalid record')}."))
    if clauses := tally_caveats(result.tally):
        yield note(element("p", f"{'; '.join(clauses)}."))
    if result.conflicts:
        yield note(*_conflicts(result.conflicts))
    for remark in settings_remarks(result, str):
        yield note(element("p", remark))
    if advice := prose.advice(result):
        yield note(element("p", advice))


def _conflicts(conflicts: Sequence[Conflict]) -> Iterator[Markup]:
    total = counted(len(conflicts), "summary")
    yield element("p", f"The records contradict {total}, and were not counted:")
    items = (
        element("li", f"Session {each.id} of ", isolated(each.agent), f": {each.reason}")
        for each in conflicts[:_MOST_CONFLICTS]
    )
    yield element("ul", *items)
    if (more := len(conflicts) - _MOST_CONFLICTS) > 0:
        yield element("p", f"Not listed: {more:,} more. --format json has all.")
