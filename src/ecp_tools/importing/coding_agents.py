"""Reads what the logs of all coding agents have: a project's folder, and the code of an error."""

import re
from typing import Any

from ecp_tools.importing.values import parts_of

_NO_PART_OF_A_PROJECT = re.compile(
    r"""
    ^.*/\.codex/worktrees/[^/]+
    | /\.claude/worktrees/.*
    | ^/root(?![^/])
    | ^.*?/(?:home\d*|homes|Users)/[^/]+
    | ^(?:\w:|/mnt/\w|/nfs)?/users/[^/]+
    | ^\w:
    """,
    re.VERBOSE,
)
_is_code = re.compile("[a-z_]{1,80}").fullmatch


def project_name(folder: str) -> str | None:
    """Name a project by its path, less the home folder and any worktree that the agent made."""
    name = _NO_PART_OF_A_PROJECT.sub("", "/".join(parts_of(folder))).strip("/")
    return name or ("~" if folder else None)


def error_code(code: Any) -> str:
    """Return why a turn failed. Anything but a code may be a message, and is not kept."""
    is_telling = isinstance(code, str) and _is_code(code) and code not in ("other", "unknown")
    return str(code) if is_telling else "api_error"
