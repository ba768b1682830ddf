"""Options and exit codes."""
