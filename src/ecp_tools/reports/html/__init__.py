"""Writes a report as one HTML file that needs no network, and that scripts only make handier.

As many agents get charts as a page can bear.
"""

from base64 import b64encode
from collections import Counter
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from ecp_tools.model.text import counted
from ecp_tools.reports import phrases
from ecp_tools.reports.html import plots
from ecp_tools.reports.html.entries import Entry, entries_of
from ecp_tools.reports.html.history import History
from ecp_tools.reports.report import Report, unmarked
from ecp_tools.version import __version__

# An agent gets charts while the page is under this many bytes.
_ROOM_FOR_ATTENTION, _ROOM_FOR_OTHERS = 8_000_000, 3_000_000
_POLICY = (
    "default-src 'none'; style-src '{style}'; script-src '{script}'; "
    "base-uri 'none'; form-action 'none'"
)
_SHORT_LIST = 5
"""In a longer list, an agent that is open from the start would push the others out of sight."""


def write_page(report: Report) -> str:
    """Write a report as a page, with charts of its result."""
    entries = entries_of(report)
    in_order = sorted(entries, key=lambda entry: not entry.needs_attention)
    opened = 0 if len(entries) <= _SHORT_LIST else None
    rendered = [_render_entry(entry, rank, opened, None) for rank, entry in enumerate(in_order)]
    size, uncharted = sum(len(each.encode()) for each in rendered), 0
    for rank, entry in enumerate(in_order):
        if entry.history is None:
            continue
        if size < (_ROOM_FOR_ATTENTION if entry.needs_attention else _ROOM_FOR_OTHERS):
            rendered[rank] = _render_entry(entry, rank, opened, entry.history())
            size += len(rendered[rank].encode())
        else:
            uncharted += 1
    attention = sum(entry.needs_attention for entry in entries)
    style, script = _asset("report.css"), _asset("report.js")
    return _template("page.html").render(
        report=report,
        findings=[phrases.in_one_line(finding) for finding in report.findings],
        attention=rendered[:attention],
        others=rendered[attention:],
        standings=Counter(badge.words for entry in in_order for badge in entry.badges),
        uncharted=uncharted,
        style=style,
        script=script,
        policy=_POLICY.format(style=_digest(style), script=_digest(script)),
        version=__version__,
    )


def _render_entry(entry: Entry, rank: int, opened: int | None, history: History | None) -> Markup:
    template, is_open = _template("agent.html"), rank == opened
    return Markup(template.render(entry=entry, rank=rank + 1, history=history, is_open=is_open))


@cache
def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_made_printable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "counted": counted,
        "dates": phrases.date_range,
        "minute": phrases.minute,
        "number": phrases.number,
        "percent": lambda share: f"{round(100 * share, 2):g}%",
        "sparkline": plots.sparkline,
    }
    return environment.get_template(name)


def _made_printable(value: object) -> object:
    """Spell out control characters in every text that a template shows, before it is escaped."""
    return unmarked(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath("templates", name).read_text(encoding="utf-8"))


def _digest(asset: str) -> str:
    return "sha256-" + b64encode(sha256(asset.encode()).digest()).decode()
