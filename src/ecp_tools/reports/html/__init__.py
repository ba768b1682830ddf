"""Renders results as one HTML file that needs no network, and that scripts only make handier."""

from ecp_tools.api.drift import DriftResult
from ecp_tools.api.monitor_result import MonitorResult
from ecp_tools.reports.html import drift_page, monitor_page
from ecp_tools.reports.html.page import render
from ecp_tools.reports.report import Report


def write_page(report: Report) -> str:
    """Write a report as a page, with charts of its result."""
    if isinstance(report.result, DriftResult):
        return drift_page.drift(report, report.result)
    if isinstance(report.result, MonitorResult):
        return monitor_page.monitor(report, report.result)
    return render(report, [])
