"""Finds our table in pyproject.toml or another TOML file, and notices settings that miss it."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ecp_tools.model.errors import EcpError, explaining_os_errors
from ecp_tools.reading.files import read_text

TABLE = "ecp-tools"
EVENTS = "events"
_MAX_BYTES = 16 << 20
_STANDARD_TABLES = ("build-system", "dependency-groups", "project", "tool")
_OUR_NAME = r"ecp(?:[-_ ]?tools?)?"
_may_have_settings = re.compile(rf"\b{_OUR_NAME}\b".encode(), re.IGNORECASE).search
_is_like_our_name = re.compile(_OUR_NAME, re.IGNORECASE).fullmatch

Table: TypeAlias = dict[str, Any]
IsSetting: TypeAlias = Callable[[str], bool]


class SettingsFile(NamedTuple):
    """The settings that apply, and a sentence for each that was meant for us but does not."""

    path: Path | None
    table: Table
    remarks: list[str]


def find_settings(is_setting: IsSetting) -> SettingsFile:
    """Find the nearest pyproject.toml with our table, no higher than the repository's root."""
    remarks: list[str] = []
    with explaining_os_errors("look for pyproject.toml"):
        for folder in (Path.cwd(), *Path.cwd().parents):
            path = folder / "pyproject.toml"
            if path.is_file() and _may_have_settings(content := _read(path)):
                document = _parse(content, path)
                remarks += _near_misses(document, path, is_setting)
                if table := _our_table(document, path):
                    return SettingsFile(path, table, remarks)
            if (folder / ".git").exists():
                break
    return SettingsFile(None, {}, remarks)


def read_settings(path: Path, is_setting: IsSetting) -> SettingsFile:
    """Read a file that the user has named. Unless it is pyproject.toml, its top counts too."""
    document = _parse(_read(path), path)
    is_shared = path.name == "pyproject.toml"
    if "tool" not in document and not is_shared:
        return SettingsFile(path, document, [])
    if (table := _our_table(document, path)) is None:
        misses = _misnamed_tables(document, is_setting)
        raise EcpError(
            f"{path} has no table [tool.{TABLE}]{''.join(f', only {m}' for m in misses)}"
        )
    if is_shared:
        return SettingsFile(path, table, list(_near_misses(document, path, is_setting)))
    top = {key: value for key, value in document.items() if is_setting(key)}
    rest = {key: value for key, value in document.items() if key not in top}
    remarks = list(_near_misses(rest, path, is_setting))
    remarks += [
        f"{path}: {key!r} at the top of the file is not a setting, and has no effect"
        for key, value in rest.items()
        if not isinstance(value, dict)
    ]
    return SettingsFile(path, _merged(top, table), remarks)


def _read(path: Path) -> bytes:
    if len(content := read_text(path, _MAX_BYTES)) > _MAX_BYTES:
        raise EcpError(f"{path} is over the limit of 16 MiB for settings")
    return content


def _parse(content: bytes, path: Path) -> Table:
    import tomllib  # most runs have no settings

    try:
        return tomllib.loads(content.decode())
    except (ValueError, RecursionError) as error:
        raise EcpError(f"{path} is not valid TOML in UTF-8: {error}") from error


def _our_table(document: Table, path: Path) -> Table | None:
    tool = document.get("tool", {})
    if not (isinstance(tool, dict) and isinstance(tool.get(TABLE, {}), dict)):
        raise EcpError(f"{path} has no table [tool.{TABLE}]")
    return tool.get(TABLE)


def _merged(top: Table, table: Table) -> Table:
    """Join the two places. Events add up, and otherwise the table has the last word."""
    merged = top | table
    for key in top.keys() & table.keys():
        if isinstance(top[key], dict) and isinstance(table[key], dict):
            merged[key] = top[key] | table[key]
        elif key == EVENTS and isinstance(table[key], list):
            # What is no list is passed on as it is, to be refused with the other faults of events.
            merged[key] = [*top[key], *table[key]] if isinstance(top[key], list) else top[key]
    return merged


def _near_misses(document: Table, path: Path, is_setting: IsSetting) -> Iterator[str]:
    for name in _misnamed_tables(document, is_setting):
        yield f"{path}: the settings under {name} have no effect. Name the table [tool.{TABLE}]"
    # Asking about a key loads every command, which would slow each run in a Python project.
    for key in filter(is_setting, (key for key in document if key not in _STANDARD_TABLES)):
        yield f"{path}: {key!r} at the top of the file has no effect. Put it under [tool.{TABLE}]"


def _misnamed_tables(document: Table, is_setting: IsSetting) -> Iterator[str]:
    holders = {"": document} | {
        f"{key}.": value for key, value in document.items() if key.lower() in ("tool", "tools")
    }
    for prefix, holder in holders.items():
        for name, table in holder.items() if isinstance(holder, dict) else ():
            is_like_ours = _is_like_our_name(name) and isinstance(table, dict)
            is_misnamed = is_like_ours and prefix + name != f"tool.{TABLE}"
            # Another project may be called ecp, so that name alone is not enough.
            if is_misnamed and (
                name != "ecp" or any(is_setting(k.replace("_", "-")) for k in table)
            ):
                yield f"[{prefix}{name}]"
