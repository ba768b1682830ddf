"""Defines what happens around every command: its example, its console, and its failure."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click
from click.core import ParameterSource

from ecp_tools.cli.console import NOT_DONE, OWN_OPTIONS, Console
from ecp_tools.model.errors import EcpError

_WAYS_TO_NAME_AGENTS = ("agent_name", "agent_from")


class Command(click.Command):
    """A command whose function takes a console and the options that are set, and returns a code."""

    def __init__(self, *args: Any, example: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.example = example

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:  # noqa: ARG002
        formatter.write(f"\nExample: {self.example}\n")

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        with self._reporting_failure(ctx, lambda: self._whatever_parses(ctx, args)):
            return super().parse_args(ctx, list(args))

    def invoke(self, ctx: click.Context) -> Any:
        assert self.callback
        with self._reporting_failure(ctx, lambda: ctx.params):
            console = Console(str(self.name), ctx.params)
            console.begin(ctx)
            return ctx.invoke(self.callback, console, **_arguments(ctx))

    @contextmanager
    def _reporting_failure(
        self, ctx: click.Context, params: Callable[[], dict[str, Any]]
    ) -> Iterator[None]:
        try:
            yield
        except click.exceptions.Exit:  # --help or --version
            raise
        except Exception as error:
            console = Console(str(self.name), params())
            console.replace_reports(error)
            if not isinstance(error, EcpError):
                raise
            console.report_error(error)
            ctx.exit(NOT_DONE)

    def _whatever_parses(self, ctx: click.Context, args: list[str]) -> dict[str, Any]:
        """Read on past a fault, at which click stops, to learn where the reports should go."""
        switches = (each for each in self.params if getattr(each, "is_flag", False))
        with_value = tuple(f"{name}=" for s in switches for name in (*s.opts, *s.secondary_opts))
        readable = [each for each in args if not each.startswith(with_value)]
        return self.make_context(
            self.name, readable, ctx.parent, resilient_parsing=True, ignore_unknown_options=True
        ).params


def command(example: str, name: str | None = None) -> Callable[[Any], Command]:
    """Declare a command."""
    return click.command(name, Command, example=example)


def is_setting(name: str) -> bool:
    """Say whether an option of the running command has its value from the settings."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.DEFAULT_MAP


def _arguments(ctx: click.Context) -> dict[str, Any]:
    """Return the keyword arguments for a command's function, which has the defaults."""
    given = {k: v for k, v in ctx.params.items() if v is not None and k not in OWN_OPTIONS}
    ways = [name for name in _WAYS_TO_NAME_AGENTS if name in given]
    if not all(map(is_setting, ways)):  # a flag for one of them overrides a setting for the other
        for name in filter(is_setting, ways):
            del given[name]
    return given
