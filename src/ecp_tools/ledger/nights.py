"""Remembers what each night's report showed, so that the next can tell what is new."""

import json
import logging
from pathlib import Path

import msgspec

from ecp_tools.ledger import files
from ecp_tools.model.days import LastReport
from ecp_tools.model.errors import explaining_os_errors
from ecp_tools.reading.files import StrPath

_logger = logging.getLogger(__name__)


class Nights(msgspec.Struct, frozen=True):
    """What the last night showed of each agent, and what the night before it did."""

    night: str
    """The day on which it ran, and a checksum of the ledger. A run with both repeats that night."""
    shown: dict[str, LastReport]
    shown_before: dict[str, LastReport] | None

    def before(self, night: str) -> dict[str, LastReport] | None:
        """Return what a night's reader has seen, so that a job which is run again says the same."""
        return self.shown_before if night == self.night else self.shown


def read_nights(ledger: StrPath) -> Nights | None:
    """Return what earlier nights showed, unless that is not known."""
    if not (path := _path_of(ledger)).is_file():
        return None
    try:
        with explaining_os_errors(f"read {path}"):
            return msgspec.convert(json.loads(path.read_bytes()), Nights)
    except (ValueError, msgspec.ValidationError) as error:
        _logger.info("%s is damaged, so the last three days count as new: %s", path, error)
        return None


def write_nights(ledger: StrPath, nights: Nights) -> None:
    """Store what a night has shown. Hold the lock."""
    files.write_atomically(
        path := _path_of(ledger), [json.dumps(msgspec.to_builtins(nights)).encode()]
    )
    with explaining_os_errors(f"write {path}"):
        files.share(path, like=ledger)


def _path_of(ledger: StrPath) -> Path:
    return files.memory_path(ledger) / "nights.json"
