"""Reads and checks the mod's `config` block."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from os import PathLike
from typing import Any, Self

from ecp_tools.model.errors import InvalidValueError, require_count
from ecp_tools.model.times import MILLISECOND, parse_duration
from ecp_tools.reading.paths import StrPath


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Where the history is kept, when a session closes, and how much is remembered."""

    history: StrPath = "ecp-history.jsonl"
    tasks_per_session: int = 20
    idle_gap: str = "30m"
    window_sessions: int = 10
    keep_sessions: int = 1000
    keep_agents: int = 1000

    def __post_init__(self) -> None:
        if not self.history or not isinstance(self.history, str | PathLike):
            raise InvalidValueError(f"history must be the path of a file; got {self.history!r}")
        if not isinstance(self.idle_gap, str) or not self.idle_gap_ms:
            raise InvalidValueError(
                f"idle_gap must be a duration above 0, such as 30m; got {self.idle_gap!r}"
            )
        require_count("tasks_per_session", self.tasks_per_session, 1)
        require_count("window_sessions", self.window_sessions, 1)
        # The open session is kept too, and is not part of the window.
        require_count("keep_sessions", self.keep_sessions, self.window_sessions + 1)
        require_count("keep_agents", self.keep_agents, 1)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Read the settings. Refuse an unknown key, or a typo would leave a default in force."""
        known = [field.name for field in fields(cls)]
        for key in config:
            if key not in known:
                raise InvalidValueError(f"{key!r} is not a setting; use {', '.join(known)}")
        return cls(**config)

    @cached_property
    def idle_gap_ms(self) -> int:
        """Return the longest pause within a session, in milliseconds."""
        return parse_duration(self.idle_gap) // MILLISECOND
