"""Lists the formats. Each has one writer, which is loaded only when it is needed."""

from collections.abc import Iterable
from pkgutil import resolve_name
from typing import NamedTuple

from ecp_tools.reports.report import Report

_GATES = ("monitor", "drift")
_REPORTS = ("validate", *_GATES, "report", "compare", "audit", "agents", "summarize")


class Format(NamedTuple):
    """A format's writer, and the commands that offer it."""

    writer: str
    commands: tuple[str, ...]
    only_data: tuple[str, ...] = ()
    """The commands for which it has no room to say what was not counted."""
    is_message: bool = False
    """Whether it is sent on, so that its file must be gone on a night with nothing to tell."""

    def write(self, report: Report) -> Iterable[str]:
        """Return a report's text, in parts."""
        text: str | Iterable[str] = resolve_name(f"{__package__}.{self.writer}")(report)
        return [text] if isinstance(text, str) else text


FORMATS = {
    "text": Format("text:write_text", _REPORTS),
    "json": Format("json:write_json", _REPORTS, only_data=("summarize",)),
    "jsonl": Format("json:write_json_lines", ("summarize",), only_data=("summarize",)),
    "csv": Format("csv:write_csv", ("report",), only_data=("report",)),
    "names": Format("text:write_names", ("agents",), only_data=("agents",)),
    "github": Format("ci:write_github", ("validate", *_GATES)),
    "sarif": Format("ci:write_sarif", ("validate",)),
    "junit": Format("ci:write_junit", ("validate", *_GATES)),
    "markdown": Format("markdown:write_markdown", (*_GATES, "report", "compare", "audit")),
    "prometheus": Format("prometheus:write_prometheus", _GATES),
    "html": Format("html:write_page", _GATES),
    "slack": Format("slack:write_slack", ("monitor",), is_message=True),
}


def formats_of(command: str) -> list[str]:
    """Return the names of the formats that a command offers."""
    return [name for name, each in FORMATS.items() if command in each.commands]
