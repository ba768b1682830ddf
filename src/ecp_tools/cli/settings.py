"""Reads events and options' defaults from `[tool.ecp-tools]` in pyproject.toml or `--config`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from ecp_tools.cli.settings_files import EVENTS, TABLE, Table, find_settings, read_settings
from ecp_tools.model.errors import EcpError, InvalidValueError
from ecp_tools.model.events import Event, read_events
from ecp_tools.reading.files import user_path

_NOT_SETTINGS = ("config", "help", "version")
_FILE_SETTINGS = ("output", "ledger", "seal")
_REPORT_SETTINGS = ("output", "format", "also")
_ONLY_IN_OWN_TABLE = {"compare": ("fail-on",)}
"""Outside it, `fail-on` names the alarms of `monitor`, and must not loosen a canary's gate."""


@dataclass
class Settings:
    """What a settings file gives the running command."""

    was_read: bool = False
    path: str | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    """The value of each option, by the name of its parameter."""
    event_tables: Any = ()
    remarks: Sequence[str] = ()


def loaded() -> Settings:
    """Return the settings, as far as they could be read."""
    settings: Settings = click.get_current_context().meta.setdefault(__name__, Settings())
    return settings


def load_settings(context: click.Context, _option: click.Parameter, given: str | None) -> None:
    """Make the settings the command's defaults, which flags then override."""
    settings = loaded()
    context.default_map = settings.defaults
    if settings.was_read:  # a failed run parses its options again, and the file may be a pipe
        return
    settings.was_read, settings.path = True, given
    options = cache(partial(_options_by_command, context))  # this imports every command

    def is_setting(key: str) -> bool:
        return key == EVENTS or key in options() or any(key in each for each in options().values())

    path, table, settings.remarks = (
        read_settings(Path(given), is_setting) if given else find_settings(is_setting)
    )
    if path and table:
        settings.path, settings.event_tables = str(path), table.pop(EVENTS, [])
        _take_defaults(context, table, options(), path)


def events() -> tuple[Event, ...]:
    """Return the events of the settings that the running command has loaded."""
    try:
        return read_events(loaded().event_tables)
    except InvalidValueError as error:
        raise EcpError(f"{loaded().path}: {error}") from error


def file_name() -> str | None:
    """Return the settings file as a report names it: from the working folder, if it lies within."""
    if (
        (path := loaded().path)
        and Path(path).is_absolute()
        and Path(path).is_relative_to(Path.cwd())
    ):
        return str(Path(path).relative_to(Path.cwd()))
    return path


def _options_by_command(context: click.Context) -> dict[str, dict[str, click.Option]]:
    group = context.find_root().command
    assert isinstance(group, click.Group)
    commands = {name: group.get_command(context, name) for name in group.list_commands(context)}
    return {name: _long_options(command) for name, command in commands.items() if command}


def _take_defaults(
    context: click.Context, table: Table, options: dict[str, dict[str, click.Option]], path: Path
) -> None:
    running = str(context.command.name)
    sections = {name: table.pop(name) for name in options if isinstance(table.get(name), dict)}
    shared = {k: v for k, v in table.items() if k not in _ONLY_IN_OWN_TABLE.get(running, ())}
    own, chosen = options[running], shared | sections.get(running, {})
    # These come first, so that a fault in another setting can still be reported where they say.
    for key in sorted(chosen, key=lambda key: key not in _REPORT_SETTINGS):
        if key in own:
            value = _checked(context, own[key], key, chosen[key], path)
            loaded().defaults[str(own[key].name)] = value
    _require_known(table, {key for known in options.values() for key in known}, str(path))
    for name, section in sections.items():
        _require_known(section, set(options[name]), f"{path}, in the table for {name}")


def _long_options(command: click.Command) -> dict[str, click.Option]:
    return {
        flag.removeprefix("--"): option
        for option in command.params
        for flag in (*option.opts, *option.secondary_opts)
        if isinstance(option, click.Option) and flag.startswith("--")
        if flag.removeprefix("--") not in _NOT_SETTINGS
    }


def _require_known(table: dict[str, Any], known: set[str], place: str) -> None:
    for key in table:
        if key not in known:
            from difflib import get_close_matches

            nearest = get_close_matches(key, {*known, EVENTS}, n=1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else "settings are the long options"
            if key == EVENTS:
                hint = f"events hold for all commands, so start each with [[tool.{TABLE}.events]]"
            raise EcpError(f"{place}: unknown setting {key!r}; {hint}")


def _checked(context: click.Context, option: click.Option, key: str, value: Any, path: Path) -> Any:
    """Check a setting, and return it as its flag would have given it."""
    if option.is_flag:
        if not isinstance(value, bool):
            raise EcpError(f"{path}: {key} must be true or false")
        return value != (f"--{key}" in option.secondary_opts)
    values = value if option.multiple and isinstance(value, list) else [value]
    if any(isinstance(each, bool | list | dict) for each in values):
        raise EcpError(f"{path}: {key} must be a string or a number, as its flag takes")
    try:
        texts = [_from_settings_folder(key, str(each), path.parent) for each in values]
        for text in texts:
            option.type.convert(text, option, context)
    except (click.BadParameter, InvalidValueError) as error:
        raise EcpError(f"{path}: {key}: {error}") from error
    return texts if option.multiple else texts[0]


def _from_settings_folder(key: str, text: str, folder: Path) -> str:
    """Resolve a path from the settings file's folder, so that it means the same everywhere."""
    if key in _FILE_SETTINGS and text not in ("", "-"):
        return (
            str(folder / text) if os.path.lexists(folder / text) else str(folder / user_path(text))
        )
    if key == "also":
        name, equals, file = text.partition("=")
        return name + equals + _from_settings_folder("output", file, folder) if file else text
    if key in ("key", "seal-key", "signing-key"):
        agent, equals, file = text.rpartition("=")
        if os.path.isfile(folder / file):  # noqa: PTH113 - unlike Path.is_file, it takes any text
            return agent + equals + str(folder / file)
    return text
