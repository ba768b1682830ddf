"""Defines `ecp agents`."""

from typing import Any

import click

from ecp_tools.api import agents as api
from ecp_tools.cli import options, settings
from ecp_tools.cli.console import Console
from ecp_tools.cli.examples import command
from ecp_tools.reports import json
from ecp_tools.reports.caveats import settings_remarks
from ecp_tools.reports.text import agents as text
from ecp_tools.reports.text.sessions import records_beside_ledger


@command("ecp agents ledger.jsonl --reliable --format names")
@options.paths
@click.option(
    "--min-delivery",
    type=options.FRACTION,
    default=0.8,
    show_default=True,
    metavar="X",
    help="The average delivery that makes an agent reliable.",
)
@click.option(
    "--window",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    metavar="N",
    help="Look at each agent's last N sessions.",
)
@options.switch("reliable", "List only the reliable agents.")
@click.option("--max-age", type=options.DURATION, help="Rule out agents not seen for this long.")
@options.sessions
@options.formats(["text", "json", "names"])
@options.common()
def agents(paths: tuple[str, ...], format_name: str, **rest: Any) -> int:
    """Rank agents by their recent delivery, best first.

    It marks an agent as degrading if delivery falls by over 0.05 a session. That is a quick and
    noisy sign, for choosing who gets the next task. `ecp drift` tests whether a fall is real.

    Adaptation is 1 minus the gap between the failure rates of an agent's best and worst model.
    Only models with 30 records count. That formula is this project's own.
    """
    console = Console.from_options(rest)
    with console.reading(paths, rest) as inputs:
        result = api.agents(inputs, events=settings.events(), **rest)
    console.remark_on_input(result)
    console.remark(records_beside_ledger(result), always=True)
    console.remark([remark] for remark in settings_remarks(result))
    if format_name == "json":
        console.write(json.agents(result))
    else:
        console.show((text.agents if format_name == "text" else text.agent_names)(result))
    return 0
