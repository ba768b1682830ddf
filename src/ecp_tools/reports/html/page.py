"""Assembles the document: its head, the outcome, and the sections in order."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from hashlib import sha256
from importlib.resources import files

from ecp_tools.api.drifting import DriftResult
from ecp_tools.ledger.conflicts import Conflict
from ecp_tools.reports import prose
from ecp_tools.reports.html.cards import card
from ecp_tools.reports.html.markup import Markup, element, isolated
from ecp_tools.reports.html.overview import tiles, verdict_counts
from ecp_tools.text import counted
from ecp_tools.version import __version__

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
    outcome = "passed" if result.ok else "failed"
    body = element(
        "body",
        _header(result, outcome),
        element(
            "main",
            verdict_counts(agents),
            *_notes(result),
            tiles(agents),
            *(card(agent, anchor) for anchor, agent in agents.items()),
        ),
        element("footer", element("p", _HOW_TO_READ), element("p", f"ecp-tools {__version__}")),
        id="top",
    )
    document = element("html", _head(f"Agent drift: {outcome}"), body, lang="en")
    return f"<!DOCTYPE html>\n{document.source}\n"


def _head(title: str) -> Markup:
    stylesheet = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    digest = b64encode(sha256(stylesheet.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    return element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=policy),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        element("title", title),
        element("style", Markup(stylesheet)),
    )


def _header(result: DriftResult, outcome: str) -> Markup:
    status = element("span", outcome.capitalize(), class_=f"outcome {outcome}")
    tally = element("strong", f"{prose.drift_tally(result)}.")
    return element(
        "header",
        element("h1", "Agent drift ", status),
        element("p", tally, f" {prose.drift_period(result)}."),
    )


def _notes(result: DriftResult) -> Iterator[Markup]:
    """Yield what a reader should know before trusting the verdicts."""
    if result.skipped:
        yield _note(element("p", f"Skipped {counted(result.skipped, 'invalid record')}."))
    if caveats := prose.tally_caveats(result.tally):
        yield _note(element("p", f"{'; '.join(caveats)}."))
    if result.conflicts:
        yield _note(*_conflicts(result.conflicts))
    if advice := prose.advice(result):
        yield _note(element("p", advice))


def _note(*parts: Markup) -> Markup:
    return element("div", *parts, class_="note", role="note")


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
