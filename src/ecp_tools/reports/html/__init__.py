"""Renders results as one HTML file that needs no network, and that scripts only make handier."""

from ecp_tools.reports.html.drift_page import drift
from ecp_tools.reports.html.monitor_page import monitor
from ecp_tools.reports.html.page import failure

__all__ = ["drift", "failure", "monitor"]
