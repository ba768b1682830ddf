"""Compares a candidate with a control. docs/methods/compare.md describes the method."""
