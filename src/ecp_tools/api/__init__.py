"""Offers each command as a function."""
