"""Defines `ecp import`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from ecp_tools.cli import options
from ecp_tools.cli.console import FAILED, Console
from ecp_tools.cli.examples import command
from ecp_tools.model.actions import IMPORT_REVISION
from ecp_tools.reading.chunks import first_document
from ecp_tools.reading.discovery import Found, discover, find_traces
from ecp_tools.reading.files import excluding
from ecp_tools.reports.text.findings import findings


@command("ecp import traces/ -o records.jsonl", "import")
@options.paths
@click.option("--agent-name", metavar="NAME", help="Give every record this agent.")
@click.option(
    "--agent-from",
    metavar="KEY",
    help="Take the agent from this attribute, or with cwd from the project folder's name.",
)
@options.switch("estimate-cost", "Price the calls that state no cost. Needs genai-prices.")
@options.output
@options.common()
def import_(paths: tuple[str, ...], **rest: Any) -> int:
    """Make records from traces, or Claude Code's or Codex's logs.

    Reads OpenTelemetry traces. Writes a record for each model call and each tool run, with hashes
    in place of content. It is safe to import a file again, since a ledger counts each call once.
    Exits 1 if part of the input is damaged; the rest is still written.
    """
    # A settings file loads every command, and the others should not pay for the readers.
    from ecp_tools.api.importing import import_records
    from ecp_tools.reports.text import importing as text

    _let_a_flag_override_the_settings(rest)
    find = partial(_sources_to_protect, rest["output"])
    console = Console.from_options(rest)
    with console.reading(paths, rest, find=find) as inputs:
        result = import_records(inputs, **rest)
    console.write(result.lines())
    console.remark(findings(result.findings, hints=False), always=not result.ok)
    console.remark(text.warnings(result, rest["agent_from"]), always=True)
    console.remark(text.notes(result))
    console.remark([text.closing_line(result)], always=text.may_lack_calls(result))
    return 0 if result.ok else FAILED


def _sources_to_protect(output: str, paths: Sequence[str]) -> Found:
    """Return the inputs, but for the output of an earlier import, which may lie among them."""
    existing = discover(output)
    earlier = [
        each for each in existing if f'"{IMPORT_REVISION}":'.encode() in first_document(each)
    ]
    found = find_traces(paths)
    return found._replace(sources=excluding(found.sources, earlier))


def _let_a_flag_override_the_settings(rest: dict[str, Any]) -> None:
    """Of the two ways to name agents, drop one from the settings if a flag gives the other."""
    source_of = click.get_current_context().get_parameter_source
    names = ("agent_name", "agent_from")
    flagged = [name for name in names if source_of(name) is ParameterSource.COMMANDLINE]
    if flagged:
        rest.update({name: None for name in names if name not in flagged})
