"""Names metrics, and gives their levels with units."""

from ecp_tools.analysis.monitoring.kinds import Metric, MetricKind
from ecp_tools.model.text import Name, printable

_SUBJECTS = {
    MetricKind.PROVIDER_ERRORS: "calls that failed at the provider",
    MetricKind.DELIVERY: "delivery",
    MetricKind.MODEL: "failures of model",
    MetricKind.TOOL: "failures of tool",
    MetricKind.COST: "cost per call",
    MetricKind.TOKENS: "tokens per call",
    MetricKind.LATENCY: "latency",
    MetricKind.STEPS: "records per session",
    MetricKind.HEDGING: "hedged records",
    MetricKind.OVERCONFIDENCE: "overconfidence",
}


def subject(metric: str, name: Name = printable) -> str:
    """Name a metric within a sentence."""
    kind, component = Metric.parse(metric)
    words = _SUBJECTS.get(kind, kind.value)
    return words if component is None else f"{words} {name(component)}"


def level(metric: str, value: float) -> str:
    """Format a metric's level with its unit."""
    match Metric.parse(metric).kind:
        case MetricKind.DELIVERY:
            return f"{value:.2f}"
        case MetricKind.OVERCONFIDENCE:
            return f"{value:+z.2f}"
        case MetricKind.COST:
            return f"${_amount(value)}"
        case MetricKind.LATENCY:
            return f"{_amount(value / 1000)} s" if value >= 1000 else f"{_amount(value)} ms"
        case MetricKind.TOKENS | MetricKind.STEPS:
            return _amount(value)
        case _:
            return f"{value:.0%}"


def _amount(value: float) -> str:
    """Give about three digits, and never an exponent."""
    rounded = float(f"{value:.3g}")
    decimals = next((places for places in range(12) if rounded >= 10 ** (2 - places)), 0)
    return f"{value:,.{decimals}f}"
