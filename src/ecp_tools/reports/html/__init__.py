"""Writes a report as one HTML file that needs no network, and that scripts only make handier.

As many agents get charts as a page can bear.
"""

from base64 import b64encode
from collections import defaultdict
from functools import cache
from hashlib import sha256
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup, escape

from ecp_tools.api.monitor import MonitorResult
from ecp_tools.model.examples import MOST_EXAMPLES
from ecp_tools.model.text import counted
from ecp_tools.reports import phrases
from ecp_tools.reports.html import plots
from ecp_tools.reports.html.entries import AgentEntry, entries_of
from ecp_tools.reports.html.history import History
from ecp_tools.reports.html.weeks import Weeks
from ecp_tools.reports.report import Report, pieces_of, unmarked
from ecp_tools.version import __version__

# An agent gets charts while the page is under this many bytes.
_ROOM_FOR_ATTENTION, _ROOM_FOR_OTHERS = 8_000_000, 4_000_000
_ROOM_FOR_ALL_EXAMPLES = 2_000_000
"""Beyond it, a point names only its worst run or session."""
_POLICY = (
    "default-src 'none'; style-src '{style}'; script-src '{script}'; "
    "base-uri 'none'; form-action 'none'"
)
_SHORT_LIST = 5
"""In a longer list, an agent that is open from the start would push the others out of sight."""


def write_page(report: Report) -> str:
    """Write a report as a page, with charts of its result."""
    result = report.result if isinstance(report.result, MonitorResult) else None
    weeks = Weeks.of(result) if result and result.agents else None
    entries = entries_of(report, weeks)
    is_urgent = 0 < len(entries) <= _SHORT_LIST and entries[0].tone == "bad"
    opened = 0 if is_urgent or len(entries) == 1 else None
    rendered = [_render_entry(entry, rank, opened, None) for rank, entry in enumerate(entries)]
    size, uncharted = sum(len(each.encode()) for each in rendered), 0
    for rank, entry in sorted(enumerate(entries), key=lambda pair: not pair[1].needs_attention):
        if entry.history is None:
            continue
        if size < (_ROOM_FOR_ATTENTION if entry.needs_attention else _ROOM_FOR_OTHERS):
            history = entry.history(MOST_EXAMPLES if size < _ROOM_FOR_ALL_EXAMPLES else 1)
            rendered[rank] = _render_entry(entry, rank, opened, history)
            size += len(rendered[rank].encode())
        else:
            uncharted += 1
    sections = defaultdict(list)
    for entry, markup in zip(entries, rendered, strict=True):
        sections[entry.section].append(markup)
    days = [day for agent in result.agents for day in agent.activity.days] if result else []
    style, script = _asset("report.css"), _asset("report.js")
    return _template("page.html").render(
        report=report,
        findings=[phrases.in_one_line(finding) for finding in report.findings],
        weeks=weeks,
        week=weeks.figures(days) if weeks else (),
        sections=sections,
        trace_url=result and result.trace_url,
        uncharted=uncharted,
        style=style,
        script=script,
        policy=_POLICY.format(style=_digest(style), script=_digest(script)),
        version=__version__,
    )


def _render_entry(
    entry: AgentEntry, rank: int, opened: int | None, history: History | None
) -> Markup:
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
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "counted": counted,
        "day": phrases.day,
        "linked": _with_links,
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


def _with_links(text: str) -> Markup:
    link = Markup('<a href="{0.url}" target="_blank" rel="noreferrer">{0.text}</a>')
    return Markup().join(link.format(p) if p.url else escape(p.text) for p in pieces_of(text))


def _asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath("templates", name).read_text(encoding="utf-8"))


def _digest(asset: str) -> str:
    return "sha256-" + b64encode(sha256(asset.encode()).digest()).decode()
