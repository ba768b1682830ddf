"""Writes an event as the lines of TOML that a user can paste into the settings."""

from ecp_tools.model.events import Event
from ecp_tools.model.text import is_harmless

# "#" is escaped so that no name can spell a command to a CI runner, which would then be mangled.
# A no-break space is, since a browser copies it as a plain one, which would name another agent.
_ESCAPED = '"\\#\xa0'


def settings_lines(event: Event) -> list[str]:
    """Spell an event that accepts a change or retires an agent. Its reason is left to fill in."""
    lines = [
        "[[tool.ecp-tools.events]]",
        f"kind = {_string(event.kind)}",
        f"agent = {_string(event.agent or '')}",
        f"date = {event.date}",
    ]
    if event.metrics:
        lines.append(f"metrics = [{', '.join(map(_string, event.metrics))}]")
    return [*lines, 'reason = ""']


def _string(text: str) -> str:
    return '"' + "".join(map(_character, text)) + '"'


def _character(character: str) -> str:
    if is_harmless(character) and character not in _ESCAPED:
        return character
    code = ord(character)
    return f"\\u{code:04X}" if code <= 0xFFFF else f"\\U{code:08X}"
