"""Tells the logs in a folder from the files that systems, and this tool, keep beside them."""

import re
from pathlib import Path

from ecp_tools.reading.compression import COMPRESSIONS
from ecp_tools.reading.parsing import mentions_ecp
from ecp_tools.reading.streams import read_text

_COMPRESSED = "|".join(re.escape(suffix) for each in COMPRESSIONS for suffix in each.suffixes)
_ROTATED = r"[._-]\d[\d._:+TZ-]*(?<![._-])|\.old"  # a number, a date or a time
_ANY_CASE = re.IGNORECASE | re.DOTALL
_ENDING = rf"(?:{_ROTATED})?(?:(?:{_COMPRESSED})(?:{_ROTATED})?)?"

has_log_name = re.compile(rf".*\.(?:jsonl|ndjson|json){_ENDING}", _ANY_CASE).fullmatch
mentions_json_lines = re.compile(r"\.(?:jsonl|ndjson)", _ANY_CASE).search
_is_system_name = re.compile(r"\._.*|lost\+found|__MACOSX|\.git", re.DOTALL).fullmatch
_is_identity = re.compile(rf"identity\.json{_ENDING}", _ANY_CASE).fullmatch
_is_ledger_helper = re.compile(r".*\.(?:lock|memory|memory\.next|\d+\.bak)", re.DOTALL).fullmatch
_may_be_report = re.compile(
    rf".*\.(?:json|sarif|seal|html|xml|md|prom){_ENDING}", _ANY_CASE
).fullmatch
_starts_own_report = re.compile(
    rb"""
    \{\s+ "ok":\ (?:true|false),\s+ "(?:files|period|last_seen|sessions|verdict|error)":
    | \{\s+ "(?:agents":\ \[\s*(?:\],\s+"skipped"|\{\s+"agent":\ .*\s+"sessions")|group_by"):
    | \{\s+ "\$schema":\ "[^"]*sarif (?s:.{0,200}) "name":\ "ecp-tools"
    | \{"payloadType":\ "application/vnd\.ecp-tools
    | <!DOCTYPE\ html> (?s:.{0,600}) (?:"generator"\ content="ecp-tools|<title>Agent\ \w+:)
    | <\?xml .*\s+ <testsuites .*\ name="ecp\.
    | \#\#\#\ (?:Agent\ drift|Agent\ monitor|Audit|Comparison|ecp\ \w+):
    | \#\ HELP\ ecp_
    """,
    re.VERBOSE,
).match
_starts_data = re.compile(rb"\s*(?:[{\[]|-----|SQLite|[0-9a-f]{64})|[^\0]*\0").match


def is_left_alone(path: Path) -> bool:
    """Say whether an entry of a folder is known to be no log, and so is not worth a mention."""
    name = path.name
    if _is_system_name(name):
        return True
    is_hidden = name.startswith(".") and not has_log_name(name)
    if is_hidden or _is_identity(name) or _is_ledger_helper(name):
        return not path.is_dir()
    return bool(_may_be_report(name)) and path.is_file() and is_own_report(path)


def is_own_report(path: Path) -> bool:
    """Say whether a file starts as one of this tool's reports or seals does."""
    return bool(_starts_own_report(read_text(path, 0)))


def holds_data(path: Path) -> bool:
    """Say whether a path seems to be that of a log, a ledger, a seal, a key or settings."""
    if mentions_json_lines(path.name) or path.suffix in (".toml", ".seal"):
        return True
    head = read_text(path, 0) if path.is_file() else b""
    is_report = _starts_own_report(head) and not head.startswith(b'{"payloadType"')
    return not is_report and bool(_starts_data(head) or mentions_ecp(head))
