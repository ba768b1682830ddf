"""Renders results for a person to read in a terminal."""
