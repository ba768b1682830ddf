"""Renders results as one HTML file that needs no network and runs no script."""

from ecp_tools.reports.html.page import drift

__all__ = ["drift"]
