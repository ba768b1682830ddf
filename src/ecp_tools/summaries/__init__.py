"""Defines what a session summary is: its totals, its digest and its JSON formats."""
