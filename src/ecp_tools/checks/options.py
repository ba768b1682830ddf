"""Defines how a command wants its input checked."""

import math
from typing import Literal, NamedTuple, TypeAlias

from ecp_tools.protocol.signatures import Keyring

InvalidDetails: TypeAlias = Literal["leave out", "count", "count and warn"]


class ScanOptions(NamedTuple):
    """How one command wants its input checked."""

    keyring: Keyring | None = None
    check_links: bool = False
    collect_actions: bool = False
    """Keep what sessions need of each record, and leave out whatever has an error.

    An unfinished last line is then only a warning, since a later run will count it.
    """
    latest_ts: float = math.inf
    """A time after this one earns a warning."""
    tolerate_scores: Literal["none", "external", "all"] = "none"
    """Whose summaries' score mismatches are only warnings."""
    invalid_details: InvalidDetails = "leave out"
    """What becomes of a record whose only errors are in optional details, such as its cost."""
    use_fast_path: bool = False
    """Try the fast path first. It changes no result, and does not check signatures."""
