"""Tells the logs in a folder from the files that systems, and this tool, keep beside them."""

import os
import re
from pathlib import Path

from ecp_tools.model.errors import EcpError
from ecp_tools.reading.files import COMPRESSIONS, StrPath, read_text
from ecp_tools.reading.parsing import mentions_ecp

_COMPRESSED = "|".join(re.escape(suffix) for each in COMPRESSIONS for suffix in each.suffixes)
_ROTATED = r"[._-]\d[\d._:+TZ-]*(?<![._-])|\.old"  # a number, a date or a time
_ANY_CASE = re.IGNORECASE | re.DOTALL
_ENDING = rf"(?:{_ROTATED})?(?:(?:{_COMPRESSED})(?:{_ROTATED})?)?"

has_log_name = re.compile(rf".*\.(?:jsonl|ndjson|json){_ENDING}", _ANY_CASE).fullmatch
mentions_json_lines = re.compile(r"\.(?:jsonl|ndjson)", _ANY_CASE).search
_is_system_name = re.compile(r"\._.*|lost\+found|__MACOSX|\.git", re.DOTALL).fullmatch
_is_identity = re.compile(rf"identity\.json{_ENDING}", _ANY_CASE).fullmatch
_is_memory_name = re.compile(r"(.+)\.memory(?:\.[\w.-]+)?", _ANY_CASE).fullmatch
_is_backup_name = re.compile(r".*\.\d+\.bak", re.DOTALL).fullmatch
_is_json_lines_name = re.compile(rf".*\.(?:jsonl|ndjson){_ENDING}", _ANY_CASE).fullmatch
_may_be_report = re.compile(
    rf".*\.(?:json|sarif|seal|html|xml|md|prom){_ENDING}", _ANY_CASE
).fullmatch
_starts_report = re.compile(
    rb"""
    \{\n\ \ "(?:ok|agents|group_by|\$schema)":
    | (?s:.{0,600}) (?:content="ecp-tools|name="ecp\.)  # the page, and JUnit
    | \#\#\#\ (?:Agent|Audit|Comparison|ecp) | \#\ HELP\ ecp_
    """,
    re.VERBOSE,
).match
_is_text_report = re.compile(
    rb"""
    error\r\n | .*(?i:records[ ,|]+failures|agent\ +sessions)  # a table's first line
    | (?s:.*\n)? (?:\x1b\[[\d;]+m)? [A-Z][A-Z ]+ (?:\x1b\[0m)? :\ .*\n\Z  # an outcome's last
    """,
    re.VERBOSE,
).match
_mentions_summary = re.compile(rb'"type"\s*:\s*"session_summary"').search
_SEAL_START = b'{"payloadType": "application/vnd.ecp-tools'
_starts_data = re.compile(rb"\s*(?:[{\[]|-----|SQLite|[0-9a-f]{64})|[^\0]*\0").match
_LARGEST_REPORT = 16 << 20


def is_left_alone(path: Path) -> bool:
    """Say whether an entry of a folder is known to be no log, and so is not worth a mention."""
    name = path.name
    if _is_system_name(name) or is_memory(path):
        return True
    is_hidden = name.startswith(".") and not has_log_name(name)
    if is_hidden or _is_identity(name) or name.endswith(".lock"):
        return not path.is_dir()
    if _is_backup_name(name):
        return b'"session_summary"' in _head_of(path).partition(b"\n")[0]
    head = _head_of(path) if _may_be_report(name) else b""
    return head.startswith(_SEAL_START) or bool(_starts_report(head) and not mentions_ecp(head))


def memory_of(ledger: StrPath) -> Path:
    """Return where a ledger's rows are kept."""
    return Path(f"{os.path.realpath(ledger)}.memory")


def is_memory(path: Path) -> bool:
    """Say whether a path is a ledger's memory or a draft of it, and no log with a like name."""
    if not (match := _is_memory_name(path.name)) or has_log_name(path.name):
        return False
    return path.with_name(match[1]).is_file() or path.is_file() or any(path.glob("*.parquet"))


def holds_summaries(path: Path) -> bool:
    """Say whether a file has a session's summary, as a ledger does."""
    return bool(_mentions_summary(read_text(path, _LARGEST_REPORT)))


def has_name_of_json_lines(path: Path) -> bool:
    """Say whether a file is named as only logs and ledgers are."""
    return bool(_is_json_lines_name(path.name))


def holds_report(path: Path) -> bool:
    """Say whether a file holds one of this tool's reports, in any format. A seal is none."""
    text = read_text(path, _LARGEST_REPORT)
    return bool(_starts_report(text) or _is_text_report(text)) and not mentions_ecp(text)


def may_hold_data(path: Path) -> bool:
    """Say whether a file seems to be a log, a ledger, a seal, a key, an archive or settings."""
    if has_name_of_json_lines(path) or path.suffix == ".toml":
        return True
    text = read_text(path, _LARGEST_REPORT)
    is_unreadable = not text and path.stat().st_size > 0
    return is_unreadable or bool(_starts_data(text) or mentions_ecp(text))


def _head_of(path: Path) -> bytes:
    try:
        return read_text(path, 0) if path.is_file() else b""
    except EcpError:  # the file is then read as a log, or named as one that was not read
        return b""
