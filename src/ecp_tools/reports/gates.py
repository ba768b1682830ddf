"""Words which gates a run applied, and where its settings came from, for all formats."""

from collections.abc import Iterator
from datetime import timedelta

from ecp_tools.api.drift import DriftResult
from ecp_tools.api.monitor_result import MonitorResult
from ecp_tools.model.text import Name, printable
from ecp_tools.model.times import MILLISECOND, format_duration


def of_drift(result: DriftResult, name: Name = printable) -> str:
    """Say what would fail a run of `ecp drift`."""
    decline = f"a fall in delivery of {result.min_drop:g} or more"
    if result.max_decline is not None:
        decline = f"--max-decline {result.max_decline:g}"
    return _sentences([decline, *_shared_gates(result)], result.settings_file, name)


def of_monitor(result: MonitorResult, name: Name = printable) -> str:
    """Say what would fail a run of `ecp monitor`."""
    alarms = [f"alarms on {', '.join(map(name, result.fail_on))}"] if result.fail_on else []
    return _sentences([*alarms, *_shared_gates(result)], result.settings_file, name)


def settings_origin(path: str | None, name: Name = printable) -> str:
    """Name the settings file, or say that there was none."""
    return f"Settings: {name(path)}." if path else "No settings file."


def _sentences(gates: list[str], path: str | None, name: Name) -> str:
    return f"Set to fail on: {'; '.join(gates) or 'no alarm'}. {settings_origin(path, name)}"


def _shared_gates(result: DriftResult | MonitorResult) -> Iterator[str]:
    if result.min_delivery is not None:
        yield f"--min-delivery {result.min_delivery:g}"
    if isinstance(result.max_age, timedelta):
        yield f"--max-age {format_duration(result.max_age // MILLISECOND)}"
    if result.strict:
        yield "--strict"
