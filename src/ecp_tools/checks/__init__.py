"""Checks records, chains and summaries, and reports what is wrong as findings."""
