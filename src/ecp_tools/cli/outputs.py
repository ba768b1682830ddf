"""Decides which files an output may replace: never an input, a ledger, or a ledger's rows."""

import glob
import json
import os
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ecp_tools.cli import settings
from ecp_tools.ledger.files import memory_path
from ecp_tools.model.actions import IMPORT_REVISION
from ecp_tools.model.errors import EcpError, explaining_os_errors
from ecp_tools.reading import file_kinds
from ecp_tools.reading.chunks import first_document
from ecp_tools.reading.discovery import discover, find_traces
from ecp_tools.reading.files import STDIN, descriptor_named_by, identify_file, read_text, user_path
from ecp_tools.reading.inputs import find_inputs

Params = Mapping[str, Any]
"""A command's arguments and options, by the names of their parameters."""


def require_replaceable(output: str, command: str, paths: Sequence[str], params: Params) -> None:
    """Refuse an output that would destroy something, before any work is done."""
    file = Path(output)
    with explaining_os_errors(f"write {output}"):
        if _belongs_to_ledger(file, params):
            raise EcpError(f"{output} belongs to a ledger, so it will not be overwritten")
        if not file.parent.is_dir() or file.is_dir():
            raise EcpError(f"cannot write {output}: name a file in a folder that exists")
        writes_summaries = command == "summarize" and params["format_name"] != "text"
        if not writes_summaries and _holds_summaries(file):
            raise EcpError(
                f"{output} holds summaries and may be a ledger, so it will not be overwritten"
            )
        if _is_named_by_option(file, params) or (file.is_file() and _is_read(file, command, paths)):
            raise EcpError(f"{output} is also an input, so it will not be overwritten")


def require_no_loss(output: str, summaries: Iterable[str]) -> None:
    """Let summaries replace others only if they keep every session, record and flag.

    Nothing else tells an earlier output from a ledger whose memory was not kept.
    """
    if not _holds_summaries(Path(output)):
        return
    old, new = _lines_of(read_text(output, sys.maxsize)), {s.encode().strip() for s in summaries}
    if not (changed := old - new):
        return
    refusal = EcpError(
        f"{output} holds history that this run does not, so it will not be overwritten. To add to "
        "it, give it as --ledger. To start afresh, delete it first"
    )
    try:
        lost = _counts(changed) - _counts(new - old)
    except (ValueError, LookupError, TypeError, RecursionError) as error:  # we did not write it
        raise refusal from error
    if lost:
        raise refusal


def may_show_failure(output: str, params: Params, *, only_over_report: bool = False) -> bool:
    """Say whether a report of failure may go to a file, of a run that may have checked nothing."""
    file = Path(output)
    with explaining_os_errors(f"write {output}"):
        if _belongs_to_ledger(file, params) or _is_named_by_option(file, params):
            return False
        if not os.path.lexists(file):
            return os.path.isdir(file.parent) and not file_kinds.has_name_of_json_lines(file.name)  # noqa: PTH112
        if not _is_plain_file(file):
            return False
        if file_kinds.holds_report(file):
            return True
        patterns = filter(None, params.get("paths") or ())
        inputs = (each for pattern in patterns for each in glob.iglob(pattern, recursive=True))  # noqa: PTH207
        is_input = os.path.realpath(file) in map(os.path.realpath, inputs)
        return not (only_over_report or is_input or file_kinds.may_hold_data(file))


def remove(output: str) -> None:
    """Remove an output that has nothing in it, unless it is a link, a pipe or a device."""
    with explaining_os_errors(f"remove {output}"):
        if _is_plain_file(file := Path(output)) and not file.is_symlink():
            file.unlink()


def _belongs_to_ledger(file: Path, params: Params) -> bool:
    """Know a ledger by the memory beside it, and its rows by their folder."""
    real = Path(os.path.realpath(file))
    ledger = params.get("ledger")
    if ledger and real == Path(os.path.realpath(ledger)):
        return True
    memories = map(memory_path, filter(None, (ledger, *(params.get("paths") or ()))))
    if any(real.is_relative_to(os.path.realpath(memory)) for memory in memories):
        return True
    if os.path.lexists(memory_path(file)) or (real.suffix == ".parquet" and real.exists()):
        return True
    places = (Path(os.path.abspath(file)), real)  # noqa: PTH100 - the folder may be a link
    return any(file_kinds.is_memory(each) for place in places for each in (place, *place.parents))


def _is_named_by_option(file: Path, params: Params) -> bool:
    named = [settings.loaded().path, params.get("signing_key")]
    for option in ("paths", "seals", "seal_keys"):
        named += params.get(option) or ()
    for key in params.get("keys") or ():
        named += (user_path(name) for name in (key, key.rpartition("=")[2]) if name)
    return os.path.realpath(file) in map(os.path.realpath, filter(None, named))


def _is_read(file: Path, command: str, paths: Sequence[str]) -> bool:
    """Say whether a file is among the logs or the traces that some paths mean."""
    if file.name == "pyproject.toml":
        return True
    if command == "import":
        (existing,) = discover(file)
        is_earlier_output = f'"{IMPORT_REVISION}":'.encode() in first_document(existing)
        sources = [] if is_earlier_output else find_traces(paths).sources
    else:
        is_report = file_kinds.holds_report(file)
        sources = [] if is_report else find_inputs(paths, with_batches=True).sources
    identities = (identify_file("-", os.fstat(0)) if s == STDIN else s.identity for s in sources)
    return identify_file(file, file.stat()) in identities


def _is_plain_file(file: Path) -> bool:
    return file.is_file() and descriptor_named_by(file) is None


def _holds_summaries(file: Path) -> bool:
    return _is_plain_file(file) and file_kinds.holds_summaries(file)


def _lines_of(text: bytes) -> set[bytes]:
    """Return the summaries of JSON Lines, or of an array with one on each line."""
    return {line.strip().removesuffix(b",") for line in text.splitlines()} - {b"", b"[", b"]"}


def _counts(lines: Iterable[bytes]) -> Counter[tuple[str, str | None]]:
    """Return each session's number of records, and of each flag."""
    counts: Counter[tuple[str, str | None]] = Counter()
    for summary in map(json.loads, lines):
        counts[summary["id"], None] += summary["record_count"]
        for flag, number in dict(summary["flag_totals"]).items():
            counts[summary["id"], flag] += number
    return counts
