"""Wraps a report's sections in a document that needs no network and runs no script."""

from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256
from importlib.resources import files
from typing import NamedTuple

from ecp_tools.reports.html.markup import Child, Markup, element
from ecp_tools.version import __version__


class Heading(NamedTuple):
    """What a page is about, how the run ended, and a line that sums it up."""

    title: str
    outcome: str
    summary: Markup


def document(heading: Heading, sections: Iterable[Child], how_to_read: str) -> str:
    """Return the whole page."""
    title, outcome, summary = heading
    status = element("span", outcome.capitalize(), class_=f"outcome {outcome}")
    body = element(
        "body",
        element("header", element("h1", f"{title} ", status), summary),
        element("main", *sections),
        element("footer", element("p", how_to_read), element("p", f"ecp-tools {__version__}")),
        id="top",
    )
    page = element("html", _head(f"{title}: {outcome}"), body, lang="en")
    return f"<!DOCTYPE html>\n{page.source}\n"


def note(*parts: Markup, fails: bool = False) -> Markup:
    """Return a box for what a reader should know before trusting the rest."""
    return element("div", *parts, class_="note failed" if fails else "note", role="note")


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
