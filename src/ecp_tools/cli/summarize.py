"""Defines `ecp summarize`."""

from typing import Any

import click
from click.core import ParameterSource

from ecp_tools.api import summarize as api
from ecp_tools.cli import options
from ecp_tools.cli.console import FAILED, Console
from ecp_tools.cli.examples import command
from ecp_tools.ledger.old_memory import memory_path
from ecp_tools.model.not_counted import MemoryState
from ecp_tools.reports import jsonl
from ecp_tools.reports.caveats import update_caveats
from ecp_tools.reports.text import sessions as text


@command("ecp summarize logs/ --ledger ledger.jsonl")
@options.paths
@click.option(
    "--ledger",
    type=options.FILE,
    metavar="FILE",
    help="Add the summaries to this file. They are then printed only with --format or -o.",
)
@options.keys
@options.switch("check-signatures", "Require signatures by the keys in the settings.")
@options.settle()
@options.switch(
    "rebuild", "Where the records contradict the ledger, replace its sessions with what they give."
)
@options.sessions
@options.formats(["jsonl", "json", "text"], default=None)
@options.common()
def summarize(paths: tuple[str, ...], format_name: str | None, **rest: Any) -> int:
    """Sum up each session, and keep the summaries in a ledger.

    A session is the records of one task. Without --ledger, it prints one summary a line. It does
    not check the links between records, so run `ecp validate` first. Exits 1 if the records
    contradict the ledger.
    """
    ledger = rest["ledger"]
    is_wanted = bool(format_name or rest["output"] or not ledger)
    console = Console.from_options(rest)
    source_of_keys = click.get_current_context().get_parameter_source("keys")
    if not rest.pop("check_signatures") and source_of_keys is ParameterSource.DEFAULT_MAP:
        rest["keys"] = ()  # they are meant for `validate` and `monitor`
    kept = [ledger, ledger and str(memory_path(ledger)), *options.key_files(rest["keys"])]
    with console.reading(paths, rest, also=kept) as inputs:
        result = api.summarize(inputs, **rest)
    console.remark_on_input(result)
    if format_name == "text":
        console.show(text.summaries(result))
    elif is_wanted:
        console.write((jsonl.as_array if format_name == "json" else jsonl.as_lines)(result))
    console.remark(text.conflicts(result.conflicts, ledger or "FILE", fatal=True), always=True)
    caveats = update_caveats(result)
    if ledger:
        # Many jobs keep no memory, and to them its absence is no news.
        is_news = result.memory is not MemoryState.MISSING
        fault = text.memory_fault(result.memory, ledger, is_new_ledger=result.is_new_ledger)
        console.remark(fault, always=is_news)
        console.remark(
            [text.ledger_update(ledger, result)], always=bool(caveats) or result.is_new_ledger
        )
    elif caveats:
        console.remark([["; ".join(caveats)]], always=True)
    return 0 if result.ok else FAILED
