"""Brings summaries up to date with records, and audits them. Nothing here does any I/O."""
