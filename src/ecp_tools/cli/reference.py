"""Defines `ecp explain`, `ecp schema` and `ecp completion`."""

import click

from ecp_tools.api import reference as api
from ecp_tools.cli import options
from ecp_tools.cli.console import Console
from ecp_tools.cli.examples import command
from ecp_tools.model.rules import RULES
from ecp_tools.protocol.schemas import schema_names
from ecp_tools.reports import json
from ecp_tools.reports.text import findings as text


@command("ecp explain chain-gap")
@click.argument("rule", required=False, type=click.Choice(list(RULES)), metavar="[RULE]")
@options.color
def explain(rule: str | None, color: str) -> int:
    """Say what a rule means and what to do, or list all rules."""
    Console(color).show(text.rule(api.explain(rule)) if rule else text.rule_list(RULES.values()))
    return 0


@command("ecp schema action-record -o action-record.schema.json")
@click.argument(
    "name",
    required=False,
    shell_complete=lambda _context, _argument, start: [
        name for name in schema_names() if name.startswith(start)
    ],
)
@options.output
def schema(name: str | None, output: str | None) -> int:
    """Print the JSON Schema of a record or a report, or list them."""
    names = (each + "\n" for each in schema_names())
    Console(output=output).write(names if name is None else json.dumps(api.schema(name)))
    return 0


@command('eval "$(ecp completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> int:
    """Print the script for tab completion in a shell."""
    from click.shell_completion import get_completion_class

    root = context.find_root()
    program = "ecp-tools" if root.info_name == "ecp-tools" else "ecp"
    variable = f"_{program.replace('-', '_').upper()}_COMPLETE"
    completer = get_completion_class(shell)
    assert completer
    Console().write(completer(root.command, {}, program, variable).source() + "\n")
    return 0
