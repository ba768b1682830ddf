"""Validate, summarize and watch Evidence Chain Protocol records."""
