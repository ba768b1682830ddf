"""Connects the package to other systems. Nothing else in the package imports these modules."""
