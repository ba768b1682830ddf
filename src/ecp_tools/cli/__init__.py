"""Turns options into calls of the API, and results into reports and exit codes."""
