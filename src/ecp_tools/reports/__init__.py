"""Renders results for the terminal, as JSON or HTML, and in the formats of CI systems."""
