"""Defines `ecp validate`."""

from typing import Any

from ecp_tools.api import validate as api
from ecp_tools.cli import options
from ecp_tools.cli.console import FAILED, Console
from ecp_tools.cli.examples import command
from ecp_tools.reading.discovery import find_logs_and_batches
from ecp_tools.reports import views
from ecp_tools.reports.text import findings as text


@command("ecp validate logs/")
@options.paths
@options.keys
@options.switch(
    "content", "Also check the prompts and answers in an SDK's vault against the records."
)
@options.formats(["text", "json", "github", "sarif", "junit"])
@options.common()
def validate(paths: tuple[str, ...], format_name: str, **rest: Any) -> int:
    """Check that records and summaries are valid.

    Checks fields, hashes, links and ids, and with --key signatures. It also takes an SDK's proof
    packages, upload batches and anchor receipts. PATH is a file, a folder, a pattern, or - for
    standard input. Exits 1 if it finds an error.
    """
    is_quiet = rest["quiet"]
    console = Console.from_options(rest)
    with console.reading(
        paths, rest, also=options.key_files(rest["keys"]), find=find_logs_and_batches
    ) as inputs:
        result = api.validate(inputs, **rest)
    if format_name != "text":
        console.write(views.view("validation", format_name)(result))
    else:
        console.show(
            [] if is_quiet and result.ok else text.validation(result, verbose=console.is_verbose)
        )
    return 0 if result.ok else FAILED
