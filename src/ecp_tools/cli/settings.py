"""Reads events and options' defaults from `[tool.ecp-tools]` in pyproject.toml or `--config`."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from ecp_tools.model.errors import EcpError, InvalidValueError, explaining_os_errors
from ecp_tools.model.events import Event, read_events
from ecp_tools.reading.files import read_text, user_path

if TYPE_CHECKING:
    from ecp_tools.analysis.gates import Limits

_TABLE, _EVENTS, _SCORES, _AGENTS = "ecp-tools", "events", "scores", "agents"
_MAX_BYTES = 16 << 20
_OUR_NAME = r"ecp(?:[-_ ]?tools?)?"
_NOT_SETTINGS = ("config", "help", "version")
_FILE_SETTINGS = ("output", "ledger", "seal")
_REPORT_SETTINGS = ("output", "format", "also")
_ONLY_IN_OWN_TABLE = {"compare": ("fail-on",)}
"""Outside it, `fail-on` names the alarms of `monitor`, and must not loosen a canary's gate."""

_Table: TypeAlias = dict[str, Any]
_Options: TypeAlias = dict[str, click.Option]


@dataclass
class Settings:
    """What a settings file gives the running command."""

    was_read: bool = False
    path: str | None = None
    defaults: dict[str, Any] = field(default_factory=dict)
    """The value of each option, by the name of its parameter."""
    event_tables: Any = ()
    scores: Any = field(default_factory=dict)
    agent_tables: _Table = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)
    """A sentence for each setting that was meant for us, but has no effect."""


def loaded() -> Settings:
    """Return the settings, as far as they could be read."""
    settings: Settings = click.get_current_context().meta.setdefault(__name__, Settings())
    return settings


def load_settings(context: click.Context, _option: click.Parameter, given: str | None) -> None:
    """Make the settings the command's defaults, which flags then override."""
    settings = loaded()
    context.default_map = settings.defaults
    if settings.was_read:  # a faulty command line is read on, and the file may be a pipe
        return
    settings.was_read, settings.path = True, given
    group = context.find_root().command
    assert isinstance(group, click.Group)
    options = {name: _long_options(command) for name, command in group.commands.items()}
    known = {_EVENTS, _SCORES, *options, *(key for each in options.values() for key in each)}
    path, table = _read_named(Path(given), known) if given else _read_nearest(known)
    if path and table:
        settings.path, settings.event_tables = str(path), table.pop(_EVENTS, [])
        settings.scores = table.pop(_SCORES, {})
        if isinstance(of_agents := table.get(_AGENTS), dict):  # beside the options of `ecp agents`
            names = [name for name, value in of_agents.items() if isinstance(value, dict)]
            settings.agent_tables = {name: of_agents.pop(name) for name in names}
        _take_defaults(context, table, options, path)


def events() -> tuple[Event, ...]:
    """Return the events of the settings that the running command has loaded."""
    with _naming_the_file():
        return read_events(loaded().event_tables)


def agent_limits() -> "dict[str, Limits]":
    """Return the limits that single agents have."""
    from ecp_tools.analysis.gates import read_limits

    with _naming_the_file():
        return read_limits(loaded().agent_tables)


def scores() -> dict[str, str]:
    """Return which way each score is better."""
    from ecp_tools.analysis.gates import read_directions

    with _naming_the_file():
        read_directions(loaded().scores)
    return dict(loaded().scores)


@contextmanager
def _naming_the_file() -> Iterator[None]:
    try:
        yield
    except InvalidValueError as error:
        raise EcpError(f"{loaded().path}: {error}") from error


def file_name() -> str | None:
    """Return the settings file as a report names it: from the working folder, if it lies within."""
    path = loaded().path
    if path and Path(path).is_absolute() and Path(path).is_relative_to(Path.cwd()):
        return str(Path(path).relative_to(Path.cwd()))
    return path


def _read_nearest(known: Collection[str]) -> tuple[Path | None, _Table]:
    """Find the nearest pyproject.toml with our table, no higher than the repository's root."""
    with explaining_os_errors("look for pyproject.toml"):
        for folder in (Path.cwd(), *Path.cwd().parents):
            path = folder / "pyproject.toml"
            content = _read(path) if path.is_file() else b""
            if re.search(rf"\b{_OUR_NAME}\b".encode(), content, re.IGNORECASE):
                document = _parse(content, path)
                loaded().remarks += _misplaced(document, path, known)
                if table := _our_table(document, path):
                    return path, table
            if (folder / ".git").exists():
                break
    return None, {}


def _read_named(path: Path, known: Collection[str]) -> tuple[Path, _Table]:
    """Read the file of `--config`. Unless it is pyproject.toml, its top counts too."""
    document, is_shared = _parse(_read(path), path), path.name == "pyproject.toml"
    if "tool" not in document and not is_shared:
        return path, document
    if (table := _our_table(document, path)) is None:
        raise EcpError(f"{path} has no table [tool.{_TABLE}]")
    top = {} if is_shared else {key: document.pop(key) for key in document.keys() & known}
    loaded().remarks += _misplaced(document, path, known)
    return path, _merged(top, table)


def _read(path: Path) -> bytes:
    if len(content := read_text(path, _MAX_BYTES)) > _MAX_BYTES:
        raise EcpError(f"{path} is over the limit of 16 MiB for settings")
    return content


def _parse(content: bytes, path: Path) -> _Table:
    import tomllib  # most runs have no settings

    try:
        return tomllib.loads(content.decode())
    except (ValueError, RecursionError) as error:
        raise EcpError(f"{path} is not valid TOML in UTF-8: {error}") from error


def _our_table(document: _Table, path: Path) -> _Table | None:
    tool = document.get("tool", {})
    if not (isinstance(tool, dict) and isinstance(tool.get(_TABLE, {}), dict)):
        raise EcpError(f"{path} has no table [tool.{_TABLE}]")
    return tool.get(_TABLE)


def _merged(top: _Table, table: _Table) -> _Table:
    """Join the two places. Events add up, and otherwise the table has the last word."""
    merged = top | table
    for key in top.keys() & table.keys():
        if isinstance(top[key], dict) and isinstance(table[key], dict):
            merged[key] = top[key] | table[key]
        elif key == _EVENTS and isinstance(table[key], list):
            # What is no list is passed on as it is, to be refused with the other faults of events.
            merged[key] = [*top[key], *table[key]] if isinstance(top[key], list) else top[key]
    return merged


def _misplaced(document: _Table, path: Path, known: Collection[str]) -> Iterator[str]:
    """Point out keys outside any table, and tables with nearly our name."""
    tables = {}
    for key, value in document.items():
        if not isinstance(value, dict):
            yield f"{path}: {key!r} at the top of the file is not a setting, and has no effect"
            continue
        tables[key] = value
        tables |= {f"{key}.{name}": each for name, each in value.items() if isinstance(each, dict)}
    for name, table in tables.items():
        is_alike = re.fullmatch(rf"(tools?\.)?{_OUR_NAME}", name, re.IGNORECASE)
        # Another project may be called ecp, so a like name alone is not enough.
        has_settings = any(key.replace("_", "-") in known for key in table)
        if is_alike and has_settings and name != f"tool.{_TABLE}":
            yield f"{path}: the settings under [{name}] have no effect. Name it [tool.{_TABLE}]"


def _take_defaults(
    context: click.Context, table: _Table, options: dict[str, _Options], path: Path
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


def _long_options(command: click.Command) -> _Options:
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

            nearest = get_close_matches(key, {*known, _EVENTS, _SCORES}, n=1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else "settings are the long options"
            if key == _EVENTS:
                hint = f"events hold for all commands, so start each with [[tool.{_TABLE}.events]]"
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
        return str(folder / (text if os.path.lexists(folder / text) else user_path(text)))
    if key == "also":
        name, equals, file = text.partition("=")
        return name + equals + _from_settings_folder("output", file, folder) if file else text
    if key in ("key", "seal-key", "signing-key"):
        agent, equals, file = text.rpartition("=")
        if os.path.isfile(folder / file):  # noqa: PTH113 - unlike Path.is_file, it takes any text
            return agent + equals + str(folder / file)
    return text
