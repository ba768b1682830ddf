"""Measures what a night costs as a ledger grows."""
