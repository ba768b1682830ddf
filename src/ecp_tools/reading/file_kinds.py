"""Tells the logs in a folder from the files that systems, and this tool, keep beside them.

The patterns are compiled on first use, since a run over named files needs none of them.
"""

import re
from pathlib import Path

from ecp_tools.model.errors import EcpError
from ecp_tools.reading.files import COMPRESSIONS, read_text
from ecp_tools.reading.parsing import mentions_ecp

MEMORY_SUFFIX = ".memory"

_COMPRESSED = "|".join(re.escape(suffix) for each in COMPRESSIONS for suffix in each.suffixes)
_ROTATED = r"[._-]\d[\d._:+TZ-]*(?<![._-])|\.old"  # a number, a date or a time
_ENDING = rf"(?:{_ROTATED})?(?:(?:{_COMPRESSED})(?:{_ROTATED})?)?"

_REPORT_START = rb"""(?sx)
    \{\s+ "(?:ok|agents|group_by|\$schema)": (?!.*"ecp"\s*:)  # JSON that holds no record
    | \{\s+ "text":\ "ecp\ monitor                            # a message for Slack
    | <.{0,600} (?:content="ecp-tools|name="ecp\.)            # the page, and JUnit
    | \#\#\#\ (?:Agent|Audit|Comparison|ecp) | \#\ HELP\ ecp_
"""
_TEXT_REPORT = rb"""(?x)
    error\r\n | [^{\n]*(?i:(?:runs|calls|records)[ ,|]+fail|agent\ +sessions)  # a table's titles
    | (?s:.*\n)? (?:\x1b\[[\d;]+m)? [A-Z][A-Z, ]+ (?:\x1b\[0m)? :\ .*\n\Z  # an outcome's last
"""
_DATA_START = rb"\s*(?:[{\[]|-----|SQLite|[0-9a-f]{64})|[^\0]*\0"
_SEAL_START = b'{"payloadType": "application/vnd.ecp-tools'
_LARGEST_REPORT = 16 << 20


def has_log_name(name: str) -> bool:
    """Say whether a file is named like a log, which may be rotated or compressed."""
    return _is_named(name, r".*\.(?:jsonl|ndjson|json)")


def has_name_of_json_lines(name: str) -> bool:
    """Say whether a file is named as only logs and ledgers are."""
    return _is_named(name, r".*\.(?:jsonl|ndjson)")


def mentions_json_lines(name: str) -> bool:
    """Say whether a name suggests a log, even with an ending that is not known."""
    return ".jsonl" in name.lower() or ".ndjson" in name.lower()


def is_left_alone(path: Path) -> bool:
    """Say whether an entry of a folder is known to be no log, and so is not worth a mention."""
    name = path.name
    if name in ("lost+found", "__MACOSX", ".git") or name.startswith("._") or is_memory(path):
        return True
    is_hidden = name.startswith(".") and not has_log_name(name)
    if is_hidden or _is_named(name, r"identity\.json") or name.endswith(".lock"):
        return not path.is_dir()
    if re.search(r"\.\d+\.bak\Z", name):
        return b'"session_summary"' in _head_of(path).partition(b"\n")[0]
    head = _head_of(path) if _is_named(name, r".*\.(?:json|sarif|seal|html|xml|md|prom)") else b""
    return head.startswith(_SEAL_START) or bool(re.match(_REPORT_START, head))


def is_memory(path: Path) -> bool:
    """Say whether a path is a ledger's memory or its draft, and no folder of logs named alike."""
    ledger, suffix, rest = path.name.rpartition(MEMORY_SUFFIX)
    if not suffix or rest not in ("", ".next"):
        return False
    return (path.parent / ledger).is_file() or path.is_file() or any(path.glob("*/*.parquet"))


def holds_summaries(path: Path) -> bool:
    """Say whether a file has a session's summary, as a ledger does."""
    return bool(re.search(rb'"type"\s*:\s*"session_summary"', read_text(path, _LARGEST_REPORT)))


def holds_report(path: Path) -> bool:
    """Say whether a file holds one of this tool's reports, in any format. A seal is none."""
    text = read_text(path, _LARGEST_REPORT)
    if re.match(_REPORT_START, text):
        return True
    return bool(re.match(_TEXT_REPORT, text)) and not mentions_ecp(text)


def may_hold_data(path: Path) -> bool:
    """Say whether a file seems to be a log, a ledger, a seal, a key, an archive or settings."""
    if has_name_of_json_lines(path.name) or path.suffix == ".toml":
        return True
    text = read_text(path, _LARGEST_REPORT)
    is_unreadable = not text and path.stat().st_size > 0
    return is_unreadable or bool(re.match(_DATA_START, text) or mentions_ecp(text))


def _is_named(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern + _ENDING, name, re.IGNORECASE | re.DOTALL))


def _head_of(path: Path) -> bytes:
    try:
        return read_text(path, 0) if path.is_file() else b""
    except EcpError:  # the file is then read as a log, or named as one that was not read
        return b""
